"""The command `tensmith`. Each of its commands is a module with add_arguments() and execute()."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence

import tensmith
from tensmith.cli import bench, cache, check, compat, display, export, inspect, run

COMMANDS = {
    "run": run,
    "inspect": inspect,
    "bench": bench,
    "check": check,
    "export": export,
    "cache": cache,
}


def main(words: Sequence[str] | None = None) -> int:
    """Give the exit status: 0, 1 for a failure, 2 for bad usage, or 128 plus a signal's number."""
    words = sys.argv[1:] if words is None else words
    if words and words[0] == "compat":  # The script's options and exceptions are its own.
        return compat.main(words[1:])
    arguments = _parse(words)
    try:
        arguments.execute(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python flushes again on its way out, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (tensmith.Error, OSError, MemoryError) as error:
        display.note(f"error: {str(error) or 'out of memory'}")
        return 1
    return 0


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tensmith", description="Run and examine ONNX models.")
    parser.add_argument("--version", action="version", version=f"tensmith {tensmith.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(execute=module.execute)
        module.add_arguments(command)
    commands.add_parser("compat", help=compat.__doc__)
    # argparse lets options stand between positional arguments only in a parser without commands.
    if words and words[0] in COMMANDS:
        chosen: argparse.ArgumentParser = commands.choices[words[0]]
        return chosen.parse_intermixed_args(words[1:])
    return parser.parse_args(words)
