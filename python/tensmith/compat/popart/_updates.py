"""The weight update, by PopART's formulas. Adam and the adaptive methods are the library's Update
operator. PopART's SGD, whose state is its own, and TensorFlow's RMSProp are spelt out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensmith._convert import DType
from tensmith.compat.popart import _names as names
from tensmith.compat.popart._enums import AdamMode, AdaptiveMode, WeightDecayMode
from tensmith.compat.popart._errors import require
from tensmith.compat.popart._graph import Value, total
from tensmith.compat.popart._optimizers import LOSS_SCALING, SGD, Adam, Adaptive, Optimizer
from tensmith.compat.popart._program import Program

# The inputs of ai.tensmith:Update after the weight and the gradient. The states come back.
_STATES = ("velocity", "mean", "squares", "extra")
_UPDATE_INPUTS = (
    *("steps", *_STATES, "learning_rate", "weight_decay", "momentum", "dampening"),
    *("beta1", "beta2", "epsilon", "max_weight_norm"),
)


@dataclass
class Weight:
    name: str
    stored: Value
    value: Value  # In float32 or better, as is all that is computed from it.
    push: Value  # At first the gradient, still loss-scaled. Later, whatever clipping acts on.
    states: dict[str, Value] = field(default_factory=dict)  # By prefix.


class Updates:
    """Goes over the weights twice, because clipping needs all of a group before any can move."""

    operator = ""  # What _serializeIr() calls one weight's update.

    def __init__(self, program: Program, optimizer: Optimizer) -> None:
        self.program, self.optimizer = program, optimizer
        self.weights: dict[str, Weight] = {}
        # The settings that are not const, by name and by the weight that they are specific to.
        self.knobs: dict[tuple[str, str], Value] = {}
        self.loss_scale = self._setting(LOSS_SCALING, "")

    def _setting(self, name: str, owner: str) -> Value:
        value, is_const = self.optimizer._for_weight(owner)[name]
        if is_const:
            return self.program.graph.constant(value, np.float32)
        if (name, owner) not in self.knobs:
            self.knobs[name, owner] = self.program.add_cell(np.array(value, np.float32))
        return self.knobs[name, owner]

    def setting(self, weight: Weight, name: str) -> Value:
        owner = weight.name if weight.name in self.optimizer._specifics else ""
        return self._setting(name, owner).to(weight.value.dtype)

    def uses(self, weight: Weight, name: str) -> bool:
        return not self.optimizer._for_weight(weight.name)[name].is_off

    def state(self, weight: Weight, prefix: str, dtype: DType | None, first: float = 0) -> Value:
        """A model that modelToHost() wrote has the state already, and training goes on from it."""
        name, host = prefix + weight.name, self.program.host
        shape = () if prefix == names.STEP else weight.stored.shape
        fresh = np.full(shape, first, dtype or weight.stored.dtype)
        saved = host.get(name, fresh)
        require(saved.size == fresh.size, f"The model's {name} does not have the shape {shape}")
        host[name] = saved.astype(fresh.dtype, copy=False).reshape(shape)
        weight.states[prefix] = self.program.add_home(name)
        return weight.states[prefix].to(weight.value.dtype)

    def keep(self, weight: Weight, prefix: str, value: Value) -> None:
        home = weight.states[prefix]
        self.program.iteration_writes[home] = value = value.to(home.dtype)
        self.program.publish(prefix + weight.name, value, is_late=True)

    def apply(self, gradients: Mapping[str, Value]) -> None:
        for name, gradient in gradients.items():
            stored = self.program.homes[name][0]
            self.weights[name] = weight = Weight(name, stored, stored.widen(), gradient)
            self.prepare(weight)
        self._clip()
        for name, weight in self.weights.items():
            updated = self.finish(weight).to(weight.stored.dtype)
            self.program.iteration_writes[weight.stored] = updated
            self.program.publish(name, updated, is_late=True)
            self.program.publish(names.UPDATED + name, updated, is_late=True)

    def _clip(self) -> None:
        clipped: set[str] = set()
        for clip in self.optimizer._clips:
            ids = list(self.weights if clip.weightIds is None else clip.weightIds)
            for name in ids:
                require(
                    name in self.weights, f"Cannot clip '{name}': it is no weight that is trained"
                )
                require(name not in clipped, f"Weight '{name}' is in more than one clipping group")
                clipped.add(name)
            if not (group := [self.weights[name] for name in ids]):
                continue
            norm = total([w.push.reduce("SumSquare").to(np.float64) for w in group]).sqrt()
            factor = norm.like(clip.maxNorm) / norm.apply("Max", clip.maxNorm)
            for weight in group:
                weight.push *= factor.to(weight.push.dtype)

    def unscaled(self, weight: Weight) -> Value:
        return weight.push / self.loss_scale.to(weight.push.dtype)

    def decayed(self, weight: Weight, x: Value) -> Value:
        """x + weightDecay * weight."""
        if not self.uses(weight, "weightDecay"):
            return x
        return x + weight.value * self.setting(weight, "weightDecay")

    def prepare(self, weight: Weight) -> None:
        """Turns `weight.push` into what is clipped."""
        raise NotImplementedError

    def finish(self, weight: Weight) -> Value:
        """Keeps the new state, and gives the new weight."""
        raise NotImplementedError


class _Sgd(Updates):
    optimizer: SGD
    operator = "SGD0VarUpdate"

    def __init__(self, program: Program, optimizer: SGD) -> None:
        super().__init__(program, optimizer)
        self._velocities: dict[str, Value] = {}  # Times the velocity scaling, as they are stored.

    def _share(self, weight: Weight) -> Value:
        return (1 - self.setting(weight, "dampening")) * self.setting(weight, "velocityScaling")

    def _decay_in_advance(self, weight: Weight, value: Value) -> Value:
        return value * (self._share(weight) * self.setting(weight, "weightDecay"))

    def prepare(self, weight: Weight) -> None:
        if not self.uses(weight, "momentum"):
            return
        gradient, momentum = self.unscaled(weight), self.setting(weight, "momentum")
        if self.optimizer._is_combined:
            self.operator, is_new = (
                "SGD1VarUpdate",
                names.ACCL + weight.name not in self.program.host,
            )
            velocity = self.state(weight, names.ACCL, None) + gradient * self._share(weight)
            if is_new and self.uses(weight, "weightDecay"):
                first = self._decay_in_advance(weight, weight.value).to(weight.stored.dtype)
                self.program.setup_writes[weight.states[names.ACCL]] = first
        else:
            self.operator = "SGD2VarUpdate"
            velocity = self.state(weight, names.ACCL1, self.optimizer._types[1]) * momentum
            velocity += self.decayed(weight, gradient) * self._share(weight)
        weight.push = self._velocities[weight.name] = velocity
        if self.uses(weight, "nesterov"):
            ahead = self.decayed(weight, gradient) * self.setting(weight, "velocityScaling")
            looks_ahead = self.setting(weight, "nesterov").to(np.bool_)
            weight.push = (ahead + velocity * momentum).where(looks_ahead, velocity)

    def _without_momentum(self, weight: Weight, rate: Value) -> Value:
        """It comes down to two factors, which programs anchor to follow their schedules."""
        kept = 1 - rate * self.setting(weight, "weightDecay")
        rate /= self.loss_scale.to(rate.dtype)
        if weight.name not in self.optimizer._specifics:
            for prefix, factor in (names.SCALED_RATE, rate), (names.DECAY_FACTOR, kept):
                factor = factor.to(weight.stored.dtype)
                self.program.publish(prefix + factor.info.data_type(), factor)
        return weight.value * kept - weight.push * rate

    def finish(self, weight: Weight) -> Value:
        rate, velocity = self.setting(weight, "learningRate"), self._velocities.get(weight.name)
        if velocity is None:
            return self._without_momentum(weight, rate * (1 - self.setting(weight, "dampening")))
        updated = weight.value - weight.push * (rate / self.setting(weight, "velocityScaling"))
        if not self.optimizer._is_combined:
            self.keep(weight, names.ACCL1, velocity)
            return updated
        known = velocity * self.setting(weight, "momentum")
        if self.uses(weight, "weightDecay"):
            known += self._decay_in_advance(weight, updated)
        self.keep(weight, names.ACCL, known)
        return updated


class _WithUpdateOperator(Updates):
    optimizer: Adam | Adaptive

    @property
    def _decouples_decay(self) -> bool:
        return self.optimizer._decay_mode == WeightDecayMode.Decay

    def prepare(self, weight: Weight) -> None:
        weight.push = self.unscaled(weight)
        if not self._decouples_decay:
            weight.push = self.decayed(weight, weight.push)

    def numbered_state(self, weight: Weight, number: int, first: float = 0) -> Value:
        return self.state(weight, _NUMBERED[number], self.optimizer._types[number], first)

    def update(
        self, weight: Weight, states: Mapping[str, int], inputs: dict[str, Value], **attributes: Any
    ) -> Value:
        """`states` says which of PopART's numbered states is which of the operator's."""
        inputs |= {role: self.numbered_state(weight, number) for role, number in states.items()}
        inputs["learning_rate"] = self.setting(weight, "learningRate")
        if self._decouples_decay:
            inputs["weight_decay"] = self.setting(weight, "weightDecay")
        updated, *kept = self.program.graph.add(
            "ai.tensmith:Update",
            [weight.value, weight.push, *map(inputs.get, _UPDATE_INPUTS)],
            {"decoupled_decay": 1, **attributes},
            [None, *(None if role in states else "" for role in _STATES)],
        )
        for role, value in zip([role for role in _STATES if role in states], kept, strict=True):
            self.keep(weight, _NUMBERED[states[role]], value)
        return updated


_NUMBERED = {1: names.ACCL1, 2: names.ACCL2, 3: names.ACCL3}


class _Adam(_WithUpdateOperator):
    optimizer: Adam
    operator = "AdamVarUpdate"

    def finish(self, weight: Weight) -> Value:
        mode, epsilon = self.optimizer._mode, self.setting(weight, "eps")
        if self.optimizer._scales_state:
            scale = self.loss_scale.to(epsilon.dtype)
            weight.push, epsilon = weight.push * scale, epsilon * scale
        inputs = {name: self.setting(weight, name) for name in ("beta1", "beta2")}
        inputs |= {"epsilon": epsilon, "max_weight_norm": self.setting(weight, "maxWeightNorm")}
        corrects_bias = mode not in (AdamMode.AdamNoBias, AdamMode.LambNoBias)
        if corrects_bias:
            inputs["steps"] = self.state(weight, names.STEP, np.dtype(np.float32))
            self.keep(weight, names.STEP, inputs["steps"] + 1)
        return self.update(
            weight,
            {"mean": 1, "squares": 2},
            inputs,
            algorithm=mode.name.removesuffix("NoBias").lower(),
            bias_correction=int(corrects_bias),
            epsilon_in_maximum=0,
        )


class _Adaptive(_WithUpdateOperator):
    optimizer: Adaptive
    operator = "ScaledVarUpdate"

    def finish(self, weight: Weight) -> Value:
        mode, states = self.optimizer._mode, {"squares": 1}
        if self.optimizer._follows_tensorflow:
            return self._as_tensorflow(weight)
        if mode in (AdaptiveMode.CenteredRMSProp, AdaptiveMode.AdaDelta):
            states["extra" if mode == AdaptiveMode.AdaDelta else "mean"] = 2
        if self.uses(weight, "momentum"):
            states["velocity"] = 3
        settings = {"beta2": "alpha", "epsilon": "eps", "momentum": "momentum"}
        inputs = {role: self.setting(weight, name) for role, name in settings.items()}
        algorithm = mode.name.removeprefix("Centered").lower()
        return self.update(weight, states, inputs, algorithm=algorithm)

    def _as_tensorflow(self, weight: Weight) -> Value:
        alpha, rate = self.setting(weight, "alpha"), self.setting(weight, "learningRate")

        def average(number: int, news: Value, first: float) -> Value:
            value = self.numbered_state(weight, number, first) * alpha + news * (1 - alpha)
            self.keep(weight, _NUMBERED[number], value)
            return value

        spread = average(1, weight.push * weight.push, 1)
        if self.optimizer._mode == AdaptiveMode.CenteredRMSProp:
            mean = average(2, weight.push, 0)
            spread -= mean * mean
        step = weight.push / (spread + self.setting(weight, "eps")).sqrt()
        if self.uses(weight, "momentum"):  # The rate goes into the velocity, and skips the decay.
            step = self.numbered_state(weight, 3) * self.setting(weight, "momentum") + step * rate
            self.keep(weight, names.ACCL3, step)
            rate = rate.like(1)
        return weight.value - (self.decayed(weight, step) if self._decouples_decay else step) * rate


def updates_for(program: Program, optimizer: Optimizer) -> Updates:
    if isinstance(optimizer, SGD):
        return _Sgd(program, optimizer)
    return (_Adam if isinstance(optimizer, Adam) else _Adaptive)(program, optimizer)
