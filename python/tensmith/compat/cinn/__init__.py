"""CINN's Python interface, as docs/cinn.md describes it."""

from tensmith.compat.cinn import common, framework, frontend, runtime
from tensmith.compat.cinn.common import *  # noqa: F403

__all__ = ["common", "framework", "frontend", "runtime"]
__all__ += common.__all__
