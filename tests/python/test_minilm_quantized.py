"""all-MiniLM-L6-v2 with small weights, against ONNX Runtime.

The int8 file is the published one. The others are made here from the float32 file, in the form
of the published ones, which spares two downloads.
"""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnxruntime.transformers.float16 import convert_float_to_float16

import tensmith
from test_minilm import padded_batch

BATCHES = [padded_batch(lengths) for lengths in ([1], [128], [37, 5, 20])]
BLOCK = 32


def in_four_bits(model):
    """Replaces each product with a stored matrix by MatMulNBits."""
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type != "MatMul" or (name := node.input[1]) not in stored:
            continue
        k, n = stored[name].dims
        blocks = numpy_helper.to_array(stored[name]).T.reshape(n, -1, BLOCK)
        scales = np.abs(blocks).max(axis=2) / 7
        codes = (np.rint(blocks / scales[..., None]) + 8).astype(np.uint8)
        stored[name].CopyFrom(
            numpy_helper.from_array(codes[..., ::2] | codes[..., 1::2] << 4, name)
        )
        model.graph.initializer.append(numpy_helper.from_array(scales, f"{name}_scales"))
        inputs, sizes = [*node.input, f"{name}_scales"], {"K": k, "N": n, "block_size": BLOCK}
        node.CopyFrom(
            helper.make_node("MatMulNBits", inputs, node.output, domain="com.microsoft", **sizes)
        )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def in_float16(model):
    return convert_float_to_float16(model, keep_io_types=True)


def by_onnxruntime(model):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return [session.run(None, inputs)[0] for inputs in BATCHES]


def by_tensmith(model, largest_mebibytes):
    session = tensmith.Session(model)
    results = [session.run(inputs)["last_hidden_state"] for inputs in BATCHES]
    assert session.statistics.constant_bytes < largest_mebibytes << 20
    return results


def test_int8_is_as_near_float32_as_in_onnx_runtime(minilm, minilm_int8):
    results = by_tensmith(minilm_int8, 24), by_onnxruntime(minilm_int8), by_onnxruntime(minilm)
    for ours, theirs, exact in zip(*results, strict=True):
        assert np.linalg.norm(ours - exact) <= 1.5 * np.linalg.norm(theirs - exact)


# The limits on memory allow for the table of words, which takes 45 MiB in float32.
@pytest.mark.parametrize(
    ("convert", "tolerance", "mebibytes"), [(in_float16, 1e-2, 45), (in_four_bits, 1e-4, 55)]
)
def test_agrees_with_onnx_runtime(minilm, convert, tolerance, mebibytes):
    model = convert(onnx.load(minilm)).SerializeToString()
    for result, expected in zip(by_tensmith(model, mebibytes), by_onnxruntime(model), strict=True):
        bound = tolerance * np.abs(expected).max()
        np.testing.assert_allclose(result, expected, rtol=0, atol=bound, strict=True)
