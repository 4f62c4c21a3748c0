"""Draws the graph in SVG. All text goes through ElementTree, which escapes it."""

import math
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from tensmith.cli import display
from tensmith.cli.page.graph import Graph, Vertex
from tensmith.cli.page.layout import Box, Edge, Size, lay_out
from tensmith.cli.page.tensors import Type

# These go with page.css, whose monospaced letters are 0.6 of their size wide.
_TITLE_LETTER, _LETTER, _LINE, _PADDING = 7.9, 6.7, 15, 11
_CAPTION_HEIGHT = 8
_LONGEST_LINE = 44
_MOST_WEIGHTS = 3


def _shorten(text: str) -> str:
    text = display.plain(text)
    return text if len(text) <= _LONGEST_LINE else f"{text[: _LONGEST_LINE - 1]}…"


def _columns(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def _is_weight(type_: Type) -> bool:
    """Whether a constant is worth a line, unlike a scalar or a list of axes."""
    extents = [extent for extent in type_.shape or () if isinstance(extent, int)]
    return math.prod(extents) > (16 if type_.dtype == "int64" else 1)


def _lines(graph: Graph, vertex: Vertex, types: Mapping[str, Type]) -> list[tuple[str, str]]:
    """Each with its class: the title, the weights that it reads, and the types that it gives."""
    lines = [("title", vertex.operator or vertex.name)]
    constants = [
        types[name]
        for name in vertex.reads
        if name in types
        and not (name in graph.writers and graph.vertices[graph.writers[name]].shown)
    ]
    if vertex.role == "node":
        weights = [f"◆ {type_}" for type_ in constants if _is_weight(type_)]
        lines += (("weight", weight) for weight in weights[:_MOST_WEIGHTS])
    if results := [str(types[x]) for x in vertex.writes or vertex.reads if x in types]:
        lines.append(("type", results[0] + (f" +{len(results) - 1}" if results[1:] else "")))
    return [(kind, _shorten(text)) for kind, text in lines if text]


def _size(lines: Sequence[tuple[str, str]]) -> Size:
    widths = (_columns(x) * (_TITLE_LETTER if kind == "title" else _LETTER) for kind, x in lines)
    return Size(math.ceil(max(widths, default=0)) + 2 * _PADDING, len(lines) * _LINE + _PADDING)


def _add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    """`class_` stands for class, and `data_x` for data-x."""
    element = SubElement(parent, tag)
    element.text = text
    for key, value in attributes.items():
        written = f"{value:.1f}" if isinstance(value, float) else str(value)
        element.set(key.rstrip("_").replace("_", "-"), written)
    return element


def _draw_frame(scene: Element, index: int, box: Box, kernel: Mapping[str, Any]) -> None:
    group = _add(scene, "g", id=f"frame{index}", class_="frame", style=kernel["style"])
    _add(group, "rect", None, rx=10, **box._asdict())
    y = box.y + _LINE
    _add(group, "text", kernel["title"], x=box.x + _PADDING, y=y)
    _add(group, "text", kernel["time"], class_="time", x=box.x + box.width - _PADDING, y=y)


def _draw_edge(scene: Element, edge: Edge) -> None:
    start, *rest, tip = (f"{x:.1f},{y:.1f}" for x, y in [*edge.curve, edge.tip])
    path = f"M{start}{'C' if rest else ''}{' '.join(rest)}L{tip}"
    _add(scene, "path", d=path, class_="edge", data_from=edge.source, data_to=edge.target)


def _draw_vertex(
    scene: Element, index: int, vertex: Vertex, box: Box, lines: Sequence[tuple[str, str]]
) -> Element:
    classes = (
        f"vertex {vertex.role}{' absorbed' * vertex.absorbed}{' homeless' * (vertex.home is None)}"
    )
    group = _add(scene, "g", id=f"vertex{index}", class_=classes)
    _add(group, "title", display.plain(vertex.name))
    _add(group, "rect", None, rx=6 if vertex.role == "node" else 16, **box._asdict())
    for row, (kind, text) in enumerate(lines, 1):
        _add(group, "text", text, class_=kind, x=box.x + box.width / 2, y=box.y + row * _LINE + 2)
    return group


def draw(graph: Graph, types: Mapping[str, Type], kernels: Sequence[Mapping[str, Any]]) -> str:
    """The <g> that holds it all. A kernel has a `title`, a `time` and a CSS `style`."""
    shown = {index: vertex for index, vertex in enumerate(graph.vertices) if vertex.shown}
    lines = {index: _lines(graph, vertex, types) for index, vertex in shown.items()}
    captions = [len(f"{kernel['title']}  {kernel['time']}") * _LETTER for kernel in kernels]
    layout = lay_out(
        {index: _size(text) for index, text in lines.items()},
        {index: vertex.home for index, vertex in shown.items() if vertex.home is not None},
        {index: Size(width, _CAPTION_HEIGHT) for index, width in enumerate(captions)},
        graph.edges(),
    )
    scene = Element("g", id="scene")
    for index, box in layout.frames.items():
        _draw_frame(scene, index, box, kernels[index])
    for edge in layout.edges:
        _draw_edge(scene, edge)
    for index, vertex in shown.items():
        group = _draw_vertex(scene, index, vertex, layout.boxes[index], lines[index])
        if vertex.home is not None:
            group.set("style", kernels[vertex.home]["style"])
    return tostring(scene, "unicode").replace("><g ", ">\n<g ")
