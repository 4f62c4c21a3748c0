"""Puts the results of one plan on the tape as eager code would have related them.

If one result is computed from another, its gradient must pass through that Tensor, where a hook or
grad() may be waiting for it. If two have nothing in common, each can have its own backward pass.
So the plan runs whole, but the tape gets one step for each *stage*: results that share their work,
with the nodes that lead to them from the plan's inputs and from earlier stages' results.
"""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from tensmith.jit.trace.graph import Node
from tensmith.jit.trace.listing import Listing
from tensmith.model import Model
from tensmith.tensor.program import Program
from tensmith.tensor.tensor import Tensor

_MOST_STAGES: Final = 16  # Each has a backward plan to be made. With more, all are one step.


class _Group(NamedTuple):
    depth: int  # How many stages lie in a row before it. So none of its results needs another.
    positions: list[int]  # Among the plan's outputs.
    work: set[Node]


class _Stage(NamedTuple):
    program: Program  # It is only ever differentiated.
    sources: list[int]  # Among the plan's inputs, followed by its outputs.
    positions: list[int]


def _groups(listing: Listing, taped: dict[int, Node]) -> list[_Group]:
    groups: list[_Group] = []
    depths: dict[Node, int] = {}
    for position, node in sorted(taped.items(), key=lambda item: item[1].serial):
        part = Listing([node], listing.is_dynamic, cuts=depths.keys() - {node})
        depth = depths[node] = max((depths.get(x, -1) for x in part.feeds), default=-1) + 1
        group = _Group(depth, [position], {x for x in part.nodes if x.varies} - {*part.feeds})
        for other in [x for x in groups if x.depth == depth and x.work & group.work]:
            groups.remove(other)
            group.positions.extend(other.positions)
            group.work.update(other.work)
        groups.append(group)
    return sorted(groups, key=lambda group: group.depth)


class _Staged(Program):
    stages: list[_Stage]

    def tape(
        self, inputs: Sequence[Any], outputs: Sequence[Tensor], seed: int | None = None
    ) -> None:
        values = *inputs, *outputs
        for program, sources, positions in self.stages:
            program.tape([values[i] for i in sources], [outputs[i] for i in positions])


def taped_program(
    model: Model, listing: Listing, differentiable: Sequence[bool], device: str
) -> Program:
    """`model` is the listing's."""
    taped = {i: node for i, node in enumerate(listing.outputs) if differentiable[i]}
    # A Gradient node needs the whole way from its x to its y.
    may_cut = len(taped) > 1 and all(x.operator != "ai.tensmith:Gradient" for x in listing.nodes)
    groups = _groups(listing, taped) if may_cut else []
    if not 1 < len(groups) <= _MOST_STAGES:
        return Program(model, differentiable, device=device)
    staged = _Staged(model, differentiable, device=device)
    staged.stages = []
    places = {node: i for i, node in enumerate(listing.feeds)}
    for _, positions, _ in groups:
        outputs = [taped[i] for i in positions]
        part = Listing(outputs, listing.is_dynamic, cuts=places.keys())
        sources = [places[node] for node in part.feeds]
        staged.stages.append(_Stage(Program(part.build(), device=device), sources, positions))
        for i in positions:
            places.setdefault(taped[i], len(listing.feeds) + i)
    return staged
