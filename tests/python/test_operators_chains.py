"""Short chains of operators that look like something simpler, but are not."""

import numpy as np
import onnx.parser
import pytest

import tensmith
from operator_cases import Random, assert_close, by_onnxruntime

# Each takes a float32 x[2, 6, 6] whose elements lie between -9 and -1.
CHAINS = {
    "zeros_from_pad_win_the_pool": """
        image = Unsqueeze(x, first)
        pads = Constant<value_ints = [0, 0, 1, 0, 0, 0, 0, 1]>()
        padded = Pad(image, pads)
        y = MaxPool<kernel_shape = [2, 2]>(padded)
    """,
    "zeros_from_pad_count_in_the_average": """
        pads = Constant<value_ints = [0, 0, 2, 0, 0, 0]>()
        padded = Pad(x, pads)
        y = AveragePool<kernel_shape = [3], pads = [1, 1]>(padded)
    """,
    "round_trip_through_integers": """
        whole = Cast<to = 6>(x)
        y = Cast<to = 1>(whole)
    """,
    "round_trip_through_bool": """
        truth = Cast<to = 9>(x)
        y = Cast<to = 1>(truth)
    """,
    "dropped_axis_broadcasts_across": """
        matrix = Gather(x, zero)
        mean = ReduceMean<keepdims = 0>(matrix, last)
        y = Sub(matrix, mean)
    """,
    "negative_integers_by_a_power_of_two": """
        whole = Cast<to = 7>(x)
        four = Constant<value_int = 4>()
        y = Div(whole, four)
    """,
    "bias_after_an_empty_product": """
        nothing = Slice(x, first, first, last)
        across = Transpose<perm = [0, 2, 1]>(nothing)
        product = MatMul(nothing, across)
        y = Add(product, x)
    """,
    "slice_of_a_reversal": """
        beyond = Constant<value_ints = [-99]>()
        reversed = Slice(x, last, beyond, last, last)
        y = Slice(reversed, first, last, last)
    """,
    "shape_from_a_count": """
        limit = Constant<value_float = -5.0>()
        large = Greater(x, limit)
        places = NonZero(large)
        coordinates = Transpose(places)
        y = GatherND(x, coordinates)
    """,
}


@pytest.mark.parametrize("name", CHAINS)
def test_chain_matches_reference(name, instruction_set):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 18]>
        chain (float[2, 6, 6] x) => (float y)
        <int64 zero = {{0}}, int64[1] first = {{0}}, int64[1] last = {{-1}}>
        {{ {CHAINS[name]} }}
    """)
    model.graph.output[0].ClearField("type")
    feeds = {"x": Random((2, 6, 6), low=-9, high=-1).draw(np.random.default_rng(0))}
    (expected,) = by_onnxruntime(model, feeds)
    assert_close(tensmith.Session(model, instruction_set=instruction_set).run(feeds)["y"], expected)
