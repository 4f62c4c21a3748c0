"""Where Paddle keeps its cache of translations."""

from tensmith.compat.paddle.jit.sot.opcode_translator.executor import executor_cache

__all__ = ["executor_cache"]
