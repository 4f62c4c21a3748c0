"""The command `tensmith`. Each of its commands is a module with add_arguments() and execute()."""

import argparse
import os
import re
import signal
import sys
from collections.abc import Sequence

import tensmith
from tensmith.cli import (
    bench,
    cache,
    check,
    compat,
    devices,
    display,
    export,
    inspect,
    run,
    spelling,
)

COMMANDS = {
    "run": run,
    "inspect": inspect,
    "bench": bench,
    "check": check,
    "export": export,
    "devices": devices,
    "cache": cache,
}


def main(words: Sequence[str] | None = None) -> int:
    """Give the exit status: 0, 1 for a failure, 2 for bad usage, or 128 plus a signal's number."""
    words = sys.argv[1:] if words is None else words
    if words and words[0] == "help":
        words = [*words[1:2], "--help"]
    if words and words[0] == "compat":  # The script's options and exceptions are its own.
        return compat.main(words[1:])
    if sys.stdout is None:  # It was closed, as by `>&-`.
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    try:
        try:
            arguments = _parse(words)
            arguments.execute(arguments)
        finally:
            _flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except (tensmith.Error, OSError, MemoryError) as error:
        display.note(f"error: {str(error) or 'out of memory'}")
        return 1
    return 0


def _flush() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        # Python flushes again on its way out, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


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
        return _parse_command(commands.choices[words[0]], words[1:])
    if words and not words[0].startswith("-"):
        known = f"; the commands are {', '.join(commands.choices)}"
        hint = spelling.suggestion(words[0], commands.choices) or known
        parser.error(display.plain(f'invalid choice of command, "{words[0]}"{hint}'))
    return parser.parse_args(words)


def _parse_command(parser: argparse.ArgumentParser, words: Sequence[str]) -> argparse.Namespace:
    words = list(words)
    for index, word in enumerate(words[:-1]):
        # These may go without a value, and a model is never their value.
        if word in ("--html", "--trace") and words[index + 1].lower().endswith(".onnx"):
            words[index] += "="
    arguments, extra = parser.parse_known_intermixed_args(words)
    if extra and extra[0].startswith("-"):
        option = extra[0].partition("=")[0]
        hint = spelling.suggestion(option, re.findall("--[a-z-]+", parser.format_help()))
        parser.error(display.plain(f'there is no option "{option}"{hint}'))
    if extra:
        parser.error(display.plain(f'"{extra[0]}" is one argument too many'))
    return arguments
