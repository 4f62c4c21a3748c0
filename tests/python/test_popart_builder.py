"""PopART's Builder, its subgraphs, and the edits and files of its models."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import tensmith
from popart_harness import GRADIENT, normal, open_session, step
from tensmith.compat import popart
from tensmith.compat.popart import popart_exception


@pytest.fixture
def builder():
    return popart.Builder()


def parsed(source):
    return onnx.load_from_string(source.getModelProto())


def test_the_manual_s_program_runs_under_the_command(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/popart.md").read_text()
    script = manual.split("```python")[1].split("```")[0]
    script += """
from popart_core import ReductionType
popart.getLogger().setLevel("DEBUG")
builder.aiOnnx.abs([x])
print(f"{anchors[loss]:.4f}", ReductionType is popart.ReductionType, popart.versionNumber())
popart.NumericsReport"""
    (tmp_path / "script.py").write_text(script)
    command = [sys.executable, "-m", "tensmith", "compat", tmp_path / "script.py"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.stdout == f"{np.log(3):.4f} True (3, 4, 0)\n", result.stderr
    for message in "Adding ai.onnx.Abs", "does not offer popart.NumericsReport":
        assert message in result.stderr


def test_ids_follow_scopes_and_never_the_name_of_a_node(builder):
    x, again = (builder.addInputTensor("FLOAT", [2]) for _ in range(2))
    assert [x, again, builder.addInitializedInputTensor(normal(2))] == [
        *("input", "input/1", "init_input")
    ]
    sums = [builder.aiOnnx.add([x, x], "named"), builder.aiOnnx.add([x, x])]
    with builder.nameScope("a"), builder.nameScope("b"):
        assert (builder.getNameScope(), builder.getNameScope("c")) == ("a/b/", "a/b/c")
        halves = builder.aiOnnx.split([x], 2)
        weight = builder.addInitializedInputTensor(normal(2), "w")
        children = builder.createSubgraphBuilder(), builder.createSubgraphBuilder()
        # Siblings do not see one another, but their parent sees both.
        assert [child.aiOnnx.add([x, x]) for child in children] == ["Add:0/2", "Add:0/2"]
    sums.append(builder.aiOnnx.add([x, x]))
    assert sums + halves == ["Add:0", "Add:0/1", "Add:0/3", "a/b/Split:0", "a/b/Split:1"]
    assert [node.name for node in parsed(builder).graph.node] == ["named", "", "a/b/Split", ""]
    builder.addOutputTensor(sums[0])
    assert builder.getInputTensorIds() == [x, again, "init_input", "a/b/w"]
    assert builder.getTrainableTensorIds() == ["init_input", weight]
    assert builder.getValueTensorIds() == [*sums[:2], *halves, sums[2]]
    assert builder.getOutputTensorIds() == sums[:1]
    assert builder.isInitializer(weight) and not builder.isInitializer(x)


@pytest.mark.parametrize(
    ("opset", "signature"),
    [
        (6, "add(args, axis=None, broadcast=0, debugContext='')"),
        (7, "maxpool(args, kernel_shape, pads=[], strides=[], debugContext='')"),
        (9, "slice(args, ends, starts, axes=[], debugContext='')"),
        (9, "topk(args, k, axis=-1, debugContext='')"),
        (10, "conv(args, dilations=[], group=1, kernel_shape=[], pads=[], strides=[], "),
        (10, "maxpool(args, num_outputs, kernel_shape, ceil_mode=0, dilations=[], pads=[], "),
        (10, "gemm(args, alpha=1.0, beta=1.0, transA=0, transB=0, debugContext='')"),
        (10, "reducesum(args, axes=None, keepdims=1, debugContext='')"),
        (10, "split(args, num_outputs, axis=0, split=[], debugContext='')"),
        (10, "logical_if(args, num_outputs, else_branch, then_branch, name='')"),
        (10, "scan(args, num_outputs, body, num_scan_inputs, scan_input_axes=[], "),
        (10, "randomuniform(shape, dtype=1, high=1.0, low=0.0, seed=None, debugContext='')"),
        (10, "rnn(args, num_outputs, activation_alpha=[], activation_beta=[], activations=[], "
            "clip=None, direction='forward', hidden_size=None, debugContext='')"),
        (10, "constant(value, debugContext='')"),
        (11, "constant(value, is_value_sparse=False, debugContext='')"),
        (11, "topk(args, axis=-1, largest=1, sorted=1, debugContext='')"),
        (11, "depthtospace(args, blocksize, mode='DCR', debugContext='')"),
    ],
)  # fmt: skip
def test_parameters_are_those_of_the_opset(builder, opset, signature):
    method = getattr(getattr(builder, f"aiOnnxOpset{opset}"), signature.partition("(")[0])
    assert method.__doc__.startswith(signature)


def test_the_first_access_chooses_the_opset(builder):
    assert parsed(popart.Builder()).opset_import[0].version == popart.defaultAiOnnxOpset == 10
    assert str(builder.aiOnnxOpset8) == str(builder.aiOnnx) == "AiOnnx8"
    with pytest.raises(RuntimeError, match=r"'aiOnnxOpset9' selected.* already defined as 8"):
        builder.aiOnnxOpset9.add(["a", "b"])
    assert str(builder.createSubgraphBuilder().aiOnnx) == "AiOnnx10"
    assert str(popart.Builder(builder.getModelProto()).aiOnnx) == "AiOnnx8"
    with pytest.raises(popart_exception, match="both"):
        popart.Builder(opsets={"ai.onnx": 11})


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda b, x: b.aiOnnx.relu(["other"]), popart_exception, "'other'"),
        (lambda b, x: b.aiOnnx.add([x]), popart_exception, "Add has invalid number of inputs"),
        (lambda b, x: b.aiOnnx.dropout([x], 3), popart_exception, "invalid number of outputs"),
        (lambda b, x: b.aiOnnx.maxpool([x], 1, [9]), popart_exception, r"output shape: \[-4\]"),
        (lambda b, x: b.aiOnnx.conv([x, x], strides=[1, 1]), popart_exception, "strides vector 2"),
        (lambda b, x: b.aiOnnx.pad([x], [1]), popart_exception, "Padding vector"),
        (lambda b, x: b.aiOnnx.pad([x], [0, -2, 0] * 2), popart_exception, "the extent -2"),
        (lambda b, x: b.aiOnnx.cast([x], "REAL"), popart_exception, "REAL"),
        (lambda b, x: b.aiOnnx.relu(x), TypeError, r"relu\(\): incompatible"),
        (lambda b, x: b.aiOnnx.softmax([x], 1.5), TypeError, "axis has the wrong type"),
        (lambda b, x: b.aiOnnx.softmax([x], dim=1), TypeError, "dim is unknown"),
        (lambda b, x: b.aiOnnx.concat([x]), TypeError, "axis is missing"),
        (lambda b, x: b.aiGraphcore.l1loss([x], 1, "Sum"), TypeError, "ReductionType"),
        (lambda b, x: b.addInputTensor(normal(2)), TypeError, "first argument"),
        (lambda b, x: b.addInitializedInputTensor(np.ones(2)), popart_exception, "DOUBLE"),
        (lambda b, x: b.addUntypedInputTensor(), popart_exception, "top-level"),
        (lambda b, x: b.getTensorShape("other"), popart_exception, "'other'"),
        (lambda b, x: b.aiOnnx.einsum, AttributeError, "does not offer einsum"),
        (lambda b, x: b.aiGraphcore.packedDataBlock, AttributeError, "does not offer"),
        (lambda b, x: b.setLoss, AttributeError, "does not offer popart.Builder.setLoss"),
        (lambda b, x: popart.Builder(b"junk"), popart_exception, "Failed to load"),
        (lambda b, x: popart.Builder("no such file"), popart_exception, "Failed to load"),
    ],
)
def test_a_refused_call_changes_nothing(builder, call, error, message):
    x = builder.addInputTensor("FLOAT", [1, 2, 4])
    before = builder.getModelProto()
    with pytest.raises(error, match=message):
        call(builder, x)
    assert builder.getModelProto() == before


def test_tensor_info_takes_every_spelling_of_a_type():
    info = popart.TensorInfo(np.zeros((2, 3), np.float16))
    for kind in "FLOAT16", np.float16, np.dtype("e"), popart.DataType.FLOAT16:
        assert popart.TensorInfo(kind, (2, 3)) == info != popart.TensorInfo(kind, [6])
    assert (info.shape(), info.rank(), info.dim(1), info.nelms(), info.nbytes()) == (
        [2, 3],
        2,
        3,
        6,
        12,
    )
    assert (int(info.dataType()), info.data_type(), info.data_type_lcase()) == (
        12,
        "FLOAT16",
        "float16",
    )


def test_attributes_and_hints_are_recorded_and_change_no_result(builder):
    x = builder.addInputTensor("FLOAT", [2])
    with builder.virtualGraph(1), builder.pipelineStage(2), builder.schedulePriority(1):
        with builder.virtualGraph(0), builder.recomputeOutput(popart.RecomputeType.Recompute):
            y = builder.aiOnnx.neg([x])
        assert (builder.getVirtualGraph(), builder.getPipelineStage()) == (1, 2)
    assert not builder.hasVirtualGraph() and builder.getVirtualGraph(y) == 0
    builder.executionPhase(y, 3)
    builder.outputTensorLocation(y, popart.TensorLocation(popart.TensorStorage.OffChip))
    builder.setInplacePreferences(y, {"NegInplace": 1})
    values = {"Int64": 3, "Float": 0.5, "String": "é", "Int64Vector": [1, -2]}
    for kind, value in (values | {"FloatVector": [1, 0.5], "StringVector": ["a"]}).items():
        builder.addNodeAttribute(kind, value, {y})
        assert getattr(builder, f"get{kind}NodeAttribute")(kind, {y}) == value
    builder.removeNodeAttribute("String", {y})
    assert not builder.nodeHasAttribute("String", {y})
    for mistake, message in [
        (lambda: builder.addNodeAttribute("Float", 1, {y}), "already has"),
        (lambda: builder.getInt64NodeAttribute("Float", {y}), "not an integer"),
        (lambda: builder.getAllNodeAttributeNames({x, y}), "Could not find"),
        (builder.getExecutionPhase, "not set in current scope"),
    ]:
        with pytest.raises(popart_exception, match=message):
            mistake()
    (z,) = builder.checkpointOutput([y])
    assert step(open_session(builder, [z]), {x: np.float32([1, -2])})[z].tolist() == [-1, 2]


def test_custom_operators_are_built_but_not_run(builder):
    x = builder.addInputTensor("FLOAT", [2])
    (y,) = builder.customOp("Cube", 1, "com.example", [x], {"power": 3})
    with pytest.raises(popart_exception, match=r"com\.example"):
        open_session(builder, [y])


# ---- Subgraphs ----


def test_calls_nest_capture_and_have_gradients(builder):
    x, w = builder.addInputTensor("FLOAT", [3]), builder.addInitializedInputTensor(normal(3))
    inner, outer = builder.createSubgraphBuilder(), builder.createSubgraphBuilder()
    inner.addOutputTensor(inner.aiOnnx.mul([inner.addUntypedInputTensor(), w]))
    outer.addInputTensorFromParentGraph(x)  # A parameter, which hides the parent's tensor.
    outer.addOutputTensor(outer.aiOnnxOpset11.sin(outer.aiGraphcore.call([x], 1, inner)))
    outer.addOutputTensor(x)
    y, same = builder.aiGraphcore.call([x], 2, outer)
    z, _ = builder.aiGraphcore.call([y], 2, outer, "again")
    assert builder.getTensorShape(z) == [3]
    with pytest.raises(popart_exception, match=r"number of outputs \(1\) does not match"):
        builder.aiGraphcore.call([x], 1, outer)
    loss = builder.aiGraphcore.identityloss([z], popart.ReductionType.Sum)
    a, b = normal(3, seed=1).astype(float), normal(3).astype(float)
    session = open_session(builder, [z, same, GRADIENT + y, GRADIENT + w], loss)
    results = step(session, {x: a.astype("f")})
    slope = np.cos(np.sin(a * b) * b)
    for name, expected in {
        z: np.sin(np.sin(a * b) * b),
        same: a,
        GRADIENT + y: slope * b,
        GRADIENT + w: slope * (np.sin(a * b) + b * a * np.cos(a * b)),
    }.items():
        np.testing.assert_allclose(results[name], expected, rtol=1e-5)


@pytest.mark.parametrize(("flag", "value", "slope"), [(0.5, 9, 6), (0, -3, -1)])
def test_if_takes_else_first_and_any_condition(builder, flag, value, slope):
    x, condition = builder.addInputTensor("FLOAT", []), builder.addInputTensor("FLOAT", [1])
    square, negate = builder.createSubgraphBuilder(), builder.createSubgraphBuilder()
    assert square.addInputTensorFromParentGraph(x) is None
    square.addOutputTensor(square.aiOnnx.mul([x, x]))
    negate.addOutputTensor(negate.aiOnnx.neg([x]))
    (y,) = builder.aiOnnx.logical_if([condition], 1, negate, square)
    session = open_session(builder, [y, GRADIENT + x], y)
    results = step(session, {x: np.float32(3), condition: np.float32([flag])})
    assert (results[y], results[GRADIENT + x]) == (value, slope)


def test_a_weight_inside_a_subgraph_is_used_but_never_left_untrained(builder):
    callee = builder.createSubgraphBuilder()
    callee.addOutputTensor(callee.addInitializedInputTensor(np.float32(3)))
    (y,) = builder.aiGraphcore.call([], 1, callee)
    assert step(open_session(builder, [y]))[y] == 3
    with pytest.raises(popart_exception, match="stored in a subgraph"):
        open_session(builder, [y], y)


def test_a_loop_that_stops_early_still_has_a_row_for_each_trip(builder):
    x, body = builder.addInputTensor("FLOAT", [1]), builder.createSubgraphBuilder()
    counter = body.addInputTensor(popart.TensorInfo("INT64", []))
    body.addInputTensor(popart.TensorInfo("BOOL", []))
    product = body.aiOnnx.mul([body.addUntypedInputTensor(), x])
    for output in (
        body.aiOnnx.less([product, body.aiOnnx.constant(np.float32(10))]),
        product,
        product,
        counter,
    ):
        body.addOutputTensor(output)
    limits = [builder.aiOnnx.constant(np.array(limit)) for limit in (5, True)]
    last, powers, counts = builder.aiOnnx.loop([*limits, x], 3, body)
    assert builder.getTensorShape(powers) == [5, 1]
    loss = builder.aiGraphcore.identityloss([powers], popart.ReductionType.Sum)
    session = open_session(builder, [last, powers, counts, GRADIENT + x], loss)
    results = step(session, {x: np.float32([2])})
    assert results[last] == 16 and results[powers].ravel().tolist() == [4, 8, 16, 0, 0]
    assert results[counts].tolist() == [0, 1, 2, 0, 0]
    assert results[GRADIENT + x] == 2 * 2 + 3 * 4 + 4 * 8


def test_scan_follows_its_axes_and_directions(builder):
    x, body, data = (
        builder.addInputTensor("FLOAT", [2, 3]),
        builder.createSubgraphBuilder(),
        normal(2, 3),
    )
    total = body.aiOnnx.add([body.addUntypedInputTensor(), body.addUntypedInputTensor()])
    body.addOutputTensor(total)
    body.addOutputTensor(total)
    zeros = builder.aiOnnx.constant(np.zeros(2, np.float32))
    _, sums = builder.aiOnnx.scan([zeros, x], 2, body, 1, [1], [1], [1])
    result = step(open_session(builder, [sums]), {x: data})[sums]
    np.testing.assert_allclose(result, data[:, ::-1].cumsum(1), rtol=1e-6)


@pytest.mark.parametrize(("declared", "shape"), [(None, [12]), ([1, 2], [12]), ([2], [3, 4])])
def test_scan_concatenates_unless_its_body_was_written_for_onnx(builder, declared, shape):
    x, body = builder.addInputTensor("FLOAT", [3, 2]), builder.createSubgraphBuilder()
    item = body.addInputTensor("FLOAT", declared) if declared else body.addUntypedInputTensor()
    body.addOutputTensor(body.aiGraphcore.reshape(body.aiOnnx.concat([item, item], -1), [4]))
    (y,) = builder.aiOnnx.scan([x], 1, body, 1, scan_output_directions=[1])
    result = step(open_session(builder, [y]), {x: normal(3, 2)})[y]
    np.testing.assert_array_equal(
        result, np.tile(normal(3, 2), 2)[::-1].reshape(shape), strict=True
    )


def test_the_ir_lists_what_is_left_after_folding_pruning_and_differentiation(builder):
    x, w = builder.addInputTensor("FLOAT", [2, 3]), builder.addInitializedInputTensor(normal(3, 3))
    callee = builder.createSubgraphBuilder()
    callee.setGraphName("layer")
    callee.addOutputTensor(callee.aiOnnx.relu([callee.addUntypedInputTensor()]))
    bias = builder.aiOnnx.add([builder.aiOnnx.constant(normal(3))] * 2)
    builder.aiOnnx.exp([x])
    y = builder.aiOnnx.matmul([builder.aiOnnx.gemm([x, w, bias]), w], "second")
    for _ in range(2):
        (y,) = builder.aiGraphcore.call([y], 1, callee)
    loss = builder.aiGraphcore.l1loss([y], 1)

    def ir(*arguments):
        return json.loads(
            open_session(builder, *arguments)._serializeIr(popart.IrSerializationFormat.JSON)
        )

    graphs, forward = ir([y]), ["MatMul", "Add", "MatMul", "Call", "Call"]
    assert list(graphs) == ["maingraph", "layer"]
    assert [op["type"] for op in graphs["maingraph"]] == forward
    assert graphs["maingraph"][2]["name"] == "second"
    assert graphs["layer"] == [
        {
            "type": "Relu",
            "name": "",
            "attributes": {"recompute": "NO", "scope": "layer"},
            "inputs": [{"name": "layer/input/1", "shape": "[2 3]", "type": "FLOAT", "index": "0"}],
            "outputs": [{"name": "layer/Relu:0", "index": "0"}],
        }
    ]
    backward = ["L1Grad", "CallGrad", "CallGrad", "MatMul", "MatMul", "AddGrad", "MatMul"]
    types = [op["type"] for op in ir([], loss)["maingraph"]]
    assert types == [*forward, "L1", *backward, "SGD0VarUpdate"]


# ---- Models as files ----


def test_the_model_is_standard_onnx(builder, tmp_path):
    x, condition = builder.addInputTensor("FLOAT16", [3]), builder.addInputTensor("BOOL", [])
    half, branches = normal(3, dtype="e"), []
    w = builder.addInitializedInputTensor(half[::-1])
    for operator in "sub", "mul":
        branches.append(branch := builder.createSubgraphBuilder())
        branch.addInputTensorFromParentGraph(x)
        branch.addOutputTensor(getattr(branch.aiOnnx, operator)([x, w]))
    with builder.virtualGraph(0):
        (y,) = builder.aiOnnx.logical_if([condition], 1, *branches)
    builder.addOutputTensor(builder.reshape_const(builder.aiOnnx, [y], [3, 1]))
    builder.saveModelProto(path := str(tmp_path / "model.onnx"))
    assert popart.Builder(path).getModelProto() == builder.getModelProto()
    onnx.checker.check_model(path, full_check=True)
    for runtime in (
        onnxruntime.InferenceSession(path).run,
        lambda _, x: tensmith.Session(path).run(x).values(),
    ):
        (result,) = runtime(None, {x: half, condition: np.array(True)})
        np.testing.assert_array_equal(result.ravel(), half * half[::-1])


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize("is_packed", [False, True])
def test_float16_is_read_packed_or_not_and_written_unpacked(builder, count, is_packed):
    half = -np.abs(normal(count, dtype="e"))
    y = builder.aiOnnx.neg([builder.addInitializedInputTensor(half)])
    model, bits = parsed(builder), half.view(np.uint16)
    model.graph.initializer[0].ClearField("raw_data")
    entries = np.pad(bits, (0, count % 2)).view(np.int32) if is_packed else bits
    model.graph.initializer[0].int32_data.extend(entries.tolist())
    np.testing.assert_array_equal(step(open_session(model.SerializeToString(), [y]))[y], -half)
    (written,) = parsed(popart.Builder(model.SerializeToString())).graph.initializer
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(written), half)


def test_external_weights_are_trained_in_their_file_which_onnx_can_follow(builder, tmp_path):
    first, data = normal(3), tmp_path / "weights.bin"
    w = builder.addInitializedInputTensor(first)
    loss = builder.aiGraphcore.identityloss([w], popart.ReductionType.Sum)
    builder.saveInitializersExternally([w], str(data))
    with pytest.raises(popart_exception, match="already has an external"):
        builder.saveInitializersExternally([w], str(data))
    optimizer = popart.SGD({"defaultLearningRate": (1, True), "defaultMomentum": (0.5, True)})
    session = open_session(builder, [], loss, optimizer)
    step(session)
    for _ in range(2):
        session.modelToHost(str(tmp_path / "model.onnx"))
        np.testing.assert_array_equal(np.fromfile(data, "f"), [*(first - 1), 0.5, 0.5, 0.5])
    saved = onnx.load(tmp_path / "model.onnx").graph.initializer[0]
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(saved), first - 1)
    data.write_bytes(b"short")
    with pytest.raises(popart_exception, match="missing or too short"):
        popart.Builder(str(tmp_path / "model.onnx"))


def test_a_failed_save_leaves_the_earlier_file(builder, tmp_path, monkeypatch):
    def fill_disk(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "model.onnx").write_bytes(b"earlier")
    monkeypatch.setattr("os.fsync", fill_disk)
    with pytest.raises(popart_exception, match="No space"):
        builder.saveModelProto(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


@pytest.mark.parametrize("opset", [9, 17])
def test_an_export_with_open_shapes_is_extended_and_trained(opset):
    nodes = [
        helper.make_node("Reshape", ["x", "shape"], ["rows"]),
        helper.make_node("BatchNormalization", ["rows", "one", "zero", "mean", "variance"], ["y"]),
    ]
    arrays = {"shape": np.array([-1, 2]), "zero": np.zeros(2, "f"), "mean": np.zeros(2, "f")}
    arrays |= {"one": np.ones(2, "f"), "variance": np.ones(2, "f")}
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 2]) for name in "xy")
    unused = helper.make_tensor_value_info("unused", TensorProto.FLOAT, None)
    stored = [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()]
    graph = helper.make_graph(nodes, "export", [x, unused], [y], stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    builder = popart.Builder(model.SerializeToString())
    loss = builder.aiGraphcore.l1loss(["y"], 1)
    assert (builder.getTensorShape("y"), builder.getTensorDtypeString("y")) == ([-1, 2], "float32")
    transformer, shapes = popart.GraphTransformer(builder.getModelProto()), popart.InputShapeInfo()

    def train():
        flow, optimizer = popart.DataFlow(1, ["mean"]), popart.ConstSGD(0.1)
        device = popart.DeviceManager().acquireAvailableDevice(1)
        return popart.TrainingSession(
            transformer.getModelProto(), flow, loss, optimizer, device, shapes
        )

    for message, remedy in [
        ("`shape' is fixed-point", transformer.convertAllFixedPointInitializersToConstants),
        ("unknown value 'n'", lambda: shapes.add("x", popart.TensorInfo("FLOAT", [4, 2]))),
        ("'unused' must be specified", transformer.removeUnusedInputs),
        ("inference mode during training", transformer.prepareNodesForTraining),
    ]:
        with pytest.raises(popart_exception, match=message):
            train()
        remedy()
    session = train()
    session.prepareDevice()
    session.weightsFromHost()
    mean = step(session, {"x": normal(4, 2)})["mean"]
    np.testing.assert_allclose(mean, normal(4, 2).mean(0) / 10, rtol=1e-5)


def test_the_transformer_converts_inputs_constants_and_casts(builder):
    onnx_ops = builder.aiOnnx
    x = builder.addInputTensor("INT64", [4])
    bounds = [onnx_ops.constant(np.array([bound])) for bound in (1, 2**62)]
    tail = onnx_ops.cast([onnx_ops.slice([x, *bounds])], "DOUBLE")
    y = builder.reshape_const(
        onnx_ops, [onnx_ops.mul([tail, onnx_ops.constant(np.array(0.5))])], [3, 1]
    )
    transformer = popart.GraphTransformer(builder.getModelProto())
    with pytest.raises(popart_exception, match="too large"):
        transformer.convertINT64ToINT32()
    assert transformer.getModelProto() == builder.getModelProto()
    transformer.convertINT64ToINT32(clip=True)
    transformer.convertDoublesToFloats()
    transformer.convertFloatsToHalfs()
    result = step(
        open_session(transformer.getModelProto(), [y]), {x: np.arange(4, dtype=np.int32)}
    )[y]
    np.testing.assert_array_equal(result, np.float16([[0.5], [1], [1.5]]), strict=True)
