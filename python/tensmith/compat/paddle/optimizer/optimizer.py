"""Paddle's optimizers, with its arguments and defaults, on those of tensmith.optim."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from tensmith import optim
from tensmith.compat.paddle.optimizer.lr import LRScheduler
from tensmith.compat.paddle.regularizer import L2Decay
from tensmith.optim.optimizer import Group
from tensmith.tensor import Tensor, no_grad, zeros_like
from tensmith.tensor.operation import operation, require

Rate: TypeAlias = float | LRScheduler
Parameters: TypeAlias = Iterable[Tensor] | Iterable[Mapping[str, Any]] | None
Decay: TypeAlias = float | L2Decay | None
Name: TypeAlias = str | None


class Optimizer:
    """`parameters` may be groups: dicts of "params", and of a "weight_decay" or a factor
    "learning_rate" of their own. Gradients are clipped before any decay is added to them."""

    def __init__(
        self,
        algorithm: Callable[..., optim.Optimizer],
        learning_rate: Rate,
        parameters: Parameters,
        weight_decay: Decay,
        grad_clip: Any,
        is_decayed: Callable[[Tensor], bool] = lambda parameter: True,
        **settings: Any,
    ) -> None:
        require(parameters is not None, "the optimizer must be given its parameters")
        items: list[Any] = list(parameters or ())
        self._learning_rate, self._grad_clip = learning_rate, grad_clip
        self._parameter_list: list[Tensor] = []
        self._penalties: dict[int, L2Decay] = {}  # By the id of a parameter.
        self._factors: list[float] = []  # Of each group's learning rate.
        groups: list[Group] = []
        if not (items and isinstance(items[0], Mapping)):
            items = [{"params": items}]
        for given in items:
            unknown = given.keys() - {"params", "learning_rate", "weight_decay"}
            require(not unknown, f"a group of parameters cannot set {', '.join(sorted(unknown))}")
            members, decay = list(given["params"]), given.get("weight_decay", weight_decay)
            self._parameter_list += members
            if isinstance(decay, L2Decay):
                require(not isinstance(self, AdamW | Lamb), "the weight decay must be a number")
                self._penalties |= dict.fromkeys(map(id, members), decay)
                decay = 0
            for decays in True, False:
                if chosen := [x for x in members if is_decayed(x) == decays]:
                    groups.append({"params": chosen, "weight_decay": decays * (decay or 0.0)})
                    self._factors.append(given.get("learning_rate", 1.0))
        self._own = algorithm(groups, lr=self.get_lr(), **settings)

    def get_lr(self) -> float:
        rate = self._learning_rate
        return rate() if isinstance(rate, LRScheduler) else float(rate)

    def set_lr(self, value: float) -> None:
        require(not isinstance(self._learning_rate, LRScheduler), "a scheduler sets the rate")
        self._learning_rate = float(value)

    def step(self) -> None:
        """Update each trainable parameter that has a gradient. The gradients stay as they are."""
        kept = [parameter.grad for parameter in self._parameter_list]
        pairs = [
            (x, x.grad) for x in self._parameter_list if x.grad is not None and not x.stop_gradient
        ]
        for group, factor in zip(self._own.param_groups, self._factors, strict=True):
            group["lr"] = factor * self.get_lr()
        try:
            with no_grad():
                pairs = pairs if self._grad_clip is None else self._grad_clip(pairs)
                self._own.zero_grad()
                for parameter, gradient in pairs:
                    penalty = self._penalties.get(id(parameter))
                    parameter._grad = gradient if penalty is None else gradient + penalty(parameter)
                self._own.step()
        finally:
            for parameter, original in zip(self._parameter_list, kept, strict=True):
                parameter._grad = original

    def minimize(self, loss: Tensor) -> None:
        """As step(): `loss.backward()` must have been called."""
        self.step()

    def clear_grad(self, set_to_zero: bool = True) -> None:
        for parameter in self._parameter_list:
            parameter.clear_gradient(set_to_zero)

    clear_gradients = clear_grad

    def state_dict(self) -> dict[str, Any]:
        state = self._own.state_dict()
        if isinstance(self._learning_rate, LRScheduler):
            state["LR_Scheduler"] = self._learning_rate.state_dict()
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from what state_dict() gave, or paddle.load() gives back of it."""
        state = {
            position: {key: x.numpy() if isinstance(x, Tensor) else x for key, x in kept.items()}
            for position, kept in state_dict["state"].items()
        }
        self._own.load_state_dict({**state_dict, "state": state})
        if isinstance(self._learning_rate, LRScheduler):
            self._learning_rate.set_state_dict(state_dict["LR_Scheduler"])


class SGD(Optimizer):
    def __init__(
        self,
        learning_rate: Rate = 0.001,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        multi_precision: bool = False,
        name: Name = None,
    ) -> None:
        super().__init__(optim.SGD, learning_rate, parameters, weight_decay, grad_clip)


class Momentum(Optimizer):
    def __init__(
        self,
        learning_rate: Rate = 0.001,
        momentum: float = 0.9,
        parameters: Parameters = None,
        use_nesterov: bool = False,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        multi_precision: bool = False,
        *,
        name: Name = None,
    ) -> None:
        common = learning_rate, parameters, weight_decay, grad_clip
        super().__init__(optim.SGD, *common, momentum=momentum, nesterov=use_nesterov)


class Adam(Optimizer):
    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        *,
        multi_precision: bool = False,
        amsgrad: bool = False,
        name: Name = None,
    ) -> None:
        common = learning_rate, parameters, weight_decay, grad_clip
        super().__init__(optim.Adam, *common, betas=(beta1, beta2), eps=epsilon, amsgrad=amsgrad)


class AdamW(Optimizer):
    """`apply_decay_param_fun` says, from a parameter's name, whether it decays."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: float = 0.01,
        *,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: Any = None,
        multi_precision: bool = False,
        amsgrad: bool = False,
        name: Name = None,
    ) -> None:
        def is_decayed(parameter: Tensor) -> bool:
            return apply_decay_param_fun is None or bool(apply_decay_param_fun(parameter.name))

        common = learning_rate, parameters, weight_decay, grad_clip, is_decayed
        super().__init__(optim.AdamW, *common, betas=(beta1, beta2), eps=epsilon, amsgrad=amsgrad)


class Adamax(Optimizer):
    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        name: Name = None,
    ) -> None:
        common = learning_rate, parameters, weight_decay, grad_clip
        super().__init__(optim.Adamax, *common, betas=(beta1, beta2), eps=epsilon)


class Lamb(Optimizer):
    def __init__(
        self,
        learning_rate: Rate = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        parameters: Parameters = None,
        grad_clip: Any = None,
        *,
        multi_precision: bool = False,
        name: Name = None,
    ) -> None:
        common = learning_rate, parameters, lamb_weight_decay, grad_clip
        super().__init__(optim.Lamb, *common, betas=(beta1, beta2), eps=epsilon)


class Adagrad(Optimizer):
    def __init__(
        self,
        learning_rate: Rate,
        epsilon: float = 1e-6,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        name: Name = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        common = learning_rate, parameters, weight_decay, grad_clip
        super().__init__(
            optim.Adagrad, *common, eps=epsilon, initial_accumulator_value=initial_accumulator_value
        )


class Adadelta(Optimizer):
    def __init__(
        self,
        learning_rate: Rate = 0.001,
        epsilon: float = 1e-6,
        rho: float = 0.95,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        name: Name = None,
    ) -> None:
        common = learning_rate, parameters, weight_decay, grad_clip
        super().__init__(optim.Adadelta, *common, rho=rho, eps=epsilon)


class RMSProp(Optimizer):
    def __init__(
        self,
        learning_rate: Rate,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        name: Name = None,
    ) -> None:
        common = learning_rate, parameters, weight_decay, grad_clip
        super().__init__(
            _RMSProp, *common, alpha=rho, eps=epsilon, momentum=momentum, centered=centered
        )


class _RMSProp(optim.RMSprop):
    """Paddle's has its epsilon under the root, and its learning rate inside the momentum."""

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for position, group, parameter in self._tensors():
            if parameter.grad is None:
                continue
            names, state = ("mean", "squares", "velocity"), self.state.setdefault(position, {})
            before = [state[name] if state else zeros_like(parameter) for name in names]
            settings = [group[key] for key in ("lr", "weight_decay", "alpha", "eps", "momentum")]
            weight, *after = _rms_step(
                parameter, parameter.grad, before, group["centered"], *settings
            )
            parameter.set_value(weight)
            state.update((name, x._elements()) for name, x in zip(names, after, strict=True))


@operation("settings")
def _rms_step(
    weight: Tensor, gradient: Tensor, state: list[Any], centered: bool, *settings: Any
) -> tuple[Tensor, ...]:
    (mean, squares, velocity), (rate, decay, rho, epsilon, momentum) = state, settings
    gradient = gradient + weight * decay
    mean = mean * rho + gradient * (1 - rho)
    squares = squares * rho + gradient * gradient * (1 - rho)
    spread = squares - mean * mean if centered else squares
    velocity = velocity * momentum + gradient * rate / (spread + epsilon).sqrt()
    return weight - velocity, mean, squares, velocity
