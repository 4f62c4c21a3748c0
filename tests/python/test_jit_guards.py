"""A translation is reused when it may be, and only then. Also the wrapper itself."""

import abc
import builtins
import copy
import functools
import gc
import inspect
import pickle
import subprocess
import sys
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensmith
from jit_checks import Compiled, assert_same, vector
from tensmith import jit
from tensmith.jit import policy

GAIN = 2
config = types.ModuleType("config")


def make_world():
    class Base:
        shift = 1

        def apply(self, x):
            return x + self.shift

    class Thing(Base):
        pass

    def helper(x, scale=2, *, power=1):
        return x**power * scale

    def f(x):
        y = helper(thing.apply(x)) * GAIN + bias + table.get("key", 0) + sum(items)
        return abs(y) * getattr(config, "factor", 1)

    thing, bias, table, items = Thing(), 1, {}, [1]
    return types.SimpleNamespace(**locals())


def cell_of(function, name):
    return function.__closure__[function.__code__.co_freevars.index(name)]


def negate(x, scale=2, *, power=1):
    return -x


CHANGES = {
    "global": lambda w, patch: patch.setitem(globals(), "GAIN", 5),
    "global's type": lambda w, patch: patch.setitem(globals(), "GAIN", np.arange(8)),
    "shadowed builtin": lambda w, patch: patch.setitem(globals(), "abs", np.square),
    "replaced builtin": lambda w, patch: patch.setattr(builtins, "abs", np.negative),
    "module attribute": lambda w, patch: patch.setattr(config, "factor", 3, raising=False),
    "cell": lambda w, patch: setattr(cell_of(w.f, "bias"), "cell_contents", 9),
    "absent key": lambda w, patch: w.table.update(key=4),
    "list item": lambda w, patch: w.items.__setitem__(0, 6),
    "list length": lambda w, patch: w.items.append(6),
    "instance attribute": lambda w, patch: setattr(w.thing, "shift", 4),
    "instance dict": lambda w, patch: setattr(w.thing, "__dict__", {"apply": negate}),
    "class attribute": lambda w, patch: setattr(w.Base, "shift", 4),
    "override": lambda w, patch: setattr(w.Thing, "apply", lambda self, x: x),
    "property": lambda w, patch: setattr(w.Thing, "shift", property(lambda self: 7)),
    "class": lambda w, patch: setattr(w.thing, "__class__", type("Other", (w.Base,), {"shift": 3})),
    "default": lambda w, patch: setattr(w.helper, "__defaults__", (8,)),
    "keyword default": lambda w, patch: w.helper.__kwdefaults__.update(power=2),
    "code": lambda w, patch: setattr(w.helper, "__code__", negate.__code__),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_anything_that_was_read_is_noticed(change):
    world, x = make_world(), vector()
    compiled = Compiled(world.f)
    before = compiled.check(x)
    with pytest.MonkeyPatch.context() as patch:
        CHANGES[change](world, patch)
        actual, expected = compiled.jitted(x), world.f(x)
    assert_same(actual, expected)
    assert not np.allclose(actual, before)


def test_values_that_compare_equal_are_told_apart():
    compiled = Compiled(lambda x, k: (x * k, repr(k), str([k])))
    for k in (1, 1.0, True, 0.0, -0.0, np.float32(0.0), np.float32(-0.0), np.nan, np.nan):
        compiled.check(np.arange(3), k)


@pytest.mark.parametrize("order", [(False, True), (True, False)])
@pytest.mark.parametrize("make", [list, dict, types.SimpleNamespace])
def test_arguments_that_are_one_object_see_each_others_writes(make, order):
    def f(a, b):
        if make is list:
            a.append(1)
            return len(b)
        (a if make is dict else vars(a))["key"] = 1
        return b.get("key") if make is dict else getattr(b, "key", None)

    compiled = Compiled(f)
    for is_shared in order:
        first = make()
        compiled.check(first, first if is_shared else make())


def test_sizes_and_scalars_that_vary_become_inputs():
    def f(x, rate, count):
        scale = rate / max(count, 2) ** 0.5
        return (x * scale).reshape(len(x), 1) / x.shape[0], f"{count} turns"

    compiled, counts = Compiled(f), []
    for n in range(2, 7):
        compiled.check(vector(n), 1 / n, n)
        counts.append(compiled.translations)
    assert counts == [1, 2, 2, 2, 2]


def test_a_branch_on_a_varying_scalar_guards_only_the_comparison():
    compiled = Compiled(lambda x, n: x + n if n > 10 else x - 10 // n)
    for n in (1, 2, 3, 11, 12, 4, 2**70):
        compiled.check(vector(), n)
    assert compiled.translations <= 4
    with pytest.raises(ZeroDivisionError):
        compiled.jitted(vector(), 0)


def test_what_is_only_passed_on_or_appended_to_is_not_guarded():
    def f(x, log, label, callback):
        log.append((label, x + 1))
        return callback(x)

    compiled, log = Compiled(f), []
    for turn in range(4):
        assert_same(compiled.jitted(vector(), log, str(turn), lambda y: y * 2), vector() * 2)
    assert [label for label, _ in log] == list("0123") and compiled.translations == 1


def test_recompiling_is_capped():
    compiled = Compiled(lambda x, key: x + len({key: 0}))
    for key in range(policy.MOST_TRANSLATIONS + 5):
        compiled.check(vector(), key)
    assert compiled.translations == policy.MOST_TRANSLATIONS


def test_a_hit_runs_no_python():
    jitted, x, frames = tensmith.jit(lambda x, k=2: x * k + GAIN), vector(), []
    for _ in range(2):
        jitted(x)
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code))
    try:
        results = jitted(x), jitted(x, k=2)
    finally:
        sys.setprofile(None)
    assert_same(results, (x * 2 + 2, x * 2 + 2))
    assert frames == []


@pytest.mark.parametrize("breaks", [False, True])
def test_no_argument_is_kept_alive(breaks):
    class Holder:
        def method(self, x):
            return x * self.weights

    def f(x, holder, callback):
        if breaks:
            print(end="")
        return callback(holder.method(x))

    jitted, holder = tensmith.jit(f), Holder()
    holder.weights = vector()
    arguments = [vector(), holder, lambda y: y + 1]
    references = [weakref.ref(x) for x in (*arguments, holder.weights)]
    gc.disable()
    try:
        jitted(*arguments)
        del holder, arguments
        assert [reference() for reference in references] == [None] * 4
    finally:
        gc.enable()


def test_another_installed_package_is_not_looked_into():
    def installed(package, source, **names):
        exec(compile(source, f"/lib/site-packages/{package}/module.py", "exec"), names)
        return names["f"]

    callee = installed("theirs", "def f(x): return (x * x).sum()")
    for package, breaks in (("theirs", 0), ("mine", 1)):
        caller = installed(package, "def f(x): return g(x) + 1", g=callee)
        assert len(tensmith.explain(caller, vector()).breaks) == breaks
    assert_same(tensmith.grad(callee)(vector()), 2 * vector())


def test_translations_go_with_their_code():
    namespace = {}
    exec("def f(x):\n    print(end='')\n    return x + 1", namespace)
    code = weakref.ref(namespace["f"].__code__)
    tensmith.jit(namespace.pop("f"))(vector())
    gc.collect()
    assert code() is None


def test_threads_share_translations():
    def f(x, log):
        log.append(1)
        y = x * 2
        return y + 1 if y.sum() > 0 else y - 1

    compiled = Compiled(f)

    def work(sign):
        x, log = np.full(40_000, sign), []
        results = [compiled.jitted(x, log)[0] for _ in range(10)]
        return results, len(log)

    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(work, [1.0, -1.0] * 2))
    assert outcomes == [([3.0] * 10, 10), ([-3.0] * 10, 10)] * 2
    assert compiled.translations == 3


@tensmith.jit
def documented(x, /, scale: float = 2.0, *rest, shift=0, **others):
    """Scales and shifts."""
    return x * scale + shift, rest, others


def test_the_wrapper_keeps_metadata_and_binds_as_python_does():
    plain = documented.__wrapped__
    for name in ("__name__", "__qualname__", "__doc__", "__module__", "__defaults__"):
        assert getattr(documented, name) == getattr(plain, name)
    assert inspect.signature(documented) == inspect.signature(plain)
    assert pickle.loads(pickle.dumps(documented)) is copy.deepcopy(documented) is documented
    for arguments, keywords in [((), {}), ((3, 4), {"x": 1}), ((), {"shift": 1, "scale": 5})]:
        assert_same(*(f(vector(), *arguments, **keywords) for f in (documented, plain)))
    for arguments, keywords in [((), {}), ((1, 2), {"scale": 3})]:
        with pytest.raises(TypeError, match=r"documented\(\)"):
            documented(*arguments, **keywords)


def test_methods_and_other_callables_are_compiled():
    class Model:
        weight = 3

        @tensmith.jit
        def method(self, x):
            return x * self.weight

        @tensmith.jit
        @classmethod
        def shared(cls, x):
            return x * cls.weight

        def __call__(self, x):
            return self.method(x)

    model = Model()
    others = model, model.__call__, functools.partial(Model.__call__, model)
    for function in (model.method, Model.shared, *map(tensmith.jit, others)):
        assert_same(function(vector()), vector() * 3)
        report = tensmith.explain(function, vector())
        assert (len(report.graphs), report.breaks) == (1, [])
    with pytest.raises(tensmith.ArgumentError, match="not 3"):
        tensmith.jit(3)


def test_replacing_the_code_of_a_jitted_function_takes_effect():
    def f(x, scale=2, *, power=1):
        return x + 1

    jitted = tensmith.jit(f)
    jitted(vector())
    f.__code__ = negate.__code__
    assert_same(jitted(vector()), -vector())


def test_an_unknown_python_warns_once_and_runs_eagerly(monkeypatch):
    monkeypatch.setattr(jit, "_VERSIONS", [])
    monkeypatch.setattr(jit, "is_available", functools.cache(jit.is_available.__wrapped__))
    with pytest.warns(RuntimeWarning, match="3.11 to 3.14") as caught:
        assert [tensmith.jit(negate), tensmith.jit(cell_of)] == [negate, cell_of]
    assert len(caught) == 1


def test_a_varying_number_that_becomes_nan_is_found_by_its_identity():
    compiled = Compiled(lambda x, a, b: x + (a in [b]))
    for a, b in (1.0, 2.0), (3.0, 4.0), (np.nan, np.nan), (np.nan, float("nan")):
        compiled.check(vector(), a, b)


def test_registering_a_class_with_an_abstract_one_takes_effect():
    abstract, plain = abc.ABCMeta("Abstract", (), {}), type("Plain", (), {})
    by_instance = Compiled(lambda x, item: x + isinstance(item, int | abstract))
    by_class = Compiled(lambda x, item: x + issubclass(type(item), (int, abstract)))
    for _ in range(2):
        by_instance.check(vector(), plain())
        by_class.check(vector(), plain())
        abstract.register(plain)


DEEP_RECURSION = """
import sys, threading, tensmith

@tensmith.jit
def depth(n):
    return n and 1 + depth(n - 1)

def descend():
    print(depth(100))
    try:
        depth(10**6)
    except RecursionError:
        print("refused")

sys.setrecursionlimit(10**7)
threading.stack_size(1 << 20)
threading.Thread(target=descend).start()
"""


def test_a_recursion_that_would_overflow_the_stack_raises():
    child = subprocess.run([sys.executable, "-c", DEEP_RECURSION], capture_output=True, text=True)
    assert (child.returncode, child.stdout.split()) == (0, ["100", "refused"]), child.stderr
