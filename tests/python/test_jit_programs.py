"""Seeded random NumPy programs, full of views and writes, against the undecorated function.

Their numbers are small integers, in every type, so the results must be equal to the last bit.
"""

import os
import random

import numpy as np
import pytest

import tensmith
from traced import check

PROGRAMS = int(os.environ.get("TENSMITH_RANDOM_PROGRAMS", "100"))
DTYPES = "float64", "float64", "float32", "int64", "int16"


def make_arguments(seed):
    """Dense in any order of axes, or with gaps; and sometimes one array twice."""
    draw, arrays = random.Random(seed), []
    for number in range(3):
        shape = [draw.choice([1, 2, 3, 4, 4, 6]) for _ in range(draw.randint(1, 3))]
        step = draw.choice([1, 1, 1, 2, -1])
        values = np.random.default_rng([seed, number]).integers(-4, 5, (*shape, abs(step)))
        array = values.astype(draw.choice(DTYPES))[:: -1 if step < 0 else 1, ..., 0]
        arrays.append(array.transpose(draw.sample(range(array.ndim), array.ndim)))
    return [*arrays[:2], arrays[0] if draw.random() < 0.15 else arrays[2]]


class Writer:
    """Writes statements, and keeps those that NumPy accepts."""

    def __init__(self, seed):
        self.seed, self.draw, self.lines = seed, random.Random(seed), []
        self.scope = self.run([])

    def run(self, lines):
        scope = dict(zip(["v0", "v1", "v2"], make_arguments(self.seed), strict=True), np=np)
        exec("\n".join(lines), scope)
        return {name: value for name, value in scope.items() if name.startswith("v")}

    def name(self):
        return self.draw.choice([name for name, x in self.scope.items() if np.ndim(x)])

    def subscript(self, shape):
        items = []
        for extent in shape[: self.draw.randint(1, len(shape))]:
            bound = [None, None, *range(-extent - 1, extent + 2)]
            start, stop, step = *self.draw.choices(bound, k=2), self.draw.choice([1, 1, 2, -1, -2])
            cut = f"{start}:{stop}:{step}" if len(range(extent)[start:stop:step]) else ":"
            items.append(
                self.draw.choice([cut, cut, ":", str(self.draw.randint(-extent, extent - 1))])
            )
        if self.draw.random() < 0.2:
            items.insert(self.draw.randint(0, len(items)), "None")
        return ", ".join([*items, "..."])

    def indices(self, shape):
        picks = [self.draw.choices(range(-extent, extent), k=3) for extent in shape]
        items = [self.draw.choice([str(pick), f"np.array({pick})", ":"]) for pick in picks]
        return ", ".join(items)

    def view(self):
        name = self.name()
        array = self.scope[name]
        order = self.draw.sample(range(array.ndim), array.ndim)
        subscripted = f"{name}[{self.subscript(array.shape)}]"
        moved = ".T", f".transpose({order})", ".reshape(-1)", ".ravel()", ".reshape(2, -1)"
        return self.draw.choice([name, *[subscripted] * 4, *(name + x for x in moved)])

    def value(self):
        a, b, name = self.view(), self.view(), self.name()
        shape = self.scope[name].shape
        axis, number = self.draw.randrange(len(shape)), self.draw.choice([2, -1, 3, 2.0])
        return self.draw.choice(
            [
                *[a] * 4,
                f"{a} {self.draw.choice('+-')} {b}",
                f"{a} {self.draw.choice(['+', '*', '%', '//'])} {number}",
                f"np.maximum({a}, {b})",
                f"np.where({a} > 0, {a}, {b})",
                f"{name}.{self.draw.choice(['sum', 'max', 'cumsum', 'argmin'])}({axis})",
                f"{name}[{self.indices(shape)}]",
                f"{a}.copy()",
                f"{a}.astype('{self.draw.choice(DTYPES)}')",
                f"np.roll({name}, 1, {axis})",
                f"np.concatenate([{name}, {name} + 1], {axis})",
                f"np.zeros_like({a})",
                f"{name} @ {name}.T % 7",
                f"{name}[{name} > 0].sum()",
            ]
        )

    def write(self):
        name = self.name()
        shape = self.scope[name].shape
        target = f"{name}[{self.draw.choice([self.subscript] * 3 + [self.indices])(shape)}]"
        source = self.draw.choice(
            [self.value(), self.view(), f"{target}[::-1] + 1", f"{target}.T", "2"]
        )
        return self.draw.choice(
            [
                f"{target} = {source}",
                f"{target} {self.draw.choice('+-')}= {source}",
                f"{name} -= {source}",
                f"np.minimum({name}, {source}, out={name})",
                f"{name}[{name} < 0] {self.draw.choice(['=', '+='])} 1",
            ]
        )

    def loop(self):
        a, b = self.name(), self.name()
        rebinding = self.draw.choice([f"{a}, {b} = {b}, {a}", f"{a} = ({a} + n) % 5", "pass"])
        body = f"{self.write()}; {rebinding}; {b} %= 7"
        return f"for n in range({self.draw.randint(100, 103)}): {body}"

    def add(self):
        kind = self.draw.choices(["value", "write", "loop"], [10, 10, 1])[0]
        for _ in range(8):
            line = getattr(self, kind)()
            line = f"v{len(self.scope)} = {line}" if kind == "value" else line
            try:
                scope = self.run([*self.lines, line])
            except (ValueError, TypeError, IndexError):
                continue
            if all(np.size(x) and np.abs(x * 1.0).max() < 1000 for x in scope.values()):
                self.lines.append(line)
                self.scope = scope
                return


def make_function(seed):
    writer = Writer(seed)
    for _ in range(10):
        writer.add()
    lines = ["def program(v0, v1, v2):", *writer.lines, f"return {', '.join(writer.scope)}"]
    source, scope = "\n    ".join(lines), {"np": np}
    exec(compile(source, f"<program {seed}>", "exec"), scope)
    return scope["program"], source


@pytest.mark.parametrize("first", range(0, PROGRAMS, 50))
def test_random_programs_behave_as_in_numpy_and_are_compiled(first):
    whole = 0
    for seed in range(first, first + 50):
        function, source = make_function(seed)
        try:
            check(function, lambda seed=seed: make_arguments(seed), tensmith.jit, is_exact=True)
        except Exception as error:
            error.add_note(f"seed {seed}:\n{source}")
            raise
        report = tensmith.explain(function, *make_arguments(seed))
        whole += len(report.graphs) == 1 and not report.breaks and not report.fallbacks
    # The rest copy within one vector at two strides, or have a loop whose shapes never settle.
    assert whole >= 45
