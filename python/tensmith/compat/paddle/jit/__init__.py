"""paddle.jit: to_static(), on tensmith's bytecode translator."""

import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from tensmith.compat.paddle.jit import sot

__all__ = ["not_to_static", "sot", "to_static"]

F = TypeVar("F", bound=Callable[..., Any])


def to_static(
    function: Any = None,
    input_spec: object = None,
    build_strategy: object = None,
    backend: object = None,
    full_graph: bool | None = None,
    **options: object,
) -> Any:
    """A call or a decorator. A Layer has its `forward` replaced, and is itself returned.

    There is one translator, so `full_graph=True` gives the same as False: a branch on a Tensor
    breaks the graph. `build_strategy` and `backend` have no effect.
    """
    if input_spec is not None:
        warnings.warn("input_spec has no effect: shapes are taken from each call", stacklevel=2)
    return sot.translate_in_place if function is None else sot.translate_in_place(function)


def not_to_static(func: F | None = None) -> Any:
    """A call or a decorator: the function runs as it is written, at a graph break."""
    return not_to_static if func is None else sot.skip_function(func)
