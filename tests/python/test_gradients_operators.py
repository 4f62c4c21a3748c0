"""Every float operator's first and second derivatives, by differences in float64.

The rows are those of the operators' own tests, where the values are checked, and a few more.
"""

import importlib
import itertools
import re
from collections import defaultdict

import numpy as np
import onnx.defs

import tensmith
from gradient_checks import check_gradients, is_real
from operator_cases import Case, Random, each, floats, small

FAMILIES = "elementwise images microsoft movement products recurrent reduction regions signal"
MOST_ELEMENTS = 3000
MOST_ROWS = 24  # For each operator.

ANY, UNIT, POSITIVE = Random((2, 5)), small(2, 5), Random((2, 5), low=1.1, high=4)
SQUARE = Random((2, 4, 4), low=-0.5, high=0.5)
DEFINITE = floats([4, 1, -1], [1, 5, 2], [-1, 2, 6])
IMAGE = small(2, 2, 6, 5)
ZEROS = floats([2, 0, 3, -1], [0, 1.5, 0, 2], [1, 2, 3, 4])
REPEATED = np.array([[0, 2, 0, 1], [0, 0, 0, 1], [2, 2, 1, 1], [0, 2, 2, 0]])


def unary(names, x, **keywords):
    return [Case("any", name, x, opset=29, **keywords) for name in names.split()]


MORE = [
    *unary("Asinh Atan Ceil Cos Cosh Erf Exp Expm1 Floor Identity Round Sigmoid Sin Sinh", ANY),
    *unary("LogCumSumExp Softplus Tanh ai.tensmith:Cbrt ai.tensmith:Trunc", ANY),
    *unary("Acos Asin Atanh Tan", UNIT),
    *unary("Acosh Log Log1p Reciprocal Sqrt ai.tensmith:Log2 ai.tensmith:Log10", POSITIVE),
    *unary("Cosh Sinh Asinh Softplus Mish Gelu ReduceLogSumExp", floats(0, 0)),
    Case("any", "ai.tensmith:Atan2", ANY, ANY),
    Case("bounds", "Clip", ANY, np.float32(-1), np.float32(1.5)),
    Case("crossed_bounds", "Clip", ANY, np.float32(1), np.float32(-1)),
    Case("padding", "Pad", ANY, [1, 0, 2, -1], np.float32(1)),
    Case("both", "Pow", POSITIVE, ANY),
    *(Case(f"to_{power}", "Pow", ANY, power) for power in (0, 1, 2, 3, -2)),
    Case("any", "Cast", ANY, to=onnx.TensorProto.DOUBLE),
    Case("any", "CastLike", ANY, ANY),
    Case("any", "TopK", ANY, [3], outputs=2),
    Case("any", "ai.tensmith:Sort", ANY, axis=0),
    Case("any", "Unique", ANY),
    Case("any", "ai.tensmith:Cholesky", DEFINITE),
    Case("any", "ai.tensmith:TriangularSolve", DEFINITE, small(2, 3, 4), upper=1),
    Case("any", "Det", SQUARE),
    Case("dependent_columns", "Det", floats([1, 2, 3], [2, 4, 1], [3, 6, 2])),
    Case("zeros", "ReduceProd", ZEROS, [1]),
    Case("all_axes", "ReduceProd", Random((2, 3, 2), low=0.5, high=2)),
    Case("zeros", "CumProd", ZEROS, 1, opset=26),
    Case("zeros", "ScatterElements", (3, 4), REPEATED, np.r_[ZEROS, ZEROS[:1]], reduction="mul"),
    *(
        Case(f"repeated_{kind}", "ScatterElements", (3, 4), REPEATED, (4, 4), reduction=kind)
        for kind in ("none", "add", "mul", "max", "min")
    ),
    *(
        Case(mode, "RoiAlign", IMAGE, floats([0.3, 0.6, 3.7, 4.9]), [1], mode=mode, output_width=2)
        for mode in ("avg", "max")
    ),
    Case("any", "MaxRoiPool", IMAGE, floats([1.2, 0.1, 0.1, 3.9, 4.1]), pooled_shape=[2, 2]),
    Case("any", "ai.onnx.preview:FlexAttention", *[small(1, 2, 3, 4)] * 3),
]

# Rows that differences cannot judge.
UNFIT = re.compile(
    "Cast|EyeLike|Q|Dequantize|DynamicQuantize"  # No float64 result, or none that is smooth.
    "|.*(ties|tied)$|LpNormalization-zeros"  # At a jump.
    "|.*over_nothing|ReduceLogSum-no_axes|Attention-scores_2|Pow"  # Not finite, or soon not.
    "|.*large_mean|Skip.*default_epsilon"  # Badly scaled, on purpose.
)
# Inputs that a schema calls differentiable, or that have no schema, but that decide shapes.
SETTINGS = {"Range": [0, 1, 2], "Upsample": [1]}


def variables_of(case, arrays):
    """The float inputs, less those that ONNX says have no gradient."""
    fixed = SETTINGS.get(case.operator, [])
    if not case.domain and onnx.defs.has(case.operator):
        inputs = enumerate(onnx.defs.get_schema(case.operator).inputs)
        never = onnx.defs.OpSchema.DifferentiationCategory.NonDifferentiable
        fixed = [*fixed, *(i for i, it in inputs if it.differentiation_category == never)]
    return [x for x, array in arrays.items() if is_real(array) and int(x[1:]) not in fixed]


def widened(case):
    arrays = case.arrays().items()
    return {name: x.astype(np.float64) if x.dtype == np.float32 else x for name, x in arrays}


def is_suitable(case):
    arrays = case.arrays().values()
    reals = [x for x in arrays if x.dtype == np.float32]
    return (
        not UNFIT.match(case.id)
        and 0 < sum(x.size for x in arrays) <= MOST_ELEMENTS
        and all(np.isfinite(x).all() for x in reals[:1])
        and reals
        and variables_of(case, widened(case))
    )


def collect_rows():
    rows = defaultdict(list)
    for family in FAMILIES.split():
        tables = vars(importlib.import_module(f"test_operators_{family}")).values()
        for row in itertools.chain(*(table for table in tables if isinstance(table, list))):
            if isinstance(row, Case) and is_suitable(row):
                rows[row.operator].append(row)
    spread = (found[:: -(-len(found) // MOST_ROWS)] for found in rows.values())
    return [*itertools.chain(*spread), *MORE]


ROWS = collect_rows()


@each(ROWS)
def test_gradient_matches_differences(case):
    arrays = widened(case)
    xs = [x for x in arrays if is_real(arrays[x])] if case in MORE else variables_of(case, arrays)
    # LinearAttention works in float32, whatever it is given.
    coarseness = 1000 if case.operator == "LinearAttention" else 1
    constants = {name: x for name, x in arrays.items() if name not in xs}
    feeds = {name: arrays[name] for name in xs}
    check_gradients(case.model(feeds, constants), feeds, order=2, coarseness=coarseness)


def test_no_differentiable_operator_is_left_out():
    always = onnx.defs.OpSchema.DifferentiationCategory.Differentiable
    differentiable = {
        schema.name
        for schema in onnx.defs.get_all_schemas()
        if any(given.differentiation_category == always for given in schema.inputs)
    }
    assert (differentiable & set(tensmith.operators())) - {row.operator for row in ROWS} == set()
