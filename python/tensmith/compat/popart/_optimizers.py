"""PopART's optimizers, as descriptions. Their formulas are in _updates."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from tensmith._convert import DType
from tensmith.compat.popart._enums import (
    AdamMode,
    AdaptiveMode,
    DataType,
    SGDAccumulatorAndMomentum,
    WeightDecayMode,
)
from tensmith.compat.popart._errors import require, require_type
from tensmith.compat.popart._signatures import real, text, texts
from tensmith.compat.popart._types import to_dtype

Values: TypeAlias = Mapping[str, tuple[float, bool]]

LOSS_SCALING = "lossScaling"
_NO_VALUES: Values = {}
_UNPREFIXED = (LOSS_SCALING, "nesterov")


class Setting(NamedTuple):
    value: float
    is_const: bool = True

    @property
    def is_off(self) -> bool:
        """Whether it is zero for good."""
        return self.is_const and self.value == 0


@dataclass
class ClipNormSettings:
    weightIds: Sequence[str] | None  # None stands for all.
    maxNorm: float

    def __post_init__(self) -> None:
        self.weightIds = None if self.weightIds is None else texts(self.weightIds)
        self.maxNorm = real(self.maxNorm)
        require(self.maxNorm > 0, f"maxNorm is {self.maxNorm}, but it must be positive")

    @staticmethod
    def clipWeights(weightIds: Sequence[str], maxNorm: float) -> "ClipNormSettings":
        return ClipNormSettings(texts(weightIds), maxNorm)

    @staticmethod
    def clipAllWeights(maxNorm: float) -> "ClipNormSettings":
        return ClipNormSettings(None, maxNorm)


def _parse(values: Values, keys: Mapping[str, str]) -> dict[str, Setting]:
    """`keys` gives the name under which each accepted key is kept."""
    require_type("the optimizer's values", values, Mapping)
    settings = {}
    for key, pair in values.items():
        require(key in keys, f"Invalid optimizer key, {key}, the allowed keys are {list(keys)}")
        require(
            isinstance(pair, tuple) and len(pair) == 2,
            f"The value of {key} is {pair!r}, but it must be a tuple (value, isConst)",
        )
        settings[keys[key]] = Setting(float(np.float32(real(pair[0]))), bool(pair[1]))
    return settings


def _state_type(kind: DataType) -> DType | None:
    """None stands for the weight's own."""
    require_type("a state's type", kind, DataType)
    require(
        kind in (DataType.UNDEFINED, DataType.FLOAT, DataType.FLOAT16),
        f"An optimizer's state must be FLOAT or FLOAT16, not {kind.name}",
    )
    return None if kind == DataType.UNDEFINED else to_dtype(kind)


class Optimizer:
    _DEFAULTS: ClassVar[Mapping[str, float]] = {}

    def __init__(
        self,
        values: Values,
        clips: Iterable[ClipNormSettings],
        types: Sequence[DataType],
        *modes: object,
    ) -> None:
        """`types` are the accumulator's, and then those of the numbered states."""
        defaults = {**self._DEFAULTS, LOSS_SCALING: 1}
        keys = {
            name if name in _UNPREFIXED else f"default{name[0].upper()}{name[1:]}": name
            for name in defaults
        }
        self._settings = {name: Setting(float(np.float32(x))) for name, x in defaults.items()}
        self._settings |= _parse(values, keys)
        self._specifics: dict[str, dict[str, Setting]] = {}
        self._clips = list(clips)
        for clip in self._clips:
            require_type("an entry of clip_norm_settings", clip, ClipNormSettings)
        self._types, self._modes = list(map(_state_type, types)), modes
        self._check(self._settings)

    def insertSpecific(self, id: str, values: Values) -> None:
        require(text(id) not in self._specifics, f"Tensor {id} already has specific values")
        settings = self._settings | _parse(values, {name: name for name in self._DEFAULTS})
        self._check(settings)
        self._specifics[id] = settings

    def getLossScalingVal(self) -> float:
        return self._settings[LOSS_SCALING].value

    def _for_weight(self, weight: str) -> Mapping[str, Setting]:
        return self._specifics.get(weight, self._settings)

    def _check(self, settings: Mapping[str, Setting]) -> None:
        kind = type(self).__name__
        for name, (value, _) in settings.items():
            require(value >= 0, f"Negative {name} ({value}) in {kind}")
        require(not settings["learningRate"].is_off, f"Constant, zero learning rate in {kind}")
        require(settings[LOSS_SCALING].value > 0, f"Non-positive lossScaling in {kind}")

    def _check_replacement(self, other: "Optimizer") -> None:
        """A session has built all that is const into its program."""
        require_type("optimizer", other, Optimizer)

        def require_same(what: str, old: Any, new: Any) -> None:
            require(old == new, f"New optimizer is not a valid replacement: {what} would change")

        require_same("its class", self._DEFAULTS, other._DEFAULTS)
        require_same("its mode", self._modes, other._modes)
        require_same("its states' types", self._types, other._types)
        require_same("the clip norm settings", self._clips, other._clips)
        require_same(
            "the weights with specific values", set(self._specifics), set(other._specifics)
        )
        for weight in "", *self._specifics:
            for name, old in self._for_weight(weight).items():
                new, label = other._for_weight(weight)[name], f"{name} {weight}".strip()
                require_same(f"whether {label} is const", old.is_const, new.is_const)
                if old.is_const:
                    require_same(f"the const {label}", old.value, new.value)


class SGD(Optimizer):
    _DEFAULTS: ClassVar = {
        "learningRate": 0.1,
        "weightDecay": 0,
        "momentum": 0,
        "dampening": 0,
        "velocityScaling": 1,
        "nesterov": 0,
    }

    def __init__(
        self,
        dict: Values = _NO_VALUES,
        clip_norm_settings: Sequence[ClipNormSettings] = (),
        accumulatorAndMomentum: SGDAccumulatorAndMomentum = SGDAccumulatorAndMomentum.Combined,
        accumType: DataType = DataType.UNDEFINED,
        accl1Type: DataType = DataType.UNDEFINED,
    ) -> None:
        require_type("accumulatorAndMomentum", accumulatorAndMomentum, SGDAccumulatorAndMomentum)
        self._is_combined = accumulatorAndMomentum == SGDAccumulatorAndMomentum.Combined
        super().__init__(dict, clip_norm_settings, (accumType, accl1Type), self._is_combined)

    def _check(self, settings: Mapping[str, Setting]) -> None:
        super()._check(settings)
        require(settings["velocityScaling"].value > 0, "Non-positive velocity scaling in SGD")
        require(
            not (settings["nesterov"].value and settings["dampening"].value),
            "Nesterov momentum requires zero dampening",
        )


class ConstSGD(SGD):
    def __init__(
        self,
        learning_rate: float,
        weight_decay: float = 0,
        loss_scaling: float = 1,
        clip_norm_settings: Sequence[ClipNormSettings] = (),
    ) -> None:
        values = {
            "defaultLearningRate": (learning_rate, True),
            "defaultWeightDecay": (weight_decay, True),
            LOSS_SCALING: (loss_scaling, True),
        }
        super().__init__(values, clip_norm_settings)


class Adam(Optimizer):
    _DEFAULTS: ClassVar = {
        "learningRate": 0.1,
        "weightDecay": 0,
        "beta1": 0.9,
        "beta2": 0.999,
        "eps": 1e-6,
        "maxWeightNorm": 10,
    }

    def __init__(
        self,
        values: Values = _NO_VALUES,
        mode: AdamMode = AdamMode.Adam,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.Decay,
        accum_type: DataType = DataType.UNDEFINED,
        accl1_type: DataType = DataType.FLOAT,
        accl2_type: DataType = DataType.FLOAT,
        clip_norm_settings: Sequence[ClipNormSettings] = (),
        scaled_optimizer_state: bool = False,
    ) -> None:
        require_type("mode", mode, AdamMode)
        require_type("weight_decay_mode", weight_decay_mode, WeightDecayMode)
        self._mode, self._decay_mode = mode, weight_decay_mode
        self._scales_state = bool(scaled_optimizer_state)
        types = accum_type, accl1_type, accl2_type
        super().__init__(
            values, clip_norm_settings, types, mode, weight_decay_mode, self._scales_state
        )


class Adaptive(Optimizer):
    _DEFAULTS: ClassVar = {
        "learningRate": 0.01,
        "weightDecay": 0,
        "alpha": 0.99,
        "momentum": 0,
        "eps": 1e-6,
    }

    def __init__(
        self,
        values: Values = _NO_VALUES,
        mode: AdaptiveMode = AdaptiveMode.RMSProp,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.Decay,
        accum_type: DataType = DataType.UNDEFINED,
        accl1_type: DataType = DataType.FLOAT,
        accl2_type: DataType = DataType.FLOAT,
        accl3_type: DataType = DataType.FLOAT,
        rmsprop_tf_variant: bool = False,
    ) -> None:
        require_type("mode", mode, AdaptiveMode)
        require_type("weight_decay_mode", weight_decay_mode, WeightDecayMode)
        require(
            not rmsprop_tf_variant or mode in (AdaptiveMode.RMSProp, AdaptiveMode.CenteredRMSProp),
            "The rmsprop_tf_variant parameter is valid only with RMSProp and CenteredRMSProp",
        )
        self._mode, self._decay_mode = mode, weight_decay_mode
        self._follows_tensorflow = bool(rmsprop_tf_variant)
        types = accum_type, accl1_type, accl2_type, accl3_type
        super().__init__(values, (), types, mode, weight_decay_mode, self._follows_tensorflow)
