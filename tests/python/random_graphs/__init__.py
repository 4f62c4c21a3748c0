"""Seeded random ONNX graphs, each with its inputs and with what its outputs must be.

A graph grows by steps: functions that pick some of a Builder's values and return a new one, or
raise Rejected. To cover another operator, write a step and add it to STEPS in steps.py.
"""

from typing import NamedTuple

import numpy as np
import onnx

from .builder import Builder, Value
from .steps import choose_steps, conform, grow

# Large enough for threads, and for reductions that are cut into chunks along rows or columns.
LARGE_SHAPES = [
    (40009,),
    (3, 9001),
    (8200, 5),
    (517, 67),
    (2, 131, 130),
    (129, 7, 33),
    (1, 16, 45, 47),
    (2, 35, 19, 21),
]


class Case(NamedTuple):
    model: onnx.ModelProto
    inputs: dict[str, np.ndarray]
    outputs: list[Value]
    values: list[Value]  # Each step's result.
    listing: str


def generate(seed, *, large=False):
    rng = np.random.default_rng([seed, large])
    builder = Builder(rng, 200_000 if large else 3000, choose_steps(rng))
    shape = builder.choose(LARGE_SHAPES) if large else builder.random_shape()
    first = builder.input(shape, builder.random_dtype())
    builder.values.append(first)
    grow(builder, builder.between(2, 10 if large else 16))

    outputs = [value for value in builder.values if value.name not in builder.used]
    outputs += [builder.pick() for _ in range(builder.between(0, 2))]
    if builder.chance(0.1):
        outputs.append(builder.leaf(builder.random_shape(), builder.random_dtype()))
    if builder.chance(0.2):
        outputs.append(builder.apply("Identity", [builder.choose(outputs)], lambda x: x))
    if builder.chance(0.6):  # One that can be written over the first input.
        outputs.append(conform(builder, builder.pick(), first))
    outputs = list({value.name: value for value in outputs}.values())

    values = list(dict.fromkeys(builder.values))
    inputs = {value.name: value.data for value in builder.inputs}
    return Case(builder.model(outputs), inputs, outputs, values, builder.listing(outputs))
