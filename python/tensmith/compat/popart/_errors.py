"""PopART's exceptions. Programs match on the words of some messages, so those are PopART's."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tensmith import errors


class popart_exception(errors.Error):
    """A mistake in a model, an option or an argument."""


class popart_internal_exception(popart_exception):
    """Never raised here; programs name it in their handlers."""


class popart_runtime_error(popart_exception):
    """A session was used wrongly, or a step failed."""


class OutOfMemoryException(popart_exception):
    """An allocation failed."""


class poplar_exception(errors.Error):
    """The base of what a device raises."""


class poplar_runtime_error(poplar_exception):
    """The model's abort operator stopped the step."""


class poplibs_exception(errors.Error):
    """Never raised here; programs name it in their handlers."""


class NotOfferedError(popart_exception, errors.UnsupportedError):
    """PopART can do this, but tensmith cannot."""

    def __init__(self, what: str) -> None:
        super().__init__(f"tensmith does not offer {what}")


def require(condition: object, message: str, kind: type[Exception] = popart_exception) -> None:
    if not condition:
        raise kind(message)


def require_type(parameter: str, value: object, *kinds: type) -> None:
    if not isinstance(value, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"{parameter} is {type(value).__name__}, but it must be {wanted}")


@contextmanager
def reported_as(kind: type[popart_exception]) -> Iterator[None]:
    """Turns the library's errors into PopART's."""
    try:
        yield
    except (popart_exception, poplar_exception):
        raise
    except errors.OutOfMemoryError as error:
        raise OutOfMemoryException(str(error)) from error
    except errors.Error as error:
        raise kind(str(error)) from error


def spaced(extents: Iterable[object]) -> str:
    """A shape as PopART prints it: [2 3]."""
    return f"[{' '.join(map(str, extents))}]"
