"""The ONNX backend's interface. test_onnx_node_cases.py runs onnx's cases through it."""

import subprocess
import sys

import numpy as np
import onnx.helper
import pytest

import tensmith
from tensmith import backend
from tiny_models import WEIGHTS, layer

X = np.arange(8, dtype=np.float32).reshape(2, 4) - 3


@pytest.mark.parametrize("inputs", [X, [X], {"x": X}])
def test_outputs_go_by_position_and_by_name(inputs):
    outputs = backend.run_model(layer(), inputs, threads=1)
    np.testing.assert_array_equal(outputs[0], np.maximum(X @ WEIGHTS, 0), strict=True)
    np.testing.assert_array_equal(outputs["negated"], -X, strict=True)


def test_node_runs_alone_at_any_opset():
    clip = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    np.testing.assert_array_equal(backend.run_node(clip, [X, np.float32(1)]).y, X.clip(max=1))
    old = onnx.helper.make_node("Clip", ["x"], ["y"], min=-1.0)
    np.testing.assert_array_equal(backend.run_node(old, [X], opset_version=6).y, X.clip(min=-1))


def test_other_devices_and_extra_inputs_are_refused():
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA:99")
    with pytest.raises(tensmith.UnsupportedError, match="CUDA"):
        backend.prepare(layer(), "CUDA:99")
    with pytest.raises(tensmith.InputError, match="2 inputs"):
        backend.prepare(layer()).run([X, X])


def test_package_does_not_import_onnx():
    program = "import sys, tensmith, tensmith.cli; sys.exit('onnx' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
