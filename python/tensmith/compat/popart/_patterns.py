"""Patterns switch rewrites that keep values. tensmith makes its own, so these are only recorded."""

from collections.abc import Iterable
from typing import Self

from tensmith.compat import MissingNameError
from tensmith.compat.popart._enums import PatternsLevel
from tensmith.compat.popart._errors import require
from tensmith.compat.popart._signatures import texts

_GRADIENTS = """MatMulLhs MatMulRhs MulArg SubtractArg1 DivArg0 DivArg1 PowArg0 PowArg1 Atan2Arg0
    Atan2Arg1 FmodArg0 Exp Expm1 Log Log1p Sqrt Abs Sin Cos Reciprocal ConvFlipWeights"""
_OTHER_MANDATORY = """MatMulOp ConvTranspose ConvDataGrad CoshOp ScanToLoop LoopScanOut
    AllReduceToIdentity ZerosLikeOpPattern RandomNormalLikeOpPattern RandomUniformLikeOpPattern"""
_ON = """InPlace PreUniRepl PostNRepl OpToIdentity SoftmaxGradDirect NlllWithSoftmaxGradDirect
    SumToAdd DecomposeBinaryConstScalar UpsampleToResize PadSum SplitOp SplitGradOpToConcat
    NegativeOneScale InitAccumulate PackedDataBlock ExpandCast LambSerialisedWeight
    ConvFlipWeightsDoubleFlip RemoveUnnecessaryLossGradCast TransposeToIdentityOrReshapePattern"""
_OFF = """LSTMOp SplitGather TiedGather TiedGatherAccumulate Slice2SliceSubsample
    UpdateInplacePrioritiesForIpu"""
_PROPERTY_NAMES = """InPlace PreUniRepl PostNRepl OpToIdentity SoftMaxGradDirect SubtractArg1GradOp
    NlllWithSoftMaxGradDirect MulArgGradOp MatMulOp MatMulLhsGradOp MatMulRhsGradOp"""

_MANDATORY = {*(f"{name}GradOp" for name in _GRADIENTS.split()), *_OTHER_MANDATORY.split()}
_DEFAULT = _MANDATORY.union(_ON.split())
_ALL = _DEFAULT.union(_OFF.split())
_LEVELS = dict(zip(PatternsLevel, (set[str](), _MANDATORY, _DEFAULT, _ALL), strict=True))
_PROPERTIES = {name: name.replace("SoftMax", "Softmax") for name in _PROPERTY_NAMES.split()}


def _known(name: str) -> str:
    require(name in _ALL, f"Unknown pattern {name}")
    return name


class Patterns:
    _enabled: set[str]
    _asserts: bool

    def __init__(self, level: PatternsLevel | Iterable[str] = PatternsLevel.Default) -> None:
        names = _LEVELS[level] if isinstance(level, PatternsLevel) else map(_known, texts(level))
        vars(self).update(_enabled=set(names), _asserts=True)

    def isPatternEnabled(self, name: str) -> bool:
        return _known(name) in self._enabled

    def enablePattern(self, name: str, enable: bool) -> Self:
        require(
            enable or name not in _MANDATORY or not self._asserts,
            f"Pattern '{name}' must be enabled, unless you call enableRuntimeAsserts(False)",
        )
        (self._enabled.add if enable else self._enabled.discard)(_known(name))
        return self

    def enableRuntimeAsserts(self, enable: bool) -> Self:
        vars(self)["_asserts"] = bool(enable)
        return self

    def __getattr__(self, name: str) -> bool:
        return self.isPatternEnabled(self._pattern_of(name))

    def __setattr__(self, name: str, enable: bool) -> None:
        self.enablePattern(self._pattern_of(name), enable)

    @staticmethod
    def _pattern_of(attribute: str) -> str:
        if attribute not in _PROPERTIES:
            raise MissingNameError(f"tensmith does not offer popart.Patterns.{attribute}")
        return _PROPERTIES[attribute]

    def __repr__(self) -> str:
        return f"Patterns({sorted(self._enabled)})"
