"""The page of `tensmith inspect --html`: one file, which asks for nothing from outside.

A model's names reach it in two ways only: as text that ElementTree or html.escape() has escaped,
and as JSON that details.js puts in text nodes. Its policy lets no other script run.
"""

import base64
import hashlib
import html
import json
from collections.abc import Mapping, Sequence
from importlib import resources
from itertools import takewhile
from string import Template
from typing import Any

import tensmith
from tensmith.cli import display, kernels
from tensmith.cli.page import drawing, tensors
from tensmith.cli.page.graph import Graph
from tensmith.cli.page.layout import find_dot

__all__ = ["OPENING", "SUFFIX", "find_dot", "render"]

SUFFIX = ".html"
OPENING = "<!DOCTYPE html>"

_FIRST_HUE, _GOLDEN_ANGLE = 215, 137.5


def _rate(amount: float, seconds: float, unit: str) -> str:
    return f", at {amount / seconds / 1e9:.1f} {unit}" if amount and seconds else ""


def _place(kernel: Mapping[str, Any]) -> str:
    """Exporters name nodes by the path of their layer, so what the names share says where it is."""
    levels = zip(*(node["name"].split("/") for node in kernel["nodes"]), strict=False)
    shared = "/".join(level[0] for level in takewhile(lambda x: len(set(x)) == 1, levels))
    return display.plain(shared or kernel["node"])


def _describe_kernels(plan: Sequence[Mapping[str, Any]]) -> tuple[list[Any], list[str]]:
    """Kernels that do the same operations have the same hue, so a model's layers look alike."""
    total = sum(kernel["seconds"] for kernel in plan) or 1
    slowest = max((kernel["seconds"] for kernel in plan), default=0) or 1
    families: dict[tuple[str, ...], int] = {}
    sources: dict[str, int] = {}
    described = []
    for index, kernel in enumerate(plan):
        seconds, source = kernel["seconds"], kernel["source"]
        family = families.setdefault((kernel["kind"], *kernel["operations"]), len(families))
        hue = (_FIRST_HUE + family * _GOLDEN_ANGLE) % 360
        facts = {
            "Time": f"{display.duration(seconds)}, or {seconds / total:.1%} of the run",
            "Work": display.work(kernel["flops"]) + _rate(kernel["flops"], seconds, "GFLOP/s"),
            "Traffic": display.size(kernel["bytes"]) + _rate(kernel["bytes"], seconds, "GB/s"),
            "Result": kernels.result(kernel),
            "Tier": kernel["tier"],
        }
        described.append(
            {
                "title": f"#{index} {kernel['kind']}",
                "kind": kernel["kind"],
                "operations": kernels.operations(kernel),
                "place": _place(kernel),
                "family": family,
                "time": display.duration(seconds),
                "share": seconds / total,
                "style": f"--own-hue:{hue:.0f};--heat:{seconds / slowest:.2f}",
                "facts": [*facts.items()],
                "source": source and sources.setdefault(source, len(sources)),
            }
        )
    return described, [*sources]


def _describe_graph(graph: Graph, types: Mapping[str, tensors.Type]) -> dict[str, Any]:
    names = dict.fromkeys(x for vertex in graph.vertices for x in vertex.reads + vertex.writes)
    numbers = {
        name: number
        for number, name in enumerate(x for x in names if x in types or x in graph.writers)
    }
    vertices = [
        vars(vertex)
        | {
            "name": display.plain(vertex.name),
            "operator": display.plain(vertex.operator),
            "reads": [numbers[name] for name in vertex.reads if name in numbers],
            "writes": [numbers[name] for name in vertex.writes],
        }
        for vertex in graph.vertices
    ]
    described = [
        {"name": display.plain(name), "type": display.plain(str(types.get(name, "")))}
        for name in numbers
    ]
    return {"vertices": vertices, "tensors": described}


def _part(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text("utf-8")


def render(
    title: str,
    model: tensmith.Model,
    facts: Mapping[str, Sequence[tuple[str, object]]],
    inputs: Mapping[str, Any],
    plan: Mapping[str, Any] | None,
) -> str:
    """`facts` are the overview's tables, by heading. Without a plan, the graph is drawn plain."""
    description = model.describe()
    profiled = plan["kernels"] if plan else []
    graph = Graph(description, profiled)
    in_view = (x for vertex in graph.vertices if vertex.shown for x in vertex.reads + vertex.writes)
    types = tensors.find_types(model, description, dict.fromkeys(in_view), inputs if plan else None)
    described, sources = _describe_kernels(profiled)
    tables = [
        (heading, [(display.plain(key), display.plain(str(value))) for key, value in rows])
        for heading, rows in facts.items()
    ]
    data = _describe_graph(graph, types) | {"kernels": described, "sources": sources}
    script = "\n".join(map(_part, ["camera.js", "details.js", "page.js"]))
    return Template(_part("page.html")).substitute(
        title=html.escape(display.plain(title)),
        style=_part("page.css"),
        scene=drawing.draw(graph, types, described),
        data=json.dumps(data | {"tables": tables}, separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
