"""paddle.static: only what to_static() is given. There is no static mode."""

from collections.abc import Sequence

from numpy.typing import DTypeLike

from tensmith.tensor.types import as_dtype

__all__ = ["InputSpec"]


class InputSpec:
    """Describes an argument. An extent of None or -1 may vary."""

    def __init__(
        self,
        shape: Sequence[int | None],
        dtype: DTypeLike = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
    ) -> None:
        self.shape = tuple(-1 if extent is None else extent for extent in shape)
        self.dtype, self.name, self.stop_gradient = as_dtype(dtype), name, stop_gradient
