"""IOBinding: a run's inputs and outputs, given beforehand and perhaps as the caller's memory."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from tensmith.compat.onnxruntime._values import MisuseError, OrtValue, array_at, require_cpu, unwrap

if TYPE_CHECKING:
    from tensmith.compat.onnxruntime._session import InferenceSession


class IOBinding:
    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        ports = session.get_inputs() + session.get_overridable_initializers()
        self._input_names = {port.name for port in ports}
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue] = {}
        self._buffers: dict[str, Any] = {}  # Of the outputs whose memory the caller gave.

    def bind_cpu_input(self, name: str, arr_on_cpu: object) -> None:
        if name not in self._input_names:
            raise MisuseError(f'the model has no input "{name}"')
        self._inputs[name] = unwrap(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue
        self._buffers.pop(name, None)
        if ortvalue.is_tensor():
            self._buffers[name] = ortvalue.numpy()

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_cpu(device_type)
        if buffer_ptr is None:
            self.bind_ortvalue_output(name, OrtValue(None))
        elif element_type is None or shape is None:
            raise ValueError("a buffer needs its element_type and its shape")
        else:
            self.bind_ortvalue_output(name, OrtValue(array_at(buffer_ptr, element_type, shape)))

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        return [*self._outputs.values()]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [copy.deepcopy(unwrap(value)) for value in self._outputs.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._buffers.clear()

    def synchronize_inputs(self) -> None:
        """A run has finished with its memory when it returns."""

    synchronize_outputs = synchronize_inputs

    def _store(self, results: Sequence[Any]) -> None:
        """As in ONNX Runtime, the value that one run made for an output receives the next's."""
        for name, result in zip([*self._outputs], results, strict=True):
            if name in self._buffers:
                continue
            old = unwrap(self._outputs[name])
            are_tensors = isinstance(old, np.ndarray) and isinstance(result, np.ndarray)
            if are_tensors and (old.dtype, old.shape) == (result.dtype, result.shape):
                old[...] = result
            else:
                self._outputs[name] = OrtValue(result)
