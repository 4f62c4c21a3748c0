"""Saving a trained model, and resuming from a checkpoint."""

import json
import os
import resource
import signal
from contextlib import contextmanager

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import safetensors
import safetensors.numpy

import tensmith
from tensmith import Session, Trainer, nn, optim
from tiny_models import parse
from training_models import batch_of, cross_entropy, mlp, snapshot


def plain_trainer(model=None, optimizer=None, **options):
    return Trainer(
        model or mlp(), cross_entropy, optimizer or optim.Adam(), compile="never", **options
    )


def elaborate_trainer(model, threads, seed):
    head = nn.Linear(5, 5)  # Its first weights differ each time.
    optimizer = optim.AdamW([{"params": head.parameters(), "lr": 0.02}, {}], lr=0.01)

    def loss(outputs, batch):
        return nn.cross_entropy(head(outputs["logits"].astype("float32")), batch["labels"])

    return Trainer(
        model,
        loss,
        optimizer,
        scheduler=optim.lr_scheduler.OneCycleLR(optimizer, [0.02, 0.01], total_steps=8),
        accumulation_steps=2,
        clip_norm=0.5,
        dropout="training",
        loss_scale="dynamic",
        seed=seed,
        threads=threads,
        compile="never",
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_resuming_goes_on_bit_for_bit(tmp_path, dtype):
    model, checkpoint = tmp_path / "model.onnx", tmp_path / "state.safetensors"
    mlp(dtype, dropout=True).save(model)
    batches = [batch_of(seed, dtype=dtype) for seed in range(12)]
    first = elaborate_trainer(model, threads=1, seed=5)
    first.fit(batches[:5], progress=False)  # It stops halfway to an update.
    first.save_checkpoint(checkpoint)
    with pytest.warns(match="lacks the loss function's own weights"):
        first.save(model)
    expected = first.fit(batches[5:], progress=False)

    second = elaborate_trainer(model, threads=2, seed=0)
    second.load_checkpoint(checkpoint)
    assert second.steps == 2
    assert second.fit(batches[5:], progress=False) == expected
    assert snapshot(second) == snapshot(first)


def test_saved_model_is_plain_onnx_with_the_trained_weights(tmp_path):
    trainer, x = plain_trainer(mlp(opset=11)), batch_of(0)["x"]
    trainer.step(batch_of(1))
    trainer.save(tmp_path / "tuned.onnx")
    saved, original = (
        onnx.load(tmp_path / "tuned.onnx"),
        onnx.load_from_string(mlp(opset=11).serialize()),
    )
    onnx.checker.check_model(saved, full_check=True)
    assert saved.graph.initializer != original.graph.initializer
    for model in saved, original:
        model.graph.ClearField("initializer")
    assert saved == original
    (elsewhere,) = onnxruntime.InferenceSession(tmp_path / "tuned.onnx").run(None, {"x": x})
    np.testing.assert_allclose(elsewhere, trainer.evaluate({"x": x})["logits"], atol=1e-6)


def test_saving_over_a_mapped_model_leaves_its_trainer_working(tmp_path):
    path = tmp_path / "model.onnx"
    mlp().with_initializers({"ballast": np.arange(3 << 20, dtype=np.float32)}).save(path)
    trainer, twin = plain_trainer(path), plain_trainer()
    for seed in range(2):
        assert trainer.step(batch_of(seed)) == twin.step(batch_of(seed))
        trainer.save(path)
    saved = Session(path).model.initializers
    assert saved["ballast"][-1] == (3 << 20) - 1
    np.testing.assert_array_equal(saved["first.w"], twin.weights["first.w"])


def test_saving_over_external_data_leaves_just_the_two_files(tmp_path):
    path = tmp_path / "model.onnx"
    mlp().with_initializers({"ballast": np.ones(1000)}).save(path, external_data=True)
    trainer = plain_trainer(path)
    trainer.step(batch_of(1))
    trainer.save(path, external_data=True)
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["model.onnx", "model.onnx.data"]
    for stored in onnx.load(path).graph.initializer:
        np.testing.assert_array_equal(
            onnx.numpy_helper.to_array(stored), trainer.weights[stored.name]
        )


@contextmanager
def room_for(count):
    """Writing past this many bytes of a file fails, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["save", "save_checkpoint"])
def test_failed_or_killed_save_leaves_the_earlier_file(tmp_path, method):
    trainer, path = plain_trainer(), tmp_path / "file"
    save = getattr(trainer, method)
    save(path)
    path.chmod(0o640)
    before = path.read_bytes()
    trainer.step(batch_of(1))
    with pytest.raises(tensmith.FileError, match="cannot write"), room_for(300):
        save(path)
    assert [entry.name for entry in tmp_path.iterdir()] == ["file"]

    child = os.fork()
    if not child:  # The signal kills it in the middle of a write, and nothing of ours runs after.
        try:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            with room_for(300):
                save(path)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGXFSZ
    assert path.read_bytes() == before

    save(path)
    assert path.read_bytes() != before
    assert path.stat().st_mode & 0o777 == 0o640
    for unwritable in tmp_path, tmp_path / "missing" / "file":
        with pytest.raises(tensmith.FileError, match="cannot write"):
            save(unwritable)


def test_checkpoint_has_the_documented_format(tmp_path):
    trainer = plain_trainer(trainable=["second.w"])
    trainer.step(batch_of(1))
    trainer.save_checkpoint(tmp_path / "state")
    with safetensors.safe_open(tmp_path / "state", "numpy") as file:
        metadata, names = file.metadata(), set(file.keys())
        assert file.get_tensor("@steps") == 1
    assert names == {
        *("second.w", "second.w@mean", "second.w@squares"),
        *("@steps", "@batches", "@accumulated", "@seed", "@loss_scale", "@steady_steps"),
    }
    assert (metadata["format"], metadata["format_version"]) == ("tensmith-checkpoint", "1")
    assert json.loads(metadata["optimizer"])["param_groups"][0]["lr"] == 1e-3
    assert json.loads(metadata["batch"]) == {"labels": ["int64", 1]}


def with_schedule():
    optimizer = optim.Adam(lr=0.5)
    optim.lr_scheduler.StepLR(optimizer, 3)
    return {"optimizer": optimizer}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": mlp(activation="Relu")}, "another model: its nodes"),
        ({"model": mlp(seed=1)}, "the weights that are not trained"),
        ({"model": mlp(np.float64)}, r'another model.*"second.w" is float32\[20, 5\], where'),
        ({"trainable": None}, 'has no "first.w"'),
        ({"optimizer": optim.Adamax()}, "trained by ADAM"),
        ({"optimizer": optim.Adam(amsgrad=True)}, 'has no "second.w@extra"'),
        ({"optimizer": optim.Adam(maximize=True)}, "variants"),
        (with_schedule(), "settings=False"),
    ],
)
def test_checkpoint_of_something_else_is_refused(tmp_path, options, message):
    first = plain_trainer(trainable=["second.w"])
    first.step(batch_of(1))
    first.save_checkpoint(tmp_path / "state")
    other = plain_trainer(**{"trainable": ["second.w"], **options})
    before = snapshot(other), other.optimizer.state_dict()
    with pytest.raises(tensmith.ArgumentError, match=message):
        other.load_checkpoint(tmp_path / "state")
    assert (snapshot(other), other.optimizer.state_dict()) == before
    if message == "settings=False":
        other.load_checkpoint(tmp_path / "state", settings=False)
        assert (other.steps, other.optimizer.lr) == (1, 0.5)


def test_file_that_is_no_checkpoint_is_refused(tmp_path):
    trainer, path = plain_trainer(), tmp_path / "state"
    trainer.save_checkpoint(path)
    whole = path.read_bytes()
    newer = {"format": "tensmith-checkpoint", "format_version": "2"}
    for contents, error, message in [
        (whole[:-10], tensmith.FileError, "damaged"),
        (b"", tensmith.FileError, "damaged"),
        (mlp().serialize(), tensmith.FileError, "no checkpoint"),
        (safetensors.numpy.save({"w": np.ones(2)}), tensmith.FileError, "did not write it"),
        (safetensors.numpy.save({}, newer), tensmith.UnsupportedError, "version 2"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(error, match=message):
            trainer.load_checkpoint(path)
    with pytest.raises(FileNotFoundError):
        trainer.load_checkpoint(tmp_path / "missing")


def test_model_hash_is_the_one_that_version_1_files_hold(tmp_path):
    """If this changes, the checkpoints that users have are refused as another model's."""
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]>
        main (float[3] x) => (float y) <float[3] w = {1, 2, 3}, float frozen = {4}> {
            p = Mul (x, w) q = Elu <alpha = 0.5> (p) r = Add (q, frozen)
            y = ReduceSum <keepdims = 0> (r) }"""
    )
    Trainer(model, "y", optim.SGD()).save_checkpoint(tmp_path / "state")
    with safetensors.safe_open(tmp_path / "state", "numpy") as file:
        assert file.metadata()["model"] == "d424897059f13d85"


def test_file_that_version_0_1_wrote_resumes(tmp_path):
    counts = {"@steps": 1, "@batches": 1, "@accumulated": 0, "@steady_steps": 0}
    tensors = {name: np.array(count, np.int64) for name, count in counts.items()}
    tensors |= {"@seed": np.array(0, np.uint64), "@loss_scale": np.array(1.0)}
    tensors |= {"w": np.float32([0, 0]), "w@velocity": np.float32([2, 4])}
    group = {"lr": 0.5, "momentum": 0.5, "dampening": 0, "weight_decay": 0}
    group |= {"nesterov": False, "maximize": False}
    metadata = {
        "format": "tensmith-checkpoint",
        "format_version": "1",
        "model": "a402435936ebb6db",
        "optimizer": json.dumps({"algorithm": "SGD", "param_groups": [group], "schedulers": []}),
        "batch": json.dumps({"t": ["float32", 2]}),
    }
    safetensors.numpy.save_file(tensors, tmp_path / "old", metadata)
    graph = "(float[n, 2] x) => (float[n, 2] y) { scaled = Mul(x, w) y = Add(scaled, frozen) }"
    trainer = Trainer(
        parse(graph, w=np.float32([1, 2]), frozen=np.float32([3, 4])),
        lambda outputs, batch: (outputs["y"] * batch["t"]).sum(),
        optim.SGD(lr=0.001, momentum=0.9),
        trainable=["w"],
    )
    trainer.load_checkpoint(tmp_path / "old")
    trainer.step({"x": np.float32([[1, 1]]), "t": np.float32([[1, 1]])})
    assert trainer.weights["w"].tolist() == [-0.5 * (0.5 * 2 + 1), -0.5 * (0.5 * 4 + 1)]
