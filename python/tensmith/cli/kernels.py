"""How a plan and its kernels read in a table, for `inspect` and `bench`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from tensmith.cli import display

COLUMNS = ["Kernel", "Operations", "Tier", "Node", "Result"]


def operations(kernel: Mapping[str, Any]) -> str:
    counts = Counter(kernel["operations"]).items()
    return " ".join(name if count == 1 else f"{name}*{count}" for name, count in counts)


def result(kernel: Mapping[str, Any]) -> str:
    return f"{kernel['dtype']}{display.shape(kernel['shape'])}"


def row(kernel: Mapping[str, Any]) -> list[str]:
    return [
        kernel["kind"],
        operations(kernel),
        kernel["tier"],
        kernel["node"] or "",
        result(kernel),
    ]


def transfers(plan: Mapping[str, Any]) -> list[list[object]]:
    """A row for each primitive that a device leaves to the host."""
    return [
        [index, x["kind"], kernel["node"], display.size(x["to_host"]), display.size(x["to_device"])]
        for index, kernel in enumerate(plan["kernels"])
        for x in kernel.get("transfers", ())
    ]


def _where(plan: Mapping[str, Any]) -> dict[str, object]:
    if plan["device"] != "cpu":
        return {
            "Device": f"{plan['device']}: {plan['tier_reason']}",
            "Transfers": len(transfers(plan)) or "none but inputs and outputs",
        }
    return {
        "Instruction set": plan["instruction_set"],
        "Threads": plan["threads"],
        "Tier": f"{plan['tier']}: {plan['tier_reason']}",
    }


def facts(plan: Mapping[str, Any]) -> dict[str, object]:
    return _where(plan) | {
        "Stages": plan["stages"],
        "Kernels": len(plan["kernels"]),
        "Work": display.work(sum(kernel["flops"] for kernel in plan["kernels"])),
        "Arena": display.size(plan["arena_bytes"]),
    }


def show_plan(plan: Mapping[str, Any]) -> None:
    display.table("Plan", ["", ""], facts(plan).items())
    if rows := transfers(plan):
        columns = [">#", "Kernel", "Node", ">To the host", ">To the device"]
        display.table("Run on the host", columns, rows)
