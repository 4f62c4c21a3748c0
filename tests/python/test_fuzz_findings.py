"""What fuzzing found, each as the smallest model of its kind.

These models are among the fuzzers' seeds, so CI also runs them under the sanitizers.
"""

import numpy as np
import pytest

import tensmith
from gradient_checks import parse

HUGE = 1 << 24
IMAGE = np.arange(25, dtype=np.float32).reshape(1, 1, 5, 5)


def run(nodes, **inputs):
    model = parse(f"({', '.join(inputs)}) => (y)", nodes)
    model.opset_import.add(domain="com.microsoft", version=1)
    return tensmith.Session(model).run(inputs)["y"]


def test_a_rule_may_count_back_from_the_rank_of_a_value_that_failed():
    x, skip = np.ones((2, 4), np.float32), np.ones(3, np.float32)
    with pytest.raises(tensmith.Error, match=r"float32\[1, 3\] cannot be broadcast to \[2, 4\]"):
        run("y = com.microsoft.SkipLayerNormalization (x, skip, skip)", x=x, skip=skip)


@pytest.mark.parametrize(("operator", "expected"), [("AveragePool", 12), ("MaxPool", 24)])
def test_a_window_that_is_nearly_all_padding_is_not_folded_tap_by_tap(operator, expected):
    elements = ", ".join(map(str, IMAGE.ravel()))
    nodes = f"""x = Constant <value = float[1, 1, 5, 5] {{{elements}}}> ()
        y = {operator} <auto_pad = "SAME_UPPER", kernel_shape = [{HUGE}, {HUGE // 8}]> (x)"""
    np.testing.assert_array_equal(run(nodes), np.full_like(IMAGE, expected))


def test_a_window_whose_size_overflows_is_refused():
    nodes = f'y = MaxPool <auto_pad = "SAME_UPPER", kernel_shape = {[HUGE] * 3}> (x)'
    with pytest.raises(tensmith.Error, match=r"the limit is 2\^46 elements"):
        run(nodes, x=IMAGE[None])


def test_a_last_input_that_is_left_out_is_not_taken_for_what_a_body_reads():
    nodes = """yes = Constant <value = bool {1}> ()
        y = Loop ("", yes, x, "") <body = b (i, c, s) => (goes_on, t) {
            t = Concat <axis = 0> (s, x)
            goes_on = Less (i, n)
        }>"""
    assert run(nodes, x=np.float32([1, 2]), n=np.array(2)).tolist() == [1, 2] * 4
