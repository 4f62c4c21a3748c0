"""Runs a plan as one step of Tensor's tape, for a variant with results that want gradients."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tensmith.errors import InputError
from tensmith.jit.trace import graph, layout
from tensmith.jit.trace.assembly import Assembly, as_fed
from tensmith.jit.trace.state import Register
from tensmith.tensor import autograd
from tensmith.tensor.program import Program


def differentiable_outputs(assembly: Assembly) -> tuple[bool, ...]:
    tensors = assembly.tensors
    return tuple(
        x.register in tensors and not tensors[x.register].stop_gradient for x in assembly.outputs
    )


def _run(program: Program, feeds: Sequence[graph.Node], *values: Any) -> Any:
    try:
        pairs = zip(values, feeds, strict=True)
        with autograd.GradMode(True):  # The caller's mode has had its say already.
            return program(*(x if hasattr(x, "_value") else as_fed(x, node) for x, node in pairs))
    except (InputError, OverflowError):
        return NotImplemented


def _as_array(order: Sequence[int], results: Any, position: int) -> Any:
    elements = results[position]._value
    return elements if list(order) == sorted(order) else elements.transpose(graph.inverse(order))


def _store(memory: Any, node: graph.Node, results: Any, position: int) -> None:
    np.copyto(as_fed(memory, node), results[position]._value)


def calls(program: Program, assembly: Assembly) -> dict[Register, Register]:
    """For each of the plan's outputs, the call that takes its place."""
    feeds = assembly.listing.feeds
    run = Register(
        partial(_run, program, feeds), tuple(assembly.owners.get(x, x.payload) for x in feeds)
    )
    replacements = {}
    for position, (node, register, like) in enumerate(assembly.outputs):
        if like is None:
            replacements[Register()] = Register(_store, (register, node, run, position))
        elif register in assembly.tensors:
            replacements[register] = Register(operator.getitem, (run, position))
        else:
            order = layout.axis_order(like.shape, like.strides)
            replacements[register] = Register(_as_array, (order, run, position))
    return replacements
