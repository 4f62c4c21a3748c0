"""Trains a small convolutional network from scratch on scikit-learn's 8 by 8 digits.

python train_digits.py [digits.onnx] [--plot loss.png]
"""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tensmith
from tensmith import nn, optim

EPOCHS, BATCH = 10, 32


def load_data():
    """The training images and labels, and then a quarter that is held out."""
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    x, held_x, y, held_y = train_test_split(
        images, digits.target, stratify=digits.target, random_state=0
    )
    return x, y, held_x, held_y


def build_network(random):
    """An ordinary inference model, as an exporter would write it, with random weights."""
    builder = tensmith.Builder()

    def weight(name, *shape):
        deviation = np.sqrt(2 / np.prod(shape[1:]))
        return builder.initializer(random.normal(0, deviation, shape).astype(np.float32), name)

    def block(name, x, inputs, outputs):
        x = builder.node("Conv", x, weight(f"{name}.filter", outputs, inputs, 3, 3), pads=[1] * 4)
        starts = {"scale": 1, "bias": 0, "mean": 0, "variance": 1}
        norm = [
            builder.initializer(np.full(outputs, start, np.float32), f"{name}.{role}")
            for role, start in starts.items()
        ]
        return builder.node("Relu", builder.node("BatchNormalization", x, *norm))

    x = builder.input("images", np.float32, ["batch", 1, 8, 8])
    x = block("second", block("first", x, 1, 16), 16, 32)
    x = builder.node("Flatten", builder.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]))
    x = builder.node("Dropout", x, builder.initializer(np.float32(0.25)))
    builder.output(builder.node("Gemm", x, weight("last", 10, 512), transB=1, outputs="logits"))
    return builder.finish()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", nargs="?", help="where to save the trained model")
    parser.add_argument("--plot", help="where to save a plot of the loss")
    options = parser.parse_args(arguments)
    random = np.random.default_rng(0)
    images, labels, held_images, held_labels = load_data()
    steps = len(images) // BATCH

    def shuffled():
        order = random.permutation(len(images))[: steps * BATCH].reshape(steps, BATCH)
        return [{"images": images[rows], "labels": labels[rows]} for rows in order]

    optimizer = optim.AdamW()
    trainer = tensmith.Trainer(
        build_network(random),
        loss=lambda outputs, batch: nn.cross_entropy(outputs["logits"], batch["labels"]),
        optimizer=optimizer,
        scheduler=optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.01, total_steps=EPOCHS * steps),
        batch_norm="training",
        dropout="training",
    )
    history = trainer.fit(
        shuffled, EPOCHS, validation=[{"images": held_images, "labels": held_labels}]
    )

    guesses = trainer.evaluate({"images": held_images})["logits"].argmax(1)
    print(f"{(guesses == held_labels).mean():.1%} of {len(guesses)} held-out digits are right")
    if options.output:
        trainer.save(options.output)
    if options.plot:
        history.plot(options.plot)


if __name__ == "__main__":
    main()
