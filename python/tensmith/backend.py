"""tensmith as an ONNX backend, the interface that onnx's conformance tests drive.

>>> outputs = tensmith.backend.prepare(model).run([x])

This is the only module that needs the onnx package, and `import tensmith` does not import it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx.backend.base
import onnx.defs
import onnx.helper

from tensmith.device import has_device
from tensmith.errors import InputError, UnsupportedError
from tensmith.session import Session


def _by_name(inputs: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) > len(names):
        raise InputError(f"{len(values)} inputs were given, but there are only {len(names)}")
    return dict(zip(names, values, strict=False))


class PreparedModel(onnx.backend.base.BackendRep):
    """A session whose inputs and outputs go by position."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._inputs = [info.name for info in session.inputs + session.optional_inputs]
        self._outputs = [info.name for info in session.outputs]
        self._results = onnx.backend.base.namedtupledict("Outputs", self._outputs)

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the model's order, a mapping by name, or the only input.

        The result can be indexed by position or by name.
        """
        results = self.session.run(_by_name(inputs, self._inputs))
        return self._results(*(results[name] for name in self._outputs))


class Backend(onnx.backend.base.Backend):
    """Keywords other than `device` and `opset_version` are those of tensmith.Session."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """ "CPU", or "CUDA" or "OPENCL" if there is one, each perhaps with an index."""
        return device.partition(":")[0] == "CPU" or has_device(device.lower())

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise UnsupportedError(f'there is no device "{device}"; `tensmith devices` lists them')
        chosen = "cpu" if device.startswith("CPU") else device.lower()
        return PreparedModel(Session(model, device=chosen, **options))

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **options).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: object = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """`opset_version` is that of the node's domain, and by default the newest."""
        newest = {
            "": onnx.defs.onnx_opset_version(),
            "ai.onnx.ml": onnx.defs.onnx_ml_opset_version(),
        }
        version = options.pop("opset_version", newest.get(node.domain, 1))
        feeds = _by_name(inputs, [name for name in node.input if name])
        declare = onnx.helper.make_empty_tensor_value_info
        outputs = [declare(name) for name in node.output if name]
        graph = onnx.helper.make_graph([node], "node", [declare(name) for name in feeds], outputs)
        opset = onnx.helper.make_opsetid(node.domain, version)
        model = onnx.helper.make_model(graph, opset_imports=[opset])
        return cls.run_model(model, feeds, device, **options)


# onnx's test runner takes a module in place of the class.
is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
