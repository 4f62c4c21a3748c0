"""Makes a model from ONNX's operators, one node at a time."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from numbers import Integral, Real
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tensmith import _core
from tensmith._convert import to_dtype
from tensmith.errors import ArgumentError
from tensmith.model import Model, ModelSource, as_model
from tensmith.session import TensorInfo, TensorLike

Shape: TypeAlias = Sequence[int | str | None]
Attribute: TypeAlias = "float | str | Sequence[float] | Sequence[str] | NDArray[Any] | Builder"


class Builder:
    """A model under construction. Tensors are known by name; a name that is not given is made up.

    >>> builder = Builder()
    >>> x = builder.input("x", np.float32, ["batch", 4])
    >>> y = builder.node("MatMul", x, builder.initializer(np.ones((4, 2), np.float32)))
    >>> builder.info(y).shape
    (None, 2)
    >>> builder.output(y)
    >>> builder.finish().save("model.onnx")

    Each node is checked as it is added. A call that raises changes nothing.

    Args:
        opset: The version of ONNX's default domain; by default 21.
    """

    def __init__(self, opset: int | None = None) -> None:
        self._handle = _core.Builder(opset or 0)

    @classmethod
    def extending(cls, model: "ModelSource | Model") -> "Builder":
        """Go on from a model, with its tensors, outputs and opsets. Its weights are not copied."""
        builder = cls.__new__(cls)
        builder._handle = _core.Builder.extending(as_model(model)._handle)
        return builder

    @property
    def opset(self) -> int:
        """The version of ONNX's default domain at which new nodes are read, in every subgraph too.

        It may be changed. Nodes keep their meaning, and saving rewrites them for the newest opset.
        """
        return self._handle.opset()

    @opset.setter
    def opset(self, version: int) -> None:
        self._handle.set_opset(version)

    def input(
        self, name: str | None = None, dtype: DTypeLike | None = None, shape: Shape | None = None
    ) -> str:
        """Add an input. An extent that is chosen at run time is a symbol, or None.

        Only a subgraph's input may go without a dtype.
        """
        return self._handle.add_input(name, *_declare(dtype, shape))

    def initializer(self, value: TensorLike, name: str | None = None) -> str:
        """Add a stored tensor, which is a copy of `value`."""
        return self._handle.add_initializer(name, value)

    @overload
    def node(
        self,
        operator: str,
        /,
        *inputs: str | None,
        outputs: str | None = None,
        domain: str = "",
        name: str = "",
        **attributes: Attribute,
    ) -> str: ...

    @overload
    def node(
        self,
        operator: str,
        /,
        *inputs: str | None,
        outputs: int | list[str | None] | tuple[str | None, ...],
        domain: str = "",
        name: str = "",
        **attributes: Attribute,
    ) -> tuple[str, ...]: ...

    def node(
        self,
        operator: str,
        /,
        *inputs: str | None,
        outputs: int | Sequence[str | None] | None = None,
        domain: str = "",
        name: str = "",
        **attributes: Attribute,
    ) -> str | tuple[str, ...]:
        """Add a node, and give the name of its output. An input that is None is left out.

        `outputs` is that name. For several outputs it is their number, or a list of their names in
        which "" leaves one out, and the result is a tuple. An attribute's type decides its kind:
        an array is a tensor, and a subgraph is a graph.

        Raises ModelError or UnsupportedError. If the inputs' shapes are only partly known, a fault
        in their shapes or types may not show until the model runs.
        """
        if outputs is None or isinstance(outputs, str):
            return self.node(
                operator, *inputs, outputs=[outputs], domain=domain, name=name, **attributes
            )[0]
        names = (None,) * outputs if isinstance(outputs, int) else tuple(outputs)
        typed = tuple((key, *_classify(key, value)) for key, value in attributes.items())
        return self._handle.add_node(operator, domain, name, inputs, names, typed)

    def inline(self, model: "ModelSource | Model", inputs: Mapping[str, str]) -> dict[str, str]:
        """Add a whole model, whatever its opsets, and give the tensor for each of its outputs.

        `inputs` has a tensor for each of the model's inputs, and for any initializer that is to be
        replaced. The other initializers are not copied, and a Model's are added only once.
        """
        return self._handle.inline(as_model(model)._handle, tuple(inputs.items()))

    def clear_outputs(self) -> None:
        """Leave the graph with no outputs. The tensors stay."""
        self._handle.clear_outputs()

    def output(self, name: str, dtype: DTypeLike | None = None, shape: Shape | None = None) -> None:
        """Make a tensor the next output. `dtype` and `shape` supply what is not known about it."""
        self._handle.add_output(name, *_declare(dtype, shape))

    def declare(
        self, name: str, dtype: DTypeLike | None = None, shape: Shape | None = None
    ) -> None:
        """Supply what is not known about a tensor. It is taken on trust."""
        self._handle.declare(name, *_declare(dtype, shape))

    def info(self, name: str) -> TensorInfo:
        """What is known about a tensor. An extent that depends on a symbol or a value is None."""
        return TensorInfo(*self._handle.info(name))

    def subgraph(self) -> "Builder":
        """Start a body for one of this builder's nodes. It may read the tensors around it."""
        body = Builder.__new__(Builder)
        body._handle = self._handle.subgraph()
        return body

    def import_domain(self, domain: str, version: int) -> None:
        """Choose a domain's version, which is 1 if its first node comes before this."""
        self._handle.import_domain(domain, version)

    def set_metadata(self, key: str, value: str) -> None:
        """Add or replace an entry of the model's metadata."""
        self._handle.set_metadata(key, value)

    def finish(self) -> Model:
        """The model so far. The builder stays usable."""
        return Model._wrap(self._handle.finish())


class _Kind(IntEnum):
    """tsm_attribute_kind."""

    FLOAT = 1
    INTEGER = 2
    STRING = 3
    TENSOR = 4
    GRAPH = 5
    FLOATS = 6
    INTEGERS = 7
    STRINGS = 8


def _declare(
    dtype: DTypeLike | None, shape: Shape | None
) -> tuple[np.dtype[Any] | None, tuple[int | str | None, ...] | None]:
    return None if dtype is None else to_dtype(dtype), None if shape is None else tuple(shape)


def _classify(name: str, value: object) -> tuple[_Kind, object]:
    if isinstance(value, Builder):
        return _Kind.GRAPH, value._handle
    if isinstance(value, np.ndarray):
        return _Kind.TENSOR, value
    if isinstance(value, str):
        return _Kind.STRING, value
    if isinstance(value, Real):
        return _Kind.INTEGER if isinstance(value, Integral) else _Kind.FLOAT, value
    if isinstance(value, list | tuple | range):
        if all(isinstance(item, Integral) for item in value):
            return _Kind.INTEGERS, np.array(value, np.int64)
        if all(isinstance(item, Real) for item in value):
            return _Kind.FLOATS, np.array(value, np.float32)
        if all(isinstance(item, str) for item in value):
            return _Kind.STRINGS, tuple(value)
    raise ArgumentError(
        f'attribute "{name}" is {value!r:.200}; it must be a number, a string, a list of either, '
        "an array or a subgraph"
    )
