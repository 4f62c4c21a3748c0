from pathlib import Path

import numpy as np
import onnx

from tiny_models import parse

graph = "(float[2, 3] x) => (float[2, 3] logits) { logits = Mul(x, scales) }"
onnx.save(parse(graph, scales=np.float32([1, 2, 3])), "model.onnx")
x = np.ones((2, 3), np.float32)
batches = [{"x": x, "labels": np.array([0, 2])}]
np.save("input.npy", x)
Path("script.py").write_text("import onnxruntime\nonnxruntime.InferenceSession('model.onnx')\n")
