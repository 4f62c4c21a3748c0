"""Quantised operators and models. ONNX Runtime's products of bytes can saturate, so NumPy and
onnx's evaluator judge those over the full range, and it judges only weights of 7 bits."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import tensmith
from operator_cases import Case, Random, by_onnx, by_onnxruntime, each, full_range, small

BYTES = [np.uint8, np.int8]
PAIRS = list(itertools.product(BYTES, BYTES))


def step(size, *shape):
    return Random(shape, np.float32, size / 2, size)


def near_largest(result, reference):
    assert (result.dtype, result.shape) == (reference.dtype, reference.shape)
    bound = (2e-3 if result.dtype == np.float16 else 1e-5) * np.abs(reference).max(initial=0)
    np.testing.assert_allclose(result, reference, rtol=0, atol=bound)


def within_a_step(result, reference):
    """The two round different floats, which now and then fall on either side of a half."""
    if reference.dtype not in BYTES:
        near_largest(result, reference)
        return
    assert (result.dtype, result.shape) == (reference.dtype, reference.shape)
    distance = np.abs(result.astype(int) - reference)
    assert distance.max() <= 1
    assert distance.mean() < 0.02


# ---- Exact products ----


def centered(x, zero):
    return x.astype(np.int64) - zero


def by_numpy(model, feeds):
    a, b, a_zero, b_zero = feeds.values()
    return [(centered(a, a_zero) @ centered(b, b_zero)).astype(np.int32)]


def by_float_convolution(model, feeds):
    x, weights, x_zero, zero = feeds.values()
    arrays = {
        "x0": centered(x, x_zero) * 1.0,
        "x1": centered(weights, zero.reshape(-1, 1, 1, 1)) * 1.0,
    }
    attributes = {a.name: helper.get_attribute_value(a) for a in model.graph.node[0].attribute}
    [y] = by_onnx(Case("float", "Conv", *arrays.values(), **attributes).model(arrays, {}), arrays)
    return [y.astype(np.int32)]


def product(name, operator, types, x, weights, zeros, **attributes):
    inputs = map(full_range, (x, weights, (), zeros), types * 2)
    reference = by_numpy if operator == "MatMulInteger" else by_float_convolution
    return Case(f"{name}_{types[1].__name__}", operator, *inputs, reference=reference, **attributes)


MATRICES = {
    "odd": ((2, 19, 131), (131, 77), (77,)),
    "deep": ((7, 2500), (2500, 35), ()),
    "batches": ((3, 1, 5, 18), (2, 18, 9), (2, 1, 9)),
    "row": ((33,), (33, 70), ()),
    "column": ((20, 9), (9,), ()),
}
FILTERS = {
    "image": ((2, 3, 13, 11), (21, 3, 3, 3), (21,), {"pads": [1, 2, 1, 0], "strides": [2, 1]}),
    "wide": ((1, 32, 9, 9), (16, 32, 3, 3), (), {"pads": [1] * 4}),
    "pointwise": ((2, 18, 5, 3), (70, 18, 1, 1), (70,), {}),
    "groups": ((1, 15, 7, 7), (12, 5, 2, 3), (12,), {"group": 3, "dilations": [2, 1]}),
    "pairs": ((1, 18, 6, 6), (9, 2, 3, 3), (), {"group": 9}),
    "depthwise": ((1, 19, 7, 7), (19, 1, 3, 3), (19,), {"group": 19, "pads": [1] * 4}),
    "multiplier": ((1, 5, 7, 7), (10, 1, 3, 3), (10,), {"group": 5}),
}


@each(
    [product(name, "MatMulInteger", pair, *m) for name, m in MATRICES.items() for pair in PAIRS]
    + [
        product(name, "ConvInteger", pair, *f[:3], **f[3])
        for name, f in FILTERS.items()
        for pair in PAIRS[:2]
    ]
)
def test_product_is_exact(case):
    case.check()


@pytest.mark.parametrize("zero", [0, 128])
def test_extreme_bytes_do_not_saturate(zero):
    a, b = np.full((7, 600), 255, np.uint8), np.zeros((600, 70), np.uint8)
    b[:, ::2] = 255
    zeros = np.full(70, zero, np.uint8)
    Case("extreme", "MatMulInteger", a, b, np.uint8(0), zeros, reference=by_numpy).check()


# ---- com.microsoft ----


def with_nibbles_stored(model, feeds):
    """ONNX Runtime takes no array of 4-bit integers as an input."""
    stored = {name: x for name, x in feeds.items() if x.dtype.name.endswith("int4")}
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in stored.items())
    return by_onnxruntime(model, {name: x for name, x in feeds.items() if name not in stored})


def microsoft(name, operator, *inputs, **keywords):
    return Case(
        name, f"com.microsoft:{operator}", *inputs, reference=with_nibbles_stored, **keywords
    )


def tensor(*shape, dtype=np.uint8):
    return full_range(shape, dtype), step(0.05), full_range((), dtype)


def weights(*shape, columns=()):
    return Random(shape, np.int8, -64, 64), step(0.01, *columns), Random(columns, np.int8, -5, 5)


def nbits(m, k, n, bits, block, zeros, dtype=np.float32):
    blocks = -(-k // block)
    points = {
        "default": None,
        "packed": full_range((n, -(-blocks * bits // 8)), np.uint8),
        "float": Random((n, blocks), dtype, 0, 2**bits),
    }
    codes = full_range((n, blocks, block * bits // 8), np.uint8)
    inputs = small(*m, k, dtype=dtype), codes, small(n, blocks, dtype=dtype), points[zeros], None
    name = f"{m}x{k}_{bits}_bits_{zeros}"
    return microsoft(
        name, "MatMulNBits", *inputs, small(n, dtype=dtype), K=k, N=n, bits=bits, block_size=block
    )


def nibbles(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 16, shape, np.uint8).view(dtype)


def lstm(directions, *columns):
    x, w, r = small(5, 2, 11), weights(directions, 11, 36), weights(directions, 9, 36)
    parameters = step(0.01, directions, *columns), Random((directions, *columns), np.int8, 0, 1)
    return x, w[0], r[0], small(directions, 72), None, None, None, None, *parameters, *parameters


RESULT, UNIT = (step(0.1), np.uint8(120)), (np.float32(1 / 256), np.uint8(0))
ROWS = np.array([[3, -1, 0], [20, 7, 7]])
A, B = tensor(2, 7, 48), weights(48, 96, columns=(96,))

MICROSOFT = [
    *(nbits(m, 600, 37, 4, 32, z) for m in [(1,), (2, 7)] for z in ("default", "packed", "float")),
    *(nbits((m,), 300, 70, bits, 128, "packed") for m in (2, 3) for bits in (2, 8)),
    nbits((5,), 50, 9, 4, 16, "default", np.float16),
    nbits((0,), 32, 9, 4, 16, "default"),
    *(
        microsoft(
            f"{dtype.__name__}_{axis}",
            "GatherBlockQuantized",
            nibbles(dtype, 21, 40),
            ROWS,
            (21, 3),
            nibbles(dtype, 21, 3),
            block_size=16,
            gather_axis=axis,
        )
        for dtype, axis in [(ml_dtypes.int4, 0), (ml_dtypes.uint4, 0), (ml_dtypes.int4, 1)]
    ),
    microsoft(
        "bytes",
        "GatherBlockQuantized",
        full_range((21, 24), np.uint8),
        ROWS,
        (21, 3),
        block_size=16,
    ),
    microsoft(
        "zeros",
        "GatherBlockQuantized",
        full_range((21, 24), np.uint8),
        ROWS,
        (21, 3),
        full_range((21, 2), np.uint8),
        block_size=16,
    ),
    microsoft("bias", "DynamicQuantizeMatMul", (2, 7, 48), *B, (96,)),
    microsoft("bias", "MatMulIntegerToFloat", A[0], B[0], A[1], B[1], A[2], B[2], (96,)),
    microsoft(
        "masked",
        "QAttention",
        A[0],
        B[0],
        (96,),
        step(0.005),
        B[1],
        np.int32([7, 4]),
        A[2],
        B[2],
        num_heads=4,
    ),
    microsoft("float", "QGemm", *tensor(48, 7), *B, transA=1, alpha=0.5),
    microsoft(
        "bytes",
        "QGemm",
        *tensor(7, 33),
        *weights(90, 33),
        Random((90,), np.int32, -999, 999),
        *RESULT,
        transB=1,
    ),
    microsoft("broadcast", "QLinearAdd", *A, *tensor(48), *RESULT),
    microsoft(
        "signed",
        "QLinearMul",
        *tensor(9, 70, dtype=np.int8),
        *tensor(70, dtype=np.int8),
        step(0.5),
        np.int8(3),
    ),
    microsoft("plain", "QLinearSigmoid", *A, *UNIT),
    microsoft("plain", "QLinearLeakyRelu", *A, *RESULT, alpha=0.2),
    microsoft("plain", "QLinearWhere", Random((7, 48), np.bool_), *A, *tensor(48), *RESULT),
    microsoft("plain", "QLinearConcat", *RESULT, *A, *tensor(2, 3, 48), axis=1),
    microsoft(
        "padded",
        "QLinearAveragePool",
        *tensor(2, 5, 9, 9),
        *RESULT,
        kernel_shape=[3, 3],
        pads=[1] * 4,
    ),
    microsoft("first", "QLinearGlobalAveragePool", *tensor(2, 70, 5, 3), *RESULT),
    microsoft("last", "QLinearGlobalAveragePool", *tensor(2, 5, 3, 70), *RESULT, channels_last=1),
    microsoft(
        "16_bits", "QuantizeLinear", (3, 70), step(0.001, 70), full_range((70,), np.uint16), axis=1
    ),
    microsoft("16_bits", "DequantizeLinear", *tensor(3, 70, dtype=np.int16)),
]
MICROSOFT.append(microsoft("plain", "QLinearSoftmax", *A, *UNIT, axis=1))
MICROSOFT[-1].attributes["opset"] = 13


@each(MICROSOFT)
def test_operator_matches_onnx_runtime(case):
    case.check(within_a_step)


@each(
    [
        microsoft("forward", "DynamicQuantizeLSTM", *lstm(1), hidden_size=9, outputs=3),
        microsoft(
            "both", "DynamicQuantizeLSTM", *lstm(2, 36), hidden_size=9, direction="bidirectional"
        ),
    ]
)
def test_lstm_is_near_onnx_runtime(case):
    # ONNX Runtime also rounds the input and the state to 8 bits, which moves each by up to 1/255.
    case.check(
        lambda y, reference: np.testing.assert_allclose(y, reference, atol=1e-2, strict=True)
    )


# ---- The QDQ form ----


def qdq_model(operator, x, stored, dequantize, attributes, quantizes_input):
    nodes = [helper.make_node("DequantizeLinear", list(stored), ["w"], **dequantize)]
    stored = {**stored, "step": np.float32(0.03), "middle": np.uint8(117)}
    if quantizes_input:
        nodes.append(helper.make_node("QuantizeLinear", ["x", "step", "middle"], ["q"]))
        nodes.append(helper.make_node("DequantizeLinear", ["q", "step", "middle"], ["r"]))
    inputs = ["r" if quantizes_input else "x", "w"]
    nodes.append(
        helper.make_node(
            operator, inputs[::-1] if operator == "Gather" else inputs, ["y"], **attributes
        )
    )
    graph = helper.make_graph(
        nodes,
        "qdq",
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in stored.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)])


# Operator, the shapes of the input, the weights and their scale, and each node's attributes. There
# are 124 columns because packing fills up the last panel, which may be 64 wide.
LAYERS = {
    "one_scale": ("MatMul", (2, 5, 131), (131, 124), (), {}, {}),
    "columns": ("MatMul", (1, 131), (131, 124), (124,), {}, {}),
    "rows": ("MatMul", (5, 124), (124, 124), (124,), {"axis": 0}, {}),
    "blocks": ("MatMul", (5, 150), (150, 124), (5, 124), {"axis": 0, "block_size": 32}, {}),
    "odd_blocks": ("MatMul", (5, 150), (150, 124), (13, 124), {"axis": 0, "block_size": 12}, {}),
    "blocks_across": ("MatMul", (5, 124), (124, 124), (124, 4), {"block_size": 32}, {}),
    "transposed": ("Gemm", (5, 131), (124, 131), (124,), {"axis": 0}, {"transB": 1}),
    "filter": ("Conv", (1, 17, 6, 6), (124, 17, 3, 3), (124,), {"axis": 0}, {"pads": [1] * 4}),
    "channels": ("Conv", (1, 17, 6, 6), (124, 17, 3, 3), (17,), {}, {}),
    "table": ("Gather", (2, 3), (200, 124), (200, 4), {"block_size": 32}, {}),
}
DEQUANTIZED_ONCE = {"rows", "odd_blocks", "blocks_across", "channels"}


@pytest.mark.parametrize("dtype", [*BYTES, ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("name", LAYERS)
def test_dequantized_weights_stay_small(name, dtype):
    operator, x_shape, shape, scales, dequantize, attributes = LAYERS[name]
    random, limits = np.random.default_rng(shape), ml_dtypes.iinfo(dtype)
    codes, zeros = (
        random.integers(limits.min, limits.max + 1, s).astype(dtype) for s in (shape, scales)
    )
    stored = {"codes": codes, "scale": step(0.1, *scales).draw(random), "zero": zeros}
    x = Random(x_shape, np.int64 if operator == "Gather" else np.float32).draw(random)
    for quantizes_input in {False, operator != "Gather"}:
        model = qdq_model(operator, x, stored, dequantize, attributes, quantizes_input)
        session = tensmith.Session(model)
        near_largest(session.run({"x": x})["y"], by_onnx(model, {"x": x})[0])
        if name not in DEQUANTIZED_ONCE:
            width = 1 if quantizes_input else 2 if operator == "Conv" else limits.bits / 8
            assert session.statistics.constant_bytes < (width + 0.5) * codes.size


def test_float8_weights_are_kept_in_16_bits():
    random = np.random.default_rng(0)
    codes = random.standard_normal((131, 124)).astype(ml_dtypes.float8_e4m3fn)
    stored, x = {"codes": codes, "scale": step(0.1, 124).draw(random)}, small(5, 131).draw(random)
    model = qdq_model("MatMul", x, stored, {}, {}, quantizes_input=False)
    session = tensmith.Session(model)
    near_largest(session.run({"x": x})["y"], by_onnx(model, {"x": x})[0])
    assert session.statistics.constant_bytes < 2.5 * codes.size


def test_only_the_rows_that_are_looked_up_are_dequantized():
    stored = {"codes": nibbles(ml_dtypes.int4, 900, 64), "scale": np.ones((900, 2), np.float32)}
    session = tensmith.Session(qdq_model("Gather", ROWS, stored, {"block_size": 32}, {}, False))
    kernels = session.profile({"x": ROWS})["kernels"]
    assert max(np.prod(kernel["shape"]) for kernel in kernels) == ROWS.size * 64


def test_product_of_small_floats_is_rounded_once():
    dtype, random = ml_dtypes.float8_e4m3fn, np.random.default_rng(0)
    a, b = (random.integers(-8, 8, shape).astype(dtype) for shape in [(9, 33), (33, 20)])
    half, zero = np.float32(0.5), np.zeros((), dtype)
    expected = (a.astype(np.float32) @ b.astype(np.float32) / 2).astype(dtype)
    inputs = a, half, zero, b, half, zero, half, zero
    Case("float8", "QLinearMatMul", *inputs, reference=lambda *_: [expected]).check()
