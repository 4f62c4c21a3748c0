"""The library's trainer for one objective, kept in step with the Python objects around it."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from numbers import Real
from typing import Any, TypeAlias

from numpy.typing import NDArray

from tensmith import _core
from tensmith.errors import ArgumentError
from tensmith.model import Model
from tensmith.optim.optimizer import Group, Optimizer
from tensmith.tensor import Tensor
from tensmith.trainer.checkpoint import Checkpoint
from tensmith.trainer.objective import Objective

Selection: TypeAlias = "Sequence[str | Tensor]"  # Names, patterns and the loss function's weights.

SAMPLES = "@samples"  # The entry of a batch that says how much it counts among the ranks'.


class Role(IntEnum):
    """tsm_state_role."""

    WEIGHT = 0
    STATISTIC = 1
    OPTIMIZER = 2
    PROGRESS = 3


class _FetchedState(Mapping[str, NDArray[Any]]):
    """Views of state on a device. Looking one up copies it from there, if it has changed."""

    def __init__(self, handle: _core.Trainer, views: Mapping[str, NDArray[Any]]) -> None:
        self._handle = handle
        self._rows = {name: (index, views[name]) for index, name in enumerate(views)}

    def __getitem__(self, name: str) -> NDArray[Any]:
        index, view = self._rows[name]
        self._handle.fetch_state(index)
        return view

    def __contains__(self, name: object) -> bool:
        return name in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)


class Engine:
    """A _core.Trainer. `state` has read-only views of all that its steps change."""

    def __init__(
        self,
        objective: Objective,
        optimizer: Optimizer,
        trainable: "Selection | None",
        clippings: Sequence[tuple[Selection, float]],
        options: Mapping[str, Any],
    ) -> None:
        self.objective, self._optimizer = objective, optimizer
        if trainable is None:  # The function's own scalars were made to be trained.
            own = objective.tensors.values()
            trainable = ["*", *(x for x in own if x.ndim == 0 and not x.stop_gradient)]
        groups = optimizer.param_groups
        self.handle = _core.Trainer(
            objective.model._handle,
            objective.loss,
            optimizers=tuple((self._names(x["params"]), optimizer.settings(x)) for x in groups),
            trainable=self._names(trainable),
            frozen=objective.constants,
            clippings=tuple((self._names(members), norm) for members, norm in clippings),
            variables=tuple(objective.updates.items()),
            **options,
        )
        self._sent = _copied(groups)
        rows = self.handle.state()
        self._views = {name: view for name, _, view in rows}  # Only for their types.
        self.state: Mapping[str, NDArray[Any]] = (
            self._views if options["device"] == "cpu" else _FetchedState(self.handle, self._views)
        )
        self.roles = {name: Role(role) for name, role, _ in rows}
        self._shared = {name: x for name, x in objective.tensors.items() if name in self.state}
        self._published = {name: tensor._value for name, tensor in self._shared.items()}

    def _names(self, selection: Iterable[str | Tensor]) -> tuple[str, ...]:
        """Tensors that the loss does not use, or that want no gradient, are passed over."""
        items = list(selection)
        known = {id(x): name for name, x in self.objective.tensors.items() if not x.stop_gradient}
        names = [item if isinstance(item, str) else known.get(id(item)) for item in items]
        if items and not any(name is not None for name in names):
            raise ArgumentError("the loss function uses none of the Tensors that are to be trained")
        return tuple(name for name in names if name is not None)

    def feed(self, batch: Mapping[str, Any]) -> Mapping[str, Any]:
        """The inputs. A loss function's batch may have entries that nothing reads."""
        feeds = self.objective.feeds
        if feeds is None:
            return (
                {key: batch[key] for key in batch if key != SAMPLES} if SAMPLES in batch else batch
            )
        return {name: batch[key] for name, key in feeds.items() if key in batch}

    def step(
        self, batch: Mapping[str, Any], outputs: Sequence[str]
    ) -> tuple[float, dict[str, Any]]:
        if self._optimizer.param_groups != self._sent:
            self.send_settings()
        inputs = self.feed(batch)
        if SAMPLES in batch:
            inputs = {**inputs, SAMPLES: batch[SAMPLES]}
        if not self._shared:
            return self.handle.step(inputs, outputs, None)
        self.collect()
        results = self.handle.step(inputs, outputs, None)
        self._publish()
        return results

    def synchronize(self) -> None:
        self.collect()
        self.handle.synchronize()
        self._publish()

    def loss(self, batch: Mapping[str, Any]) -> float:
        if (name := self.objective.inference_loss) is None:
            raise ArgumentError(
                "the loss function makes new parameters at each call, so it cannot be recorded "
                "for inference too; make its Layers outside it"
            )
        self.collect()
        return float(self.handle.run(self.feed(batch), [name], None)[name].item())

    def send_settings(self) -> None:
        groups = self._optimizer.param_groups
        if len(groups) != len(self._sent):
            raise ArgumentError("a Trainer's optimizer must keep the groups that it started with")
        for index, group in enumerate(groups):
            self.handle.set_optimizer(index, self._optimizer.settings(group))
        self._sent = _copied(groups)

    def collect(self) -> None:
        """Take over what has been assigned to the loss function's Tensors since the last step."""
        for name, tensor in self._shared.items():
            if tensor._value is not self._published[name]:
                self.handle.set_state(((name, tensor._value, self._views[name].dtype),))
                self._published[name] = tensor._value

    def _publish(self) -> None:
        """A Tensor's elements never change, so it gets a copy."""
        for name, tensor in self._shared.items():
            tensor._value = self._published[name] = self.state[name].copy()

    def set_state(self, values: Mapping[str, object]) -> None:
        self.collect()
        dtypes = {name: view.dtype for name, view in self._views.items()}
        self.handle.set_state(tuple((name, x, dtypes.get(name)) for name, x in values.items()))
        self._publish()

    def mismatch(self, values: Mapping[str, NDArray[Any]]) -> str | None:
        """How `values` differ from a whole state for this trainer, if they do."""
        for name, view in self._views.items():
            if name not in values:
                return f'it has no "{name}"'
            if (values[name].dtype, values[name].shape) != (view.dtype, view.shape):
                found, wanted = (f"{x.dtype}{list(x.shape)}" for x in (values[name], view))
                return f'its "{name}" is {found}, where this trainer\'s is {wanted}'
        extra = values.keys() - self.state.keys()
        return f'it has "{min(extra)}", which this trainer does not' if extra else None

    # ---- Checkpoints: `model` is the user's, without the loss ----

    def checkpoint(self, model: Model) -> Checkpoint:
        optimizer = {
            "algorithm": self._optimizer.algorithm.name,
            "param_groups": self._optimizer.state_dict()["param_groups"],
            "schedulers": [[type(x).__name__, x.state_dict()] for x in self._optimizer.schedulers],
        }
        return Checkpoint(self.state, self._fingerprint(model), optimizer, self.objective.signature)

    def _fingerprint(self, model: Model) -> str:
        return f"{self.handle.fingerprint(model._handle):016x}"

    def find_fault(self, saved: Checkpoint, model: Model, settings: bool) -> str | None:
        """Why this trainer cannot go on from the checkpoint, if it cannot."""
        optimizer, algorithm = self._optimizer, saved.optimizer["algorithm"]
        if algorithm != optimizer.algorithm.name:
            return f"was trained by {algorithm}, and this optimizer is {optimizer.algorithm.name}"
        if mismatch := self.mismatch(saved.tensors):
            return f"is of another model, or of other options: {mismatch}"
        if saved.fingerprint != self._fingerprint(model):
            return "is of another model: its nodes, or the weights that are not trained, differ"
        if not 2**-32 <= saved.tensors["@loss_scale"] <= 2**32:
            return f"is damaged: its loss scale is {saved.tensors['@loss_scale']}"
        if not settings:
            return None
        try:
            return self._find_fault_in_settings(saved)
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            return f"has damaged settings ({type(error).__name__}: {error})"

    def _find_fault_in_settings(self, saved: Checkpoint) -> str | None:
        optimizer = self._optimizer
        groups = saved.optimizer["param_groups"], optimizer.param_groups
        had, has = ([optimizer.settings(group).variants for group in x] for x in groups)
        if had != has:
            return "had other groups, or other variants of the algorithm, than this optimizer has"
        theirs = [name for name, _ in saved.optimizer["schedulers"]]
        ours = [type(scheduler).__name__ for scheduler in optimizer.schedulers]
        if theirs != ours:
            return (
                f"had the schedules {theirs}, and this optimizer has {ours}; "
                "pass settings=False to keep this one's"
            )
        _load_settings(_stand_in(optimizer), saved)  # If this raises, nothing has changed.
        return None

    def restore(self, saved: Checkpoint, settings: bool) -> None:
        if settings:
            _load_settings(self._optimizer, saved)
        self.set_state(saved.tensors)


def _stand_in(optimizer: Optimizer) -> Optimizer:
    """A copy whose settings and schedules are its own."""
    other = copy.copy(optimizer)
    other.param_groups = _copied(optimizer.param_groups)
    other.schedulers = [copy.copy(scheduler) for scheduler in optimizer.schedulers]
    for scheduler in other.schedulers:
        scheduler.optimizer = other
    return other


def _load_settings(optimizer: Optimizer, saved: Checkpoint) -> None:
    pairs = [*zip(optimizer.param_groups, saved.optimizer["param_groups"], strict=True)]
    positions = [position for _, position in saved.optimizer["schedulers"]]
    pairs += zip((x.state_dict() for x in optimizer.schedulers), positions, strict=True)
    for ours, theirs in pairs:
        for key in ours.keys() & theirs.keys():
            # A plateau's best is None until it has seen a metric.
            if isinstance(ours[key], Real) and not isinstance(theirs[key], Real) and key != "best":
                raise TypeError(f"{key} is {theirs[key]!r:.80}, which is no number")
    for scheduler, position in zip(optimizer.schedulers, positions, strict=True):
        scheduler.load_state_dict(position)
    optimizer.load_state_dict({**saved.optimizer, "state": {}})  # Last: a rate may be set by hand.


def _copied(groups: list[Group]) -> list[Group]:
    """A list of betas may be changed where it is, so it is not shared."""
    return [x | {"betas": x["betas"][:]} if "betas" in x else x.copy() for x in groups]
