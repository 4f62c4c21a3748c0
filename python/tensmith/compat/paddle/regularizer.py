"""paddle.regularizer. An optimizer adds the penalty's gradient to each parameter's."""

from dataclasses import dataclass

from tensmith.tensor import Tensor


@dataclass
class L2Decay:
    coeff: float = 0.0

    def __call__(self, parameter: Tensor) -> Tensor:
        return parameter * self.coeff


class L1Decay(L2Decay):
    def __call__(self, parameter: Tensor) -> Tensor:
        return parameter.sign() * self.coeff
