"""The time from opening a model to its first result, and peak memory, each in a new process.

The clock starts after the imports, and tensmith's cache of compiled loops starts empty. Memory is
the whole process's, Python and the engine's library included, after ten runs.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import Any

from bench import models, timing, workloads
from bench.engines import OURS, REFERENCE
from bench.settings import Settings
from bench.startup_worker import open_and_run
from tensmith.cli import display

WORKLOADS = {f"open-{name}": name for name in ("minilm-1x128", "resnet50", "vit_b16")}
_ENGINES = OURS, REFERENCE


def measure(name: str, settings: Settings) -> dict[str, Any]:
    workload = workloads.WORKLOADS[WORKLOADS[name]]
    arguments = models.find(workload.model, settings), workload.inputs(), settings
    rounds: dict[str, list[list[float]]] = {engine: [] for engine in _ENGINES}
    for _ in range(settings.rounds):
        for engine, results in rounds.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                results.append(process.submit(open_and_run, engine, *arguments).result())
    seconds = {engine: [x[0] for x in results] for engine, results in rounds.items()}
    return {
        "median_seconds": {engine: median(times) for engine, times in seconds.items()},
        "share_of_time": 1 / timing.speed_ratio(seconds[OURS], seconds[REFERENCE]),
        "peak_bytes": {engine: median(x[1] for x in results) for engine, results in rounds.items()},
    }


def show(records: dict[str, dict[str, Any]]) -> None:
    times = [f">{engine}" for engine in _ENGINES]
    columns = ["Workload", *times, ">Share", *(f"{x}'s peak" for x in times), ">Share"]
    rows = [
        [
            name,
            *map(display.duration, record["median_seconds"].values()),
            f"{record['share_of_time']:.2f}",
            *(f"{peak / 2**20:.0f} MiB" for peak in record["peak_bytes"].values()),
            f"{record['peak_bytes'][OURS] / record['peak_bytes'][REFERENCE]:.2f}",
        ]
        for name, record in records.items()
    ]
    display.table("From opening to the first result, and peak memory", columns, rows)
