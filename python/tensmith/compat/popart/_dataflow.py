"""Which tensors a step returns, and from which of its micro-batches."""

from collections.abc import Iterable, Mapping

from tensmith.compat.popart._enums import AnchorReturnTypeId, ExchangeStrategy, TileSet
from tensmith.compat.popart._errors import require, require_type
from tensmith.compat.popart._signatures import integer, text, texts

_KINDS = {kind.name.upper(): kind for kind in AnchorReturnTypeId}


class AnchorReturnType:
    def __init__(
        self,
        anchorReturnTypeString: str,
        returnPeriod: int | None = None,
        tileSet: TileSet = TileSet.Compute,
        exchangeStrategy: ExchangeStrategy = ExchangeStrategy.JustInTime,
    ) -> None:
        word = text(anchorReturnTypeString)
        require(word.upper() in _KINDS, f"Invalid anchor return type ID supplied: {word}")
        self._kind = _KINDS[word.upper()]
        if isinstance(returnPeriod, TileSet):  # The overload that has no period.
            returnPeriod = None
        if self._kind != AnchorReturnTypeId.EveryN:
            require(
                returnPeriod is None,
                "A return period should not be supplied for this anchor return type",
            )
        else:
            require(returnPeriod is not None, "Must specify return period with option 'EVERYN'")
            require(integer(returnPeriod) > 0, "Anchor return period must be greater than zero")
        self._period = integer(returnPeriod or 0)

    def id(self) -> AnchorReturnTypeId:
        return self._kind

    def rp(self) -> int:
        require(self._period, "A return period is only defined for the anchor return type EveryN")
        return self._period

    def __repr__(self) -> str:
        return f"AnchorReturnType({self._kind.name!r}{f', {self._period}' if self._period else ''})"

    def _rounds(self, batches: int, accumulations: int) -> list[int]:
        """The extents in front of the replicas' in the anchor's array, ones included."""
        if self._kind in (AnchorReturnTypeId.Final, AnchorReturnTypeId.Sum):
            return []
        return [batches // (self._period or 1), accumulations]

    def _returns(self, number: int, count: int) -> bool:
        """Whether something is returned after micro-batch `number` of `count`, counting from 1."""
        if self._kind in (AnchorReturnTypeId.Final, AnchorReturnTypeId.Sum):
            return number == count
        return number % (self._period or 1) == 0


class DataFlow:
    def __init__(
        self,
        batchesPerStep: int,
        anchorTensors: Mapping[str, AnchorReturnType] | Iterable[str] = (),
        anchorReturnType: AnchorReturnType | None = None,
        *,
        anchorIds: Iterable[str] = (),
    ) -> None:
        self._batches = integer(batchesPerStep)
        require(self._batches > 0, "'Batches per step' must be greater than zero")
        if not isinstance(anchorTensors, Mapping):
            ids = texts(anchorTensors) + texts(anchorIds)
            anchorTensors = dict.fromkeys(ids, anchorReturnType or AnchorReturnType("All"))
        self._anchors = {name: anchorTensors[name] for name in sorted(texts(anchorTensors))}
        for name, kind in self._anchors.items():
            require_type(f"the anchor of '{name}'", kind, AnchorReturnType)
            if kind.id() == AnchorReturnTypeId.EveryN:
                require(
                    kind.rp() <= self._batches,
                    "Return period must be <= to the number of batches per step",
                )
                require(
                    self._batches % kind.rp() == 0,
                    "Return period must be a factor of the number of batches per step",
                )

    def batchesPerStep(self) -> int:
        return self._batches

    def anchors(self) -> list[str]:
        return list(self._anchors)

    def nAnchors(self) -> int:
        return len(self._anchors)

    def isAnchored(self, id: str) -> bool:
        return id in self._anchors

    def art(self, id: str) -> AnchorReturnType:
        require(self.isAnchored(id), f"Tensor '{id}' is not an anchor")
        return self._anchors[id]
