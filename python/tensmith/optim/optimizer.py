"""What the optimizers share: groups of settings, and the step on a Layer's parameters."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping
from enum import IntEnum
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from tensmith import _core
from tensmith.errors import ArgumentError
from tensmith.model import Model
from tensmith.session import Session
from tensmith.tensor import Tensor

if TYPE_CHECKING:
    from tensmith.optim.lr_scheduler import LRScheduler

Parameters: TypeAlias = "Iterable[Tensor | str] | Iterable[Mapping[str, Any]] | None"
Group: TypeAlias = dict[str, Any]


class Algorithm(IntEnum):
    """tsm_algorithm."""

    SGD = 0
    ADAM = 1
    ADAMW = 2
    ADAMAX = 3
    LAMB = 4
    ADAGRAD = 5
    RMSPROP = 6
    ADADELTA = 7


class Settings(NamedTuple):
    """A tsm_optimizer."""

    algorithm: int
    variants: int
    learning_rate: float
    weight_decay: float
    momentum: float
    dampening: float
    beta1: float
    beta2: float
    epsilon: float
    max_weight_norm: float
    rate_decay: float
    initial_squares: float


_VARIANTS = {
    "decoupled_weight_decay": 1,
    "nesterov": 2,
    "amsgrad": 4,
    "centered": 8,
    "maximize": 32,
}
_NO_BIAS_CORRECTION = 16


class Optimizer:
    """The settings of an update, for a Trainer or for Tensors.

    `params` are Tensors or, for a Trainer, names and patterns; or else groups: dicts of "params"
    and of the settings that differ for them. For a Trainer, no "params" means all other weights.

    Attributes:
        param_groups: A dict for each group. Its numbers may be changed between steps.
        state: What step() keeps for each Tensor, by its position among the parameters.
    """

    algorithm: ClassVar[Algorithm]

    def __init__(self, params: Parameters, defaults: Group) -> None:
        self.defaults = defaults
        self.param_groups: list[Group] = []
        self.state: dict[int, dict[str, Any]] = {}
        self.schedulers: list[LRScheduler] = []  # Each adds itself.
        self._sessions: dict[tuple[int, bool], _Fragment] = {}
        self._rounded: dict[int, object] = {}  # What each master was last rounded to.
        items = _listed(params)
        has_groups = bool(items) and all(isinstance(item, Mapping) for item in items)
        for group in items if has_groups else [{"params": items or None}]:
            self.add_param_group(group)

    def add_param_group(self, group: Mapping[str, Any]) -> None:
        """Add parameters with settings of their own. A Trainer has the groups it was made with."""
        unknown = group.keys() - self.defaults.keys() - {"params", "name", "initial_lr"}
        if unknown:
            raise ArgumentError(
                f"{type(self).__name__} has no setting {min(unknown)!r}; "
                f"it has {', '.join(self.defaults)}"
            )
        whole = {**self.defaults, **group, "params": _listed(group.get("params"))}
        seen = {id(other) for old in self.param_groups for other in old["params"]}
        for parameter in whole["params"]:
            if not isinstance(parameter, Tensor | str):
                kind = type(parameter).__name__
                raise ArgumentError(f"a parameter must be a Tensor or a name, not {kind}")
            if isinstance(parameter, Tensor) and id(parameter) in seen:
                raise ArgumentError("a parameter is given to the optimizer twice")
            seen.add(id(parameter))
        _core.optimizer_model(self.settings(whole))  # The library checks the numbers.
        self.param_groups.append(whole)

    @property
    def lr(self) -> float:
        """The first group's learning rate. Setting it sets every group's."""
        return float(self.param_groups[0]["lr"])

    @lr.setter
    def lr(self, rate: float) -> None:
        for group in self.param_groups:
            group["lr"] = rate

    def settings(self, group: Mapping[str, Any]) -> Settings:
        """A group, as the library takes it."""
        get = group.get
        variants = sum(bit for name, bit in _VARIANTS.items() if get(name))
        beta1, beta2 = get("betas") or (0, get("alpha", get("rho", 0)))
        return Settings(
            self.algorithm,
            variants | (0 if get("bias_correction", True) else _NO_BIAS_CORRECTION),
            group["lr"],
            group["weight_decay"],
            get("momentum", 0),
            get("dampening", 0),
            beta1,
            beta2,
            get("eps", 0),
            get("max_weight_norm", 0),
            get("lr_decay", 0),
            get("initial_accumulator_value", 0),
        )

    # ---- On Tensors ----

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the parameters' gradients, or make them zeros."""
        for _, _, parameter in self._tensors():
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad = Tensor._wrap(np.zeros_like(parameter._value))

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. `closure` is called first, for the result."""
        result = None if closure is None else closure()
        prepared = None
        for position, group, parameter in self._tensors():
            if parameter.grad is None:
                continue
            if group is not prepared:
                fragment, numbers = self._prepare(prepared := group)
            self._update(position, parameter, parameter.grad._value, fragment, numbers)
        return result

    def _tensors(self) -> list[tuple[int, Group, Tensor]]:
        pairs = [(group, item) for group in self.param_groups for item in group["params"]]
        if not pairs or any(isinstance(item, str) for _, item in pairs):
            raise ArgumentError(
                "this optimizer was not given Tensors to update; pass layer.parameters(), or give "
                "the optimizer to a Trainer"
            )
        return [(position, *pair) for position, pair in enumerate(pairs)]

    def _prepare(self, group: Group) -> tuple[_Fragment, dict[str, object]]:
        settings = self.settings(group)
        key = settings.variants, settings.momentum != 0
        if key not in self._sessions:
            self._sessions[key] = _Fragment(settings)
        return self._sessions[key], self._sessions[key].numbers(settings)

    def _update(
        self, position: int, parameter: Tensor, gradient: Any, fragment: _Fragment, numbers: Group
    ) -> None:
        weight: Any = parameter._value
        state = self.state.setdefault(position, {"steps": np.zeros((), np.int64)})
        is_narrow = weight.itemsize < 4
        if is_narrow and (
            "master" not in state or self._rounded.get(position, weight) is not weight
        ):
            state["master"] = weight.astype(np.float32)
        wide = state["master"] if is_narrow else weight
        inputs = {"weight": wide, "gradient": gradient, "steps": state["steps"], **numbers}
        in_place = {}
        for name, updated in fragment.state:
            if name not in state:
                state[name] = np.zeros_like(wide)
            inputs[name] = in_place[updated] = state[name]
        wide = fragment.session.run(inputs, out=in_place)["weight@updated"]
        state["steps"] += 1
        if is_narrow:
            state["master"] = wide
            wide = self._rounded[position] = wide.astype(weight.dtype)
        parameter._value = wide  # A tape may still hold the old elements.

    # ---- Saving ----

    def state_dict(self) -> dict[str, Any]:
        """Copies of the groups' settings, and of what step() keeps."""
        groups = [
            {key: value for key, value in group.items() if key != "params"}
            for group in self.param_groups
        ]
        return copy.deepcopy({"state": self.state, "param_groups": groups})

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Go on from what state_dict() gave."""
        groups = saved["param_groups"]
        if len(groups) != len(self.param_groups) or any(
            not self.defaults.keys() <= group.keys() for group in groups
        ):
            raise ArgumentError("the saved state is of another kind of optimizer, or other groups")
        for group in groups:
            _core.optimizer_model(self.settings(group))
        for group, settings in zip(self.param_groups, groups, strict=True):
            group.update(copy.deepcopy(settings))
        self.state = copy.deepcopy(dict(saved["state"]))
        self._rounded.clear()

    def __repr__(self) -> str:
        first = self.param_groups[0]
        return (
            f"{type(self).__name__}({', '.join(f'{key}={first[key]!r}' for key in self.defaults)})"
        )


class _Fragment:
    """The library's update of one weight, which has a plan for each shape."""

    def __init__(self, settings: Settings) -> None:
        model = Model._wrap(_core.optimizer_model(settings._replace(weight_decay=0)))
        self.session = Session(model, plan_cache_capacity=1024)
        names = [output.name for output in self.session.outputs[1:]]
        self.state = [(name.removesuffix("@updated"), name) for name in names]
        self._names = [info.name for info in self.session.optional_inputs]
        self._settings: Settings | None = None
        self._numbers: Group = {}

    def numbers(self, settings: Settings) -> Group:
        """The inputs for `settings`. A plan that is given no weight decay does without it."""
        if settings != self._settings:
            _core.optimizer_model(settings)
            self._numbers = {name: np.array(getattr(settings, name), float) for name in self._names}
            if not settings.weight_decay:
                del self._numbers["weight_decay"]
            self._settings = settings
        return self._numbers


def _listed(params: object) -> list[Any]:
    if params is None:
        return []
    if isinstance(params, Tensor | str | Mapping):
        return [params]
    if not isinstance(params, Iterable):
        raise ArgumentError(
            f"params is {params!r}, but must be parameters or groups; give a learning rate as lr="
        )
    items = list(params)
    if not items:
        raise ArgumentError("the optimizer was given an empty list of parameters")
    return items
