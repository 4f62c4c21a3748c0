"""Runs a program for one step: a run of the library's session for each micro-batch."""

import math
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

import tensmith
from tensmith.compat.popart._dataflow import AnchorReturnType
from tensmith.compat.popart._enums import AnchorReturnTypeId, SyntheticDataMode
from tensmith.compat.popart._errors import poplar_runtime_error, require
from tensmith.compat.popart._graph import Value, ancestors
from tensmith.compat.popart._io import IStepIO
from tensmith.compat.popart._program import Program
from tensmith.compat.popart._types import Array


class Anchor(NamedTuple):
    name: str
    kind: AnchorReturnType
    results: Sequence[Value]  # For each replica.
    is_late: bool
    shape: Sequence[int]  # Of its array.


class _Run(NamedTuple):
    outputs: list[str]
    in_place: dict[str, Array]


class Step:
    def __init__(self, program: Program) -> None:
        self._program, graph = program, program.graph
        self._totals: list[Value] = []  # These start each step at zero.
        self.anchors = [self._anchor(name) for name in program.data_flow.anchors()]
        self._aborts = graph.output(x for r in program.replicas for x in r.translation.aborts)
        self._prints = [(title, graph.output([x])[0]) for title, x in program.prints]
        writes = [
            dict(zip(each, graph.output(each.values()), strict=True))
            for each in (program.setup_writes, program.batch_writes, program.iteration_writes)
        ]
        always = [*self._aborts, *(x for _, x in self._prints)]
        always += [x for anchor in self.anchors if not anchor.is_late for x in anchor.results]
        late = [x for anchor in self.anchors if anchor.is_late for x in anchor.results]
        self.needed = ancestors([*always, *late, *(x for each in writes for x in each.values())])

        # Every input of the library's session. A stream that nothing needs keeps its zeros.
        self._feeds = {cell.name: first for cell, first in program.cells.items()}
        for name, homes in program.homes.items():
            self._feeds |= {home.name: program.host[name].copy() for home in homes}
        for streams in program.streams.values():
            self._feeds |= {x.name: np.zeros(x.shape, x.dtype) for x in streams}
        self._streams = {
            name: streams for name, streams in program.streams.items() if streams[0] in self.needed
        }
        self._partial = self._plan(always, writes[1])
        self._final = self._plan([*always, *late], writes[1] | writes[2])
        self._session = tensmith.Session(graph.builder.finish())
        if writes[0]:
            self._run(self._plan([], writes[0]))
            self.to_host()

    def _anchor(self, name: str) -> Anchor:
        program = self._program
        require(
            name in program.tensors[0],
            f"Anchor tensor `{name}' not in Ir Tensors. A gradient exists only in training, and "
            "only for a float tensor that leads to the loss.",
        )
        kind, is_late = program.data_flow.art(name), name in program.late
        values = [tensors[name] for tensors in program.tensors]
        if kind.id() == AnchorReturnTypeId.Sum:
            values = [self._sum(value, is_late) for value in values]
        rounds = kind._rounds(program.data_flow.batchesPerStep(), program.accumulations)
        factors = [factor for factor in (*rounds, program.replica_count) if factor != 1]
        return Anchor(
            name, kind, program.graph.output(values), is_late, (*factors, *values[0].shape)
        )

    def _sum(self, value: Value, is_late: bool) -> Value:
        program, wide = self._program, value.widen()
        self._totals.append(cell := program.zeros_like(wide))
        if is_late:  # It stands for each micro-batch of its iteration.
            program.iteration_writes[cell] = running = cell + wide * program.accumulations
        else:
            program.batch_writes[cell] = running = cell + wide
        return running.to(value.dtype)

    def _plan(self, results: Sequence[Value], writes: Mapping[Value, Value]) -> _Run:
        in_place = {result.name: self._feeds[home.name] for home, result in writes.items()}
        return _Run([*(result.name for result in results), *in_place], in_place)

    def _run(self, run: _Run) -> Mapping[str, Array]:
        return self._session.run(self._feeds, run.outputs, out=run.in_place) if run.outputs else {}

    # ---- The live copy ----

    def write(self, cell: Value, content: Array | float) -> None:
        self._feeds[cell.name][...] = content

    def from_host(self) -> None:
        for name, homes in self._program.homes.items():
            for home in homes:
                self.write(home, self._program.host[name])

    def to_host(self) -> None:
        """Where the replicas differ, the host gets the first one's."""
        for name, homes in self._program.homes.items():
            self._program.host[name] = self._feeds[homes[0].name].copy()

    # ---- A step ----

    @property
    def _moves_data(self) -> bool:
        return self._program.options.syntheticDataMode == SyntheticDataMode.Off

    @property
    def _micro_batches(self) -> int:
        return self._program.data_flow.batchesPerStep() * self._program.accumulations

    def check(self, io: IStepIO, known: Collection[str]) -> None:
        if self._moves_data:
            inputs = {
                name: self._micro_batches * len(streams) * streams[0].size
                for name, streams in self._streams.items()
            }
            io._check_counts(inputs, {a.name: math.prod(a.shape) for a in self.anchors}, known)

    def run(self, io: IStepIO, seed: int) -> None:
        self._session.set_seed(seed)
        for cell in self._totals:
            self.write(cell, 0)
        accumulations = self._program.accumulations
        for done in range(0, self._micro_batches, accumulations):
            for cell in self._program.accumulators:
                self.write(cell, 0)
            numbers = range(done + 1, done + accumulations + 1)
            for number in numbers:
                results = self._micro_batch(
                    io, self._final if number == numbers[-1] else self._partial
                )
                self._deliver(io, results, number, is_late=False)
            for number in numbers:
                self._deliver(io, results, number, is_late=True)

    def _micro_batch(self, io: IStepIO, run: _Run) -> Mapping[str, Array]:
        for name, streams in self._streams.items():
            for stream in streams:
                self._feeds[stream.name] = io._take(name, stream)
        results = self._run(run)
        for title, value in self._prints:
            print(f"{title}: {results[value.name]}", file=sys.stderr)
        if any(results[flag.name] for flag in self._aborts):
            raise poplar_runtime_error("Abort Program: the model's abort operator stopped the step")
        return results

    def _deliver(
        self, io: IStepIO, results: Mapping[str, Array], number: int, *, is_late: bool
    ) -> None:
        for anchor in self.anchors if self._moves_data else ():
            if anchor.is_late == is_late and anchor.kind._returns(number, self._micro_batches):
                for result in anchor.results:
                    io._give(anchor.name, results[result.name])
