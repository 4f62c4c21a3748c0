"""`builder.aiOnnx`, whose methods follow from ONNX's schemas by PopART's rule."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import onnx
from onnx.defs import OpSchema

from tensmith.compat import MissingNameError
from tensmith.compat.popart import _signatures as kinds
from tensmith.compat.popart._errors import NotOfferedError, require, require_type
from tensmith.compat.popart._protos import read_attribute
from tensmith.compat.popart._signatures import ARGS, DEBUG_CONTEXT, NUM_OUTPUTS, REQUIRED, Parameter
from tensmith.compat.popart._types import to_dtype, to_onnx_type

if TYPE_CHECKING:
    from tensmith.compat.popart._builder import Builder

ONNX_OPSETS = range(6, 12)
DEFAULT_ONNX_OPSET = 10
GRAPHCORE_OPSET = 1
MANY = 2**31 - 1


class Method(NamedTuple):
    operator: str
    parameters: Sequence[Parameter]
    inputs: range
    outputs: range = range(1, 2)  # If there is a choice, a parameter makes it.


class Opset:
    """A domain's operators, as methods that add a node to one builder."""

    domain = ""

    def __init__(self, builder: "Builder", version: int, methods: Mapping[str, Method]) -> None:
        self._builder, self.version, self._methods = builder, version, methods

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or name not in self._methods:
            raise MissingNameError(
                f"tensmith does not offer {name} in popart's {type(self).__name__}"
            )
        method = self._methods[name]

        def add(*values: Any, **keywords: Any) -> Any:
            return self._add(method, kinds.bind(name, method.parameters, values, keywords))

        add.__name__, add.__doc__ = name, kinds.describe(name, method.parameters)
        return add

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._methods})

    def _add(self, method: Method, arguments: dict[str, Any]) -> str | list[str] | None:
        """What is left of `arguments` after the inputs, the count and the name are attributes."""
        inputs, count = arguments.pop("args", []), arguments.pop("num_outputs", None)
        names = [
            arguments.pop(key, "") for key in ("debugContext", "debugName", "debugPrefix", "name")
        ]
        require(
            len(inputs) in method.inputs,
            f"{method.operator} has invalid number of inputs {len(inputs)}. "
            f"Must be between {method.inputs[0]} and {method.inputs[-1]}",
        )
        require(
            count is None or count in method.outputs,
            f"{method.operator} has an invalid number of outputs {count}. "
            f"Must be between {method.outputs[0]} and {method.outputs[-1]}",
        )
        outputs = self._builder._add_node(
            self.domain,
            method.operator,
            inputs,
            method.outputs[0] if count is None else count,
            {key: value for key, value in arguments.items() if value is not None},
            "".join(names),
        )
        return outputs if count is not None or len(outputs) > 1 else next(iter(outputs), None)


class AiOnnx(Opset):
    def __init__(self, builder: "Builder", version: int) -> None:
        super().__init__(builder, version, onnx_methods(version))

    def __str__(self) -> str:
        return f"AiOnnx{self.version}"

    def _add(self, method: Method, arguments: dict[str, Any]) -> str | list[str] | None:
        if arguments.pop("is_value_sparse", False):
            raise NotOfferedError("sparse constants")
        return super()._add(method, arguments)


def subgraph(value: Any) -> "Builder":
    from tensmith.compat.popart._builder import Builder

    # Programs wrap their builders in objects that pass on whatever attribute is asked for.
    builder: Builder = getattr(value, "_itself", value)
    require_type("the subgraph", builder, Builder)
    return builder


def type_name(value: Any) -> int:
    return to_onnx_type(to_dtype(value))


_CONVERTERS: dict[Any, Callable[[Any], Any]] = {
    OpSchema.AttrType.INT: kinds.integer,
    OpSchema.AttrType.FLOAT: kinds.real,
    OpSchema.AttrType.STRING: kinds.text,
    OpSchema.AttrType.TENSOR: kinds.tensor,
    OpSchema.AttrType.GRAPH: subgraph,
    OpSchema.AttrType.INTS: kinds.integers,
    OpSchema.AttrType.FLOATS: kinds.reals,
    OpSchema.AttrType.STRINGS: kinds.texts,
}
_LISTS = (kinds.integers, kinds.reals, kinds.texts)


def _parameter(operator: str, attribute: OpSchema.Attribute) -> Parameter:
    name, convert = attribute.name, _CONVERTERS[attribute.type]
    if (operator, name) == ("Cast", "to"):
        return Parameter(name, type_name)
    if attribute.required:
        return Parameter(name, convert, REQUIRED)
    if convert in _LISTS:  # A reduction alone tells no axes from an empty list of them.
        return Parameter(name, convert, None if operator.startswith("Reduce") else [])
    default = attribute.default_value
    return Parameter(name, convert, read_attribute(default) if default.type else None)


def _method(schema: OpSchema) -> Method:
    attributes = [
        attribute
        for _, attribute in sorted(schema.attributes.items())
        if attribute.name != "auto_pad" and attribute.type in _CONVERTERS
    ]
    attributes.sort(key=lambda attribute: not attribute.required)
    parameters = [
        *([ARGS] if schema.max_input else []),
        *([NUM_OUTPUTS] if schema.min_output != schema.max_output else []),
        *(_parameter(schema.name, attribute) for attribute in attributes),
        Parameter("name", kinds.text, "") if schema.name == "If" else DEBUG_CONTEXT,
    ]
    if schema.name == "Constant" and schema.since_version >= 11:
        is_sparse = Parameter("is_value_sparse", kinds.integer, False)
        parameters = [Parameter("value", kinds.tensor), is_sparse, DEBUG_CONTEXT]
    return Method(
        schema.name,
        parameters,
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
    )


@functools.cache
def onnx_methods(version: int) -> dict[str, Method]:
    schemas = sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: s.since_version)
    newest = {s.name: s for s in schemas if not s.domain and s.since_version <= version}
    is_keyword = {"And", "If", "Not", "Or", "Xor"}
    return {
        ("logical_" if name in is_keyword else "") + name.lower(): _method(schema)
        for name, schema in newest.items()
    }
