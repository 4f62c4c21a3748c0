"""Products of vectors and matrices, and what can be solved without pivoting."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensmith.tensor import reductions, shapes
from tensmith.tensor.elementwise import promote
from tensmith.tensor.operation import apply, axis_of, operation, require

if TYPE_CHECKING:
    from tensmith.tensor.tensor import Tensor


@operation("x", "y")
def matmul(x: Any, y: Any, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    x, y = promote(x, y)
    x = x.mT if transpose_x and x.ndim > 1 else x
    return apply("MatMul", x, y.mT if transpose_y and y.ndim > 1 else y)


@operation("x", "y")
def dot(x: Tensor, y: Tensor) -> Tensor:
    """Of two vectors, or of each pair of rows."""
    pairs = zip(x.static_shape, y.static_shape, strict=False)
    is_alike = x.ndim == y.ndim and all(a == b or None in (a, b) for a, b in pairs)
    require(is_alike and x.ndim in (1, 2), "dot() takes two vectors or matrices of one shape")
    product = x * y
    return reductions.sum(product, -1, product.dtype)


@operation("x", "y")
def outer(x: Tensor, y: Tensor) -> Tensor:
    return shapes.unsqueeze(shapes.flatten(x), 1) * shapes.flatten(y)


@operation("x", "y")
def inner(x: Tensor, y: Tensor) -> Tensor:
    return tensordot(x, y, [[-1], [-1]]) if x.ndim and y.ndim else x * y


@operation("x", "y")
def tensordot(x: Tensor, y: Tensor, axes: Any = 2) -> Tensor:
    """Sums over the last `axes` of `x` and the first of `y`; or over two lists of axes."""
    if isinstance(axes, int):
        axes = [range(x.ndim - axes, x.ndim), range(axes)]
    require(len(axes) == 2 and not isinstance(axes[0], int), "axes must be a number or two lists")
    left = [chr(ord("a") + axis) for axis in range(x.ndim)]
    right = [chr(ord("A") + axis) for axis in range(y.ndim)]
    for a, b in zip(*axes, strict=True):
        right[axis_of(b, y.ndim)] = left[axis_of(a, x.ndim)]
    kept = [label for label in left + right if (label in left) != (label in right)]
    return einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", x, y)


@operation("operands")
def einsum(equation: str, *operands: Tensor) -> Tensor:
    return apply("Einsum", *promote(*operands), equation=equation)


@operation("input", "x", "y", "beta", "alpha")
def addmm(input: Tensor, x: Tensor, y: Tensor, beta: Any = 1.0, alpha: Any = 1.0) -> Tensor:
    return input * beta + matmul(x, y) * alpha  # type: ignore[no-any-return]


@operation("x")
def trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return reductions.sum(shapes.diagonal(x, offset, axis1, axis2), -1)


@operation("x")
def det(x: Tensor) -> Tensor:
    return apply("Det", x)


@operation("x")
def cholesky(x: Tensor, upper: bool = False) -> Tensor:
    return apply("ai.tensmith:Cholesky", x, upper=int(upper))


@operation("x", "y")
def triangular_solve(
    x: Tensor, y: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Tensor:
    """The z for which x @ z is y."""
    options = {"upper": upper, "transpose_a": transpose, "unit_diagonal": unitriangular}
    flags = {name: int(flag) for name, flag in options.items()}
    return apply("ai.tensmith:TriangularSolve", *promote(x, y), left_side=1, **flags)
