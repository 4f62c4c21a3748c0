"""Suggests what a misspelt name was meant to be."""

import difflib
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from tensmith.errors import InputError

_MOST_LISTED = 12


def suggestion(name: str, known: Collection[str]) -> str:
    """The end of a message, or nothing if no known name is close."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f'; did you mean "{by_lower_case[close[0]]}"?' if close else ""


def listing(names: Collection[str]) -> str:
    listed = ", ".join(f'"{name}"' for name in list(names)[:_MOST_LISTED]) or "none"
    more = len(names) - _MOST_LISTED
    return f"{listed} and {more} more" if more > 0 else listed


def check_name(name: str, known: Collection[str], kind: str = "input") -> None:
    if name not in known:
        hint = suggestion(name, known) or f"; it has {listing(known)}"
        raise InputError(f'the model has no {kind} "{name}"{hint}')


def similar_file(path: str) -> str:
    """A suggestion from the folder of a file that does not exist."""
    folder, name = os.path.split(path)
    with suppress(OSError):
        if close := difflib.get_close_matches(name, os.listdir(Path(folder)), n=1, cutoff=0.75):
            return f'; did you mean "{os.path.join(folder, close[0])}"?'
    return ""
