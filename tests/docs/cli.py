from pathlib import Path

import numpy as np
import onnx

from tiny_models import encoder

onnx.save(encoder("attention_mask"), "model.onnx")
ids, mask = np.array([[0, 1, 2]]), np.ones((1, 3), np.int64)
np.save("ids.npy", ids)
np.save("mask.npy", mask)
np.savez("inputs.npz", input_ids=ids, attention_mask=mask)
Path("script.py").write_text("import cinn")
