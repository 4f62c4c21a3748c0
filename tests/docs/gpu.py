import onnx
import pytest

from tensmith.device import has_device
from tiny_models import X, classifier
from training_models import cross_entropy

if not has_device("opencl"):
    pytest.skip("there is no OpenCL device")

onnx.save(classifier(), "model.onnx")
x, loss, batch = X, cross_entropy, {"x": X, "labels": [0, 2]}
