"""The Trainer."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import AbstractContextManager, nullcontext
from numbers import Real
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray

from tensmith._lock import Lock
from tensmith.errors import ArgumentError, InputError, UnsupportedError
from tensmith.model import Model, ModelSource, as_model
from tensmith.optim import Optimizer
from tensmith.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from tensmith.session import Compile, Device, Session, Statistics, _choice, _count, _device, _seed
from tensmith.session import Engine as EngineName
from tensmith.tensor import Tensor
from tensmith.trainer.checkpoint import Checkpoint
from tensmith.trainer.engine import Engine, Role, Selection
from tensmith.trainer.history import History, progress_bar
from tensmith.trainer.objective import (
    Described,
    Entry,
    Head,
    Loss,
    Objective,
    guesses,
    record_head,
    record_loss,
    with_outputs_named,
)
from tensmith.trainer.ranks import join

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

Batch: TypeAlias = Mapping[str, Any]
Batches: TypeAlias = Iterable[Batch] | Callable[[], Iterable[Batch]]
Mode: TypeAlias = Literal["as written", "training", "inference"]  # In tsm_layer_mode's order.
Path: TypeAlias = str | os.PathLike[str]

_Result = TypeVar("_Result")

_DYNAMIC_SCALE, _GROWTH_INTERVAL = 2.0**16, 2000
_ALONE = nullcontext()
_RARE_OPERATORS = "ai.tensmith:", "Expm1", "Log1p"  # Our own, and those that need opset 29.


class Trainer:
    """Trains a model's weights. The forward pass, the backward pass and the update are one plan.

    >>> trainer = Trainer(
    ...     "model.onnx",
    ...     loss=lambda outputs, batch: nn.cross_entropy(outputs["logits"], batch["labels"]),
    ...     optimizer=optim.AdamW(lr=1e-3),
    ... )
    >>> trainer.fit(batches, epochs=3)
    >>> trainer.save("tuned.onnx")

    Args:
        model: A path, a serialised model, an onnx.ModelProto or a Model.
        loss: The name of a scalar, or a function of the model's outputs and the batch. The function
            is run on recording Tensors, once or a few times. Any Layers it uses are trained too.
        optimizer: Its settings may be changed between steps.
        trainable: Names or glob patterns of initializers, or the function's parameters. By default,
            all the floats that the loss varies with, except scalars and batch-norm statistics.
        comm: An mpi4py communicator, whose ranks train as one, each on batches of its own. All of
            them must make the Trainer, take each step, and save or load each checkpoint.
        scheduler: It is stepped after each update.
        clip_norm: The most that the gradients' joint L2 norm may be; or pairs of some weights,
            given as for `trainable`, and such a limit for them.
        accumulation_steps: The batches whose gradients make one update.
        accumulation: Whether those gradients are averaged or added.
        loss_scale: What the backward pass starts from. "dynamic" finds the largest that fits.
        batch_norm, dropout: How those nodes act in a step, whatever the file says.
        recompute: Compute activations again in the backward pass, to save memory.
        gradients: Tensors, besides the weights, whose gradients run() may be asked for.
        seed: Of dropout and the other random nodes.
        threads, device, compile, engine: As for a Session.
        memory_limit: As for a Session. It covers the weights and the optimizer's state too.

    Raises ArgumentError, and whatever a Session does.
    """

    def __init__(
        self,
        model: "ModelSource | Model",
        loss: str | Loss,
        optimizer: Optimizer,
        trainable: "str | Iterable[str | Tensor] | None" = None,
        comm: "Intracomm | None" = None,
        *,
        scheduler: LRScheduler | None = None,
        clip_norm: "float | Iterable[tuple[str | Selection, float]] | None" = None,
        accumulation_steps: int = 1,
        accumulation: Literal["mean", "sum"] = "mean",
        loss_scale: float | Literal["dynamic"] = 1,
        batch_norm: Mode = "as written",
        dropout: Mode = "as written",
        recompute: bool = False,
        gradients: Sequence[str] = (),
        seed: int = 0,
        threads: int | None = None,
        device: Device = "cpu",
        compile: Compile = "auto",
        engine: EngineName = "optimized",
        memory_limit: int | None = None,
    ) -> None:
        ranks = self._ranks = join(comm)
        with self._together("makes a Trainer"):
            _check_arguments(loss, optimizer, scheduler, loss_scale)
            self.optimizer, self.scheduler, self._loss = optimizer, scheduler, loss
            self._trainable = None if trainable is None else _selection("trainable", trainable)
            self._clippings = _clippings(clip_norm)
            self._options = {
                "accumulation_steps": _count("accumulation_steps", accumulation_steps),
                "sums_gradients": _choice("accumulation", accumulation, ("mean", "sum")),
                "loss_scale": _DYNAMIC_SCALE if loss_scale == "dynamic" else loss_scale,
                "scale_growth_interval": _GROWTH_INTERVAL if loss_scale == "dynamic" else 0,
                "batch_norm": _choice("batch_norm", batch_norm, get_args(Mode)),
                "dropout": _choice("dropout", dropout, get_args(Mode)),
                "recompute": recompute,
                "gradients": (gradients,) if isinstance(gradients, str) else tuple(gradients),
                "threads": _count("threads", threads),
                "compile": _choice("compile", compile, get_args(Compile)),
                "engine": _choice("engine", engine, get_args(EngineName)),
                "seed": _seed(seed),
                "device": _device(device),
                "memory_limit": _count("memory_limit", memory_limit, bits=63),
                "ranks": ranks and (ranks, ranks.rank, ranks.count, ranks.on_cores),
            }
            if ranks:
                model = ranks.with_first_weights(as_model(model))
        with self._together("opens its model"):
            self._plain = Session(
                model, threads, device, compile=compile, engine=engine, memory_limit=memory_limit
            )
            self._lock = Lock("trainer")
            self._has_stepped = False  # Until then, a batch of other types records the loss again.
            self._engine = self._start()
        if ranks:
            self._start_alike()

    # ---- Several ranks ----

    def _together(self, call: str) -> AbstractContextManager[None]:
        return self._ranks.together(call) if self._ranks else _ALONE

    def _start_alike(self) -> None:
        with self._together(f"has {'recorded' if self._engine else 'yet to record'} its loss"):
            if self._engine:
                self._engine.synchronize()

    @property
    def _is_first(self) -> bool:
        return not self._ranks or self._ranks.rank == 0

    # ---- Making the engine ----

    def _open(self, objective: Objective) -> Engine:
        return Engine(objective, self.optimizer, self._trainable, self._clippings, self._options)

    def _record(self, entries: Mapping[str, Entry]) -> Objective:
        if isinstance(self._loss, str):
            return Objective(self._plain.model, self._loss, inference_loss=self._loss)
        return record_loss(self._plain, self._loss, entries)

    def _start(self) -> Engine | None:
        """The labels' type is guessed, so that mistakes show and weights exist at once."""
        for guess in guesses(self._plain):
            try:
                objective = self._record(guess)
            except Exception:
                if not guess.was_used:
                    raise
            else:
                return self._open(objective)
        return None

    def _fitting(self, batch: Batch) -> Engine:
        if not hasattr(batch, "keys"):
            raise InputError(f"a batch must map names to arrays, but is a {type(batch).__name__}")
        old = self._engine
        if old and self._has_stepped:  # One of several ranks cannot wait for the step to fail.
            if not self._ranks or old.objective.fits_but_for_types(batch):
                return old
        elif old and old.objective.fits(batch):
            return old
        return self._refit(batch)

    def _refit(self, batch: Batch) -> Engine:
        """Record the loss for the types and ranks in `batch`, and carry the state over."""
        if old := self._engine:
            old.collect()
        engine = self._open(self._record(Described(batch)))
        mismatch = engine.mismatch(old.state) if old else None
        if old and not mismatch:
            engine.set_state(old.state)
        elif old and old.state["@batches"]:
            raise InputError(
                "with this batch's types the loss function trains other weights, so the state so "
                f"far does not fit: {mismatch}"
            )
        if not (old and self._ranks):  # There, it takes a step to show that all have done the same.
            self._engine = engine
        return engine

    def _on(self, batch: Batch, action: Callable[[Engine], _Result]) -> _Result:
        """Labels of another type are converted if they can be, which is quicker than recording."""
        engine = self._fitting(batch)
        try:
            return action(engine)
        except InputError:
            if engine.objective.fits(batch) or (self._ranks and self._ranks.have_met):
                raise
        return action(self._refit(batch))

    def _ready(self) -> Engine:
        if self._engine is None:
            raise InputError("the loss function needs a batch to be recorded, so take a step first")
        self._engine.collect()
        return self._engine

    # ---- Training ----

    def step(self, batch: Batch) -> float:
        """Learn from one batch, and give its loss from before the update.

        Raises NotFiniteError if the loss or a gradient is NaN or infinite, and InputError for a
        batch that does not fit or a label out of range. A step that raises changes nothing.
        """
        return self.run(batch, ())[0]

    def run(self, batch: Batch, outputs: Sequence[str]) -> tuple[float, dict[str, Any]]:
        """step(), which also gives `outputs`: any tensors, "X@gradient" or "X@updated"."""
        with self._lock, self._together("takes a step"):
            results, self._engine = self._on(batch, lambda x: (x.step(batch, outputs), x))
            self._has_stepped = True
            if self.scheduler and not self.state["@accumulated"]:
                self.scheduler.step()
        return results

    def fit(
        self,
        batches: Batches,
        epochs: int = 1,
        *,
        validation: Batches | None = None,
        progress: bool = True,
    ) -> History:
        """Take a step on each batch, `epochs` times over, with a progress bar on standard error.

        `batches` may be a function that gives each epoch's, freshly shuffled. An iterator is read
        once and remembered. The mean loss on `validation` is measured after each epoch.
        """
        history, length = History(), None
        training = _repeatable(batches, _count("epochs", epochs))
        held_out = None if validation is None else _repeatable(validation, epochs)
        with progress_bar(history, epochs, progress and self._is_first) as report:
            for _ in range(epochs):
                with self._together("starts an epoch"):
                    start, epoch = len(history), training()
                length = len(epoch) if isinstance(epoch, Sized) else length
                for batch in self._ranks.in_step(epoch) if self._ranks else epoch:
                    rate = self.optimizer.lr
                    history.losses.append(self.step(batch))
                    history.learning_rates.append(rate)
                    report(length)
                if (length := len(history) - start) == 0:
                    raise ArgumentError(f"epoch {len(history.epoch_ends) + 1} has no batches")
                history.epoch_ends.append(len(history))
                if held_out:
                    history.validation_losses.append(self._mean_loss(held_out()))
                report(length, at_once=True)
        return history

    def _mean_loss(self, batches: Iterable[Batch]) -> float:
        with self._together("validates"):
            losses = [self.loss(batch) for batch in batches]
            if self._ranks:
                losses = [loss for theirs in self._ranks.gather(losses) for loss in theirs]
        if not losses:
            raise ArgumentError("validation has no batches")
        return float(np.mean(losses))

    def evaluate(self, batch: Batch, outputs: Sequence[str] | None = None) -> dict[str, Any]:
        """Session.run() with the present weights, in inference mode. It needs no labels."""
        with self._lock:
            if self._engine is None:
                names = [x.name for x in self._plain.inputs + self._plain.optional_inputs]
                return self._plain.run({key: batch[key] for key in names if key in batch}, outputs)
            engine = self._ready()
            labels = engine.objective.signature
            if outputs is None or not all(key in batch for key in labels):
                batch = {key: batch[key] for key in batch if key not in labels}
            else:
                engine = self._fitting(batch)
            return engine.handle.run(engine.feed(batch), outputs, None)

    def loss(self, batch: Batch) -> float:
        """The loss with the present weights, in inference mode. It changes nothing."""
        with self._lock:
            return self._on(batch, lambda engine: engine.loss(batch))

    # ---- Weights and state ----

    @property
    def weights(self) -> dict[str, NDArray[Any]]:
        """Copies of the model's float initializers, trained or not, and of the loss function's."""
        with self._lock:
            model, live = self._plain.model, {}
            if self._engine:
                model = Model._wrap(self._engine.handle.untrained_model(model._handle))
                live = self._views(Role.WEIGHT, Role.STATISTIC)
            stored = model.initializers
            names = dict.fromkeys([*stored.floats, *live])
            return {name: live[name].copy() if name in live else stored[name] for name in names}

    @property
    def trainable(self) -> list[str]:
        """The names of the weights that are trained."""
        return [name for name, role in self._ready().roles.items() if role == Role.WEIGHT]

    @property
    def state(self) -> Mapping[str, NDArray[Any]]:
        """All that steps change, as read-only views: they show each later step too.

        On a GPU, a view is brought up to date only when it is looked up.
        """
        return MappingProxyType(self._ready().state)

    def set_state(self, values: Mapping[str, object]) -> None:
        """Replace trained weights, or any other entries of `state`: all of them, or none."""
        with self._lock:
            self._ready().set_state(values)

    @property
    def steps(self) -> int:
        """How many updates there have been."""
        return int(self._engine.state["@steps"]) if self._engine else 0

    @property
    def statistics(self) -> Statistics:
        """How much planning and compiling the steps have needed."""
        return Statistics(*self._ready().handle.statistics())

    def compile(self) -> None:
        """As Session.compile(), for the steps so far."""
        self._ready().handle.compile()

    def _views(self, *roles: Role) -> dict[str, NDArray[Any]]:
        engine = self._ready()
        return {name: engine.state[name] for name, role in engine.roles.items() if role in roles}

    # ---- Saving ----

    def to_model(self, head: "Head | None" = None) -> Model:
        """The model with the present weights, in inference mode and without the loss.

        `head` is called as the loss function is, and gives the outputs that the model should have
        instead of its own: a Tensor, or a dict of them. That is how to keep the function's Layers.
        """
        with self._lock:
            known = self._ready().objective.tensors if self._engine else {}
            if head is None:
                return self._trained(self._plain.model)
            model, names = record_head(self._plain, head, known)
            return with_outputs_named(self._trained(model), names)

    def _trained(self, model: Model) -> Model:
        if self._engine is None:
            return model
        return Model._wrap(self._engine.handle.trained_model(model._handle))

    def save(self, path: Path, head: "Head | None" = None, *, external_data: bool = False) -> None:
        """Write to_model() as an ONNX file, atomically. It may replace the one that is open."""
        own = self._engine.objective.tensors if self._engine and head is None else ()
        if left_out := [name for name in own if name in self.state]:
            warnings.warn(
                f"the saved model lacks the loss function's own weights, {', '.join(left_out)}; "
                "to keep them, give save() a head that uses them",
                stacklevel=2,
            )
        model = self.to_model(head)
        if rare := [x for x in model.describe()["operators"] if x.startswith(_RARE_OPERATORS)]:
            warnings.warn(
                f"the saved model uses {', '.join(rare)}; tensmith runs it, but another runtime, "
                "such as ONNX Runtime, may not",
                stacklevel=2,
            )
        model.save(path, external_data=external_data)

    def save_checkpoint(self, path: Path) -> None:
        """Write all that is needed to go on from here, as a safetensors file, atomically.

        Of several ranks, all must call this. Rank 0 writes the file, and the others wait for it.
        """
        with self._lock:
            if self._ranks:
                with self._together("saves a checkpoint"):
                    self._ready().synchronize()
            with self._together("waits for a checkpoint"):
                if self._is_first:
                    self._ready().checkpoint(self._plain.model).write(path)

    def load_checkpoint(self, path: Path, *, settings: bool = True) -> None:
        """Go on from a checkpoint, bit for bit, in a Trainer that was made as that one was.

        With `settings`, the optimizer's numbers and its schedules' positions are restored too.
        Raises FileError, or ArgumentError for a checkpoint of something else, and changes nothing.
        """
        ranks = self._ranks
        saved = Checkpoint.read_together(path, ranks) if ranks else Checkpoint.read(path)
        with self._lock:
            with self._together("checks a checkpoint"):
                signature = {key: tuple(x) for key, x in saved.signature.items()}
                engine = self._engine or self._open(self._record(signature))
                if fault := engine.find_fault(saved, self._plain.model, settings):
                    raise ArgumentError(f'the checkpoint "{os.fspath(path)}" {fault}')
            engine.restore(saved, settings)
            self._engine = engine


def _check_arguments(
    loss: object, optimizer: object, scheduler: object, loss_scale: object
) -> None:
    if not isinstance(loss, str) and not callable(loss):
        raise ArgumentError(f"loss is {loss!r:.200}; it must be a tensor's name or a function")
    if not isinstance(optimizer, Optimizer):
        raise ArgumentError(
            f"optimizer is {optimizer!r:.200}; give one such as optim.AdamW(lr=1e-3)"
        )
    if scheduler is not None and scheduler not in optimizer.schedulers:
        raise ArgumentError("scheduler must be a schedule of this optimizer")
    if isinstance(scheduler, ReduceLROnPlateau):
        raise UnsupportedError("ReduceLROnPlateau needs a metric, so call its step() yourself")
    if loss_scale != "dynamic" and not (isinstance(loss_scale, Real) and float(loss_scale) > 0):
        raise ArgumentError(f'loss_scale is {loss_scale!r}; it must be above 0, or "dynamic"')


def _selection(parameter: str, given: object) -> Selection:
    is_many = isinstance(given, Iterable) and not isinstance(given, str | Tensor)
    items: list[Any] = list(given) if is_many else [given]  # type: ignore[call-overload]
    if not items or not all(isinstance(item, str | Tensor) for item in items):
        raise ArgumentError(f"{parameter} must be one or more names, patterns or Tensors")
    return items


def _clippings(given: Any) -> list[tuple[Selection, float]]:
    if given is None:
        return []
    if isinstance(given, Real):
        return [((), float(given))]
    pairs = given.items() if isinstance(given, Mapping) else given
    return [(_selection("clip_norm", members), norm) for members, norm in pairs]


def _repeatable(batches: Batches, epochs: int) -> Callable[[], Iterable[Batch]]:
    if isinstance(batches, Mapping):
        raise ArgumentError("fit() takes several batches; for one, write [batch]")
    if not isinstance(batches, Iterable):
        return batches
    kept = list(batches) if epochs > 1 and isinstance(batches, Iterator) else batches
    return lambda: kept
