"""What startup.py's new processes run. It imports no more than the one engine needs."""

import os
import tempfile
import time
from importlib import import_module
from pathlib import Path

from bench import memory
from bench.engines import ENGINES, MODULES, Inputs
from bench.settings import Settings


def open_and_run(engine: str, model: Path, inputs: Inputs, settings: Settings) -> list[float]:
    """The seconds to the first result, and the peak resident bytes."""
    import_module(MODULES[engine])
    with tempfile.TemporaryDirectory() as os.environ["TENSMITH_CACHE_DIR"]:
        start = time.perf_counter()
        call = ENGINES[engine](model, settings)
        call(inputs)
        seconds = time.perf_counter() - start
        for _ in range(9):
            call(inputs)
        del call  # Stops any compiler that is writing to the folder.
    return [seconds, memory.peak_bytes()]
