"""Sorting, and the awkward values of the operators in ai.tensmith. test_cinn_operations.py runs
those operators on ordinary values, over types and shapes."""

import ml_dtypes
import numpy as np
import pytest

import tensmith

REALS = [np.float32, np.float64]
INTEGERS = [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64]
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1, -1]


def apply(operator, *inputs, outputs=1, engine="optimized", **attributes):
    builder = tensmith.Builder()
    feeds = {builder.input(None, x.dtype, x.shape): x for x in inputs}
    results = builder.node(operator, *feeds, outputs=outputs, domain="ai.tensmith", **attributes)
    values = tensmith.Session(builder.finish(), engine=engine).run(feeds, results)
    return values[results[0]] if outputs == 1 else list(values.values())


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


def keys(dtype, shape):
    """Drawn from few values, so that there are ties."""
    random = np.random.default_rng(shape)
    if dtype in INTEGERS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        pool = np.append(random.integers(low, high, 40, dtype), np.array([low, high, 0], dtype))
    else:
        pool = np.append(random.normal(size=40) * 10.0 ** random.integers(-3, 4, 40), SPECIAL)
    return random.choice(pool.astype(dtype), shape)


@pytest.mark.parametrize("engine", ["optimized", "reference"])
@pytest.mark.parametrize("dtype", [*INTEGERS, *REALS, np.float16, ml_dtypes.bfloat16, np.bool_])
def test_sort_is_stable_in_both_directions(dtype, engine):
    for shape, axis in [((1,), 0), ((3, 63), 1), ((64, 2, 3), 0), ((40, 500), -1), ((0, 4), 0)]:
        x = keys(dtype, shape)
        plain = x.astype(np.float32) if dtype is ml_dtypes.bfloat16 else x
        ranks = np.unique(plain, return_inverse=True)[1].reshape(shape)  # All NaNs are one, last.
        for descending in 0, 1:
            y, order = apply("Sort", x, outputs=2, engine=engine, axis=axis, descending=descending)
            expected = np.argsort(-ranks if descending else ranks, axis, kind="stable")
            np.testing.assert_array_equal(order, expected, strict=True)
            assert y.tobytes() == np.take_along_axis(x, expected, axis).tobytes()


@pytest.mark.parametrize("dtype", REALS)
def test_logarithms_of_powers_are_whole(dtype):
    limits = np.finfo(dtype)
    exponents = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    assert_same(apply("Log2", np.ldexp(dtype(1), exponents)), exponents.astype(dtype))
    tens = np.arange(-30, 31)
    assert_same(apply("Log10", np.array([f"1e{n}" for n in tens], dtype)), tens.astype(dtype))


@pytest.mark.parametrize("dtype", REALS)
@pytest.mark.parametrize("name", ["Cbrt", "Log2", "Log10"])
def test_functions_are_accurate_over_their_whole_range(name, dtype):
    limits, random = np.finfo(dtype), np.random.default_rng(0)
    exponents = random.integers(limits.minexp - limits.nmant, limits.maxexp, 3000)
    wide = np.ldexp(random.uniform(-1, 1, 3000), exponents)
    x = np.concatenate([wide, random.uniform(0.1, 4, 3000), SPECIAL, [limits.max]]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = getattr(np, name.lower())(x.astype(np.longdouble)).astype(dtype)
    np.testing.assert_allclose(apply(name, x), expected, rtol=2 * limits.eps, strict=True)


@pytest.mark.parametrize("dtype", REALS)
def test_cube_roots_of_cubes_are_whole(dtype):
    roots = np.append(np.arange(-200, 200), -0.0).astype(dtype)
    assert_same(apply("Cbrt", roots * roots * roots), roots)


@pytest.mark.parametrize("dtype", REALS)
def test_rounding_at_and_beside_halves(dtype):
    halves = np.array([0.5, 1.5, 2.5, 0.5 / np.finfo(dtype).eps + 0.5], dtype)
    odd = np.array([1 / np.finfo(dtype).eps + 1], dtype)
    x = np.concatenate([halves, np.nextafter(halves, 0), np.nextafter(halves, np.inf), odd])
    x = np.concatenate([x, -x, np.array(SPECIAL, dtype)])
    part, whole = np.modf(x)
    assert_same(apply("RoundAway", x), np.where(abs(part) >= 0.5, whole + np.sign(x), whole))
    assert_same(apply("Trunc", x), whole)


@pytest.mark.parametrize("dtype", [*REALS, np.int8, np.int64])
def test_floor_division_is_numpys(dtype):
    if dtype in REALS:
        values = np.array([*SPECIAL, 0.1, -0.1, 0.3, 7, -7.5, 1e5], dtype)
    else:
        values = np.array([np.iinfo(dtype).min, -7, -2, -1, 0, 1, 2, 7, np.iinfo(dtype).max], dtype)
    with np.errstate(all="ignore"):
        assert_same(apply("FloorDiv", values[:, None], values), values[:, None] // values)


def test_triangular_operators_read_one_triangle_and_stay_accurate():
    random = np.random.default_rng(0)
    basis = np.linalg.qr(random.normal(size=(150, 150)))[0]
    a = basis * np.geomspace(1, 1e-10, 150) @ basis.T
    spoiled = np.triu(np.full_like(a, np.nan), 1)
    factor = apply("Cholesky", a + spoiled)
    np.testing.assert_array_equal(np.triu(factor, 1), 0)
    np.testing.assert_allclose(factor @ factor.T, a, rtol=0, atol=1e-15)
    b = factor @ random.normal(size=(150, 3))
    x = apply("TriangularSolve", factor + spoiled, b)
    np.testing.assert_allclose(factor @ x, b, rtol=0, atol=1e-14)
    assert np.isnan(apply("Cholesky", np.array([[1.0, 2], [2, 1]]))[1, 1])
    assert apply("Cholesky", np.zeros((2, 0, 0))).shape == (2, 0, 0)


@pytest.mark.parametrize(
    ("operator", "shapes", "attributes", "message"),
    [
        ("Cholesky", [(2, 3)], {}, "square"),
        ("Cholesky", [()], {}, "square"),
        ("TriangularSolve", [(3, 3), (1, 3)], {}, "as long as"),
        ("TriangularSolve", [(2, 3, 3), (5, 3, 3)], {}, "broadcast"),
        ("TriangularSolve", [(3, 3), (3,)], {}, "input 1"),
        ("Reinterpret", [(3,)], {"to": 11}, "must have 2 elements"),
        ("Sort", [()], {}, "axis"),
    ],
)
def test_misshapen_inputs_are_refused(operator, shapes, attributes, message):
    with pytest.raises(tensmith.ModelError, match=message):
        apply(operator, *(np.ones(shape, np.float32) for shape in shapes), **attributes)
