"""Matrix products, Einsum, attention and quantisation."""

import numpy as np
from onnx import TensorProto

from operator_cases import (
    FLOATS,
    Case,
    Random,
    by_formula,
    by_onnxruntime,
    each,
    floats,
    full_range,
    small,
)

FACTORS = [
    ((7, 13), (13, 19)),
    ((13,), (13, 5)),
    ((7, 13), (13,)),
    ((13,), (13,)),
    ((2, 3, 13), (13, 35)),
    ((2, 1, 3, 5), (4, 5, 7)),
    ((5,), (2, 5, 3)),
    ((2, 3, 5), (5,)),
    ((3, 5), (1, 1, 5, 2)),
    ((5, 0), (0, 9)),
    ((0, 3), (3, 2)),
    ((0, 2, 3), (0, 3, 4)),
]

PRODUCTS = [
    *(
        Case(
            f"{shape}", "Det", small(*shape, dtype=np.float64), reference=by_formula(np.linalg.det)
        )
        for shape in [(1, 1), (3, 2, 4, 4), (5, 11, 11), (2, 0, 0), (0, 3, 3)]
    ),
    Case("singular", "Det", np.float32([[0, 1, 2], [0, 3, 4], [0, 5, 7]])),
    Case("permutation", "Det", np.eye(6, dtype=np.float32)[[3, 0, 5, 1, 2, 4]]),
    *(Case(f"{a}_{b}", "MatMul", small(*a), small(*b)) for a, b in FACTORS),
    *(
        Case("typed", "MatMul", small(7, 33, dtype=dtype), small(33, 19, dtype=dtype))
        for dtype in FLOATS
    ),
    *(
        Case("wraps", "MatMul", full_range((7, 9), dtype), full_range((9, 11), dtype))
        for dtype in [np.int32, np.int64, np.uint32, np.uint64]
    ),
    *(
        Case(
            f"transposed_{a}_{b}",
            "Gemm",
            small(*(7, 9)[:: 1 - 2 * a]),
            small(*(9, 19)[:: 1 - 2 * b]),
            (19,),
            transA=a,
            transB=b,
            alpha=0.5,
            beta=-2.0,
        )
        for a in (0, 1)
        for b in (0, 1)
    ),
    *(
        Case(f"addend_{shape}", "Gemm", (3, 4), (4, 5), shape)
        for shape in [None, (), (3, 1), (3, 5)]
    ),
    *(
        Case(
            "typed",
            "Gemm",
            *(Random(shape, dtype) for shape in [(3, 9), (17, 9), (17,)]),
            transB=1,
            alpha=2.0,
        )
        for dtype in [*FLOATS, np.int32, np.int64]
    ),
    Case("batched", "Gemm", (2, 4, 3), (4, 5), (5,), transA=1, opset=29),
    Case(
        "two_each",
        "GroupedMatMul",
        (5, 4),
        (3, 7, 4),
        Random((5, 2), np.int64, 0, 3),
        (3, 7),
        transB=1,
        opset=29,
    ),
    Case("bias_survives_empty_product", "Gemm", (3, 0), (0, 5), (5,)),
    Case("zero_beta_hides_nan", "Gemm", (3, 4), (4, 1), floats(np.nan), beta=0.0),
]

EQUATIONS = {
    "ij->ji": [(3, 5)],
    "ij->": [(3, 5)],
    "ii": [(4, 4)],
    "iji->ij": [(4, 3, 4)],
    "iii->i": [(3, 3, 3)],
    "bA": [(2, 3)],
    "->": [()],
    ",i": [(), (3,)],
    "i,j": [(3,), (5,)],
    "i,i": [(7,), (7,)],
    "ij,ij->ij": [(3, 5), (3, 5)],
    "ij,kl->ik": [(2, 3), (4, 5)],
    "b h q d, b h k d -> b h q k": [(2, 3, 5, 7), (2, 3, 4, 7)],
    "ij,jk,kl->li": [(2, 3), (3, 4), (4, 5)],
    "bn,anm,bm->ba": [(2, 3), (4, 3, 5), (2, 5)],
    "...ij,...jk": [(2, 1, 3, 4), (5, 4, 2)],
    "i...j,j->...i": [(2, 3, 4, 5), (5,)],
    "ij,jk->ik": [(2, 1), (3, 4)],
    "ab,bc->ac": [(2, 0), (0, 4)],
}

EINSUMS = [
    *(
        Case(equation, "Einsum", *(small(*shape) for shape in shapes), equation=equation)
        for equation, shapes in EQUATIONS.items()
    ),
    *(
        Case(
            "typed",
            "Einsum",
            Random((3, 5), dtype),
            Random((7, 5), dtype),
            equation="ij,kj",
            opset=28,
        )
        for dtype in [*FLOATS, np.int32, np.uint8]
    ),
]


def attention(name, *extra, heads=4, dtype=np.float32, **keywords):
    shapes = [(2, 4, 5, 8), (2, heads, 7, 8), (2, heads, 7, 3)]
    inputs = (small(*shape, dtype=dtype) for shape in shapes)
    return Case(name, "Attention", *inputs, *extra, opset=25, **keywords)


BLIND_SECOND_ROW = np.arange(35).reshape(5, 7) // 7 != 1

ATTENTIONS = [
    *(attention("typed", dtype=dtype, is_causal=1) for dtype in FLOATS),
    attention("grouped", heads=2, scale=0.25),
    attention("boolean_mask", Random((2, 1, 5, 7), np.bool_)),
    attention("bias_and_causal", (5, 7), is_causal=1),
    attention("short_mask", (5, 4)),
    attention("blind_row", BLIND_SECOND_ROW),
    attention("blind_row_by_bias", np.where(BLIND_SECOND_ROW, *floats(0, -np.inf))),
    attention("past", None, small(2, 1, 3, 8), small(2, 1, 3, 3), heads=1, is_causal=1, outputs=3),
    attention("padded_cache", None, None, None, [3, 6], is_causal=1),
    attention("window", left_window_size=2, right_window_size=1),
    attention("raw_scores", outputs=4),
    *(
        attention(
            f"scores_{mode}", BLIND_SECOND_ROW, softcap=0.5, qk_matmul_output_mode=mode, outputs=4
        )
        for mode in (1, 2, 3)
    ),
    Case(
        "merged_heads",
        "Attention",
        small(2, 5, 12),
        small(2, 7, 6),
        small(2, 7, 10),
        q_num_heads=4,
        kv_num_heads=2,
        opset=23,
    ),
    Case(
        "nan_is_not_hidden",
        "Attention",
        np.full((1, 1, 2, 4), np.nan, np.float32),
        (1, 1, 3, 4),
        (1, 1, 3, 4),
        np.ones((2, 3), np.bool_),
        opset=23,
    ),
    *(
        Case(
            f"interleaved_{interleaved}_{width}",
            "RotaryEmbedding",
            (2, 3, 5, 8),
            (9, width // 2),
            (9, width // 2),
            Random((2, 5), np.int64, 0, 9),
            interleaved=interleaved,
            rotary_embedding_dim=width,
            opset=23,
        )
        for interleaved in (0, 1)
        for width in (4, 8)
    ),
    Case(
        "merged_heads", "RotaryEmbedding", (2, 5, 12), (2, 5, 2), (2, 5, 2), num_heads=3, opset=23
    ),
]


def scales(*shape):
    return Random(shape, np.float32, 0.01, 0.1)


QUANTIZED = [np.uint8, np.int8, np.uint16, np.int16]
GRANULARITIES = {
    "tensor": ((), {}),
    "axis": ((3,), {"axis": 0}),
    "block": ((3, 3), {"block_size": 4}),
}

QUANTIZATION = [
    *(
        Case(
            f"{name}_{np.dtype(dtype).name}",
            "QuantizeLinear",
            Random((3, 11), low=-9, high=9),
            scales(*shape),
            full_range(shape, dtype),
            **attributes,
        )
        for name, (shape, attributes) in GRANULARITIES.items()
        for dtype in QUANTIZED
    ),
    *(
        Case(
            name,
            "DequantizeLinear",
            full_range((3, 11), dtype),
            scales(*shape),
            full_range(shape, dtype),
            **attributes,
        )
        for name, (shape, attributes) in GRANULARITIES.items()
        for dtype in QUANTIZED
    ),
    Case(
        "ties_before_odd_zero_point",
        "QuantizeLinear",
        floats(0.5, 1.5, 2.5, -0.5, 1e9, -1e9),
        np.float32(1),
        np.uint8(3),
    ),
    Case("output_dtype", "QuantizeLinear", (9,), scales(), output_dtype=TensorProto.INT8),
    Case("bias", "DequantizeLinear", Random((9,), np.int32, -9999, 9999), scales()),
    *(
        Case(
            f"{low}_{high}", "DynamicQuantizeLinear", Random((5, 7), low=low, high=high), outputs=3
        )
        for low, high in [(-1, 3), (1, 2), (-2, -1), (0, 0)]
    ),
    Case(
        "pairs_overflow_int16",
        "MatMulInteger",
        np.full((3, 70), 255, np.uint8),
        np.full((70, 19), -128, np.int8),
    ),
    Case(
        "rows_and_columns",
        "MatMulInteger",
        full_range((5, 5), np.uint8),
        full_range((5, 5), np.int8),
        full_range((5,), np.uint8),
        full_range((5,), np.int8),
        reference=by_formula(lambda a, b, p, q: (np.int32(a) - p[:, None]) @ (np.int32(b) - q)),
    ),
    Case(
        "batched",
        "QLinearMatMul",
        full_range((2, 3, 9), np.uint8),
        scales(),
        np.uint8(120),
        full_range((9, 5), np.uint8),
        scales(),
        np.uint8(131),
        np.float32(0.5),
        np.uint8(99),
    ),
    *(
        Case(
            f"{channels}_channels",
            "ConvInteger",
            Random((1, channels, 5, 4), np.uint8, 240, 256),
            Random((3, channels, 3, 3), np.uint8, 240, 256),
            np.uint8(1),
            np.uint8(2),
            pads=[1, 0, 1, 1],
            reference=by_onnxruntime,
        )
        for channels in (2, 40)
    ),
    Case(
        "per_feature",
        "QLinearConv",
        full_range((1, 4, 5, 5), np.uint8),
        scales(),
        np.uint8(120),
        full_range((6, 2, 3, 3), np.uint8),
        scales(6),
        np.full(6, 128, np.uint8),
        np.float32(0.7),
        np.uint8(99),
        Random((6,), np.int32, -999, 999),
        group=2,
        pads=[1, 1, 1, 1],
        reference=by_onnxruntime,
    ),
]


@each(PRODUCTS + EINSUMS + ATTENTIONS + QUANTIZATION)
def test_operator_matches_reference(case):
    case.check()
