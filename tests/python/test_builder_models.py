"""Builders that go on from a model or inline one, and models with other initializers."""

import gc

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import tensmith
from tensmith import Builder, Model, Session

X = np.linspace(-2, 3, 48, dtype=np.float32).reshape(2, 2, 3, 4)


def parse(body, opset=17, rest="", ports="(float[n, 2, 3, 4] x) => (float[a, b, c, d] y)"):
    head = f'<ir_version: 8, opset_import: ["": {opset}, "local": 1]>'
    return onnx.parser.parse_model(f"{head} main {ports} {body} {rest}")


def run_elsewhere(model, inputs):
    onnx.checker.check_model(onnx.load_from_string(model), full_check=True)
    return onnxruntime.InferenceSession(model).run(None, inputs)


def assert_runs_everywhere(model, expected):
    saved = model.serialize()
    for source in model, saved:
        (actual,) = Session(source, compile="never").run({"x": X}).values()
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, strict=True)
    np.testing.assert_allclose(run_elsewhere(saved, {"x": X})[0], expected, rtol=1e-5, atol=1e-6)


def inlining(model, times=1):
    builder = Builder()
    y = builder.input("x", np.float32, X.shape)
    for _ in range(times):
        y = builder.inline(model, {"x": y})["y"]
    builder.output(y)
    return builder.finish()


OLD_NODES = {
    "broadcast": (6, "{ y = Add <broadcast = 1> (x, x) }"),
    "clip": (9, "{ y = Clip <min = -1.0, max = 2.0> (x) }"),
    "dropout": (10, "{ y = Dropout <ratio = 0.5> (x) }"),
    "hardmax": (11, "{ y = Hardmax <axis = 2> (x) }"),
    "pad": (9, "{ y = Pad <pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 1.5> (x) }"),
    "reduce_mean": (17, "{ y = ReduceMean <axes = [1, 3]> (x) }"),
    "reduce_sum": (11, "{ y = ReduceSum <axes = [2]> (x) }"),
    "resize": (10, '<float[4] s = {1, 1, 2, 2}> { y = Resize <mode = "linear"> (x, s) }'),
    "slice": (9, "{ y = Slice <starts = [1], ends = [3], axes = [3]> (x) }"),
    "softmax": (11, "{ y = Softmax (x) }"),
    "split_evenly": (13, "{ a, y = Split <axis = 3> (x) }"),
    "split": (11, "{ a, y = Split <axis = 3, split = [1, 3]> (x) }"),
    "squeeze": (11, "{ u = Unsqueeze <axes = [1]> (x) y = Squeeze <axes = [1]> (u) }"),
    "top_k": (9, "{ y, i = TopK <k = 2> (x) }"),
    "upsample": (7, "{ y = Upsample <scales = [1.0, 1.0, 2.0, 3.0]> (x) }"),
    "body": (
        11,
        """<bool c = {1}> { y = If (c) <
            then_branch = t () => (float[a, b, c, d] r) { r = ReduceMax <axes = [3]> (x) },
            else_branch = e () => (float[a, b, c, d] r) { r = ReduceMin <axes = [3]> (x) }> }""",
    ),
}


@pytest.mark.parametrize("name", OLD_NODES)
def test_old_node_keeps_its_meaning_when_inlined_and_saved(name):
    opset, body = OLD_NODES[name]
    old = parse(body, opset)
    if name == "broadcast":  # ONNX Runtime starts at opset 7.
        expected = X + X
    else:
        (expected,) = onnxruntime.InferenceSession(old.SerializeToString()).run(None, {"x": X})
    assert_runs_everywhere(inlining(old), expected)


def test_empty_attribute_of_squeeze_removes_every_unit_axis():
    old = parse("{ u = Unsqueeze <axes = [1, 3]> (x) y = Squeeze <axes = [1]> (u) }", opset=11)
    old.graph.node[1].attribute[0].ClearField("ints")
    (expected,) = onnxruntime.InferenceSession(old.SerializeToString()).run(None, {"x": X})
    assert expected.shape == X.shape
    assert_runs_everywhere(inlining(old), expected)


def test_node_that_cannot_be_rewritten_is_saved_as_a_function():
    old = parse("<float[4] s = {1, 1, 0.6, 0.6}> { y = Resize (x, s) }", opset=10)
    saved = inlining(old).serialize()
    assert len(onnx.load_from_string(saved).functions) == 1
    (actual,) = Session(saved).run({"x": X}).values()
    np.testing.assert_array_equal(actual, Session(old).run({"x": X})["y"])


def test_newer_nodes_raise_the_opset_of_an_extended_model():
    builder = Builder.extending(parse("{ y = ReduceMean <axes = [1]> (x) }", opset=11))
    assert builder.opset == 11
    assert builder.info("y").shape == (None, 1, 3, 4)
    builder.opset = 20
    builder.clear_outputs()
    builder.output(builder.node("Mish", "y"))
    mean = X.mean(1, keepdims=True)
    assert_runs_everywhere(builder.finish(), mean * np.tanh(np.log1p(np.exp(mean))))


def test_functions_of_one_name_stay_apart():
    def calling(operator):
        function = (
            f'<domain: "local", opset_import: ["": 13]> f (a) => (b) {{ b = {operator} (a) }}'
        )
        return parse("{ y = local.f (x) }", 13, function)

    builder = Builder.extending(calling("Neg"))
    builder.clear_outputs()
    y = builder.inline(calling("Relu"), {"x": "y"})["y"]
    builder.opset = 21
    builder.output(builder.node("Sqrt", y))
    assert_runs_everywhere(builder.finish(), np.sqrt(np.maximum(-X, 0)))


def test_model_inlined_twice_stores_its_weights_once_and_may_be_dropped():
    model = inlining(Model(parse("<float[4] w = {1, 2, 3, 4}> { y = Mul (x, w) }")), times=2)
    gc.collect()
    assert len(model.initializers) == 1
    assert_runs_everywhere(model, X * np.float32([1, 4, 9, 16]))


def test_inlining_into_a_body_and_over_an_initializer():
    scale = Model(parse("<float[4] w = {1, 2, 3, 4}> { y = Mul (x, w) }"))
    builder = Builder()
    x = builder.input("x", np.float32, X.shape)
    ones = builder.initializer(np.ones(4, np.float32))
    then, otherwise = builder.subgraph(), builder.subgraph()
    then.output(then.inline(scale, {"x": x})["y"])
    otherwise.output(otherwise.inline(scale, {"x": x, "w": ones})["y"])
    condition = builder.initializer(np.array(True))
    builder.output(builder.node("If", condition, then_branch=then, else_branch=otherwise))
    assert_runs_everywhere(builder.finish(), X * np.float32([1, 2, 3, 4]))


def test_tensors_that_a_gradient_names_are_renamed_too():
    gradient = 'y = ai.onnx.preview.training.Gradient <xs = ["x"], y = "s"> (x)'
    inner = parse(f"{{ s = Sin (x) {gradient} }}")
    inner.opset_import.add(domain="ai.onnx.preview.training", version=1)
    builder = Builder.extending(parse("{ s = Exp (x) y = Neg (x) }"))
    y = builder.inline(inner, {"x": "y"})["y"]
    np.testing.assert_allclose(
        Session(builder.finish()).run({"x": X}, [y])[y], np.cos(X), atol=1e-6
    )


def test_nodes_out_of_order_are_sorted():
    model = parse("{ y = Neg (h) h = Abs (x) }")
    assert_runs_everywhere(Builder.extending(model).finish(), -abs(X))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, 'input "x" is missing'),
        ({"z": "x"}, 'no input "z"'),
        ({"x": "row"}, r'"x" is float32\[4\], but the model takes'),
        ({"x": "nothing"}, 'no tensor named "nothing"'),
    ],
)
def test_failed_inline_changes_nothing(inputs, message):
    builder = Builder()
    builder.input("x", np.float32, X.shape)
    builder.input("row", np.float32, [4])
    before = builder.finish().serialize()
    with pytest.raises(tensmith.Error, match=message):
        builder.inline(parse("<float[4] w = {1, 2, 3, 4}> { y = Mul (x, w) }"), inputs)
    assert builder.finish().serialize() == before


def test_initializers_are_replaced_in_a_new_model():
    model = Model(parse("<float[4] w = {1, 2, 3, 4}> { y = Mul (x, w) }"))
    changed = model.with_initializers({"w": [2.0, 2, 2, 2], "note": np.int64([7])})
    assert_runs_everywhere(changed, 2 * X)
    assert {name: value.tolist() for name, value in changed.initializers.items()} == {
        "w": [2, 2, 2, 2],
        "note": [7],
    }
    assert model.initializers["w"].tolist() == [1, 2, 3, 4]
    with pytest.raises(tensmith.InputError, match=r"is float32\[4\], but was given float32\[2\]"):
        model.with_initializers({"w": [1.0, 2.0]})
    with pytest.raises(tensmith.ArgumentError, match="no initializer"):
        model.with_initializers({"y": [1.0]})
