"""Logging, versions and the list of operators."""

import logging
import sys
from typing import NamedTuple

import tensmith
from tensmith.compat.popart._errors import require
from tensmith.compat.popart._opsets import GRAPHCORE_OPSET, ONNX_OPSETS
from tensmith.compat.popart._protos import GRAPHCORE
from tensmith.compat.popart._rules import GRAPHCORE_RULES

_VERSION = (3, 4, 0)  # Of the interface that is offered.
_LEVELS = {
    "TRACE": logging.DEBUG - 1,
    "DEBUG": logging.DEBUG,
    "INFO": logging.INFO,
    "WARN": logging.WARNING,
    "WARNING": logging.WARNING,
    "ERR": logging.ERROR,
    "ERROR": logging.ERROR,
    "CRITICAL": logging.CRITICAL,
    "OFF": logging.CRITICAL + 1,
}


_ROOT = logging.getLogger("popart")


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(f"{record.name} {record.levelname}: {record.getMessage()}", file=sys.stderr)


class Logger:
    """Python's logger "popart", or one below it. Once it has a level, it prints as PopART does."""

    def __init__(self, name: str) -> None:
        self._logger = _ROOT if name == "all" else _ROOT.getChild(name)
        self.debug, self.info = self._logger.debug, self._logger.info
        self.warn, self.error = self._logger.warning, self._logger.error
        self.critical = self._logger.critical

    def setLevel(self, level: str) -> None:
        require(level in _LEVELS, f"Unknown log level {level}; use one of {', '.join(_LEVELS)}")
        self._logger.setLevel(_LEVELS[level])
        if not _ROOT.handlers:
            _ROOT.addHandler(_StandardError())
            _ROOT.propagate = False


def getLogger(name: str = "all") -> Logger:
    return Logger(name)


def versionNumber() -> tuple[int, int, int]:
    return _VERSION


def versionString() -> str:
    return f"{'.'.join(map(str, _VERSION))}+tensmith.{tensmith.__version__}"


class OperatorIdentifier(NamedTuple):
    domain: str
    type: str
    version: int


def getSupportedOperations(includeInternal: bool) -> list[OperatorIdentifier]:
    """The internal ones are tensmith's own, which customOp() can add."""
    found = [OperatorIdentifier(GRAPHCORE, name, GRAPHCORE_OPSET) for name in GRAPHCORE_RULES]
    for full_name, since in tensmith.operators().items():
        domain, _, name = full_name.rpartition(":")
        if (not domain and since <= ONNX_OPSETS[-1]) or (
            includeInternal and domain == "ai.tensmith"
        ):
            found.append(OperatorIdentifier(domain or "ai.onnx", name, since))
    return sorted(found)
