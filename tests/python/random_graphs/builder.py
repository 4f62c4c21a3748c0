"""A random graph under construction. Every value in it knows what it is expected to hold."""

import copy
import itertools
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .estimates import FLOATS, Estimate, exactly, require

OPSET = 22
MOST_AXES = 6
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
BOOL = np.dtype(bool)
EXTENTS = [1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12, 16, 17, 33]


@dataclass(eq=False)
class Value(Estimate):
    name: str


def describe(value):
    return f"{value.name}: {value.dtype}{list(value.shape)}"


def declare(value, *, with_shape=False):
    element_type = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(
        value.name, element_type, value.shape if with_shape else None
    )


class Builder:
    def __init__(self, rng, size_limit, steps):
        self.rng = rng
        self.steps = steps  # Each with its weight.
        self.size_limit = size_limit
        self.depth = 0
        self.values = []  # What a step may pick its operands from.
        self.nodes, self.tape, self.lines = [], [], []
        # Bodies share the rest.
        self.inputs, self.initializers, self.used = [], [], set()
        self.names = (f"v{number}" for number in itertools.count())

    def body(self):
        inner = copy.copy(self)
        inner.depth += 1
        inner.values = list(self.values)
        inner.nodes, inner.tape, inner.lines = [], [], []
        return inner

    # ---- Random choices ----

    def chance(self, probability):
        return self.rng.random() < probability

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def choose(self, options):
        require(options)
        return options[self.between(0, len(options) - 1)]

    def pick(self, suits=lambda value: True):
        """A recent value more often than an old one, so that there are chains to fuse."""
        candidates = [value for value in self.values if suits(value)]
        return self.choose(candidates[-1:] if self.chance(0.6) else candidates)

    def random_extent(self):
        return 0 if self.chance(0.015) else self.choose(EXTENTS)

    def random_shape(self):
        rank = self.choose([0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5])
        shape = tuple(self.random_extent() for _ in range(rank))
        return shape if np.prod(shape) <= self.size_limit // 2 else self.random_shape()

    def random_dtype(self):
        return FLOATS[0] if self.chance(0.55) else self.choose([*FLOATS, *FLOATS, *INTEGERS, BOOL])

    def random_data(self, shape, dtype):
        if dtype == BOOL:
            return self.rng.random(shape) < 0.6
        if dtype in INTEGERS:
            reach = 2**63 if self.chance(0.15) else 5
            data = self.rng.integers(-reach if dtype.kind == "i" else 0, reach, shape)
        else:
            on_grid = self.chance(0.8)
            data = self.rng.integers(-4, 5, shape) / 2 if on_grid else self.rng.normal(size=shape)
        return np.asarray(data).astype(dtype)

    # ---- Values ----

    def name(self, estimate):
        return Value(estimate.data, estimate.error, next(self.names))

    def input(self, shape, dtype):
        return self.given(self.random_data(shape, dtype), is_input=True)

    def leaf(self, shape, dtype):
        require(np.prod(shape) <= self.size_limit)
        return self.given(self.random_data(shape, dtype), is_input=self.chance(0.5))

    def given(self, data, dtype=None, *, is_input=False):
        value = self.name(exactly(np.asarray(data).astype(dtype or np.asarray(data).dtype)))
        (self.inputs if is_input else self.initializers).append(value)
        return value

    def integers(self, data):
        return self.given(data, np.int64)

    def apply(self, operator, operands, rule, **rest):
        """Adds a node with one result, which `rule` estimates. The rest is as for add_node()."""
        return self.add_node(operator, operands, lambda *arguments: [rule(*arguments)], **rest)[0]

    def add_node(self, operator, operands, rule, *, settings=(), captures=(), **attributes):
        """Adds a node, whose results `rule` estimates from the operands and then the captures.

        `settings` are further operands, of int64 constants, that the rule already knows.
        """
        arguments = [*operands, *captures]
        with np.errstate(all="ignore"):
            estimates = rule(*arguments)
        require(all(x.size <= self.size_limit and x.rank <= MOST_AXES for x in estimates))
        results = [self.name(estimate) for estimate in estimates]
        names = [x.name for x in (*operands, *map(self.integers, settings))]
        self.nodes.append(
            helper.make_node(operator, names, [x.name for x in results], **attributes)
        )
        self.tape.append((results, arguments, rule))
        self.used.update(x.name for x in arguments)
        shown = [x.name for x in operands] + [str(np.asarray(x).tolist()) for x in settings]
        shown += [f"{k}={v}" for k, v in attributes.items() if not isinstance(v, onnx.GraphProto)]
        self.lines.append(f"{', '.join(map(describe, results))} = {operator}({', '.join(shown)})")
        return results

    # ---- Bodies ----

    def captures(self, parameters=()):
        """All that the nodes read, and that is neither a parameter nor defined by one of them."""
        defined = {*parameters, *(x for results, _, _ in self.tape for x in results)}
        read = dict.fromkeys(x for _, arguments, _ in self.tape for x in arguments)
        return [x for x in read if x not in defined]

    def replay(self, known, wanted):
        """Estimates the `wanted` values anew, from pairs of a parameter or capture and its own."""
        known = dict(known)
        for results, arguments, rule in self.tape:
            known.update(zip(results, rule(*(known[x] for x in arguments)), strict=True))
        return [known[x] for x in wanted]

    def subgraph(self, parent, parameters, results):
        """Finishes a body, and lists it in its parent."""
        parent.lines.append(f"body({', '.join(map(describe, parameters))}):")
        parent.lines += [f"    {line}" for line in self.lines]
        parent.lines.append(f"    return {', '.join(x.name for x in results)}")
        inputs, outputs = [declare(x) for x in parameters], [declare(x) for x in results]
        return helper.make_graph(self.nodes, "body", inputs, outputs)

    # ---- The result ----

    def model(self, outputs):
        graph = helper.make_graph(
            self.nodes,
            "random",
            [declare(value, with_shape=True) for value in self.inputs],
            [declare(value) for value in outputs],
            [numpy_helper.from_array(value.data, value.name) for value in self.initializers],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)])

    def listing(self, outputs):
        lines = [f"{describe(value)} = input" for value in self.inputs]
        for value in self.initializers:
            if value.name in self.used:
                lines.append(f"{describe(value)} = {value.data if value.size == 1 else 'constant'}")
        return "\n".join([*lines, *self.lines, f"return {', '.join(x.name for x in outputs)}"])
