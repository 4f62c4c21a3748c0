"""How a plan and its kernels read in a table, for `inspect` and `bench`."""

from collections import Counter
from typing import Any

from tensmith.cli import display

COLUMNS = ["Kernel", "Operations", "Tier", "Node", "Result"]


def row(kernel: dict[str, Any]) -> list[str]:
    counts = Counter(kernel["operations"]).items()
    operations = " ".join(name if count == 1 else f"{name}*{count}" for name, count in counts)
    result = f"{kernel['dtype']}{display.shape(kernel['shape'])}"
    return [kernel["kind"], operations, kernel["tier"], kernel["node"] or "", result]


def show_plan(plan: dict[str, Any]) -> None:
    rows = {
        "Instruction set": plan["instruction_set"],
        "Threads": plan["threads"],
        "Tier": f"{plan['tier']}: {plan['tier_reason']}",
        "Stages": plan["stages"],
        "Kernels": len(plan["kernels"]),
        "Work": display.work(sum(kernel["flops"] for kernel in plan["kernels"])),
        "Arena": display.size(plan["arena_bytes"]),
    }
    display.table("Plan", ["", ""], rows.items())
