"""Random Tensors. Those that are computed at once share one generator; recorded ones draw from the
session that runs them."""

import random
import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tensmith._convert import is_float
from tensmith.errors import ArgumentError
from tensmith.tensor import DEFAULT_FLOAT, Operand, Tensor, apply, as_dtype, run, session_for

_seeds = random.Random()  # One for each draw.
_lock = threading.Lock()  # Seeding a shared session and running it must be one step.


def seed(seed: int) -> None:
    """Make the draws that follow reproducible. Until then they differ in each process."""
    _seeds.seed(int(seed))


def normal(
    shape: Sequence[int],
    mean: Operand = 0.0,
    std: Operand = 1.0,
    dtype: DTypeLike = DEFAULT_FLOAT,
    *,
    seed: int | None = None,
) -> Tensor:
    """Normal draws. `mean` and `std` broadcast to `shape`. `seed` is for this operation alone."""
    if not is_float(as_dtype(dtype)):
        raise ArgumentError(f"the type is {as_dtype(dtype)}, but normal draws are floats")
    return _draw("ai.tensmith:Normal", shape, Tensor(mean, dtype), Tensor(std, dtype), seed)


def uniform(
    shape: Sequence[int],
    low: Operand = 0.0,
    high: Operand = 1.0,
    dtype: DTypeLike = DEFAULT_FLOAT,
    *,
    seed: int | None = None,
) -> Tensor:
    """Floats or integers in [low, high), or `low` where they are equal. Otherwise as normal()."""
    return _draw("ai.tensmith:Uniform", shape, Tensor(low, dtype), Tensor(high, dtype), seed)


def _draw(operator: str, shape: Sequence[int], a: Tensor, b: Tensor, seed: int | None) -> Tensor:
    extents = np.array(shape, np.int64)
    if a.is_recorded or b.is_recorded:
        return apply(operator, extents, a, b, **({} if seed is None else {"seed": seed}))
    with _lock:
        session = session_for(operator, 1, (extents.dtype, a.dtype, b.dtype), ())
        session.set_seed(_seeds.getrandbits(64) if seed is None else int(seed) % 2**64)
        return run(session, [extents, np.asarray(a), np.asarray(b)])[0]
