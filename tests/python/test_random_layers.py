"""Random chains of windows and their endings, which the CPU runs as finishes and relays, against
the reference engine. TENSMITH_LAYER_SEEDS=first:end runs other seeds."""

import math
import os

import ml_dtypes
import numpy as np
import pytest

import tensmith
from tiny_models import parse

FIRST, _, END = os.environ.get("TENSMITH_LAYER_SEEDS", "0:120").partition(":")
SEEDS = range(int(FIRST), int(END or int(FIRST) + 1))
MOST_PRODUCTS = 1_000_000  # In a layer, since the reference is slow.


class Chain:
    """Its numbers are whole, so a wrong one misses by 1 or more."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.dtype, self.type = self.pick(*[(np.float32, "float")] * 5, (np.float64, "double"))
        self.setting = self.pick(*["plain"] * 4, "loop", "variable", "in place")
        self.keeps_shape = self.setting != "plain"
        spatial = self.pick(1, 2, 2, 2, 3)
        largest = self.pick(*[(40, 900), (9, 26), (4, 8)][spatial - 1])
        sides = self.random.integers(1, largest, spatial, endpoint=True).tolist()
        self.shape = [self.pick(1, 1, 2), self.pick(1, 3, 8, 16, 32, 232), *sides]
        while math.prod(self.shape) > 20_000:
            self.shape[self.pick(*range(2, spatial + 2))] //= 2
            self.shape = [max(extent, 1) for extent in self.shape]
        self.nodes, self.weights, self.earlier = [], {}, []
        self.last_axes = [0, *range(2, spatial + 2), 1]
        self.x = self.whole(*self.shape).transpose(self.last_axes).copy()

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def whole(self, *shape):
        return self.random.integers(-1, 1, shape, endpoint=True).astype(self.dtype)

    def constant(self, array):
        name = f"w{len(self.weights)}"
        self.weights[name] = array
        return name

    def add(self, operator, *operands, **attributes):
        name, listed = f"t{len(self.nodes)}", ", ".join(f"{k} = {v}" for k, v in attributes.items())
        self.nodes.append(f"{name} = {operator} {listed and f'<{listed}>'} ({', '.join(operands)})")
        return name

    def cast(self, x, to=None):
        return self.add("Cast", x, to=to or {"float": 1, "double": 11}[self.type])

    def window(self, sizes, is_pool=False, is_transposed=False):
        """Its attributes, and the sides of its result."""
        size, is_usual = self.pick(*sizes), self.pick(True, False)
        axes = []
        for side in self.shape[2:]:
            size = size if is_usual else self.pick(*sizes)
            stride = 1 if self.keeps_shape else self.pick(1, 1, 1, 2, 2, 1 if is_usual else 9)
            dilation = 1 if is_usual or is_pool else self.pick(1, 1, 2, 5)
            reach = (size - 1) * dilation
            before, after = reach // 2, reach - reach // 2
            if is_transposed:
                stride = min(stride, 2)
                before = after if self.keeps_shape else self.pick(0, before)
                after = reach - before if self.keeps_shape else 0
                side = (side - 1) * stride + reach + 1 - before - after
            else:
                if not (is_usual or self.keeps_shape):
                    most = reach if is_pool else reach + self.pick(0, 0, 9)
                    before = self.pick(0, most)
                    after = max(self.pick(0, most), reach + 1 - side - before)
                side = (side + before + after - reach - 1) // stride + 1
            axes.append((size, stride, dilation, before, after, side))
        sizes, strides, dilations, befores, afters, sides = map(list, zip(*axes, strict=True))
        attributes = {"kernel_shape": sizes, "strides": strides, "pads": befores + afters}
        return attributes | ({} if is_pool else {"dilations": dilations}), sides

    def convolve(self, x, is_depthwise, features=None):
        is_transposed, channels = self.pick(*[False] * 5, True), self.shape[1]
        sizes = (1, 2, 3, 3, 3, 5, 7) if is_depthwise else self.pick((1,), (1,), (3,), (1, 2, 3))
        attributes, sides = self.window(sizes, is_transposed=is_transposed)
        groups, size = channels if is_depthwise else 1, attributes["kernel_shape"]
        affordable = MOST_PRODUCTS // math.prod([self.shape[0], channels, *sides, *size])
        wanted = min(self.pick(1, 5, 16, 32, 40, 72, 144, 272), max(affordable, 2))
        features = channels if is_depthwise else features or wanted
        ends = (channels, features // groups) if is_transposed else (features, channels // groups)
        w, self.shape = self.whole(*ends, *size), [self.shape[0], features, *sides]
        stored = self.pick(*[self.dtype] * 5, np.float16, ml_dtypes.bfloat16, np.int8)
        if stored is np.int8 and not is_transposed:
            bounds = [self.constant(self.dtype(bound)) for bound in (-9, 9)]
            x = self.cast(self.add("Clip", self.add("Round", x), *bounds), to=3)
            w = self.constant(w.astype(stored))
            return self.cast(self.add("ConvInteger", x, w, group=groups, **attributes))
        operator = "ConvTranspose" if is_transposed else "Conv"
        w = self.cast(self.constant(w.astype(stored)))
        return self.add(operator, x, w, group=groups, **attributes)

    def pool(self, x):
        attributes, self.shape[2:] = self.window((1, 2, 3, 4), is_pool=True)
        if self.pick(True, False):
            return self.add("MaxPool", x, **attributes)
        count = self.constant(self.dtype(math.prod(attributes["kernel_shape"])))
        return self.add("Mul", self.add("AveragePool", x, count_include_pad=1, **attributes), count)

    def crop(self, x):
        axis = self.pick(*range(2, len(self.shape)))
        start = min(self.pick(1, 3), self.shape[axis] - 1)
        limits = [self.constant(np.array([i])) for i in (start, self.shape[axis], axis)]
        self.shape[axis] -= start
        return self.add("Slice", x, *limits)

    def end(self, x):
        """What layers do to their sums, and some things that only look like it."""
        shape, rank = self.shape, len(self.shape)
        if self.pick(True, True, True, False):
            x = self.add("Add", x, self.constant(self.whole(shape[1], *[1] * (rank - 2))))
        alike = [name for name, other in self.earlier if other == shape]
        spread = self.constant(self.whole(*[self.pick(1, extent) for extent in shape]))
        other = self.pick(None, None, None, spread, x, *alike[-2:], *alike[-1:])
        if other:
            x = self.add(self.pick("Add", "Add", "Add", "Max"), *self.pick((x, other), (other, x)))
        low, high = (self.constant(self.dtype(bound)) for bound in (-3, 6))
        ending = self.pick("none", "Relu", "Relu", "Clip", "Clip", "Abs", "integer")
        if ending == "integer":
            x = self.cast(self.cast(self.add("Round", x), to=self.pick(6, 7)))
        elif ending != "none":
            x = self.add(ending, x, *([low, high] if ending == "Clip" else []))
        if not self.keeps_shape and self.pick(*[False] * 9, True):
            x = self.crop(x)
        self.earlier.append((x, list(self.shape)))
        return x

    def build(self):
        """The model has its channels last, so that layers read and write its own tensors."""
        channels = self.shape[1]
        x = self.add("Transpose", "state", perm=np.argsort(self.last_axes).tolist())
        self.earlier.append((x, list(self.shape)))
        for pairs_left in range(self.pick(0, 0, 1), -1, -1):
            features = channels if self.keeps_shape and not pairs_left else None
            x = self.end(self.convolve(x, is_depthwise=False, features=features))
            x = self.end(self.pool(x) if self.pick(0, 0, 1) else self.convolve(x, True))
        self.add("Transpose", x, perm=self.last_axes)
        nodes, last = "\n".join(self.nodes), f"t{len(self.nodes) - 1}"
        tensor = f"{self.type}[{', '.join('?' * self.x.ndim)}]"
        if self.setting == "loop":
            body = f"""body (int64 i, bool on, {tensor} state) => (bool more, {tensor} {last}) {{
                more = Identity(on) {nodes} }}"""
            nodes = f'y = Loop <body = {body}> ({self.constant(np.int64(2))}, "", x)'
        else:
            nodes = f"state = Identity(x) {nodes} y = Identity({last})"
        if self.setting == "variable":
            return parse(f"() => ({tensor} y) {{ {nodes} }}", x=self.x, **self.weights)
        return parse(f"({tensor} x) => ({tensor} y) {{ {nodes} }}", **self.weights)

    def run(self, model, threads, **options):
        if self.setting != "variable":
            x = self.x.copy()
            out = {"y": x} if self.setting == "in place" else None
            return tensmith.Session(model, threads, **options).run({"x": x}, out=out)["y"]
        session = tensmith.Session(model, threads, variables={"x": "y"}, **options)
        session.run({}, [])
        return session.variables["x"]


@pytest.mark.parametrize("seed", SEEDS)
def test_chain_is_right_however_it_is_shared(seed):
    chain = Chain(seed)
    model = chain.build()
    expected = chain.run(model, 1, engine="reference")
    # Only Winograd's method and means round at all, but later layers magnify that.
    tolerance = max(0.1, 1e-5 * np.abs(expected).max())
    for name in tensmith.instruction_sets():
        alone, shared = (
            chain.run(model, threads, compile="never", instruction_set=name)
            for threads in (1, chain.pick(2, 3, 13))
        )
        np.testing.assert_allclose(alone, expected, rtol=0, atol=tolerance, strict=True)
        assert shared.tobytes() == alone.tobytes()
