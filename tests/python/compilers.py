"""Values for CC: the real compilers, and stand-ins that watch or misbehave."""

import shutil
import time
from pathlib import Path

# Generated code must build cleanly, since `tensmith export` hands it to the user.
WARNINGS = "-Wall -Wextra -Wshadow -Werror"
COMPILERS = [f"{name} {WARNINGS}" for name in ("gcc", "clang") if shutil.which(name)] or ["cc"]


def script(folder, body):
    path = folder / "stand-in"
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def wait_for(condition):
    """The deadline only turns a hang into a failure."""
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


class Stuck:
    """A compiler that makes a temporary file and a child, and then waits to be released."""

    def __init__(self, folder):
        self._record, self._gate = folder / "processes", folder / "gate"
        self.command = script(
            folder,
            f"""touch "$TMPDIR/half-written.o"
            (while [ ! -e {self._gate} ] && [ -d {folder} ]; do sleep 0.05; done) &
            echo $$ $! > {folder}/draft && mv {folder}/draft {self._record}
            wait && exec cc "$@" """,
        )

    def has_started(self):
        return self._record.exists()

    def release(self):
        self._gate.touch()

    def is_running(self):
        return any(map(_is_running, self._record.read_text().split()))


def _is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
