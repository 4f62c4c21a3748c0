"""Adds a loss to a model, by running the user's function on recording Tensors.

The function may read entries of the batch that the model does not take, such as labels. A recording
holds for one type and rank of each of those: its signature.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tensmith._convert import is_float, to_array
from tensmith.builder import Builder
from tensmith.errors import ArgumentError, InputError
from tensmith.model import Model
from tensmith.recording import Recording, has_tensor
from tensmith.session import Session
from tensmith.tensor import Tensor
from tensmith.tensor.autograd import GradMode

Tensors: TypeAlias = Mapping[str, Tensor]
Loss: TypeAlias = Callable[[Tensors, Tensors], Tensor]
Head: TypeAlias = "Callable[[Tensors, Tensors], Tensor | Tensors]"
Entry: TypeAlias = tuple[str, int]  # The name of a dtype, and a rank.
Signature: TypeAlias = dict[str, Entry]

_FLOAT_MOD_OPSET = 28


@dataclass
class Objective:
    """A model with a loss."""

    model: Model
    loss: str
    signature: Signature = field(default_factory=dict)
    feeds: dict[str, str] | None = None  # Each input's key in a batch, unless they are the same.
    tensors: dict[str, Tensor] = field(default_factory=dict)  # That the function brought.
    constants: tuple[str, ...] = ()  # The initializers that it added, other than its weights.
    updates: dict[str, str] = field(default_factory=dict)  # Of its statistics.
    inference_loss: str | None = None  # With its Layers in inference mode, if that can be had.

    def fits(self, batch: Mapping[str, Any]) -> bool:
        return all(
            key in batch and describe(batch, key) == entry for key, entry in self.signature.items()
        )

    def fits_but_for_types(self, batch: Mapping[str, Any]) -> bool:
        return all(
            key in batch and describe(batch, key)[1] == rank
            for key, (_, rank) in self.signature.items()
        )


def describe(batch: Mapping[str, Any], key: str) -> Entry:
    value = batch[key]
    array = to_array(value._value if isinstance(value, Tensor) else value, None, key)
    return array.dtype.name, array.ndim


class Described(Mapping[str, Entry]):
    """A real batch's entries. Those that are never read need not be arrays."""

    def __init__(self, batch: Mapping[str, Any]) -> None:
        self._batch = batch

    def __getitem__(self, key: str) -> Entry:
        return describe(self._batch, key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._batch)

    def __len__(self) -> int:
        return len(self._batch)


class Guessed(Mapping[str, Entry]):
    """Stands for a batch before there is one. Every key has the same entry."""

    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self.was_used = False

    def __getitem__(self, key: str) -> Entry:
        self.was_used = True
        return self._entry

    def __iter__(self) -> Iterator[str]:
        self.was_used = True
        raise InputError("the batch's keys are not known before the first step")

    def __len__(self) -> int:
        return len(list(iter(self)))


def guesses(plain: Session) -> list[Guessed]:
    """The usual labels: a class for each sample or each position, or a target like the output."""
    first = plain.outputs[0] if plain.outputs else None
    rank = len(first.shape) if first and first.shape is not None else 2
    dtype = first.dtype.name if first and first.dtype else "float32"
    entries = [("int64", 1), (dtype, rank), ("int64", max(rank - 1, 0)), (dtype, 1)]
    return [Guessed(entry) for entry in dict.fromkeys(entries)]


class _Outputs(Tensors):
    """The model's outputs. Any other tensor of it, a weight included, may be asked for too."""

    def __init__(self, recording: Recording, plain: Session) -> None:
        self._recording = recording
        self._names = [output.name for output in plain.outputs]

    def __getitem__(self, name: str) -> Tensor:
        if not has_tensor(self._recording.builder, name):
            raise _MissingError(f"the model has no tensor {name!r}; its outputs are {self._names}")
        return self._recording.tensor(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class _Batch(Tensors):
    """An entry that the model does not take becomes an input when it is first read."""

    def __init__(self, recording: Recording, plain: Session, entries: Mapping[str, Entry]) -> None:
        self.recording, self._entries = recording, entries
        self.names = {info.name: info.name for info in plain.inputs + plain.optional_inputs}
        self._required = [info.name for info in plain.inputs]
        self.signature: Signature = {}

    def __getitem__(self, key: str) -> Tensor:
        if key not in self.names:
            if key not in self._entries:
                raise _MissingError(f"the batch has no {key!r}; it has {list(self)}")
            builder = self.recording.builder
            dtype, rank = self.signature[key] = self._entries[key]
            self.names[key] = builder.input(_free_name(builder, key), dtype, [None] * rank)
        return self.recording.tensor(self.names[key])

    def __contains__(self, key: object) -> bool:
        return key in list(self)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._required, *self._entries]))

    def __len__(self) -> int:
        return len(list(iter(self)))


class _MissingError(InputError, KeyError):
    __str__ = InputError.__str__  # KeyError would quote the message.


def _free_name(builder: Builder, name: str) -> str:
    while has_tensor(builder, name):
        name += "_"
    return name


class _InferenceRecording(Recording):
    """Keeps the names that the trainer knows, and gives none of them to another Tensor."""

    infers = True

    def __init__(self, builder: Builder, known: Tensors) -> None:
        super().__init__(builder)
        self._names = {id(tensor): name for name, tensor in known.items()}

    def capture(self, tensor: Tensor) -> str:
        name = self._names.get(id(tensor)) or f"head.constant_{len(self.captured)}"
        return self.builder.initializer(tensor.numpy(), _free_name(self.builder, name))

    def _add(
        self, operator: str, count: int, inputs: list[str | None], attributes: Mapping[str, Any]
    ) -> Sequence[str]:
        """tensmith takes a floored Mod of floats in any opset, but other runtimes do not."""
        if operator == "Mod" and not attributes.get("fmod") and inputs[0]:
            dtype = self.builder.info(inputs[0]).dtype
            if dtype is not None and is_float(dtype):
                self.builder.opset = max(self.builder.opset, _FLOAT_MOD_OPSET)
        return super()._add(operator, count, inputs, attributes)

    def detach(self, tensor: Tensor) -> Tensor:
        """Nothing is differentiated, and ONNX has no StopGradient."""
        return Tensor._wrap(self.lift(tensor)._value)


class _Rerecording(_InferenceRecording):
    """Goes on in the builder of `first`, which has the Tensors that that one captured."""

    def __init__(self, first: Recording) -> None:
        super().__init__(first.builder, first.captured)
        self._labels = first._labels
        self.has_new_weights = False

    def capture(self, tensor: Tensor) -> str:
        if id(tensor) in self._names:
            return self._names[id(tensor)]
        self.has_new_weights |= not tensor.stop_gradient
        return super().capture(tensor)


def _add_loss(recording: Recording, plain: Session, loss: Loss, batch: _Batch) -> str:
    builder, batch.recording = recording.builder, recording
    with recording, GradMode(True):
        result: object = loss(_Outputs(recording, plain), batch)
        if not isinstance(result, Tensor):
            raise ArgumentError(
                f"the loss function must give a Tensor, not {type(result).__name__}"
            )
        name = builder.node(
            "Identity", recording.name_of(result), outputs=_free_name(builder, "loss")
        )
    _, dtype, shape = builder.info(name)
    if any(extent not in (1, None) for extent in shape or ()):
        raise ArgumentError(
            f"the loss is {dtype}{list(shape or ())}, but it must be a float scalar; "
            "take its mean or its sum"
        )
    return name


def record_loss(plain: Session, loss: Loss, entries: Mapping[str, Entry]) -> Objective:
    """The model of the session `plain`, with `loss`: twice, if inference may differ."""
    recording = Recording(Builder.extending(plain.model))
    batch = _Batch(recording, plain, entries)
    name = _add_loss(recording, plain, loss, batch)
    inference_name: str | None = name
    if recording.is_random or recording.updates:
        second = _Rerecording(recording)
        inference_name = _add_loss(second, plain, loss, batch)
        if second.has_new_weights:
            inference_name = None
    model, own = recording.builder.finish(), plain.model.initializers
    weights = {key for key, tensor in recording.captured.items() if not tensor.stop_gradient}
    return Objective(
        model,
        name,
        batch.signature,
        {name: key for key, name in batch.names.items()},
        recording.captured,
        tuple(key for key in model.initializers if key not in own and key not in weights),
        recording.updates,
        inference_name,
    )


def record_head(plain: Session, head: Head, known: Tensors) -> tuple[Model, list[str]]:
    """The model of the session `plain`, with the results of `head` as its outputs; and the names
    that those should have, which the model's own tensors may have taken."""
    builder = Builder.extending(plain.model)
    builder.clear_outputs()
    with _InferenceRecording(builder, known) as recording:
        results = head(_Outputs(recording, plain), _Batch(recording, plain, {}))
        named = (
            results if isinstance(results, Mapping) else {_free_name(builder, "output"): results}
        )
        for name, tensor in named.items():
            source = recording.name_of(tensor)
            if source != name:
                source = builder.node("Identity", source, outputs=_free_name(builder, name))
            builder.output(source)
    if recording.is_random:
        raise ArgumentError("the head draws random numbers, other than for dropout")
    return builder.finish(), list(named)


def with_outputs_named(model: Model, names: list[str]) -> Model:
    """If any name has to change, all but the inputs' get a prefix, which makes room for it."""
    ports = Session(model)
    if [output.name for output in ports.outputs] == names:
        return model
    builder = Builder(Builder.extending(model).opset)
    inputs = {x.name: builder.input(x.name, x.dtype, x.shape) for x in ports.inputs}
    results = builder.inline(model, inputs)
    for name, output in zip(names, ports.outputs, strict=True):
        builder.node("Identity", results[output.name], outputs=name)
        builder.output(name, output.dtype, output.shape)
    return builder.finish()
