"""Writes a model as standalone C."""

import os
from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias

from tensmith.model import Model, ModelSource, as_model

Target: TypeAlias = Literal["baseline", "avx2", "avx512", "aarch64"]


def export(
    model: "ModelSource | Model",
    folder: str | os.PathLike[str],
    shapes: Mapping[str, int | Iterable[int]] | None = None,
    *,
    target: Target | None = None,
    prefix: str = "model",
    embed_weights: bool = False,
) -> None:
    """Write a header, C source, the weights, a program that runs them, and a Makefile.

    Args:
        model: A path, a serialised model, an onnx.ModelProto or a Model.
        folder: Made if need be. Only files that an earlier export wrote are replaced.
        shapes: The shapes of inputs, or the extents of symbols, that the model leaves open.
        target: The instruction set that the code is meant for; by default this machine's.
        prefix: Starts the names of the model's files, symbols and macros.
        embed_weights: Link the weights into the program, instead of having it read them.

    Raises FileError, ModelError, ArgumentError, InputError for a shape that is missing or wrong,
    or UnsupportedError, as for a shape that depends on the inputs' values.
    """
    pairs = tuple(
        (name, tuple(shape) if isinstance(shape, Iterable) else (shape,))
        for name, shape in (shapes or {}).items()
    )
    as_model(model)._handle.export(folder, pairs, target, prefix, embed_weights)
