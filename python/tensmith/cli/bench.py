"""Measure a model's latency, and where its time goes."""

import argparse
from collections import defaultdict
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

import tensmith
from tensmith.cli import display, files, inputs, kernels, options, trace, values

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_WARM_UP_SECONDS = 0.2
_TIMED_SECONDS = 2.0
_FEWEST_RUNS = 5
_MOST_PROFILED_RUNS = 100
_TRACED_RUNS = 10
_RATE_COLUMNS = [">Time", ">Share", ">GFLOP/s", ">GB/s"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_common(parser)
    parser.add_argument(
        "--runs", type=options.positive, help="how many runs to time (default: two seconds' worth)"
    )
    parser.add_argument(
        "--top", type=options.positive, default=10, help="slowest kernels to list (default: 10)"
    )
    options.add_report(parser, "--trace", trace.SUFFIX, "a timeline of the kernels for Perfetto")


def _time(call: Callable[[], object], runs: int, seconds: float = 0) -> list[float]:
    """The latencies of at least `runs` calls, made for at least `seconds`."""
    latencies: list[float] = []
    deadline = perf_counter() + seconds
    while len(latencies) < runs or perf_counter() < deadline:
        start = perf_counter()
        call()
        latencies.append(perf_counter() - start)
    return latencies


def _with_rates(kernel: dict[str, Any]) -> dict[str, Any]:
    per_nanosecond = 1e-9 / kernel["seconds"] if kernel["seconds"] else 0
    return kernel | {
        "gflops_per_second": kernel["flops"] * per_nanosecond,
        "gigabytes_per_second": kernel["bytes"] * per_nanosecond,
    }


def _measure(session: tensmith.Session, given: dict[str, Any], runs: int | None) -> dict[str, Any]:
    def run() -> object:
        return session.run(given)

    first_run_seconds = _time(run, 1)[0]
    options.settle(session, given)
    _time(run, 1, _WARM_UP_SECONDS)
    timed = _time(run, runs) if runs else _time(run, _FEWEST_RUNS, _TIMED_SECONDS)
    percentiles = np.percentile(timed, list(_PERCENTILES.values())).tolist()
    plan = session.profile(given, min(len(timed) // 2 + 1, _MOST_PROFILED_RUNS))
    return {
        "first_run_seconds": first_run_seconds,
        "runs": len(timed),
        "latency_seconds": dict(zip(_PERCENTILES, percentiles, strict=True)),
        "plan": plan | {"kernels": [_with_rates(kernel) for kernel in plan["kernels"]]},
    }


def _by_kind(profiled: list[dict[str, Any]]) -> list[dict[str, Any]]:
    totals: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(int))
    for kernel in profiled:
        totals[kernel["kind"]]["count"] += 1
        for quantity in ("seconds", "flops", "bytes"):
            totals[kernel["kind"]][quantity] += kernel[quantity]
    return [_with_rates({"kind": kind, **total}) for kind, total in totals.items()]


def _slowest_first(profiled: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(profiled, key=lambda kernel: -kernel["seconds"])


def _show(report: dict[str, Any], top: int) -> None:
    kernels.show_plan(report["plan"])
    times = {"Open": report["open_seconds"], "First run": report["first_run_seconds"]}
    times |= report["latency_seconds"]
    row = [display.duration(seconds) for seconds in times.values()]
    display.table(f"Latency over {report['runs']} runs", [f">{name}" for name in times], [row])

    profiled = report["plan"]["kernels"]
    total = sum(kernel["seconds"] for kernel in profiled)

    def rates(kernel: dict[str, Any]) -> list[str]:
        return [
            display.duration(kernel["seconds"]),
            f"{kernel['seconds'] / total if total else 0:.1%}",
            f"{kernel['gflops_per_second']:.1f}",
            f"{kernel['gigabytes_per_second']:.1f}",
        ]

    kinds = _slowest_first(_by_kind(profiled))
    rows = [[kind["kind"], kind["count"], *rates(kind)] for kind in kinds]
    display.table("Time by kind of kernel", ["Kernel", ">Count", *_RATE_COLUMNS], rows)
    rows = [kernels.row(kernel) + rates(kernel) for kernel in _slowest_first(profiled)[:top]]
    display.table("Slowest kernels", kernels.COLUMNS + _RATE_COLUMNS, rows)


def execute(arguments: argparse.Namespace) -> None:
    path = None
    if arguments.trace is not None:
        path = files.report_path(arguments.trace, arguments.model, trace.SUFFIX, trace.OPENING)
    start = perf_counter()
    session = options.open_session(options.load_model(arguments), arguments)
    open_seconds = perf_counter() - start
    given = inputs.gather(session, arguments)
    report = {"inputs": values.describe_all(given), "open_seconds": open_seconds}
    report |= _measure(session, given, arguments.runs)
    if path:
        # The first run of each pair wakes the threads, which slept while the last was reported on.
        plans = [session.profile(given, 2) for _ in range(_TRACED_RUNS)]
        files.write_text(path, trace.to_json(arguments.model, plans))
        display.note(f'wrote "{path}"; open it in ui.perfetto.dev')
    if arguments.json:
        display.print_json(report)
    else:
        _show(report, arguments.top)
