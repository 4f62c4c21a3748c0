"""A run's inputs and outputs as plain arrays, which is all that tables and archives can hold."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray


def _parts(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    if isinstance(value, np.ndarray):
        yield name, value
    elif isinstance(value, dict):
        yield f"{name}/keys", np.array([*value])
        yield f"{name}/values", np.array([*value.values()])
    elif value and isinstance(value[0], dict):  # ZipMap's rows, which all have the same keys.
        yield f"{name}/keys", np.array([*value[0]])
        yield f"{name}/values", np.array([[*row.values()] for row in value], np.float32)
    else:
        yield from ((f"{name}/{index}", item) for index, item in enumerate(value or ()))


def to_arrays(values: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    """Takes sequences, maps and optionals apart."""
    return dict(part for name, value in values.items() for part in _parts(name, value))


def portable(array: NDArray[Any]) -> NDArray[Any]:
    """The same values in a type that NumPy alone can read back, and without unpickling."""
    if array.dtype == object:
        return array.astype(str)
    return array.astype(np.float32) if array.dtype.type.__module__ == "ml_dtypes" else array


def describe(name: str, array: NDArray[Any]) -> dict[str, Any]:
    return {"name": name, "dtype": array.dtype.name, "shape": list(array.shape)}


def describe_all(values: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [describe(*item) for item in to_arrays(values).items()]
