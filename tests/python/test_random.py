"""Random operators: their distributions, and what their draws do and do not depend on."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx.parser
import pytest
from onnx import TensorProto

import tensmith
from distributions import (
    assert_frequency,
    assert_independent,
    assert_normal,
    assert_uniform,
    assert_unrelated,
)

COUNT = 1 << 18
REALS = {np.float32: TensorProto.FLOAT, np.float64: TensorProto.DOUBLE}


def model_of(operator, *inputs, outputs=1, **attributes):
    builder = tensmith.Builder()
    domain = "ai.tensmith" if operator in ("Normal", "Uniform") else ""
    names = [builder.initializer(np.asarray(value)) for value in inputs]
    for name in builder.node(operator, *names, outputs=outputs, domain=domain, **attributes):
        builder.output(name)
    return builder.finish()


def run(session, **inputs):
    return list(session.run(inputs).values())


def draw(operator, *inputs, **attributes):
    return run(tensmith.Session(model_of(operator, *inputs, **attributes)))[0]


def parse(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21, "local": 1]>' + text)


@pytest.mark.parametrize("dtype", REALS)
def test_normal_has_the_right_shape_out_to_its_tails(dtype):
    sample = draw("RandomNormal", shape=[16, COUNT], dtype=REALS[dtype], mean=3.0, scale=0.5)
    assert (sample.dtype, sample.shape) == (dtype, (16, COUNT))
    for limit, chance in (4, 6.334e-5), (4.5, 6.795e-6):
        assert_frequency(np.sum(abs(sample - 3) > limit / 2), sample.size, chance)
    assert_normal(sample[:2], 3, 0.5)


@pytest.mark.parametrize("dtype", [np.float16, *REALS])
def test_normal_without_deviation_is_its_mean(dtype):
    sample = draw("Normal", [COUNT], dtype(0.1), dtype(0))
    np.testing.assert_array_equal(sample, np.full(COUNT, 0.1, dtype), strict=True)


@pytest.mark.parametrize("dtype", REALS)
def test_uniform_uses_every_bit_of_its_type(dtype):
    sample = draw("RandomUniformLike", np.zeros(COUNT, dtype))
    assert sample.dtype == dtype
    assert_uniform(sample, 0, 1)
    precision = np.finfo(dtype).nmant + 1
    steps = np.ldexp(sample, precision).astype(np.int64)
    for bit in range(precision):
        assert_frequency(np.sum(steps >> bit & 1), COUNT, 0.5)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, *REALS])
def test_uniform_never_rounds_up_to_its_end(dtype):
    step = float(ml_dtypes.finfo(dtype).eps)
    sample = draw("Uniform", [COUNT], dtype(1), dtype(1 + 4 * step))
    values, counts = np.unique(sample.astype(np.float64), return_counts=True)
    np.testing.assert_array_equal(values, 1 + step * np.arange(4))
    for count in counts:
        assert_frequency(count, COUNT, 0.25)


def test_uniform_spans_the_widest_range():
    most = np.finfo(np.float32).max
    assert_uniform(draw("Uniform", [COUNT], -most, most), -float(most), float(most))


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [(np.int8, -128, 127), (np.int32, -3, 4), (np.uint16, 5, 6), (np.int64, 2**62, 2**62 + 3)],
)
def test_integers_are_equally_likely(dtype, low, high):
    sample = draw("Uniform", [COUNT], dtype(low), dtype(high))
    values, counts = np.unique(sample, return_counts=True)
    np.testing.assert_array_equal(values, np.arange(low, high, dtype=dtype), strict=True)
    for count in counts:
        assert_frequency(count, COUNT, 1 / (high - low))


def test_integers_from_a_huge_range_have_no_bias():
    """From 64 bits, a remainder would favour the lowest third, and a product every third value."""
    sample = draw("Uniform", [COUNT], np.uint64(0), np.uint64(3 << 62))
    assert_uniform(sample, 0, 3 << 62)
    for remainder in range(3):
        assert_frequency(np.sum(sample % 3 == remainder), COUNT, 1 / 3)


@pytest.mark.parametrize("dtype", REALS)
def test_bernoulli_follows_each_chance(dtype):
    chances = np.array([0, 1e-4, 0.3, 0.999, 1], dtype)
    sample = draw("Bernoulli", np.repeat(chances[:, None], COUNT, 1))
    assert sample.dtype == dtype
    for row, chance in zip(sample, chances, strict=True):
        assert_frequency(np.count_nonzero(row), COUNT, float(chance))
    assert_independent(sample[2])


def test_multinomial_follows_its_logits():
    chances = np.array([[0.0, 0.1, 0.6, 0.3, 0.0], [0.5, 0.0, 0.0, 0.25, 0.25]])
    with np.errstate(divide="ignore"):
        sample = draw("Multinomial", np.float32(np.log(chances) + 200), sample_size=COUNT)
    assert (sample.dtype, sample.shape) == (np.int32, (2, COUNT))
    for (row, label), chance in np.ndenumerate(chances):
        assert_frequency(np.sum(sample[row] == label), COUNT, chance)


def test_dropout_is_switched_at_run_time_by_one_plan():
    session = tensmith.Session(
        parse("""g (float[N] x, float ratio, bool training) => (float[N] y, bool[N] mask) {
            y, mask = Dropout(x, ratio, training)
        }""")
    )
    x = np.linspace(1, 2, COUNT, dtype=np.float32)
    y, mask = run(session, x=x, ratio=0.75, training=True)
    assert_frequency(mask.sum(), COUNT, 0.25)
    assert_independent(mask)
    np.testing.assert_array_equal(y, np.where(mask, 4 * x, 0), strict=True)
    y, mask = run(session, x=x, ratio=0.75, training=False)
    np.testing.assert_array_equal(y, x)
    assert mask.all()
    assert session.statistics.plans_built == 1


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "message"),
    [
        ("Dropout", [np.ones(2), 1.0, True], {}, r"must be in \[0, 1\)"),
        ("RandomNormal", [], {"shape": [2], "dtype": TensorProto.INT32}, "must name a float type"),
        ("RandomUniform", [], {"shape": [-1]}, "-1"),
        ("Multinomial", [np.ones((2, 0))], {}, "no classes"),
        ("Uniform", [[2], 0, 1.0], {}, "same type"),
        ("Normal", [[2], np.zeros((3, 2)), 1.0], {}, "broadcast"),
    ],
)
def test_bad_parameters_are_refused(operator, inputs, attributes, message):
    with pytest.raises(tensmith.ModelError, match=message):
        draw(operator, *inputs, **attributes)


def test_runs_are_fresh_and_a_seed_replays_them_without_replanning():
    model = model_of("RandomNormal", shape=[4096])
    session = tensmith.Session(model, seed=2**64 - 1)
    runs = [run(session) for _ in range(3)]
    session.set_seed(0)
    runs += [run(session), run(session)]
    for a, b in itertools.combinations(runs, 2):
        assert_unrelated(a, b)
    session.set_seed(2**64 - 1)
    session.profile({})
    np.testing.assert_array_equal([run(session) for _ in range(3)], runs[:3])
    np.testing.assert_array_equal(run(tensmith.Session(model)), runs[3])
    assert session.statistics.plans_built == 1
    with pytest.raises(tensmith.ArgumentError, match="seed is -1"):
        session.set_seed(-1)


def test_concurrent_runs_share_out_the_series():
    session = tensmith.Session(model_of("RandomUniform", shape=[8]))
    in_turn = {run(session)[0].tobytes() for _ in range(200)}
    session.set_seed(0)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: run(session)[0].tobytes(), range(200))) == in_turn
    assert len(in_turn) == 200


def test_a_seed_attribute_replaces_the_sessions():
    def first_run(own, seed):
        return run(tensmith.Session(model_of("RandomUniform", shape=[999], seed=own), seed=seed))

    np.testing.assert_array_equal(first_run(1.0, seed=5), first_run(1.0, seed=6))
    assert_unrelated(first_run(1.0, seed=5), first_run(1.5, seed=5))


@pytest.mark.parametrize("dtype", REALS)
def test_draws_do_not_depend_on_threads_or_kernels(dtype, instruction_set):
    def sample(operator, count, **options):
        model = model_of(operator, shape=[count], dtype=REALS[dtype])
        return run(tensmith.Session(model, instruction_set=instruction_set, **options))[0]

    expected = sample("RandomNormal", COUNT + 3, threads=1)
    np.testing.assert_array_equal(sample("RandomNormal", COUNT + 3, threads=3), expected)
    compiled = sample("RandomNormal", COUNT + 3, compile="always")
    np.testing.assert_array_equal(compiled, expected)
    unfused = sample("RandomNormal", 1001, engine="unoptimized")
    np.testing.assert_array_equal(unfused, expected[:1001])
    reference = sample("RandomUniform", 1001, engine="reference")
    np.testing.assert_array_equal(sample("RandomUniform", 1001), reference)


ROW = "RandomNormal<shape = [1, 2000]>()"
SEVERAL_ROWS = {
    "nodes": f"g () => (float[N, M] y) {{ a = {ROW} b = {ROW} y = Concat<axis = 0>(a, b) }}",
    "calls": f"""g () => (float[N, M] y) {{
            a = local.f() b = local.f() y = Concat<axis = 0>(a, b)
        }}
        <domain: "local", opset_import: ["": 21]> f () => (r) {{ r = {ROW} }}""",
    "nested_loops": f"""g () => (float[N, M, K, L] y) <int64 n = {{2}}> {{
        y = Loop(n, "") <body = outer (int64 i, bool c) => (bool c, float[M, K, L] rows) {{
            rows = Loop(n, "") <body = inner (int64 j, bool d) => (bool d, float[K, L] row) {{
                row = {ROW}
            }}>
        }}>
    }}""",
    "unrolled_loop": f"""g () => (float[N, M] y) <int64 n = {{3}}> {{
        first = {ROW}
        y = Loop(n, "", first) <body = b (int64 i, bool c, float[] old) => (bool c, float[] new) {{
            row = {ROW} new = Concat<axis = 0>(old, row)
        }}>
    }}""",
    "nested_growing_loops": f"""g () => (float[N, M] y) <int64 n = {{3}}> {{
        first = {ROW}
        yes = Equal(n, n)
        y = Loop(n, yes, first) <body = outer (int64 i, bool c, float[] all) => (more, grown) {{
            grown = Loop(n, c, all) <body = inner (int64 j, bool d, float[] old) => (again, new) {{
                row = {ROW} new = Concat<axis = 0>(old, row)
                peak = ReduceMax<keepdims = 0>(new) again = Equal(peak, peak)
            }}>
            least = ReduceMin<keepdims = 0>(grown) more = Equal(least, least)
        }}>
    }}""",
}


@pytest.mark.parametrize("name", SEVERAL_ROWS)
def test_each_draw_has_a_stream_of_its_own(name):
    rows = run(tensmith.Session(parse(SEVERAL_ROWS[name])))[0].reshape(-1, 2000)
    assert len(rows) >= 2
    for a, b in itertools.combinations(rows, 2):
        assert_unrelated(a, b)
    assert_normal(rows, 0, 1)


def test_stages_of_one_run_see_the_same_draw():
    session = tensmith.Session(
        parse("""g () => (float[N] x, int64[1, M] where) <float half = {0.5}> {
            x = RandomUniform<shape = [12]>() high = Greater(x, half) where = NonZero(high)
        }""")
    )
    draws = [run(session) for _ in range(30)]
    for x, where in draws:
        np.testing.assert_array_equal(where, np.nonzero(x > 0.5))
    assert len({where.size for _, where in draws}) > 1
