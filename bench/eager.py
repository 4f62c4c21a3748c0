"""What one operation on a small Tensor costs, beside the same on a NumPy array."""

from statistics import median
from typing import Any

import numpy as np

import tensmith
from bench import timing
from bench.settings import BenchmarkError, Settings
from tensmith.cli import display

# Each is written once, for both kinds of 4 by 4 operands.
WORKLOADS = {
    "eager-add": lambda a, b: a + b,
    "eager-add-number": lambda a, b: a + 1.0,
    "eager-sum": lambda a, b: a.sum(1),
    "eager-matmul": lambda a, b: a @ b,
    "eager-row": lambda a, b: a[1],
}


def measure(name: str, settings: Settings) -> dict[str, Any]:
    operation = WORKLOADS[name]
    a, b = np.random.default_rng(0).random((2, 4, 4), np.float32)
    x, y = tensmith.Tensor(a), tensmith.Tensor(b)
    leaf = tensmith.Tensor(a, stop_gradient=False)
    if not np.allclose(operation(x, y), operation(a, b)):
        raise BenchmarkError(f"{name}: tensmith and NumPy disagree")
    calls = {
        "tensmith": lambda: operation(x, y),
        "taped": lambda: operation(leaf, y),
        "numpy": lambda: operation(a, b),
    }
    rounds = timing.take_turns(calls, settings.rounds)
    return {f"{engine}_seconds": median(seconds) for engine, seconds in rounds.items()}


def show(records: dict[str, dict[str, Any]]) -> None:
    rows = [
        [name, *(f"{seconds * 1e6:.2f} µs" for seconds in record.values())]
        for name, record in records.items()
    ]
    columns = ["Workload", ">Tensor", ">Tensor, on the tape", ">NumPy"]
    display.table("One operation on 16 float32s", columns, rows)
