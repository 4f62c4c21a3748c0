"""The tables of rules. A rule has the signature of what it stands for, less the parameters that it
cannot honour, and takes Values where that takes arrays."""

from collections.abc import Callable
from typing import Any, Final, TypeVar

Rule = TypeVar("Rule", bound=Callable[..., Any])

METHOD: Final = object()  # What getattr gives for a method.

FUNCTIONS: dict[object, Callable[..., Any]] = {}
METHODS: dict[str, Callable[..., Any]] = {}
ATTRIBUTES: dict[str, Callable[..., Any]] = {}


def rule(*functions: object, method: str = "", attribute: str = "") -> Callable[[Rule], Rule]:
    """Make the decorated function the rule for `functions`, and for an ndarray's member."""

    def register(implementation: Rule) -> Rule:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        if method:
            METHODS[method] = implementation
        if attribute:
            ATTRIBUTES[attribute] = implementation
        return implementation

    return register
