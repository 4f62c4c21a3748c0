"""Random graphs on each device and, for `make test-gpu`, all of onnx's node cases."""

import copy

import pytest
from onnx import numpy_helper

import tensmith
from random_graphs import generate
from test_onnx_node_cases import check_cases, shuffled_cases
from test_random_graphs import (
    LARGE_EVERY,
    assert_expected,
    assert_same_bits,
    check_bad_index,
    check_in_place,
)

USUAL_SEEDS, ALL_SEEDS, BATCH = 8, 320, 8
PARTS = 20


def check_as_variable(gpu, case):
    name, first = next(iter(case.inputs.items()))
    updates = [x for x in case.outputs if (x.dtype, x.shape) == (first.dtype, first.shape)]
    if not updates:
        return
    model = copy.deepcopy(case.model)
    del model.graph.input[0]
    model.graph.initializer.append(numpy_helper.from_array(first, name))
    session = tensmith.Session(model, device=gpu, variables={name: updates[-1].name})
    results = session.run({key: x for key, x in case.inputs.items() if key != name})
    assert_expected(case.outputs, results, "with a variable")
    results[updates[-1].name] = session.variables[name]
    assert_expected(case.outputs, results, "the variable")


def check(gpu, case):
    session = tensmith.Session(case.model, device=gpu)
    results = session.run(case.inputs)
    assert_expected(case.outputs, results, gpu)
    for run in "second", "third":
        assert_same_bits(session.run(case.inputs), results, f"the {run} run")
    check_in_place(session, case, gpu)
    check_bad_index(session, case)
    check_as_variable(gpu, case)


@pytest.mark.parametrize(
    "first",
    [
        pytest.param(first, marks=[pytest.mark.sweep] * (first >= USUAL_SEEDS))
        for first in range(0, ALL_SEEDS, BATCH)
    ],
)
def test_random_graphs_give_the_expected_results(gpu, first):
    for seed in range(first, first + BATCH):
        case = generate(seed, large=seed % LARGE_EVERY == 0)
        try:
            check(gpu, case)
        except (AssertionError, pytest.fail.Exception, tensmith.Error) as error:
            pytest.fail(f"seed {seed}: {error}\n{case.listing}", pytrace=False)


@pytest.mark.sweep
@pytest.mark.parametrize("part", range(PARTS))
def test_all_of_the_node_cases(gpu, part):
    cases = shuffled_cases()[part::PARTS]
    assert len(check_cases(cases, gpu.upper())) <= 0.1 * len(cases)
