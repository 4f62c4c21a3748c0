"""How a plan and its kernels read in a table, for `inspect` and `bench`."""

from typing import Any

from tensmith.cli import display

COLUMNS = ["Kernel", "Operations", "Node", "Result"]


def row(kernel: dict[str, Any]) -> list[str]:
    result = f"{kernel['dtype']}{display.shape(kernel['shape'])}"
    return [kernel["kind"], kernel["operations"], kernel["node"] or "", result]


def show_plan(plan: dict[str, Any]) -> None:
    rows = {
        "Instruction set": plan["instruction_set"],
        "Threads": plan["threads"],
        "Stages": plan["stages"],
        "Kernels": len(plan["kernels"]),
        "Work": display.work(sum(kernel["flops"] for kernel in plan["kernels"])),
        "Arena": display.size(plan["arena_bytes"]),
    }
    display.table("Plan", ["", ""], rows.items())
