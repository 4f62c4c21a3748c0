"""The ids of variables that were given none."""

import itertools

_numbers = itertools.count()


def make_up_id() -> str:
    return f"var_{next(_numbers)}"


def reset_name_id() -> None:
    """Start the made-up ids again."""
    global _numbers
    _numbers = itertools.count()
