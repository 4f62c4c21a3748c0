"""Random Tensors. Those that are computed at once share one generator; recorded ones draw from the
session that runs them."""

import os
from typing import Any

from numpy.typing import DTypeLike

from tensmith._convert import DType, is_float
from tensmith.tensor import Tensor, program
from tensmith.tensor.elementwise import cast
from tensmith.tensor.operation import Operand, apply, integers, operation, require
from tensmith.tensor.shapes import Shape
from tensmith.tensor.types import FLOAT64, INT64, or_default

_is_seeded = False


def seed(seed: int) -> None:
    """Make the draws that follow reproducible. Until then they differ in each process."""
    global _is_seeded
    program.seeds.seed(int(seed))
    _is_seeded = True


def get_state() -> tuple[Any, ...]:
    """The generator's state, for set_state()."""
    return program.seeds.getstate()


def set_state(state: tuple[Any, ...]) -> None:
    global _is_seeded
    program.seeds.setstate(state)
    _is_seeded = True


def _part_from_parent() -> None:
    if not _is_seeded:
        program.seeds.seed()


os.register_at_fork(after_in_child=_part_from_parent)


def normal(
    shape: Shape,
    mean: Operand = 0.0,
    std: Operand = 1.0,
    dtype: DTypeLike | None = None,
    *,
    seed: int | None = None,
) -> Tensor:
    """Normal draws. `mean` and `std` broadcast to `shape`. `seed` is for this operation alone."""
    chosen = or_default(dtype)
    require(is_float(chosen), f"the type is {chosen}, but normal draws are floats")
    return _draw("ai.tensmith:Normal", shape, mean, std, chosen, _as_int64(seed))


def uniform(
    shape: Shape,
    low: Operand = 0.0,
    high: Operand = 1.0,
    dtype: DTypeLike | None = None,
    *,
    seed: int | None = None,
) -> Tensor:
    """Floats or integers in [low, high), or `low` where they are equal. Otherwise as normal()."""
    return _draw("ai.tensmith:Uniform", shape, low, high, or_default(dtype), _as_int64(seed))


def _as_int64(seed: int | None) -> int | None:
    return None if seed is None else (int(seed) + 2**63) % 2**64 - 2**63


@operation("a", "b")
def _draw(operator: str, shape: Shape, a: Any, b: Any, dtype: DType, seed: int | None) -> Tensor:
    options = {} if seed is None else {"seed": seed}
    return apply(operator, integers(shape), cast(a, dtype), cast(b, dtype), **options)


@operation("x")
def bernoulli(x: Tensor) -> Tensor:
    """1 with the chance `x`, and otherwise 0."""
    return apply("Bernoulli", x.detach())


@operation()
def permutation(n: int, dtype: DTypeLike = "int64") -> Tensor:
    """0 to n - 1, in a random order."""
    return cast(uniform([n], dtype=FLOAT64).argsort(), dtype)


@operation("x")
def multinomial(x: Tensor, num_samples: int = 1, replacement: bool = False) -> Tensor:
    """Positions on the last axis of `x`, drawn with chances in proportion to its elements."""
    require(x.ndim in (1, 2), f"the chances must have 1 or 2 axes, not {x.ndim}")
    logits = cast(x.detach(), FLOAT64).log()
    if not replacement:  # The largest of the logits with Gumbel's noise are such a draw.
        noise = -(-uniform(x.shape, dtype=FLOAT64).log()).log()
        return (logits + noise).topk(num_samples)[1]
    rows = logits.reshape([-1, x.shape[-1]])
    drawn = cast(apply("Multinomial", rows, sample_size=num_samples), INT64)
    return drawn if x.ndim == 2 else drawn.reshape([-1])
