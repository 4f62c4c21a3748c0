"""Small models to train, and their gradients worked out in NumPy."""

import numpy as np

from tensmith import Builder, nn


def cross_entropy(outputs, batch):
    return nn.cross_entropy(outputs["logits"], batch["labels"])


def mlp_weights(dtype=np.float32, seed=0):
    random = np.random.default_rng(seed)
    shapes = {"first.w": (6, 20), "first.b": (20,), "second.w": (20, 5)}
    return {name: (random.normal(size=shape) / 2).astype(dtype) for name, shape in shapes.items()}


def mlp(dtype=np.float32, opset=21, activation="Tanh", seed=0, dropout=False, with_loss=False):
    builder = Builder(opset)
    for name, value in mlp_weights(dtype, seed).items():
        builder.initializer(value, name)
    x = builder.input("x", dtype, ["batch", 6])
    x = builder.node("Add", builder.node("MatMul", x, "first.w"), "first.b")
    x = builder.node(activation, x, outputs="hidden")
    if dropout:
        x = builder.node("Dropout", x)
    builder.output(builder.node("MatMul", x, "second.w", outputs="logits"))
    if with_loss:
        labels = builder.input("labels", np.int64, ["batch"])
        builder.output(builder.node("SoftmaxCrossEntropyLoss", "logits", labels, outputs="loss"))
    return builder.finish()


def batch_of(seed, size=8, dtype=np.float32):
    x = np.random.default_rng(seed).normal(size=(size, 6))
    return {"x": x.astype(dtype), "labels": x[:, :5].argmax(1)}


def mlp_gradients(weights, batch):
    """The loss, and the gradients of the weights and of "hidden", in float64."""
    w1, b1, w2 = (weights[name].astype(float) for name in ("first.w", "first.b", "second.w"))
    x, hot = batch["x"].astype(float), np.eye(5)[batch["labels"]]
    hidden = np.tanh(x @ w1 + b1)
    odds = np.exp(hidden @ w2)
    probabilities = odds / odds.sum(1, keepdims=True)
    d_logits = (probabilities - hot) / len(x)
    d_hidden = d_logits @ w2.T
    d_sum = d_hidden * (1 - hidden**2)
    gradients = {"first.w": x.T @ d_sum, "first.b": d_sum.sum(0), "second.w": hidden.T @ d_logits}
    return -np.log((probabilities * hot).sum(1)).mean(), {**gradients, "hidden": d_hidden}


def snapshot(trainer):
    return {name: view.tobytes() for name, view in trainer.state.items()}
