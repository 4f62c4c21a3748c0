import numpy as np
import onnx

from tiny_models import encoder

onnx.save(encoder(), "model.onnx")
np.ones((1, 128), np.int64).tofile("ids.raw")

C_LIBRARY = "-Iout out/libmodel.a -lm"
C_SETUP = """
_Alignas(MODEL_ALIGNMENT) static char weights[MODEL_WEIGHTS_BYTES];
if (!fread(weights, sizeof weights, 1, fopen("out/model.weights", "rb"))) return 1;
"""
