"""An engine in a process of its own. Each line of its input is a request, and gets a line of JSON.

The process may have another interpreter, so this imports nothing that needs installing.
"""

import json
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from bench import timing
from bench.settings import BenchmarkError

Job = dict[str, Any]
Requests = Mapping[str, Callable[[], object]]

_ROOT = Path(__file__).parent.parent


class Worker:
    """A process that runs `module`, which calls serve()."""

    def __init__(self, stack: ExitStack, python: str | Path, module: str, job: Job) -> None:
        self._engine = job["engine"]
        command = [python, "-m", module, json.dumps(job)]
        process = subprocess.Popen(
            command, cwd=_ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        stack.enter_context(process)
        assert process.stdin is not None
        assert process.stdout is not None
        self._requests, self._answers = process.stdin, process.stdout

    def ask(self, request: str) -> Any:
        print(request, file=self._requests, flush=True)
        if answer := self._answers.readline():
            return json.loads(answer)
        raise BenchmarkError(f"{self._engine}'s process ended before it gave its {request}")


def serve(start: Callable[[Job], Requests]) -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    requests = start(json.loads(sys.argv[1]))
    for line in sys.stdin:
        answer = requests[line.strip()]()
        timing.wait_until_idle()
        print(json.dumps(answer), file=answers, flush=True)
