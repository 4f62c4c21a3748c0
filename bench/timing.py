"""Compares engines on a machine whose speed drifts.

They take short turns, for several rounds, and are compared within each round. The median of those
ratios repeats far better than the ratio of two long measurements.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import median

_TURN_SECONDS = 0.25
_WARM_UP_SECONDS = 0.05
_SAMPLE_SECONDS = 1e-3  # Shorter calls are timed in batches, or the clock would count.
_FEWEST_SAMPLES = 3


def wait_until_idle() -> None:
    """The last engine's threads spin for a while, and would take cores from the next."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.02)
        if time.process_time() - used < 0.002:
            return


def _sample(call: Callable[[], object], batch: int, fewest: int, seconds: float) -> float:
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(samples) < fewest or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(batch):
            call()
        samples.append((time.perf_counter() - start) / batch)
    return median(samples)


def take_turn(call: Callable[[], object]) -> float:
    """The median time of the call, over one turn."""
    wait_until_idle()
    estimate = _sample(call, 1, 1, _WARM_UP_SECONDS)
    return _sample(call, int(_SAMPLE_SECONDS / estimate) + 1, _FEWEST_SAMPLES, _TURN_SECONDS)


def alternate(turns: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """The time that each turn reports in each round. They go first in turn."""
    names = list(turns)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(rounds):
        for name in names:
            seconds[name].append(turns[name]())
        names.append(names.pop(0))
    return seconds


def take_turns(calls: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    """Each call's median time in each round."""
    return alternate({name: partial(take_turn, call) for name, call in calls.items()}, rounds)


def speed_ratio(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """Above 1 if ours is the faster."""
    return median(their / our for our, their in zip(ours, theirs, strict=True))
