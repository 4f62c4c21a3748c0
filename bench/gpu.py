"""Whole models on an NVIDIA GPU beside PyTorch, once their outputs are seen to agree.

A call starts with NumPy's arrays and ends with them, so both engines pay for the copies.
"""

import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import tensmith
from bench import models, timing
from bench.settings import BenchmarkError, Settings
from bench.worker import Worker
from tensmith.cli import display
from tensmith.device import unavailable_drivers

OURS, PEER = "tensmith", "PyTorch"
DEVICE = PEER_DEVICE = "cuda:0"
TOLERANCE = 1e-4  # Of the largest value in the output.

WORKLOADS = {
    "gpu-minilm-1x128": ("minilm", partial(models.tokens, 1, 128)),
    "gpu-minilm-8x256": ("minilm", partial(models.tokens, 8, 256)),
    "gpu-resnet50": ("resnet50", models.images),
    "gpu-resnet50-batch32": ("resnet50", partial(models.images, 32)),
}


def _obstacle(python: str) -> str | None:
    if reason := unavailable_drivers().get(DEVICE.partition(":")[0]):
        return reason
    trial = f"import timm, transformers, torch; torch.zeros(1, device={PEER_DEVICE!r})"
    if subprocess.run([python, "-c", trial], capture_output=True, check=False).returncode:
        return (
            f"{python} lacks timm, transformers or a PyTorch that can use the GPU; name an "
            "interpreter that has them with --torch-python"
        )
    return None


def _checked_error(result: np.ndarray, expected: np.ndarray) -> float:
    if result.shape != expected.shape:
        raise BenchmarkError(f"{OURS} and {PEER} differ in the output's shape")
    error = float(np.abs(result - expected).max() / np.abs(expected).max())
    if not error <= TOLERANCE:  # NaN fails too.
        raise BenchmarkError(f"{OURS} differs from {PEER} by {error:.1e} of the largest value")
    return error


def measure(name: str, settings: Settings) -> dict[str, Any]:
    python = settings.torch_python or sys.executable
    if obstacle := _obstacle(python):
        return {"not_measured": obstacle}
    model, make_inputs = WORKLOADS[name]
    inputs = make_inputs()
    run = partial(tensmith.Session(models.find(model, settings), device=DEVICE).run, inputs)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        files = {"inputs": str(folder / "inputs.npz"), "output": str(folder / "output.npy")}
        np.savez(files["inputs"], allow_pickle=False, **inputs)
        job = {"engine": PEER, "model": model, "device": PEER_DEVICE} | files
        peer = Worker(stack, python, "bench.gpu_torch", job)
        peer.ask("output")
        expected = np.load(files["output"])
        # A plan is launched plainly, then recorded, and then replayed.
        error = max(_checked_error(next(iter(run().values())), expected) for _ in range(3))
        turns = {OURS: partial(timing.take_turn, run), PEER: partial(peer.ask, "time")}
        seconds = timing.alternate(turns, settings.rounds)
    device = next(device for device in tensmith.devices() if device.device == DEVICE)
    return {
        "device": f"{device.name} ({device.runtime})",
        "error": error,
        "round_seconds": seconds,
        "median_seconds": {engine: median(rounds) for engine, rounds in seconds.items()},
        "speed_ratio": timing.speed_ratio(seconds[OURS], seconds[PEER]),
    }


def show(records: dict[str, dict[str, Any]]) -> None:
    if obstacles := [x["not_measured"] for x in records.values() if "not_measured" in x]:
        print(f"Nothing was measured on a GPU: {obstacles[0]}")
        return
    rows = [
        [
            name,
            *map(display.duration, record["median_seconds"].values()),
            f"{record['speed_ratio']:.2f}x",
            f"{record['error']:.0e}",
        ]
        for name, record in records.items()
    ]
    title = f"Median latency in float32 on {next(iter(records.values()))['device']}"
    display.table(title, ["Workload", f">{OURS}", f">{PEER}", ">Speed", ">Error"], rows)
