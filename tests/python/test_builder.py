"""The builder's models, judged by onnx's checker and ONNX Runtime, and the shapes it infers."""

import gc

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import tensmith
from tiny_models import parse


def check_against_onnx_runtime(builder, feed):
    model = builder.finish()
    onnx.checker.check_model(model.serialize(), full_check=True)
    expected = onnxruntime.InferenceSession(model.serialize()).run(None, feed)
    results = list(tensmith.Session(model).run(feed).values())
    for result, reference in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, reference, rtol=1e-5, atol=1e-6, strict=True)
    return results


def test_what_is_declared_carries_on_to_later_nodes():
    builder = tensmith.Builder()
    x = builder.input("x", np.float32)
    builder.declare(x, shape=[None, 3])
    assert builder.info(builder.node("Transpose", x)).shape == (3, None)
    with pytest.raises(tensmith.ModelError, match="is declared as"):
        builder.declare(x, shape=[2, 4])


def test_network_with_each_kind_of_attribute():
    random = np.random.default_rng(0)
    builder = tensmith.Builder()
    x = builder.input("x", np.float32, ["batch", 3, 8, 8])
    kernel = builder.initializer(random.standard_normal((3, 3, 3, 4), np.float32).T)
    y = builder.node("Conv", x, kernel, strides=[2, 2], auto_pad="SAME_UPPER", name="stem")
    assert builder.info(y) == (y, np.float32, (None, 4, 4, 4))
    y = builder.node("LeakyRelu", y, alpha=0.25)
    y = builder.node("Mul", y, builder.node("Constant", value_floats=[1, 2, 3, 4.5]))
    y = builder.node("Clip", y, None, builder.node("Constant", value=np.array(2, np.float32)))
    halves = builder.node("Split", y, axis=1, num_outputs=2, outputs=["first", None])
    builder.output(halves[0], shape=["batch", None, 4, 4])
    builder.output(halves[1])
    builder.set_metadata("version", "1")
    builder.set_metadata("version", "2")

    check_against_onnx_runtime(builder, {"x": random.standard_normal((2, 3, 8, 8), np.float32)})
    description = builder.finish().describe()
    assert description["outputs"][0] == {
        "name": "first",
        "dtype": "float32",
        "shape": ["batch", 2, 4, 4],
    }
    assert description["metadata"] == {"version": "2"}


def test_subgraphs_see_outer_tensors():
    builder = tensmith.Builder()
    x, flag = builder.input("x", np.float32, [3]), builder.input("flag", np.bool_, [])
    body = builder.subgraph()
    body.input(dtype=np.int64, shape=[])
    go, state = body.input(dtype=np.bool_, shape=[]), body.input(dtype=np.float32, shape=[3])
    then_arm, else_arm = body.subgraph(), body.subgraph()
    then_arm.output(hidden := then_arm.node("Add", state, x))
    else_arm.output(x)
    chosen = body.node("If", flag, then_branch=then_arm, else_branch=else_arm)
    for name in go, chosen, chosen:
        body.output(name)
    last, rows = builder.node("Loop", builder.initializer(4), None, x, body=body, outputs=2)
    assert (builder.info(last).shape, builder.info(rows).shape) == ((3,), (4, 3))
    with pytest.raises(tensmith.ModelError, match="belongs to a subgraph"):
        builder.node("Neg", hidden)
    builder.output(last)
    builder.output(rows)
    for value, factor in (True, 5), (False, 1):
        feed = {"x": np.float32([1, 2, 3]), "flag": np.array(value)}
        np.testing.assert_array_equal(
            check_against_onnx_runtime(builder, feed)[0], feed["x"] * factor
        )


def test_subgraph_keeps_its_builder_alive():
    builder = tensmith.Builder()
    x = builder.input(dtype=np.int8, shape=[2])
    body = builder.subgraph().subgraph()
    del builder
    gc.collect()
    assert body.info(body.node("Abs", x))[1:] == (np.int8, (2,))


@pytest.mark.parametrize("opset", [9, 13, 19, 21, 23, 25])
def test_ir_version_suits_the_opset(opset):
    version = tensmith.Builder(opset).finish().describe()["ir_version"]
    assert version == max(8, helper.find_min_ir_version_for([helper.make_opsetid("", opset)]))


def rebuild(graph, builder):
    """Adds all of an onnx.GraphProto to `builder`, but for its outputs."""
    for tensor in graph.initializer:
        builder.initializer(numpy_helper.to_array(tensor), tensor.name)
    for value in graph.input:
        declared = value.type.tensor_type
        shape = [d.dim_value or d.dim_param or None for d in declared.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(declared.elem_type) if declared.elem_type else None
        builder.input(value.name, dtype, shape if declared.HasField("shape") else None)
    for node in graph.node:
        attributes = {a.name: attribute_value(a, builder) for a in node.attribute}
        builder.node(node.op_type, *node.input, outputs=list(node.output), **attributes)
    return builder


def attribute_value(attribute, builder):
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.GraphProto):
        body = rebuild(value, builder.subgraph())
        for output in value.output:
            body.output(output.name)
        return body
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value.decode() if isinstance(value, bytes) else value


INTEGERS = {f"k{n}": np.int64([n]) for n in (0, 1, 2, 4, 42, 1000, 4096, 10**6)} | {
    "rest": np.int64([-1])
}

# The inputs, the nodes, and a shape for y that holds whatever the symbols are.
SHAPES = [
    ("float[n, 8] x, float[?, 8] z", "y = Add(x, z)", (None, 8)),
    ("float[n, 8] x", "y = Concat <axis = 1> (x, x)", (None, 16)),
    ("float[n, 8] x", "y = ReduceSum(x, k0)", (1, 8)),
    ("float[n, 8] x", "y = Shape(x)", (2,)),
    ("float[n] x", "s = Concat <axis = 0> (rest, k4)  y = Reshape(x, s)", (None, 4)),
    (
        "float[n, m, 8] x",
        "s = Shape <end = 2> (x)  t = Concat <axis = 0> (s, k2, k4)  y = Reshape(x, t)",
        (None, None, 2, 4),
    ),
    ("float[n, 3, h, w] x, float[4, 3, 5, 5] k", "y = Conv(x, k)", (None, 4, None, None)),
    # No probe fits these.
    ("float[n, k] x, float[13, 3] z", "y = MatMul(x, z)", (None, None)),
    ("float[n] x, float[5] z", "y = Add(x, z)", (None,)),
    # Most probes agree on these, by chance.
    ("float[n] x", "y = Slice(x, k0, k4)", (None,)),
    ("float[n] x", "y = Slice(x, k0, rest, k0, k4096)", (None,)),
    ("float[n] x", "a = Slice(x, k1000000, rest)  y = Pad(a, pads)", (None,)),
    ("float[n, 1] x", "y = Squeeze(x)", None),
    ("float[1, 3, ?, ?] x, float[1, 3, ?, ?] k", "y = Conv(x, k)", (1, None, None, None)),
    (
        "float[h, w] x",
        """s = Concat <axis = 0> (k1, k4)
        y = Resize <keep_aspect_ratio_policy = "not_larger"> (x, "", "", s)""",
        (None, None),
    ),
    (
        "float[n] x",
        "s = Shape(x)  d = Div(s, k1000000)  t = Add(d, k1)  y = Expand(half, t)",
        (None,),
    ),
    (
        "float[n] x",
        "s = Shape(x)  c = Equal(s, k42)  t = Where(c, k1, k2)  y = Expand(half, t)",
        (None,),
    ),
    (
        "float[n, 4] x, float[m] z",
        "s = Shape(z)  t = Concat <axis = 0> (s, rest)  y = Reshape(x, t)",
        (None, None),
    ),
    (
        "float[n] x, bool c",
        """y = If(c) <else_branch = e () => (q) { q = Identity(k4) }, then_branch = t () => (p) {
            s = Shape(x)  d = Equal(s, k42)  r = Where(d, k2, k1)  p = Expand(k4, r)
        }>""",
        (None,),
    ),
    # These depend on values.
    ("float[2, 3] x", "y = NonZero(x)", (None, None)),
    ("float[2, 3, 4] x, int64[2] s", "y = Reshape(x, s)", (None, None)),
    ("float[2, 3, 4, 5] x, int64[1] a", "y = ReduceSum(x, a)", (None,) * 4),
    ("float[2, 3] x, int64[n] s", "y = Reshape(x, s)", None),
    ("float[] x", "y = Relu(x)", None),
]


@pytest.mark.parametrize(("inputs", "nodes", "shape"), SHAPES)
def test_only_what_always_holds_is_inferred(inputs, nodes, shape):
    constants = INTEGERS | {"pads": np.int64([1, 1]), "half": np.float32(0.5)}
    graph = parse(f"({inputs}) => (y) {{ {nodes} }}", **constants).graph
    info = rebuild(graph, tensmith.Builder(18)).info("y")
    assert info.dtype is not None
    assert info.shape == shape


def test_every_inferred_shape_of_minilm_is_true(minilm):
    model = onnx.load(minilm)
    builder = rebuild(model.graph, tensmith.Builder(model.opset_import[0].version))
    assert builder.info(model.graph.output[0].name)[1:] == (np.float32, (None, None, 384))
    names = [name for node in model.graph.node for name in node.output]
    del model.graph.output[:]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    reference = onnxruntime.InferenceSession(model.SerializeToString())
    feed = {value.name: np.ones((3, 5), np.int64) for value in model.graph.input}
    for name, value in zip(names, reference.run(None, feed), strict=True):
        _, dtype, shape = builder.info(name)
        assert dtype == value.dtype, name
        assert all(a in (None, b) for a, b in zip(shape, value.shape, strict=True)), name


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b: b.node("MatMul", "x", "x"), r"(?s)MatMul node.*float32\[2, 3\]"),
        (lambda b: b.node("Relu", "x", outputs=0), "at least one output"),
        (lambda b: b.node("Relu", 7), "must be text"),
        (lambda b: b.node("Relu", "x", modes=["a", "b"]), '"modes" is unknown'),
        (lambda b: b.node("Softmax", "x", axis=None), '"axis" is None'),
        (lambda b: b.input("x", np.float32), "already a tensor"),
        (lambda b: b.input("z"), "has type undefined"),
        (lambda b: b.input("z", np.complex64), "complex64"),
        (lambda b: b.input("z", np.float32, [2**40, 2**40]), "overflows"),
        (lambda b: b.input("z", np.float32, [1.5]), "not an extent"),
        (lambda b: b.input("z", np.float32, [1] * 17), "more than 16 axes"),
        (lambda b: b.output("x", shape=[2, 4]), r"\[2, 4\], but is float32\[2, 3\]"),
        (lambda b: b.output("x", np.int32), "declared as int32"),
        (lambda b: b.import_domain("", 9), "already has version 21"),
        (lambda b: b.subgraph().finish(), "not a model"),
    ],
)
def test_mistake_is_reported_at_once_and_changes_nothing(mistake, message):
    builder = tensmith.Builder()
    builder.input("x", np.float32, [2, 3])
    before = builder.finish().serialize()
    with pytest.raises(tensmith.Error, match=message):
        mistake(builder)
    assert builder.finish().serialize() == before
