"""A model's main graph as the page shows it: what runs, and in which kernel."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

# Of how many inputs these read the elements. The others give only a shape or a type.
_VALUE_INPUTS = {
    "Shape": 0,
    "Size": 0,
    "EyeLike": 0,
    "RandomNormalLike": 0,
    "RandomUniformLike": 0,
    "CastLike": 1,
}


@dataclass
class Vertex:
    """An input, an output or a node.

    A node is `absorbed` if no kernel names it: those that read its result look through it, or a
    rewrite merged it into one of their nodes. One that is not `shown` does not run at all.
    """

    role: Literal["node", "input", "output"]
    name: str
    operator: str
    reads: list[str]
    writes: list[str]
    kernels: list[int] = field(default_factory=list)
    absorbed: bool = False
    shown: bool = False
    home: int | None = None  # The kernel in whose frame it is drawn.


def _reach(start: Iterable[int], neighbours: Callable[[int], Iterable[int]]) -> set[int]:
    found = set(start)
    waiting = list(found)
    while waiting:
        fresh = set(neighbours(waiting.pop())) - found
        found |= fresh
        waiting += fresh
    return found


class Graph:
    """The vertices start with the nodes, so a node's position is its index. They may be in any
    order, or even form a cycle, since a model that cannot run is drawn too.
    """

    def __init__(self, description: Mapping[str, Any], kernels: Sequence[Mapping[str, Any]]):
        self.vertices = [
            Vertex("node", x["name"], x["operator"], [*dict.fromkeys(x["reads"])], x["outputs"])
            for x in description["graph"]["nodes"]
        ]
        self.vertices += (
            Vertex("input", x["name"], "", [], [x["name"]]) for x in description["inputs"]
        )
        self.vertices += (
            Vertex("output", x["name"], "", [x["name"]], []) for x in description["outputs"]
        )
        self.writers = {name: i for i, x in enumerate(self.vertices) for name in x.writes}
        for index, kernel in enumerate(kernels):
            for position in {node["position"] for node in kernel["nodes"]}:
                self.vertices[position].kernels.append(index)
        self._choose_shown()
        self._absorb(len(kernels))
        for vertex in self.vertices:
            if vertex.kernels and not (vertex.absorbed and len(vertex.kernels) > 1):
                vertex.home = max(vertex.kernels, key=lambda index: kernels[index]["flops"])

    def _sources(self, index: int) -> list[int]:
        """The vertices whose elements this one reads."""
        vertex = self.vertices[index]
        names = vertex.reads[: _VALUE_INPUTS.get(vertex.operator)]
        return [self.writers[name] for name in names if name in self.writers]

    def _choose_shown(self) -> None:
        """What is on a path of elements from an input or a kernel to an output or a kernel."""
        readers = defaultdict(list)
        for index in range(len(self.vertices)):
            for source in self._sources(index):
                readers[source].append(index)
        ends = {i for i, x in enumerate(self.vertices) if x.kernels or x.role != "node"}
        for index in _reach(ends, readers.__getitem__) & _reach(ends, self._sources):
            self.vertices[index].shown = True

    def _absorb(self, kernel_count: int) -> None:
        idle = {
            i for i, x in enumerate(self.vertices) if x.shown and x.role == "node" and not x.kernels
        }
        members: list[set[int]] = [set() for _ in range(kernel_count)]
        for index, vertex in enumerate(self.vertices):
            for kernel in vertex.kernels:
                members[kernel].add(index)
        for kernel, own in enumerate(members):
            for index in _reach(own, lambda i: idle.intersection(self._sources(i))) - own:
                self.vertices[index].kernels.append(kernel)
                self.vertices[index].absorbed = True

    def edges(self) -> list[tuple[int, int]]:
        """Those between the vertices that are shown."""
        return [
            (source, index)
            for index, vertex in enumerate(self.vertices)
            for source in dict.fromkeys(self._sources(index))
            if vertex.shown and self.vertices[source].shown
        ]
