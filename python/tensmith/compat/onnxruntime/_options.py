"""The options of a session and of a run. Those that tune ONNX Runtime's own workings do nothing."""

import contextlib
import enum
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from tensmith.session import Session

_CANCEL_INTERVAL_SECONDS = 0.01


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, eq=False)
class _Options:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def _add_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def _get_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"{type(self).__name__} has no configuration with the key {key!r}")
        return self._entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions(_Options):
    """Only `intra_op_num_threads` has an effect; 0 leaves the choice to tensmith."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    add_session_config_entry = _Options._add_entry
    get_session_config_entry = _Options._get_entry

    def add_free_dimension_override_by_name(self, name: str, extent: int) -> None:
        """Every plan is made for known shapes already."""

    add_free_dimension_override_by_denotation = add_free_dimension_override_by_name


@dataclass(slots=True, eq=False)
class RunOptions(_Options):
    """Setting `terminate` stops the runs that are given these options, until it is unset."""

    only_execute_path_to_fetches: bool = False
    _terminate: bool = field(default=False, init=False, repr=False)
    _running: list[Session] = field(default_factory=list, init=False, repr=False)

    add_run_config_entry = _Options._add_entry
    get_run_config_entry = _Options._get_entry

    @property
    def terminate(self) -> bool:
        return self._terminate

    @terminate.setter
    def terminate(self, terminate: bool) -> None:
        self._terminate = bool(terminate)
        if terminate and self._running:
            threading.Thread(target=self._cancel_runs, daemon=True).start()

    def _cancel_runs(self) -> None:
        """Cancelling misses a run that is about to begin, so it is repeated until none is left."""
        while self._terminate and (sessions := set(self._running)):
            for session in sessions:
                session.cancel()
            time.sleep(_CANCEL_INTERVAL_SECONDS)

    @contextlib.contextmanager
    def _watch(self, session: Session) -> Iterator[None]:
        self._running.append(session)
        try:
            yield
        finally:
            self._running.remove(session)
