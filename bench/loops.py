"""Fused loops, in the cache and out of it, with their outputs allocated beforehand.

Out of the cache the limit is the memory's bandwidth, so they are also compared with memcpy, by the
bytes that each must read and write.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import onnx.parser
import onnxruntime

import tensmith
from bench import timing
from bench.engines import OURS, REFERENCE, Inputs
from bench.settings import BenchmarkError, Settings
from tensmith.cli import display

Array = np.ndarray
Call = Callable[[], object]


def _chain(y: Array, a: Array, b: Array) -> None:
    np.multiply(a, b, out=y)
    y += a
    np.maximum(y, 0, out=y)
    y -= b
    np.abs(y, out=y)
    y *= a
    np.negative(y, out=y)
    y += b


def _softmax(y: Array, a: Array) -> None:
    np.subtract(a, a.max(1, keepdims=True), out=y)
    np.exp(y, out=y)
    y /= y.sum(1, keepdims=True)


def _layer_norm(y: Array, a: Array, scale: Array, bias: Array) -> None:
    np.subtract(a, a.mean(1, keepdims=True), out=y)
    y /= np.sqrt(np.einsum("rc,rc->r", y, y)[:, None] / y.shape[1] + 1e-5)
    y *= scale
    y += bias


class Formula(NamedTuple):
    """A shape is spelt in the letters r and c, for rows and columns."""

    inputs: dict[str, str]
    output: str
    nodes: str
    numpy: Callable[..., object]


FORMULAS = {
    "chain": Formula(
        {"a": "rc", "b": "rc"},
        "rc",
        """t = Mul(a, b)  u = Add(t, a)  v = Relu(u)  w = Sub(v, b)
        p = Abs(w)  q = Mul(p, a)  s = Neg(q)  y = Add(s, b)""",
        _chain,
    ),
    "softmax": Formula({"a": "rc"}, "rc", "y = Softmax(a)", _softmax),
    "layer-norm": Formula(
        {"a": "rc", "scale": "c", "bias": "c"},
        "rc",
        "y = LayerNormalization(a, scale, bias)",
        _layer_norm,
    ),
    "column-sum": Formula(
        {"a": "rc"},
        "c",
        "axes = Constant<value_ints = [0]>()  y = ReduceSum<keepdims = 0>(a, axes)",
        lambda y, a: a.sum(0, out=y),
    ),
    "transposed-add": Formula(
        {"a": "cr", "b": "rc"},
        "rc",
        "t = Transpose(a)  y = Add(t, b)",
        lambda y, a, b: np.add(a.T, b, out=y),
    ),
}
SIZES = {"cached": {"r": 128, "c": 768}, "uncached": {"r": 32768, "c": 1024}}  # 384 KiB, 128 MiB.
WORKLOADS = {f"{name}-{size}": (name, size) for size in SIZES for name in FORMULAS}
TOLERANCE = 1e-4  # Of the largest value in the output.
INTERPRETER, NUMPY, MEMCPY = "Interpreted", "NumPy", "memcpy"


def _model(formula: Formula, extents: dict[str, int]) -> bytes:
    def declare(name: str, shape: str) -> str:
        return f"float{[extents[axis] for axis in shape]} {name}"

    inputs = ", ".join(declare(*item) for item in formula.inputs.items())
    graph = f"graph ({inputs}) => ({declare('y', formula.output)}) {{ {formula.nodes} }}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
    return bytes(model.SerializeToString())


def _open_onnxruntime(model: bytes, inputs: Inputs, y: Array, threads: int) -> Call:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y", "cpu", 0, y.dtype, y.shape, y.ctypes.data)
    return partial(session.run_with_iobinding, binding)


def _open_memcpy(source: Array, pool: ThreadPoolExecutor, threads: int) -> Call:
    """NumPy copies a contiguous array with the C library's routine, and without the GIL."""
    shares = [np.array_split(array.ravel(), threads) for array in (np.ones_like(source), source)]
    return lambda: list(pool.map(np.copyto, *shares))


def _check(calls: dict[str, Call], y: Array) -> None:
    calls[REFERENCE]()
    expected = y.copy()
    for engine, call in calls.items():
        y.fill(np.nan)
        call()
        if not np.abs(y - expected).max() <= TOLERANCE * np.abs(expected).max():
            raise BenchmarkError(f"{engine} differs from {REFERENCE}")


def measure(name: str, settings: Settings) -> dict[str, Any]:
    formula_name, size = WORKLOADS[name]
    formula, extents, threads = FORMULAS[formula_name], SIZES[size], settings.threads
    random = np.random.default_rng(0)
    inputs = {
        key: random.standard_normal([extents[axis] for axis in shape], np.float32)
        for key, shape in formula.inputs.items()
    }
    y = np.empty([extents[axis] for axis in formula.output], np.float32)
    model = _model(formula, extents)
    compiled = tensmith.Session(model, threads, compile="always")
    interpreted = tensmith.Session(model, threads, compile="never")
    calls: dict[str, Call] = {
        OURS: partial(compiled.run, inputs, out={"y": y}),
        INTERPRETER: partial(interpreted.run, inputs, out={"y": y}),
        REFERENCE: _open_onnxruntime(model, inputs, y, threads),
        NUMPY: partial(formula.numpy, y, **inputs),
    }
    _check(calls, y)
    with ThreadPoolExecutor(threads) as pool:
        if size == "uncached":
            calls[MEMCPY] = _open_memcpy(inputs["a"], pool, threads)
        seconds = timing.take_turns(calls, settings.rounds)
    moved = y.nbytes + sum(array.nbytes for array in inputs.values())
    ratios = {peer: timing.speed_ratio(seconds[OURS], seconds[peer]) for peer in calls}
    share = ratios[MEMCPY] * moved / (2 * inputs["a"].nbytes) if MEMCPY in calls else None
    return {
        "round_seconds": seconds,
        "median_seconds": {engine: median(rounds) for engine, rounds in seconds.items()},
        "speed_ratios": {peer: ratios[peer] for peer in (REFERENCE, NUMPY)},
        "bytes": moved,
        "share_of_memcpy": share,
    }


def show(records: dict[str, dict[str, Any]]) -> None:
    engines = [OURS, INTERPRETER, REFERENCE, NUMPY]
    headings = [*engines, f"vs {REFERENCE}", f"vs {NUMPY}", "GB/s", f"Of {MEMCPY}'s"]
    rows = [
        [
            name,
            *(display.duration(record["median_seconds"][engine]) for engine in engines),
            *(f"{ratio:.2f}x" for ratio in record["speed_ratios"].values()),
            f"{record['bytes'] / record['median_seconds'][OURS] / 1e9:.1f}",
            f"{record['share_of_memcpy']:.0%}" if record["share_of_memcpy"] else "",
        ]
        for name, record in records.items()
    ]
    display.table("Fused loops", ["Workload", *(f">{heading}" for heading in headings)], rows)
