"""cinn.runtime: the seed of the random operations that have none of their own."""

import random

__all__ = ["clear_seed", "seed"]

_seed = 0
_session_seeds = random.Random(_seed)


def seed(seed: int = 0) -> int:
    """Set the seed and start its draws again, or with 0 only read it. Gives the seed."""
    global _seed, _session_seeds
    if seed:
        _seed, _session_seeds = seed, random.Random(int(seed))
    return _seed


def clear_seed() -> None:
    """Make the seed 0. The draws carry on from where they are."""
    global _seed
    _seed = 0


def session_seeds() -> random.Random:
    """Where each program takes its session's seed from. It is a new object after each seed()."""
    return _session_seeds
