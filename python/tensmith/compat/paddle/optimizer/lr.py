"""paddle.optimizer.lr. A schedule is given to the optimizer, and advanced by its own step()."""

import bisect
import math
from collections.abc import Callable, Sequence
from typing import Any

# ruff: noqa: N803


class LRScheduler:
    """A subclass defines get_lr() from `base_lr` and `last_epoch`."""

    def __init__(self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False):
        self.base_lr = self.last_lr = float(learning_rate)
        self.last_epoch, self.verbose = last_epoch, verbose
        self.step()

    def __call__(self) -> float:
        return self.last_lr

    def get_lr(self) -> float:
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr()")

    def step(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.last_lr = self.get_lr()
        if self.verbose:
            print(f"Epoch {self.last_epoch}: the learning rate is {self.last_lr}.")

    def state_dict(self) -> dict[str, Any]:
        return {"last_epoch": self.last_epoch, "last_lr": self.last_lr}

    def set_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.last_epoch, self.last_lr = state_dict["last_epoch"], state_dict["last_lr"]


class LambdaDecay(LRScheduler):
    """`lr_lambda` gives each epoch's factor."""

    def __init__(
        self,
        learning_rate: float,
        lr_lambda: Callable[[int], float],
        last_epoch: int = -1,
        verbose: bool = False,
    ):
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.lr_lambda(self.last_epoch)


class StepDecay(LambdaDecay):
    def __init__(
        self, learning_rate: float, step_size: int, gamma: float = 0.1, *rest: Any, **options: Any
    ):
        super().__init__(
            learning_rate, lambda epoch: gamma ** (epoch // step_size), *rest, **options
        )


class MultiStepDecay(LambdaDecay):
    def __init__(
        self,
        learning_rate: float,
        milestones: Sequence[int],
        gamma: float = 0.1,
        *rest: Any,
        **options: Any,
    ):
        super().__init__(
            learning_rate, lambda epoch: gamma ** bisect.bisect(milestones, epoch), *rest, **options
        )


class ExponentialDecay(LambdaDecay):
    def __init__(self, learning_rate: float, gamma: float, *rest: Any, **options: Any):
        super().__init__(learning_rate, lambda epoch: gamma**epoch, *rest, **options)


class PiecewiseDecay(LambdaDecay):
    def __init__(
        self, boundaries: Sequence[int], values: Sequence[float], *rest: Any, **options: Any
    ):
        super().__init__(
            1, lambda epoch: values[bisect.bisect(boundaries, epoch)], *rest, **options
        )


class CosineAnnealingDecay(LambdaDecay):
    def __init__(
        self,
        learning_rate: float,
        T_max: int,
        eta_min: float = 0,
        *rest: Any,
        **options: Any,
    ):
        def rate(epoch: int) -> float:
            return eta_min + (learning_rate - eta_min) * (1 + math.cos(math.pi * epoch / T_max)) / 2

        super().__init__(1, rate, *rest, **options)


class PolynomialDecay(LambdaDecay):
    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        end_lr: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        *rest: Any,
        **options: Any,
    ):
        def rate(epoch: int) -> float:
            steps = decay_steps * (max(math.ceil(epoch / decay_steps), 1) if cycle else 1)
            return end_lr + (learning_rate - end_lr) * math.pow(1 - min(epoch / steps, 1), power)

        super().__init__(1, rate, *rest, **options)


class NoamDecay(LambdaDecay):
    def __init__(
        self,
        d_model: int,
        warmup_steps: int,
        learning_rate: float = 1.0,
        *rest: Any,
        **options: Any,
    ):
        def factor(epoch: int) -> float:
            return min(max(epoch, 1) ** -0.5, epoch * warmup_steps**-1.5) / math.sqrt(d_model)  # type: ignore[no-any-return]

        super().__init__(learning_rate, factor, *rest, **options)


class LinearWarmup(LambdaDecay):
    """After the warm-up the rate is `learning_rate`, which may be a schedule that starts then."""

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        *rest: Any,
        **options: Any,
    ):
        def rate(epoch: int) -> float:
            if epoch < warmup_steps:
                return start_lr + (end_lr - start_lr) * epoch / warmup_steps
            if not isinstance(learning_rate, LRScheduler):
                return learning_rate
            learning_rate.step(epoch - warmup_steps)
            return learning_rate()

        super().__init__(1, rate, *rest, **options)
