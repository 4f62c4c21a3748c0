"""PopART's operators. NumPy judges the results in float64, and its
finite differences judge the gradients."""

import numpy as np
import pytest

from popart_cases import CASES, constant, int32
from popart_harness import GRADIENT, normal, open_session, slopes, step
from tensmith.compat import popart
from tensmith.compat.popart import ReductionType


def listed(results):
    return results if isinstance(results, list) else [results]


def build(case):
    builder = popart.Builder(opsets={"ai.onnx": case.opset, "ai.graphcore": 1})
    inputs = {builder.addInputTensor(popart.TensorInfo(x)): x for x in case.inputs}
    return builder, inputs, listed(case.build(builder.aiOnnx, builder.aiGraphcore, *inputs))


def widened(arrays):
    return [x.astype(np.float64) if x.dtype.kind == "f" else x for x in arrays]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_results_and_inferred_shapes(case):
    builder, inputs, outputs = build(case)
    results = step(open_session(builder, outputs, **case.options), inputs)
    for name, expected in zip(outputs, listed(case.reference(*widened(case.inputs))), strict=True):
        expected = np.asarray(expected, np.float32 if expected.dtype.kind == "f" else None)
        np.testing.assert_allclose(results[name], expected, rtol=1e-5, atol=2e-7, strict=True)
        assert builder.getTensorShape(name) == list(expected.shape)


@pytest.mark.parametrize(
    "case",
    [case for case in CASES if case.differentiable and any(x.dtype == "f" for x in case.inputs)],
    ids=lambda case: case.name,
)
def test_gradients(case):
    builder, inputs, outputs = build(case)
    arrays, onnx = widened(case.inputs), builder.aiOnnx
    mixtures = {
        index: normal(*np.shape(result), seed=index + 9)
        for index, result in enumerate(listed(case.reference(*arrays)))
        if result.dtype.kind == "f"
    }
    terms = [onnx.mul([outputs[index], onnx.constant(m)]) for index, m in mixtures.items()]
    loss = onnx.sum([builder.aiGraphcore.identityloss([t], ReductionType.Sum) for t in terms])

    def reference_loss(*arrays):
        results = listed(case.reference(*arrays))
        return sum((results[index] * mixture).sum() for index, mixture in mixtures.items())

    wanted = {GRADIENT + name: i for i, (name, x) in enumerate(inputs.items()) if x.dtype == "f"}
    results = step(open_session(builder, list(wanted), loss, **case.options), inputs)
    for name, index in wanted.items():
        expected = slopes(reference_loss, arrays, index)
        np.testing.assert_allclose(results[name], expected, rtol=1e-5, atol=2e-6, err_msg=name)


def test_float16_may_be_multiplied_by_a_float_scalar_and_by_nothing_wider():
    builder, half = popart.Builder(), np.float16([1000, 0.5])
    x, onnx = builder.addInputTensor("FLOAT16", [2]), builder.aiOnnx
    y = onnx.mul([onnx.constant(np.float32(1e-6)), x])
    assert builder.getTensorDtypeString(y) == "float16"
    result = step(open_session(builder, [y]), {x: half})[y]
    np.testing.assert_array_equal(result, np.float16([1e-3, 5e-7]), strict=True)
    z = onnx.mul([x, onnx.constant(np.float32([1, 2]))])
    with pytest.raises(popart.popart_exception, match="types FLOAT16 and FLOAT"):
        open_session(builder, [z])


@pytest.mark.parametrize(
    ("dtype", "floor", "gradient_floor"), [("f", 1e-7, 1e-10), ("e", 6.104e-5, 6.104e-5)]
)
def test_nll_has_one_floor_for_its_value_and_another_for_its_gradient(dtype, floor, gradient_floor):
    builder, p = popart.Builder(), np.array([[0, 1], [1e-9, 1]], dtype)
    x, labels = builder.addInputTensor(popart.TensorInfo(p)), constant(builder.aiOnnx, 0, 0)
    loss = builder.aiGraphcore.nllloss([x, labels], ReductionType.Sum)
    results = step(open_session(builder, [loss, GRADIENT + x], loss), {x: p})
    np.testing.assert_allclose(results[loss], -2 * np.log(floor), rtol=1e-3)
    expected = -1 / np.maximum(p[:, :1].astype(float), gradient_floor) * [1, 0]
    np.testing.assert_allclose(results[GRADIENT + x], expected, rtol=1e-3)


def test_a_hopeless_class_still_learns_through_a_softmax():
    builder = popart.Builder()
    x, onnx = builder.addInputTensor("FLOAT", [1, 2]), builder.aiOnnx
    loss = builder.aiGraphcore.nllloss([onnx.softmax([x]), constant(onnx, 0)])
    results = step(open_session(builder, [GRADIENT + x], loss), {x: np.float32([[-100, 100]])})
    np.testing.assert_array_equal(results[GRADIENT + x], [[-1, 1]])


def test_dropout_trains_with_fresh_masks_that_a_seed_replays():
    builder, ones = popart.Builder(), np.ones((2, 2, 50, 20), np.float32)
    x = builder.addInputTensor("FLOAT", [50, 20])
    y, mask = builder.aiOnnx.dropout([x], 2, 0.2)
    rows = builder.aiGraphcore.shapeddropout([x], [50, 1])
    loss = builder.aiGraphcore.identityloss([y], ReductionType.Sum)
    replicas = {"enableReplicatedGraphs": True, "replicatedGraphCount": 2}
    session = open_session(builder, [y, mask, rows, GRADIENT + x], loss, batches=2, **replicas)
    session.setRandomSeed(7)
    first, seed, second = (
        step(session, {x: ones}),
        session.getRandomSeed(),
        step(session, {x: ones}),
    )
    for name in y, GRADIENT + x:
        np.testing.assert_array_equal(first[name], first[mask] * np.float32(1.25))
    assert abs(first[mask].mean() - 0.8) < 0.03
    assert set(first[rows].sum(-1).ravel()) == {0, 40}
    masks = np.reshape([first[mask], second[mask]], (8, -1))
    assert len(np.unique(masks, axis=0)) == 8
    for replayed, expected in (7, first), (seed, second):
        session.setRandomSeed(replayed)
        np.testing.assert_array_equal(step(session, {x: ones})[y], expected[y])


def test_random_tensors_take_their_parameters_in_alphabetical_order():
    builder = popart.Builder()
    onnx, like = builder.aiOnnx, builder.addInputTensor("FLOAT16", [4000])
    uniform, gauss = onnx.randomuniform([4000], 1, 5, 3), onnx.randomnormallike([like], None, 9, 2)
    session = open_session(builder, [uniform, gauss])
    session.setRandomSeed(1)
    results = step(session)  # Only its shape is needed, so `like` is not streamed.
    assert 3 <= results[uniform].min() < 3.01 and 4.99 < results[uniform].max() < 5
    assert results[gauss].dtype == np.float16
    assert (
        abs(results[gauss].mean(dtype="f") - 9) < 0.15
        and abs(results[gauss].std(dtype="f") - 2) < 0.15
    )


def test_printtensor_prints_a_tensor_and_its_gradient(capsys):
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [2])
    loss = builder.aiGraphcore.l1loss([builder.aiGraphcore.printtensor([x], title="seen")], 4)
    step(open_session(builder, [loss], loss), {x: np.float32([3, -1])})
    assert capsys.readouterr().err == "seen: [ 3. -1.]\nseen_gradient: [ 2. -2.]\n"


def test_abort_stops_a_step_only_if_its_condition_holds():
    builder = popart.Builder()
    x = builder.addInputTensor("INT32", [1])
    assert builder.aiGraphcore.abort([x]) is None
    session = open_session(builder, [x])
    step(session, {x: int32(0)})
    with pytest.raises(popart.poplar_runtime_error, match="Abort"):
        step(session, {x: int32(256)})


@pytest.mark.parametrize("offset", [2, -1])
def test_a_window_outside_its_tensor_fails_the_step(offset):
    builder = popart.Builder()
    x, start = builder.addInitializedInputTensor(normal(3)), builder.addInputTensor("INT32", [1])
    session = open_session(
        builder, [builder.aiGraphcore.dynamicslice([x, start], [0], [2], 0, "cut")]
    )
    with pytest.raises(popart.popart_runtime_error, match="cut"):
        step(session, {start: int32(offset)})


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda o, g, x: o.add([x, o.transpose([x])]), r"frames \[2, 3\] and \[3, 2\] are not"),
        (lambda o, g, x: o.add([x, o.cast([x], "INT32")]), "types FLOAT and INT32"),
        (lambda o, g, x: o.reshape([x, o.cast([o.reducemax([x], [1], 0)], "INT64")]), "constant"),
        (lambda o, g, x: o.nonzero([x]), "not static"),
        (lambda o, g, x: o.randomnormal([2], seed=1), "setRandomSeed"),
        (lambda o, g, x: o.dropout([x], 1, 1.0)[0], r"\[0,1\)"),
        (lambda o, g, x: g.l1loss([g.identityloss([x])], 1), "rank-0"),
        (lambda o, g, x: g.nllloss([x, constant(o, 1, 2, 0)]), r"must have shape \[2\]"),
        (lambda o, g, x: g.groupnormalization([x, x, x], 2)[0], "3 channels do not make 2"),
        (lambda o, g, x: g.scatterreduce([x, constant(o, 0, 1)], 2), "Failed to expand"),
        (lambda o, g, x: g.copyvarupdate([x, x]), "must be a weight"),
    ],
)
def test_a_mistaken_node_is_reported_by_the_session(add, message):
    builder = popart.Builder()
    y = add(builder.aiOnnx, builder.aiGraphcore, builder.addInputTensor("FLOAT", [2, 3]))
    with pytest.raises(popart.popart_exception, match=message):
        open_session(builder, [y])
