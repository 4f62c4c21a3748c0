"""Element types, in their three spellings: PopART's, NumPy's and ONNX's."""

import math
import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray

from tensmith._convert import DType
from tensmith.compat.popart._enums import DataType
from tensmith.compat.popart._errors import NotOfferedError, require, require_type, spaced

Array: TypeAlias = NDArray[Any]

_SCALARS: dict[DataType, type] = {
    DataType.UINT8: np.uint8,
    DataType.INT8: np.int8,
    DataType.UINT16: np.uint16,
    DataType.INT16: np.int16,
    DataType.INT32: np.int32,
    DataType.INT64: np.int64,
    DataType.UINT32: np.uint32,
    DataType.UINT64: np.uint64,
    DataType.BOOL: np.bool_,
    DataType.FLOAT: np.float32,
    DataType.FLOAT16: np.float16,
    DataType.BFLOAT16: ml_dtypes.bfloat16,
    DataType.DOUBLE: np.float64,
}
_DATA_TYPES = {np.dtype(scalar): data_type for data_type, scalar in _SCALARS.items()}


def to_dtype(kind: Any) -> DType:
    """`kind` is a DataType or its name, or a NumPy dtype or scalar class."""
    require_type("a data type", kind, str, DataType, np.dtype, type)
    if isinstance(kind, str):
        names = ", ".join(data_type.name for data_type in _SCALARS)
        require(kind in DataType.__members__, f"Unrecognised data type {kind}; use one of {names}")
        kind = DataType[kind]
    dtype: DType | None
    if isinstance(kind, DataType):
        dtype = np.dtype(_SCALARS[kind]) if kind in _SCALARS else None
    else:
        dtype = np.dtype(kind).newbyteorder("=")
    if dtype is None or dtype not in _DATA_TYPES:
        raise NotOfferedError(f"tensors of type {kind}")
    return dtype


def to_onnx_type(dtype: DType) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))


def from_onnx_type(code: int) -> DType:
    require(code and code in onnx.TensorProto.DataType.values(), f"{code} is no ONNX data type")
    return to_dtype(onnx.TensorProto.DataType.Name(code))


class TensorInfo:
    """A type and a shape: TensorInfo(array) or TensorInfo(type, shape)."""

    def __init__(self, dataType: Any, shape: Iterable[int] | None = None) -> None:
        if shape is None:
            require_type("without a shape, the argument", dataType, np.ndarray, np.generic)
            dataType, shape = dataType.dtype, tuple(dataType.shape)
        self._dtype = to_dtype(dataType)
        self._shape = tuple(map(operator.index, shape))

    def shape(self) -> list[int]:
        return list(self._shape)

    def rank(self) -> int:
        return len(self._shape)

    def dim(self, i: int) -> int:
        require(0 <= i < self.rank(), f"Invalid dimension {i} for a tensor of rank {self.rank()}")
        return self._shape[i]

    def nelms(self) -> int:
        return math.prod(self._shape)

    def nbytes(self) -> int:
        return self.nelms() * self._dtype.itemsize

    def dataType(self) -> DataType:
        return _DATA_TYPES[self._dtype]

    def data_type(self) -> str:
        return self.dataType().name

    def data_type_lcase(self) -> str:
        return self._dtype.name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorInfo) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self._dtype, self._shape))

    def __str__(self) -> str:
        return f"{self.data_type():<8}{spaced(self._shape)}"

    def __repr__(self) -> str:
        return f"TensorInfo({self.data_type()!r}, {self.shape()})"


class InputShapeInfo:
    """Shapes for the inputs that a model leaves open."""

    def __init__(self) -> None:
        self._infos: dict[str, TensorInfo] = {}

    def add(self, tensorId: str, tensorInfo: TensorInfo) -> None:
        require_type("tensorInfo", tensorInfo, TensorInfo)
        self._infos[tensorId] = tensorInfo

    def has(self, tensorId: str) -> bool:
        return tensorId in self._infos

    def get(self, tensorId: str) -> TensorInfo:
        require(self.has(tensorId), f"InputShapeInfo has no tensor '{tensorId}'")
        return self._infos[tensorId]
