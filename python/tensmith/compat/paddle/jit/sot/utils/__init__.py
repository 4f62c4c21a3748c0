"""SOT's switches and errors."""

from tensmith.compat.paddle.jit.sot.utils import envs, exceptions
from tensmith.compat.paddle.jit.sot.utils.envs import *  # noqa: F403
from tensmith.compat.paddle.jit.sot.utils.exceptions import *  # noqa: F403

__all__ = [*envs.__all__, *exceptions.__all__]
