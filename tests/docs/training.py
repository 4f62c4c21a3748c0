import numpy as np
import onnx

import tensmith
from tiny_models import classifier

onnx.save(classifier(), "model.onnx")
x, labels = np.ones((2, 4), np.float32), np.array([0, 2])
batches = [{"x": x, "labels": labels}]
layer = head = tensmith.nn.Linear(4, 3)
y = np.zeros((2, 3), np.float32)
