"""PopART's compiled module, from which programs import enumerations and classes too."""

from tensmith.compat.popart import *  # noqa: F403
from tensmith.compat.popart import __all__ as __all__
