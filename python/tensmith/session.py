"""Runs a model."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tensmith import _core
from tensmith.errors import ArgumentError
from tensmith.model import Model, ModelSource, as_model

Device: TypeAlias = str  # "cpu", "cuda" or "opencl"; or one of several GPUs, such as "cuda:1".
# These three are in the order of their enumerations in tensmith.h.
Compile: TypeAlias = Literal["auto", "always", "never"]
Kind: TypeAlias = Literal["tensor", "sequence", "map", "sequence of maps"]
Engine: TypeAlias = Literal["optimized", "unoptimized", "reference"]


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> object: ...


TensorLike: TypeAlias = ArrayLike | SupportsDLPack
InputLike: TypeAlias = "TensorLike | Sequence[TensorLike] | Mapping[Any, Any] | None"


class TensorInfo(NamedTuple):
    """What a model declares about an input or an output. None stands for what it leaves open.

    An extent that is chosen at run time is its symbol, such as "batch", or None if it has none.
    """

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None


class ContainerInfo(TensorInfo):
    """An input or an output that is no plain tensor.

    Its dtype and shape are those of a sequence's items, a map's values or an optional's tensor.
    """

    kind: Kind
    key_dtype: np.dtype[Any] | None
    is_optional: bool

    def __repr__(self) -> str:
        more = "".join(f", {name}={value!r}" for name, value in vars(self).items())
        return f"{super().__repr__()[:-1]}{more})"


def _to_info(fields: tuple[Any, ...]) -> TensorInfo:
    if len(fields) == len(TensorInfo._fields):
        return TensorInfo(*fields)
    *tensor, kind, key_dtype, is_optional = fields
    info = ContainerInfo(*tensor)
    info.kind, info.key_dtype, info.is_optional = get_args(Kind)[kind], key_dtype, is_optional
    return info


class Statistics(NamedTuple):
    """A session's counters. `plans_cached` and `constant_bytes` are what it holds now."""

    plans_built: int
    plans_cached: int
    weights_packed: int
    constant_bytes: int
    planning_seconds: float
    loops_compiled: int
    compiler_starts: int
    disk_cache_hits: int
    host_fallbacks: int = 0


def operators() -> dict[str, int]:
    """The first opset in which each operator runs, by "Name" or "domain:Name"."""
    first = dict(sorted(_core.operators(), reverse=True))
    return dict(sorted(first.items()))


def instruction_sets() -> list[str]:
    """The instruction sets whose kernels this CPU can run, from the plainest to the best."""
    return [name for name, available in _core.instruction_sets() if available]


class Variables(Mapping[str, NDArray[Any]]):
    """A session's state, by name. Reading copies a value out, and assigning copies one in."""

    def __init__(self, handle: _core.Session, names: Sequence[str]) -> None:
        self._handle = handle
        self._dtypes: dict[str, np.dtype[Any] | None] = dict.fromkeys(names)  # Found on first use.

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._dtypes:
            raise KeyError(name)
        return self._handle.get_variable(name)

    def __setitem__(self, name: str, value: TensorLike) -> None:
        dtype = self._dtypes[name]
        if dtype is None:
            dtype = self._dtypes[name] = self[name].dtype
        self._handle.set_variable(name, value, dtype)

    def __contains__(self, name: object) -> bool:
        return name in self._dtypes

    def __iter__(self) -> Iterator[str]:
        return iter(self._dtypes)

    def __len__(self) -> int:
        return len(self._dtypes)


class Session:
    """A model that is ready to run. Any number of threads may share one.

    It pickles, with its model, its options, its seed and the present values of its variables.

    Args:
        model: A path, a serialised model, an onnx.ModelProto or a Model.
        threads: By default, as many as the affinity mask and the cgroup's quota allow.
        device: "cpu", "cuda" or "opencl", or one of devices(), such as "cuda:1".
        compile: When fused loops are compiled to machine code instead of being interpreted:
            "auto" does so in the background once they are hot, and "always" before they first run.
        instruction_set: One of instruction_sets(); by default the best.
        engine: The slower engines exist to check the first.
        plan_cache_capacity: How many plans are kept, one for each set of input shapes.
        variables: The initializers that become state, each with the tensor that replaces it
            after every successful run, or None.
        seed: As for set_seed().
        memory_limit: The most bytes that the session holds at once, apart from its model and the
            outputs that it has returned. By default, what the machine or the cgroup has.

    Raises FileError, ModelError, ArgumentError, or one UnsupportedError that lists every
    unsupported operator.
    """

    def __init__(
        self,
        model: "ModelSource | Model",
        threads: int | None = None,
        device: Device = "cpu",
        compile: Compile = "auto",
        *,
        instruction_set: str | None = None,
        engine: Engine = "optimized",
        plan_cache_capacity: int | None = None,
        variables: Mapping[str, str | None] | None = None,
        seed: int = 0,
        memory_limit: int | None = None,
    ) -> None:
        known_sets = [None, *(name for name, _ in _core.instruction_sets())]
        updates = dict(variables or {})
        self.model = as_model(model)
        self._handle = _core.Session(
            self.model._handle,
            threads=_count("threads", threads),
            plan_cache_capacity=_count("plan_cache_capacity", plan_cache_capacity),
            compile=_choice("compile", compile, get_args(Compile)),
            isa=_choice("instruction_set", instruction_set, known_sets),
            engine=_choice("engine", engine, get_args(Engine)),
            variables=tuple(updates.items()),
            memory_limit=_count("memory_limit", memory_limit, bits=63),
            device=_device(device),
        )
        self.device = device
        self._variables = Variables(self._handle, list(updates))
        self._options: dict[str, Any] = {
            "threads": threads,
            "device": device,
            "compile": compile,
            "instruction_set": instruction_set,
            "engine": engine,
            "plan_cache_capacity": plan_cache_capacity,
            "variables": updates,
            "memory_limit": memory_limit,
        }
        self.set_seed(seed)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_handle": None, "_variables": dict(self._variables)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        Session.__init__(self, self.model, **self._options)
        for name, value in state["_variables"].items():
            self._variables[name] = value

    def run(
        self,
        inputs: Mapping[str, InputLike],
        outputs: Sequence[str] | None = None,
        *,
        out: Mapping[str, NDArray[Any]] | None = None,
    ) -> dict[str, Any]:
        """Compute `outputs`: any of the model's named tensors, and by default its own outputs.

        A tensor is an array, a sequence a list, a map a dict, and an empty optional None.

        An output that has an array in `out` is written there. That array may be one of the inputs,
        which is then updated in place.

        Raises InputError, UnsupportedError or OutOfMemoryError. A run that fails changes no input
        and no variable.
        """
        return self._handle.run(inputs, outputs, out)

    def cancel(self) -> None:
        """Make the runs now in progress raise CancelledError at their next iteration of a loop."""
        self._handle.cancel()

    def compile(self) -> None:
        """Compile the loops of all plans made so far, hot or not, unless `compile` is "never".

        Raises UnsupportedError or FileError if that fails, and the loops then stay interpreted.
        """
        self._handle.compile()

    def set_seed(self, seed: int) -> None:
        """Start the random nodes' draws again. Each run after this draws afresh, and the same seed
        gives the same series of runs. A node's own seed attribute takes the place of this one.
        """
        self._handle.set_seed(_seed(seed))
        self._options["seed"] = seed

    def profile(self, inputs: Mapping[str, InputLike], runs: int = 1) -> dict[str, Any]:
        """The plan for `inputs`, with each kernel's mean time over `runs`. Updates no variable."""
        return self._handle.profile(inputs, _count("runs", runs))

    @property
    def inputs(self) -> list[TensorInfo]:
        """The inputs that a run must be given."""
        return [_to_info(info) for info in self._handle.inputs()]

    @property
    def optional_inputs(self) -> list[TensorInfo]:
        """The inputs that take their initializer's value unless a run is given them."""
        return [_to_info(info) for info in self._handle.optional_inputs()]

    @property
    def outputs(self) -> list[TensorInfo]:
        """The model's outputs."""
        return [_to_info(info) for info in self._handle.outputs()]

    @property
    def variables(self) -> Variables:
        """The state that was declared when the session was opened."""
        return self._variables

    @property
    def statistics(self) -> Statistics:
        """How much planning, packing and compiling the session has done."""
        return Statistics(*self._handle.statistics())


def _choice(parameter: str, value: object, choices: Sequence[object]) -> int:
    if value not in choices:
        accepted = ", ".join(map(repr, choices))
        raise ArgumentError(f"{parameter} is {value!r}; it must be one of {accepted}")
    return choices.index(value)


def _device(value: object) -> str:
    """The library checks the text."""
    if not isinstance(value, str) or not value.isprintable():
        raise ArgumentError(f'device is {value!r}; it must be "cpu", "cuda" or "opencl"')
    return value


def _seed(value: object) -> int:
    if not isinstance(value, Integral) or not 0 <= int(value) < 2**64:
        raise ArgumentError(f"seed is {value!r}; it must be an integer from 0 to 2**64 - 1")
    return int(value)


def _count(parameter: str, value: object, bits: int = 31) -> int:
    """A positive C integer, or the 0 by which the library knows to use its default."""
    if value is None:
        return 0
    if not isinstance(value, Integral) or not 0 < int(value) < 2**bits:
        raise ArgumentError(f"{parameter} is {value!r}; it must be from 1 to {2**bits - 1}")
    return int(value)
