"""`@tensmith.jit`: compiles the array operations of an ordinary Python function.

    @tensmith.jit
    def softmax(x):
        weights = np.exp(x - x.max(axis=-1, keepdims=True))
        return weights / weights.sum(axis=-1, keepdims=True)

This module can be called, which calls jit(). The translator is imported when first wanted.
"""

import functools
import sys
import warnings
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

from tensmith import _core
from tensmith.device import check_device
from tensmith.errors import ArgumentError
from tensmith.jit.errors import FallbackError, InnerError, JitError
from tensmith.session import Device

if TYPE_CHECKING:
    from tensmith.jit.cache import Cache
    from tensmith.jit.report import Report

__all__ = ["FallbackError", "InnerError", "JitError", "capture", "explain", "jit"]

F = TypeVar("F")

_VERSIONS = [(3, 11), (3, 12), (3, 13), (3, 14)]


@functools.cache
def is_available() -> bool:
    """Whether this interpreter's bytecode is known. If not, the first call warns."""
    if sys.implementation.name == "cpython" and sys.version_info[:2] in _VERSIONS:
        return True
    version = ".".join(map(str, sys.version_info[:2]))
    warnings.warn(
        f"tensmith.jit knows CPython 3.11 to 3.14, and this is {sys.implementation.name} "
        f"{version}, so functions will run as they are written",
        RuntimeWarning,
        stacklevel=4,
    )
    return False


@functools.cache
def _cache(strict: bool, device: Device) -> "Cache":
    from tensmith.jit.cache import Cache
    from tensmith.jit.policy import Settings

    return Cache(functools.partial(Settings, strict=strict, device=device))


@overload
def jit(target: F, /, *, strict: bool = False, device: Device = "cpu") -> F: ...
@overload
def jit(*, strict: bool = False, device: Device = "cpu") -> Callable[[F], F]: ...
def jit(target: Any = None, /, *, strict: bool = False, device: Device = "cpu") -> Any:
    """A function that behaves as `target` does, with its array operations compiled.

    Args:
        target: A function, a method or any other callable. A Layer has its `forward` replaced, and
            is itself returned.
        strict: Raise FallbackError or InnerError where the original code would have been run for
            want of a translation. Graph breaks are still allowed.
        device: Where its graphs run, as for a Session. Arguments and results stay on the host.
    """
    if target is None:
        return functools.partial(jit, strict=strict, device=device)
    check_device(device)
    return decorate(target, _cache(bool(strict), device)) if is_available() else target


def decorate(target: F, cache: "Cache") -> F:
    """As jit(), with the translations kept in `cache`."""
    if isinstance(target, staticmethod | classmethod):
        return cast(F, type(target)(decorate(target.__func__, cache)))
    if isinstance(target, MethodType):
        return cast(F, MethodType(decorate(target.__func__, cache), target.__self__))
    if _is_layer(target):
        layer: Any = target
        layer.forward = decorate(layer.forward, cache)
        return target
    if not callable(target) or isinstance(target, type):
        raise ArgumentError(f"jit takes a function, a method or a Layer, not {target!r}")
    function = function_of(target)
    is_own = isinstance(target, FunctionType | _core.Jitted)
    jitted = cache.wrap(function)
    return cast(F, functools.update_wrapper(jitted, target, updated=["__dict__"] if is_own else []))


def as_function(target: Any) -> Any:
    """What to decorate so that a Layer is left unchanged."""
    return MethodType(type(target).__call__, target) if _is_layer(target) else target


def _is_layer(target: object) -> bool:
    layers = sys.modules.get("tensmith.nn")
    return layers is not None and isinstance(target, layers.Layer)


def function_of(target: Callable[..., Any]) -> FunctionType:
    """A Python function that does what `target` does."""
    if isinstance(target, _core.Jitted):
        return cast(FunctionType, target._function)
    if isinstance(target, FunctionType):
        return target

    def call(*arguments: object, **keywords: object) -> object:
        return target(*arguments, **keywords)

    call.__code__ = call.__code__.replace()  # Translations are kept, and capped, by code object.
    return cast(FunctionType, call)


def explain(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> "Report":
    """Call `function` once, translated afresh, and report what was compiled and what was not.

    The call is a real one, with all its side effects. `function` need not have been decorated.
    """
    from tensmith.jit import report

    return report.explain(function, arguments, keywords)


def capture(function: Callable[..., Any], arguments: Any, keywords: Any, trace: Any) -> Any:
    """Record a whole call in `trace`, and give its result as a nest of proxies and constants.

    The arguments may hold proxies. Raises UnsupportedError if the call breaks the graph.
    """
    from tensmith.jit import translator

    return translator.capture(function_of(function), arguments, keywords, trace)


class _CallableModule(ModuleType):
    __call__ = staticmethod(jit)


sys.modules[__name__].__class__ = _CallableModule
