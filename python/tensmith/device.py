"""The GPUs that a Session, a Trainer or a jitted function can run on."""

from typing import NamedTuple

from tensmith import _core
from tensmith.builder import Builder
from tensmith.session import Device, Session


class DeviceInfo(NamedTuple):
    """`device` is the argument that chooses it, such as "cuda:0", and `name` the product's."""

    device: str
    name: str
    runtime: str
    memory_bytes: int
    compute_units: int
    float64: bool
    is_cpu: bool


def devices() -> list[DeviceInfo]:
    """The CUDA and OpenCL devices of this machine. "cpu" is always there, and is not listed.

    This loads their drivers, which a process that is forked afterwards cannot use.
    """
    return [DeviceInfo(**found) for found in _core.describe_devices()["devices"]]


def unavailable_drivers() -> dict[str, str]:
    """For "cuda" and "opencl", if it has no device here, the reason."""
    reasons: dict[str, str] = _core.describe_devices()["unavailable"]
    return reasons


def check_device(device: Device) -> None:
    """Raises what a Session would, unless this process can use the device."""
    if device != "cpu":
        Session(Builder().finish(), device=device)


def has_device(device: Device) -> bool:
    """Whether devices() lists it. One without an index is the first of its kind."""
    return any(device in (x.device, x.device.removesuffix(":0")) for x in devices())
