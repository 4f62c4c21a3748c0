"""Replaces a file so that, whatever goes wrong, the earlier one stays whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a new, empty file to write. Once that is on the disk, it takes the name `path`.

    It has the permissions of the file that it replaces. Raises OSError.
    """
    if path.exists() and not path.is_file():
        raise OSError("it is not a regular file")
    draft = path.parent / f".tensmith-{os.getpid()}-{os.urandom(4).hex()}.tmp"
    draft.touch(exist_ok=False)
    try:
        mode = (path if path.exists() else draft).stat().st_mode
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)  # The writer may have made it its owner's alone, as safetensors does.
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
