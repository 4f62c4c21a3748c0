"""Exported C, built by its own Makefile, beside the library on one thread and beside emx-onnx-cgen.

Both generators' code is linked as a shared library and called in this process. CC names the
compiler. All the work is on the calling thread, so its CPU time is what is counted, and other
processes disturb that less.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnxruntime

import tensmith
from bench import inference, models, timing
from bench.engines import REFERENCE, Inputs, Run, open_onnxruntime
from bench.settings import BenchmarkError, Settings
from tensmith.cli import display

WORKLOADS = {
    f"export-{name}": inference.WORKLOADS[name]
    for name in ("minilm-1x128", "resnet18", "mobilenetv3_large")
}
EXPORT, LIBRARY, PEER = "Exported", "Library", "emx-onnx-cgen"
_COMPILER = os.environ.get("CC", "cc")
_ALIGNMENT = 64
_TURN_RUNS = 5
_PEER_RUNS = 3  # Each takes seconds, so it does not take turns with the others.


def _execute(folder: Path, *command: str | Path) -> None:
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if result.returncode:
        lines = (result.stdout + result.stderr).strip().splitlines()
        raise BenchmarkError(lines[-1] if lines else f"{command[0]} failed")


def _link(folder: Path, *arguments: str | Path) -> ctypes.CDLL:
    _execute(folder, _COMPILER, "-shared", "-fPIC", *arguments, "-lm", "-o", "model.so")
    return ctypes.CDLL(str(folder / "model.so"))


def _addresses(arrays: Sequence[np.ndarray]) -> list[ctypes.c_void_p]:
    return [array.ctypes.data_as(ctypes.c_void_p) for array in arrays]  # They keep them alive.


def _open_export(model: Path, inputs: Inputs, like: list[np.ndarray], folder: Path) -> Run:
    tensmith.export(model, folder, {name: x.shape for name, x in inputs.items()})
    _execute(folder, "make", f"-j{os.cpu_count()}", f"CC={_COMPILER}", "CFLAGS=-fPIC", "libmodel.a")
    entry = _link(folder, *folder.glob("*.o")).model_run
    header = (folder / "model.h").read_text()
    arena = np.zeros(int(header.split("#define MODEL_ARENA_BYTES")[1].split()[0]), np.uint8)
    weights = np.fromfile(folder / "model.weights", np.uint8)
    memory = _addresses([_aligned_copy(weights), _aligned_copy(arena)])
    outputs = [np.empty_like(x) for x in like]
    sides = list(inputs.values()), outputs
    tensors = [(ctypes.c_void_p * len(side))(*_addresses(side)) for side in sides]

    def run() -> list[np.ndarray]:
        if status := entry(*memory, *tensors, None):
            raise BenchmarkError(f"the exported model gave status {status}")
        return outputs

    return run


def _aligned_copy(data: np.ndarray) -> np.ndarray:
    room = np.empty(data.size + _ALIGNMENT, np.uint8)
    aligned = room[-room.ctypes.data % _ALIGNMENT :][: data.size]
    aligned[:] = data
    return aligned


def _fix_shapes(model: Path, inputs: Inputs, fixed: Path) -> None:
    """The peer cannot follow MiniLM's arithmetic on shapes, so ONNX Runtime folds that for it."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(fixed)
    for info in tensmith.Session(model).inputs:
        for symbol, extent in zip(info.shape or (), inputs[info.name].shape, strict=True):
            if isinstance(symbol, str):
                options.add_free_dimension_override_by_name(symbol, extent)
    onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _open_peer(model: Path, inputs: Inputs, like: list[np.ndarray], folder: Path) -> Run:
    folder.mkdir()
    _fix_shapes(model, inputs, folder / "model.onnx")
    _execute(folder, sys.executable, "-m", "emx_onnx_cgen", "compile", "model.onnx", "model.c")
    library = _link(folder, "-O3", "-march=native", "model.c")
    library.model_load.restype = ctypes.c_bool
    if not library.model_load(bytes(folder / "model.bin")):
        raise BenchmarkError("it cannot load its weights")
    outputs = [np.empty_like(x) for x in like]
    tensors = _addresses([*inputs.values(), *outputs])

    def run() -> list[np.ndarray]:
        library.model(*tensors)
        return outputs

    return run


def _time(run: Run, count: int) -> float:
    seconds = []
    for _ in range(count):
        start = time.thread_time()
        run()
        seconds.append(time.thread_time() - start)
    return median(seconds)


def _measure_peer(model: Path, inputs: Inputs, expected: list[np.ndarray], folder: Path) -> float:
    run = _open_peer(model, inputs, expected, folder)
    inference.checked_error(PEER, run, expected)
    return _time(run, _PEER_RUNS)


def measure(name: str, settings: Settings) -> dict[str, Any]:
    workload = WORKLOADS[name]
    model, given = models.find(workload.model, settings), workload.inputs()
    session = tensmith.Session(model, threads=1, compile="always")
    inputs = {info.name: given[info.name] for info in session.inputs}  # In the model's order.
    expected = list(open_onnxruntime(model, settings)(inputs))
    with tempfile.TemporaryDirectory() as scratch:
        runs: dict[str, Run] = {
            EXPORT: _open_export(model, inputs, expected, Path(scratch, "export")),
            LIBRARY: lambda: session.run(inputs).values(),
        }
        error = inference.checked_error(EXPORT, runs[EXPORT], expected)
        if len({b"".join(output.tobytes() for output in run()) for run in runs.values()}) != 1:
            raise BenchmarkError("the export and the library give different bits")
        rounds = [[_time(run, _TURN_RUNS) for run in runs.values()] for _ in range(settings.rounds)]
        seconds = dict(zip(runs, zip(*rounds, strict=True), strict=True))
        record: dict[str, Any] = {
            "error": error,
            "round_seconds": seconds,
            "median_seconds": {engine: median(turns) for engine, turns in seconds.items()},
            "speed_ratio": timing.speed_ratio(seconds[EXPORT], seconds[LIBRARY]),
        }
        try:
            record["peer_seconds"] = _measure_peer(model, inputs, expected, Path(scratch, "peer"))
        except BenchmarkError as failure:
            record["peer_failure"] = str(failure)
    return record


def show(records: dict[str, dict[str, Any]]) -> None:
    columns = ["Workload", f">{EXPORT}", f">{LIBRARY}", f">vs {LIBRARY}", f">{PEER}", ">Error"]
    rows = [
        [
            name,
            *map(display.duration, record["median_seconds"].values()),
            f"{record['speed_ratio']:.2f}x",
            display.duration(record["peer_seconds"]) if "peer_seconds" in record else "failed",
            f"{record['error']:.0e}",
        ]
        for name, record in records.items()
    ]
    display.table(f"Median CPU time on one thread, and the error from {REFERENCE}", columns, rows)
    for name, record in records.items():
        if "peer_failure" in record:
            print(f"{PEER} failed on {name}: {record['peer_failure']}")
