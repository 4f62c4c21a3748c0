"""Draws the inference suite's ratios as a bar chart."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

_LONGEST_BAR = 2.5  # One far longer would flatten the rest. Its label has the true figure.


def draw(records: dict[str, dict[str, Any]], path: Path) -> None:
    ratios = {name: record["ratio_to_faster_peer"] for name, record in records.items()}
    figure = Figure(figsize=(7, 0.8 + 0.25 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        list(ratios),
        [min(ratio, _LONGEST_BAR) for ratio in ratios.values()],
        color=["#2b7bba" if ratio >= 1 else "#d1604d" for ratio in ratios.values()],
    )
    axes.bar_label(bars, [f"{ratio:.2f}x" for ratio in ratios.values()], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlim=(0, _LONGEST_BAR + 0.3), ylim=(len(ratios) - 0.4, -0.6))
    axes.set_xlabel("tensmith's speed, over the faster of ONNX Runtime and OpenVINO")
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tensmith"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
