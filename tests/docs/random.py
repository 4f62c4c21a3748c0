import onnx

from tiny_models import parse

onnx.save(parse("(float[4] x) => (float[4] y) { y = RandomNormalLike(x) }"), "model.onnx")
inputs = {"x": [1, 2, 3, 4]}
