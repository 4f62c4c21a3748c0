"""Each NumPy function that the JIT captures, against NumPy. Every row must compile whole."""

import math

import numpy as np
import pytest

import tensmith
from tensmith.jit.trace import ufuncs
from traced import assert_same, check, compiled


def _variables():
    random = np.random.default_rng(0)
    x = random.standard_normal((4, 5))
    return {
        "x": x,
        "y": random.standard_normal((4, 5)),
        "f": np.asfortranarray(random.standard_normal((4, 5))),
        "gaps": random.standard_normal((8, 15))[::2, ::-3],
        "holes": np.where(x > 0.8, np.nan, x),
        "s": random.standard_normal((4, 5)).astype(np.float32),
        "h": random.standard_normal((4, 5)).astype(np.float16),
        "t": random.standard_normal((3, 4, 5)),
        "v": random.standard_normal(5),
        "q": random.standard_normal((5, 5)),
        "wide": random.standard_normal((5, 70)),
        "z": np.array(1.5),
        "e": np.zeros((0, 5)),
        "i": random.integers(-9, 9, (4, 5)),
        "b": random.integers(0, 256, (4, 5)).astype(np.uint8),
        "k": np.array([3, 0, -1, 3]),
        "m": random.random((4, 5)) < 0.5,
    }


def _function(source):
    """Statements with `; ` or newlines between, of which the last gives the result."""
    *statements, result = source.replace("; ", "\n").split("\n")
    used = compile(source.replace("; ", "\n"), "<row>", "exec").co_names
    names = [name for name in _variables() if name in used]
    lines = [
        f"def row({', '.join(names)}):",
        *(f"  {x}" for x in (*statements, f"return {result}")),
    ]
    scope = {"np": np, "math": math}
    exec("\n".join(lines), scope)
    return scope["row"], lambda: [_variables()[name] for name in names]


PROMOTION = """
s * 0.1, s + np.float64(2), s + z, b + 90, b * 1.5, i / 2, b + i, m + m, m * 2, h * 3, h + s
b // 7, -b, i % -4, i ** 2, 2 ** b, b << 3, i >> 1, ~m, m & (i > 0), divmod(i, 4)
x.sum() * s, s.sum() + 1.0, z + 1, -z, z * z, x[0, 0] + s, x + [1, 2, 3, 4, 5], 1 - x
x * 0.1234567890123456, x + 1e-300, x / 3, abs(i), +x, x == y, x >= 0.5, m < (i > 0)
np.add(b, b, dtype=np.int32), np.sqrt(b), np.sqrt(i), np.multiply(s, 2, dtype=float)
np.where(m, s, 0), np.where(m, 1, 0.5)
np.where(i, b, x), np.where(z > 0, 1, 2), np.where(m.T, f.T, 0)
np.clip(x, -1, 1), s.clip(0), np.clip(i, None, 2.5)
np.clip(x, y, v), np.clip(holes, min=0), f.clip(max=0)
x.astype(np.float32), (x * 200).astype(np.uint8)
holes.astype(np.int32), i.astype(bool), f.astype(int)
x.astype(float, copy=False), np.asarray(x)
np.array(x), np.ascontiguousarray(f), np.asarray(s, float)
np.round(x), x.round(2), np.round(s * 100, -1), np.nan_to_num(holes), np.isclose(x, y, atol=0.5)
float(x.sum()) * s, int(x[0, 0] * 9) + b
x.max().item(), math.sqrt(abs(x[1, 1])), np.float32(x[0, 1])
max(x[0, 0], x[0, 1]), min(float(v[0]), 0.25)
round(float(v[1]) * 9), np.allclose(x, y), np.isscalar(v[0])
"""
COMPOSED = """
np.real(x), x.conj() @ v, np.atleast_3d(v), np.atleast_3d(f), np.atleast_3d(z)
np.hsplit(x, [1, 3]), np.hsplit(v, 5), np.vsplit(f, 2), np.dsplit(t, [2])
np.rot90(x), np.rot90(f, 2), np.rot90(t, -1, (2, 0)), np.rot90(gaps, 4)
np.rot90(x)[0] = 7; x
np.indices(x.shape) * x, np.indices([3], np.float32), x[np.ix_(k, [0, 4])], np.ix_(k, k)
np.select([x > 1, m], [s, 2]), np.select([i > 0], [b], 9), np.select([v > 0, m], [f, v], np.nan)
np.array_equal(x, x + 0), np.array_equal(holes, holes), np.array_equal(x, v), np.array_equal(e, e)
"""
REDUCTIONS = """
e.max(0, initial=2), x.min(1, initial=-1), i.max(where=m, initial=-20)
x.sum(), x.sum(0), x.sum(axis=-1, keepdims=True)
t.sum((0, 2)), b.sum(), m.sum(1), np.sum(s, dtype=float)
x.prod(1), b.prod(0), e.sum(0), e.prod()
z.sum(), t.transpose(2, 0, 1).sum(1), x.sum(where=m), x.sum(())
x.max(), holes.max(1), np.min(holes, 0)
b.min(), m.max(0), np.amax(t, (0, 1), keepdims=True), np.ptp(x, 0)
x.argmax(), holes.argmax(1), holes.argmin(0)
m.argmax(1), t.argmin(1, keepdims=True), np.argmax(f, keepdims=True)
x.mean(), i.mean(0), s.mean(1), h.mean()
m.mean(), x.var(), s.std(0), np.var(i, 1, ddof=1, keepdims=True)
m.any(), m.all(0), np.any(i, 1)
np.count_nonzero(i, axis=0), np.average(x, 1, v), np.average(i, weights=b)
np.nansum(holes), np.nanmean(holes, 0), np.nanmax(holes, 1)
np.nanstd(holes), np.trace(q), np.trapezoid(x, v)
x.cumsum(), np.cumsum(f, 0), b.cumsum(1), m.cumsum(), np.cumprod(s, axis=1), np.add.accumulate(x)
np.linalg.norm(x), np.linalg.norm(s, axis=1, keepdims=True)
np.linalg.norm(i, 1, 0), np.linalg.norm(v, np.inf)
np.add.reduce(x), np.maximum.reduce(t, 1), np.logical_and.reduce(m, axis=None), np.sum(x, 0, out=v)
"""
PRODUCTS = """
v @ wide, wide @ wide[0], wide.T @ v, np.dot(wide[1:, :5], v)
np.convolve(x.ravel(), v), np.convolve(i.ravel(), k, "same"), np.correlate(v, [1, 2], "same")
np.correlate(x.ravel(), v), np.correlate(v, k, "full"), np.polyval(v, s), np.polyval([1, 2], b)
np.bincount(k % 4, minlength=6), np.bincount(k % 4, v[:4], 4), np.polyval([2, 1], f)
x @ q, x @ v, v @ q, v @ v, t @ q, x.T @ f
s @ q, i @ i.T, b @ b.T, m @ m.T, t @ v, v[:4] @ t, e @ q
np.dot(x, q), x.dot(v), np.dot(v, v), np.dot(t, q)
np.dot(x, t.mT), np.inner(x, y), np.vdot(x, f), np.outer(v, x)
np.tensordot(t, x), np.tensordot(t, q, ([2], [0]))
np.tensordot(v, v, 0), np.subtract.outer(v, k), np.cross(x[:, :3], v[2:])
np.einsum("ij,ij->i", x, y), np.einsum("ij,kj", x, y)
np.einsum("...j,j", t, v), np.einsum("ii", q), np.einsum("ij->j", b)
np.einsum("bij,bkj->bik", t, t), np.einsum("ij,jk,lk->li", x, q, s)
np.einsum("i,j->ji", v, k), np.einsum("ij,j->ji", x, v)
x @= q; np.matmul(q, q, out=q); x
"""
CREATION = """
np.zeros((2, 3)), np.ones(4, int), np.full((2, 2), 7)
np.full(3, x[0, 0]), np.zeros((2, 3), order="F"), np.zeros(())
np.zeros_like(f), np.ones_like(b)
np.full_like(i, 2.7), np.zeros_like(x, bool), np.ones_like(x, shape=(2,))
np.arange(5), np.arange(2, 11, 3)
np.arange(0.1, 1, 0.07), np.arange(5, 0, -1, dtype=np.float32), np.arange(0)
np.linspace(0, 1, 7), np.linspace(x[0, 0], 3, 9, endpoint=False)
np.linspace(0, 9, 5, dtype=int), np.linspace(s[0, 0], 1, 4)
np.eye(3), np.eye(2, 4, 1, dtype=int), np.identity(2)
np.tril(x), np.triu(f, 1), np.diag(v), np.meshgrid(v, k)
np.array([1, 2.5]), np.array([v, v]), np.array([x[0, 0], 2])
np.asarray([[1], [2]], np.float32), x.copy(), f.copy(), np.copy(f)
"""
SHAPES = """
x.shape, x.ndim, x.size, len(x), x.dtype
np.shape(t), x.itemsize, x.T, t.transpose(1, 0, 2), t.mT, np.moveaxis(t, 0, -1)
x.reshape(-1), x.reshape(2, 10), f.reshape(20)
f.reshape(2, 2, 5), gaps.reshape(-1), f.reshape(10, 2, order="F"), e.reshape(5, 0)
x.ravel(), f.ravel(), x.flatten()
x[:, 0].ravel(), x[:, 0].reshape(2, 2), f.ravel("F"), np.reshape(z, (1, 1))
x[None].squeeze(), x.squeeze(), np.expand_dims(f, (0, 2))
np.atleast_2d(v), np.broadcast_to(v, (3, 5)), np.swapaxes(t, 0, 2)
np.flip(t), np.fliplr(x), np.flip(x, 0)
x.diagonal(1), np.diag(x, -2), np.split(x, 2), np.array_split(x, [1, 4], 1)
np.concatenate([x, s]), np.concatenate((f, f), 1)
np.concatenate([x, i], None), np.stack([x, y], -1), np.append(v, 1)
np.vstack([x, v]), np.hstack([x, b]), np.hstack([v, z]), np.column_stack([k, x]), np.dstack([x, y])
np.roll(x, 1, 0), np.roll(f, -2, axis=1), np.roll(x, 7)
np.roll(t, (1, 9), (0, 2)), np.tile(v, (2, 2)), np.repeat(x, 2, 1)
np.pad(x, 1), np.pad(f, ((0, 1), (2, 0)), "edge")
np.pad(v, 3, "reflect"), np.pad(i, 2, "wrap"), np.pad(b, 1, constant_values=9)
x.reshape(np.prod(x.shape))
np.diff(x), np.diff(m, axis=0), np.diff(v, 2), np.gradient(x), np.gradient(v, 0.5)
"""
INDEXING = """
x[m[:, 0], 1], t[v[:3] > 0, :, -1], t[v[:3] > 0, k[0]], f[m[:, 0]], f[m], t[v[:3] > 0, 1].sum(0)
x[1], x[-1, 2], x[1:3], x[::-1, 1::2], x[..., None, 0]
t[1, ..., 2], x[9:], x[-9::-1], z[()], z[...], x[1, 2, ...]
x[k], x[:, k], x[k, k], t[:, k, k], t[1, :, k]
t[k[1:3], :, k[:, None]], f[k], x[[0, 2]], x[i[0] % 4, 1:], x[[]], t[k[1:3], ..., 0]
x[k[0]], x[k[0], k[2]], x[:, k[1]]
np.take(x, k), x.take(k, 1), np.take_along_axis(x, x.argmax(1, keepdims=True), 1)
x[m], x[x > 0] * 2, x[m[:, 0]], t[t[:, 0, 0] > 0, 1:]
x[m] + y[m], x[m].astype(int), x[m].shape, len(x[m])
x[m].sum(), x[m].mean(), x[m].max()
x[m[:, 0]].mean(0), x[m].std(), i[i > 99].sum(), x[m[:, 1]].sum(0, keepdims=True)
"""
WRITES = """
x[x[:, 0] > 0, 1] *= -1; t[v[:3] > 0, :, 2] = v[:4]; None
x[1] = v; x[:, 0] = 7; x[-1, -1] = 2; None
x[::2, ::-2] = y[:2, :3]; i[0] = x[0] * 9; s[...] = v; z[()] = 3; None
x += y; x -= v; s *= x; b += 200; i //= 2; x **= 2; m |= i > 0; z += 1; x, z
w = x[1:].T; w[0] = 5; w *= 2; r = x.reshape(2, 10); r[1, ::3] -= 1; w, r
q -= q.T; v[1:] -= v[:-1]; x[:] = x[::-1]; y[1:] = y[:-1]; None
f += x; f[1] = 0; gaps *= 2; gaps[0, 1:] = v[1:]; gaps.T, f[0]
c = x.copy(); p = x[0, 0]; r = f.reshape(-1); x[0] = 9; f[0] = 9; c, p, r
x[k] = y; y[:, k] += 1; t[1, k, k] = v[:4]; i[[0, 1], [1, 2]] = 0; f[k[0]] = 1; f[k[2], 1] = 2; None
x[m] = 0; y[y > 0] *= 2; s[m] = np.exp(x[m] + y[m]); f[m[:, 0]] = v; t[:, m] = -1; None
np.add(x, y, out=x); np.sqrt(y, y, where=y > 0); None
np.multiply(x, 2, out=s); np.negative(v, out=f[0]); np.clip(x, 0, 1, out=x); None
np.add.at(v, k, 1.0); np.maximum.at(x, (k, k), y[0, :4]); np.subtract.at(y, k, y[k]); None
np.copyto(x, v); np.copyto(y, 0, where=m); i.fill(3); np.fill_diagonal(q, 0); None
r = np.empty_like(x); r[:2] = x[2:]; r[2:] = 1; w = r[1]; r += 1; r, w, r
"""
LOOPS = """
for _ in range(200):\\  x = 0.5 * x + y\\x
for _ in range(201):\\  x[1:-1, 1:-1] = 0.4 * (x[2:, 1:-1] + x[1:-1, :-2]) + 1\\x
for _ in range(203):\\  y[1:] = 0.5 * (x[1:] + x[:-1])\\  x, y = y, x\\x, y
for _ in range(200):\\  x[0] = 1\\  x, y = 0.4 * x + 0.3 * y, x\\x, y
r = 0\\for n in range(3, 900, 4):\\  r += v[n % 5] * n\\r, n
for n in range(300):\\  w = x[n % 4]\\  w *= 0.99\\  q[n % 5, n % 3] += w[1]\\w
r, c = np.ones(99), 0\\for n in range(98, -1, -1):\\  v = v * 0.9\\  r[n] = v[1]\\  c += 2\\r, c
for n in range(150):\\  for j in range(120):\\    i[n % 4, j % 5] += n - j\\i
r = np.arange(400.0)\\for n in range(100):\\  v += r[n * 4 : (n + 1) * 4].sum()\\v
"""
TABLES = PROMOTION, COMPOSED, REDUCTIONS, PRODUCTS, CREATION, SHAPES, INDEXING, WRITES, LOOPS


@pytest.mark.parametrize("row", [row for table in TABLES for row in table.strip().split("\n")])
def test_row_is_as_in_numpy(row):
    check(*_function(row.replace("\\", "\n")))


def _edges(dtype):
    if dtype == np.bool_:
        return np.array([False, True])
    if np.dtype(dtype).kind == "f":
        return np.array(
            [0.0, -0.0, 0.3, -0.7, 1, -1, 2.5, -3.5, 7, 60, np.inf, -np.inf, np.nan], dtype
        )
    limits = np.iinfo(dtype)
    return np.array([0, 1, 2, 3, 7, 65, limits.max, limits.min, -1, -2, -7], np.int64).astype(dtype)


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int32, np.int64, np.float32, np.float64])
def test_ufuncs_at_their_edges(dtype):
    def takes(ufunc):
        try:
            loop = ufunc.resolve_dtypes((*[np.dtype(dtype)] * ufunc.nin, None))
        except TypeError:
            return False
        return ufunc is not np.reciprocal or loop[0].kind == "f"

    every = {x for x in vars(np).values() if isinstance(x, np.ufunc) and ufuncs.is_known(x)}
    for ufunc in sorted(filter(takes, every), key=lambda ufunc: ufunc.__name__):
        a = b = _edges(dtype)
        b = b[b >= 0] if ufunc is np.power and b.dtype.kind == "i" else b
        operands = (a[:, None], b)[: ufunc.nin]
        with np.errstate(all="ignore"):
            expected = ufunc(*operands)
            found = compiled(lambda *operands, ufunc=ufunc: ufunc(*operands))(*operands)
        if expected.dtype.kind != "f":
            np.testing.assert_array_equal(found, expected, ufunc.__name__, strict=True)
            continue
        tolerance = 4 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(found, expected, tolerance, err_msg=ufunc.__name__, strict=True)
        if ufunc not in (np.maximum, np.minimum, np.fmax, np.fmin):  # NumPy gives either zero.
            zeros = expected == 0
            assert (np.signbit(found) == np.signbit(expected))[zeros].all(), ufunc.__name__


ERRORS = """
x[k + 9]
x[k * 5][:1] * 2
x[k, k + 2]
y[k + 3]; x * 2
x += 1; x[k + 9] = 0; None
x += 1; i ** (i - 20)
b + 300
i += 0.5; i
x + k
e.max()
x[m & ~m].max()
i[0, 0] = holes.max(); i
np.broadcast_to(v, (2, 5))[0] = 1; v
int(holes.max())
1 / (int(i[0, 0]) * 0)
for n in range(500):\\  v[n // 99] += 1\\v
"""


@pytest.mark.parametrize("row", ERRORS.strip().split("\n"))
def test_errors_and_what_came_before_them_are_numpys(row):
    function, make_arguments = _function(row.replace("\\", "\n"))
    ours, theirs, fast = make_arguments(), make_arguments(), tensmith.jit(function)
    with pytest.raises(Exception) as expected:
        function(*theirs)
    with pytest.raises(expected.type) as found:
        fast(*ours)
    assert str(found.value) == str(expected.value)
    assert_same(ours, theirs)


LEFT_TO_NUMPY = """
np.linalg.solve(q, v) * 2
np.fft.rfft(x * 2).real
np.sort(x * 2) + 1
(x * 1j).imag
np.nonzero(x > 0)[0] + 1
x[m][1:] * 2
np.ma.masked_less(x * 2, 0).filled(1)
x.astype(object).sum(0).astype(float)
"""


@pytest.mark.parametrize("row", LEFT_TO_NUMPY.strip().split("\n"))
def test_what_cannot_be_reproduced_is_a_break(row):
    function, make_arguments = _function(row)
    check(function, make_arguments, tensmith.jit)
    report = tensmith.explain(function, *make_arguments())
    assert report.breaks or report.fallbacks
