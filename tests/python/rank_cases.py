"""What each rank does in test_ranks.py: `mpiexec -n 2 python rank_cases.py FOLDER [SCRIPT]`.

With no script it runs every case, and writes how each went to FOLDER/RANK.json. The references are
NumPy, and a Trainer in one process on the joined batch.
"""

import json
import os
import signal
import sys
import threading
import traceback
import zlib
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tensmith
from tensmith import Builder, Trainer, nn, optim
from training_models import batch_of, cross_entropy, mlp, mlp_gradients, mlp_weights, snapshot

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def part(batch, sizes=None):
    """This rank's rows."""
    if sizes is None:
        return {key: np.array_split(x, comm.size)[comm.rank] for key, x in batch.items()}
    start = sum(sizes[: comm.rank])
    return {key: x[start : start + sizes[comm.rank]] for key, x in batch.items()}


def is_last():
    return comm.rank == comm.size - 1


def assert_identical(value):
    assert all(theirs == value for theirs in comm.allgather(value))


def assert_close(trainer, alone, tolerance=1e-5):
    assert trainer.state.keys() == alone.state.keys()
    for name, value in alone.state.items():
        if name + "@master" not in alone.state:  # Its rounding may fall either way.
            np.testing.assert_allclose(trainer.state[name], value, atol=tolerance, err_msg=name)


def make(model=None, optimizer=None, loss=cross_entropy, alone=False, **options):
    optimizer = optimizer() if optimizer else optim.AdamW(lr=0.01)
    options = {"comm": None if alone else comm, "compile": "never", **options}
    return Trainer(model or mlp(), loss, optimizer, **options)


def match_one_process(model=None, batches=None, sizes=None, tolerance=1e-5, **options):
    trainer, alone = make(model, **options), make(model, alone=True, **options)
    for batch in batches or [batch_of(step, 12) for step in range(6)]:
        assert trainer.step(part(batch, sizes)) == pytest.approx(alone.step(batch), abs=tolerance)
    assert_close(trainer, alone, tolerance)
    assert_identical(zlib.crc32(b"".join(snapshot(trainer).values())))
    return trainer


def fails_everywhere(trainer, batch, kind, message):
    before = snapshot(trainer)
    with pytest.raises(kind, match=message):
        trainer.step(batch)
    assert snapshot(trainer) == before


def goes_on(trainer):
    trainer.step(part(batch_of(9, 12)))
    assert_identical(snapshot(trainer))


# ---- The same as one process ----


@case
def sgd_follows_numpy():
    trainer, batch = make(optimizer=partial(optim.SGD, lr=0.5)), batch_of(0, 12)
    loss, gradients = mlp_gradients(mlp_weights(), batch)
    actual, outputs = trainer.run(part(batch), ["first.b@updated", "logits", "first.b@gradient"])
    assert actual == pytest.approx(loss, abs=1e-6)
    for name, weight in mlp_weights().items():
        np.testing.assert_allclose(trainer.weights[name], weight - gradients[name] / 2, atol=1e-6)
    np.testing.assert_array_equal(outputs["first.b@updated"], trainer.weights["first.b"])
    own = mlp_gradients(mlp_weights(), part(batch))[1]["first.b"]
    np.testing.assert_allclose(outputs["first.b@gradient"], own, atol=1e-6)
    assert outputs["logits"].shape == (12 // comm.size, 5)


@case
def optimizers_and_options_match():
    match_one_process()
    match_one_process(optimizer=partial(optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.1))
    match_one_process(optimizer=partial(optim.Lamb, lr=0.01), recompute=True)
    match_one_process(mlp(with_loss=True), loss="loss", trainable="first.*", loss_scale=1024)
    match_one_process(engine="reference")
    match_one_process(engine="unoptimized")
    match_one_process(mlp(np.float64), [batch_of(0, 12, np.float64)], tolerance=1e-12)


@case
def the_global_norm_is_clipped():
    match_one_process(optimizer=partial(optim.SGD, lr=1), clip_norm=0.05)
    match_one_process(optimizer=partial(optim.SGD, lr=0.3), clip_norm=[("first.*", 0.05)])


@case
def accumulation_matches():
    match_one_process(accumulation_steps=3)
    sgd = partial(optim.SGD, lr=0.3)
    match_one_process(optimizer=sgd, accumulation_steps=2, accumulation="sum", clip_norm=0.5)


@case
def narrow_weights_match():
    def loss(outputs, batch):
        return nn.cross_entropy(outputs["logits"].astype(np.float32), batch["labels"])

    for dtype in np.float16, ml_dtypes.bfloat16:
        sgd = partial(optim.SGD, lr=0.1)
        match_one_process(mlp(dtype), [batch_of(0, 12, dtype)], optimizer=sgd, loss=loss)


@case
def unequal_batches_count_by_their_size():
    match_one_process(sizes=[1, 11] if comm.size == 2 else [7, 1, 4])


@case
def a_batch_may_say_how_much_it_counts():
    sgd = partial(optim.SGD, lr=0.5)
    trainer, alone = make(optimizer=sgd), make(optimizer=sgd, alone=True)
    loss = trainer.step(batch_of(comm.rank) | {"@samples": 5 * is_last()})
    assert loss == pytest.approx(alone.step(batch_of(comm.size - 1) | {"@samples": 5}))
    assert_close(trainer, alone)
    batch = batch_of(0) | {"@samples": -1 if is_last() else 1}
    fails_everywhere(trainer, batch, tensmith.InputError, "@samples")


def embedding(uses=1, is_tied=False):
    random, builder = np.random.default_rng(0), Builder()
    table = builder.initializer(random.normal(size=(4200, 16)).astype(np.float32), "table")
    ids = builder.input("ids", np.int64, ["batch", "length"])
    x = builder.node("Gather", table, ids)
    for _ in range(1, uses):
        x = builder.node("Mul", x, builder.node("Gather", table, builder.node("Neg", ids)))
    x = builder.node("ReduceMean", x, builder.initializer(np.array([1])), keepdims=0)
    head = builder.initializer(random.normal(size=(5, 16)).astype(np.float32), "head")
    builder.output(builder.node("Gemm", x, table if is_tied else head, transB=1, outputs="logits"))
    return builder.finish()


def sentences(seed, length=7):
    random = np.random.default_rng(seed)
    ids = random.integers(-20, 20 if length < 100 else 4200, (12, length))
    return {"ids": ids, "labels": random.integers(0, 5, 12)}


@case
def embeddings_match():
    batches = [sentences(0), sentences(1, 200), sentences(2, 1100), sentences(3)]
    sgd = partial(optim.SGD, lr=0.5, momentum=0.5)
    match_one_process(embedding(), batches, optimizer=sgd, clip_norm=0.5)
    match_one_process(embedding(uses=2), batches, optimizer=sgd)
    match_one_process(embedding(is_tied=True), batches[:1], optimizer=sgd)
    match_one_process(embedding(), batches, optimizer=sgd, accumulation_steps=2)


def recorded(trainer, batch):
    """The size of each sum that a step begins, with None for each chance that they get to move."""
    ranks, calls = trainer._ranks, []
    start_sum, advance = ranks.start_sum, ranks.advance
    ranks.start_sum = lambda array: (calls.append(array.nbytes), start_sum(array))
    ranks.advance = lambda: (calls.append(None), advance())
    try:
        trainer.step(batch)
    finally:
        del ranks.start_sum, ranks.advance
    return calls


@case
def only_the_used_rows_of_an_embedding_are_sent():
    sent = sum(filter(None, recorded(make(embedding()), part(sentences(0)))))
    assert sent < 4200 * 4 + 40 * 16 * 4 + 2000  # A mark for each row, 40 rows, and the rest.


@case
def buckets_are_sent_during_the_backward_pass():
    random, builder = np.random.default_rng(0), Builder()
    x = builder.input("x", np.float32, ["batch", 750])
    for _ in range(6):
        weight = builder.initializer(random.standard_normal((750, 750), np.float32) / 30)
        bias = builder.initializer(np.zeros(1, np.float32))
        x = builder.node("Tanh", builder.node("Gemm", x, weight, bias, transB=1))
    builder.output(builder.node("Identity", x, outputs="logits"))
    batch = {"x": random.standard_normal((12, 750), np.float32), "labels": np.arange(12)}
    for steps in 1, 2:
        options = {"optimizer": partial(optim.SGD, lr=0.1), "accumulation_steps": steps}
        trainer = match_one_process(builder.finish(), [batch] * steps, **options)
        *earlier, calls = (recorded(trainer, part(batch)) for _ in range(steps))
        assert all(sum(filter(None, each)) < 1000 for each in earlier)
        buckets = [index for index, size in enumerate(calls) if size == 4 << 20]
        assert len(buckets) == 3
        assert None in calls[buckets[0] : buckets[-1]]


@case
def plans_may_differ_and_have_stages():
    def loss(outputs, batch):
        return (outputs["kept"] ** 2).sum() / batch["x"].shape[0]

    builder = Builder.extending(mlp())
    is_positive = builder.node("Greater", "logits", builder.initializer(np.float32(0)))
    places = builder.node("Transpose", builder.node("NonZero", is_positive))
    builder.output(builder.node("GatherND", "logits", places, outputs="kept"), shape=[None])
    sizes = [3, 9] if comm.size == 2 else [2, 3, 7]
    sgd = partial(optim.SGD, lr=0.01)
    match_one_process(builder.finish(), sizes=sizes, loss=loss, optimizer=sgd)


# ---- One state ----


@case
def the_first_ranks_weights_are_taken_at_the_start():
    tensmith.random.seed(comm.rank)
    head = nn.Linear(5, 5)
    first = comm.bcast(head.weight.numpy())
    trainer = make(
        mlp(seed=comm.rank),
        loss=lambda outputs, batch: nn.cross_entropy(head(outputs["logits"]), batch["labels"]),
        seed=comm.rank,
    )
    for name, weight in mlp_weights().items():
        np.testing.assert_array_equal(trainer.weights[name], weight)
    np.testing.assert_array_equal(head.weight.numpy(), first)
    goes_on(trainer)
    assert_identical(head.weight.numpy().tobytes())
    narrow = make(mlp(np.float16, seed=comm.rank), trainable="first.*")
    assert_identical(snapshot(narrow))
    np.testing.assert_array_equal(narrow.weights["second.w"], mlp_weights(np.float16)["second.w"])


@case
def what_is_set_on_the_first_rank_reaches_the_others():
    trainer, alone = make(), make(alone=True)
    alone.set_state({"first.b": np.ones(20)})
    if comm.rank == 0:
        trainer.set_state({"first.b": np.ones(20)})
    else:
        trainer.set_state({"second.w": np.zeros((20, 5))})
    goes_on(trainer)
    alone.step(batch_of(9, 12))
    assert_close(trainer, alone)


@case
def running_statistics_are_averaged():
    builder = Builder()
    names = "scale", "bias", "mean", "variance"
    stored = [builder.initializer(np.ones(6, np.float32), name) for name in names]
    x = builder.input("x", np.float32, ["batch", 6])
    builder.output(builder.node("BatchNormalization", x, *stored, outputs="logits"))
    trainer, batch = make(builder.finish(), batch_norm="training"), batch_of(0, 12)
    trainer.step(part(batch))
    variance = np.mean([x.var(0) for x in np.array_split(batch["x"], comm.size)], 0)
    np.testing.assert_allclose(trainer.state["mean"], 0.9 + batch["x"].mean(0) / 10, atol=1e-6)
    np.testing.assert_allclose(trainer.state["variance"], 0.9 + variance / 10, atol=1e-6)
    assert_identical(snapshot(trainer))
    batch["labels"][-1] = 99
    fails_everywhere(trainer, part(batch), tensmith.InputError, "99")


@case
def dropout_differs_by_rank():
    for attributes in {}, {"seed": 7}:
        builder = Builder.extending(mlp())
        builder.output(builder.node("Dropout", "hidden", outputs="dropped", **attributes))
        trainer = make(builder.finish(), dropout="training")
        masks = [trainer.run(batch_of(0), ["dropped"])[1]["dropped"] == 0 for _ in range(2)]
        masks = [mask.tobytes() for theirs in comm.allgather(masks) for mask in theirs]
        assert len(set(masks)) == 2 * comm.size


@case
def ranks_share_the_cores():
    cores = tensmith.Session(mlp()).profile({"x": batch_of(0)["x"]})["threads"]
    own = os.sched_getaffinity(0)
    neighbours = sum(bool(own & theirs) for theirs in comm.allgather(own))
    for threads, expected in (None, max(cores // neighbours, 1)), (5, 5):
        handle = make(mlp(with_loss=True), loss="loss", threads=threads)._engine.handle
        assert handle.profile(batch_of(0), 1)["threads"] == expected


@case
def fit_gives_one_history():
    batches, held_out = ([batch_of(i, 12) for i in seeds] for seeds in (range(3), range(5, 9)))
    trainer, alone = make(), make(alone=True)
    own = held_out[comm.rank :: comm.size]
    history = trainer.fit(map(part, batches), 2, validation=own, progress=False)
    expected = alone.fit(batches, 2, validation=held_out, progress=False)
    assert history.losses == pytest.approx(expected.losses, abs=1e-5)
    assert history.validation_losses == pytest.approx(expected.validation_losses, abs=1e-5)
    assert_identical((history.losses, history.validation_losses))
    if is_last():  # These need no other rank.
        trainer.save(folder / "tuned.onnx")
        x = {"x": batches[0]["x"]}
        saved = tensmith.Session(folder / "tuned.onnx").run(x)["logits"]
        np.testing.assert_allclose(trainer.evaluate(x)["logits"], saved, atol=1e-6)
        assert trainer.loss(batches[0]) == pytest.approx(alone.loss(batches[0]), abs=1e-5)


@case
def labels_may_change_their_type():
    trainer = make()
    goes_on(trainer)
    batch = part(batch_of(1, 12))
    trainer.step(batch | {"labels": batch["labels"].astype(np.int32 if is_last() else np.int64)})
    soft = batch | {"labels": np.eye(5, dtype=np.float32)[batch["labels"]]}
    fails_everywhere(trainer, soft if is_last() else batch, tensmith.ArgumentError, "different")
    goes_on(trainer)
    trainer.step(soft)
    assert trainer.steps == 4
    assert_identical(snapshot(trainer))


# ---- Failures ----


@case
def a_gradient_that_is_not_finite_stops_all():
    for options in {}, {"accumulation_steps": 2}, {"clip_norm": 1}, {"loss_scale": "dynamic"}:
        trainer, batch = make(**options), batch_of(0, 12)
        batch["x"][-1, 0] = np.inf
        message = f'rank {comm.size - 1}: the gradient of "first.w" is not finite'
        for _ in range(2):
            fails_everywhere(trainer, part(batch), tensmith.NotFiniteError, message)
            trainer.step(part(batch_of(1, 12)))
        assert_identical(snapshot(trainer))


@case
def a_sum_that_would_overflow_stops_all():
    builder = Builder()
    weight = builder.initializer(np.zeros(2, np.float32), "w")
    product = builder.node("Mul", builder.input("x", np.float32, [2]), weight)
    builder.output(builder.node("ReduceSum", product, outputs="loss"))
    model = builder.finish()
    huge = {"x": np.full(2, 3e38, np.float32)}
    fails_everywhere(make(model, loss="loss"), huge, tensmith.NotFiniteError, '"w"')
    trainer = make(model, partial(optim.SGD, lr=1), "loss", loss_scale="dynamic")
    trainer.step({"x": np.full(2, 2.0**115 if is_last() else 0, np.float32)})
    assert 1 < trainer.state["@loss_scale"] < 2**13
    np.testing.assert_allclose(trainer.weights["w"], -(2.0**115) / comm.size, rtol=1e-6)
    assert_identical(snapshot(trainer))


@case
def a_bad_batch_on_one_rank_stops_all():
    trainer, good = make(), part(batch_of(0, 12))
    for _ in range(2):
        for bad in (
            good | {"labels": good["labels"] + 5},
            good | {"x": good["x"][:, :3]},
            good | {"x": "text"},
            {"x": good["x"]},
            None,
        ):
            message = None if is_last() else f"^rank {comm.size - 1}: "
            fails_everywhere(trainer, bad if is_last() else good, tensmith.InputError, message)
        goes_on(trainer)


@case
def different_models_are_an_error():
    for others in (
        {"model": mlp(activation="Relu")},
        {"model": embedding()},
        {"trainable": "first.*"},
        {"clip_norm": 2},
        {"optimizer": partial(optim.Adamax, lr=0.01)},
    ):
        with pytest.raises(tensmith.ArgumentError, match=f"0 and {comm.size - 1} train different"):
            make(**{"clip_norm": 1} | (others if is_last() else {}))
    with pytest.raises(tensmith.MissingFileError, match="absent"):
        make(folder / "absent.onnx" if is_last() else None)


@case
def different_learning_rates_are_an_error():
    trainer = make()
    trainer.optimizer.lr = 0.1 * (1 + comm.rank)
    fails_everywhere(trainer, batch_of(0), tensmith.ArgumentError, "learning rates")
    trainer.optimizer.lr = 0.1
    goes_on(trainer)


@case
def uneven_numbers_of_batches_are_an_error():
    trainer = make()
    for wrap in list, iter:
        with pytest.raises(tensmith.ArgumentError, match="same number of batches"):
            trainer.fit(wrap([batch_of(0)] * (2 + is_last())), progress=False)
    assert trainer.steps == 4
    goes_on(trainer)


@case
def an_exception_among_the_batches_stops_all():
    def batches():
        yield batch_of(0)
        yield {}["absent"] if is_last() else batch_of(1)

    trainer = make()
    with pytest.raises(KeyError if is_last() else tensmith.RankError, match="absent"):
        trainer.fit(batches, progress=False)
    goes_on(trainer)


@case
def different_calls_are_an_error():
    trainer = make()
    save, step = partial(trainer.save_checkpoint, folder / "lone"), partial(goes_on, trainer)
    with pytest.raises(tensmith.RankError, match="0 saves a checkpoint, but rank 1 takes a step"):
        (step if comm.rank else save)()
    step()


# ---- Checkpoints ----


@case
def a_checkpoint_resumes_bit_for_bit():
    options = {"model": mlp(dropout=True), "dropout": "training", "accumulation_steps": 3}
    trainer, path = make(**options), folder / f"written-by-{comm.rank}"
    for step in range(4):
        trainer.step(part(batch_of(step, 12)))
    trainer.save_checkpoint(path)
    assert [x.name for x in folder.glob("written-by-*")] == ["written-by-0"]
    resumed = make(**options)
    resumed.load_checkpoint(path)
    for each in trainer, resumed:
        for step in range(4, 9):
            each.step(part(batch_of(step, 12)))
    assert snapshot(resumed) == snapshot(trainer)


@case
def a_checkpoint_resumes_on_other_ranks():
    """One process, then all the ranks, then all but one, and each from inside an accumulation."""
    path, batches = folder / "moved", [batch_of(step, 12) for step in range(9)]
    alone = make(alone=True, accumulation_steps=3)
    for batch in batches[:2]:
        alone.step(batch)
    if comm.rank == 0:
        alone.save_checkpoint(path)
    trainer = make(accumulation_steps=3)
    trainer.load_checkpoint(path)
    for batch in batches[2:4]:
        trainer.step(part(batch))
    trainer.save_checkpoint(path)
    fewer = comm.Split(is_last())
    trainer = make(accumulation_steps=3, comm=fewer)
    trainer.load_checkpoint(path)
    for batch in batches[4:]:
        trainer.step({key: np.array_split(x, fewer.size)[fewer.rank] for key, x in batch.items()})
    for batch in batches[2:]:
        alone.step(batch)
    assert_close(trainer, alone)


@case
def a_checkpoints_failure_is_raised_on_all():
    trainer = make()
    with pytest.raises(tensmith.FileError, match="cannot write"):
        trainer.save_checkpoint(folder / "absent" / "checkpoint")
    with pytest.raises(tensmith.MissingFileError):
        trainer.load_checkpoint(folder / "absent")
    trainer.save_checkpoint(folder / "other")
    with pytest.raises(tensmith.ArgumentError, match="another model"):
        make(embedding()).load_checkpoint(folder / "other")
    goes_on(trainer)


# ---- Scripts, each of which is a job of its own ----


def train_until(last_step, trainer):
    for step in range(trainer.steps, last_step):
        trainer.step(part(batch_of(step, 12)))
        if trainer.steps % 2 == 0:
            trainer.save_checkpoint(folder / "checkpoint")


def be_killed():
    trainer = make()
    train_until(5, trainer)
    if is_last():
        os.kill(os.getpid(), signal.SIGKILL)
    train_until(8, trainer)


def resume():
    trainer = make()
    trainer.load_checkpoint(folder / "checkpoint")
    assert trainer.steps == 4
    train_until(8, trainer)


def end_early():
    """It also has the thread level that allows only the main thread."""
    trainer, raised = make(), []

    def step():
        with pytest.raises(tensmith.UnsupportedError) as caught:
            trainer.step(batch_of(0))
        raised.append(caught)

    thread = threading.Thread(target=step)
    thread.start()
    thread.join()
    assert raised[0].match("thread level")
    train_until(1, trainer)
    if is_last():
        raise KeyError("a mistake of the program's own")
    train_until(2, trainer)


def train_on_a_device():
    """Rank 0's new bias must reach the other's device, and their accumulators the checkpoint."""
    options = {"device": os.environ["DEVICE"], "accumulation_steps": 2}
    trainer, alone = make(**options), make(alone=True, accumulation_steps=2)
    for step in range(5):
        if step == 2:
            alone.set_state({"first.b": np.ones(20)})
            if comm.rank == 0:
                trainer.set_state({"first.b": np.ones(20)})
        batch = batch_of(step, 12)
        assert trainer.step(part(batch)) == pytest.approx(alone.step(batch), abs=1e-5)
    trainer.save_checkpoint(folder / "checkpoint")
    assert_close(trainer, alone)
    assert_identical(snapshot(trainer))


def run_cases():
    outcomes = {}
    for name, function in CASES.items():
        try:
            outcomes[name] = function()
        except (Exception, pytest.fail.Exception):
            outcomes[name] = traceback.format_exc()
        (folder / f"{comm.rank}.json").write_text(json.dumps(outcomes))


if __name__ == "__main__":
    from mpi4py.MPI import COMM_WORLD as comm  # noqa: N811

    folder = Path(sys.argv[1])
    globals()[sys.argv[2] if len(sys.argv) > 2 else "run_cases"]()
