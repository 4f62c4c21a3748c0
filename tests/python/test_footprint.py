"""Memory stays flat over many runs and many opens, on Python's heap and on malloc's.

TENSMITH_THOROUGH asks for 100,000 runs and 1,000 opens of each kind. A twentieth of that is enough
to show a leak of one object a turn.
"""

import ctypes
import gc
import os
import sys

import numpy as np
import pytest

import tensmith
from tiny_models import layer, parse
from training_models import batch_of, cross_entropy, mlp

RUNS, OPENS = (100_000, 1000) if os.environ.get("TENSMITH_THOROUGH") else (5000, 50)
X = np.ones((2, 4), np.float32)


class HeapInfo(ctypes.Structure):
    _fields_ = tuple((f"field{i}", ctypes.c_size_t) for i in range(10))


def footprint():
    """Python's objects, and the bytes that malloc has given out: from mappings, and the rest."""
    if not (mallinfo := getattr(ctypes.CDLL(None), "mallinfo2", None)):
        pytest.skip("only glibc 2.33 and later say how much of the heap is in use")
    mallinfo.restype = HeapInfo
    gc.collect()
    # The older call warns from CPython 3.13 on, and pytest keeps each warning.
    (sys._clear_internal_caches if sys.version_info >= (3, 13) else sys._clear_type_cache)()
    heap = mallinfo()
    return np.array([sys.getallocatedblocks(), heap.field4 + heap.field7])


def assert_flat(turn, count):
    """A leak grows in every stretch, where a cache fills up and a table is resized now and then."""
    marks = []
    for _ in range(5):
        for _ in range(count // 5):
            turn()
        marks.append(footprint())
    objects, heap_bytes = np.diff(marks, axis=0).min(axis=0)
    assert objects < count // 5 // 2
    assert heap_bytes < count // 5 * 16 + 2048  # malloc counts the blocks that it keeps at hand.


def make_trainer():
    return tensmith.Trainer(mlp(), loss=cross_entropy, optimizer=tensmith.optim.Adam())


def running_a_session():
    session = tensmith.Session(layer())
    return lambda: session.run({"x": X})


def running_on_strings_and_sequences():
    graph = """(string[2] x) => (seq(string[?]) y) {
        joined = StringConcat(x, x)
        y = SequenceConstruct(x, joined)
    }"""
    model = parse(graph)
    model.opset_import[0].version = 20
    session = tensmith.Session(model)
    return lambda: session.run({"x": ["one", "deux é"]})


def calling_a_jitted_function():
    @tensmith.jit
    def function(x, scale):
        y = np.tanh(x * scale)
        if y.sum() > 0:  # A break.
            return {"y": y[0], "total": float(y.sum())}
        return None

    scales = iter(range(1, sys.maxsize))
    return lambda: function(X, next(scales) + 0.5)


def differentiating_tensors():
    weight = tensmith.Tensor(X, stop_gradient=False)
    return lambda: ((weight * X).tanh()[0].sum().backward(), weight.grad.numpy())


def training():
    trainer, batch = make_trainer(), batch_of(0)
    return lambda: trainer.step(batch)


@pytest.mark.parametrize(
    "start",
    [
        running_a_session,
        running_on_strings_and_sequences,
        calling_a_jitted_function,
        differentiating_tensors,
        training,
    ],
)
def test_runs(start):
    assert_flat(start(), RUNS)


def opening_a_session():
    session = tensmith.Session(layer().SerializeToString())
    session.run({"x": X})
    session.profile({"x": X})
    with pytest.raises(tensmith.ModelError):
        tensmith.Session(b"not a model")


def jitting_a_function():
    names = {"np": np}
    exec("def function(x): return np.exp(x) @ x.T", names)
    tensmith.jit(names["function"])(np.ones((200, 200)))


def making_a_trainer():
    trainer = make_trainer()
    trainer.step(batch_of(0))
    trainer.evaluate(batch_of(1))


@pytest.mark.parametrize("turn", [opening_a_session, jitting_a_function, making_a_trainer])
def test_opens(turn):
    assert_flat(turn, OPENS)
