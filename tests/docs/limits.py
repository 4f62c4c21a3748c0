import onnx

from tiny_models import layer

onnx.save(layer(), "model.onnx")
