"""Trains an ONNX model."""

from tensmith.trainer.history import History
from tensmith.trainer.trainer import Trainer

__all__ = ["History", "Trainer"]
