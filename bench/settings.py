"""What every suite is told."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


class BenchmarkError(Exception):
    """A figure cannot be had, or would mean nothing."""


@dataclass(frozen=True)
class Settings:
    threads: int
    rounds: int
    model_folder: Path
    torch_python: str | None
    compile: Literal["auto", "always", "never"]
