import numpy as np
import onnx

from tiny_models import parse

graph = """(float[batch, 4] x) => (float[batch, 4] y) {
    "encoder/layer.0/output" = Tanh(x)
    y = Neg("encoder/layer.0/output")
    sum = ReduceSum<keepdims = 0>(y)
    new_total = Add(total, sum)
}"""
model = parse(graph, total=np.zeros(2, np.float32))
onnx.save(model, "model.onnx")
x, y = np.ones((2, 2, 4), np.float32)
inputs = {"x": x}
