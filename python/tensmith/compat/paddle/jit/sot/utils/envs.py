"""SOT's switches. Each is an environment variable, read whenever a frame is translated."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from tensmith.errors import ArgumentError

__all__ = [
    "ENV_MIN_GRAPH_SIZE",
    "ENV_SOT_ALLOW_DYNAMIC_SHAPE",
    "ENV_SOT_LOG_LEVEL",
    "ENV_STRICT_MODE",
    "allow_dynamic_shape_guard",
    "export_guard",
    "faster_guard_guard",
    "guard_tree_guard",
    "min_graph_size_guard",
    "strict_mode_guard",
    "with_allow_dynamic_shape_guard",
    "with_control_flow_guard",
]

T = TypeVar("T", bool, int, str)

_TRUTHS = dict.fromkeys(["1", "true", "t", "yes", "y", "on"], True) | dict.fromkeys(
    ["0", "false", "f", "no", "n", "off"], False
)


class Switch(Generic[T]):
    def __init__(self, name: str, default: T) -> None:
        self.name = name
        self.default: T = default

    def get(self) -> T:
        text, kind = os.environ.get(self.name), type(self.default)
        if text is None:
            return self.default
        try:
            value: Any = _TRUTHS[text.lower()] if kind is bool else kind(text)
        except (KeyError, ValueError):
            raise ArgumentError(f"{self.name} is {text!r}; it must be a {kind.__name__}") from None
        return value  # type: ignore[no-any-return]

    def set(self, value: T) -> None:
        os.environ[self.name] = str(value)

    @contextlib.contextmanager
    def guard(self, value: T) -> Iterator[None]:
        """For a `with`, or as a decorator."""
        before = os.environ.get(self.name)
        self.set(value)
        try:
            yield
        finally:
            os.environ.pop(self.name, None)
            if before is not None:
                os.environ[self.name] = before


ENV_STRICT_MODE = Switch("STRICT_MODE", False)
ENV_MIN_GRAPH_SIZE = Switch("MIN_GRAPH_SIZE", 10)
ENV_SOT_ALLOW_DYNAMIC_SHAPE = Switch("SOT_ALLOW_DYNAMIC_SHAPE", True)
ENV_SOT_LOG_LEVEL = Switch("SOT_LOG_LEVEL", 0)

strict_mode_guard = ENV_STRICT_MODE.guard
min_graph_size_guard = ENV_MIN_GRAPH_SIZE.guard
allow_dynamic_shape_guard = with_allow_dynamic_shape_guard = ENV_SOT_ALLOW_DYNAMIC_SHAPE.guard

# These set their variables, which nothing here reads.
with_control_flow_guard = Switch("SOT_WITH_CONTROL_FLOW", True).guard
faster_guard_guard = Switch("SOT_ENABLE_FASTER_GUARD", False).guard
guard_tree_guard = Switch("SOT_ENABLE_GUARD_TREE", False).guard
export_guard = Switch("SOT_EXPORT", "").guard
