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

float spin(long turns, float factor) {
    vector sums[CHAINS], x = (vector){0} + factor;
    for (int i = 0; i < CHAINS; i++) sums[i] = x + i;
    while (turns--) {
        _Pragma("GCC unroll 16") for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * x + x;
    }
    for (int i = 1; i < CHAINS; i++) sums[0] += sums[i];
    return sums[0][0];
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
        sizes = [f"-DLANES={lanes}", f"-DCHAINS={_CHAINS}"]
        models.execute(os.environ.get("CC", "cc"), *flags, *sizes, source, "-o", library)
        spin = ctypes.CDLL(str(library)).spin
    spin.argtypes = ctypes.c_long, ctypes.c_float
    pool = ThreadPoolExecutor(threads)
    operations = 2.0 * lanes * _CHAINS * _TURNS * threads
    return lambda: list(pool.map(spin, [_TURNS] * threads, [0.5] * threads)), operations
