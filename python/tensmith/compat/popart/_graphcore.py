"""`builder.aiGraphcore`. What each operator computes is in _rules."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tensmith.compat.popart._enums import DataType, InitType, ReductionType, ScatterReduction
from tensmith.compat.popart._errors import NotOfferedError, require, require_type
from tensmith.compat.popart._opsets import GRAPHCORE_OPSET, MANY, Method, Opset, subgraph, type_name
from tensmith.compat.popart._protos import GRAPHCORE
from tensmith.compat.popart._rules.indexing import SCATTER_REDUCTIONS
from tensmith.compat.popart._rules.layers import MULTICONV_LISTS
from tensmith.compat.popart._rules.losses import LOSS_REDUCTIONS
from tensmith.compat.popart._signatures import (
    ARGS,
    DEBUG_CONTEXT,
    NUM_OUTPUTS,
    Parameter,
    bind,
    integer,
    integers,
    list_of,
    real,
    reals,
    text,
    texts,
)

if TYPE_CHECKING:
    from tensmith.compat.popart._builder import Builder


def _spelt(words: Mapping[Any, str]) -> Callable[[Any], str]:
    def convert(choice: Any) -> str:
        require_type("the value", choice, type(next(iter(words))))
        return words[choice]

    return convert


def _data_type(value: Any) -> int:
    """The ONNX code, or 0 for UNDEFINED."""
    if value in ("UNDEFINED", DataType.UNDEFINED):
        return 0
    return type_name(value if isinstance(value, str) else DataType(integer(value)))


def _method(
    operator: str, inputs: int | tuple[int, int], *parameters: Parameter, outputs: int = 1
) -> Method:
    least, most = (inputs, inputs) if isinstance(inputs, int) else inputs
    return Method(
        operator,
        [ARGS, *parameters, DEBUG_CONTEXT],
        range(least, most + 1),
        range(outputs, outputs + 1),
    )


_REDUCTION = Parameter("reduction", _spelt(LOSS_REDUCTIONS), ReductionType.Mean)
_EPSILON = Parameter("epsilon", real, 1e-5)
_WINDOW = Parameter("axes", integers), Parameter("sizes", integers)
_NO_OVERLAP = Parameter("noOverlap", integer, 0)
_GROUP_SIZE = Parameter("group_size", integer, 1)
_SCATTER = (
    Parameter("axis_size", integer),
    Parameter("axis", integer, -1),
    Parameter("reduction", _spelt(SCATTER_REDUCTIONS), ScatterReduction.Sum),
)
_INDEX_BROADCAST = Parameter("enable_index_broadcast", integer, 1)
_INIT = (
    Parameter("shape", integers),
    Parameter("data_type", _data_type),
    Parameter("init_type", lambda value: int(InitType(integer(value)))),
)
_PRINT_FORMAT = (
    Parameter("summariseThreshold", integer, 1000),
    Parameter("edgeItems", integer, 3),
    Parameter("maxLineWidth", integer, 75),
    Parameter("digits", integer, 8),
    Parameter("floatFormat", integer, 0),
    Parameter("separator", text, " "),
    Parameter("openBracket", text, "["),
    Parameter("closeBracket", text, "]"),
)
_MULTICONV = (
    Parameter("args", list_of(texts)),
    *(Parameter(name, list_of(integers), []) for name in MULTICONV_LISTS),
    Parameter("availableMemoryProportions", reals, []),
    Parameter("partialsTypes", texts, []),
    Parameter("planType", text, None),
    Parameter("perConvReservedTiles", integer, None),
    Parameter("cycleBackOff", real, None),
    Parameter("enableConvDithering", integers, []),
    DEBUG_CONTEXT,
)
_UNARY = "BitwiseNot Detach Expm1 Gelu GeluErf Log1p NearbyInt Nop Round Swish"
_BINARY = "Atan2 BitwiseAnd BitwiseOr BitwiseXnor BitwiseXor CopyVarUpdate Fmod Remainder"

METHODS = {
    **{name.lower(): _method(name, 1) for name in _UNARY.split()},
    **{name.lower(): _method(name, 2) for name in _BINARY.split()},
    "abort": _method("Abort", (0, 1), outputs=0),
    "batchnormalization": _method(
        "BatchNormalization", 5, NUM_OUTPUTS, _EPSILON, Parameter("momentum", real, 0.9)
    )._replace(outputs=range(1, 6)),
    "bucketize": _method("Bucketize", 2, Parameter("right", integer, 0)),
    "call": Method(
        "Call",
        [ARGS, NUM_OUTPUTS, Parameter("callee", subgraph), Parameter("debugName", text, "")],
        range(MANY),
        range(MANY),
    ),
    "ctcloss": _method(
        "Ctc",
        4,
        _REDUCTION,
        Parameter("blank", integer, 0),
        Parameter("outDataType", _data_type, "UNDEFINED"),
        Parameter("zeroInfinity", integer, False),
    ),
    "depthtospace": _method(
        "DepthToSpace", 1, Parameter("blocksize", integer), Parameter("mode", text, "DCR")
    ),
    "dynamicadd": _method("DynamicAdd", 3, *_WINDOW),
    "dynamicslice": _method("DynamicSlice", (2, 3), *_WINDOW, _NO_OVERLAP),
    "dynamicupdate": _method("DynamicUpdate", 3, *_WINDOW, _NO_OVERLAP),
    "dynamiczero": _method("DynamicZero", 2, *_WINDOW),
    "groupedgather": _method("Gather", 2, Parameter("axis", integer, 0), _GROUP_SIZE),
    "groupedscatterreduce": _method(
        "ScatterReduce", (2, 3), *_SCATTER, _GROUP_SIZE, _INDEX_BROADCAST
    ),
    "groupnormalization": _method(
        "GroupNormalization", 3, Parameter("num_groups", integer), _EPSILON, outputs=3
    ),
    "identityloss": _method("IdentityLoss", 1, _REDUCTION),
    "incrementmod": _method(
        "IncrementMod", 1, Parameter("increment", real), Parameter("modulus", real)
    ),
    "l1loss": _method("L1", 1, Parameter("lambda", real), _REDUCTION),
    "lstm": _method("LSTM", (2, 5), Parameter("outputFullSequence", integer, 1), outputs=2),
    "nllloss": _method(
        "Nll",
        2,
        _REDUCTION,
        Parameter("ignoreIndex", integer, None),
        Parameter("inputIsLogProbability", integer, False),
    ),
    "printtensor": Method(
        "PrintTensor",
        [
            *(ARGS, Parameter("print_gradient", integer, 1), DEBUG_CONTEXT),
            *(Parameter("title", text, ""), *_PRINT_FORMAT),
        ],
        range(1, 2),
    ),
    "reducemedian": _method(
        "ReduceMedian",
        1,
        Parameter("axes", integers, None),
        Parameter("keepdims", integer, 1),
        outputs=2,
    ),
    "reshape": Method(
        "Reshape",
        [Parameter("args", lambda name: [text(name)]), Parameter("shape", integers), DEBUG_CONTEXT],
        range(1, 2),
    ),
    "reverse": _method("Reverse", 1, Parameter("dimensions", integers)),
    "scale": _method("Scale", 1, Parameter("scale", real)),
    "scaledadd": _method(
        "ScaledAdd", (2, 4), Parameter("scale0", real, 1.0), Parameter("scale1", real, 1.0)
    ),
    "scatterreduce": _method("ScatterReduce", (2, 3), *_SCATTER, _INDEX_BROADCAST),
    "sequenceslice": _method("SequenceSlice", 5, Parameter("zeroUnused", integer, 0)),
    "shapeddropout": _method(
        "ShapedDropout", 1, Parameter("shape", integers), Parameter("ratio", real, 0.5)
    ),
    "slice": _method(
        "Slice",
        1,
        Parameter("ends", integers),
        Parameter("starts", integers),
        Parameter("axes", integers, []),
    ),
    "sort": _method(
        "Sort",
        1,
        Parameter("axis", integer, -1),
        Parameter("descending", integer, 0),
        Parameter("stable", integer, 0),
        outputs=2,
    ),
    "subsample": _method("Subsample", 1, Parameter("strides", integers)),
    "tensorremap": Method(
        "TensorRemap",
        [ARGS, Parameter("remap_type", integer, 0), Parameter("debugPrefix", text, "")],
        range(1, 2),
    ),
}


class AiGraphcore(Opset):
    domain = GRAPHCORE

    def __init__(self, builder: "Builder") -> None:
        super().__init__(builder, GRAPHCORE_OPSET, METHODS)

    def __str__(self) -> str:
        return f"AiGraphcore{self.version}"

    def _add(self, method: Method, arguments: dict[str, Any]) -> str | list[str] | None:
        if method.operator == "LSTM":
            arguments["output_full_sequence"] = arguments.pop("outputFullSequence")
        if method.operator == "Call":
            graph, name = arguments["callee"]._model.graph, arguments["debugName"]
            for role, given, taken in (
                ("inputs", len(arguments["args"]), len(graph.input) - len(graph.initializer)),
                ("outputs", arguments["num_outputs"], len(graph.output)),
            ):
                require(
                    given == taken,
                    f"For CallOp '{name}', number of {role} ({given}) does not match that of the "
                    f"callee subgraph ({taken})",
                )
        return super()._add(method, arguments)

    def init(self, *values: Any, **keywords: Any) -> str | list[str] | None:
        """init(shape, data_type, init_type[, batch_axis], debugContext="")"""
        is_named_next = len(values) > len(_INIT) and isinstance(values[len(_INIT)], str)
        batch_axis = [] if is_named_next else [Parameter("batch_axis", integer, None)]
        method = Method("Init", [*_INIT, *batch_axis, DEBUG_CONTEXT], range(1))
        return self._add(method, bind("init", method.parameters, values, keywords))

    def multiconv(self, *values: Any, **keywords: Any) -> str | list[str] | None:
        """multiconv(args, dilations=[], inDilations=[], pads=[], outPads=[], strides=[], ...)"""
        arguments = bind("multiconv", _MULTICONV, values, keywords)
        groups: list[list[str]] = arguments["args"]
        for group in groups:
            require(
                len(group) > 1, "Each convolution must have at least two inputs - data and weights"
            )
            require(
                len(group) < 4,
                "Each convolution can have at most three inputs - data, weights, and bias",
            )
        for name in MULTICONV_LISTS:
            arguments[name] = arguments[name] and self._flatten(name, arguments[name], groups)
        arguments["args"] = [name for group in groups for name in [*group, ""][:3]]
        arguments["numConvs"] = arguments["num_outputs"] = len(groups)
        return self._add(Method("MultiConv", _MULTICONV, range(3, MANY), range(1, MANY)), arguments)

    def _flatten(
        self, name: str, lists: Sequence[list[int]], groups: Sequence[Sequence[str]]
    ) -> list[int]:
        require(
            len(lists) == len(groups),
            f"MultiConv: the number of {name} parameter sets ({len(lists)}) does not match the "
            f"number of input sets ({len(groups)})",
        )
        (each, filler), flat = MULTICONV_LISTS[name], []
        for entries, group in zip(lists, groups, strict=True):
            shape = self._builder._shapes.shape(group[0])
            if shape is None and not entries:
                raise NotOfferedError(f"empty {name} for an input whose rank is unknown")
            count = len(entries) // each if shape is None else len(shape) - 2
            self._builder._shapes.check_length(name, entries, count)
            flat += entries or [filler] * each * count
        return flat
