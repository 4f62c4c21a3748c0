"""The Trainer: what it trains, what a step does, and how a step fails."""

import concurrent.futures
import runpy
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import tensmith
from tensmith import Session, Tensor, nn, optim
from training_models import batch_of, cross_entropy, mlp, mlp_gradients, mlp_weights, snapshot

WEIGHTS = mlp_weights()


def trainer_of(model=None, loss=cross_entropy, optimizer=None, **options):
    optimizer = optimizer or optim.SGD(lr=1)
    return tensmith.Trainer(model or mlp(), loss, optimizer, compile="never", **options)


def assert_moved(trainer, moves, tolerance=1e-6):
    for name, start in WEIGHTS.items():
        np.testing.assert_allclose(
            start - trainer.weights[name], moves.get(name, 0), atol=tolerance
        )


def parse(text, opset=17, producer="test", functions=""):
    head = f'<ir_version: 8, opset_import: ["": {opset}, "local": 1], producer_name: "{producer}">'
    return onnx.parser.parse_model(f"{head} main {text} {functions}")


# ---- A step ----


@pytest.mark.parametrize(
    "options",
    [
        {"model": mlp(with_loss=True), "loss": "loss"},
        {"model": mlp(opset=7)},
        {"recompute": True},
        {"loss_scale": 1024},
        {"engine": "unoptimized"},
        {"engine": "reference"},
    ],
    ids=lambda options: "-".join(options),
)
def test_step_gives_the_old_loss_and_descends(options):
    trainer, batch = trainer_of(**options), batch_of(1)
    loss, gradients = mlp_gradients(WEIGHTS, batch)
    actual = trainer.step(batch)
    assert type(actual) is float
    assert actual == pytest.approx(loss, rel=1e-6)
    assert_moved(trainer, gradients)
    assert trainer.steps == 1
    assert trainer.loss(batch) == pytest.approx(mlp_gradients(trainer.weights, batch)[0], rel=1e-6)


def test_run_gives_tensors_gradients_and_updated_weights():
    trainer, batch = trainer_of(gradients=["hidden"], loss_scale=4), batch_of(1)
    names = ["logits", "hidden@gradient", "first.w@gradient", "first.w@updated", "first.w"]
    _, outputs = trainer.run(batch, names)
    _, gradients = mlp_gradients(WEIGHTS, batch)
    np.testing.assert_allclose(
        outputs["logits"], Session(mlp()).run({"x": batch["x"]})["logits"], atol=1e-6
    )
    np.testing.assert_allclose(outputs["hidden@gradient"], 4 * gradients["hidden"], atol=1e-6)
    np.testing.assert_allclose(outputs["first.w@gradient"], 4 * gradients["first.w"], atol=1e-6)
    np.testing.assert_array_equal(outputs["first.w@updated"], trainer.weights["first.w"])
    np.testing.assert_array_equal(outputs["first.w"], WEIGHTS["first.w"])


def test_groups_have_settings_of_their_own_that_may_change():
    optimizer = optim.SGD([{"params": ["*.b"], "lr": 3}, {}], lr=1)
    trainer, batch = trainer_of(optimizer=optimizer), batch_of(1)
    optimizer.param_groups[1].update(lr=0.5, weight_decay=0.25)
    trainer.step(batch)
    _, g = mlp_gradients(WEIGHTS, batch)
    moves = {name: 0.5 * (g[name] + 0.25 * WEIGHTS[name]) for name in ("first.w", "second.w")}
    assert_moved(trainer, {**moves, "first.b": 3 * g["first.b"]})


@pytest.mark.parametrize("limit", [0.1, 100])
@pytest.mark.parametrize("members", [None, ["first.w", "first.b"]])
@pytest.mark.parametrize(("batches", "reduction"), [(1, "mean"), (3, "mean"), (3, "sum")])
def test_accumulated_gradients_are_clipped_together(limit, members, batches, reduction):
    trainer = trainer_of(
        clip_norm=[("first.*", limit)] if members else limit,
        accumulation_steps=batches,
        accumulation=reduction,
        loss_scale=16,
    )
    for _ in range(2):  # The second round would show what the first left behind.
        trainer.set_state(WEIGHTS)
        for seed in range(batches):
            assert_moved(trainer, {}, tolerance=0)
            trainer.step(batch_of(seed))
        each = [mlp_gradients(WEIGHTS, batch_of(seed))[1] for seed in range(batches)]
        g = {name: getattr(np, reduction)([x[name] for x in each], 0) for name in WEIGHTS}
        norm = np.sqrt(sum((g[name] ** 2).sum() for name in members or g))
        assert_moved(trainer, g | {name: g[name] * min(1, limit / norm) for name in members or g})
    assert trainer.steps == 2


def test_layers_that_the_loss_function_brings_keep_statistics_and_have_modes():
    norm, drop = nn.BatchNorm1D(5, momentum=0.5), nn.Dropout()

    def loss(outputs, batch):
        return nn.cross_entropy(drop(norm(outputs["logits"])), batch["labels"])

    trainer, batch = trainer_of(loss=loss), batch_of(1)
    logits = trainer.evaluate(batch)["logits"]
    trainer.step(batch)
    saved = trainer.to_model(lambda outputs, batch: drop(norm(outputs["logits"])))
    validation_loss = trainer.loss(batch)
    norm.eval()
    (mean,) = (x for name, x in saved.initializers.items() if "mean" in name)
    np.testing.assert_allclose(mean, logits.mean(0) / 2, atol=1e-6)
    expected = norm(Tensor(trainer.evaluate(batch)["logits"]))
    assert validation_loss == pytest.approx(nn.cross_entropy(expected, batch["labels"]).item())
    np.testing.assert_allclose(
        Session(saved).run({"x": batch["x"]})["output"], expected.numpy(), atol=1e-5
    )


def test_threads_take_turns():
    alone, shared = (trainer_of(optimizer=optim.Adam()) for _ in range(2))
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        losses = list(pool.map(shared.step, [batch_of(1)] * 30))
    assert sorted(losses) == sorted(alone.step(batch_of(1)) for _ in range(30))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_model_trains_in_float32_masters(dtype):
    trainer = trainer_of(mlp(dtype), optimizer=optim.SGD(lr=1e-4), loss_scale="dynamic")
    start, batch = trainer.weights, batch_of(1, dtype=dtype)
    trainer.step(batch)
    for name, gradient in list(mlp_gradients(start, batch)[1].items())[:3]:
        master = trainer.state[f"{name}@master"]
        moved = start[name].astype(float) - master
        np.testing.assert_allclose(moved, 1e-4 * gradient, atol=1e-6)  # Activations are rounded.
        assert abs(moved).max() > 5e-6
        np.testing.assert_array_equal(trainer.weights[name], master.astype(dtype), strict=True)
    trainer.set_state({"first.b": np.ones(20, dtype)})
    np.testing.assert_array_equal(trainer.state["first.b@master"], np.ones(20, np.float32))
    assert trainer.evaluate(batch)["logits"].dtype == dtype


def test_dynamic_scale_shrinks_to_fit_and_loses_no_step():
    model = parse(
        "(float[2] x) => (float y) <float[2] w = {0, 0}>"
        "{ p = Mul (x, w) y = ReduceSum <keepdims = 0> (p) }"
    )
    trainer = trainer_of(model, "y", loss_scale="dynamic")
    trainer.step({"x": np.float32([2**120, 1])})
    assert trainer.state["@loss_scale"] == 2**7
    assert trainer.weights["w"].tolist() == [-(2**120), -1]
    trainer.set_state({"@steady_steps": 1999})
    trainer.step({"x": np.float32([0, 1])})
    assert trainer.state["@loss_scale"] == 2**8


# ---- What is trained ----


def test_default_weights_are_those_with_a_gradient():
    model = parse(
        """(float[1, 1, 2, 2] x) => (float y)
        <float[1] scale = {1}, float[1] bias = {0}, float[1] mean = {0}, float[1] variance = {1},
         float[4] scales = {1, 1, 2, 2}, float[4] more_scales = {1, 1, 1, 1}, float half = {0.5},
         float[1] unused = {1}, float[1] limit = {0}, float[1] inner = {2}, float[1] argument = {3},
         bool yes = {1}> {
            a = BatchNormalization (x, scale, bias, mean, variance)
            b = Resize (a, , scales)
            c = Greater (b, limit)
            d = Where (c, b, half)
            e = If (yes) <then_branch = t () => (float[1, 1, 4, 4] r) { r = Mul (d, inner) },
                          else_branch = f () => (float[1, 1, 4, 4] s) { s = Identity (d) }>
            g = local.grow (e, argument, more_scales)
            y = ReduceSum <keepdims = 0> (g)
        }""",
        functions='<domain: "local", opset_import: ["": 17]> grow (a, b, s) => (d)'
        "{ c = Mul (a, b) d = Resize (c, , s) }",
    )
    trainer = trainer_of(model, "y", optim.AdamW(lr=0.1, weight_decay=1))
    assert trainer.trainable == ["scale", "bias", "inner", "argument"]
    before = trainer.weights
    trainer.step({"x": np.float32([[[[1, -2], [3, 4]]]])})
    changed = [name for name, value in trainer.weights.items() if (value != before[name]).any()]
    assert changed == trainer.trainable
    assert trainer_of(model, "y", trainable=["half", "i*"]).trainable == ["half", "inner"]


def test_scales_of_packed_weights_are_left_alone():
    builder = tensmith.Builder()
    x = builder.node(
        "Mul",
        builder.input("x", "float32", [1, 16]),
        builder.initializer(np.ones(16, np.float32), "gain"),
    )
    codes = builder.initializer(np.full((1, 1, 8), 0xAA, np.uint8))  # Each is 10 - 8.
    scales, bias = (builder.initializer(np.float32([0.5]), name) for name in ("scales", "bias"))
    operands, layout = (x, codes, scales, None, None, bias), {"K": 16, "N": 1, "block_size": 16}
    builder.output(
        builder.node("MatMulNBits", *operands, outputs="y", domain="com.microsoft", **layout)
    )
    trainer = trainer_of(builder.finish(), "y")
    assert trainer.trainable == ["gain", "bias"]
    assert [trainer.step({"x": np.ones((1, 16), np.float32)}) for _ in range(2)] == [16.5, -0.5]


def test_frozen_weights_stay_and_have_no_state():
    trainer = trainer_of(trainable="second.*")
    trainer.step(batch_of(1))
    assert_moved(trainer, {"second.w": mlp_gradients(WEIGHTS, batch_of(1))[1]["second.w"]})
    assert not [name for name in trainer.state if "first" in name]


@pytest.mark.parametrize(("producer", "names"), [("pytorch", ["a", "b"]), ("other", ["a"])])
def test_parameters_that_pytorch_stored_once_are_parted(producer, names):
    text = """(float[1] x) => (float[1] y) <float[1] a = {1}>
        { b = Identity (a) p = Mul (x, a) y = Add (p, b) }"""
    trainer = trainer_of(parse(text, producer=producer), "y")
    trainer.step({"x": np.float32([3])})
    moves = {name: 1 - value.item() for name, value in trainer.weights.items()}
    assert moves == dict(zip(names, [3, 1] if len(names) == 2 else [4], strict=True))


def test_loss_function_brings_weights_that_are_trained_and_saved(tmp_path):
    head, temperature = nn.Linear(20, 3), Tensor(np.float32(2))
    temperature.stop_gradient = False
    offsets, calls = np.float32([1, 2, 3]), []

    def scores(outputs, batch):
        return {
            "scores": (head(outputs["hidden"]) + offsets) / temperature,
            "h": outputs["hidden"].detach(),
        }

    def loss(outputs, batch):
        calls.append(batch)
        return nn.cross_entropy(scores(outputs, batch)["scores"], batch["labels"])

    trainer = trainer_of(mlp(opset=11), loss, optim.Adam(lr=0.05))
    assert len(trainer.trainable) == 5
    batch = batch_of(1, size=16)
    batch |= {"labels": batch["labels"] % 3, "unread": object()}
    history = trainer.fit([batch], 40, progress=False)
    assert history[-1] < history[0] / 10
    assert len(calls) == 1
    assert temperature.item() != 2

    hidden = trainer.evaluate(batch, ["hidden"])["hidden"]
    expected = scores({"hidden": Tensor(hidden)}, None)["scores"].numpy()
    trainer.save(tmp_path / "head.onnx", scores)
    onnx.checker.check_model(tmp_path / "head.onnx", full_check=True)
    (actual,) = onnxruntime.InferenceSession(tmp_path / "head.onnx").run(
        ["scores"], {"x": batch["x"]}
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5)

    for parameter in head.parameters():  # What is assigned between steps is taken over.
        parameter.set_value(np.zeros(parameter.shape, np.float32))
    odds = np.exp(offsets / temperature.item())
    assert trainer.step(batch) == pytest.approx(
        -np.log(odds / odds.sum())[batch["labels"]].mean(), rel=1e-5
    )


def test_head_may_give_its_output_a_name_that_the_model_has():
    trainer, x = trainer_of(), {"x": batch_of(1)["x"]}
    trainer.step(batch_of(1))
    saved = trainer.to_model(lambda outputs, batch: {"logits": outputs["logits"] / 2}).serialize()
    onnx.checker.check_model(saved, full_check=True)
    session = onnxruntime.InferenceSession(saved)
    assert session.get_inputs()[0].shape == ["batch", 6]
    expected = trainer.evaluate(x)["logits"] / 2
    np.testing.assert_allclose(session.run(["logits"], x)[0], expected, atol=1e-6)


@pytest.mark.parametrize(("method", "named"), [("sort", "ai.tensmith:Sort"), ("expm1", "Expm1")])
def test_saving_warns_of_an_operator_that_other_runtimes_lack(method, named, tmp_path):
    trainer, x, path = trainer_of(), {"x": batch_of(1)["x"]}, tmp_path / "model.onnx"
    with pytest.warns(UserWarning, match=f"uses {named};"):
        trainer.save(path, lambda outputs, batch: getattr(outputs["logits"], method)())
    expected = getattr(np, method)(trainer.evaluate(x)["logits"])
    np.testing.assert_allclose(Session(path).run(x)["output"], expected, 1e-5, 1e-6)


@pytest.mark.filterwarnings("error")
def test_head_with_a_remainder_of_floats_runs_in_onnx_runtime(tmp_path):
    trainer, x, path = trainer_of(), {"x": batch_of(1)["x"]}, tmp_path / "model.onnx"
    trainer.save(path, lambda outputs, batch: {"logits": outputs["logits"] % 8})
    (found,) = onnxruntime.InferenceSession(path).run(None, x)
    np.testing.assert_allclose(found, trainer.evaluate(x)["logits"] % 8, atol=1e-5)


def test_optional_input_counts_before_the_loss_is_recorded():
    model = parse("(float[1] x, float[1] w) => (float[1] y) <float[1] w = {2}> { y = Mul(x, w) }")
    trainer = trainer_of(model, lambda outputs, batch: (outputs["y"] * len(batch)).sum())
    assert trainer.evaluate({"x": [3.0], "w": [5.0]})["y"] == 15


def test_first_real_batch_decides_the_labels_type():
    def loss(outputs, batch):
        return ((outputs["logits"] - batch["hidden"]) ** 2).mean() * batch.get("factor", 1)

    trainer = trainer_of(loss=loss)
    trainer.set_state({"second.w": np.zeros((20, 5), np.float32)})
    batch = {"x": batch_of(1)["x"], "hidden": np.full((8, 5), 0.5, np.float32)}
    assert not trainer.evaluate(batch, ["logits"])["logits"].any()
    with tensmith.no_grad():
        assert trainer.step(batch) == 0.25
    assert trainer.step(batch) < 0.25


def test_labels_may_change_their_type_and_rank_between_steps():
    steady, varied = (trainer_of(optimizer=optim.Adam(lr=0.1)) for _ in range(2))
    batch = batch_of(1)
    for labels in batch["labels"].astype(np.int32), batch["labels"], batch["labels"][:, None]:
        assert varied.step(batch | {"labels": labels}) == pytest.approx(steady.step(batch))
    assert varied.loss(batch) == pytest.approx(steady.loss(batch))


def test_first_batch_is_read_as_a_session_reads_inputs():
    batch = batch_of(1)
    with pytest.raises(tensmith.InputError, match='"labels" cannot be read as an array'):
        trainer_of().step(batch | {"labels": [[0, 1], [2]]})
    labels = type("Exporter", (), {"__dlpack__": batch["labels"].__dlpack__})()
    assert trainer_of().step(batch | {"labels": labels}) == trainer_of().step(batch)


# ---- Batch normalisation and dropout ----

NORMALIZING = """(float[n, 2] x) => (float[n, 2] y, float loss)
    <float[2] scale = {1, 2}, float[2] bias = {0, 1},
     float[2] mean = {1, 1}, float[2] variance = {4, 4}>
    { %s c = Mul (y, x) loss = ReduceSum <keepdims = 0> (c) }"""
PLAIN = "y = BatchNormalization <momentum = 0.75> (x, scale, bias, mean, variance)"
TRAINING = PLAIN.replace("y =", "y, m, v =").replace("<", "<training_mode = 1, ")
CALL = "y = local.Outer <trains = %d> (x, scale, bias, mean, variance)"
FUNCTIONS = """
    <domain: "local", opset_import: ["local": 1]> Outer <trains> (x, s, b, m, v) => (c) {
        c = local.Inner <mode: int = @trains> (x, s, b, m, v) }
    <domain: "local", opset_import: ["": 15]>
    Inner <mode, share: float = 0.75> (x, s, b, m, v) => (y) {
        c = BatchNormalization <training_mode: int = @mode, momentum: float = @share>
            (x, s, b, m, v)
        y = Identity (c) }
    <domain: "local", opset_import: ["": 11]> Drop (x) => (y) { y = Dropout <ratio = 0.25> (x) }"""
BRANCHES = """always = Constant <value = bool {1}> () y = If (always) <
    then_branch = first () => (float[] r) { %s },
    else_branch = second () => (float[] r) { r = Neg (%s) }>"""
DROP = "r = Dropout (p, quarter)"
ROWS = np.float32([[1, 2], [3, -4], [8, 0.5]])


@pytest.mark.parametrize(
    ("node", "opset", "mode", "trains"),
    [
        (PLAIN, 15, "as written", False),
        (PLAIN, 9, "training", True),
        (PLAIN.replace("y =", "y, m, v, sm, sv ="), 9, "as written", True),
        (TRAINING, 15, "as written", True),
        (TRAINING, 15, "inference", False),
        (CALL % 0, 15, "training", True),
        (CALL % 1, 17, "as written", True),
        (CALL % 1, 15, "inference", False),
        (BRANCHES % (TRAINING.replace("y,", "r,"), "x"), 15, "inference", False),
    ],
)
def test_batch_norm_follows_its_mode_and_is_saved_for_inference(node, opset, mode, trains):
    model = parse(NORMALIZING % node, opset, functions=FUNCTIONS * ("local" in node))
    trainer = trainer_of(model, "loss", batch_norm=mode)
    mean, variance = (ROWS.mean(0), ROWS.var(0)) if trains else (1, 4)
    standard = (ROWS - mean) / np.sqrt(variance + 1e-5)
    assert trainer.step({"x": ROWS}) == pytest.approx(((standard * [1, 2] + [0, 1]) * ROWS).sum())
    weights = trainer.weights
    np.testing.assert_allclose(weights["scale"], [1, 2] - (standard * ROWS).sum(0), rtol=1e-5)
    np.testing.assert_allclose(weights["mean"], 0.75 + 0.25 * mean, rtol=1e-6)
    np.testing.assert_allclose(weights["variance"], 3 + 0.25 * variance, rtol=1e-6)

    standard = (ROWS - weights["mean"]) / np.sqrt(weights["variance"] + 1e-5)
    saved = trainer.to_model().serialize()
    onnx.checker.check_model(saved, full_check=True)
    elsewhere = onnxruntime.InferenceSession(saved).run(["y"], {"x": ROWS})[0]
    for y in trainer.evaluate({"x": ROWS})["y"], elsewhere:
        np.testing.assert_allclose(y, standard * weights["scale"] + weights["bias"], rtol=1e-5)


def test_statistic_that_cannot_be_updated_in_a_body_is_refused():
    model = parse(NORMALIZING % (BRANCHES % (TRAINING.replace("y,", "r,"), "x")))
    with pytest.raises(tensmith.UnsupportedError, match='inside If node "y"'):
        trainer_of(model, "loss")


def test_weights_in_bodies_are_trained_saved_and_resumed(tmp_path):
    model = parse("""(float[2] x, bool c) => (float[2] y) { y = If (c) <
        then_branch = first () => (float[2] r) <float[2] w = {1, 2}, float[2] b = {0, 0}> {
            p = Mul (x, w) r = Add (p, b) },
        else_branch = second () => (float[2] w) <float[2] w = {3, 4}> {}> }""")
    trainer = trainer_of(model, lambda outputs, batch: outputs["y"].sum())
    batches = [{"x": np.float32([5, 6]), "c": np.array(c)} for c in (True, False)]
    assert trainer.fit(batches, progress=False).losses == [17, 7]
    weights = {name: x.tolist() for name, x in trainer.weights.items()}
    assert weights == {"w_1": [-4, -4], "b": [-1, -1], "w_2": [2, 3]}
    saved = trainer.to_model().serialize()
    onnx.checker.check_model(saved, full_check=True)
    elsewhere = onnxruntime.InferenceSession(saved)
    assert [elsewhere.run(None, x)[0].tolist() for x in batches] == [[-21, -25], [2, 3]]
    trainer.save_checkpoint(tmp_path / "state")
    trainer_of(saved, lambda outputs, batch: outputs["y"].sum()).load_checkpoint(tmp_path / "state")


def test_statistics_are_parted_from_parameters_and_shared_between_calls():
    first = "a = BatchNormalization <momentum = 0.5> (x, scale, bias, mean, scale)"
    second = "y = BatchNormalization <momentum = 0.5> (a, scale, bias, mean, variance)"
    model = parse(NORMALIZING % f"{first} {second}")
    trainer = trainer_of(model, "loss", optim.SGD(lr=0), batch_norm="training")
    trainer.step({"x": ROWS})
    weights = trainer.weights
    assert weights["scale"].tolist() == [1, 2]
    np.testing.assert_allclose(weights["a_running_variance"], np.add([1, 2], ROWS.var(0)) / 2)
    np.testing.assert_allclose(weights["mean"], ((1 + ROWS.mean(0)) / 2 + [0, 1]) / 2, rtol=1e-6)


@pytest.mark.parametrize(
    ("node", "opset", "mode", "ratio"),
    [
        ("Dropout <ratio = 0.25> (p)", 9, "training", 0.25),
        ("Dropout (p, quarter)", 13, "as written", 0),
        ("Dropout (p, quarter)", 13, "training", 0.25),
        ("Dropout (p, quarter, yes)", 13, "as written", 0.25),
        ("Dropout (p, quarter, yes)", 13, "inference", 0),
        ("local.Drop (p)", 13, "training", 0.25),
        (
            BRANCHES[BRANCHES.index("If") :].replace("always", "yes") % (DROP, "p"),
            13,
            "training",
            0.25,
        ),
    ],
)
def test_dropout_draws_afresh_and_its_gradient_has_the_same_mask(node, opset, mode, ratio):
    text = f"""(float[n] x) => (float[n] y)
        <float[1] w = {{1}}, float quarter = {{0.25}}, bool yes = {{1}}>
        {{ p = Mul (x, w) y = {node} loss = ReduceSum (y) }}"""
    model = parse(text, opset, functions=FUNCTIONS * ("local" in node))
    trainer = trainer_of(model, "loss", optim.SGD(lr=0), dropout=mode, gradients=["x"])
    batch = {"x": np.ones(4000, np.float32)}
    first, second = (trainer.run(batch, ["y", "x@gradient"])[1] for _ in range(2))
    assert (first["y"] == 0).mean() == pytest.approx(ratio, abs=0.03)
    assert first["y"].max() == pytest.approx(1 / (1 - ratio))
    np.testing.assert_array_equal(first["x@gradient"], first["y"])
    assert (first["y"] != second["y"]).any() == bool(ratio)
    for outputs in trainer.evaluate(batch), Session(trainer.to_model()).run(batch):
        np.testing.assert_array_equal(outputs["y"], batch["x"])


# ---- Failures ----


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"clip_norm": 1},
        {"accumulation_steps": 2},
        {"loss_scale": "dynamic"},
        {"engine": "reference"},
    ],
    ids=lambda options: "-".join(options),
)
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (
            {"x": np.float32([[np.nan, 1], [2, 3]])},
            tensmith.NotFiniteError,
            "the loss is not finite",
        ),
        ({"root": np.float32([0, 1])}, tensmith.NotFiniteError, 'gradient of "bias" is not finite'),
        ({"labels": [0, 2]}, tensmith.InputError, "2 is out of range"),
        ({"labels": [0, -1]}, tensmith.InputError, "out of range"),
        ({"labels": [0]}, tensmith.InputError, "target"),
    ],
    ids=["loss", "gradient", "high_label", "negative_label", "few_labels"],
)
def test_failed_step_changes_nothing(options, change, error, message):
    def loss(outputs, batch):
        root = (abs(outputs["bias"]) * batch["root"]).sqrt().sum()
        return nn.cross_entropy(outputs["y"], batch["labels"]) + root

    trainer = trainer_of(parse(NORMALIZING % TRAINING), loss, optim.Adam(), **options)
    trainer.set_state({"bias": [1.0, 1]})
    good = {"x": ROWS[:2], "labels": [0, 1], "root": np.float32([1, 1])}
    for _ in range(2):
        trainer.step(good)
        before = snapshot(trainer)
        with pytest.raises(error, match=message):
            trainer.step(good | change)
        assert snapshot(trainer) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"trainable": ["third.*"]},
            r'"third.\*", which matches no weight .* "first.w", "first.b"',
        ),
        ({"trainable": []}, "one or more"),
        ({"loss": "hidden", "trainable": ["second.w"]}, "no gradient of the loss reaches it"),
        ({"loss": "logits"}, r"the loss is float32\[.*5\], but it must be a float scalar"),
        ({"loss": lambda outputs, batch: outputs["logits"]}, "must be a float scalar"),
        ({"loss": lambda outputs, batch: 1.0}, "must give a Tensor, not float"),
        (
            {"loss": lambda outputs, batch: outputs["score"]},
            r"no tensor 'score'; its outputs are \['logits'\]",
        ),
        ({"loss": lambda outputs, batch: batch["x"].sum()}, "nothing to train"),
        ({"loss": "cost"}, 'no such tensor; its outputs are "logits"'),
        (
            {"optimizer": optim.SGD([{"params": "first.*"}, {"params": "*.w"}])},
            "already in another",
        ),
        ({"optimizer": "adam"}, "give one such as"),
        ({"clip_norm": 0}, "must be above 0"),
        ({"loss_scale": 1e30}, "loss_scale is 1e"),
        ({"batch_norm": True}, "batch_norm is True"),
        ({"gradients": ["nothing"]}, "no such tensor"),
    ],
)
def test_mistake_shows_before_any_batch(options, message):
    with pytest.raises(tensmith.Error, match=message):
        trainer_of(**options)


@pytest.mark.parametrize("shape", ["n, t", "3, 4"])
def test_labels_of_the_right_size_and_the_wrong_shape_are_refused(shape):
    text = f"""(float[{shape}, 2] x) => (float[{shape}, 2] logits) <float[2] w = {{0, 0}}>
        {{ logits = Add (x, w) }}"""
    trainer, labels = trainer_of(parse(text)), np.zeros((3, 4), np.int64)
    batch = {"x": np.zeros((3, 4, 2), np.float32), "labels": labels}
    with pytest.raises(tensmith.InputError, match="label shape"):
        trainer.step(batch | {"labels": labels.T})
    assert trainer.step(batch) == pytest.approx(np.log(2))


def test_mistake_that_depends_on_the_batch_shows_at_the_first_step():
    per_sample = trainer_of(loss=lambda outputs, batch: outputs["logits"].sum(1))
    with pytest.raises(tensmith.ArgumentError, match=r"the loss is float32\[8\]"):
        per_sample.step(batch_of(1))
    trainer = trainer_of()
    with pytest.raises(
        tensmith.InputError, match=r"the batch has no 'labels'; it has \['x', 'y'\]"
    ):
        trainer.step({"x": batch_of(1)["x"], "y": 1})
    with pytest.raises(tensmith.InputError, match="must map names to arrays"):
        trainer.step(tuple(batch_of(1).values()))
    assert trainer.step(batch_of(1)) > 0
    for call in trainer.step, trainer.loss:
        with pytest.raises(tensmith.InputError, match="the batch has no 'labels'"):
            call({"x": batch_of(1)["x"]})


# ---- fit ----


def test_fit_shows_its_progress_and_gives_a_history_that_plots(capsys, tmp_path):
    trainer = trainer_of(optimizer=optim.Adam(lr=0.03))
    batches = (batch_of(seed, size=8 + seed) for seed in range(4))
    history = trainer.fit(batches, epochs=5, validation=[batch_of(0)])
    assert history.epoch_ends == [4, 8, 12, 16, 20]
    assert history.epoch_losses[-1] == pytest.approx(np.mean(history.losses[16:]))
    assert history.epoch_losses[-1] < history.epoch_losses[0] / 2
    assert history.validation_losses[-1] == trainer.loss(batch_of(0))
    shown = capsys.readouterr()
    assert not shown.out
    assert all(
        part in shown.err for part in ("epoch 5/5", "20/20", f"loss {np.mean(history.losses):.4f}")
    )
    axes = history.plot(tmp_path / "loss.svg")
    assert list(axes.lines[0].get_ydata()) == history.losses
    assert "validation" in (tmp_path / "loss.svg").read_text()
    with pytest.raises(tensmith.ArgumentError, match="epoch 1 has no batches"):
        trainer.fit(batches, progress=False)


def test_digits_example_reaches_97_percent(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "train_digits.py"))
    example["main"]([str(tmp_path / "digits.onnx")])
    *_, images, labels = example["load_data"]()
    (logits,) = onnxruntime.InferenceSession(tmp_path / "digits.onnx").run(None, {"images": images})
    assert (logits.argmax(1) == labels).mean() >= 0.97
