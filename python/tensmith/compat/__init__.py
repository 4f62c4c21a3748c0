"""Other libraries' interfaces, on tensmith.

Each is a package here, such as tensmith.compat.cinn. After install(), `import cinn` gives that same
module. Until then nothing is shadowed.
"""

import functools
import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import NoReturn

from tensmith.errors import Error, UnsupportedError

__all__ = ["PACKAGES", "MissingModuleError", "MissingNameError", "install"]

PACKAGES = ("cinn", "onnxruntime", "paddle", "popart", "popart_core")

_PREFIX = f"{__name__}."


class MissingNameError(Error, AttributeError):
    """The original library may have this name, but tensmith does not offer it."""


class MissingModuleError(Error, ModuleNotFoundError):
    """The same, for a module or for a name in an import statement."""


def install() -> None:
    """From now on, serve PACKAGES from tensmith in this process, in place of any that is installed.

    Raises UnsupportedError if the real one has been imported already.
    """
    if any(isinstance(finder, _Server) for finder in sys.meta_path):
        return
    if taken := [name for name in PACKAGES if sys.modules.get(name)]:
        raise UnsupportedError(f"{taken[0]} has been imported already; call install() before that")
    sys.meta_path.insert(0, _Server())


def _refuse_name(module: str, name: str) -> NoReturn:
    raise MissingNameError(f"tensmith does not offer {module}.{name}")


class _Server(MetaPathFinder, Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        name = fullname.removeprefix(_PREFIX)
        if name.partition(".")[0] not in PACKAGES:
            return None
        if "." in name and not PathFinder.find_spec(fullname, path):
            raise MissingModuleError(f"tensmith does not offer {name}", name=name)
        return ModuleSpec(name, self) if name == fullname else None

    def exec_module(self, module: ModuleType) -> None:
        """An import gives whatever is in sys.modules once this returns."""
        sys.modules[module.__name__] = importlib.import_module(_PREFIX + module.__name__)
        for own_name, served in list(sys.modules.items()):
            if own_name.startswith(_PREFIX):
                refuse = functools.partial(_refuse_name, own_name.removeprefix(_PREFIX))
                vars(served).setdefault("__getattr__", refuse)
                # `from module import name` drops the message of an AttributeError, but first looks
                # for a submodule if the module is a package. That search comes to find_spec().
                vars(served).setdefault("__path__", [])
