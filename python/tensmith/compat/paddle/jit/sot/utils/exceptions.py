"""The JIT's errors, under Paddle's names."""

from tensmith.jit.errors import BreakGraphError, FallbackError, InnerError, JitError

__all__ = ["BreakGraphError", "FallbackError", "InnerError", "SotErrorBase"]

SotErrorBase = JitError
