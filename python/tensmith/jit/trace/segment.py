"""Segment: recorded calls, and the variants of them that have been made for particular inputs."""

from collections.abc import Hashable, Sequence
from typing import Any, Final

import numpy as np

from tensmith import _core, random
from tensmith._lock import Lock
from tensmith.errors import Error, InputError
from tensmith.jit.trace import evaluation, inputs, stages, taping, variant
from tensmith.jit.trace.assembly import Assembly, feed_value
from tensmith.jit.trace.listing import Listing
from tensmith.jit.trace.program import Program, proxies_read
from tensmith.jit.trace.state import Decline, Mismatch, State
from tensmith.model import Model
from tensmith.session import Session

_MOST_KEYS: Final = 1024
_MOST_VARIANTS_OF_A_KEY: Final = 16
_MOST_SESSIONS: Final = 8
# A variant takes about a millisecond to make. After this many, small inputs must come twice.
_FREE_VARIANTS: Final = 16
_FEW_ELEMENTS: Final = 1 << 18

# Where NumPy keeps np.errstate. C asks _tolerates_errors() only when its value has changed.
_ERROR_STATE: Final = getattr(np._core.umath, "_extobj_contextvar", None)  # type: ignore[attr-defined]


def _tolerates_errors() -> bool:
    return set(np.geterr().values()) <= {"ignore", "warn"}


def _has_model(listing: Listing) -> bool:
    return any(node.operator == "model" for node in listing.nodes)


def _open(model: Model, listing: Listing, device: str) -> _core.Session:
    """Each variant has a plan, which is small unless a whole model has been inlined."""
    capacity = None if _has_model(listing) else _MOST_KEYS
    return Session(model, device=device, plan_cache_capacity=capacity)._handle


def evaluate(program: Program, values: Sequence[object], state: State) -> list[object]:
    """The program's outputs for these inputs. `state` must be active."""
    known: evaluation.Values = {}
    read = {*proxies_read(program.steps), *program.outputs}
    for position, (declared, value) in enumerate(zip(program.inputs, values, strict=True)):
        if declared.proxy not in read:
            continue
        if not inputs.fits(value, declared):
            raise Mismatch(f"it is no longer true that {declared}")
        known[declared.proxy] = inputs.bind(value, declared, position)
    evaluation.replay(program.steps, known)
    return [known[proxy] for proxy in program.outputs]


class Segment(_core.Segment):
    """Call it with the trace's inputs. The package's docstring lists the outcomes.

    Attributes:
        operations: How many of the calls compute on arrays or Tensors.
        is_required: As for Trace.
    """

    def __init__(self, program: Program, examples: Sequence[object], device: str) -> None:
        read = {*proxies_read(program.steps), *program.outputs}
        self._program, self._device, self._lock = program, device, Lock()
        self._used = [i for i, declared in enumerate(program.inputs) if declared.proxy in read]
        self._variants: dict[bytes, tuple[_core.Variant, ...]] = {}
        self._engines: dict[Hashable, Any] = {}
        self._seen: set[bytes] = set()
        self._made_count = 0
        state = State(is_whole=program.is_whole)
        first, self._listing, _ = self._make(examples, state)
        self.operations, self.is_required = state.operations, state.is_required
        is_large = _has_model(self._listing) or state.elements > 8 * _FEW_ELEMENTS
        self._is_weighty = state.is_required or is_large
        super().__init__(
            len(program.inputs),
            tuple(self._used),
            self._variants,
            _ERROR_STATE,
            None if state.is_required else _tolerates_errors,
        )
        self._variants[self.key(*examples)] = (first,)

    def _make(self, values: Sequence[object], state: State) -> tuple[_core.Variant, Listing, Any]:
        with state.activated():
            assembly = Assembly(state, evaluate(self._program, values, state))
            try:
                engine = self._engine_for(assembly) if assembly.outputs else None
            except InputError:  # A check fails at these sizes, whatever the elements are.
                return variant.refusal(state, len(values), NotImplemented), assembly.listing, None
            return variant.assemble(assembly, len(values), engine), assembly.listing, engine

    def _engine_for(self, assembly: Assembly) -> Any:
        taped = taping.differentiable_outputs(assembly)
        key = assembly.listing.key(), taped
        if key not in self._engines:
            try:
                model = assembly.listing.build()
                engine = (
                    stages.taped_program(model, assembly.listing, taped, self._device)
                    if any(taped)
                    else _open(model, assembly.listing, self._device)
                )
            except InputError:
                raise
            except Error as error:
                raise Decline(f"the graph cannot be built: {error}") from error
            if len(self._engines) == _MOST_SESSIONS:
                del self._engines[next(iter(self._engines))]
            self._engines[key] = engine
        return self._engines[key]

    def _is_worth_a_variant(self, key: bytes, values: Sequence[Any]) -> bool:
        size = sum(values[i].size for i in self._used if type(values[i]) is np.ndarray)
        if self._is_weighty or size > _FEW_ELEMENTS:
            return True
        if len(self._variants.get(key, ())) == _MOST_VARIANTS_OF_A_KEY:
            return False
        if len(self._seen) > _MOST_KEYS:
            self._seen.clear()
        is_wanted = self._made_count < _FREE_VARIANTS or key in self._seen
        self._seen.add(key)
        return is_wanted

    def _specialize(self, key: bytes, values: Sequence[object]) -> object:
        """C calls this when it has no variant for the inputs. Gives one, or else the outcome."""
        declared = self._program.inputs
        is_fitting = all(inputs.fits(values[i], declared[i]) for i in self._used)
        with self._lock:
            others = self._variants.get(key, ())
            if is_fitting and not self._is_worth_a_variant(key, values):
                return NotImplemented
            state = State(is_whole=self._program.is_whole)
            try:
                made = self._make(values, state)[0]
            except Decline as decline:
                verdict = None if isinstance(decline, Mismatch) else NotImplemented
                if not state.is_repeatable:
                    return verdict
                made = variant.refusal(state, len(values), verdict)
            self._made_count += is_fitting
            if len(self._variants) == _MOST_KEYS and not others:
                del self._variants[next(iter(self._variants))]
            self._variants[key] = (*others[-_MOST_VARIANTS_OF_A_KEY + 1 :], made)
            return made

    # ---- For explain() ----

    @property
    def inputs(self) -> list[str]:
        """The names of those that are read."""
        return [self._program.inputs[i].name for i in self._used]

    @property
    def guards(self) -> list[str]:
        """What is checked of each input."""
        return [str(self._program.inputs[i]) for i in self._used]

    def graph(self) -> list[str]:
        """A line for each node that the trace's own inputs gave."""
        return self._listing.lines()

    def kernels(self, *values: object) -> list[dict[str, Any]]:
        """The plan's kernels, as Session.profile() lists them. The inputs are not changed."""
        with self._lock:
            _, listing, engine = self._make(values, State(is_whole=self._program.is_whole))
        if engine is None:
            return []
        session = engine if isinstance(engine, _core.Session) else engine.session
        names = (info[0] for info in session.inputs())
        generator = random.get_state()
        feeds = [feed_value(node, values) for node in listing.feeds]
        random.set_state(generator)
        return list(session.profile(dict(zip(names, feeds, strict=True)), 1)["kernels"])

    def mismatch(self, *values: object) -> str | None:
        """Why these inputs give None or NotImplemented, as far as can be told without a run."""
        try:
            with self._lock:
                self._make(values, State(is_whole=self._program.is_whole))
        except Decline as decline:
            return str(decline)
        if self.is_required or _tolerates_errors():
            return None
        return "np.errstate asks for more than a warning"
