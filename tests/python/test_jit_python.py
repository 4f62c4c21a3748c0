"""Python's semantics under the translator. A case takes an array, a list, a dict and an object."""

import collections
import contextlib
import dataclasses
import enum
import functools
import math
import operator
import typing

import numpy as np
import pytest

import tensmith
from jit_checks import Compiled, vector
from tensmith.jit import policy
from tensmith.jit.symbolic import interpreter
from tensmith.jit.symbolic.context import Break

CASES = []
SCALE = 3.0
Pair = collections.namedtuple("Pair", "first second", defaults=[7])


def case(function):
    CASES.append(function)
    return function


class Mode(enum.Enum):
    FAST = 1
    EXACT = 2


class Base:
    offset = 1.5

    def __init__(self, weight):
        self.weight = weight

    def __call__(self, x):
        return x * self.weight + self.offset

    @property
    def double(self):
        return self.weight * 2

    @double.setter
    def double(self, value):
        self.weight = value / 2

    @staticmethod
    def halve(x):
        return x / 2

    @classmethod
    def unit(cls):
        return cls(1.0)


class Derived(Base):
    def __init__(self, weight, *, bias=0.25):
        super().__init__(weight)
        self.bias = bias

    def __call__(self, x):
        return super().__call__(x) + self.bias

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return len(name)


class Amount:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value

    def __add__(self, other):
        return Amount(self.value + other.value) if isinstance(other, Amount) else NotImplemented

    def __radd__(self, other):
        return Amount(other + self.value)

    def __neg__(self):
        return Amount(-self.value)

    def __len__(self):
        return 2

    def __getitem__(self, index):
        if index >= 2:
            raise IndexError(index)
        return self.value * index

    def __str__(self):
        return "an amount"


@dataclasses.dataclass
class Point:
    x: object
    tags: list = dataclasses.field(default_factory=list)


class Logged:
    def __init__(self, log, swallows=False):
        self.log, self.swallows = log, swallows

    def __enter__(self):
        self.log.append("enter")
        return 2.0

    def __exit__(self, kind, error, traceback):
        self.log.append(kind)
        return self.swallows


@contextlib.contextmanager
def bracketed(log):
    log.append("(")
    try:
        yield 3
    finally:
        log.append(")")


def spread(a, b=2, /, c=3, *rest, d, e=5, **others):
    return a * b + c, rest, d, e, others


@case
def arithmetic(x, items, table, thing):
    a, b = 7, 2
    a += 3
    return x * SCALE - a // b, a % 3, -a, +b, ~a, a << b, a / 4, b**a, a ^ b, not a, divmod(a, 3)


@case
def conditions(x, items, table, thing):
    y = x + 1 if items and not table.get("absent") else x - 1
    return (
        y,
        0 < len(items) <= 3,
        items or 5,
        items[:0] and 1,
        thing is None,
        thing is not x,
        2 in items,
    )


@case
def tuples(x, items, table, thing):
    t = (x, x + 1, 3, 4)
    first, *middle, last = t
    (a, b), c = (1, 2), 3
    a, b, c = c, a, b
    return t[1:], t[-3] * first, middle, last, (*t, *items), t[2:] * 2, t[2:].index(4), (a, b, c)


@case
def lists(x, items, table, thing):
    own = [x, 2, 1]
    own.append(x * 2)
    own.insert(0, 9)
    own[1:3] = [5, 6, 7]
    del own[0]
    own += (4, 4)
    popped = own.pop(4)
    own.remove(4)
    own.sort(reverse=True, key=lambda item: item % 5)
    return own, popped, own.copy()[::-1], own.count(4), own == [1], [0] * 3, own + items


@case
def changes_a_list(x, items, table, thing):
    items.append(x + 1)
    items.reverse()
    items[1] = len(items)
    items *= 2
    return items


@case
def only_appends(x, items, table, thing):
    items.append(x * 2)
    items.extend([x, table])


@case
def dicts(x, items, table, thing):
    own = {"a": x + 1, 2: "b", **table}
    own.update(z=1)
    own.setdefault("a", 0)
    own[1, 2] = own.pop(2)
    merged = own | dict([(5, 6)], k=3)
    return merged, list(own), len(own.values()), own.popitem(), "k" in merged, dict.fromkeys("ab")


@case
def changes_a_dict(x, items, table, thing):
    del table["gain"]
    table["new"] = x * table["shift"]
    table["gain"] = table.get("gain", 8)
    return [key for key, _ in table.items()]


@case
def sets(x, items, table, thing):
    own = {8, 16, items[0], 0}
    own.add(24)
    own |= {3}
    own.discard(16)
    return own, list(own - {8}), 3 in own, {i % 2 for i in items}, items[0] in {1, 2}, x * len(own)


@case
def cycles_and_sharing(x, items, table, thing):
    inner = [x + 1]
    outer = [inner, inner, x, items]
    inner.append(outer)
    return outer


@case
def comprehensions(x, items, table, thing):
    i = "kept"
    rows = [[x * i + j for j in range(2) if i != j] for i in items[:2]]
    return rows, {k: v * 2 for k, v in table.items()}, sum(x * i for i in items), i


@case
def strings(x, items, table, thing):
    text = f"{items[0]:>{items[2]}} {table!r} {SCALE:.2f} {x.shape} {x.dtype} {Amount(1)}"
    return text.upper().split(), "-".join(str(i) for i in items), "%d%s" % (1, "a"), text[::2]  # noqa: UP031


@case
def arguments(x, items, table, thing):
    return spread(x, d=1), spread(x, *items, d=2, **table), spread(1, 2, c=x, a=4, d=0)


@case
def closures(x, items, table, thing):
    count = 0

    def step(amount=2, *, scale: float = 1.0):
        nonlocal count
        count += amount
        return x * count * scale

    def factorial(n):
        return n * factorial(n - 1) if n else 1

    adders = [lambda y, k=k: y + k for k in items]
    return step(), step(3, scale=2.0), count, adders[1](x), factorial(4), step


@case
def objects(x, items, table, thing):
    made = Derived(2.0, bias=1.0)
    made.double = 8.0
    thing.extra = made(x) + thing(x) + thing.double
    del thing.bias
    return (
        made,
        thing.halve(x),
        Base.unit(),
        thing.bias,
        hasattr(thing, "_no"),
        type(thing).__name__,
    )


@case
def operator_methods(x, items, table, thing):
    total = sum([Amount(x), Amount(2.0)])
    total += -Amount(1.0)
    return total.value, list(total), bool(total), total == total, total != Amount(0)


@case
def records(x, items, table, thing):
    point, pair = Point(x + 1), Pair(x * 2)
    point.tags.append(Mode.FAST.name)
    return point, pair, pair.first + pair[1], Mode.FAST is Mode.EXACT, Mode.EXACT.value


@case
def builtin_functions(x, items, table, thing):
    checks = isinstance(x, np.ndarray), isinstance(thing, int | Base), callable(thing), type(SCALE)
    numbers = max(items), min(3, 1, key=operator.neg), round(2.567, 1), math.sqrt(4), int("12")
    folded = functools.reduce(operator.add, items, x), functools.partial(spread, d=3)(x)
    return checks, numbers, folded, sorted(table), any(i > 2 for i in items), all([]), abs(x)


@case
def iterators(x, items, table, thing):
    total, source = x, iter(items)
    for i, (a, b) in enumerate(zip(reversed(items), map(abs, range(-3, 0)), strict=True), 1):
        total = total + i * a - b
    for odd in filter(lambda i: i % 2, items):
        total = total * odd
    for key in table:
        total = total + table[key]
    return total, next(source), list(source), next(source, None)


@case
def loops(x, items, table, thing):
    i = 0
    while i < 4:
        i += 1
        if i == 2:
            continue
        for j in range(3):
            if j == i:
                break
            x = x + j
        else:
            x = x * 2
    for row in x.reshape(2, -1):
        items.append(row.sum())
    return x, i, j


@case
def generators(x, items, table, thing):
    def powers(y):
        received = yield y
        yield y * received
        return 5

    def chained():
        yield (yield from inner)
        yield from items

    inner = powers(x)
    outer = chained()
    return next(outer), outer.send(2.0), list(outer)


@case
def consumers_take_one_item_at_a_time(x, items, table, thing):
    def doubled():
        x[:] = x * 2
        return x

    items.extend(items[-1] + k for k in range(6))
    table.update((key, len(table)) for key in "ab")
    return sum(doubled() for _ in range(3)), list(k for k in range(9) if k > 99)  # noqa: C400


@case
def deletions(x, items, table, thing):
    global SPARE
    SPARE = y = z = x + 1
    result = (lambda: y + z)() + SPARE  # noqa: F821
    del SPARE, y
    return result, "SPARE" in globals()


@case
def exceptions(x, items, table, thing):
    try:
        try:
            x = x + 1
            table["absent"]
        except (ValueError, KeyError) as error:
            items.append(str(error))
            raise ZeroDivisionError("again") from error
        finally:
            items.append("finally")
    except ArithmeticError as error:
        items.append(error.args)
    try:
        x = x * (1 / len(items))
    except ZeroDivisionError:
        x = None
    else:
        x = x - 1
    assert items, "empty"
    return x


@case
def context_managers(x, items, table, thing):
    with Logged(items) as gain, bracketed(items) as shift:
        x = x * gain + shift
    with Logged(items, swallows=True):
        items.append(1 // 0)
    with np.errstate(all="ignore"):
        return np.log(x)


@case
def imports_and_patterns(x, items, table, thing):
    import os.path
    from math import pi

    match items:
        case [1, *rest]:
            return x * pi, rest, os.path.sep
    return None


def make_arguments():
    return vector(), [1, 2, 3], {"gain": 2.0, "shift": 1}, Derived(0.5)


@pytest.mark.parametrize("function", CASES)
def test_is_translated_once_and_whole(function):
    compiled = Compiled(function)
    for _ in range(2):
        compiled.check(*make_arguments())
    report = tensmith.explain(function, *make_arguments())
    assert (report.breaks, report.fallbacks, compiled.translations) == ([], [], 1)


@pytest.mark.parametrize("period", [7, 19])
@pytest.mark.parametrize("function", CASES)
def test_can_break_anywhere(function, period, monkeypatch):
    """Hands the frame to CPython and back every few steps, whatever is on its stack."""

    def interrupted(operation):
        def run(context, frame, argument):
            if len(frame.checkpoints or ()) >= period:
                raise Break("forced")
            return operation(context, frame, argument)

        return run

    operations = {op: interrupted(x) for op, x in interpreter._OPERATIONS.items()}
    monkeypatch.setattr(interpreter, "_OPERATIONS", operations)
    monkeypatch.setattr(policy, "BREAK_COST", 0)
    compiled = Compiled(function)
    for _ in range(2):
        compiled.check(*make_arguments())
    assert compiled.translations > 1 or period > 7


class Signed(typing.NamedTuple):
    amount: float

    def __bool__(self):
        return self.amount > 0


class Accumulating(typing.NamedTuple):
    amount: float

    def __iadd__(self, other):
        return Accumulating(self.amount + other.amount)


@pytest.mark.parametrize("kind", [Signed, Accumulating])
def test_a_named_tuple_keeps_its_own_operators(kind):
    def f(x, item):
        x = x if item else -x
        item += item
        return x * item[0]

    Compiled(f).check(vector(), kind(-2.0))


def test_a_generator_gives_its_result_once():
    def inner(x):
        yield x
        return x + 1

    def outer(source):
        yield (yield from source), (yield from source)

    Compiled(lambda x: list(outer(inner(x)))).check(vector())
