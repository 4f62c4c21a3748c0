"""The latency of whole models in each engine, once their outputs are seen to agree."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from bench import models, timing
from bench.engines import ENGINES, OURS, REFERENCE, Inputs, Run
from bench.settings import BenchmarkError, Settings
from tensmith.cli import display

WORKLOADS: dict[str, tuple[str, Callable[[], Inputs]]] = {
    "mlp": ("mlp", models.features),
    "minilm-1x16": ("minilm", partial(models.tokens, 1, 16)),
    "minilm-1x128": ("minilm", partial(models.tokens, 1, 128)),
    "minilm-8x256": ("minilm", partial(models.tokens, 8, 256)),
    "resnet18": ("resnet18", models.images),
    "resnet50": ("resnet50", models.images),
    "mobilenetv3_large": ("mobilenetv3_large", models.images),
    "vit_b16": ("vit_b16", models.images),
}
TOLERANCE = 1e-4  # Of the largest value in the output.
PEERS = [engine for engine in ENGINES if engine != OURS]


def checked_error(engine: str, run: Run, expected: list[np.ndarray]) -> float:
    errors = []
    for result, reference in zip(run(), expected, strict=True):
        if (result.dtype, result.shape) != (reference.dtype, reference.shape):
            raise BenchmarkError(f"{engine} and {REFERENCE} differ in an output's type or shape")
        errors.append(np.abs(result - reference).max() / np.abs(reference).max())
    error = float(np.max(errors))
    if not error <= TOLERANCE:  # NaN fails too.
        raise BenchmarkError(
            f"{engine} differs from {REFERENCE} by {error:.1e} of the largest value"
        )
    return error


def _check_same_bits(model: Path, inputs: Inputs) -> None:
    runs = (ENGINES[OURS](model, inputs, threads) for threads in (1, 2, 5))
    if len({b"".join(output.tobytes() for output in run()) for run in runs}) != 1:
        raise BenchmarkError(f"{OURS} gives different bits on 1, 2 and 5 threads")


def measure(name: str, settings: Settings) -> dict[str, Any]:
    model_name, make_inputs = WORKLOADS[name]
    model, inputs = models.find(model_name, settings), make_inputs()
    _check_same_bits(model, inputs)
    runs = {engine: start(model, inputs, settings.threads) for engine, start in ENGINES.items()}
    expected = list(runs[REFERENCE]())
    errors = {engine: checked_error(engine, run, expected) for engine, run in runs.items()}
    seconds = timing.take_turns(runs, settings.rounds)
    return {
        "errors": errors,
        "round_seconds": seconds,
        "median_seconds": {engine: median(rounds) for engine, rounds in seconds.items()},
        "speed_ratios": {peer: timing.speed_ratio(seconds[OURS], seconds[peer]) for peer in PEERS},
    }


def show(records: dict[str, dict[str, Any]]) -> None:
    columns = ["Workload", *(f">{e}" for e in ENGINES), *(f">vs {p}" for p in PEERS), ">Error"]
    rows = [
        [
            name,
            *map(display.duration, record["median_seconds"].values()),
            *(f"{ratio:.2f}x" for ratio in record["speed_ratios"].values()),
            f"{record['errors'][OURS]:.0e}",
        ]
        for name, record in records.items()
    ]
    display.table(f"Median latency, and {OURS}'s speed (above 1 is faster)", columns, rows)
