"""The ranks of an MPI job: the collectives that the library asks for, and the meetings at which the
ranks check that they are all making the same call, so that a mistake is an error and not a hang."""

import atexit
import itertools
import os
import sys
import threading
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tensmith import errors
from tensmith.errors import ArgumentError, RankError, UnsupportedError
from tensmith.model import Model

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm, Request

_Item = TypeVar("_Item")

_ENDED, _MORE_BATCHES, _NO_MORE_BATCHES = "has ended", "has more batches", "has no more batches"
_FAILED = 0  # Stands for a call, in a meeting.
_LARGEST_MESSAGE = 2**30
_PATIENCE_SECONDS = 0.05  # Before a rank that waits for the others gives up its core.
_GRACE_SECONDS = 5.0  # For the others to end too, before a rank that has crashed aborts the job.

_joined: list["Ranks"] = []


def join(comm: "Intracomm | None") -> "Ranks | None":
    """The ranks of `comm`, or None if there is only one. All of them must ask."""
    if comm is None:
        return None
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(comm, mpi.Intracomm) or not comm:
        raise ArgumentError(
            f"comm is {comm!r:.200}; it must be an mpi4py intracommunicator, such as MPI.COMM_WORLD"
        )
    if comm.size == 1:
        return None
    for ranks in _joined:
        if ranks.source is comm:
            return ranks
    if not _joined:  # MPI deletes this attribute first, if the program finalizes it itself.
        mpi.COMM_SELF.Set_attr(mpi.Comm.Create_keyval(delete_fn=lambda *_: _leave()), True)
        atexit.register(_leave)
    _joined.append(Ranks(comm))
    return _joined[-1]


def _leave() -> None:
    """In MPI, this rank would wait for the others to end, and they for it to take a step."""
    leaving = [ranks for ranks in _joined if ranks.process == os.getpid()]
    _joined.clear()
    meetings = [(ranks, ranks.say_goodbye()) for ranks in leaving]
    deadline = time.monotonic() + (_GRACE_SECONDS if hasattr(sys, "last_value") else np.inf)
    for ranks, meeting in meetings:
        if meeting and not _wait_quietly(meeting, deadline):
            ranks.abort()


def _wait_quietly(request: "Request", deadline: float = np.inf) -> bool:
    """MPI's own wait spins, which would take a core from the ranks that it is waiting for."""
    start = time.monotonic()
    while not request.Test():
        if (now := time.monotonic()) > deadline:
            return False
        if now - start < _PATIENCE_SECONDS:
            os.sched_yield()
        else:
            time.sleep(0.001)
    return True


def _own_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


class Ranks:
    """A private copy of a communicator. All the Trainers that were given that one share it."""

    def __init__(self, comm: "Intracomm") -> None:
        from mpi4py import MPI

        self._mpi, self.source, self.process = MPI, comm, os.getpid()
        self._check_caller()
        self._comm = comm.Dup()
        self.rank, self.count = comm.rank, comm.size
        host, cores = self._comm.Split_type(MPI.COMM_TYPE_SHARED), _own_cores()
        self.on_cores = sum(bool(cores & theirs) for theirs in host.allgather(cores))
        host.Free()
        self._lock = threading.RLock()
        self._call: str | None = None  # That is in progress; "" once the others know of it.
        self._calls = np.zeros(self.count, np.int64)
        self._requests: list[tuple[Request, NDArray[Any]]] = []
        self._ended: int | None = None  # A rank that will come to no more meetings.
        self._is_cut_off = False  # A collective was left unfinished.

    def _check_caller(self) -> None:
        if os.getpid() != self.process:
            raise UnsupportedError("a forked process cannot use its parent's communicator")
        if self._mpi.Is_finalized():
            raise RankError("MPI has been finalized")
        if (
            self._mpi.Query_thread() < self._mpi.THREAD_SERIALIZED
            and not self._mpi.Is_thread_main()
        ):
            raise UnsupportedError(
                "MPI's thread level lets only the thread that initialized it train; set "
                'mpi4py.rc.thread_level to "serialized" or "multiple"'
            )

    # ---- Meetings ----

    @contextmanager
    def together(self, call: str) -> Iterator[None]:
        """A block that all ranks run. They meet before its first collective, or else at its end.

        An exception from before then is raised on all of them, as it is if their `call`s differ.
        """
        self._check_caller()
        with self._lock:
            outer, self._call = self._call, call
            try:
                yield
                self._meet()
            except BaseException as error:
                self._meet(error)
                outer = outer and ""  # The others know, so a block around this need not tell them.
                raise
            finally:
                self._call = outer

    @property
    def have_met(self) -> bool:
        """Whether it is too late for this rank alone to try the present call again."""
        return self._call == ""

    def in_step(self, epoch: Iterable[_Item]) -> Iterator[_Item]:
        """The epoch's batches, which must run out at the same time on all ranks."""
        batches = itertools.chain(epoch)  # It puts off iter(), which may fail too.
        while True:
            with self.together(_MORE_BATCHES):
                try:
                    batch = next(batches)
                except StopIteration:
                    self._call = _NO_MORE_BATCHES
                    return
            yield batch

    def _announce(self, code: int) -> "Request":
        self._calls[self.rank] = code
        return self._comm.Iallgather(self._mpi.IN_PLACE, self._calls)

    def _meet(self, failure: BaseException | None = None) -> None:
        if not (call := self._call):
            return
        self._call = ""
        if (fault := self._compare(call, failure)) and not failure:
            raise fault

    def _compare(self, call: str, failure: BaseException | None) -> errors.Error | None:
        if self._is_cut_off:
            return RankError("a collective was interrupted, so the job cannot go on")
        if self._ended is None:
            with self._collective():
                _wait_quietly(self._announce(_FAILED if failure else _code(call)))
                codes = self._calls.tolist()
            if not failure and codes == [_code(call)] * self.count:
                return None
            if _code(_ENDED) not in codes:
                return _explain(self.gather(_portable(failure, self.rank) if failure else call))
            self._ended = codes.index(_code(_ENDED))
        return RankError(f"rank {self._ended} {_ENDED}, but rank {self.rank} {call}")

    def say_goodbye(self) -> "Request | None":
        if self._is_cut_off:
            self.abort()
        return self._announce(_code(_ENDED)) if self._ended is None else None

    def abort(self) -> None:
        sys.stdout.flush()
        self._comm.Abort(1)

    @contextmanager
    def _collective(self) -> Iterator[None]:
        self._meet()
        try:
            yield
        except BaseException:
            self._is_cut_off = True
            raise

    # ---- Collectives, inside together() ----

    def gather(self, value: _Item) -> list[_Item]:
        with self._collective():
            return self._comm.allgather(value)

    def from_first(self, value: _Item) -> _Item:
        with self._collective():
            return self._comm.bcast(value)  # type: ignore[no-any-return]

    def broadcast(self, array: NDArray[Any], root: int = 0) -> None:
        data = array.reshape(-1).view(np.uint8)
        with self._collective():
            for start in range(0, len(data), _LARGEST_MESSAGE):
                part = data[start : start + _LARGEST_MESSAGE]
                self._requests.append((self._comm.Ibcast(part, root), part))
        self.finish()

    def with_first_weights(self, model: Model) -> Model:
        """`model` with rank 0's float initializers. The library would only send those it trains.

        If the ranks' are not even of the same names and shapes, it is left for that to report.
        """
        stored = model.initializers
        own = {name: _digest(stored[name]) for name in stored.floats}
        first = self.from_first(own)
        if not all(self.gather({x: own[x][0] for x in own} == {x: first[x][0] for x in first})):
            return model
        differing = set[str]().union(*self.gather([x for x in own if own[x] != first[x]]))
        values = {name: stored[name] for name in sorted(differing)}
        for value in values.values():
            self.broadcast(value)
        return model.with_initializers(values) if values and self.rank else model

    def start_sum(self, array: NDArray[Any]) -> None:
        with self._collective():
            self._requests.append((self._comm.Iallreduce(self._mpi.IN_PLACE, array), array))

    def advance(self) -> None:
        """MPI moves data only while it is being called."""
        with self._collective():
            while self._requests and self._requests[0][0].Test():
                del self._requests[0]

    def finish(self) -> None:
        """Polling lets a rank on the same core run. Each poll needs the GIL, though."""
        with self._collective():
            requests = [request for request, _ in self._requests]
            while threading.active_count() == 1 and not self._mpi.Request.Testall(requests):
                os.sched_yield()
            self._mpi.Request.Waitall(requests)
            self._requests.clear()


def _digest(array: NDArray[Any]) -> tuple[object, int]:
    return (array.dtype.name, array.shape), zlib.crc32(array.reshape(-1).view(np.uint8).data)


def _code(call: str) -> int:
    return 1 + zlib.crc32(call.encode())


def _portable(failure: BaseException, rank: int) -> errors.Error:
    """What the other ranks raise. Only our own exceptions are sure to survive pickling."""
    kind = type(failure)
    ours = next((x for x in kind.__mro__ if x.__module__ == errors.__name__), None)
    if ours and issubclass(ours, errors.Error):
        return ours(f"rank {rank}: {failure}")
    return RankError(f"rank {rank} raised {kind.__name__}: {failure}")


def _explain(reports: list[str | errors.Error]) -> errors.Error:
    for report in reports:
        if isinstance(report, errors.Error):
            return report
    other = next(rank for rank, call in enumerate(reports) if call != reports[0])
    clash = f"rank 0 {reports[0]}, but rank {other} {reports[other]}"
    if {reports[0], reports[other]} == {_MORE_BATCHES, _NO_MORE_BATCHES}:
        return ArgumentError(f"{clash}; fit() needs the same number of batches on every rank")
    return RankError(f"{clash}; all ranks must make the same calls, in the same order")
