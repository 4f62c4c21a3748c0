from pathlib import Path

import numpy as np
import onnx

from tiny_models import classifier

model = classifier()
onnx.save(model, "model.onnx")
x = np.ones((2, 4), np.float32)
np.savez("inputs.npz", x=x)
Path("script.py").write_text("import onnxruntime\nonnxruntime.InferenceSession('model.onnx')\n")
