"""The models that the benchmark shares with the tests of real models, and their small forms."""

from pathlib import Path

import onnx

from bench import models
from bench.settings import Settings
from tests.models import model_files
from tests.python import small_weights

_FILES = {
    "minilm-int8": lambda: model_files.downloaded(
        "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"
    ),
    "whisper-encoder": lambda: model_files.exported("whisper-tiny") / "encoder_model.onnx",
    "distilgpt2": lambda: model_files.exported("distilgpt2") / "model.onnx",
    "piper": model_files.piper_voice,
    "silero-vad": lambda: model_files.packages("silero-vad") / "silero_vad/data/silero_vad.onnx",
}
_FORMS = {"fp16": small_weights.in_float16, "q4": small_weights.in_four_bits}


def find(name: str, settings: Settings) -> Path:
    """The file of one of those, or of any that models.find() knows."""
    if name in _FILES:
        return _FILES[name]()
    original, _, form = name.rpartition("-")
    if form not in _FORMS:
        return models.find(name, settings)
    path = settings.model_folder / f"{name}.onnx"
    if not path.exists():
        partial = path.with_suffix(".partial")
        partial.write_bytes(_FORMS[form](onnx.load(find(original, settings))).SerializeToString())
        partial.replace(path)
    return path
