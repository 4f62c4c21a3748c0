"""Has Graphviz place boxes, frames around them and edges. It is given sizes, and never any text."""

import json
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import tensmith

Point: TypeAlias = tuple[float, float]

_POINTS_PER_INCH = 72
_MANY_BOXES = 1000  # From here on, a quick layout is worth more than the best one.


class Size(NamedTuple):
    width: float
    height: float


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class Edge(NamedTuple):
    source: int
    target: int
    curve: list[Point]  # A start, and three points for each cubic piece.
    tip: Point


class Layout(NamedTuple):
    """y grows downwards."""

    size: Size
    boxes: dict[int, Box]
    frames: dict[int, Box]
    edges: list[Edge]


def find_dot() -> str:
    if path := shutil.which("dot"):
        return path
    raise tensmith.UnsupportedError(
        '--html needs Graphviz, whose program "dot" is not on the PATH; install it, as with '
        "`apt install graphviz` or `brew install graphviz`"
    )


def _statements(
    sizes: Mapping[int, Size],
    homes: Mapping[int, int],
    captions: Mapping[int, Size],
    edges: Sequence[tuple[int, int]],
) -> Iterator[str]:
    yield "ranksep=0.3; nodesep=0.3; edge [arrowsize=0.6];"
    yield 'node [shape=box, fixedsize=true, label=""];'
    if len(sizes) > _MANY_BOXES:
        yield "nslimit=2; nslimit1=2; mclimit=0.2; splines=polyline;"
    members = defaultdict(list)
    for key, (width, height) in sizes.items():
        yield f"v{key} [width={width / _POINTS_PER_INCH}, height={height / _POINTS_PER_INCH}];"
        if key in homes:
            members[homes[key]].append(f"v{key};")
    for key, inside in members.items():
        width, height = map(round, captions[key])
        room = f'<table border="0"><tr><td width="{width}" height="{height}"></td></tr></table>'
        yield f"subgraph cluster{key} {{ margin=10; label=<{room}>; {' '.join(inside)} }}"
    for source, target in edges:
        is_inside = source in homes and homes[source] == homes.get(target)
        yield f"v{source} -> v{target} [weight={4 if is_inside else 1}];"


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def lay_out(
    sizes: Mapping[int, Size],
    homes: Mapping[int, int],
    captions: Mapping[int, Size],
    edges: Sequence[tuple[int, int]],
) -> Layout:
    """`homes` has the frame of each box that is in one, and `captions` the room for its heading."""
    source = "\n".join(["digraph {", *_statements(sizes, homes, captions, edges), "}"])
    run = subprocess.run([find_dot(), "-Tjson0"], input=source, capture_output=True, text=True)
    try:
        drawn = json.loads(run.stdout)
        _, _, width, height = _numbers(drawn["bb"])
    except (KeyError, ValueError) as error:
        reason = run.stderr.strip().partition("\n")[0] or f"status {run.returncode}"
        raise tensmith.Error(f"Graphviz could not lay the graph out: {reason}") from error

    def point(text: str) -> Point:
        x, y = _numbers(text)
        return x, height - y

    layout = Layout(Size(width, height), {}, {}, [])
    keys = {}
    for item in drawn.get("objects", ()):
        if item["name"].startswith("cluster"):
            left, bottom, right, top = _numbers(item["bb"])
            key = int(item["name"].removeprefix("cluster"))
            layout.frames[key] = Box(left, height - top, right - left, top - bottom)
        else:
            key = keys[item["_gvid"]] = int(item["name"].removeprefix("v"))
            (x, y), size = point(item["pos"]), sizes[key]
            layout.boxes[key] = Box(x - size.width / 2, y - size.height / 2, *size)
    for item in drawn.get("edges", ()):
        tail, head = keys[item["tail"]], keys[item["head"]]
        if item.get("pos", "").startswith("e,") and ";" not in item["pos"]:
            tip, *curve = map(point, item["pos"].removeprefix("e,").split())
        else:  # Graphviz gives up on routing an edge now and then.
            start, end = layout.boxes[tail], layout.boxes[head]
            curve = [(start.x + start.width / 2, start.y + start.height)]
            tip = end.x + end.width / 2, end.y
        layout.edges.append(Edge(tail, head, curve, tip))
    return layout
