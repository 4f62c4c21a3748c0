"""cinn.common: element types and targets."""

import dataclasses
import enum
import platform
from collections.abc import Sequence

from tensmith.compat.cinn._names import reset_name_id
from tensmith.device import check_device, devices
from tensmith.errors import UnsupportedError
from tensmith.tensor import as_dtype

__all__ = [
    "BFloat16",
    "Bool",
    "DefaultHostTarget",
    "DefaultNVGPUTarget",
    "DefaultTarget",
    "Float",
    "Float16",
    "Int",
    "String",
    "Target",
    "Type",
    "UInt",
    "Void",
    "get_target",
    "is_compiled_with_cuda",
    "is_compiled_with_cudnn",
    "reset_name_id",
    "set_target",
    "type_of",
]

_GPU = "cuda:0"


@dataclasses.dataclass(frozen=True)
class Type:
    """An element type. Where a test takes `bits`, -1 stands for any width."""

    _family: str
    _bits: int = 0
    _lanes: int = 1

    def __str__(self) -> str:
        name = f"{self._family}{self._bits if self._bits > 1 else ''}"
        return name if self._lanes == 1 else f"{name}<{self._lanes}>"

    def _is(self, families: Sequence[str], bits: int = -1) -> bool:
        return self._family in families and bits in (-1, self._bits)

    def bits(self) -> int:
        return self._bits

    def lanes(self) -> int:
        return self._lanes

    def is_scalar(self) -> bool:
        return self._lanes == 1

    def is_vector(self) -> bool:
        return self._lanes > 1

    def is_float(self, bits: int = -1) -> bool:
        return self._is(["float", "bfloat"], bits)

    def is_float16(self) -> bool:
        return self._is(["float"], 16)

    def is_bfloat16(self) -> bool:
        return self._is(["bfloat"])

    def is_int(self, bits: int = -1) -> bool:
        return self._is(["int"], bits)

    def is_uint(self, bits: int = -1) -> bool:
        """In CINN a bool is an unsigned integer of one bit."""
        return self._is(["uint", "bool"], bits)

    def is_bool(self) -> bool:
        return self._is(["bool"])

    def is_void(self) -> bool:
        return self._is(["void"])

    def is_string(self) -> bool:
        return self._is(["string"])


def Float(bits: int, lanes: int = 1) -> Type:
    return Type("float", bits, lanes)


def Float16(lanes: int = 1) -> Type:
    return Float(16, lanes)


def BFloat16(lanes: int = 1) -> Type:
    return Type("bfloat", 16, lanes)


def Int(bits: int, lanes: int = 1) -> Type:
    return Type("int", bits, lanes)


def UInt(bits: int, lanes: int = 1) -> Type:
    return Bool(lanes) if bits == 1 else Type("uint", bits, lanes)


def Bool(lanes: int = 1) -> Type:
    return Type("bool", 1, lanes)


def Void() -> Type:
    return Type("void")


def String() -> Type:
    return Type("string")


def type_of(name: str) -> Type:
    if name in ("void", "string"):
        return Type(name)
    dtype = as_dtype(name)
    return Bool() if dtype.kind == "b" else Type(dtype.name.rstrip("0123468"), 8 * dtype.itemsize)


@dataclasses.dataclass
class Target:
    """Where a program is to run: on the first CUDA device for NVGPU, and otherwise on the CPU."""

    class OS(enum.Enum):
        Unk, Linux, Windows = -1, 0, 1

    class Arch(enum.Enum):
        Unk, X86, ARM, NVGPU = -1, 0, 1, 2

    class Bit(enum.Enum):
        Unk, k32, k64 = -1, 0, 1

    class Feature(enum.Enum):
        JIT, Debug = 0, 1

    os: OS = OS.Unk
    arch: Arch = Arch.Unk
    bits: Bit = Bit.Unk
    features: list[Feature] = dataclasses.field(default_factory=list)

    def defined(self) -> bool:
        return all(field.name != "Unk" for field in (self.os, self.arch, self.bits))


def DefaultHostTarget() -> Target:
    is_arm = platform.machine() in ("aarch64", "arm64")
    return Target(Target.OS.Linux, Target.Arch.ARM if is_arm else Target.Arch.X86, Target.Bit.k64)


def DefaultNVGPUTarget() -> Target:
    return Target(Target.OS.Linux, Target.Arch.NVGPU, Target.Bit.k64)


def DefaultTarget() -> Target:
    return DefaultNVGPUTarget() if is_compiled_with_cuda() else DefaultHostTarget()


def device_of(target: Target) -> str:
    return _GPU if target.arch is Target.Arch.NVGPU else "cpu"


# Chosen when it is first asked for, since looking for a GPU loads its driver.
_target: Target | None = None


def get_target() -> Target:
    global _target
    _target = _target or DefaultTarget()
    return _target


def set_target(target: Target) -> None:
    global _target
    _target = target


def is_compiled_with_cuda() -> bool:
    """Whether this process can run a program on DefaultNVGPUTarget()."""
    try:
        check_device(_GPU)
    except UnsupportedError:
        return False
    return True


def is_compiled_with_cudnn() -> bool:
    return is_compiled_with_cuda() and any(
        found.device == _GPU and "cuDNN" in found.runtime for found in devices()
    )
