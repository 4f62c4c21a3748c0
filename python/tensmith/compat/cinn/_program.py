"""Variables, instructions and programs.

A Variable is only an id, a type and a shape. A Program knows which tensor of its model each one is,
and takes any that it has not met for an input.
"""

import random
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

import tensmith
from tensmith.compat.cinn import runtime
from tensmith.compat.cinn._names import make_up_id
from tensmith.compat.cinn._passes import check_passes
from tensmith.compat.cinn.common import Target, Type, device_of
from tensmith.compat.cinn.framework import Scope, Tensor
from tensmith.errors import ArgumentError, InputError
from tensmith.tensor import as_dtype


class Variable:
    def __init__(self, id: str = "") -> None:
        self._id = id or make_up_id()
        self._type = "float32"
        self._shape: list[int] = []

    def __str__(self) -> str:
        return self._id

    def __repr__(self) -> str:
        return f"{self._id}: {self._type}{self._shape}"

    def id(self) -> str:
        return self._id

    name = id

    def type(self) -> str:
        return self._type

    def shape(self) -> list[int]:
        return list(self._shape)

    def set_type(self, type: Type | str) -> Self:
        """Only for an input, and before its first use. The same goes for set_shape()."""
        self._type = as_dtype(str(type) if isinstance(type, Type) else type).name
        return self

    def set_shape(self, shape: Iterable[int]) -> Self:
        extents = [int(extent) for extent in shape]
        if any(extent < 0 for extent in extents):
            raise ArgumentError(f"the shape is {extents}, but no extent may be negative")
        self._shape = extents
        return self

    def allocate(self) -> Tensor:
        """Zeros of this type and shape."""
        return Tensor(self._id, np.zeros(self._shape, self._type))


class Placeholder(Variable):
    def __init__(self, type: Type | str, shape: Iterable[int], id: str = "") -> None:
        super().__init__(id)
        self.set_type(type).set_shape(shape)


class Instruction(NamedTuple):
    op_type: str
    inputs: list[Variable]
    outputs: list[Variable]

    def __str__(self) -> str:
        outputs, inputs = (", ".join(map(str, part)) for part in (self.outputs, self.inputs))
        return f"{outputs} = {self.op_type}({inputs})"

    def get_op_type(self) -> str:
        return self.op_type

    def get_inputs(self) -> list[Variable]:
        return list(self.inputs)

    def get_outputs(self) -> list[Variable]:
        return list(self.outputs)


class Program:
    """A list of instructions, and the model that they stand for."""

    def __init__(self) -> None:
        self.builder = tensmith.Builder()
        self._instructions: list[Instruction] = []
        self._inputs: list[Variable] = []
        self._tensors: dict[Variable, tensmith.Tensor] = {}
        self._outputs: set[str] = set()
        self._sessions: dict[str, tensmith.Session] = {}  # Both by device.
        self._seeded_by: dict[str, random.Random] = {}

    # ---- For NetBuilder ----

    def add_input(self, variable: Variable) -> None:
        if variable not in self._inputs:
            self._inputs.append(variable)

    def tensor_of(self, variable: Variable) -> tensmith.Tensor:
        if variable not in self._tensors:
            name = self.builder.input(None, variable.type(), variable.shape())
            self._tensors[variable] = tensmith.Tensor.of(self.builder, name)
            self.add_input(variable)
        tensor = self._tensors[variable]
        if (tensor.dtype.name, tensor.shape) != (variable.type(), variable.shape()):
            raise ArgumentError(f"the type or shape of {variable} was set after it was fixed")
        return tensor

    def append(
        self, op_type: str, inputs: list[Variable], results: Sequence[tensmith.Tensor], id: str
    ) -> list[Variable]:
        outputs = [Variable(id).set_type(x.dtype.name).set_shape(x.shape) for x in results]
        self._tensors.update(zip(outputs, results, strict=True))
        self._instructions.append(Instruction(op_type, inputs, outputs))
        return list(outputs)

    # ---- Questions ----

    def size(self) -> int:
        return len(self._instructions)

    __len__ = size

    def __getitem__(self, index: int) -> Instruction:
        return self._instructions[index]

    def __str__(self) -> str:
        return "\n".join(["Program {", *(f"  {line}" for line in self._instructions), "}"])

    def get_inputs(self) -> list[Variable]:
        return list(self._inputs)

    def results(self) -> list[Variable]:
        """The outputs that no instruction uses."""
        used = {variable for line in self._instructions for variable in line.inputs}
        return [x for line in self._instructions for x in line.outputs if x not in used]

    def _needs(self, fetched: Iterable[Variable]) -> set[Variable]:
        needed = set(fetched)
        for line in reversed(self._instructions):
            if needed.intersection(line.outputs):
                needed.update(line.inputs)
        return needed

    def _find(self, wanted: Variable | str) -> Variable:
        known = self._inputs + [x for line in self._instructions for x in line.outputs]
        found = [x for x in known if x is wanted] or [x for x in known if x.id() == wanted]
        if not found:
            raise ArgumentError(f'the program has no variable "{wanted}"')
        return found[-1]

    # ---- Running ----

    def check(self, target: Target, passes: Iterable[str]) -> None:
        """Raise what a run would, for a pass that is unknown or a GPU that cannot be used."""
        check_passes(passes)
        if target.arch is Target.Arch.NVGPU:
            self._session_for(target)

    def _name(self, variable: Variable) -> str:
        return self.tensor_of(variable).name_in(self.builder)

    def _zeros(self) -> dict[str, NDArray[Any]]:
        return {self._name(variable): variable.allocate().elements for variable in self._inputs}

    def _session_for(self, target: Target) -> tensmith.Session:
        device = device_of(target)
        if device not in self._sessions:
            self._sessions[device] = tensmith.Session(self.builder.finish(), device=device)
        return self._sessions[device]

    def _seeded_session(self, target: Target) -> tensmith.Session:
        session, seeds = self._session_for(target), runtime.session_seeds()
        if self._seeded_by.get(device_of(target)) is not seeds:
            self._seeded_by[device_of(target)] = seeds
            session.set_seed(seeds.getrandbits(64))
        return session

    def build_and_get_output(
        self,
        target: Target,
        feed_list: Sequence[Variable],
        feed_datas: Sequence[ArrayLike],
        fetch_list: Sequence[Variable],
        passes: Sequence[str] = (),
        scope: Scope | None = None,
    ) -> list[Tensor]:
        """Run once, and give a tensor for each fetched variable."""
        self.check(target, passes)
        if len(feed_list) != len(feed_datas):
            raise InputError(f"{len(feed_list)} variables are fed {len(feed_datas)} arrays")
        scope = scope or Scope()
        fetched = [self._find(variable) for variable in fetch_list]
        feeds = dict(zip(map(self._find, feed_list), feed_datas, strict=True))
        inputs = self._zeros() | self._read_feeds(feeds, self._needs(fetched), scope)
        names = [self._name(variable) for variable in fetched]
        outputs = self._seeded_session(target).run(inputs, list(dict.fromkeys(names)))
        tensors = [Tensor(x.id(), outputs[name]) for x, name in zip(fetched, names, strict=True)]
        for tensor in tensors:
            scope.tensors.setdefault(tensor.name, tensor).elements = tensor.elements
        return tensors

    def _read_feeds(
        self, feeds: dict[Variable, ArrayLike], needed: set[Variable], scope: Scope
    ) -> dict[str, NDArray[Any]]:
        if computed := [variable for variable in feeds if variable not in self._inputs]:
            raise InputError(f'"{computed[0]}" is fed, but it is computed by the program')
        arrays = {}
        for variable in self._inputs:
            tensor = variable.allocate()
            if variable in feeds:
                tensor.from_numpy(feeds[variable])
                scope.tensors.setdefault(tensor.name, tensor).elements = tensor.elements
            elif variable not in needed:
                continue
            elif tensor.name in scope.tensors:
                tensor.from_numpy(scope.tensors[tensor.name].elements)
            else:
                raise InputError(f'the input "{variable}" is not fed')
            arrays[self._name(variable)] = tensor.elements
        return arrays

    def apply_pass(
        self, fetch_ids: Iterable[str], target: Target, passes: Sequence[str] = ()
    ) -> int:
        """Give the number of kernels that tensmith makes for all that this has been asked to fetch.

        Instructions that `fetch_ids` do not need are dropped if a pass for that is named, or by
        default. All other rewriting happens inside the library, and does not show here.
        """
        self.check(target, passes)
        fetched = [self._find(id) for id in fetch_ids] or self.results()
        if not passes or {"DeadCodeEliminate", "DCE"}.intersection(passes):
            needed = self._needs(fetched)
            self._instructions = [x for x in self._instructions if needed.intersection(x.outputs)]
        inputs = self._zeros()
        for name in {self._name(variable) for variable in fetched} - self._outputs:
            self.builder.output(name)
            self._outputs.add(name)
        session = tensmith.Session(self.builder.finish(), device=device_of(target))
        return len(session.profile(inputs)["kernels"])
