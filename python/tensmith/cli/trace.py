"""Profiles as a timeline, in Chrome's trace format, which Perfetto reads."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensmith.cli import kernels

SUFFIX = ".trace.json"
OPENING = '{"traceEvents":'

_TRACK = {"pid": 1, "tid": 1}


def _slice(name: str, category: str, start: int, end: int, details: Mapping[str, Any]) -> Any:
    """From nanoseconds, which are whole so that a slice ends exactly where the next one starts."""
    times = {"ts": start / 1e3, "dur": (end - start) / 1e3}
    return {"name": name, "cat": category, "ph": "X", **times, **_TRACK, "args": details}


def _run_slices(plan: Mapping[str, Any], origin: float) -> Iterator[Any]:
    run = plan["last_run"]
    begun = round((run["start"] - origin) * 1e9)
    facts = {key: plan[key] for key in ("device", "instruction_set", "threads", "tier")}
    yield _slice("run", "run", begun, begun + round(run["seconds"] * 1e9), facts)
    end = begun
    for index, offset, seconds in run["steps"]:
        kernel = plan["kernels"][index]
        start, end = max(end, begun + round(offset * 1e9)), begun + round((offset + seconds) * 1e9)
        details = {
            "kernel": index,
            "operations": kernels.operations(kernel),
            "nodes": ", ".join(node["name"] for node in kernel["nodes"]),
            "result": kernels.result(kernel),
            **{key: kernel[key] for key in ("tier", "flops", "bytes")},
        }
        name = f"{kernel['kind']} {kernel['node']}".strip()
        yield _slice(name, kernel["kind"], start, max(start, end), details)


def to_json(path: str, plans: Sequence[Mapping[str, Any]]) -> str:
    """Each plan's last run is a slice, at the time that it ran, with its kernels inside it."""
    titles = {"process_name": f"tensmith {Path(path).name}", "thread_name": "kernels"}
    events = [{"name": key, "ph": "M", **_TRACK, "args": {"name": x}} for key, x in titles.items()]
    for plan in plans:
        events += _run_slices(plan, plans[0]["last_run"]["start"])
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ns"})
