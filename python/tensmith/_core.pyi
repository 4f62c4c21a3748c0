from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Self, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

_Path: TypeAlias = str | PathLike[str]
_Info: TypeAlias = tuple[str, np.dtype[Any] | None, tuple[int | str | None, ...] | None]

version: str

def instruction_sets() -> list[tuple[str, bool]]: ...  # In tsm_isa's order; which can run.
def relabel_bfloat16(capsule: object, /) -> bool: ...

@final
class Memory: ...

@final
class Model:
    @staticmethod
    def load(path: _Path, /) -> Model: ...
    @staticmethod
    def parse(serialized: bytes | bytearray | memoryview, /) -> Model: ...
    def save(self, path: _Path, external_data: bool, /) -> None: ...
    def serialize(self) -> bytes: ...
    def describe(self) -> dict[str, Any]: ...

@final
class Session:
    def __new__(
        cls,
        model: Model,
        threads: int,
        plan_cache_capacity: int,
        compile: int,
        isa: int,
        engine: int,
        variables: tuple[tuple[str, str | None], ...],
    ) -> Self: ...
    def run(
        self,
        inputs: Mapping[str, object],
        outputs: Sequence[str] | None,
        out: Mapping[str, NDArray[Any]] | None,
        /,
    ) -> dict[str, NDArray[Any]]: ...
    def profile(self, inputs: Mapping[str, object], runs: int, /) -> dict[str, Any]: ...
    def inputs(self) -> tuple[_Info, ...]: ...
    def optional_inputs(self) -> tuple[_Info, ...]: ...
    def outputs(self) -> tuple[_Info, ...]: ...
    def statistics(self) -> tuple[int, int, int, int, float]: ...
    def get_variable(self, name: str, /) -> NDArray[Any]: ...
    def set_variable(self, name: str, value: object, dtype: np.dtype[Any], /) -> None: ...
