"""Show or empty the disk cache of compiled loops."""

import argparse

from tensmith import _core
from tensmith.cli import display


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["info", "clear"])
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def execute(arguments: argparse.Namespace) -> None:
    if arguments.action == "clear":
        _core.clear_cache()
    cache = _core.describe_cache()
    if arguments.json:
        display.print_json(cache)
        return
    facts = {
        "Folder": cache["folder"],
        "Entries": cache["entries"],
        "Size": display.size(cache["bytes"]),
        "Limit": display.size(cache["limit_bytes"]),
    }
    if cache["problem"]:
        facts["Not in use"] = cache["problem"]
    display.table("Cache of compiled loops", ["", ""], facts.items())
