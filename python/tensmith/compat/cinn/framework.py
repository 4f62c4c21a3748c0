"""cinn.framework: the tensors that programs read and write."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tensmith._convert import is_bfloat16
from tensmith.compat.cinn.common import Target
from tensmith.errors import ArgumentError, InputError

__all__ = ["Scope", "Tensor"]


class Tensor:
    """Elements of a fixed type and shape. To and from NumPy, bfloat16 is its bits, as uint16."""

    def __init__(self, name: str, elements: NDArray[Any]) -> None:
        self.name = name
        self.elements = elements

    def shape(self) -> list[int]:
        return list(self.elements.shape)

    def numpy(self, target: Target | None = None) -> NDArray[Any]:
        """A copy of the elements."""
        copy = self.elements.copy()
        return copy.view(np.uint16) if is_bfloat16(copy.dtype) else copy

    def from_numpy(self, array: ArrayLike, target: Target | None = None) -> None:
        """Copy in as many elements as the tensor has, in any shape, converted to its type."""
        array, dtype, shape = np.asarray(array), self.elements.dtype, self.elements.shape
        if array.size != math.prod(shape):
            raise InputError(
                f'"{self.name}" has the shape {list(shape)}, but is given {array.size} elements'
            )
        if is_bfloat16(dtype) and array.dtype == np.uint16:
            array = array.view(dtype)
        self.elements = np.array(array, dtype, order="C").reshape(shape)


class Scope:
    """Tensors by name. A run leaves its feeds and fetches here, and finds what it is not fed."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}

    def get_tensor(self, name: str) -> Tensor:
        if name not in self.tensors:
            raise ArgumentError(f'there is no tensor "{name}"; there are {self.var_names()}')
        return self.tensors[name]

    def var_names(self) -> list[str]:
        return list(self.tensors)
