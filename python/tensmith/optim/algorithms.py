"""Each algorithm's arguments. The formulas are the library's: see docs/training.md."""

import math
from typing import Any

from tensmith.optim.optimizer import Algorithm, Group, Optimizer, Parameters


def _settings(arguments: dict[str, Any]) -> Group:
    """A constructor's locals(), which are its arguments."""
    others = "self", "params", "__class__"
    return {name: value for name, value in arguments.items() if name not in others}


class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum."""

    algorithm = Algorithm.SGD

    def __init__(
        self,
        params: Parameters = None,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, _settings(locals()))


class Adam(Optimizer):
    """Kingma and Ba's method. Weight decay is added to the gradient, unless it is decoupled."""

    algorithm = Algorithm.ADAM

    def __init__(
        self,
        params: Parameters = None,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(params, _settings(locals()))


class AdamW(Optimizer):
    """Adam, with weight decay that does not pass through the averages."""

    algorithm = Algorithm.ADAMW

    def __init__(
        self,
        params: Parameters = None,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, _settings(locals()))


class Adamax(Optimizer):
    """Adam, with the largest recent gradient in place of the root mean square."""

    algorithm = Algorithm.ADAMAX

    def __init__(
        self,
        params: Parameters = None,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, _settings(locals()))


class Lamb(Optimizer):
    """AdamW, with each weight's step scaled to that weight's norm, or to `max_weight_norm`."""

    algorithm = Algorithm.LAMB

    def __init__(
        self,
        params: Parameters = None,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 1e-2,
        *,
        max_weight_norm: float = math.inf,
        bias_correction: bool = True,
        maximize: bool = False,
        decoupled_weight_decay: bool = True,
    ) -> None:
        super().__init__(params, _settings(locals()))


class Adagrad(Optimizer):
    """Divides by the root of the sum of all squared gradients so far."""

    algorithm = Algorithm.ADAGRAD

    def __init__(
        self,
        params: Parameters = None,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, _settings(locals()))


class RMSprop(Optimizer):
    """Divides by the recent root mean square of the gradients, or by their deviation."""

    algorithm = Algorithm.RMSPROP

    def __init__(
        self,
        params: Parameters = None,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, _settings(locals()))


class Adadelta(Optimizer):
    """Scales by the ratio of recent steps to recent gradients."""

    algorithm = Algorithm.ADADELTA

    def __init__(
        self,
        params: Parameters = None,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, _settings(locals()))
