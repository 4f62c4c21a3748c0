"""Every engine, instruction set and thread count, on random graphs.

TENSMITH_SEEDS=first:end runs other seeds. To replay a failure, set it to the seed that is named.
"""

import copy
import os

import numpy as np
import pytest
from onnx import numpy_helper

import tensmith
from random_graphs import generate

FIRST, _, END = os.environ.get("TENSMITH_SEEDS", "0:600").partition(":")
SEEDS = range(int(FIRST), int(END or int(FIRST) + 1))
LARGE_EVERY = 8
BATCH = 50


def assert_expected(case, results, label):
    """The scalar evaluator and the plans are held to the same estimate, which is mostly exact."""
    for expected in case.outputs:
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


def run_in_place(session, case):
    """Writes as many outputs as fit over copies of the inputs."""
    inputs = {name: array.copy() for name, array in case.inputs.items()}
    free, out = list(inputs.values()), {}
    for output in reversed(case.outputs):
        for position, array in enumerate(free):
            if (array.dtype, array.shape) == (output.dtype, output.shape):
                out[output.name] = free.pop(position)
                break
    return session.run(inputs, out=out) | out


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
    assert_expected(case, results, "with a variable")
    assert_expected(case, results | {updates[-1].name: session.variables[name]}, "the variable")


def check(case):
    model = tensmith.Model(case.model)
    untouched = {name: array.copy() for name, array in case.inputs.items()}
    for engine in ("reference", "unoptimized"):
        session = tensmith.Session(model, engine=engine)
        assert_expected(case, session.run(case.inputs), engine)
        assert_expected(case, run_in_place(session, case), f"{engine}, in place")
    for instruction_set in tensmith.instruction_sets():
        session = tensmith.Session(model, threads=1, instruction_set=instruction_set)
        results = session.run(case.inputs)
        assert_expected(case, results, instruction_set)
        assert_same_bits(session.run(case.inputs), results, f"{instruction_set}, second run")
    for threads in (2, 5):  # On the best instruction set, which was the last.
        session = tensmith.Session(model, threads=threads)
        assert_same_bits(session.run(case.inputs), results, f"{threads} threads")
        assert_expected(case, run_in_place(session, case), f"{threads} threads, in place")
    assert_same_bits(case.inputs, untouched, "the inputs afterwards")
    check_as_variable(case)


@pytest.mark.parametrize("first", SEEDS[::BATCH])
def test_random_graphs_give_the_expected_results(first):
    for seed in range(first, min(first + BATCH, SEEDS.stop)):
        case = generate(seed, large=seed % LARGE_EVERY == 0)
        try:
            check(case)
        except (AssertionError, tensmith.Error) as error:
            pytest.fail(f"seed {seed}: {error}\n{case.listing}", pytrace=False)
