"""The translations that symbolic_translate() and to_static() have made."""

import functools
from typing import TYPE_CHECKING

from tensmith.compat.paddle.jit.sot.utils import envs
from tensmith.jit.policy import Settings

if TYPE_CHECKING:
    from tensmith.jit.cache import Cache

__all__ = ["OpcodeExecutorCache"]


def _settings() -> Settings:
    return Settings(
        strict=envs.ENV_STRICT_MODE.get(),
        as_paddle=True,
        fewest_operations=envs.ENV_MIN_GRAPH_SIZE.get(),
        sizes_may_vary=envs.ENV_SOT_ALLOW_DYNAMIC_SHAPE.get(),
        log=print if envs.ENV_SOT_LOG_LEVEL.get() >= 2 else None,
    )


@functools.cache
def OpcodeExecutorCache() -> "Cache":
    """The process's one cache, which has `translate_count` and `clear()`."""
    from tensmith.compat.paddle.jit.sot import _translated_psdb  # noqa: F401
    from tensmith.jit.cache import Cache

    return Cache(_settings)
