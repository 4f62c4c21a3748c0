"""Finds the types and the shapes of a model's tensors, without computing their elements."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import tensmith
from tensmith.cli import display


class Type(NamedTuple):
    dtype: str | None
    shape: Sequence[int | str | None] | None

    def __str__(self) -> str:
        is_known = self.shape is not None
        return f"{self.dtype or ''}{display.shape(self.shape) if is_known else ''}"


def _measure(
    builder: tensmith.Builder, names: Collection[str], inputs: Mapping[str, Any]
) -> dict[str, list[int]]:
    """Asks a Shape node for each. Those fold, so all that runs is what decides a shape."""
    questions = {}
    builder.clear_outputs()
    for name in names:
        with suppress(tensmith.Error):  # A sequence or a map has no shape.
            if builder.info(name).dtype is not None:
                questions[name] = builder.node("Shape", name)
                builder.output(questions[name], "int64", [None])
    answers = tensmith.Session(builder.finish(), compile="never").run(inputs)
    return {name: answers[question].tolist() for name, question in questions.items()}


def find_types(
    model: tensmith.Model,
    description: Mapping[str, Any],
    names: Collection[str],
    inputs: Mapping[str, Any] | None,
) -> dict[str, Type]:
    """As much as can be known: what is declared, what follows from it, and what `inputs` give."""
    ports = description["inputs"] + description["outputs"]
    types = {port["name"]: Type(port["dtype"], port["shape"]) for port in ports}
    for name, dtype in model.initializers.dtypes.items():
        types[name] = Type(None if dtype is None else dtype.name, model.initializers.shapes[name])
    with suppress(tensmith.Error):  # The model may be one that cannot run.
        builder = tensmith.Builder.extending(model)
        for name in names:
            with suppress(tensmith.Error):  # It may be a name inside a body.
                _, dtype, shape = builder.info(name)
                types.setdefault(name, Type(None if dtype is None else dtype.name, shape))
        if inputs is not None:
            for name, extents in _measure(builder, names, inputs).items():
                types[name] = Type(types[name].dtype, extents)
    return types
