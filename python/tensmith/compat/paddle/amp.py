"""paddle.amp. As in Paddle on a CPU, it is accepted and changes nothing."""

import contextlib
from typing import Any

from tensmith.tensor import Tensor
from tensmith.tensor.operation import choice


class auto_cast(contextlib.ContextDecorator):  # noqa: N801
    def __init__(
        self,
        enable: bool = True,
        custom_white_list: object = None,
        custom_black_list: object = None,
        level: str = "O1",
        dtype: str = "float16",
        use_promote: bool = True,
    ) -> None:
        choice("level", level.upper(), ["O0", "OD", "O1", "O2"])
        choice("dtype", str(dtype), ["float16", "bfloat16"])

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass


def decorate(models: Any, optimizers: Any = None, level: str = "O1", **options: Any) -> Any:
    return models if optimizers is None else (models, optimizers)


class GradScaler:
    """No loss needs scaling, since no type is narrowed."""

    def __init__(self, enable: bool = True, init_loss_scaling: float = 2.0**16, **options: Any):
        pass

    def is_enable(self) -> bool:
        return False

    def scale(self, var: Tensor) -> Tensor:
        return var

    def unscale_(self, optimizer: Any) -> None:
        pass

    def step(self, optimizer: Any) -> None:
        optimizer.step()

    def minimize(self, optimizer: Any, *arguments: Any) -> None:
        optimizer.step()

    def update(self) -> None:
        pass
