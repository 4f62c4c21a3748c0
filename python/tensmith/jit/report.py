"""What tensmith.explain() gives."""

import linecache
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from tensmith import _core
from tensmith.errors import Error
from tensmith.jit import as_function, decorate, is_available
from tensmith.jit.cache import Cache
from tensmith.jit.exits import Exit, Observer, State, Then
from tensmith.jit.policy import Settings
from tensmith.jit.routine import Location
from tensmith.jit.trace import Decline


@dataclass(frozen=True)
class Cause:
    """Why, and where, a graph ended or the original code ran."""

    file: str
    line: int
    function: str
    reason: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}, in {self.function}: {self.reason}"


@dataclass(frozen=True)
class Graph:
    """Array operations that run as one plan. The file and line are where its translation starts."""

    file: str
    line: int
    function: str
    operations: int
    inputs: list[str]
    nodes: list[str]
    kernels: list[dict[str, Any]]  # As Session.profile() gives them.
    guards: list[str]

    def __str__(self) -> str:
        kernels = [_describe_kernel(kernel) for kernel in self.kernels]
        parts = {
            "inputs": self.inputs,
            "nodes": self.nodes,
            "kernels": kernels,
            "guards": self.guards,
        }
        lines = [f"{self.file}:{self.line}, in {self.function}"]
        for title, items in parts.items():
            lines += [f"  {title}", *(f"    {item}" for item in items)] if items else []
        return "\n".join(lines)


def _describe_kernel(kernel: Mapping[str, Any]) -> str:
    result = f"{kernel.get('dtype', '')}{kernel.get('shape', '')}"
    return f"{kernel['kind']} {result}: {', '.join(kernel.get('operations', ()))}".rstrip(": ")


@dataclass(repr=False)
class Report:
    """One call. What ran many times, as in a loop, is listed once."""

    result: Any = None
    graphs: list[Graph] = field(default_factory=list)
    breaks: list[Cause] = field(default_factory=list)
    fallbacks: list[Cause] = field(default_factory=list)
    notes: list[Cause] = field(default_factory=list)  # What later calls will do differently.

    def _lines(self) -> Iterator[str]:
        counts = {
            "graph": len(self.graphs),
            "break": len(self.breaks),
            "fallback": len(self.fallbacks),
        }
        yield ", ".join(f"{n} {name}{'s' * (n != 1)}" for name, n in counts.items())
        for number, graph in enumerate(self.graphs, 1):
            yield f"\nGraph {number}: {graph}"
        causes = {"Break": self.breaks, "Fallback": self.fallbacks, "Note": self.notes}
        for title, items in causes.items():
            for cause in items:
                yield f"\n{title}: {cause}"
                if source := linecache.getline(cause.file, cause.line).strip():
                    yield f"    {source}"

    def __repr__(self) -> str:
        return "\n".join(self._lines())


def _add(causes: list[Cause], location: Location, reason: str) -> None:
    if (cause := Cause(*location, reason)) not in causes:
        causes.append(cause)


class _Reporter(Observer):
    def __init__(self, report: Report) -> None:
        self._report = report

    def ran(self, exit: Exit) -> None:
        if exit.location:
            is_fallback = exit.is_fallback or exit.then is Then.DECLINE
            causes = self._report.fallbacks if is_fallback else self._report.breaks
            _add(causes, exit.location, exit.reason)

    def translated(self, exit: Exit, function: FunctionType, state: State) -> None:
        if (segment := exit.segment) is None or not segment.operations:
            return
        own = map(exit.records.describe, exit.records.guards())
        guards = [*(guard for guard in own if not guard.endswith("__) is dict")), *segment.guards]
        try:
            kernels = segment.kernels(*exit.inputs(function, state))
        except (Decline, Error):
            kernels = []  # It cannot run on these values, and the fallback will say so.
        graph = Graph(
            *exit.start, segment.operations, segment.inputs, segment.graph(), kernels, guards
        )
        self._report.graphs.append(graph)

    def fell_back(self, location: Location, reason: str) -> None:
        _add(self._report.fallbacks, location, reason)

    def gave_up(self, location: Location) -> None:
        reason = "the breaks cost more than the graphs save, so similar calls run the original code"
        _add(self._report.notes, location, reason)


def _device_of(function: Callable[..., Any]) -> str:
    """As it was decorated: a function, a method, or a Layer's forward()."""
    inner = getattr(function, "forward", function)
    inner = getattr(inner, "__func__", inner)
    cache = getattr(inner._locate, "__self__", None) if isinstance(inner, _core.Jitted) else None
    return cache.settings().device if isinstance(cache, Cache) else "cpu"


def explain(
    function: Callable[..., Any], arguments: Sequence[object], keywords: Mapping[str, object]
) -> Report:
    report = Report()
    if is_available():
        settings = Settings(device=_device_of(function))
        function = decorate(as_function(function), Cache(lambda: settings, _Reporter(report)))
    else:
        report.fallbacks.append(Cause("<unknown>", 0, repr(function), "this Python is not known"))
    report.result = function(*arguments, **keywords)
    return report
