"""Schedules for the learning rate, with the names and arguments of torch.optim.lr_scheduler.

Call a schedule's step() after each update or each epoch, or give it to a Trainer, which calls it
after each update. Each step works the rate out afresh from the group's "initial_lr", through all of
the optimizer's schedules in turn.
"""

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from tensmith.errors import ArgumentError
from tensmith.optim.optimizer import Optimizer
from tensmith.tensor.operation import require


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def _linear(start: float, end: float, progress: float) -> float:
    return start + (end - start) * progress


def _for_each_group(optimizer: Optimizer, name: str, value: Any) -> list[Any]:
    count = len(optimizer.param_groups)
    values = list(value) if isinstance(value, Sequence) else [value] * count
    require(len(values) == count, f"{name} has {len(values)} entries, for {count} groups")
    return values


class LRScheduler:
    """The base of the schedules. A subclass sets its attributes first, and defines rate().

    Attributes:
        last_epoch: How often step() has been called.
    """

    _saved: tuple[str, ...] = ("last_epoch",)

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer, self.last_epoch = optimizer, 0
        optimizer.schedulers.append(self)
        self._apply()

    def rate(self, base: float, step: int, group: int) -> float:
        """What becomes of the rate `base`, in the optimizer's `group`, after `step` steps."""
        raise NotImplementedError

    def step(self) -> None:
        """Move on, and set the optimizer's rates."""
        self.last_epoch += 1
        self._apply()

    def get_last_lr(self) -> list[float]:
        """Each group's present rate."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        """How far the schedule has come. Its arguments are not among that."""
        return {name: getattr(self, name) for name in self._saved}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Go on from what state_dict() gave, and set the optimizer's rates."""
        vars(self).update({name: saved[name] for name in self._saved})
        self._apply()

    def _momentum(self, step: int) -> float | None:
        """The momentum after `step` steps, if the schedule sets one."""
        return None

    def _apply(self) -> None:
        for index, group in enumerate(self.optimizer.param_groups):
            group.setdefault("initial_lr", group["lr"])
            rate = group["initial_lr"]
            for scheduler in self.optimizer.schedulers:
                rate = scheduler.rate(rate, scheduler.last_epoch, index)
            group["lr"] = rate
        if (momentum := self._momentum(self.last_epoch)) is None:
            return
        for group in self.optimizer.param_groups:
            if "betas" in group:
                group["betas"] = momentum, group["betas"][1]
            else:
                group["momentum"] = momentum


class LambdaLR(LRScheduler):
    """Multiplies by a function of the step, or by one for each group."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
    ) -> None:
        self.lr_lambdas = _for_each_group(optimizer, "lr_lambda", lr_lambda)
        super().__init__(optimizer)

    def rate(self, base: float, step: int, group: int) -> float:
        return base * float(self.lr_lambdas[group](step))


class StepLR(LambdaLR):
    """Multiplies by `gamma` after every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        require(step_size > 0, f"step_size is {step_size}; it must be at least 1")
        super().__init__(optimizer, lambda step: gamma ** (step // step_size))


class MultiStepLR(LambdaLR):
    """Multiplies by `gamma` at each milestone."""

    def __init__(self, optimizer: Optimizer, milestones: Sequence[int], gamma: float = 0.1) -> None:
        ordered = sorted(milestones)
        super().__init__(optimizer, lambda step: gamma ** bisect.bisect_right(ordered, step))


class ExponentialLR(LambdaLR):
    """Multiplies by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        super().__init__(optimizer, lambda step: gamma**step)


class ConstantLR(LambdaLR):
    """Multiplies by `factor` for the first `total_iters` steps."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5) -> None:
        super().__init__(optimizer, lambda step: factor if step < total_iters else 1)


class LinearLR(LambdaLR):
    """Multiplies by a factor that moves in a straight line and then stays, as in a warm-up."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1,
        total_iters: int = 5,
    ) -> None:
        require(total_iters > 0, f"total_iters is {total_iters}; it must be at least 1")
        super().__init__(
            optimizer, lambda step: _linear(start_factor, end_factor, min(step / total_iters, 1))
        )


class PolynomialLR(LambdaLR):
    """Falls to 0 over `total_iters` steps."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1) -> None:
        require(total_iters > 0, f"total_iters is {total_iters}; it must be at least 1")
        super().__init__(optimizer, lambda step: (1 - min(step / total_iters, 1)) ** power)


class CosineAnnealingLR(LRScheduler):
    """Follows a cosine down to `eta_min`, which it reaches after `T_max` steps."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0) -> None:
        require(T_max > 0, f"T_max is {T_max}; it must be at least 1")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer)

    def rate(self, base: float, step: int, group: int) -> float:
        return _cosine(base, self.eta_min, step / self.T_max)


class CosineAnnealingWarmRestarts(LRScheduler):
    """Falls along a cosine again and again: first over `T_0` steps, then `T_mult` times as many."""

    def __init__(self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0) -> None:
        require(T_0 > 0 and T_mult > 0, "T_0 and T_mult must be at least 1")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer)

    def rate(self, base: float, step: int, group: int) -> float:
        period = self.T_0
        while step >= period and self.T_mult > 1:
            step, period = step - period, period * self.T_mult
        return _cosine(base, self.eta_min, step % period / period)


class OneCycleLR(LRScheduler):
    """Rises to `max_lr` and falls far below where it began, while momentum does the opposite."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: Literal["cos", "linear"] = "cos",
        cycle_momentum: bool = True,
        base_momentum: float = 0.85,
        max_momentum: float = 0.95,
        div_factor: float = 25,
        final_div_factor: float = 1e4,
    ) -> None:
        self.total_steps = total_steps or (epochs or 0) * (steps_per_epoch or 0)
        require(self.total_steps > 0, "give total_steps, or both epochs and steps_per_epoch")
        require(0 <= pct_start <= 1, f"pct_start is {pct_start}; it must be between 0 and 1")
        require(anneal_strategy in ("cos", "linear"), 'anneal_strategy must be "cos" or "linear"')
        require(
            not cycle_momentum or bool(optimizer.defaults.keys() & {"betas", "momentum"}),
            f"{type(optimizer).__name__} has no momentum to cycle; pass cycle_momentum=False",
        )
        self._peaks = _for_each_group(optimizer, "max_lr", max_lr)
        self._turn = pct_start * self.total_steps - 1
        self._anneal = _cosine if anneal_strategy == "cos" else _linear
        self._factors = 1 / div_factor, 1, 1 / div_factor / final_div_factor
        self._momenta = (max_momentum, base_momentum, max_momentum) if cycle_momentum else None
        super().__init__(optimizer)

    def _follow(self, points: tuple[float, float, float], step: int) -> float:
        first, middle, last = points
        if step >= self.total_steps - 1 > self._turn or step >= self.total_steps:
            return last
        if step < self._turn:
            return self._anneal(first, middle, step / self._turn)
        span = self.total_steps - 1 - self._turn
        return self._anneal(middle, last, (step - self._turn) / span) if span else middle

    def rate(self, base: float, step: int, group: int) -> float:
        return float(self._peaks[group]) * self._follow(self._factors, step)

    def _momentum(self, step: int) -> float | None:
        return None if self._momenta is None else self._follow(self._momenta, step)


class SequentialLR(LRScheduler):
    """Follows each of `schedulers` from its start, and changes to the next at each milestone."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
    ) -> None:
        require(
            len(schedulers) == len(milestones) + 1,
            f"{len(schedulers)} schedulers need {len(schedulers) - 1} milestones between them",
        )
        require(
            all(scheduler.optimizer is optimizer for scheduler in schedulers),
            "the schedulers belong to another optimizer",
        )
        require(
            not any(isinstance(scheduler, ReduceLROnPlateau) for scheduler in schedulers),
            "ReduceLROnPlateau needs a metric, so it cannot be one of the schedulers",
        )
        self.schedulers, self._starts = list(schedulers), [0, *milestones]
        optimizer.schedulers[:] = [
            other for other in optimizer.schedulers if other not in schedulers
        ]
        super().__init__(optimizer)

    def _phase(self, step: int) -> tuple[LRScheduler, int]:
        """The schedule that is followed after `step` steps, and how many of them were its own."""
        index = bisect.bisect_right(self._starts, step) - 1
        return self.schedulers[index], step - self._starts[index]

    def rate(self, base: float, step: int, group: int) -> float:
        scheduler, own_step = self._phase(step)
        return scheduler.rate(base, own_step, group)

    def _momentum(self, step: int) -> float | None:
        scheduler, own_step = self._phase(step)
        return scheduler._momentum(own_step)


class ReduceLROnPlateau(LRScheduler):
    """Multiplies by `factor` when a metric has not improved for more than `patience` steps."""

    _saved = ("last_epoch", "best", "num_bad_epochs", "cooldown_counter", "reductions")

    def __init__(
        self,
        optimizer: Optimizer,
        mode: Literal["min", "max"] = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: Literal["rel", "abs"] = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
    ) -> None:
        require(mode in ("min", "max"), 'mode must be "min" or "max"')
        require(threshold_mode in ("rel", "abs"), 'threshold_mode must be "rel" or "abs"')
        require(0 < factor < 1, f"factor is {factor}; it must be between 0 and 1")
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode, self.min_lr = threshold, threshold_mode, min_lr
        self.best: float | None = None
        self.num_bad_epochs = self.cooldown_counter = self.reductions = 0
        super().__init__(optimizer)

    def rate(self, base: float, step: int, group: int) -> float:
        return max(base * self.factor**self.reductions, min(self.min_lr, base))

    def step(self, metrics: float | None = None) -> None:
        """Note the latest value of the metric."""
        if metrics is None:
            raise ArgumentError("ReduceLROnPlateau.step() needs the value of the metric")
        if self._is_better(float(metrics)):
            self.best, self.num_bad_epochs = float(metrics), 0
        else:
            self.num_bad_epochs += 1
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.reductions += 1
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        super().step()

    def _is_better(self, value: float) -> bool:
        if self.best is None:
            return value < math.inf if self.mode == "min" else value > -math.inf
        margin = self.threshold * (self.best if self.threshold_mode == "rel" else 1)
        return value < self.best - margin if self.mode == "min" else value > self.best + margin
