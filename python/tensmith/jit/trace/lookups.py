"""A plan checks only the indices whose elements it uses, but eager code checks them all."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Final

import numpy as np

from tensmith.builder import Builder
from tensmith.recording import Recording
from tensmith.tensor.operation import Attribute, Operand
from tensmith.tensor.tensor import Tensor

_ALONG_AXIS: Final = {"Gather", "GatherElements", "ScatterElements"}
_BY_TUPLES: Final = {"GatherND", "ScatterND"}
_BY_CLASS: Final = "NegativeLogLikelihoodLoss"


class CheckedRecording(Recording):
    """`in_range` has a bool scalar for each node that indexes, if `checks_indices` was set."""

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self.checks_indices = False
        self.in_range: list[Tensor] = []

    def node(
        self,
        operator: str,
        count: int,
        inputs: Sequence[Operand | None],
        attributes: Mapping[str, Attribute],
    ) -> list[Tensor]:
        results = super().node(operator, count, inputs, attributes)
        if self.checks_indices and operator in (*_ALONG_AXIS, *_BY_TUPLES, _BY_CLASS):
            table, indices = map(self.lift, inputs[:2])
            if None not in (*table.static_shape, *indices.static_shape):
                fits = _fits(operator, table.shape, indices.astype(np.int64), attributes)
                self.in_range.append(fits.all())
        return results


def _fits(
    operator: str, shape: list[int], indices: Tensor, attributes: Mapping[str, Any]
) -> Tensor:
    if operator == _BY_CLASS:
        is_ignored: Tensor = indices == attributes.get("ignore_index", 0)
        return is_ignored | ((indices >= 0) & (indices < shape[1]))
    if operator in _BY_TUPLES:
        extents = np.array(shape[attributes.get("batch_dims", 0) :][: indices.shape[-1]], np.int64)
    else:
        extents = np.array(shape[attributes.get("axis", 0)], np.int64)
    fits: Tensor = (indices >= -extents) & (indices < extents)
    return fits
