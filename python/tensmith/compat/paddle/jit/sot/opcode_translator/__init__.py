"""Where Paddle keeps its translator."""

from tensmith.compat.paddle.jit.sot.opcode_translator import executor

__all__ = ["executor"]
