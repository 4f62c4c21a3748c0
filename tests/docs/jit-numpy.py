import numpy as np
import onnx

from tiny_models import encoder

onnx.save(encoder("attention_mask", "token_type_ids"), "model.onnx")
tokens = np.array([[1, 2, 0], [2, 1, 1]])
weights, x, y = np.ones(4), np.ones((2, 4)), np.zeros(2)
