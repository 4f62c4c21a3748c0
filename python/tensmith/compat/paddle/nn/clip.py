"""paddle.nn.clip. An optimizer calls one of these with its pairs of parameters and gradients."""

from dataclasses import dataclass
from typing import TypeAlias

from tensmith.tensor import Tensor, add_n

Pairs: TypeAlias = list[tuple[Tensor, Tensor]]


@dataclass
class ClipGradByValue:
    max: float
    min: float | None = None

    def __call__(self, pairs: Pairs) -> Pairs:
        low = -self.max if self.min is None else self.min
        return [(parameter, gradient.clip(low, self.max)) for parameter, gradient in pairs]


@dataclass
class ClipGradByGlobalNorm:
    clip_norm: float

    def __call__(self, pairs: Pairs) -> Pairs:
        if not pairs:
            return pairs
        norm = add_n([gradient.astype("float64").square().sum() for _, gradient in pairs]).sqrt()
        factor = self.clip_norm / norm.maximum(self.clip_norm)
        return [(parameter, gradient * factor) for parameter, gradient in pairs]


class ClipGradByNorm(ClipGradByGlobalNorm):
    """Each gradient by its own norm."""

    def __call__(self, pairs: Pairs) -> Pairs:
        clip = super().__call__
        return [clip([pair])[0] for pair in pairs]
