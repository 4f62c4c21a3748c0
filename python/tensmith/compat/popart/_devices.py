"""Devices. Whichever is asked for, the CPU stands in for it, and reports what was asked."""

from collections.abc import Mapping
from typing import Any, Self

from tensmith.compat.popart._enums import (
    DeviceConnectionType,
    DeviceSelectionCriterion,
    DeviceType,
    SyncPattern,
)
from tensmith.compat.popart._errors import require

_TILES = 1472


class DeviceInfo:
    def __init__(
        self,
        kind: DeviceType,
        ipus: int = 1,
        tiles: int = 0,
        number: int = 0,
        connection: DeviceConnectionType = DeviceConnectionType.Always,
    ) -> None:
        require(ipus >= 1, f"A device needs at least one IPU, not {ipus}")
        self.type, self.id, self.connectionType = kind, number, connection
        self.numIpus, self.tilesPerIPU = ipus, tiles or _TILES
        self.isAttached = connection == DeviceConnectionType.Always

    def attach(self) -> bool:
        self.isAttached = True
        return True

    def tryAttachUntilTimeout(self) -> bool:
        return self.attach()

    def detach(self) -> None:
        self.isAttached = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.detach()

    def __repr__(self) -> str:
        return f"DeviceInfo({self.type.name} on the CPU, id={self.id}, numIpus={self.numIpus})"


def _configured(kind: DeviceType, options: Mapping[str, Any]) -> DeviceInfo:
    counts = []
    for key, default in ("numIPUs", 1), ("tilesPerIPU", 0):
        count = str(default if options.get(key) is None else options[key])
        require(count.isdecimal(), f"The device option {key} is '{count}', and not a count")
        counts.append(int(count))
    return DeviceInfo(kind, counts[0], counts[1])


class DeviceManager:
    def createCpuDevice(self) -> DeviceInfo:
        return DeviceInfo(DeviceType.Cpu, tiles=1)

    def createIpuModelDevice(self, options: Mapping[str, Any] = {}) -> DeviceInfo:
        return _configured(DeviceType.IpuModel, options)

    def createSimDevice(self, options: Mapping[str, Any] = {}) -> DeviceInfo:
        return _configured(DeviceType.Sim, options)

    def createOfflineIPUDevice(self, opts: Mapping[str, Any] = {}) -> DeviceInfo:
        return _configured(DeviceType.OfflineIpu, opts)

    def acquireAvailableDevice(
        self,
        numIpus: int = 1,
        tilesPerIpu: int = 0,
        pattern: SyncPattern = SyncPattern.Full,
        connectionType: DeviceConnectionType = DeviceConnectionType.Always,
        selectionCriterion: DeviceSelectionCriterion = DeviceSelectionCriterion.First,
    ) -> DeviceInfo:
        return DeviceInfo(DeviceType.Cpu, numIpus, tilesPerIpu, connection=connectionType)

    def acquireDeviceById(
        self,
        id: int,
        pattern: SyncPattern = SyncPattern.Full,
        connectionType: DeviceConnectionType = DeviceConnectionType.Always,
    ) -> DeviceInfo:
        return DeviceInfo(DeviceType.Cpu, number=id, connection=connectionType)

    # The CPU is never busy, so these never give None.
    tryAcquireAvailableDevice = acquireAvailableDevice
    tryAcquireDeviceById = acquireDeviceById

    def enumerateDevices(
        self,
        pattern: SyncPattern = SyncPattern.Full,
        numIpus: int = 1,
        deviceType: DeviceType = DeviceType.Ipu,
        connectionType: DeviceConnectionType = DeviceConnectionType.Always,
        tilesPerIPU: int = 0,
    ) -> list[DeviceInfo]:
        return [DeviceInfo(DeviceType.Cpu, numIpus, tilesPerIPU, connection=connectionType)]

    def setOnDemandAttachTimeout(self, attachTimeout: int) -> None:
        """Attaching never waits."""
