"""Seeded programs that mix loops, handlers, closures, side effects and breaks with array work."""

import contextlib
import os
import random
import types

import numpy as np
import pytest

from jit_checks import Compiled, assert_same, vector
from tensmith.jit import policy

SIMPLE = [
    "a = a * 0.5 + b",
    "a, b = b, a",
    "b = np.sin(a) + s",
    "a *= 0.75",
    "b[1:] = a[:-1] * 0.5",
    "a[k % 3] = n",
    "s = s * 0.5 + k",
    "s = float(a.mean())",
    "k = (k * 3 + n) % 7",
    "k += len(a) % 2",
    "n = len(log) % 5",
    "t = a - k",
    "b = t * 0.5",
    "log.append(k)",
    "log.append(a + 1)",
    "table[k % 3] = s",
    "s = table[k % 4]",
    "k = 6 // k",
    "box.value = box.value * 0.5 + a",
    "b = helper(b, k, log)",
    "a = (lambda: a * 0.5 + k)()",
    "b = sum(b * 0.1 * j for j in range(k % 4)) + a",
    "log.append([k + j for j in range(2)])",
    "k = opaque(k) + opaque(1)",
    "a = opaque(a) * 0.5 if opaque(k) % 2 else -a",
]
CONDITIONS = ["k % 2", "n > 2", "a.sum() > 0.123", "k and s < 1.234", "log", "opaque(k) in table"]
RANGES = ["range(2)", "range(n)", "range(9)", "range(k % 3, 70, 3)", "opaque([1, 2])", "(3, 4)"]


def helper(x, k, log):
    if k == 2:
        log.append(opaque("helper"))
    if k == 5:
        raise KeyError(k)
    return x * 0.5 + k


def opaque(value):
    return value


policy.mark(opaque, policy.Mark.SKIP)


@contextlib.contextmanager
def noted(log):
    try:
        yield
    finally:
        log.append("left")


def block(rng, depth, in_loop):
    def inner(header, in_loop=in_loop):
        return [header, *(f"    {line}" for line in block(rng, depth + 1, in_loop))]

    lines = []
    for _ in range(rng.randint(1, 5 - depth)):
        kind = rng.choice(["if", "for", "for", "while", "try", "with", "leave", *[""] * 10])
        if depth == 2 or not kind:
            lines.append(rng.choice(SIMPLE))
        elif kind == "if":
            lines += inner(f"if {rng.choice(CONDITIONS)}:") + inner("else:")
        elif kind == "for":
            lines += inner(f"for {rng.choice('ik_')} in {rng.choice(RANGES)}:", True)
        elif kind == "while":
            body = inner(f"while turn{depth} < {rng.choice([2, 20])}:", True)
            lines += [f"turn{depth} = 0", body[0], f"    turn{depth} += 1", *body[1:]]
        elif kind == "try":
            lines += inner("try:") + inner(rng.choice(["except Exception:", "finally:"]), False)
        elif kind == "with":
            lines += inner("with noted(log):")
        else:
            leave = rng.choice(["break", "continue"]) if in_loop else "return a, k"
            lines.append(f"if {rng.choice(CONDITIONS)}: {leave}")
    return lines


def outcome(function, size, n, k):
    box = types.SimpleNamespace(value=1.0)
    arguments = [vector(size), vector(size, 2.0), n, k, n / 4, [], {0: 0.5, 1: 1.5}, box]
    try:
        return function(*arguments), arguments
    except Exception as error:
        return (type(error), str(error)), arguments


@pytest.mark.parametrize("seed", range(int(os.environ.get("TENSMITH_TEST_PROGRAMS", "20"))))
def test_a_random_program_behaves_as_it_does_undecorated(seed, monkeypatch):
    rng = random.Random(seed)
    lines = ["t = a" if seed % 4 else "pass", *block(rng, 0, False), "return a, b, s, k"]
    source = "\n    ".join(["def f(a, b, n, k, s, log, table, box):", *lines])
    print(source)
    namespace = {"np": np, "helper": helper, "opaque": opaque, "noted": noted}
    exec(source, namespace)
    if seed % 3:  # Otherwise arrays this small would soon be left to CPython.
        monkeypatch.setattr(policy, "BREAK_COST", 0)
    compiled = Compiled(namespace["f"])
    for call in [(4, 3, 1), (4, 3, 1), (5, 6, 2), (6, 0, 0), (4, 7, 5)]:
        assert_same(outcome(compiled.jitted, *call), outcome(compiled.function, *call))
    assert compiled.translations


@pytest.mark.parametrize("counts", [(10, 11, 0, 12), (10, 0, 12)])
def test_a_loop_with_no_turns_binds_nothing(counts):
    def f(x, n):
        for i in range(n):
            y = x * i
        try:
            return y, i
        except UnboundLocalError:
            return "unbound"

    compiled = Compiled(f)
    for n in counts:
        compiled.check(vector(), n)


def test_a_long_loop_exhausts_its_iterator():
    def in_turn(x):
        numbers = iter(range(20))
        for i in numbers:
            x = x + i
        for i in numbers:
            x = x - i
        return x, next(numbers, None)

    def nested(x):
        numbers = iter(range(20))
        for _ in range(10):
            for i in numbers:
                x = x + i
        return x

    Compiled(in_turn).check(vector())
    Compiled(nested).check(vector())
