"""What a run costs beyond the usual when the session has not seen its sequence length before."""

from statistics import median
from timeit import repeat
from typing import Any

import tensmith
from bench import models
from bench.settings import Settings
from tensmith.cli import display

WORKLOADS = {"minilm-new-lengths": range(5, 128, 3)}


def _extra_seconds(session: tensmith.Session, length: int) -> float:
    inputs = models.tokens(1, length)
    first, *later = repeat(lambda: session.run(inputs), number=1, repeat=6)
    return first - median(later)


def measure(name: str, settings: Settings) -> dict[str, Any]:
    session = tensmith.Session(models.find("minilm", settings), settings.threads)
    session.run(models.tokens(1, 16))  # Packs the weights.
    before = session.statistics
    extras = [_extra_seconds(session, length) for length in WORKLOADS[name]]
    after = session.statistics
    return {
        "lengths": len(extras),
        "median_extra_seconds": median(extras),
        "mean_planning_seconds": (after.planning_seconds - before.planning_seconds) / len(extras),
        "weights_packed": after.weights_packed - before.weights_packed,
    }


def show(records: dict[str, dict[str, Any]]) -> None:
    columns = ["Workload", ">Lengths", ">Median extra", ">Mean planning", ">Weights packed again"]
    rows = [
        [
            name,
            record["lengths"],
            f"{record['median_extra_seconds'] * 1e3:.2f} ms",
            f"{record['mean_planning_seconds'] * 1e3:.2f} ms",
            record["weights_packed"],
        ]
        for name, record in records.items()
    ]
    display.table("The first run at a new sequence length", columns, rows)
