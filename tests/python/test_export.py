"""Exported code, built and run: its results, its symbols and its targets.

TENSMITH_EXPORT_SEEDS=first:end exports other random graphs.
"""

import os
import platform
import re

import numpy as np
import onnxruntime
import pytest

import tensmith
from exported import QUICKLY, WARNINGS, assert_same_bits, attempt, make, require, run, succeed
from gradient_checks import with_gradients
from random_graphs import generate
from tiny_models import WEIGHTS, identity, lookup, parse

RANDOM = np.random.default_rng(0)
FIRST, _, END = os.environ.get("TENSMITH_EXPORT_SEEDS", "0:4").partition(":")


def normal(*shape, scale=1.0):
    return RANDOM.standard_normal(shape, np.float32) * np.float32(scale)


# The widths span several panels and end in part of a vector, on every target.
KERNELS = parse(
    """(float[1, 16, 18, 18] image, float[2, 20, 24] x, float[1, 2, 9, 16] q, float[70, 3, 3, 3] w,
        float[1, 1, 1, 9] bias) => (pooled, unpacked, dense, gram, attended) {
        a = Conv <pads = [1, 1, 1, 1]> (image, winograd)  b = Relu(a)
        c = Conv <group = 80, strides = [2, 2]> (b, depthwise)
        d = Conv(c, pointwise)
        e = MaxPool <kernel_shape = [2, 2]> (d)
        pooled = AveragePool <kernel_shape = [3, 3], strides = [2, 2]> (e)
        unpacked = Conv(d, w)
        transposed = Transpose(matrix)  doubled = Add(transposed, transposed)
        f = MatMul(x, doubled)  g = Erf(f)  dense = LayerNormalization(g, gain)
        xt = Transpose <perm = [0, 2, 1]> (x)  gram = MatMul(x, xt)
        k = Transpose <perm = [0, 1, 3, 2]> (q)  s = MatMul(q, k)  t = Mul(s, scale)
        u = Add(t, bias)  p = Softmax(u)  attended = MatMul(p, q)
    }""",
    winograd=normal(80, 16, 3, 3, scale=0.1),
    depthwise=normal(80, 1, 3, 3, scale=0.3),
    pointwise=normal(3, 80, 1, 1, scale=0.1),
    matrix=normal(133, 24, scale=0.1),
    gain=normal(133),
    scale=np.float32(0.3),
)
KERNELS_INPUTS = {
    x.name: normal(*(axis.dim_value for axis in x.type.tensor_type.shape.dim))
    for x in KERNELS.graph.input
}

STEPS = parse(
    """(float[3, 9001] wide, float[300, 5] tall, float[4, 9] x, int64[3, 1] places, bool c, int64 n,
        float[0, 2] nothing)
        => (rows, columns, turned, sums, replaced, added, arm, last, half, none) {
        rows = ReduceMean <axes = [1]> (wide)
        columns = ReduceSum(tall, first)
        t = Transpose(tall)  turned = Sin(t)
        sums = CumSum(x, one)
        updates = Gather(x, some)
        replaced = ScatterND(x, places, updates)
        added = ScatterND <reduction = "add"> (x, places, updates)
        arm = If(c) <then_branch = yes () => (p) { p = Tanh(x) },
                     else_branch = no () => (q) { q = Mul(sums, x) }>
        last = Loop(n, "", x) <body = b (int64 i, bool go, float[4, 9] state)
                                  => (bool more, float[4, 9] next) {
            more = Identity(go)  row = Gather(x, i)  z = Mul(state, row)  next = Sigmoid(z)
        }>
        half = Cast <to = 10> (x)
        none = Relu(nothing)
    }""",
    first=np.int64([0]),
    one=np.int64(1),
    some=np.int64([2, 0, 1]),
)
STEPS_INPUTS = {
    "wide": normal(3, 9001),
    "tall": normal(300, 5),
    "x": normal(4, 9),
    "places": np.int64([[3], [-4], [1]]),
    "c": np.array(True),
    "n": np.array(3),
    "nothing": normal(0, 2),
}


def check(folder, model, inputs, launcher=()):
    """Against ONNX Runtime, whose order of summation is another. Gives the results."""
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    results = run(folder, inputs.values(), expected, launcher)
    for result, reference in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, reference, rtol=1e-4, atol=1e-4)
    return results


def library_results(model, inputs, instruction_set=None):
    return tensmith.Session(model, instruction_set=instruction_set).run(inputs).values()


def symbols(folder, *options):
    lines = succeed("nm", "--portability", *options, "libmodel.a", folder=folder).stdout
    return {line.split()[0] for line in lines.splitlines() if not line.endswith(":")}


@pytest.fixture(scope="module", params=["gcc", "clang"])
def compiler(request):
    require(request.param)
    return request.param


@pytest.fixture(scope="module")
def kernels(compiler, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    tensmith.export(KERNELS, folder)
    make(folder, f"CC={compiler}", f"CFLAGS={WARNINGS}", "run", "libmodel.a")
    return folder


def test_random_nodes_and_sorting_give_the_librarys_bits(tmp_path):
    model = parse(
        """(float[3, 100] x) => (best, places) {
            noise = RandomNormalLike(x)  noisy = Add(x, noise)  best, places = TopK(noisy, k)
        }""",
        k=np.int64([5]),
    )
    tensmith.export(model, tmp_path)
    make(tmp_path, f"CFLAGS={WARNINGS}")
    x, session = normal(3, 100), tensmith.Session(model, seed=9)
    for number in range(2):
        expected = list(session.run({"x": x}).values())
        results = run(tmp_path, [x, np.uint64([9, number])], expected)
        for result, reference in zip(results, expected, strict=True):
            np.testing.assert_array_equal(result, reference, strict=True)


def test_quantized_weights_give_the_librarys_bits(tmp_path):
    model = parse(
        """(float[5, 37] x) => (exact, widened, small) {
            q, step, zero = DynamicQuantizeLinear(x)  exact = MatMulInteger(q, codes, zero)
            w = DequantizeLinear(codes, scale)  widened = MatMul(x, w)
            small = Cast <to = 17> (widened)
        }""",
        codes=RANDOM.integers(-128, 128, (37, 70), np.int8),
        scale=normal(70, scale=0.01),
    )
    tensmith.export(model, tmp_path)
    make(tmp_path, f"CFLAGS={WARNINGS}")
    inputs = {"x": normal(5, 37)}
    expected = list(library_results(model, inputs))
    assert_same_bits(run(tmp_path, inputs.values(), expected), expected)


def test_gradients_give_the_librarys_bits(tmp_path):
    model = parse(
        """(float[2, 32, 16, 16] x, float[32, 32, 3, 3] w) => (y) {
            c = Conv <pads = [1, 1, 1, 1]> (x, w)
            q = MaxPool <kernel_shape = [3, 3], strides = [2, 2]> (c)
            k = Transpose <perm = [0, 1, 3, 2]> (q)  s = MatMul(q, k)
            p = Softmax(s)  y = MatMul(p, q)
        }"""
    )
    model, _ = with_gradients(model, {"y": None}, ["x", "w"])
    tensmith.export(model, tmp_path)
    make(tmp_path, QUICKLY)
    inputs = {"x": normal(2, 32, 16, 16), "w": normal(32, 32, 3, 3, scale=0.05)}
    expected = list(library_results(model, inputs))
    assert_same_bits(run(tmp_path, inputs.values(), expected), expected)


def test_each_kernel_gives_the_librarys_bits(kernels):
    steps = set(re.findall(r"Step \d+: (\w+)", (kernels / "model.c").read_text()))
    assert steps >= {"matmul", "convolution", "pool", "attention"}
    results = check(kernels, KERNELS, KERNELS_INPUTS)
    assert_same_bits(results, library_results(KERNELS, KERNELS_INPUTS))


def test_code_stands_alone_and_keeps_no_state(kernels):
    defined = symbols(kernels, "--defined-only", "--extern-only")
    assert "model_run" in defined
    assert all(name.startswith("model_") for name in defined)
    compilers_own = {"_GLOBAL_OFFSET_TABLE_", "__stack_chk_fail"}
    assert symbols(kernels, "--undefined-only") - defined - compilers_own <= {"memcpy", "memset"}
    sections = succeed("size", "-A", "libmodel.a", folder=kernels).stdout
    sizes = re.findall(r"^\.(?:t?bss|t?data)(?!\.rel\.ro)\S*\s+(\d+)", sections, re.MULTILINE)
    assert set(sizes) <= {"0"}


def test_each_other_step_gives_the_librarys_bits(compiler, tmp_path):
    tensmith.export(STEPS, tmp_path)
    steps = set(re.findall(r"Step \d+: (\w+)", (tmp_path / "model.c").read_text()))
    assert steps == {"fused", "scatter", "scan", "if", "loop"}
    assert sorted(path.name for path in tmp_path.glob("*.c")) == ["model.c", "run.c"]
    make(tmp_path, f"CC={compiler}", f"CFLAGS={WARNINGS}")
    for inputs in STEPS_INPUTS, STEPS_INPUTS | {"c": np.array(False), "n": np.array(0)}:
        assert_same_bits(check(tmp_path, STEPS, inputs), library_results(STEPS, inputs))

    endless = STEPS_INPUTS | {"n": np.array(2**62)}
    process, _ = attempt(tmp_path, list(endless.values()), len(STEPS.graph.output))
    assert process.returncode == 1  # And so the loop stopped.
    assert 'Gather node "row": index 4 is out of range for an axis of extent 4' in process.stderr


def test_an_lstm_stays_a_loop(tmp_path):
    model = parse(
        """(float[40, 2, 5] x) => (y, h, c) {
            y, h, c = LSTM <hidden_size = 7, direction = "bidirectional"> (x, w, r, b)
        }""",
        w=normal(2, 28, 5, scale=0.3),
        r=normal(2, 28, 7, scale=0.3),
        b=normal(2, 56),
    )
    tensmith.export(model, tmp_path)
    assert re.findall(r"Step \d+: (\w+)", (tmp_path / "model.c").read_text()).count("loop") == 2
    make(tmp_path, QUICKLY)
    inputs = {"x": normal(40, 2, 5)}
    assert_same_bits(check(tmp_path, model, inputs), library_results(model, inputs))


def test_random_nodes_draw_from_the_seed_and_the_run_that_they_are_given(tmp_path):
    graph = """() => (noise, largest, places) {
        noise = RandomNormal <shape = [3, 50]> ()  largest, places = TopK(noise, k)
    }"""
    model = parse(graph, k=np.int64([7]))
    tensmith.export(model, tmp_path)
    make(tmp_path, QUICKLY)
    session = tensmith.Session(model, seed=5)
    for number in range(2):
        expected = session.run({}).values()
        noise, largest, _ = results = run(tmp_path, [np.uint64([5, number])], expected)
        assert_same_bits(results, expected)
        np.testing.assert_array_equal(largest, np.sort(noise)[:, :-8:-1])


def test_cross_compiled_export_runs_on_aarch64(tmp_path):
    require("aarch64-linux-gnu-gcc", "qemu-aarch64")
    tensmith.export(KERNELS, tmp_path, target="aarch64", embed_weights=True)
    make(tmp_path, "CC=aarch64-linux-gnu-gcc", f"CFLAGS=-O1 {WARNINGS}", "LDFLAGS=-static")
    check(tmp_path, KERNELS, KERNELS_INPUTS, launcher=["qemu-aarch64"])


def test_baseline_gives_the_bits_of_the_librarys_baseline(tmp_path):
    target = "aarch64" if platform.machine() == "aarch64" else "baseline"
    tensmith.export(KERNELS, tmp_path, target=target)
    make(tmp_path, QUICKLY)
    results = check(tmp_path, KERNELS, KERNELS_INPUTS)
    assert_same_bits(results, library_results(KERNELS, KERNELS_INPUTS, "baseline"))


def test_compiling_for_another_target_warns_and_is_right(tmp_path):
    tensmith.export(KERNELS, tmp_path, target="avx512")
    built = make(tmp_path, "TARGET_FLAGS=", "CFLAGS=-O0 -Wno-psabi")
    assert "exported for avx512 but compiled for another target" in built.stderr
    check(tmp_path, KERNELS, KERNELS_INPUTS)


def test_inexact_arithmetic_is_refused(tmp_path):
    tensmith.export(identity(np.float32, [2]), tmp_path)
    with pytest.raises(AssertionError, match="compile it without -ffast-math"):
        make(tmp_path, "CFLAGS=-O0 -ffast-math")


TWO_MODELS = """
#include <stdio.h>
#include "first/first.h"
#include "second/second.h"

_Alignas(FIRST_ALIGNMENT) static char arena[FIRST_ARENA_BYTES + SECOND_ARENA_BYTES];

int main(void) {
    first_input_0 x[FIRST_INPUT_0_ELEMENTS] = {1, 2, 3, 4};
    first_output_0 y[FIRST_OUTPUT_0_ELEMENTS];
    second_output_0 z[SECOND_OUTPUT_0_ELEMENTS];
    const void *xs[] = {x}, *ys[] = {y};
    if (first_run(first_weights, arena, xs, (void *[]){y}, NULL)) return 1;
    if (second_run(second_weights, arena, ys, (void *[]){z}, NULL)) return 2;
    if (first_run(second_weights, arena, xs, (void *[]){y}, NULL) != FIRST_STATUS_WRONG_WEIGHTS)
        return 3;
    if (first_run(first_weights, arena + 4, xs, (void *[]){y}, NULL) != FIRST_STATUS_MISALIGNED)
        return 4;
    for (int i = 0; i < SECOND_OUTPUT_0_ELEMENTS; i++) printf("%g ", z[i]);
}
"""


def test_two_models_link_into_one_program(tmp_path):
    for prefix, weights in ("first", WEIGHTS), ("second", WEIGHTS.T):
        model = parse(f"(float[1, {len(weights)}] x) => (y) {{ y = MatMul(x, w) }}", w=weights)
        tensmith.export(model, tmp_path / prefix, prefix=prefix, embed_weights=True)
        make(tmp_path / prefix, QUICKLY, f"lib{prefix}.a")
        (tmp_path / prefix / f"{prefix}.weights").unlink()
    (tmp_path / "both.c").write_text(TWO_MODELS)
    objects = sorted(tmp_path.glob("*/*.o"))  # Unlike an archive's, they would clash aloud.
    succeed("cc", "both.c", *objects, "-lm", "-o", "both", folder=tmp_path)
    printed = succeed("./both", folder=tmp_path).stdout.split()
    assert list(map(float, printed)) == ([1, 2, 3, 4] @ WEIGHTS @ WEIGHTS.T).tolist()


@pytest.mark.parametrize("change", [-1, 1])
def test_embedding_refuses_weights_of_another_size(compiler, change, tmp_path):
    tensmith.export(identity(np.float32, [2]), tmp_path, embed_weights=True)
    make(tmp_path, f"CC={compiler}", "model_weights.o")
    weights = tmp_path / "model.weights"
    os.truncate(weights, weights.stat().st_size + change)
    with pytest.raises(AssertionError, match=r"\.org"):
        make(tmp_path, f"CC={compiler}", "--always-make", "model_weights.o")


def test_names_reach_the_source_only_as_strings(compiler, tmp_path):
    name = '"*/ /* \\\n#error\r??/ ??) %s%n é名\u202e @steps@ prefix $(shell false) \x01' + "7\\"
    model = parse("(int64[1] int) => (y) { y = Gather(w, int) }", w=WEIGHTS)
    model.graph.name = model.graph.node[0].name = name
    model.graph.node[0].output[0] = model.graph.output[0].name = name
    tensmith.export(model, tmp_path)
    for path in tmp_path.glob("[!.]*.[ch]"):
        assert re.fullmatch(r"[ -~\n]*", path.read_bytes().decode("latin-1"))
    make(tmp_path, f"CC={compiler}", QUICKLY)
    np.testing.assert_array_equal(run(tmp_path, [np.int64([2])], [WEIGHTS[2]])[0], WEIGHTS[2])
    spelt = name.replace("\r", "\n")  # As Python reads a process's text.
    assert f'Gather node "{spelt}": index 9' in attempt(tmp_path, [np.int64([9])], 1)[0].stderr
    assert f'output "{spelt}" is float32[1, 3]' in attempt(tmp_path, [], 0)[0].stderr


def test_run_explains_each_misuse(tmp_path):
    folder, other = tmp_path / "model", tmp_path / "other"
    tensmith.export(lookup(), folder, {"ids": (1, 2)})
    make(folder, QUICKLY)
    ids = np.int64([[1, 2]])

    def failure(inputs, output_count=1, status=1):
        process, files = attempt(folder, inputs, output_count)
        assert process.returncode == status
        assert not any(path.exists() for path in files)
        return process.stderr

    assert 'input "offsets" is int64[1, 2], 16 bytes' in failure([ids], status=2)
    assert 'has 8 bytes, but input "ids" is int64[1, 2]' in failure([ids[:, :1], ids])
    assert "has more than 16 bytes" in failure([ids, np.tile(ids, 2)])
    assert 'Gather node "rows": index 4 is out of range' in failure([ids, ids])

    changed = lookup()
    changed.graph.initializer[0].raw_data = (WEIGHTS + 1).tobytes()
    tensmith.export(changed, other, {"ids": (1, 2)})
    (other / "model.weights").replace(folder / "model.weights")
    assert "model.weights comes from another export" in failure([ids, ids * 0])
    os.truncate(folder / "model.weights", 100)
    assert "has 100 bytes, but the model's weights take 128" in failure([ids, ids * 0])
    (folder / "model.weights").unlink()
    assert 'cannot open "./model.weights"' in failure([ids, ids * 0])


@pytest.mark.parametrize("first", range(int(FIRST), int(END)))
def test_random_graphs_give_the_librarys_bits(first, tmp_path):
    """Takes the first of a few graphs whose shapes are fixed."""
    for seed in range(first * 16, first * 16 + 16):
        case = generate(seed, large=first % 4 == 0)
        try:
            tensmith.export(case.model, tmp_path, {n: x.shape for n, x in case.inputs.items()})
            break
        except tensmith.UnsupportedError as error:
            assert "depends on the inputs' values" in str(error)
    make(tmp_path, QUICKLY)
    expected = library_results(case.model, case.inputs)
    assert_same_bits(run(tmp_path, case.inputs.values(), expected), expected)
