"""Whole models on each device: MiniLM, a small ResNet, and training."""

import numpy as np
import onnxruntime
import pytest

import tensmith
from gpus import assert_near, transfers
from tensmith import Builder, Trainer, optim
from test_minilm import padded_batch
from training_models import (
    batch_of,
    cross_entropy,
    mlp,
    mlp_gradients,
    mlp_weights,
    snapshot,
)


def test_minilm_agrees_with_onnx_runtime_and_never_leaves_the_device(gpu, minilm):
    reference = onnxruntime.InferenceSession(minilm, providers=["CPUExecutionProvider"])
    session = tensmith.Session(minilm, device=gpu)
    for lengths in [9, 5], [9, 3], [9, 9], [20, 7], [9, 2]:
        inputs = padded_batch(lengths)
        assert_near(session.run(inputs)["last_hidden_state"], reference.run(None, inputs)[0], 1e-4)
    assert not transfers(session, inputs)


def test_descent_follows_numpy(gpu):
    trainer = Trainer(mlp(), cross_entropy, optim.SGD(lr=0.1), device=gpu)
    weights = mlp_weights(np.float64)
    for step in range(8):
        batch = batch_of(step, 300 if step == 4 else 8)
        loss, gradients = mlp_gradients(weights, batch)
        assert trainer.step(batch) == pytest.approx(loss, rel=1e-5)
        weights = {name: x - 0.1 * gradients[name] for name, x in weights.items()}
    assert trainer.loss(batch) == pytest.approx(mlp_gradients(weights, batch)[0], rel=1e-5)
    for name, found in trainer.weights.items():
        np.testing.assert_allclose(found, weights[name], atol=1e-5)


def adam(gpu):
    optimizer = optim.AdamW(lr=0.01)
    return Trainer(mlp(), cross_entropy, optimizer, device=gpu, accumulation_steps=2, clip_norm=0.5)


def test_accumulation_clipping_and_a_changed_rate_act_as_on_the_cpu(gpu):
    ours, cpus = trainers = adam(gpu), adam("cpu")
    for step in range(7):
        for trainer in trainers:
            trainer.optimizer.lr = 0.01 / (1 + step)
            if step == 3:
                trainer.set_state({"first.b": np.ones(20)})
        assert ours.step(batch_of(step)) == pytest.approx(cpus.step(batch_of(step)), rel=1e-5)
    for name, expected in cpus.state.items():
        assert_near(ours.state[name], expected, 1e-4, name)


def test_a_checkpoint_resumes_bit_for_bit(gpu, tmp_path):
    whole, resumed = adam(gpu), adam(gpu)
    for step in range(7):
        if step == 3:
            whole.save_checkpoint(tmp_path / "checkpoint")
        whole.step(batch_of(step))
    resumed.step(batch_of(99))
    resumed.load_checkpoint(tmp_path / "checkpoint")
    for step in range(3, 7):
        resumed.step(batch_of(step))
    assert snapshot(resumed) == snapshot(whole)


def test_a_step_that_fails_changes_nothing_on_the_device(gpu):
    ours, untroubled = adam(gpu), adam(gpu)
    for step in range(4):
        batch = batch_of(step)
        with pytest.raises(tensmith.NotFiniteError, match="the loss is not finite"):
            ours.step(batch | {"x": batch["x"] * np.nan})
        with pytest.raises(tensmith.InputError, match="out of range"):
            ours.step(batch | {"labels": batch["labels"] + 5})
        assert ours.step(batch) == untroubled.step(batch)
    assert snapshot(ours) == snapshot(untroubled)


def small_resnet():
    """ResNet-18's stem, one of its blocks that halve the image, and its head."""
    builder, random = Builder(), np.random.default_rng(0)

    def stored(*shape, mean=0):
        return builder.initializer(np.float32(mean + random.normal(size=shape) / 6))

    def layer(x, inputs, outputs, size, stride):
        options = {"strides": [stride] * 2, "pads": [size // 2] * 4}
        x = builder.node("Conv", x, stored(outputs, inputs, size, size), **options)
        numbers = [stored(outputs, mean=mean) for mean in (1, 0, 0, 1)]
        return builder.node("BatchNormalization", x, *numbers)

    x = builder.node("Relu", layer(builder.input("x", np.float32, ["n", 3, 32, 32]), 3, 8, 7, 2))
    x = builder.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    inner = layer(builder.node("Relu", layer(x, 8, 16, 3, 2)), 16, 16, 3, 1)
    x = builder.node("Relu", builder.node("Add", inner, layer(x, 8, 16, 1, 2)))
    x = builder.node("Flatten", builder.node("GlobalAveragePool", x))
    builder.output(builder.node("Gemm", x, stored(5, 16), stored(5), transB=1, outputs="logits"))
    return builder.finish()


def check_steps_as_on_the_cpu(gpu, model, loss, batches, **options):
    ours, cpus = (
        Trainer(model, loss, optim.SGD(lr=0.01, momentum=0.9), device=device, **options)
        for device in (gpu, "cpu")
    )
    for batch in batches:
        assert ours.step(batch) == pytest.approx(cpus.step(batch), rel=1e-4)
    # The velocities are sums of gradients. Some cancel to nothing, as a key's bias does.
    velocities = {name: x for name, x in cpus.state.items() if name.endswith("@velocity")}
    bound = 1e-4 * max(np.abs(x).max() for x in velocities.values())
    for name, expected in velocities.items():
        assert np.abs(ours.state[name] - expected).max() <= bound, name
    assert ours.statistics.host_fallbacks == 0


def test_a_resnet_trains_without_leaving_the_device(gpu):
    images = np.random.default_rng(0).normal(size=(3, 4, 3, 32, 32)).astype(np.float32)
    batches = [{"x": x, "labels": np.arange(4)} for x in images]
    check_steps_as_on_the_cpu(gpu, small_resnet(), cross_entropy, batches, batch_norm="training")


@pytest.mark.sweep
def test_minilm_trains_without_leaving_the_device(gpu, minilm):
    def loss(outputs, batch):
        return tensmith.nn.cross_entropy(outputs["last_hidden_state"][:, 0], batch["labels"])

    batches = [
        padded_batch([9, length]) | {"labels": np.array([3, length])} for length in (4, 6, 9)
    ]
    check_steps_as_on_the_cpu(gpu, minilm, loss, batches)
