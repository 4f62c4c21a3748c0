"""PopART's sessions: anchors, steps, weights and optimizers. The optimizers' references are their
documented formulas, in float64."""

import itertools
from collections import defaultdict

import numpy as np
import onnx
import pytest

from popart_harness import GRADIENT, normal, open_session, options_with, read_weight, step
from tensmith.compat import popart
from tensmith.compat.popart import (
    AdamMode,
    AdaptiveMode,
    AnchorReturnType,
    ClipNormSettings,
    ReductionType,
    SGDAccumulatorAndMomentum,
    WeightDecayMode,
    popart_exception,
    popart_runtime_error,
)

FIRST = {"a": normal(1, 3), "b": normal(1, 3, seed=1)}


def quadratic(dtype="f"):
    """The loss is sum((x * a + b) ** 2)."""
    builder = popart.Builder()
    builder.addInputTensor(np.dtype(dtype), [1, 3], "x")
    for name, array in (FIRST | {"idle": normal(2)}).items():
        builder.addInitializedInputTensor(array.astype(dtype), name)
    y = builder.aiOnnx.add([builder.aiOnnx.mul(["x", "a"]), "b"])
    return builder, y, builder.aiOnnx.reducesumsquare([y], keepdims=0)


def gradients_at(weights, x):
    """For each micro-batch in `x`."""
    slope = 2 * (x * weights["a"] + weights["b"])
    return {"a": slope * x, "b": slope}


def spread(accumulations=1, replicas=1):
    return {
        "enableGradientAccumulation": accumulations > 1,
        "accumulationFactor": accumulations,
        "enableReplicatedGraphs": replicas > 1,
        "replicatedGraphCount": replicas,
    }


def assert_close(actual, expected):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


# ---- Anchors ----


@pytest.mark.parametrize("kind", [["all"], ["FINAL"], ["Sum"], ["EveryN", 2]], ids=lambda k: k[0])
@pytest.mark.parametrize("factors", [(2, 1, 1), (4, 3, 2), (2, 1, 2)], ids=str)
def test_every_kind_of_anchor_on_every_kind_of_tensor(kind, factors):
    builder, y, loss = quadratic()
    batches, accumulations, replicas = factors
    names = ["x", y, "a", "idle", "UpdatedVar___a", *(GRADIENT + name for name in ("a", y, loss))]
    names += ["Accum___a"] * (accumulations > 1)
    anchors, optimizer = dict.fromkeys(names, AnchorReturnType(*kind)), popart.ConstSGD(0.01, 0, 4)
    session = open_session(builder, anchors, loss, optimizer, batches, **spread(*factors[1:]))
    weights = {name: array.astype(float) for name, array in FIRST.items()}
    for seed in range(2):  # A sum starts again, and the weights carry over.
        data, seen = normal(*factors, 1, 3, seed=seed), defaultdict(list)
        for x in data:
            slopes = gradients_at(weights, x)
            weights = {name: w - 0.01 * slopes[name].sum((0, 1)) for name, w in weights.items()}
            values = [x, slopes["b"] / 2, weights["a"], normal(2), weights["a"], 4 * slopes["a"]]
            values += [4 * slopes["b"], 4, 4 * slopes["a"].cumsum(0)]
            for name, value in zip(names, values, strict=False):
                shape = accumulations, replicas, *session.getInfo(name).shape()
                seen[name].extend(np.broadcast_to(value, shape))
        for name, result in step(session, {"x": data}).items():
            expected, rounds = {
                "all": (seen[name], [batches, accumulations]),
                "FINAL": (seen[name][-1], []),
                "Sum": (sum(seen[name]), []),
                "EveryN": (seen[name][1::2], [batches // 2, accumulations]),
            }[kind[0]]
            shape = [n for n in (*rounds, replicas) if n > 1] + session.getInfo(name).shape()
            np.testing.assert_allclose(
                result, np.reshape(expected, shape), 1e-5, 1e-5, err_msg=name
            )
            assert list(result.shape) == shape


def test_each_id_has_its_own_gradient_though_its_values_are_another_s():
    builder = popart.Builder()
    x, onnx_ops, graphcore = (
        builder.addInputTensor("FLOAT", []),
        builder.aiOnnx,
        builder.aiGraphcore,
    )
    twins = [onnx_ops.identity([x]), graphcore.nop([x]), onnx_ops.relu([x]), onnx_ops.relu([x])]
    terms = [graphcore.scale([twin], 10**power) for power, twin in enumerate(twins)]
    loss = onnx_ops.sum([*terms, graphcore.detach([x])])
    anchors = [GRADIENT + name for name in (*twins, x)]
    results = step(open_session(builder, anchors, loss), {x: np.float32(2)})
    assert [results[name] for name in anchors] == [1, 10, 100, 1000, 1111]


def test_data_flow_describes_itself():
    flow = popart.DataFlow(4, {"b": AnchorReturnType("everyn", 2), "a": AnchorReturnType("Sum")})
    assert (flow.batchesPerStep(), flow.anchors(), flow.nAnchors()) == (4, ["a", "b"], 2)
    assert flow.isAnchored("a") and not flow.isAnchored("c")
    assert (flow.art("b").id(), flow.art("b").rp()) == (popart.AnchorReturnTypeId.EveryN, 2)


def sgd(**values):
    return popart.SGD({key: (value, True) for key, value in values.items()})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: AnchorReturnType("Some"), "Invalid anchor return type"),
        (lambda: AnchorReturnType("EveryN"), "Must specify return period"),
        (lambda: AnchorReturnType("EveryN", 0), "greater than zero"),
        (lambda: AnchorReturnType("All", 2), "should not be supplied"),
        (lambda: popart.DataFlow(0, []), "greater than zero"),
        (lambda: popart.DataFlow(3, ["x"], AnchorReturnType("EveryN", 2)), "factor"),
        (lambda: popart.SGD({"defaultMomentum": 0.9}), "tuple"),
        (lambda: sgd(learningRate=1), "Invalid optimizer key"),
        (lambda: sgd(defaultLearningRate=0), "zero learning rate"),
        (lambda: sgd(defaultDampening=-1), "Negative dampening"),
        (lambda: sgd(defaultVelocityScaling=0), "velocity scaling"),
        (lambda: sgd(defaultDampening=0.5, nesterov=1), "Nesterov"),
        (lambda: sgd().insertSpecific("a", {"lossScaling": (1, True)}), "Invalid optimizer key"),
        (lambda: popart.Patterns(["Magic"]), "Unknown pattern"),
        (lambda: popart.Patterns().enablePattern("MatMulOp", False), "must be enabled"),
        (lambda: popart.PyStepIO({"x": normal(2, 3).T}, {}), "contiguous"),
    ],
)
def test_a_bad_description_is_refused(make, message):
    with pytest.raises(popart_exception, match=message):
        make()


@pytest.mark.parametrize(
    ("anchors", "loss", "options", "message"),
    [
        (["other"], None, {}, "`other' not in Ir Tensors"),
        ([GRADIENT + "a"], None, {}, "only in training"),
        ([GRADIENT + "idle"], "ReduceSumSquare:0", {}, "leads to the loss"),
        ([], None, {}, "must specify an anchor"),
        (["x"], None, {}, "pruned"),
        ([], "Add:0", {}, "must be a scalar"),
        ([], "other", {}, "Could not find loss"),
        (["Add:0"], None, spread(2), "only available when training"),
        (["Add:0"], None, {"accumulationFactor": 2}, "is false, but"),
        (["Add:0"], None, {"enableDistributedReplicatedGraphs": True}, "does not offer"),
    ],
)
def test_the_constructor_raises_the_errors_of_the_graph(anchors, loss, options, message):
    with pytest.raises(popart_exception, match=message):
        open_session(quadratic()[0], anchors, loss, **options)


def test_a_reserved_prefix_is_no_name_for_an_input():
    builder = popart.Builder()
    y = builder.aiOnnx.neg([builder.addInputTensor("FLOAT", [], f"my{GRADIENT}")])
    with pytest.raises(popart_exception, match="reserved prefix"):
        open_session(builder, [y])


def test_options_patterns_and_devices_keep_what_they_are_told():
    options, patterns = options_with(enablePipelining=True), popart.Patterns(["InPlace"])
    options.executionPhaseSettings.phases = options.engineOptions["key"] = 2
    options.weightTensorLocationSettings.location.storage = popart.TensorStorage.OffChip
    assert popart.SessionOptions().engineOptions == {} != options.engineOptions
    for holder in options, options.batchSerializationSettings, patterns:
        with pytest.raises(AttributeError, match="does not offer"):
            holder.misspelt = 1
    with pytest.raises(TypeError, match="constantWeights is str"):
        options.constantWeights = "False"
    sharded = popart.TensorLocation(
        popart.TensorStorage.OffChip, popart.ReplicatedTensorSharding.On
    )
    assert (sharded.loadTileSet.name, sharded.replicatedTensorSharding.name) == ("Compute", "On")
    patterns.SoftMaxGradDirect = True
    assert (
        patterns.isPatternEnabled("SoftmaxGradDirect")
        and patterns.InPlace
        and not patterns.MatMulOp
    )
    assert not patterns.enableRuntimeAsserts(False).enablePattern("MatMulOp", False).MatMulOp
    with popart.DeviceManager().createIpuModelDevice({"numIPUs": "2", "tilesPerIPU": 4}) as device:
        assert (device.numIpus, device.tilesPerIPU, device.isAttached) == (2, 4, True)
    assert not device.isAttached


# ---- Step I/O ----


@pytest.fixture
def doubler():
    builder = popart.Builder()
    builder.addInputTensor("INT32", [2], "x")
    builder.addInputTensor("FLOAT", [], "unused")
    builder.aiGraphcore.scale(["x"], 2)
    return open_session(builder, ["Scale:0"], batches=2)


def test_step_io_keeps_references_and_looks_only_at_counts(doubler):
    x, y = np.arange(4), np.zeros((4, 1), np.int32)
    io = popart.PyStepIO({"x": x, "unused": np.zeros(7)}, {"Scale:0": y})
    for _ in range(2):
        x += 1
        doubler.run(io)
        np.testing.assert_array_equal(y.ravel(), 2 * x)


@pytest.mark.parametrize(
    ("inputs", "output", "message"),
    [
        ({"x": np.zeros(2, "i")}, np.zeros(4, "i"), "Expected 4, but received 2"),
        ({"x": np.zeros(4, "i")}, np.zeros(5, "i"), "number of output elements"),
        ({}, np.zeros(4, "i"), "No tensor x"),
        ({"x": np.zeros(4, "i")}, None, "No tensor Scale:0"),
        ({"x": np.zeros(4, "i"), "y": np.zeros(4)}, np.zeros(4, "i"), "y is no input"),
        ({"x": np.zeros(4, "f")}, np.zeros(4, "i"), "Type discrepancy for the input"),
        ({"x": np.zeros(4, "i")}, np.zeros(4, "f"), "Type discrepancy for the output"),
    ],
)
def test_wrong_arrays_are_run_errors(doubler, inputs, output, message):
    with pytest.raises(popart_runtime_error, match=message):
        doubler.run(popart.PyStepIO(inputs, {} if output is None else {"Scale:0": output}))


def test_without_asserts_an_array_is_read_round_and_round(doubler):
    anchors = doubler.initAnchorArrays()
    io = popart.PyStepIO({"x": np.arange(6, dtype="i")}, anchors)
    io.enableRuntimeAsserts(False)
    for expected in [0, 2, 4, 6], [8, 10, 0, 2]:
        doubler.run(io)
        assert anchors["Scale:0"].ravel().tolist() == expected


def test_callbacks_come_once_for_each_replica_but_once_for_a_broadcast_input():
    builder = popart.Builder()
    settings = popart.InputSettings(popart.ReplicatedStreamMode.Broadcast)
    info = popart.TensorInfo("FLOAT", [])
    y = builder.aiOnnx.sub(
        [builder.addInputTensor(info, "x"), builder.addInputTensor(info, settings, "s")]
    )
    session = open_session(builder, [y], batches=2, **spread(replicas=2))
    numbers, buffer, events, results = (
        itertools.count(),
        np.zeros((), "f"),
        [],
        np.zeros((4, 1), "f"),
    )
    rows = iter(results)

    def take(name, prefetch):
        buffer[...] = next(numbers)  # One buffer serves all, as each is copied before it completes.
        return buffer

    session.run(popart.PyStepIOCallback(take, events.append, lambda _: next(rows), events.append))
    assert events == ["x", "x", "s", y, y] * 2 and results.ravel().tolist() == [-2, -1, -2, -1]
    anchors = step(session, {"x": np.float32([[1, 2], [3, 4]]), "s": np.float32([1, 10])})
    assert anchors[y].tolist() == [[0, 1], [-7, -6]]


def test_synthetic_data_trains_and_moves_nothing():
    builder, y, loss = quadratic()
    session = open_session(builder, [y], loss, syntheticDataMode=popart.SyntheticDataMode.Zeros)
    session.run(popart.PyStepIO({}, {}))
    assert_close(read_weight(session, "b"), 0.8 * FIRST["b"])
    mode = popart.SyntheticDataMode.RandomNormal
    session = open_session(builder, [y], loss, syntheticDataMode=mode)
    assert not step(session)[y].any() and (read_weight(session, "a") != FIRST["a"]).all()


# ---- Weights ----


def test_the_host_s_weights_and_the_live_ones_meet_only_when_asked():
    (builder, y, loss), x, seen = quadratic(), np.ones((1, 3), "f"), np.empty(3, "f")
    flow, device = popart.DataFlow(1, [y]), popart.DeviceManager().createCpuDevice()
    session = popart.TrainingSession(builder.getModelProto(), flow, loss, sgd(), device)
    for method in session.prepareDevice, session.weightsFromHost:
        with pytest.raises(popart_runtime_error, match=method.__name__):
            step(session, {"x": x})
        method()
    step(session, {"x": x})
    session.readWeights(popart.PyWeightsIO({"a": seen, "no weight": np.empty(1)}))
    assert_close(seen, FIRST["a"][0])
    session.writeWeights(popart.PyWeightsIO({"a": 0 * x}))
    assert_close(step(session, {"x": x})[y], 0.6 * (FIRST["a"] + FIRST["b"]))
    session.weightsFromHost()
    assert_close(step(session, {"x": x})[y], FIRST["b"])
    with pytest.raises(popart_runtime_error, match="Expected 3, but received 2"):
        session.writeWeights(popart.PyWeightsIO({"a": normal(2)}))
    session.resetHostWeights(builder.getModelProto())
    with pytest.raises(popart_runtime_error, match="weightsFromHost"):
        step(session, {"x": x})


def test_a_saved_model_resumes_training_and_serves_inference(tmp_path):
    (builder, y, loss), path, inputs = quadratic(), str(tmp_path / "m.onnx"), {"x": normal(1, 3)}
    session = open_session(builder, [y], loss, popart.Adam())
    step(session, inputs)
    session.modelToHost(path)
    onnx.checker.check_model(path)
    saved = {tensor.name: list(tensor.float_data) for tensor in onnx.load(path).graph.initializer}
    assert saved["Step___a"] == [1] and saved["a"] == read_weight(session, "a").ravel().tolist()

    with pytest.raises(popart_runtime_error, match="constantWeights"):
        open_session(builder, [y]).resetHostWeights(path)
    server = open_session(builder, [y], constantWeights=False)
    with pytest.raises(popart_runtime_error, match="no tensor 'Step___a'"):
        server.resetHostWeights(path)
    server.resetHostWeights(path, True)
    server.weightsFromHost()
    resumed = open_session(path, [y], loss, popart.Adam())
    for others in [resumed, server, open_session(path, [y])], [resumed], [resumed]:
        expected = step(session, inputs)[y]
        for other in others:
            np.testing.assert_array_equal(step(other, inputs)[y], expected)


def test_each_replica_keeps_its_own_statistics_and_counters():
    builder, data = popart.Builder(), normal(2, 2, 5, 3)
    x, counter = (
        builder.addInputTensor("FLOAT", [5, 3]),
        builder.addInitializedInputTensor(normal()),
    )
    weights = [builder.addInitializedInputTensor(np.ones(3, "f")) for _ in range(4)]
    y, *_ = builder.aiOnnx.batchnormalization([x, *weights], 5, momentum=0.5)
    builder.aiGraphcore.copyvarupdate([counter, builder.aiGraphcore.scale([counter], 2)])
    loss, optimizer = builder.aiGraphcore.l1loss([y], 1), popart.ConstSGD(0.1, weight_decay=1)
    anchors = dict.fromkeys([*weights[2:], counter], AnchorReturnType("Final"))
    results = step(open_session(builder, anchors, loss, optimizer, **spread(2, 2)), {x: data})
    for name, (first, second) in zip(weights[2:], (data.mean(2), data.var(2)), strict=True):
        assert_close(results[name], 0.25 + first / 4 + second / 2)
    assert_close(results[counter], [4 * normal()] * 2)
    session = open_session(builder, [y])  # Inference moves the counter, but no statistics.
    step(session, {x: data[0, 0]})
    assert (
        read_weight(session, counter) == 2 * normal()
        and (read_weight(session, weights[2]) == 1).all()
    )


# ---- Optimizers ----


def clipped(tensors, limit):
    norm = np.sqrt(sum((x**2).sum() for x in tensors.values()))
    return {
        name: x * (1 if limit is None else limit / max(norm, limit)) for name, x in tensors.items()
    }


def sgd_step(w, g, state, h, limit=None, **_):
    d = {name: g[name] + h["weightDecay"] * w[name] for name in w}
    if not h["momentum"]:
        g = clipped({name: g[name] * h["lossScaling"] for name in w}, limit)
        d = {name: g[name] / h["lossScaling"] + h["weightDecay"] * w[name] for name in w}
        return {name: w[name] - h["learningRate"] * (1 - h["dampening"]) * d[name] for name in w}
    for name in w:
        state[name] = h["momentum"] * state[name] + (1 - h["dampening"]) * d[name]
    push = {n: d[n] + h["momentum"] * state[n] if h["nesterov"] else state[n] for n in w}
    return {name: w[name] - h["learningRate"] * x for name, x in clipped(push, limit).items()}


def adam_step(w, g, state, h, mode, weight_decay_mode, limit=None, **_):
    decays = weight_decay_mode == WeightDecayMode.Decay
    g = clipped({name: g[name] + (not decays) * h["weightDecay"] * w[name] for name in w}, limit)
    t = state["t"] = state["t"] + 1
    first, second = (1 if "NoBias" in mode.name else 1 - h[b] ** t for b in ("beta1", "beta2"))
    result = {}
    for name in w:
        m = state[name, 1] = h["beta1"] * state[name, 1] + (1 - h["beta1"]) * g[name]
        if mode == AdamMode.AdaMax:
            size = state[name, 2] = np.maximum(h["beta2"] * state[name, 2], np.abs(g[name]))
        else:
            state[name, 2] = h["beta2"] * state[name, 2] + (1 - h["beta2"]) * g[name] ** 2
            size = np.sqrt(state[name, 2] / second)
        u = m / first / (size + h["eps"]) + decays * h["weightDecay"] * w[name]
        if "Lamb" in mode.name and h["maxWeightNorm"]:
            u *= min(np.linalg.norm(w[name]), h["maxWeightNorm"]) / np.linalg.norm(u)
        result[name] = w[name] - h["learningRate"] * u
    return result


def adaptive_step(w, gradients, state, h, mode, weight_decay_mode, rmsprop_tf_variant=False):
    result, alpha, eps, rate = {}, h["alpha"], h["eps"], h["learningRate"]
    for name, g in gradients.items():
        decay = h["weightDecay"] * w[name]
        g, decay = (g, decay) if weight_decay_mode == WeightDecayMode.Decay else (g + decay, 0)
        old = state.get((name, 1), float(rmsprop_tf_variant))
        v1 = old + g**2 if mode == AdaptiveMode.AdaGrad else alpha * old + (1 - alpha) * g**2
        state[name, 1] = v1
        if mode == AdaptiveMode.CenteredRMSProp:
            state[name, 2] = alpha * state[name, 2] + (1 - alpha) * g
            v1 = v1 - state[name, 2] ** 2
        x = g / np.sqrt(v1 + eps) if rmsprop_tf_variant else g / (np.sqrt(v1) + eps)
        if mode == AdaptiveMode.AdaDelta:
            x = g * np.sqrt(state[name, 2] + eps) / np.sqrt(v1 + eps)
            state[name, 2] = alpha * state[name, 2] + (1 - alpha) * x**2
        inner, outer = (rate, 1) if rmsprop_tf_variant and h["momentum"] else (1, rate)
        state[name, 3] = h["momentum"] * state[name, 3] + inner * x
        result[name] = w[name] - outer * (state[name, 3] + decay)
    return result


SHARED = {"learningRate": 0.02, "weightDecay": 0.25, "lossScaling": 8}
FAMILIES = {
    popart.SGD: (sgd_step, {"momentum": 0.75, "dampening": 0, "nesterov": 0}),
    popart.Adam: (adam_step, {"beta1": 0.75, "beta2": 0.875, "eps": 0.125, "maxWeightNorm": 0.5}),
    popart.Adaptive: (adaptive_step, {"alpha": 0.75, "momentum": 0.5, "eps": 0.125}),
}
DECAY, L2 = ({"weight_decay_mode": mode} for mode in WeightDecayMode)
SEPARATE = {"accumulatorAndMomentum": SGDAccumulatorAndMomentum.Separate}
AS_TENSORFLOW = {"rmsprop_tf_variant": True}
OPTIMIZERS = [
    (popart.SGD, {"momentum": 0, "dampening": 0.25}, {}),
    (popart.SGD, {"momentum": 0}, {"limit": 3}),
    (popart.SGD, {"dampening": 0.25, "velocityScaling": 4}, {}),
    (popart.SGD, {"dampening": 0.25, "velocityScaling": 4}, SEPARATE),
    (popart.SGD, {"nesterov": 1, "velocityScaling": 4}, {}),
    (popart.SGD, {"nesterov": 1}, SEPARATE),
    (popart.SGD, {}, {"limit": 1}),
    *((popart.Adam, {}, {"mode": mode, **DECAY}) for mode in AdamMode),
    (popart.Adam, {}, {"mode": AdamMode.Adam, "limit": 1, **L2}),
    (
        popart.Adam,
        {"maxWeightNorm": 0},
        {"mode": AdamMode.Lamb, "scaled_optimizer_state": True, **L2},
    ),
    *((popart.Adaptive, {}, {"mode": mode, **DECAY}) for mode in AdaptiveMode),
    (popart.Adaptive, {"momentum": 0}, {"mode": AdaptiveMode.RMSProp, **L2}),
    (popart.Adaptive, {}, {"mode": AdaptiveMode.CenteredRMSProp, **DECAY, **AS_TENSORFLOW}),
    (popart.Adaptive, {"momentum": 0}, {"mode": AdaptiveMode.RMSProp, **DECAY, **AS_TENSORFLOW}),
]


@pytest.mark.parametrize(("family", "changes", "keywords"), OPTIMIZERS)
def test_optimizers_follow_popart_s_formulas(family, changes, keywords):
    reference, defaults = FAMILIES[family]
    h, (builder, _, loss) = SHARED | defaults | changes, quadratic()

    def optimizer():
        plain = ("lossScaling", "nesterov")
        values = {
            name if name in plain else f"default{name[0].upper()}{name[1:]}": (
                x,
                name != "learningRate",
            )
            for name, x in h.items()
        }
        arguments = dict(keywords)
        if limit := arguments.pop("limit", None):
            arguments["clip_norm_settings"] = [ClipNormSettings.clipAllWeights(limit)]
        return family(values, **arguments)

    mean = {"accumulationAndReplicationReductionType": ReductionType.Mean}
    session = open_session(builder, [], loss, optimizer(), **spread(2, 2), **mean)
    weights, state = {name: x.astype(float) for name, x in FIRST.items()}, defaultdict(float)
    for x in normal(4, 4, 1, 3):
        step(session, {"x": x})
        gradients = {name: g.mean(0) for name, g in gradients_at(weights, x).items()}
        weights = reference(weights, gradients, state, h, **keywords)
        h["learningRate"] *= 2
        session.updateOptimizerFromHost(optimizer())
    for name, expected in (weights | {"idle": normal(2)}).items():
        assert_close(read_weight(session, name), expected)


def test_combined_sgd_stores_the_part_of_the_next_velocity_that_is_known():
    builder, _, loss = quadratic()
    optimizer = sgd(defaultMomentum=0.5, defaultWeightDecay=0.25, defaultVelocityScaling=4)
    session, x = open_session(builder, ["Accl___a", "a"], loss, optimizer), normal(1, 3, seed=5)
    assert_close(read_weight(session, "Accl___a"), FIRST["a"])
    results, velocity = step(session, {"x": x}), gradients_at(FIRST, x)["a"] + FIRST["a"] / 4
    assert_close(results["Accl___a"], 4 * (velocity / 2 + results["a"] / 4))


def test_plain_sgd_shows_its_factors():
    builder, _, loss = quadratic()
    prefixes = {
        popart.reservedLossScalingPrefix(): 8,
        popart.reservedDefaultScaledLearningRate0Prefix(): 0.5 / 8,
        popart.reservedDefaultWeightDecayScaleFactor0Prefix(): 1 - 0.5 * 0.25,
    }
    expected = {f"{prefix}FLOAT": value for prefix, value in prefixes.items()}
    session = open_session(builder, list(expected), loss, popart.ConstSGD(0.5, 0.25, 8))
    assert step(session, {"x": normal(1, 3)}) == expected


def test_specific_values_and_clipping_groups_touch_only_their_weights():
    def optimizer(rate, limit=0.5, is_const=False, decay=0):
        made = popart.SGD({"defaultWeightDecay": (decay, True)}, [ClipNormSettings(["b"], limit)])
        made.insertSpecific("a", {"learningRate": (rate, is_const)})
        return made

    builder, _, loss = quadratic()
    session, x = open_session(builder, ["a", "b"], loss, optimizer(9)), normal(1, 3, seed=5)
    session.updateOptimizerFromHost(optimizer(2))
    for other in optimizer(1, 3), optimizer(9, is_const=True), optimizer(1, decay=1), popart.Adam():
        with pytest.raises(popart_exception, match="not a valid replacement"):
            session.updateOptimizerFromHost(other)
    results, g = step(session, {"x": x}), gradients_at(FIRST, x)
    assert_close(results["a"], FIRST["a"] - 2 * g["a"])
    assert_close(results["b"], FIRST["b"] - 0.1 * 0.5 * g["b"] / np.linalg.norm(g["b"]))
    assert session._step._session.statistics.plans_built == 1


def test_automatic_loss_scaling_moves_the_scale_and_not_the_weights():
    builder, _, loss = quadratic("e")
    optimizer = popart.Adam({"lossScaling": (64, False), "defaultLearningRate": (1e-3, True)})
    settings = popart.AutomaticLossScalingSettings(enabled=True)
    scaled = open_session(
        builder, ["finalLossScale"], loss, optimizer, 8, automaticLossScalingSettings=settings
    )
    plain, inputs = open_session(builder, [], loss, optimizer, 8), {"x": np.ones((8, 1, 3), "e")}
    step(plain, inputs)
    # A gradient that reaches a sixteenth of float16's range halves the scale.
    steepest, expected = (
        np.abs(gradients_at(FIRST, 1)["a"]).max() * max(1, *np.abs(FIRST["a"][0])),
        [64],
    )
    for _ in range(7):
        expected.append(expected[-1] * (2 if expected[-1] * steepest < 65504 / 16 else 0.5))
    assert step(scaled, inputs)["finalLossScale"].tolist() == expected != sorted(expected)
    np.testing.assert_array_equal(read_weight(scaled, "a"), read_weight(plain, "a"), strict=True)
    assert scaled.getInfo("Accl1___a").data_type() == "FLOAT"
