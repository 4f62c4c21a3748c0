"""What a trace records: calls, the answers that they gave, and loops of calls."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensmith._convert import DType


class Proxy:
    """Stands for a value in a trace. All that can be known of it is asked through the trace."""

    __slots__ = ()


@dataclass(frozen=True)
class Input:
    """What a segment insists on. None is an extent that may vary."""

    proxy: Proxy
    name: str
    type: type
    dtype: DType | None = None
    shape: tuple[int | None, ...] = ()
    stop_gradient: bool | None = None

    def __str__(self) -> str:
        text = f"{self.name} is {self.type.__name__}"
        if self.dtype is not None:
            extents = ", ".join("?" if extent is None else str(extent) for extent in self.shape)
            text += f" of {self.dtype.name}[{extents}]"
        return text + (" that needs a gradient" if self.stop_gradient is False else "")


@dataclass
class Call:
    function: Callable[..., object]
    arguments: tuple[object, ...]
    keywords: dict[str, object]
    grad_mode: bool | None = None  # None: as it was when the segment was called.
    result: Any = None  # A nest, whose constants must come out the same every time.


@dataclass
class Repeat:
    """A loop over range(*bounds). The body reads `index` and `states`, and gives `following`."""

    bounds: tuple[object, object, object]
    initial: Sequence[object]
    index: Proxy
    states: list[Proxy]
    steps: "list[Step]"
    following: list[object]
    result: Any = None


Step: TypeAlias = Call | Repeat


class Program(NamedTuple):
    inputs: list[Input]
    steps: list[Step]
    outputs: list[Proxy]
    is_whole: bool


def map_nest(function: Callable[[Any], object], nest: Any) -> Any:
    kind = type(nest)
    if kind is tuple or kind is list:
        return kind([map_nest(function, item) for item in nest])
    if kind is dict:
        return {key: map_nest(function, item) for key, item in nest.items()}
    if kind is slice:
        return slice(*map_nest(function, (nest.start, nest.stop, nest.step)))
    return function(nest)


def copy_nest(nest: object) -> Any:
    return map_nest(lambda leaf: leaf, nest)


def leaves(nest: object) -> list[Any]:
    found: list[Any] = []
    map_nest(found.append, nest)
    return found


def proxies_read(steps: Sequence[Step]) -> Iterator[Proxy]:
    for step in steps:
        if isinstance(step, Repeat):
            yield from proxies_read(step.steps)
            nest: object = step.bounds, step.initial, step.following
        else:
            nest = step.arguments, step.keywords
        yield from (leaf for leaf in leaves(nest) if isinstance(leaf, Proxy))


def is_same_constant(a: object, b: object) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    # Of floats, == would confuse the zeros and tell a NaN from itself.
    return repr(a) == repr(b) if isinstance(a, float | np.floating) else bool(a == b)
