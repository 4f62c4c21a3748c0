import onnx

from tiny_models import classifier

onnx.save(classifier(), "model.onnx")
