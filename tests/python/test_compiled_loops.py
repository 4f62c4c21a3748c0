"""Each way in which a loop is written as C, against the interpreter, bit for bit.

The interpreter is held to independent references by the tests of the operators.
"""

import ml_dtypes
import numpy as np
import pytest

import tensmith
from compilers import COMPILERS

AWKWARD = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e30, -1e-40]


class Formulas:
    """Collects independent formulas in one model, which is compiled once."""

    def __init__(self):
        self.builder, self.inputs = tensmith.Builder(22), {}
        self.random = np.random.default_rng(0)

    def given(self, array):
        name = self.builder.input(None, array.dtype, array.shape)
        self.inputs[name] = array
        return name

    def tensor(self, *shape, dtype=np.float32, awkward=False):
        array = self.random.normal(0, 20 if np.dtype(dtype).kind == "i" else 2, shape)
        if awkward:
            array.flat[self.random.choice(array.size, len(AWKWARD), replace=False)] = AWKWARD
        with np.errstate(over="ignore"):
            return self.given(array.astype(dtype))

    def node(self, operator, *operands, **attributes):
        return self.builder.node(operator, *operands, **attributes)

    def reduce(self, operator, x, axis):
        return self.node(f"Reduce{operator}", x, self.builder.initializer(np.array([axis])))

    def output(self, label, name):
        self.builder.output(self.node("Identity", name, outputs=label))


def add_reductions(f):
    for width in [2, 3, 5, 8, 9, 31, 64, 8200]:
        x = f.tensor(19 if width <= 8 else 3, width, awkward=True)
        f.output(f"softmax_{width}", f.node("Softmax", x))
        f.output(f"column_sum_{width}", f.reduce("Sum", f.node("Neg", x), 0))
    for operator in ["Sum", "Prod", "Max", "Min"]:
        for dtype in np.float64, np.int32:
            for width in 7, 8, 77:
                x, label = f.tensor(131, width, dtype=dtype), f"{operator}_{dtype.__name__}_{width}"
                f.output(f"rows_{label}", f.reduce(operator, x, 1))
            f.output(f"columns_{label}", f.reduce(operator, x, 0))
    for width, dtype in (3, np.float32), (13, np.float32), (64, np.float64):
        x = f.node("Abs", f.tensor(4100, width, dtype=dtype))
        for axis in 0, 1:
            f.output(f"many_rows_of_{width}_along_{axis}", f.reduce("Sum", x, axis))
    zeros = f.given(np.full((5, 40), -0.0, np.float32))
    f.output("columns_of_negative_zeros", f.reduce("Sum", zeros, 0))
    f.output(
        "layer_norm", f.node("LayerNormalization", f.tensor(9, 77), f.tensor(77), f.tensor(77))
    )


def add_movement(f):
    for dtype in np.int8, np.float16, np.float32, np.float64:
        turned = f.node("Transpose", f.tensor(261, 70, dtype=dtype))
        total = f.node("Add", turned, f.tensor(70, 261, dtype=dtype))
        f.output(f"transposed_{dtype.__name__}", total)
    product = f.node("Relu", f.node("MatMul", f.tensor(50, 9), f.tensor(9, 150)))
    f.output("transposed_consumer", f.node("Transpose", product))
    f.output("transposed_softmax", f.node("Softmax", f.node("Transpose", f.tensor(73, 21))))
    bounds = (f.builder.initializer(np.array([x])) for x in (-1, -1000, 1, -3))
    f.output("reversed", f.node("Exp", f.node("Slice", f.tensor(4, 100), *bounds)))
    indices = f.given(f.random.integers(-70, 70, 81))
    for axis in 0, 1:
        gathered = f.node("Gather", f.tensor(70, 70), indices, axis=axis)
        f.output(f"gather_{axis}", f.node("Tanh", gathered))
    f.output("triangle", f.node("Trilu", f.tensor(20, 37)))


def add_functions(f):
    for dtype in np.float16, ml_dtypes.bfloat16, np.float32, np.float64:
        x, label = f.tensor(3, 700, dtype=dtype, awkward=True), dtype.__name__
        waves = f.node("Mul", f.node("Sin", x), f.node("Cos", f.node("Neg", x)))
        f.output(f"waves_{label}", waves)
        f.output(f"remainder_{label}", f.node("Mod", x, f.tensor(3, 1, dtype=dtype), fmod=1))
    x = f.tensor(300, awkward=True)
    for operator in ["Erf", "Log", "Sigmoid", "Sqrt", "Round", "Softplus", "Atan", "Sign"]:
        f.output(operator, f.node(operator, x))
    f.output("saturated", f.node("Cast", x, to=3))


def bits(array):
    """Of a NaN, only that it is one."""
    is_nan = array != array
    return np.where(is_nan, np.zeros_like(array), array).tobytes(), is_nan.tobytes()


def check_tiers(f, **options):
    model = f.builder.finish()
    expected = tensmith.Session(model, compile="never", **options).run(f.inputs)
    session = tensmith.Session(model, compile="always", **options)
    results = session.run(f.inputs)
    assert [name for name in expected if bits(results[name]) != bits(expected[name])] == []
    assert session.profile(f.inputs)["tier"] == "compiled"
    return session, expected


@pytest.mark.parametrize("compiler", COMPILERS, ids=lambda command: command.split()[0])
@pytest.mark.parametrize("add", [add_reductions, add_movement, add_functions])
def test_same_bits_as_the_interpreter(add, compiler, instruction_set, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    add(formulas := Formulas())
    check_tiers(formulas, instruction_set=instruction_set)


def test_flags_in_cc_change_no_bit(monkeypatch):
    monkeypatch.setenv("CC", "cc -Ofast -ffp-contract=fast")
    f = Formulas()
    x = f.tensor(4, 300, awkward=True)
    f.output("y", f.node("Softmax", f.node("Add", f.node("Mul", x, x), x)))
    check_tiers(f, instruction_set="baseline")
    assert (
        np.float32(1e-40) * np.float32(2) > 0
    )  # Loading the code left the processor's mode alone.


@pytest.mark.parametrize("compiler", COMPILERS, ids=lambda command: command.split()[0])
def test_results_too_large_for_the_cache_at_any_alignment(compiler, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    f = Formulas()
    x = f.given(f.random.random((2900, 2903), np.float32))
    f.output("scaled", f.node("Mul", x, f.tensor(2903)))
    f.output("softmax", f.node("Softmax", x))
    f.output("turned", f.node("Neg", f.node("Transpose", x)))
    session, expected = check_tiers(f)
    for name, array in expected.items():
        padded = np.full(array.size + 2, 7, np.float32)
        session.run(f.inputs, [name], out={name: padded[1:-1].reshape(array.shape)})
        assert np.array_equal(padded, np.pad(array.ravel(), 1, constant_values=7))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_bad_index_is_the_same_error(axis):
    f = Formulas()
    indices = np.arange(20)
    indices[[11, 15]] = 30, -31
    f.output("y", f.node("Abs", f.node("Gather", f.tensor(30, 30), f.given(indices), axis=axis)))
    messages = set()
    for mode in "never", "always":
        with pytest.raises(tensmith.InputError, match=r"Gather.* 30") as failure:
            tensmith.Session(f.builder.finish(), compile=mode).run(f.inputs)
        messages.add(str(failure.value))
    assert len(messages) == 1
