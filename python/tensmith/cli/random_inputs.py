"""Makes up seeded inputs for a model, at usual sizes."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensmith._convert import is_float
from tensmith.cli import spelling
from tensmith.errors import InputError, OutOfMemoryError
from tensmith.session import TensorInfo

Shape: TypeAlias = tuple[int, ...]


def _default_extent(symbol: str, axis: int, rank: int) -> int:
    """One item of a usual size: a text of 128 tokens, or a colour image of 224 by 224."""
    if "batch" in symbol:
        return 1
    if "seq" in symbol or "len" in symbol:
        return 128
    if rank == 4:
        return (1, 3, 224, 224)[axis]
    return 1 if axis == 0 else 128


def _bind_symbols(infos: Sequence[TensorInfo], given: Mapping[str, Shape]) -> dict[str, int]:
    """The extents that `given` settles, by naming a symbol or an input that has it."""
    names = [info.name for info in infos]
    symbols = [extent for info in infos for extent in info.shape or () if isinstance(extent, str)]
    extents: dict[str, int] = {}
    for name, shape in given.items():
        spelling.check_name(name, dict.fromkeys(names + symbols), "input or symbol")
        if name not in names:
            if len(shape) != 1:
                raise InputError(f'"{name}" is one extent, as in --shape {name}=8')
            extents[name] = shape[0]
            continue
        declared = zip(infos[names.index(name)].shape or (), shape, strict=False)
        extents |= {symbol: extent for symbol, extent in declared if isinstance(symbol, str)}
    return extents


def _choose_shape(info: TensorInfo, extents: dict[str, int]) -> Shape:
    """Adds its defaults to `extents`, so that a symbol has one extent in all inputs."""
    if info.shape is None:
        raise InputError(f'input "{info.name}" has no declared shape; give one with --shape')
    shape = []
    for axis, extent in enumerate(info.shape):
        if isinstance(extent, int):
            shape.append(extent)
        else:
            default = _default_extent((extent or "").lower(), axis, len(info.shape))
            shape.append(extents.setdefault(extent, default) if extent else default)
    return tuple(shape)


def _random_array(info: TensorInfo, shape: Shape, random: np.random.Generator) -> NDArray[Any]:
    dtype = np.dtype(np.float32) if info.dtype is None else info.dtype
    try:
        if dtype.kind == "O":
            return random.integers(0, 2, shape).astype(str).astype(object)
        if "mask" in info.name.lower():
            return np.ones(shape, dtype)
        if is_float(dtype):
            return random.standard_normal(shape, np.float32).astype(dtype, copy=False)
        # Integers are often indices, and a table of token types has only two rows.
        return random.integers(0, 2, shape, np.uint8).astype(dtype, copy=False)
    except (MemoryError, ValueError) as error:
        raise OutOfMemoryError(f'input "{info.name}" is too large at {list(shape)}') from error


def random_inputs(
    infos: Sequence[TensorInfo], shapes: Mapping[str, Shape], seed: int
) -> dict[str, NDArray[Any]]:
    """`shapes` holds the shapes of some inputs, or the extents of some symbols."""
    extents = _bind_symbols(infos, shapes)
    random = np.random.default_rng(seed)
    inputs = {}
    for info in infos:
        shape = shapes[info.name] if info.name in shapes else _choose_shape(info, extents)
        inputs[info.name] = _random_array(info, shape, random)
    return inputs
