"""Unchanged NumPy programs under tensmith.jit, beside NumPy itself, Numba and JAX.

A first call is timed in a new process with an empty disk cache, against NumPy's first call in
another. The other figures are for warm code.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean, median
from typing import Any

import numpy as np

import tensmith
from bench import timing
from bench.engines import OURS
from bench.programs import plain
from bench.settings import BenchmarkError, Settings
from tensmith.cli import display

NUMPY, NUMBA, JAX = "NumPy", "Numba", "JAX"
PROGRAMS = {**plain.ARGUMENTS, **plain.UNFAVOURABLE}
HIT = "jit-cache-hit"
WORKLOADS: dict[str, Any] = {
    f"jit-{function.__name__.replace('_', '-')}-{dtype}": (function, dtype)
    for function in PROGRAMS
    for dtype in ("float64", "float32")
} | {HIT: None}
TOLERANCES = {"float64": 1e-9, "float32": 2e-3}  # Of the largest value in a result.
WARM_UP_SECONDS = 2.0  # For loops to get hot, and be compiled in the background.

Call = Callable[[], object]


def arguments_for(name: str) -> tuple[np.ndarray, ...]:
    function, dtype = WORKLOADS[name]
    random = np.random.default_rng(0)

    def draw(*shape: int, low: float = -1, high: float = 1) -> np.ndarray:
        return random.uniform(low, high, shape).astype(dtype)

    return PROGRAMS[function](draw)


def print_first_call(name: str, engine: str) -> None:
    function, arguments = WORKLOADS[name][0], arguments_for(name)
    function = tensmith.jit(function) if engine == OURS else function
    start = time.perf_counter()
    function(*arguments)
    print(time.perf_counter() - start)


def _first_call(name: str, engine: str) -> float:
    script = f"from bench import programs; programs.print_first_call({name!r}, {engine!r})"
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TENSMITH_CACHE_DIR": cache}
        return float(subprocess.check_output([sys.executable, "-c", script], env=environment))


def _check(calls: dict[str, Call], tolerance: float) -> None:
    def results(call: Call) -> list[np.ndarray]:
        given = call()
        return [np.asarray(x) for x in (given if isinstance(given, tuple) else [given])]

    expected = results(calls[NUMPY])
    for engine, call in calls.items():
        for found, wanted in zip(results(call), expected, strict=True):
            if not np.abs(found - wanted).max() <= tolerance * np.abs(wanted).max():
                raise BenchmarkError(f"{engine} differs from {NUMPY}")


def _add_and_scale(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return x * 2.0 + y


def _open(name: str) -> dict[str, Call]:
    if name == HIT:
        function, arguments = _add_and_scale, (np.ones(8), np.ones(8))
    else:
        function, arguments = WORKLOADS[name][0], arguments_for(name)
    calls: dict[str, Call] = {
        OURS: partial(tensmith.jit(function), *arguments),
        NUMPY: partial(function, *arguments),
    }
    if function in plain.ARGUMENTS:
        from bench.programs import with_jax, with_numba

        calls[NUMBA] = partial(getattr(with_numba, function.__name__), *arguments)
        calls[JAX] = with_jax.open_program(function.__name__, arguments)
    return calls


def measure(name: str, settings: Settings) -> dict[str, Any]:
    if (cores := len(os.sched_getaffinity(0))) != settings.threads:
        raise BenchmarkError(
            f"the engines of {name} use all {cores} cores; choose {settings.threads} with taskset"
        )
    calls = _open(name)
    deadline = time.perf_counter() + WARM_UP_SECONDS
    while time.perf_counter() < deadline:
        calls[OURS]()
    _check(calls, TOLERANCES["float32" if "float32" in name else "float64"])
    seconds = timing.take_turns(calls, settings.rounds)
    ratios = {peer: timing.speed_ratio(seconds[OURS], seconds[peer]) for peer in calls}
    record = {
        "round_seconds": seconds,
        "median_seconds": {engine: median(rounds) for engine, rounds in seconds.items()},
        "speed_over_numpy": ratios[NUMPY],
        "speed_over_faster_peer": min(ratios[NUMBA], ratios[JAX]) if JAX in calls else None,
    }
    if name != HIT:
        record["first_call_extra_seconds"] = _first_call(name, OURS) - _first_call(name, NUMPY)
    return record


def show(records: dict[str, dict[str, Any]]) -> None:
    engines, keys = [OURS, NUMPY, NUMBA, JAX], ["speed_over_numpy", "speed_over_faster_peer"]
    rows = []
    for name, record in records.items():
        times, first = record["median_seconds"], record.get("first_call_extra_seconds")
        cells = [display.duration(times[engine]) if engine in times else "" for engine in engines]
        cells += [f"{record[key]:.2f}x" if record[key] else "" for key in keys]
        rows.append([name, *cells, "" if first is None else f"{first * 1e3:+.0f} ms"])
    if compared := [record for record in records.values() if record[keys[1]]]:
        means = (f"{geometric_mean(record[key] for record in compared):.2f}x" for key in keys)
        rows.append([f"Geometric mean of {len(compared)}", *[""] * len(engines), *means, ""])
    headings = [*engines, f"vs {NUMPY}", "vs the faster peer", "First call adds"]
    display.table("Array programs", ["Workload", *(f">{heading}" for heading in headings)], rows)
