"""Run a script or a module that was written for PopART, CINN, Paddle or ONNX Runtime."""

import argparse
import importlib.util
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

from tensmith import compat
from tensmith.cli import display, spelling


def main(words: Sequence[str]) -> int:
    """As `python` does, this passes on everything after the script or the module unread."""
    parser = argparse.ArgumentParser(
        prog="tensmith compat", usage="%(prog)s (SCRIPT | -m MODULE) [ARG ...]", description=__doc__
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="the name is a module's")
    parser.add_argument("name", metavar="SCRIPT")
    own_count = 2 if words and words[0] == "-m" else 1
    arguments = parser.parse_args(words[:own_count])
    name, is_module = arguments.name, arguments.is_module

    compat.install()
    sys.argv = [name, *words[own_count:]]
    if not sys.flags.safe_path:
        sys.path[0] = str(Path.cwd() if is_module else Path(name).resolve().parent)
    if not (_has_module(name) if is_module else Path(name).exists()):
        hint = "" if is_module else spelling.similar_file(name)
        display.note(f'error: there is no {"module" if is_module else "file"} "{name}"{hint}')
        return 1
    if not is_module and Path(name).is_dir() and not Path(name, "__main__.py").exists():
        display.note(f'error: "{name}" is a folder, and has no __main__.py')
        return 1
    if is_module:
        runpy.run_module(name, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(name, run_name="__main__")
    return 0


def _has_module(name: str) -> bool:
    try:
        return not name.startswith(".") and importlib.util.find_spec(name) is not None
    except ModuleNotFoundError as error:
        if not name.startswith(f"{error.name}."):  # Something that its package needs is missing.
            raise
        return False
