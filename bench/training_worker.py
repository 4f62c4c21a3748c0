"""One engine's side of training.py. The other may not be installed, so it is not imported."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bench import memory, timing, worker

# Given a batch, makes the call that takes a step on it and gives the loss.
Stepper = Callable[[dict[str, np.ndarray]], Callable[[], float]]


def _open_tensmith(job: dict[str, Any]) -> Stepper:
    import tensmith

    trainer = tensmith.Trainer(
        job["file"],
        loss=lambda outputs, batch: tensmith.nn.cross_entropy(outputs["logits"], batch["labels"]),
        optimizer=tensmith.optim.AdamW(lr=job["learning_rate"]),
        threads=job["threads"],
    )
    return lambda batch: partial(trainer.step, batch)


def _open_torch(job: dict[str, Any]) -> Stepper:
    from bench import training_torch

    return training_torch.open_trainer(job["model"], job["learning_rate"], job["threads"])


def _start(job: worker.Job) -> worker.Requests:
    stepper = {"tensmith": _open_tensmith, "PyTorch": _open_torch}[job["engine"]](job)
    steps = [stepper(dict(np.load(path))) for path in job["batches"]]
    taken = 0

    def step() -> float:
        """Batches change, or the loss would vanish and the gradients become subnormal."""
        nonlocal taken
        taken += 1
        return steps[(taken - 1) % len(steps)]()

    return {
        "losses": lambda: [step() for _ in steps],
        "time": partial(timing.take_turn, step),
        "memory": memory.peak_bytes,
    }


if __name__ == "__main__":
    worker.serve(_start)
