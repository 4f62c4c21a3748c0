"""How a program's arrays reach a session. Only their types and element counts matter."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from tensmith.compat.popart._errors import popart_runtime_error, require, require_type
from tensmith.compat.popart._graph import Value
from tensmith.compat.popart._types import Array, TensorInfo


def _flat(role: str, name: str, array: Any, *, is_written: bool) -> Array:
    """A view, so that the caller's later changes are seen, and results land in its memory."""
    if is_written:
        require_type(f"the {role} '{name}'", array, np.ndarray)
    view: Array = np.asarray(array)
    require(
        view.flags.c_contiguous,
        f"The {role} '{name}' is not c-contiguous; use np.ascontiguousarray()",
    )
    return view.reshape(-1)


def _require_count(role: str, name: str, array: Array, count: int) -> None:
    if array.size != count:
        raise popart_runtime_error(
            f"Unexpected number of {role} elements for Tensor {name}. Expected {count}, but "
            f"received {array.size}."
        )


def shaped_like(role: str, name: str, array: Array, example: Array | Value) -> Array:
    if array.dtype != example.dtype:
        raise popart_runtime_error(
            f"Type discrepancy for the {role} '{name}': the model has "
            f"{TensorInfo(example.dtype, []).data_type()}, but the array is {array.dtype}"
        )
    _require_count(role, name, array, example.size)
    return array.reshape(example.shape)


def _as_input(name: str, array: Array, stream: Value) -> Array:
    if array.dtype == np.int64 and stream.dtype == np.int32:
        array = array.astype(np.int32)
    return shaped_like("input", name, array, stream)


def fill(role: str, name: str, target: Array, source: Array) -> None:
    require(target.flags.writeable, f"The {role} '{name}' is read-only", popart_runtime_error)
    shaped_like(role, name, target, source)[...] = source


class IStepIO:
    """A session takes and gives one micro-batch of one replica at a time, in order."""

    def __init__(self) -> None:
        self._asserts = True

    def enableRuntimeAsserts(self, enable: bool) -> None:
        self._asserts = bool(enable)

    def _check_counts(
        self, inputs: Mapping[str, int], outputs: Mapping[str, int], known: Collection[str]
    ) -> None:
        """Called before a session's first step, with the elements that a step takes and gives."""

    def _rewind(self) -> None:
        """Called when a step has failed."""

    def _take(self, name: str, stream: Value) -> Array:
        raise NotImplementedError

    def _give(self, name: str, result: Array) -> None:
        raise NotImplementedError


class _Ring:
    """Hands out the successive parts of arrays, and starts again at the end of each."""

    def __init__(self, role: str, arrays: Mapping[str, Any], *, is_written: bool) -> None:
        require_type(f"the {role}s", arrays, Mapping)
        self.role, self.offsets = role, dict[str, int]()
        self.arrays = {
            name: _flat(role, name, array, is_written=is_written) for name, array in arrays.items()
        }

    def whole(self, name: str) -> Array:
        if name not in self.arrays:
            raise popart_runtime_error(f"No tensor {name} provided in PyStepIO's {self.role}s")
        return self.arrays[name]

    def next(self, name: str, count: int) -> Array:
        array, start = self.whole(name), self.offsets.get(name, 0)
        self.offsets[name] = 0 if start + count >= array.size else start + count
        return array[start : start + count]


class PyStepIO(IStepIO):
    def __init__(self, inputs: Mapping[str, Any], outputs: Mapping[str, Array]) -> None:
        super().__init__()
        self._inputs = _Ring("input", inputs, is_written=False)
        self._outputs = _Ring("output", outputs, is_written=True)

    def _check_counts(
        self, inputs: Mapping[str, int], outputs: Mapping[str, int], known: Collection[str]
    ) -> None:
        if not self._asserts:
            return
        for name in self._inputs.arrays:
            require(name in known, f"Tensor {name} is no input of the model", popart_runtime_error)
        for ring, counts in (self._inputs, inputs), (self._outputs, outputs):
            for name, count in counts.items():
                _require_count(ring.role, name, ring.whole(name), count)

    def _rewind(self) -> None:
        self._inputs.offsets.clear()
        self._outputs.offsets.clear()

    def _take(self, name: str, stream: Value) -> Array:
        return _as_input(name, self._inputs.next(name, stream.size), stream)

    def _give(self, name: str, result: Array) -> None:
        fill("output", name, self._outputs.next(name, result.size), result)


class PyStepIOCallback(IStepIO):
    def __init__(
        self,
        input_callback: Callable[[str, bool], Any],
        input_complete_callback: Callable[[str], object],
        output_callback: Callable[[str], Array],
        output_complete_callback: Callable[[str], object],
    ) -> None:
        super().__init__()
        self._input, self._input_complete = input_callback, input_complete_callback
        self._output, self._output_complete = output_callback, output_complete_callback

    def _take(self, name: str, stream: Value) -> Array:
        given = self._input(name, False)
        require(given is not None, f"The callback gave no data for '{name}'", popart_runtime_error)
        # Once it has heard that the input is complete, the program may reuse its array.
        array = _as_input(name, _flat("input", name, given, is_written=False), stream).copy()
        self._input_complete(name)
        return array

    def _give(self, name: str, result: Array) -> None:
        fill("output", name, _flat("output", name, self._output(name), is_written=True), result)
        self._output_complete(name)


class PyWeightsIO:
    def __init__(self, weights: Mapping[str, Array]) -> None:
        self._arrays = _Ring("weight", weights, is_written=True).arrays
