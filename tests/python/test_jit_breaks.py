"""Graph breaks, side effects, exceptions and loops: what runs, in what order, and what compiles."""

import sys
import traceback
import warnings

import numpy as np
import pytest

import tensmith
from jit_checks import Compiled, assert_same, vector
from tensmith.jit import FallbackError, InnerError
from tensmith.jit.symbolic import operators

LARGE = 40_000  # Enough elements for a graph to be worth a break.
calls = 0


def line_of(function, offset):
    return function.__code__.co_firstlineno + offset


def test_compiling_goes_on_after_a_break():
    def f(x):
        y = x * 2 + 1
        z = np.fft.irfft(y, 8)
        return y / z - 1

    Compiled(f).check(vector())
    report = tensmith.explain(f, vector())
    assert [graph.operations for graph in report.graphs] == [2, 2]
    ((file, line, reason),) = [(x.file, x.line, x.reason) for x in report.breaks]
    assert (file, line) == (__file__, line_of(f, 2)) and "irfft" in reason
    assert not report.fallbacks
    for part in ("2 graphs, 1 break", "kernels", "guards", "z = np.fft.irfft(y, 8)", f"py:{line}"):
        assert part in str(report)


def test_each_arm_of_a_branch_is_translated_when_it_is_first_taken():
    def f(x):
        if x.sum() > 0:
            return x * 2 + 1
        return x * 3 - 1

    compiled, counts = Compiled(f), []
    for sign in (1, 1, -1, 1, -1):
        compiled.check(np.full(LARGE, sign * 1.0))
        counts.append(compiled.translations)
    assert counts == [2, 2, 3, 3, 3]


def test_a_callee_that_breaks_is_compiled_on_its_own():
    def inner(x):
        y = x + 1
        print(end="")
        return y * 2

    def outer(x):
        return inner(x - 1) / 3

    Compiled(outer).check(vector())
    report = tensmith.explain(outer, vector())
    assert len(report.graphs) == 4
    assert [cause.line for cause in report.breaks] == [line_of(inner, 2)]


def test_effects_happen_once_and_in_order(capsys):
    def inner(log):
        log.append("inner")
        print(log, calls)

    def f(x, log):
        global calls
        calls += 1
        log.append("outer")
        x += 1
        inner(log)
        print(x[0])
        log.clear()

    jitted, x, start = Compiled(f).jitted, np.zeros(LARGE), calls
    for turn in (1, 2, 3):
        jitted(x, [])
        assert capsys.readouterr().out == f"['outer', 'inner'] {start + turn}\n{float(turn)}\n"


def test_a_generator_that_outlives_the_graph_is_a_real_one():
    def f(x, log):
        def numbers():
            try:
                yield x + 1
                yield x + 2
            finally:
                log.append("closed")

        source = numbers()
        return next(source) * 2, source

    log = []
    first, source = Compiled(f).jitted(vector(), log)
    assert_same((first, log), ((vector() + 1) * 2, []))
    assert_same((list(source), log), ([vector() + 2], ["closed"]))


def test_a_library_can_find_variables_named_in_a_string():
    def look_up(name):
        return sys._getframe(1).f_locals[name]

    def f(x):
        doubled = x * 2  # noqa: F841
        return look_up("doubled")

    assert_same(tensmith.jit(f)(vector()), vector() * 2)


def divides(x, log):
    log.append(x + 1)
    return 1 // (len(log) - 1)


def raises(x, log):
    x += 1
    raise LookupError(f"{len(log)} items")


def mismatches(x, log):
    x *= 2
    return x + np.ones(3)


def indexes_too_far(x, log):
    x -= 1
    log.append("before")
    y = x[(x * 0).astype(int) + 99]
    log.append("after")
    return y


def is_ambiguous(x, log):
    return 1 if x > 0 else 2


def raises_in_callee(x, log):
    try:
        return divides(x * 2, log)
    finally:
        log.append("finally")


def raises_in_handler(x, log):
    try:
        log.pop()
    except IndexError as error:
        raise RuntimeError("worse") from error


def is_unbound(x, log):
    if log:
        y = x
    print(end="")
    return y


def misses_an_argument(x, log):
    return divides(x + 1)


@pytest.mark.parametrize(
    "function",
    [
        *(divides, raises, mismatches, indexes_too_far, is_ambiguous, raises_in_callee),
        *(raises_in_handler, is_unbound, misses_an_argument),
    ],
)
def test_an_exception_is_the_one_that_python_raises(function):
    def outcome(call):
        x, log = vector(), []
        with pytest.raises(Exception) as caught:
            call(x, log)
        frames = traceback.extract_tb(caught.tb)[1:]
        places = [(frame.filename, frame.name, frame.lineno) for frame in frames]
        return caught.type, str(caught.value), repr(caught.value.__cause__), places, x, log

    jitted = Compiled(function).jitted
    for _ in range(2):
        assert_same(outcome(jitted), outcome(function))


def test_a_handler_catches_what_a_graph_could_not_foresee():
    def f(x, index):
        try:
            y = x[index] * 2
        except IndexError:
            y = -x
        return y + 1

    compiled = Compiled(f)
    for index in ([1, 2], [1, 99], [3, 4]):
        compiled.check(vector(), np.array(index))
    assert compiled.translations == 1


def test_a_warning_names_the_users_line():
    def f(x):
        return warns(x) + 1

    def warns(x):
        warnings.warn("careful", stacklevel=2)
        return x

    with pytest.warns(UserWarning) as caught:
        Compiled(f).jitted(vector())
    assert (caught[0].filename, caught[0].lineno) == (__file__, line_of(f, 1))


def test_errstate_is_in_force_at_a_break():
    def f(x):
        with np.errstate(divide="ignore"):
            return np.geterr()["divide"], x + 1

    assert Compiled(f).check(vector())[0] == "ignore"


def test_a_fault_of_ours_means_eager_execution_unless_strict(monkeypatch):
    def f(x, log):
        log.append(1)
        return x + 1

    monkeypatch.setattr(operators, "binary", lambda *_: [][0])
    log = []
    assert_same((tensmith.jit(f)(vector(), log), log), (vector() + 1, [1]))
    assert "IndexError" in tensmith.explain(f, vector(), []).fallbacks[0].reason
    with pytest.raises(InnerError, match="IndexError"):
        tensmith.jit(f, strict=True)(vector(), log)
    assert log == [1]


def test_strict_mode_refuses_a_fallback():
    def f(x):
        y = x + 1
        return locals()

    assert_same(tensmith.jit(f)(vector()), f(vector()))
    with pytest.raises(FallbackError, match=f"py:{line_of(f, 2)}.*locals"):
        tensmith.jit(f, strict=True)(vector())


# ---- Loops ----


def test_a_long_loop_is_one_graph_for_any_count():
    def f(u, steps):
        v, time = u * 0, 0.0
        for step in range(steps):
            v[1:-1] = (u[2:] + u[:-2]) / 2 + step * 1e-3
            u, v = v, u
            time += 0.5
        return u, time, step

    compiled = Compiled(f)
    for steps in (101, 200, 7, 1):
        compiled.check(vector(32), steps)
    assert compiled.translations == 2
    report = tensmith.explain(f, vector(32), 1000)
    assert not report.breaks and not report.fallbacks and len(report.graphs) == 1
    assert len(report.graphs[0].nodes) < 100


def test_a_long_loop_may_assign_to_variables_that_a_closure_reads():
    def f(x):
        for _ in range(50):
            mean = x.mean()
            x = x * 0.5 + sum(mean * k + x for k in (0.1, 0.2)) * 0.1
        return x, mean

    Compiled(f).check(vector())
    report = tensmith.explain(f, vector())
    assert not report.breaks and len(report.graphs[0].nodes) < 100


def keeps_a_history(x):
    history = []
    for step in range(100):
        x = x * 0.5 + step
        history.append(x[0] * 1)
    return history


def counts_for_itself(x):
    time = 0.0
    while time < 100:
        x = x * 0.5 + time
        time += 0.5
    return x


def converges(x):
    while np.abs(x).max() > 1e-12:
        x = x * 0.5
    return x


@pytest.mark.parametrize("function", [keeps_a_history, counts_for_itself, converges])
def test_a_body_that_cannot_be_recorded_is_compiled_once_for_all_turns(function):
    compiled = Compiled(function)
    compiled.check(vector(LARGE))
    assert compiled.translations <= 6
    report = tensmith.explain(function, vector(LARGE))
    assert report.graphs and not report.fallbacks and not report.notes


def sums_scalars(x):
    total = 0.0
    for i in range(500):
        total += x[i] * x[i]
    return x * total + 1


def counts_in_python(x):
    n = steps = 77031
    while n != 1:
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
    return x * steps + 1


def breaks_on_every_turn(x):
    total = 0
    for i in range(40):
        for _ in range(40):
            total += len(repr(sys.getsizeof(i)))
    return x * total + 1


@pytest.mark.parametrize("function", [sums_scalars, counts_in_python, breaks_on_every_turn])
def test_a_cheap_loop_is_left_to_cpython_and_the_rest_is_compiled(function):
    compiled = Compiled(function)
    compiled.check(vector(LARGE))
    assert compiled.translations <= 10
    report = tensmith.explain(function, vector(LARGE))
    assert "loop" in report.fallbacks[0].reason
    assert report.graphs[-1].operations == 2


def test_a_function_that_captures_too_little_runs_its_own_code_until_its_arrays_grow():
    def f(x):
        return sys._getframe().f_code, x * 2 + 1

    jitted = tensmith.jit(f)
    assert jitted(vector())[0] is not f.__code__
    assert jitted(vector())[0] is f.__code__
    assert [jitted(vector(LARGE))[0] is f.__code__ for _ in range(2)] == [False, False]
    assert tensmith.explain(f, vector()).notes


CORNERS = {
    "nansum_in_integers": lambda x: np.nansum(np.where(x > 0, x * 9, np.nan), dtype=np.int64),
    "nanvar_of_integers": lambda x: np.nanvar((x[:2] * 9).astype(int), ddof=2),
    "trapezoid_with_fewer_axes": lambda x: np.trapezoid(
        x.reshape(2, 2, 2), x[:4].reshape(2, 2), axis=-2
    ),
    "diagonal_between_two": lambda x: np.triu(x.reshape(2, 4), 0.5),
    "real_part_of_a_bool": lambda x: (float(x[0]) > 0).real,
}


@pytest.mark.filterwarnings("ignore:Degrees of freedom", "ignore:divide by zero")
@pytest.mark.parametrize("name", CORNERS)
def test_a_corner_is_as_in_numpy_whether_or_not_it_breaks(name):
    Compiled(CORNERS[name]).check(vector())


@pytest.mark.parametrize(("dtype", "other"), [(np.uint64, 1), (np.int64, 0.5)])
def test_the_items_of_a_list_are_not_rounded_to_a_common_type(dtype, other):
    def f(x):
        assigned = np.zeros(2, dtype)
        assigned[:] = [x[0], other]
        return assigned, np.array([x[0], other], dtype)

    x = np.array([2**60 + 1], dtype)
    assert [y.tolist() for y in Compiled(f).jitted(x)] == [y.tolist() for y in f(x)]
