"""Floats and integers of 8 bits or fewer, against ml_dtypes and onnx's reference evaluator."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import tensmith
from operator_cases import Case, Random, each, full_range

FLOAT8 = [
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e5m2fnuz,
]
FINITE = [ml_dtypes.float4_e2m1fn, ml_dtypes.float6_e2m3fn, ml_dtypes.float6_e3m2fn]
INTEGERS = [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2]
SMALL = [*FLOAT8, *FINITE, *INTEGERS, ml_dtypes.float8_e8m0fnu]


def number(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def every_value(dtype):
    bits = (ml_dtypes.iinfo if dtype in INTEGERS else ml_dtypes.finfo)(dtype).bits
    return np.arange(2**bits, dtype=np.uint8).view(dtype)


def draw(dtype, *shape):
    return np.random.default_rng(shape).choice(every_value(dtype), shape)


def cast(x, dtype, opset=28, **attributes):
    case = Case("cast", "Cast", x, opset=opset, to=number(dtype), **attributes)
    [run] = case.runs(case.arrays())
    return run()["y0"]


def assert_same(result, expected):
    """Tells -0 from 0, but not one NaN from another."""
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    result, expected = result.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(result, expected)
    np.testing.assert_array_equal(
        np.signbit(result[result == 0]), np.signbit(expected[result == 0])
    )


@pytest.mark.parametrize("dtype", SMALL)
def test_every_value_is_decoded(dtype):
    x = every_value(dtype)
    assert_same(cast(x, np.float32), x.astype(np.float32))


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("dtype", FLOAT8 + FINITE)
def test_every_float16_is_encoded(dtype, saturate):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = x[~np.isnan(x)] if dtype in FINITE else x
    limit = float(ml_dtypes.finfo(dtype).max) if saturate else np.inf
    with np.errstate(all="ignore"):
        expected = np.clip(x.astype(np.float32), -limit, limit).astype(dtype)
        assert_same(cast(x, dtype, saturate=saturate), expected)


def test_float64_is_rounded_once():
    beside_a_tie = np.float64([1.0625 + 1e-12, 1.1875 - 1e-12] * 40)
    assert set(cast(beside_a_tie, ml_dtypes.float8_e4m3fn).tolist()) == {1.125}


def test_infinity_saturates_without_negative_zero_only_from_opset_24():
    x = np.float32([np.inf])
    assert np.isnan(cast(x, ml_dtypes.float8_e4m3fnuz, opset=23))
    assert cast(x, ml_dtypes.float8_e4m3fnuz, opset=24) == 240


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_exponents_round_by_mode(mode):
    x = np.ldexp(np.float32([[1], [1.25], [1.5], [1.75]]), np.arange(-127, 127)).astype(np.float32)
    expected = numpy_helper.to_float8e8m0(x, round_mode=mode)
    assert_same(cast(x, ml_dtypes.float8_e8m0fnu, round_mode=mode), expected)


@pytest.mark.parametrize(("saturate", "codes"), [(1, [0, 0, 254, 254, 255]), (0, [255] * 5)])
def test_exponents_out_of_range(saturate, codes):
    x = np.float32([0, 1e-40, 3e38, np.inf, np.nan])
    y = cast(x, ml_dtypes.float8_e8m0fnu, saturate=saturate)
    assert y.view(np.uint8).tolist() == codes


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap(dtype):
    x, limits = np.arange(-300, 300), ml_dtypes.iinfo(dtype)
    assert_same(cast(x, dtype), ((x - limits.min) % 2**limits.bits + limits.min).astype(dtype))


def storing(tensor):
    node = helper.make_node("Transpose", [tensor.name], ["y"])
    output = helper.make_empty_tensor_value_info("y")
    graph = helper.make_graph([node], "stored", [], [output], [tensor])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 28)])


@pytest.mark.parametrize("shape", [(1, 3), (13, 11), (9, 16)])
@pytest.mark.parametrize("dtype", SMALL)
def test_stored_tensors_are_unpacked(dtype, shape):
    x = draw(dtype, *shape)
    raw = numpy_helper.from_array(x, "x")
    typed = TensorProto(name="x", data_type=raw.data_type, dims=shape)
    typed.int32_data.extend(x.tobytes() if "float6" in x.dtype.name else raw.raw_data)
    for tensor in raw, typed:
        assert_same(tensmith.Session(storing(tensor)).run({})["y"], x.T)


@pytest.mark.parametrize("dtype", SMALL)
def test_built_tensors_are_saved_packed(dtype, tmp_path):
    x, builder = draw(dtype, 13, 11), tensmith.Builder()
    builder.output(builder.node("Identity", builder.initializer(x)))
    builder.finish().save(tmp_path / "model.onnx")
    [tensor] = onnx.load(tmp_path / "model.onnx").graph.initializer
    assert tensor.raw_data == numpy_helper.from_array(x).raw_data


def test_too_few_packed_bytes_are_refused():
    tensor = TensorProto(name="x", data_type=TensorProto.INT4, dims=[101], raw_data=bytes(50))
    with pytest.raises(tensmith.Error, match="takes 51 bytes"):
        tensmith.Session(storing(tensor))


def test_arithmetic_is_refused():
    x = draw(ml_dtypes.int4, 5)
    Case("int4", "Add", x, x).check_refused("int4", tensmith.Error)


MOVED = draw(ml_dtypes.float8_e5m2, 7, 19)
WORDS = [
    {"bits": 3},
    {"bits": 4, "axis": 0},
    {"radix": 3, "group_size": 5},
    {"radix": 7, "group_size": 20},
]

CASES = [
    Case("float8", "Pad", MOVED, [1, 2, 3, 0]),
    Case("float8", "IsNaN", MOVED),
    Case("float8", "IsInf", MOVED),
    *(
        Case(
            f"blocked_{dtype.__name__}",
            "QuantizeLinear",
            (5, 37),
            Random((5, 5), low=0.2, high=1),
            draw(dtype, 5, 5),
            block_size=8,
            opset=25,
        )
        for dtype in INTEGERS
    ),
    *(
        Case(
            f"blocked_{dtype.__name__}",
            "DequantizeLinear",
            draw(dtype, 37, 15),
            (5, 15),
            draw(dtype, 5, 15),
            block_size=8,
            axis=0,
            opset=25,
        )
        for dtype in INTEGERS
    ),
    *(
        Case(
            f"{i}_{to}", "Pack", Random((5, 43), np.uint8, 0, 3), output_type=to, opset=29, **words
        )
        for i, words in enumerate(WORDS)
        for to in (TensorProto.UINT8, TensorProto.UINT32)
    ),
    Case("bits", "Unpack", full_range((5, 7), np.uint32), 43, bits=5, opset=29),
    Case(
        "radix",
        "Unpack",
        Random((9, 5), np.uint8, 0, 243),
        43,
        radix=3,
        group_size=5,
        axis=0,
        opset=29,
    ),
]


@each(CASES)
def test_operator_matches_reference(case):
    case.check(assert_same)


@pytest.mark.parametrize(
    ("name", "elements", "size"),
    [("q4_0", 32, 18), ("q4_1", 32, 20), ("q5_0", 32, 22), ("q5_1", 32, 24), ("q8_0", 32, 34),
     ("q8_1", 32, 36), ("q2_k", 256, 84), ("iq4_nl", 32, 18), ("mxfp4", 32, 17)],
)  # fmt: skip
def test_gguf_blocks_are_decoded(name, elements, size):
    x, shape = full_range((66 * size,), np.uint8), [33, 2 * elements]
    Case(name, "DequantizePacked", x, format=f"gguf:{name}", shape=shape, opset=29).check(
        assert_same
    )
