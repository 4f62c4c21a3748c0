"""A child of fork() goes on with its parent's objects, whatever the other threads were doing."""

import contextlib
import os
import signal
import threading
import traceback

import numpy as np
import pytest

import tensmith
from tensmith.jit.trace.segment import Segment
from tiny_models import WEIGHTS, layer
from training_models import batch_of, cross_entropy, mlp

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def passes_in_a_child(check):
    if (child := os.fork()) == 0:
        signal.alarm(60)  # A deadlock becomes a failure.
        try:
            check()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


@contextlib.contextmanager
def thread_held_in(owner, method, work):
    """For the block, a thread that does `work` stands still in its call of the method."""
    original, has_stopped, may_go_on = getattr(owner, method), threading.Event(), threading.Event()

    def held(*arguments):
        setattr(owner, method, original)
        has_stopped.set()
        may_go_on.wait()
        return original(*arguments)

    setattr(owner, method, held)
    thread = threading.Thread(target=work)
    thread.start()
    try:
        assert has_stopped.wait(60)
        yield
    finally:
        may_go_on.set()
        thread.join()


def check_rows(session, rows):
    x = np.arange(4 * rows, dtype=np.float32).reshape(rows, 4) % 7
    np.testing.assert_array_equal(session.run({"x": x})["y"], np.maximum(x @ WEIGHTS, 0))


def test_a_session_runs_on_both_sides_of_a_fork():
    session = tensmith.Session(layer(), threads=3)
    check_rows(session, 200_000)  # Enough to need the threads.
    assert passes_in_a_child(lambda: check_rows(session, 200_000))
    check_rows(session, 200_000)


def test_forks_come_while_other_threads_plan_and_run():
    session = tensmith.Session(layer(), threads=2, plan_cache_capacity=1)
    is_over = threading.Event()

    def keep_busy():
        while not is_over.is_set():
            for rows in 1, 2, 3, 4, 5, 6, 7, 8, 9:
                session.run({"x": np.zeros((rows, 4), np.float32)})

    thread = threading.Thread(target=keep_busy)
    thread.start()
    try:
        assert all(passes_in_a_child(lambda: check_rows(session, 77)) for _ in range(20))
    finally:
        is_over.set()
        thread.join()


def test_a_child_compiles_a_function_that_a_thread_was_compiling():
    @tensmith.jit
    def function(x):
        return np.sqrt(x * x + 9)

    def check(length):
        np.testing.assert_array_equal(function(np.full(length, 4.0)), np.full(length, 5.0))

    check(100_000)
    with thread_held_in(Segment, "_make", lambda: [check(100_001 + i) for i in range(3)]):
        assert passes_in_a_child(lambda: [check(100_010 + i) for i in range(3)])


def test_a_trainer_serves_a_child_unless_it_was_in_a_step():
    trainer = tensmith.Trainer(mlp(), loss=cross_entropy, optimizer=tensmith.optim.SGD(lr=0.1))
    batch = batch_of(0)

    def learns():
        assert trainer.step(batch) > trainer.step(batch)

    def refuses():
        with pytest.raises(tensmith.ArgumentError, match="forked while another thread"):
            trainer.step(batch)

    learns()
    assert passes_in_a_child(learns)
    with thread_held_in(trainer, "_on", learns):
        assert passes_in_a_child(refuses)
    learns()


@pytest.mark.parametrize("is_seeded", [False, True])
def test_child_repeats_its_parents_draws_only_after_a_seed(is_seeded, monkeypatch):
    monkeypatch.setattr(tensmith.random, "_is_seeded", False)
    state = tensmith.random.get_state()
    if is_seeded:
        tensmith.random.set_state(state)

    def check():
        assert (tensmith.random.get_state() == state) == is_seeded

    assert passes_in_a_child(check)
