"""Tensor's functions against NumPy's: computed, recorded, and differentiated."""

import math

import numpy as np
import pytest

from tensmith import tensor as T  # noqa: N812
from tensor_checks import Case, check

M, V, CUBE = (3, 4), (4,), (2, 3, 4)
INTEGERS = np.array([[-7, 0, 3, 3], [8, 2, -1, 0], [1, 1, 5, -2]])
SPECIAL = np.array([np.nan, -np.inf, -0.5, 0.5, 2.5, np.inf])
ROWS, MASK = np.array([2, 0, 2]), INTEGERS > 0
NAMES = {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "asinh": "arcsinh"}
NAMES |= {"atanh": "arctanh", "neg": "negative"}


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def unary(name):
    """On (0.05, 0.95), where all of them are smooth."""
    ours, theirs = getattr(T, name), getattr(np, NAMES.get(name, name))
    return Case(name, lambda x: ours(x % 0.9 + 0.05), lambda x: theirs(x % 0.9 + 0.05), [M])


def reduction(name, axis, keeps):
    ours, theirs = getattr(T, name), getattr(np, name)
    options = {"ddof": 1} if name in ("var", "std") else {}
    return Case(
        f"{name}_{axis}",
        lambda x: ours(x, axis, keepdim=keeps),
        lambda x: theirs(x, axis, keepdims=keeps, **options),
        [CUBE],
    )


def scattered(x, rows, updates, add):
    x = x.copy()
    if add:
        np.add.at(x, rows, updates)
    else:
        x[rows] = updates
    return x


UNARY = "exp expm1 log log1p log2 log10 sqrt sin cos tan sinh cosh tanh asin acos atan asinh atanh"
UNARY += " reciprocal neg abs square deg2rad rad2deg floor ceil trunc sign"
REDUCTIONS = ["sum", "prod", "mean", "max", "min", "var", "std", "nansum", "nanmean"]

# fmt: off
CASES = [
    *map(unary, UNARY.split()),
    *(reduction(name, *how) for name in REDUCTIONS for how in [(None, False), ((0, -1), True)]),
    *(reduction(name, *how) for name in ["argmax", "median"] for how in [(None, True), (0, False)]),
    Case("arithmetic", lambda a, b: (a - b) * a / (2 + b**2) + 1.5 - 2 / (1 + a * a), None, [M, V]),
    Case("powers", lambda a, b: (abs(a) ** b, 2**a, a**3, +a), None, [M, V]),
    Case("shifts", lambda a: (a << 2, a >> 1, 1 << abs(a), a // 2, 7 % (a | 1)), None, [INTEGERS]),
    Case("bools", lambda a: (a + ~a, a * a[0], a > a[0], a == a[0], a.sum(0)), None, [MASK]),
    Case("wide_numbers", lambda a: (a == 259, a < 300, a > -1), None, [INTEGERS.astype("uint8")]),
    Case("negative_numbers", lambda a: (a > -1, a == -1, a < 3), None, [INTEGERS.astype("uint64")]),
    Case("extremes", lambda a, b: (a.maximum(b), a.minimum(0.5), a.atan2(b), a.logaddexp(b)),
         lambda a, b: (np.maximum(a, b), np.minimum(a, 0.5), np.arctan2(a, b), np.logaddexp(a, b)),
         [M, V]),
    Case("special", lambda x: (x.isnan(), x.isinf(), x.isfinite(), x.nan_to_num(), x.fmax(0)),
         lambda x: (np.isnan(x), np.isinf(x), np.isfinite(x), np.nan_to_num(x), np.fmax(x, 0)),
         [SPECIAL]),
    Case("round_away", T.round, lambda x: np.array([np.nan, -np.inf, -1, 1, 3, np.inf]), [SPECIAL]),
    Case("isclose", lambda x: x.isclose(x + 1e-9), lambda x: np.isclose(x, x + 1e-9), [SPECIAL]),
    Case("clip", lambda x: (x.clip(-0.5, 0.25), x.clip(None, 0)), None, [M]),
    Case("where", lambda a, b: T.where(a > 0, b, 2), lambda a, b: np.where(a > 0, b, 2), [M, V]),
    Case("erf", T.erf, np.vectorize(math.erf), [M]),
    Case("logic", lambda a: (a.all(1), a.any(), a.logical_xor(a[0]), a.count_nonzero(0)),
         lambda a: (a.all(1), a.any(), np.logical_xor(a, a[0]), np.count_nonzero(a, 0)),
         [INTEGERS]),
    Case("scalar", lambda x: (x.sum(), x.mean(), x.flatten(), x.argmax(), x.cumsum()), None, [()]),
    Case("spellings", lambda x: (x.sum(axis=1, keepdims=True), x.cumprod(axis=0)), None, [M]),
    Case("mean_by_extent", lambda x: x.sum(0) / x.shape[0] + x.size, None, [M]),
    Case("softmax", lambda x: (x.softmax(0), x.log_softmax(), x.logsumexp(1)),
         lambda x: (softmax(x, 0), np.log(softmax(x)), np.log(np.exp(x).sum(1))), [M]),
    Case("norm", lambda x: [x.norm(), *(x.norm(p, 1) for p in (1, 3, np.inf))],
         lambda x: [np.linalg.norm(x), *(np.linalg.norm(x, p, 1) for p in (1, 3, np.inf))], [M]),
    Case("running", lambda x: (x.cumsum(), x.cumsum(0), x.cumprod(1)), None, [M]),
    Case("sort", lambda x: (x.sort(0), x.argsort(), *x.topk(2)),
         lambda x: (np.sort(x, 0), x.argsort(), -np.sort(-x)[:, :2], (-x).argsort()[:, :2]), [M]),
    Case("nonzero", lambda x: (x.nonzero(), *x.nonzero(as_tuple=True)),
         lambda x: (np.argwhere(x), *x.nonzero()), [INTEGERS]),
    Case("unique", lambda x: x.unique(return_counts=True),
         lambda x: np.unique(x, return_counts=True), [INTEGERS]),
    Case("bincount", lambda x: x.bincount(minlength=4), lambda x: np.bincount(x, None, 4), [ROWS]),
    Case("reshape", lambda x: (x.reshape([x.shape[0], -1]), x.reshape(4, -1), x.T, x.mT), None,
         [CUBE]),
    Case("flatten", lambda x: (x.flatten(0, 1), x.unflatten(2, [2, -1]), x.reshape([0, -1])),
         lambda x: (x.reshape(6, 4), x.reshape(2, 3, 2, 2), x.reshape(2, 12)), [CUBE]),
    Case("squeeze", lambda x: x.unsqueeze([0, -1, 2]).squeeze([0, 3]),
         lambda x: x[:, None, :, None], [M]),
    Case("moveaxis", lambda x: (x.moveaxis(0, -1), x.swapaxes(0, 1), x.flip([0, 2])),
         lambda x: (np.moveaxis(x, 0, -1), x.swapaxes(0, 1), np.flip(x, [0, 2])), [CUBE]),
    Case("repeat", lambda x: (x.expand([2, -1, 4]), x.tile([2, 1, 2]), x.repeat_interleave(2, 0)),
         lambda x: (np.broadcast_to(x, (2, 3, 4)), np.tile(x, [2, 1, 2]), x.repeat(2, 0)), [M]),
    Case("repeat_each", lambda x, n: x.repeat_interleave(n, 0), lambda x, n: x.repeat(n, 0),
         [M, ROWS]),
    Case("repeat_all", lambda x, n: x.repeat_interleave(n, 0), lambda x, n: x.repeat(n, 0),
         [M, np.array([2])]),
    Case("nanmean_of_halves", T.nanmean, lambda x: x[0], [np.full(70000, 100, np.float16)]),
    Case("join", lambda a, b: (T.concat([a, b, a], -1), T.stack([a, b], 1), T.add_n([a, b, a])),
         lambda a, b: (np.concatenate([a, b, a], -1), np.stack([a, b], 1), a + b + a), [M, M]),
    Case("split", lambda x: (*x.split([1, -1], 2), *x.chunk(2), *x.unbind(1)),
         lambda x: (*np.split(x, [1], 2), *np.split(x, 2), *x.swapaxes(0, 1)), [CUBE]),
    Case("roll", lambda x: (x.roll(5), x.roll([1, -1], [0, 1]), x.diff(2)),
         lambda x: (np.roll(x, 5), np.roll(x, [1, -1], [0, 1]), np.diff(x, 2)), [M]),
    Case("triangles", lambda x: (x.tril(1), x.triu(), x.diag(1), x.diagonal(-1), x.trace()),
         lambda x: (np.tril(x, 1), np.triu(x), np.diag(x, 1), x.diagonal(-1), x.trace()), [M]),
    Case("diag", lambda x: (x.diag(1), x.diag(-2)), lambda x: (np.diag(x, 1), np.diag(x, -2)), [V]),
    Case("meshgrid", T.meshgrid, lambda *xs: np.meshgrid(*xs, indexing="ij"), [V, (2,)]),
    Case("gather",
         lambda x, i: (x.gather(i, 1), x.take_along_axis(i[:, None], 1), x.gather_nd(i[:2])),
         lambda x, i: (x[:, i], np.take_along_axis(x, i[:, None], 1), x[2, 0]), [M, ROWS]),
    Case("masked", lambda x, m: (x.masked_select(m), x.masked_fill(m, 3)),
         lambda x, m: (x[m], np.where(m, 3, x)), [M, MASK]),
    Case("scatter", lambda x, i, u: x.scatter(i[:2], u),
         lambda x, i, u: scattered(x, i[:2], u, False), [M, ROWS, (2, 4)]),
    Case("index_add", lambda x, i, u: x.index_add(i, 0, u), lambda *xs: scattered(*xs, True),
         [M, ROWS, M]),
    Case("put_along_axis", lambda x, i: x.put_along_axis(i[:, None], 2, 1, "add"),
         lambda x, i: scattered(x, (np.arange(3), i), 2, True), [M, ROWS]),
    Case("one_hot", lambda i: T.one_hot(i, 3), lambda i: np.eye(3, dtype="float32")[i], [ROWS]),
    Case("matmul", lambda a, b, v: (a @ b.T, a @ v, v @ b.T, v @ v), None, [CUBE, M, V]),
    Case("products", lambda a, v: (v.dot(v), v.outer(a), a.inner(a), T.einsum("ij,j->ji", a, v)),
         lambda a, v: (v @ v, np.outer(v, a), np.inner(a, a), (a * v).T), [M, V]),
    Case("tensordot", T.tensordot, np.tensordot, [CUBE, (3, 4, 2)]),
    Case("det", T.det, np.linalg.det, [(2, 3, 3)]),
    Case("likes", lambda x: (T.zeros_like(x), T.full_like(x, 2.5, "int32"), T.arange(x.shape[0])),
         lambda x: (np.zeros_like(x), np.full_like(x, 2, "int32"), np.arange(3)), [INTEGERS]),
    Case("creation",
         lambda: (T.ones([2, 0]), T.eye(2, 3), T.linspace(1, 2, 4), T.arange(1, 0, -0.3)),
         lambda: [np.float32(x) for x in (np.ones((2, 0)), np.eye(2, 3), np.linspace(1, 2, 4),
                                          np.arange(1, 0, -0.3))], []),
]
# fmt: on


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_function_matches_numpy(case):
    with np.errstate(invalid="ignore"):
        check(case)
