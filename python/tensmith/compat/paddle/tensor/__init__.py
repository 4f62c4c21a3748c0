"""paddle.tensor."""

from tensmith.compat.paddle.tensor import random

__all__ = ["random"]
