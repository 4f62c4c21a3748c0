import onnx

from tiny_models import layer
from training_models import mlp

onnx.save(layer(), "model.onnx")
mlp(with_loss=True).save("with_loss.onnx")

C_SETUP = """
tsm_error error;
tsm_model *model;
if (tsm_model_load("with_loss.onnx", NULL, &model, &error) != TSM_OK) return 1;
int steps = 1;
tsm_tensor batches[][2] = {{{"x", TSM_FLOAT32, 2, {1, 6}, (float[6]){1}},
                            {"labels", TSM_INT64, 1, {1}, (int64_t[]){2}}}};
"""
