"""Arithmetic, logic, conversions, the transcendental functions and the activations."""

import math

import numpy as np
from onnx import helper

from operator_cases import (
    DTYPES,
    FLOATS,
    INT64_MAX,
    INTEGERS,
    NUMBERS,
    SIGNED,
    TOLERANCES,
    UNSIGNED,
    Case,
    Random,
    by_formula,
    by_onnxruntime,
    each,
    floats,
    full_range,
)

COMPARISONS = ["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"]


def divisors(dtype):
    return np.array([1, 2, 3, 7, 100] if dtype in UNSIGNED else [1, -2, 3, -7, 100]).astype(dtype)


def truncating_divide(a, b):
    return (a - np.fmod(a, b)) // b


ARITHMETIC = [
    *(
        Case("broadcast", name, full_range((3, 1, 17), dtype), full_range((5, 1), dtype))
        for name in ["Add", "Sub", "Mul", "Max", "Min"]
        for dtype in NUMBERS
    ),
    *(
        Case("whole", name, Random((37,), dtype), Random((2, 37), dtype))
        for name in COMPARISONS
        for dtype in NUMBERS
    ),
    *(
        Case("nan", name, floats(np.nan, 1, np.nan), floats(1, np.nan, np.nan))
        for name in [*COMPARISONS, "Max", "Min"]
    ),
    *(Case("real", "Div", Random((19, 5), dtype), divisors(dtype)) for dtype in FLOATS),
    *(
        Case(
            "truncates",
            "Div",
            full_range((19, 5), dtype),
            divisors(dtype),
            reference=by_formula(truncating_divide),
        )
        for dtype in INTEGERS
    ),
    *(
        Case(
            f"fmod_{fmod}",
            "Mod",
            full_range((19, 5), dtype),
            divisors(dtype),
            fmod=fmod,
            opset=28,
            reference=by_formula(np.fmod if fmod else np.mod),
        )
        for fmod in (0, 1)
        for dtype in NUMBERS
    ),
    *(
        Case("whole", name, full_range((41,), dtype))
        for name in ["Abs", "Neg", "Sign", "Relu"]
        for dtype in FLOATS + SIGNED
    ),
    Case("unsigned", "Sign", Random((41,), np.uint32)),
    Case("scalars", "Add", (), ()),
    Case("empty", "Mul", (0, 3), (3,)),
    Case(
        "legacy_axis",
        "Add",
        (2, 3, 3),
        (3,),
        opset=6,
        broadcast=1,
        axis=1,
        reference=by_formula(lambda a, b: a + b[:, None]),
    ),
    *(
        Case(
            "three",
            name,
            Random((3, 5), dtype),
            Random((5,), dtype),
            Random((2, 1, 1), dtype),
            reference=by_formula(lambda a, b, c, n=n: (a + b + c) / n),
        )
        for name, n in [("Sum", 1), ("Mean", 3)]
        for dtype in FLOATS
    ),
    Case("one", "Mean", (3, 5)),
    *(
        Case(
            f"to_{np.dtype(exponent).name}",
            "Pow",
            Random((3, 9), base, 1, 4),
            Random((9,), exponent, 0, 4),
        )
        for base in [*FLOATS, np.int32, np.int64]
        for exponent in [np.float32, np.int64, np.uint8]
    ),
    Case(
        "odd_beyond_float32",
        "Pow",
        floats(-1, -1),
        [2**24 + 1, 2**24],
        reference=by_formula(np.power),
    ),
    *(
        Case(f"uniform_{power}", "Pow", (33,), np.float32(power))
        for power in (2, 3, 0.5, -1, 0, 1.5)
    ),
    Case("integer_square", "Pow", (33,), 2),
    *(Case("both", "Clip", Random((35,), dtype, 0, 9), dtype(2), dtype(5)) for dtype in NUMBERS),
    Case("only_max", "Clip", (35,), None, np.float32(1)),
    Case("crossed", "Clip", (35,), np.float32(1), np.float32(-1)),
    Case("attributes", "Clip", (35,), min=-1.0, opset=9),
    Case("nan", "Clip", floats(np.nan, 9), np.float32(0), np.float32(6)),
    *(
        Case(name, "Where", Random((3, 1), np.bool_), Random((11,), dtype), Random((), dtype))
        for dtype in DTYPES
        if (name := np.dtype(dtype).name)
    ),
    Case("special", "IsNaN", floats(np.nan, np.inf, 0)),
    *(
        Case(
            f"{negative}_{positive}",
            "IsInf",
            floats(np.nan, np.inf, -np.inf, 3e38),
            detect_negative=negative,
            detect_positive=positive,
        )
        for negative in (0, 1)
        for positive in (0, 1)
    ),
]

LOGIC = [
    *(
        Case("broadcast", name, Random((3, 37), np.bool_), Random((37,), np.bool_))
        for name in ["And", "Or", "Xor", "Equal"]
    ),
    Case("whole", "Not", Random((37,), np.bool_)),
    *(
        Case("whole", name, full_range((37,), dtype), full_range((37,), dtype))
        for name in ["BitwiseAnd", "BitwiseOr", "BitwiseXor"]
        for dtype in INTEGERS
    ),
    *(Case("whole", "BitwiseNot", full_range((37,), dtype)) for dtype in INTEGERS),
    *(
        Case(
            direction,
            "BitShift",
            full_range((99,), dtype),
            Random((99,), dtype, -3, 70),
            direction=direction,
            opset=28,
        )
        for direction in ["LEFT", "RIGHT"]
        for dtype in INTEGERS
    ),
]

CONVERSIONS = [
    *(
        Case(
            f"to_{target.name}",
            "Cast",
            Random((21,), source, 0, 100),
            to=helper.np_dtype_to_tensor_dtype(target),
        )
        for source in DTYPES
        for target in map(np.dtype, DTYPES)
    ),
    Case("wraps", "CastLike", [-129, 200, INT64_MAX], np.int8(0)),
    Case("truncates", "CastLike", floats(-2.75, -0.5, 0.5, 2.75), np.int32(0)),
    Case("nan_is_true", "CastLike", floats(np.nan, -0.0, 1e-40), np.bool_(0)),
    Case(
        "float_bits",
        "BitCast",
        (9,),
        to=helper.np_dtype_to_tensor_dtype(np.dtype(np.int32)),
        opset=26,
    ),
]

ACTIVATIONS = [
    *(
        Case("defaults", name, Random((5, 13), dtype), opset=28)
        for name in [
            "Celu",
            "Elu",
            "Selu",
            "LeakyRelu",
            "ThresholdedRelu",
            "HardSigmoid",
            "HardSwish",
            "Gelu",
            "Mish",
            "Softsign",
            "Swish",
            "Shrink",
        ]
        for dtype in FLOATS[:3]
    ),
    *(
        Case("alpha", name, (5, 13), alpha=0.3, opset=28)
        for name in ["Celu", "Elu", "Selu", "LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Swish"]
    ),
    *(
        Case("nan", name, floats(np.nan), reference=by_formula(lambda x: x))
        for name in ["Relu", "Celu", "Elu", "Selu", "LeakyRelu", "HardSigmoid", "HardSwish", "Gelu"]
    ),
    Case("tanh", "Gelu", Random((99,), low=-9, high=9), approximate="tanh"),
    Case("gated", "GeGLU", (3, 7), (3, 7), opset=29),
    Case("gated", "SwiGLU", (3, 7), (3, 7), alpha=0.5, opset=28),
    Case(
        "bias",
        "Shrink",
        Random((33,), np.int32, -9, 9),
        bias=2.0,
        lambd=3.0,
        reference=by_onnxruntime,
    ),
    Case("last_axis", "PRelu", (2, 3, 3), (3,)),
    Case(
        "legacy_channels",
        "PRelu",
        (2, 3, 3),
        (3,),
        opset=6,
        reference=by_formula(lambda x, slope: np.where(x < 0, x * slope[:, None], x)),
    ),
    Case("mask", "Dropout", (3, 5), np.float32(0.5), np.bool_(False), outputs=2),
    Case("zero_ratio", "Dropout", (3, 5), np.float32(0), np.bool_(True), outputs=2),
]


@each(ARITHMETIC + LOGIC + CONVERSIONS + ACTIVATIONS)
def test_operator_matches_reference(case):
    case.check()


FUNCTIONS = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Erf": np.vectorize(math.erf),
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "Log": np.log,
    "Log1p": np.log1p,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Softplus": lambda x: np.logaddexp(0, x),
    "Sqrt": np.sqrt,
    "Tan": np.tan,
    "Tanh": np.tanh,
}

# Where a naive formula cancels, overflows early or loses a sign.
SIZES = [0, 1e-30, 1e-9, 1e-4, 0.3, 0.5, 0.9999, 1, 1.0001, 2.5, 20, 80, 89.2, 710.2, 1e10, 2e19]
SIZES += [3e38, 1e160, 1.7e308, np.inf, np.nan]


def awkward_values(dtype):
    with np.errstate(over="ignore"):
        return np.concatenate([SIZES, np.negative(SIZES)]).astype(dtype)


def assert_relatively_close(result, reference):
    assert (result.dtype, result.shape) == (reference.dtype, reference.shape)
    rtol = {"float32": 1e-6, "float64": 2e-15}.get(result.dtype.name, TOLERANCES[result.dtype.name])
    smallest_normal = np.finfo(np.float64 if result.itemsize == 8 else np.float32).tiny
    result, reference = result.astype(np.float64), reference.astype(np.float64)
    np.testing.assert_allclose(result, reference, rtol=rtol, atol=smallest_normal)
    zeros = reference == 0
    np.testing.assert_array_equal(np.signbit(result[zeros]), np.signbit(reference[zeros]))


@each(
    [
        *(
            Case(
                np.dtype(dtype).name,
                name,
                awkward_values(dtype),
                opset=29,
                reference=by_formula(formula),
            )
            for name, formula in FUNCTIONS.items()
            for dtype in FLOATS
        ),
        Case(
            "special",
            "Mod",
            floats(0, -0.0, 4, -4, 3, np.inf, np.nan)[:, None],
            floats(2, -2, 0, np.inf, -np.inf),
            opset=28,
            reference=by_formula(np.mod),
        ),
    ]
)
def test_function_is_accurate_at_every_scale(case):
    case.check(assert_relatively_close)
