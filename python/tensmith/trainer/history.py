"""What Trainer.fit() shows while it runs, and what it gives back."""

import itertools
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from tensmith.errors import UnsupportedError


@dataclass(repr=False)
class History:
    """The course of one fit(). It can be read as the list of its losses.

    Attributes:
        losses: Each batch's, from before its update.
        learning_rates: Each batch's, in the optimizer's first group.
        epoch_ends: How many batches had been run when each epoch ended.
        validation_losses: The mean over the validation batches after each epoch, if there were any.
    """

    losses: list[float] = field(default_factory=list)
    learning_rates: list[float] = field(default_factory=list)
    epoch_ends: list[int] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)

    @property
    def epoch_losses(self) -> list[float]:
        """The mean of each epoch's losses."""
        bounds = itertools.pairwise([0, *self.epoch_ends])
        return [float(np.mean(self.losses[start:end])) for start, end in bounds]

    def plot(self, path: str | os.PathLike[str] | None = None, *, axes: Any = None) -> Any:
        """Draw the losses with matplotlib, and give the Axes. With `path`, save the figure too."""
        try:
            from matplotlib import figure, pyplot
        except ImportError:
            raise UnsupportedError("plotting needs matplotlib: pip install matplotlib") from None
        if axes is None:  # Only a figure that is to be shown needs pyplot's window.
            axes = (figure.Figure if path else pyplot.figure)(layout="constrained").add_subplot()
        axes.plot(range(1, len(self.losses) + 1), self.losses, alpha=0.4, label="batch")
        axes.plot(self.epoch_ends, self.epoch_losses, marker=".", label="mean of the epoch")
        if self.validation_losses:
            axes.plot(self.epoch_ends, self.validation_losses, marker=".", label="validation")
        axes.set(xlabel="batches", ylabel="loss")
        axes.legend()
        if path:
            axes.figure.savefig(path)
        return axes

    def __len__(self) -> int:
        return len(self.losses)

    def __iter__(self) -> Iterator[float]:
        return iter(self.losses)

    def __getitem__(self, index: int) -> float:
        return self.losses[index]

    def __repr__(self) -> str:
        means = self.epoch_losses
        course = f", loss {means[0]:.4g} to {means[-1]:.4g}" if means else ""
        return f"<History of {len(means)} epochs, {len(self)} batches{course}>"


class Report(Protocol):
    def __call__(self, epoch_length: int | None, *, at_once: bool = False) -> None: ...


@contextmanager
def progress_bar(history: History, epochs: int, is_shown: bool) -> Iterator[Report]:
    """Give a function that brings a bar on standard error up to date with `history`."""
    if not is_shown:
        yield lambda epoch_length, at_once=False: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[loss]}"),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task, due = bar.add_task("epoch 1", total=None, loss=""), 0.0

        def report(epoch_length: int | None, *, at_once: bool = False) -> None:
            nonlocal due
            if not at_once and time.monotonic() < due:  # A step may take less time than this would.
                return
            due = time.monotonic() + 0.05
            loss = f"loss {np.mean(history.losses[-20:]):.4f}"
            if history.validation_losses:
                loss += f", validation {history.validation_losses[-1]:.4f}"
            bar.update(
                task,
                description=f"epoch {min(len(history.epoch_ends) + 1, epochs)}/{epochs}",
                total=epoch_length and epoch_length * epochs,
                completed=len(history),
                loss=loss,
            )

        yield report
