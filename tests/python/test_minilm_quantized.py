"""all-MiniLM-L6-v2 with small weights, against ONNX Runtime.

The int8 file is the published one. The others are made here from the float32 file, in the form
of the published ones, which spares two downloads.
"""

import numpy as np
import onnx
import onnxruntime
import pytest

import tensmith
from small_weights import in_float16, in_four_bits
from test_minilm import padded_batch

BATCHES = [padded_batch(lengths) for lengths in ([1], [128], [37, 5, 20])]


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
