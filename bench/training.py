"""A training step beside PyTorch's, once the losses of their first steps are seen to agree.

Each engine has a process of its own, since PyTorch may be in another interpreter, and so that its
peak memory is its own.
"""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from bench import models, timing
from bench.settings import BenchmarkError, Settings
from bench.worker import Worker
from tensmith.cli import display

Batch = dict[str, np.ndarray]

OURS, PEER = "tensmith", "PyTorch"
STEPS = 10
TOLERANCE = 1e-3  # Of each loss.


def _features(random: np.random.Generator) -> Batch:
    return {"x": random.standard_normal((32, 64), np.float32), "labels": random.integers(0, 10, 32)}


def _tokens(random: np.random.Generator) -> Batch:
    batch = models.tokens(8, 64)
    batch["input_ids"] = random.integers(1000, 30000, (8, 64)) * batch["attention_mask"]
    return batch | {"labels": random.integers(0, 2, 8)}


def _images(random: np.random.Generator) -> Batch:
    return {
        "images": random.standard_normal((8, 3, 224, 224), np.float32),
        "labels": random.integers(0, 1000, 8),
    }


# The model in training_torch.py, a maker of batches, and AdamW's learning rate.
WORKLOADS: dict[str, tuple[str, Callable[[np.random.Generator], Batch], float]] = {
    "train-mlp-32": ("mlp", _features, 1e-3),
    "train-minilm-8x64": ("minilm", _tokens, 2e-5),
    "train-resnet18-8": ("resnet18", _images, 2e-5),
}


def export(name: str, python: str | Path, batch: Path, settings: Settings) -> Path:
    path = (settings.model_folder / f"{name}-training.onnx").resolve()
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        models.execute(python, Path(__file__).with_name("training_torch.py"), name, batch, path)
    return path


def _checked_error(losses: dict[str, list[float]]) -> float:
    error = float(np.max(np.abs(np.divide(losses[OURS], losses[PEER]) - 1)))
    if not error <= TOLERANCE:  # NaN fails too.
        raise BenchmarkError(f"the losses differ by {error:.1e} of {PEER}'s: {losses}")
    return error


def measure(name: str, settings: Settings) -> dict[str, Any]:
    model, make_batch, learning_rate = WORKLOADS[name]
    pythons = {OURS: sys.executable, PEER: models.torch_python(settings)}
    random = np.random.default_rng(0)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        batches = [folder / f"{step}.npz" for step in range(STEPS)]
        for path in batches:
            np.savez(path, allow_pickle=False, **make_batch(random))
        job = {
            "model": model,
            "file": str(export(model, pythons[PEER], batches[0], settings)),
            "batches": list(map(str, batches)),
            "learning_rate": learning_rate,
            "threads": settings.threads,
        }
        workers = {
            engine: Worker(stack, python, "bench.training_worker", job | {"engine": engine})
            for engine, python in pythons.items()
        }
        losses = {engine: worker.ask("losses") for engine, worker in workers.items()}
        error = _checked_error(losses)
        turns = {engine: partial(worker.ask, "time") for engine, worker in workers.items()}
        seconds = timing.alternate(turns, settings.rounds)
        peaks = {engine: worker.ask("memory") for engine, worker in workers.items()}
    return {
        "losses": losses,
        "error": error,
        "round_seconds": seconds,
        "median_seconds": {engine: median(rounds) for engine, rounds in seconds.items()},
        "speed_ratio": timing.speed_ratio(seconds[OURS], seconds[PEER]),
        "peak_bytes": peaks,
    }


def show(records: dict[str, dict[str, Any]]) -> None:
    columns = ["Workload", f">{OURS}", f">{PEER}", ">Speed", ">Memory", f">{PEER}'s", ">Error"]
    rows = [
        [
            name,
            *map(display.duration, record["median_seconds"].values()),
            f"{record['speed_ratio']:.2f}x",
            *(f"{peak / 2**20:.0f} MiB" for peak in record["peak_bytes"].values()),
            f"{record['error']:.0e}",
        ]
        for name, record in records.items()
    ]
    display.table("A step with AdamW: median time, and peak resident memory", columns, rows)
