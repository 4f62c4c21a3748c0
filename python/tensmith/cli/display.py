"""Prints tables, JSON and notes. Results go to standard output, and notes to standard error.

A model's names are its author's to choose, so all text is printed as it is spelt: never as markup,
and with control characters escaped.
"""

import json
import math
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_PIPE_WIDTH = 10_000  # Nothing is wrapped for a reader that is a program.


def plain(text: str) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def note(message: str) -> None:
    """Only an indented line continues a message, so no name can pass for a message of its own."""
    lines = map(plain, re.split("\n(?=  )", f"tensmith: {message}".rstrip("\n")))
    print(*lines, sep="\n", file=sys.stderr)


def _cell(text: str, style: str = "") -> Text:
    encoding = sys.stdout.encoding or "utf-8"
    return Text(plain(text).encode(encoding, "backslashreplace").decode(encoding), style)


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column whose heading starts with ">" holds numbers. Empty headings are left out."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, show_header=any(columns))
    for column in columns:
        if column.startswith(">"):
            grid.add_column(column[1:], justify="right", no_wrap=True)
        else:
            grid.add_column(column, overflow="fold")
    for row in rows:
        grid.add_row(*(_cell(str(value)) for value in row))
    console = Console(
        width=None if sys.stdout.isatty() else _PIPE_WIDTH,
        color_system=None if os.environ.get("NO_COLOR") else "auto",  # Nor any bold.
    )
    with console.capture() as captured:
        console.print(_cell(title, "bold cyan"), grid)
    print(*map(str.rstrip, captured.get().split("\n")), sep="\n")


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def print_json(report: dict[str, Any]) -> None:
    """JSON has no NaN or Infinity, so those are printed as strings."""
    print(json.dumps(_finite(report), indent=2))


def shape(extents: Sequence[int | str | None] | None) -> str:
    if extents is None:
        return "[...]"
    return f"[{', '.join('?' if extent is None else str(extent) for extent in extents)}]"


def _scaled(value: float, units: Sequence[str], step: int) -> str:
    index = 0
    while value >= 999.5 and index + 1 < len(units):
        value, index = value / step, index + 1
    return f"{value:.3g} {units[index]}" if value < 999.5 else f"{value:.0f} {units[index]}"


def size(count: float) -> str:
    return _scaled(count, ("B", "KiB", "MiB", "GiB", "TiB"), 1024)


def work(flops: float) -> str:
    return _scaled(flops, ("FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"), 1000)


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e9, ("ns", "us", "ms", "s"), 1000)
