"""The float32 arithmetic that this machine can do, by a loop of independent multiply-adds."""

import ctypes
import functools
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tensmith
from bench import models

_LANES = {"baseline": 4, "avx2": 8, "avx512": 16}
_CHAINS, _TURNS = 12, 1 << 21
_SOURCE = """
typedef float vector __attribute__((vector_size(4 * LANES)));

#define EACH(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11)
#define START(i) vector sum##i = x + i;
#define TURN(i) sum##i = sum##i * x + x;
#define ADD(i) +sum##i

float spin(long turns, float factor) {
    vector x = (vector){0} + factor;
    EACH(START)
    while (turns--) { EACH(TURN) }
    vector total = EACH(ADD);
    return total[0] + total[LANES - 1];
}
"""


@functools.cache
def loop(threads: int) -> tuple[Callable[[], object], float]:
    """A call that keeps `threads` cores at their peak, and how many operations it does."""
    lanes = _LANES[tensmith.instruction_sets()[-1]]
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "peak.c"), Path(folder, "peak.so")
        source.write_text(_SOURCE)
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        flags.append(f"-DLANES={lanes}")
        models.execute(os.environ.get("CC", "cc"), *flags, source, "-o", library)
        spin = ctypes.CDLL(str(library)).spin
    spin.argtypes = ctypes.c_long, ctypes.c_float
    pool = ThreadPoolExecutor(threads)
    operations = 2.0 * lanes * _CHAINS * _TURNS * threads
    return lambda: list(pool.map(spin, [_TURNS] * threads, [0.5] * threads)), operations
