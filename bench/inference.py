"""The latency of whole models in each engine, once their outputs are seen to agree."""

import sys
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import numpy as np

import tensmith
from bench import peak, published, timing
from bench.engines import ENGINES, OURS, REFERENCE, Run, open_openvino
from bench.settings import BenchmarkError, Settings
from bench.workloads import WORKLOADS, Workload
from tensmith.cli import display

TOLERANCE = 1e-4  # Of the largest value in the output.
PEERS = [engine for engine in ENGINES if engine != OURS]
ORIGINAL, EXACT_PEER, PEAK = "own float32", "OpenVINO, unquantised inputs", "peak"


def _error(engine: str, run: Run, expected: list[np.ndarray]) -> float:
    errors = []
    for result, reference in zip(run(), expected, strict=True):
        if (result.dtype, result.shape) != (reference.dtype, reference.shape):
            raise BenchmarkError(f"{engine} and {REFERENCE} differ in an output's type or shape")
        errors.append(np.abs(result - reference).max() / np.abs(reference).max())
    return float(np.max(errors))


def checked_error(
    engine: str, run: Run, expected: list[np.ndarray], tolerance: float = TOLERANCE
) -> float:
    error = _error(engine, run, expected)
    if not error <= tolerance:  # NaN fails too.
        raise BenchmarkError(
            f"{engine} differs from {REFERENCE} by {error:.1e} of the largest value"
        )
    return error


def start(engine: str, workload: Workload, settings: Settings) -> Run:
    model, inputs = published.find(workload.model, settings), workload.inputs()
    if workload.drive:
        return partial(workload.drive, ENGINES[engine](model, settings), inputs)
    return partial(ENGINES[engine](model, settings, inputs), inputs)


def _check_same_bits(workload: Workload, settings: Settings) -> None:
    runs = (start(OURS, workload, replace(settings, threads=threads)) for threads in (1, 2, 5))
    if len({b"".join(output.tobytes() for output in run()) for run in runs}) != 1:
        raise BenchmarkError(f"{OURS} gives different bits on 1, 2 and 5 threads")


def measure(name: str, settings: Settings) -> dict[str, Any]:
    workload = WORKLOADS[name]
    _check_same_bits(workload, settings)
    runs = {engine: start(engine, workload, settings) for engine in (OURS, REFERENCE)}
    expected, tolerance = list(runs[REFERENCE]()), TOLERANCE
    if workload.original:
        # Small weights are judged by how near they come to the model that they were made from.
        original = replace(workload, model=workload.original)
        expected = list(start(REFERENCE, original, settings)())
        tolerance = max(1e-2, 1.5 * _error(REFERENCE, runs[REFERENCE], expected))
        runs[ORIGINAL] = start(OURS, original, settings)
    errors = {OURS: checked_error(OURS, runs[OURS], expected, tolerance)}
    for peer in PEERS:
        try:
            run = runs.get(peer) or start(peer, workload, settings)
            errors[peer] = _error(peer, run, expected)
            runs[peer] = run
        except RuntimeError as error:
            print(f"{peer} cannot run {name}: {str(error).strip()[-200:]}", file=sys.stderr)
    model, inputs = published.find(workload.model, settings), workload.inputs()
    if workload.model.endswith("-q4") and not workload.drive:
        runs[EXACT_PEER] = partial(open_openvino(model, settings, inputs, quantises=False), inputs)
    if has_share := not (workload.drive or workload.original):
        runs[PEAK], operations = peak.loop(settings.threads)
    seconds = timing.take_turns(runs, settings.rounds)
    ratios = {x: timing.speed_ratio(seconds[OURS], seconds[x]) for x in runs if x != OURS}
    share = None
    if has_share:
        kernels = tensmith.Session(model).profile(inputs)["kernels"]
        share = ratios.pop(PEAK) * sum(kernel["flops"] for kernel in kernels) / operations
    return {
        "errors": errors,
        "round_seconds": seconds,
        "median_seconds": {engine: median(rounds) for engine, rounds in seconds.items()},
        "speed_ratios": ratios,
        "share_of_peak": share,
        "ratio_to_faster_peer": min(ratios[peer] for peer in PEERS if peer in ratios),
    }


def show(records: dict[str, dict[str, Any]]) -> None:
    compared = {other for record in records.values() for other in record["speed_ratios"]}
    others = [x for x in (*PEERS, ORIGINAL, EXACT_PEER) if x in compared]
    columns = ["Workload", *(f">{e}" for e in ENGINES), *(f">vs {x}" for x in others)]
    columns += [">Of peak", ">Error"]
    rows = []
    for name, record in records.items():
        seconds, ratios = record["median_seconds"], record["speed_ratios"]
        rows.append(
            [
                name,
                *(display.duration(seconds[x]) if x in seconds else "" for x in ENGINES),
                *(f"{ratios[x]:.2f}x" if x in ratios else "" for x in others),
                f"{record['share_of_peak']:.0%}" if record["share_of_peak"] else "",
                f"{record['errors'][OURS]:.0e}",
            ]
        )
    display.table(f"Median latency, and {OURS}'s speed (above 1 is faster)", columns, rows)
