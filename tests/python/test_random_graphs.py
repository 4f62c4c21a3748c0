"""Every engine, tier, instruction set and thread count, on random graphs.

TENSMITH_SEEDS=first:end runs other seeds. To replay a failure, set it to the seed that is named.
"""

import copy
import os

import numpy as np
import pytest
from onnx import helper, numpy_helper

import tensmith
from compilers import COMPILERS
from gradient_checks import check_gradients, gradients, is_real
from random_graphs import generate
from random_graphs.retyping import retyped

FIRST, _, END = os.environ.get("TENSMITH_SEEDS", "0:600").partition(":")
SEEDS = range(int(FIRST), int(END or int(FIRST) + 1))
LARGE_EVERY = 8
BATCH = 50
GRADIENT_BATCH = 25
COMPILED_BATCH = 10  # Of the seeds of a batch. Compiling takes far longer than all the rest.


def assert_expected(values, results, label):
    """The scalar evaluator and the plans are held to the same estimate, which is mostly exact."""
    for expected in values:
        actual, where = results[expected.name], f"{label}: {expected.name}"
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), where
        if expected.is_exact:
            wrong = np.asarray(actual != expected.data)
        else:
            wrong = ~(np.abs(actual.astype(np.float64) - expected.wide) <= expected.error)
        if wrong.any():
            first = tuple(np.argwhere(wrong)[0].tolist())
            raise AssertionError(
                f"{where}{list(first)} is {actual[first]}, not {expected.data[first]} within "
                f"{expected.error[first]:.3g}; {wrong.sum()} of {wrong.size} elements are wrong"
            )


def assert_same_bits(results, expected, label):
    for name, array in expected.items():
        assert results[name].tobytes() == array.tobytes(), f"{label}: {name} has other bits"


def copies(inputs):
    return {name: array.copy() for name, array in inputs.items()}


def run_in_place(session, inputs, outputs):
    """Writes as many outputs as fit over the inputs."""
    free, out = list(inputs.values()), {}
    for output in reversed(outputs):
        for position, array in enumerate(free):
            if (array.dtype, array.shape) == (output.dtype, output.shape):
                out[output.name] = free.pop(position)
                break
    return session.run(inputs, [output.name for output in outputs], out=out) | out


def check_in_place(session, case, label):
    results = run_in_place(session, copies(case.inputs), case.outputs)
    assert_expected(case.outputs, results, f"{label}, in place")


def check_bad_index(session, case):
    """A run that fails changes no input, however late the index is checked."""
    values = {value.name: value for value in case.values}
    for node in case.model.graph.node:
        result = values.get(node.output[0])
        if node.op_type == "Gather" and node.input[1] in case.inputs and result and result.size:
            inputs = copies(case.inputs)
            inputs[node.input[1]].flat[-1] = 2**30
            before = copies(inputs)
            with pytest.raises(tensmith.InputError, match=str(2**30)):
                run_in_place(session, inputs, list(dict.fromkeys([result, *case.outputs])))
            assert_same_bits(inputs, before, "the inputs of a failed run")


def check_reuse(session, model, case):
    """No plan, stage or constant that a session keeps from one run misleads the next."""
    some = case.values[::2]
    assert_expected(some, session.run(case.inputs, [x.name for x in some]), "other outputs")
    other = {name: np.flip(~x if x.dtype == bool else x) for name, x in case.inputs.items()}
    try:
        expected = tensmith.Session(model).run(other)
    except tensmith.Error as error:  # Other values may give other shapes, which need not fit.
        with pytest.raises(type(error)):
            session.run(other)
    else:
        assert_same_bits(session.run(other), expected, "other inputs")


def check_as_variable(case):
    """Makes the first input a variable, if there is an output that can replace it."""
    name, first = next(iter(case.inputs.items()))
    updates = [x for x in case.outputs if (x.dtype, x.shape) == (first.dtype, first.shape)]
    if not updates:
        return
    model = copy.deepcopy(case.model)
    del model.graph.input[0]
    model.graph.initializer.append(numpy_helper.from_array(first, name))
    session = tensmith.Session(model, variables={name: updates[-1].name})
    results = session.run({key: x for key, x in case.inputs.items() if key != name})
    assert_expected(case.outputs, results, "with a variable")
    assert_expected(
        case.outputs, results | {updates[-1].name: session.variables[name]}, "the variable"
    )


def check(case):
    model = tensmith.Model(case.model)
    untouched = copies(case.inputs)
    for engine in ("reference", "unoptimized"):
        session = tensmith.Session(model, engine=engine)
        assert_expected(case.outputs, session.run(case.inputs), engine)
        check_in_place(session, case, engine)
    for instruction_set in tensmith.instruction_sets():
        session = tensmith.Session(model, threads=1, instruction_set=instruction_set)
        results = session.run(case.inputs)
        assert_expected(case.outputs, results, instruction_set)
        assert_same_bits(session.run(case.inputs), results, f"{instruction_set}, second run")
    for threads in (2, 5):  # On the best instruction set, which was the last.
        session = tensmith.Session(model, threads=threads)
        assert_same_bits(session.run(case.inputs), results, f"{threads} threads")
        check_in_place(session, case, f"{threads} threads")
    check_bad_index(session, case)
    check_reuse(session, model, case)
    assert_same_bits(case.inputs, untouched, "the inputs afterwards")
    check_as_variable(case)


@pytest.mark.parametrize("first", SEEDS[::BATCH])
def test_random_graphs_give_the_expected_results(first):
    for seed in range(first, min(first + BATCH, SEEDS.stop)):
        case = generate(seed, large=seed % LARGE_EVERY == 0)
        try:
            check(case)
        except (AssertionError, pytest.fail.Exception, tensmith.Error) as error:
            pytest.fail(f"seed {seed}: {error}\n{case.listing}", pytrace=False)


def add_prefix(graph, prefix):
    """onnx.compose misses the names that a body takes from around it."""
    for tensor in *graph.input, *graph.output, *graph.initializer:
        tensor.name = prefix + tensor.name
    for node in graph.node:
        for names in node.input, node.output:
            names[:] = [name and prefix + name for name in names]
        for attribute in node.attribute:
            add_prefix(attribute.g, prefix)
    return graph


def side_by_side(cases):
    """One model of them all, so that the compiler is started once."""
    whole, inputs = helper.make_graph([], "side_by_side", [], []), {}
    for seed, case in cases.items():
        prefix = f"seed{seed}/"
        whole.MergeFrom(add_prefix(case.model.graph, prefix))
        inputs |= {prefix + name: array for name, array in case.inputs.items()}
    return helper.make_model(whole, opset_imports=case.model.opset_import), inputs


@pytest.mark.parametrize("first", SEEDS[::BATCH])
def test_both_tiers_give_the_same_bits(first, monkeypatch):
    """The batches take turns with the compilers and the instruction sets."""
    choices = [(c, s) for s in reversed(tensmith.instruction_sets()) for c in COMPILERS]
    compiler, instruction_set = choices[first // BATCH % len(choices)]
    monkeypatch.setenv("CC", compiler)
    seeds = range(first, min(first + COMPILED_BATCH, SEEDS.stop))
    model, inputs = side_by_side({x: generate(x, large=x % LARGE_EVERY == 0) for x in seeds})
    session = tensmith.Session(model, instruction_set=instruction_set)
    interpreted = session.run(inputs)
    session.compile()
    assert session.profile(inputs)["tier"] in ("compiled", "built-in")
    assert_same_bits(session.run(inputs), interpreted, f"{compiler}, {instruction_set}")
    outputs = [tensmith.TensorInfo(name, x.dtype, x.shape) for name, x in interpreted.items()]
    run_in_place(session, copies(inputs), outputs)
    session.compile()
    assert_same_bits(run_in_place(session, copies(inputs), outputs), interpreted, "in place")


# ---- Gradients ----


def find_smooth_outputs(model, feeds):
    """The float64 outputs, or nothing if the move off the grid broke the model or met a pole."""
    try:
        results = tensmith.Session(model).run(feeds)
    except tensmith.Error:  # Other values may give other shapes, which need not fit.
        return {}
    reals = {name: array for name, array in results.items() if is_real(array)}
    return reals if all(np.all(np.abs(array) < 1e4) for array in reals.values()) else {}


def check_gradients_of(case, seed):
    """float64 is held to differences, and float32, which has other kernels, to float64.

    Returns whether the graph had anything to judge.
    """
    model, feeds = retyped(case, np.float64, seed)
    xs, ys = [x for x in feeds if is_real(feeds[x])], find_smooth_outputs(model, feeds)
    if not xs or not ys:
        return False
    rng = np.random.default_rng(seed)
    seeds = {y: np.asarray(rng.uniform(-1, 1, array.shape), np.float32) for y, array in ys.items()}
    expected = gradients(model, feeds, {y: np.float64(x) for y, x in seeds.items()}, xs)
    roots = {"Sqrt", "Pow"} & {word.partition("(")[0] for word in case.listing.split()}
    if roots and not all(np.isfinite(array).all() for array in expected):
        return False
    check_gradients(model, feeds, order=1 if roots else 2, recompute=seed % 2)

    narrow = *retyped(case, np.float32, seed), seeds, xs
    found = gradients(*narrow, threads=1)
    largest = max(np.abs(array).max(initial=1) for array in expected)
    for array, reference in zip(found, expected, strict=True):
        np.testing.assert_allclose(array, reference, rtol=0, atol=1e-4 * largest)
    again = gradients(*narrow, threads=3)
    assert_same_bits(dict(enumerate(again)), dict(enumerate(found)), "3 threads")
    return True


@pytest.mark.parametrize("first", SEEDS[::BATCH])
def test_random_graphs_have_the_expected_gradients(first):
    seeds, judged = range(first, min(first + GRADIENT_BATCH, SEEDS.stop)), 0
    for seed in seeds:
        case = generate(seed, large=seed % (2 * BATCH) == 0)
        try:
            judged += check_gradients_of(case, seed)
        except (AssertionError, tensmith.Error) as error:
            pytest.fail(f"seed {seed}: {error}\n{case.listing}", pytrace=False)
    assert judged >= len(seeds) // 3
