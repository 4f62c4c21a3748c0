"""Two ranks of one thread each, beside one process with one thread. Each has a batch of its own.

Both take their turns in one job, which is `mpiexec -n 2 python -m bench.ranks JOB`. JOB is JSON.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import tensmith
from bench import models, timing, training
from bench.settings import BenchmarkError, Settings
from tensmith.cli import display

WORKLOADS = {"ranks-minilm-8x64": "train-minilm-8x64"}
RANKS = 2
STEPS_IN_TURN = 3
TOLERANCE = 1e-4  # Of each loss.


def measure(name: str, settings: Settings) -> dict[str, Any]:
    if not shutil.which("mpiexec"):
        raise BenchmarkError(f"{name} needs MPI: see docs/clusters.md")
    model, make_batch, _ = training.WORKLOADS[WORKLOADS[name]]
    with TemporaryDirectory() as folder:
        batch, figures = Path(folder, "batch.npz"), Path(folder, "figures.json")
        np.savez(batch, allow_pickle=False, **make_batch(np.random.default_rng(0)))
        job = {
            "workload": WORKLOADS[name],
            "file": str(training.export(model, models.torch_python(settings), batch, settings)),
            "rounds": settings.rounds,
            "figures": str(figures),
        }
        command = ["mpiexec", "-n", str(RANKS), sys.executable, "-m", __name__, json.dumps(job)]
        environment = {"HYDRA_IFACE": "lo", "UCX_NET_DEVICES": "lo", **os.environ}
        if subprocess.run(command, cwd=Path(__file__).parent.parent, env=environment).returncode:
            raise BenchmarkError(f"{name}'s job failed; docs/clusters.md says what it needs")
        record: dict[str, Any] = json.loads(figures.read_text())
    if not record["error"] <= TOLERANCE:
        raise BenchmarkError(
            f"the ranks' losses differ from one process's by {record['error']:.1e}"
        )
    seconds = record["round_seconds"]
    return record | {
        "median_seconds": {turn: median(rounds) for turn, rounds in seconds.items()},
        "speed_ratio": RANKS * timing.speed_ratio(seconds["together"], seconds["alone"]),
    }


def show(records: dict[str, dict[str, Any]]) -> None:
    columns = ["Workload", ">One", f">{RANKS} ranks", ">Samples a second", ">Summed", ">Error"]
    rows = [
        [
            name,
            *map(display.duration, record["median_seconds"].values()),
            f"{record['speed_ratio']:.2f}x",
            f"{record['summed_bytes'] / 1e6:.1f} MB",
            f"{record['error']:.0e}",
        ]
        for name, record in records.items()
    ]
    display.table("A step with AdamW, on one thread a rank: median time", columns, rows)


class _Rank:
    """One process of the job. Rank 0 also has the trainer that works alone."""

    def __init__(self, job: dict[str, Any]) -> None:
        from mpi4py import MPI

        class Counting(MPI.Intracomm):
            def Iallreduce(self, source: Any, target: Any) -> MPI.Request:  # noqa: N802
                sizes.append(target.nbytes)
                return super().Iallreduce(source, target)

        sizes = self.sizes = list[int]()
        self.world, self._file = Counting(MPI.COMM_WORLD), job["file"]
        _, self._make_batch, self._learning_rate = training.WORKLOADS[job["workload"]]
        self._random = np.random.default_rng(self.world.rank)
        self.together = self._open(comm=self.world)
        self.alone = self._open() if self.world.rank == 0 else None

    def _open(self, **options: Any) -> tensmith.Trainer:
        return tensmith.Trainer(
            self._file,
            lambda outputs, batch: tensmith.nn.cross_entropy(outputs["logits"], batch["labels"]),
            tensmith.optim.AdamW(lr=self._learning_rate),
            threads=1,
            compile="always",
            **options,
        )

    def _rest(self) -> None:
        """A rank that spun in MPI's own wait would slow the one that is being timed."""
        meeting = self.world.Ibarrier()
        while not meeting.Test():
            time.sleep(0.005)

    def find_error(self) -> float:
        """Of the first steps' losses, beside one process that accumulates all ranks' batches."""
        reference = self._open(accumulation_steps=RANKS) if self.alone else None
        errors = [0.0]
        for _ in range(STEPS_IN_TURN):
            batches = self.world.allgather(self._make_batch(self._random))
            self.sizes.clear()
            loss = self.together.step(batches[self.world.rank])
            if reference:
                errors.append(abs(loss / np.mean([reference.step(x) for x in batches]) - 1))
            self._rest()
        return float(np.max(errors))

    def take_turn(self, trainer: tensmith.Trainer | None) -> float:
        """The first step only warms the caches."""
        batches = [self._make_batch(self._random) for _ in range(1 + STEPS_IN_TURN)]
        ends = [0.0] * len(batches)
        for index, batch in enumerate(batches if trainer else ()):
            trainer.step(batch)
            ends[index] = time.perf_counter()
        self._rest()
        return float(np.median(np.diff(ends)))


def _work(job: dict[str, Any]) -> None:
    rank = _Rank(job)
    record: dict[str, Any] = {"error": rank.find_error(), "summed_bytes": sum(rank.sizes)}
    turns = {name: partial(rank.take_turn, getattr(rank, name)) for name in ("alone", "together")}
    record["round_seconds"] = timing.alternate(turns, job["rounds"])
    if rank.alone:
        Path(job["figures"]).write_text(json.dumps(record))


if __name__ == "__main__":
    _work(json.loads(sys.argv[1]))
