"""The command line, as a user meets it: its output, its files and its exit status."""

import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

from tiny_models import WEIGHTS, X, Y, identity, layer, parse


@pytest.mark.parametrize("given", ["x=x.npy", "x.npy", "all.npz", "x=all.npz", "x=unnamed.npz"])
def test_run_reads_and_writes_files(tensmith, given):
    np.savez("all.npz", x=X)
    np.savez("unnamed.npz", X)
    result = tensmith(f"run layer.onnx -o out.npz {given}")
    assert (result.status, result.err) == (0, "")
    assert "float32[2, 3]" in result.out
    with np.load("out.npz") as saved:
        assert list(saved) == ["y", "negated"]
        np.testing.assert_array_equal(saved["y"], Y, strict=True)


def test_run_prints_any_tensor_as_json(tensmith):
    [output] = tensmith("run layer.onnx x.npy --tensor product --json").json["outputs"]
    assert output["values"] == (X @ WEIGHTS).tolist()
    assert output["mean"] == pytest.approx((X @ WEIGHTS).mean())


@pytest.mark.parametrize(
    ("values", "printed"), [([np.nan, -np.inf], ["NaN", "-Infinity"]), ([], [])]
)
def test_run_prints_awkward_values(tensmith, values, printed):
    onnx.save(identity(np.float32), "identity.onnx")
    np.save("x.npy", values)
    assert tensmith("run identity.onnx x.npy --json").json["outputs"][0]["values"] == printed
    assert tensmith("run identity.onnx x.npy").status == 0


def test_bfloat16_is_read_and_saved_as_float32(tensmith):
    onnx.save(identity(ml_dtypes.bfloat16), "identity.onnx")
    np.save("x.npy", X.astype(ml_dtypes.bfloat16))
    assert tensmith("run identity.onnx x.npy -o out.npz").status == 0
    with np.load("out.npz") as saved:
        np.testing.assert_array_equal(saved["y"], X, strict=True)


def save_with_outputs(outputs, nodes):
    header = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>'
    text = f"{header} graph (float[2, 4] x) => ({outputs}) {{ {nodes} }}"
    onnx.save(onnx.parser.parse_model(text), "model.onnx")


@pytest.mark.parametrize(
    ("outputs", "nodes", "expected"),
    [
        ("string[2, 4] y", "y = Cast<to = 8>(x)", {"y": X.astype(int).astype(str)}),
        ("float8e4m3fn[2, 4] y", "y = Cast<to = 17>(x)", {"y": X}),
        ("int4[2, 4] y", "y = Cast<to = 22>(x)", {"y": X}),
        ("seq(float[1, 4]) y", "y = SplitToSequence(x)", {"y/0": X[:1], "y/1": X[1:]}),
        ("optional(float) y", "y = Optional<type = float>()", {}),
        (
            "seq(map(string, float)) y",
            'y = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b", "c", "d"]>(x)',
            {"y/keys": np.array([*"abcd"]), "y/values": X},
        ),
    ],
)
def test_run_shows_and_saves_every_kind_of_output(tensmith, outputs, nodes, expected):
    save_with_outputs(outputs, nodes)
    expected = {name: array.tolist() for name, array in expected.items()}
    printed = tensmith("run model.onnx x.npy --json").json["outputs"]
    assert {output["name"]: output["values"] for output in printed} == expected
    assert tensmith("run model.onnx x.npy -o out.npz").status == 0
    with np.load("out.npz") as saved:
        assert {name: array.tolist() for name, array in saved.items()} == expected


def test_random_inputs_may_be_strings(tensmith):
    onnx.save(identity(object, [50]), "identity.onnx")
    assert set(tensmith("run identity.onnx --json").json["outputs"][0]["values"]) == {"0", "1"}


def test_a_sequence_is_not_made_up(tensmith):
    onnx.save(parse("(seq(float) x) => (int64 y) { y = SequenceLength(x) }"), "length.onnx")
    result = tensmith("run length.onnx")
    assert result.status == 1
    assert '"x" is a sequence' in result.err


def test_awkward_names(tensmith):
    onnx.save(identity(np.float32, names=("a=b/c:0", "file")), "identity.onnx")
    assert tensmith("run identity.onnx a=b/c:0=x.npy -o out.npz").status == 0
    with np.load("out.npz") as saved:
        np.testing.assert_array_equal(saved["file"], X)


def test_names_that_a_zip_file_cannot_hold(tensmith):
    onnx.save(identity(np.float32, names=("x", "y" * 70_000)), "long.onnx")
    assert "too long" in tensmith("run long.onnx x.npy -o out.npz").err
    model = identity(np.float32, names=("x", "caf?")).SerializeToString()
    Path("latin.onnx").write_bytes(model.replace(b"caf?", b"caf\xe9"))
    assert tensmith("run latin.onnx x.npy -o out.npz").status == 0
    with np.load("out.npz") as saved:
        np.testing.assert_array_equal(*saved.values(), X)


def test_help_is_a_command_too(tensmith):
    assert tensmith("help bench") == tensmith("bench --help")
    assert "--trace" in tensmith("help bench").out


def test_random_inputs_are_announced_and_seeded(tensmith):
    first, again, other = (tensmith(f"run lookup.onnx --json --seed {seed}") for seed in (1, 1, 2))
    assert "random inputs (seed 1): ids [1, 128], offsets [1, 128]" in first.err
    assert first.json == again.json != other.json


@pytest.mark.parametrize(
    ("option", "shape"), [("ids=2,5", [2, 5, 3]), ("ids=[2,5]", [2, 5, 3]), ("length=7", [1, 7, 3])]
)
def test_a_shape_reaches_every_input_with_its_symbols(tensmith, option, shape):
    assert tensmith(f"run lookup.onnx --shape {option} --json").json["outputs"][0]["shape"] == shape


def test_inspect(tensmith):
    report = tensmith("inspect layer.onnx --json --threads 1").json
    assert report["operators"] == {"MatMul": 1, "Relu": 1, "Neg": 1}
    assert report["weight_bytes"] == WEIGHTS.nbytes
    assert report["plan"]["threads"] == 1
    text = tensmith("inspect layer.onnx").out
    for part in "[batch, 4]", "MatMul", "48 B", *(k["kind"] for k in report["plan"]["kernels"]):
        assert part in text


def test_inspect_describes_a_model_that_cannot_run(tensmith):
    onnx.save(parse("(float x) => (float y) { y = Imaginary(x) }"), "unsupported.onnx")
    result = tensmith("inspect unsupported.onnx")
    assert result.status == 1
    assert "Imaginary" in result.out
    assert "Imaginary" in result.err
    assert tensmith("inspect unsupported.onnx --no-plan").status == 0


def test_bench(tensmith):
    report = tensmith("bench layer.onnx --runs 7 --shape batch=64 --json").json
    assert report["runs"] == 7
    latencies = list(report["latency_seconds"].values())
    assert latencies == sorted(latencies)
    for kernel in report["plan"]["kernels"]:
        assert kernel["gflops_per_second"] * kernel["seconds"] * 1e9 == pytest.approx(
            kernel["flops"]
        )
    text = tensmith("bench layer.onnx --runs 7").out
    for heading in "p50", "p99", "GFLOP/s", "GB/s":
        assert heading in text


@pytest.mark.parametrize(
    "command", ["run", "inspect", "check", "bench --runs 1", "run --shape wrong=1"]
)
def test_names_are_printed_as_plain_text(tensmith, command):
    name = "[bold]:smile:\x1b[2J\r\n\x9b\u202e[/]"
    onnx.save(identity(np.float32, [1], names=(f"{name}x", f"{name}y")), "identity.onnx")
    result = tensmith(f"{command} identity.onnx")
    assert r"[bold]:smile:\x1b[2J\r\n\x9b\u202e[/]" in result.out + result.err
    assert "\x1b" not in result.out + result.err


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("", 2, "COMMAND"),
        ("walk layer.onnx", 2, "invalid choice"),
        ("run", 2, "MODEL"),
        ("run layer.onnx --threads 0", 2, "positive"),
        ("run layer.onnx --shape x=1,-4", 2, "NAME=1,128"),
        ("run absent.onnx", 1, "absent.onnx"),
        ("inspect x.npy", 1, "x.npy"),
        ("run layer.onnx x=absent.npy", 1, "absent.npy"),
        ("run layer.onnx x=layer.onnx", 1, "neither a .npy nor a .npz"),
        ("run layer.onnx x=cut.npy", 1, "cut.npy"),
        ("run layer.onnx x=cut.npz", 1, "cut.npz"),
        ("run layer.onnx x=pickled.npy", 1, "pickled.npy"),
        ("run layer.onnx x.npy x.npy", 1, "twice"),
        ("run layer.onnx x.npy --shape batch=2", 1, "its own shape"),
        ("run layer.onnx x.npy -o absent/out.npz", 1, "absent/out.npz"),
        ("run layer.onnx --shape x=2,5", 1, "[2, 5]"),
        ("run layer.onnx --shape batch=2,5", 1, "one extent"),
        ("bench layer.onnx --shape batch=99999999999999999999", 1, "too large"),
        ("inspct layer.onnx", 2, 'did you mean "inspect"'),
        ("run layer.onnx --thraeds 2", 2, 'did you mean "--threads"'),
        ("run layer.onnx --memory-limit lots", 2, "such as 512M"),
        ("run layer.onnx --shape batch=999999 --memory-limit 1MiB", 1, "memory_limit"),
        ("run layr.onnx", 1, 'did you mean "layer.onnx"'),
        ("run layer.onnx x=x.np", 1, 'did you mean "x.npy"'),
        ("run layer.onnx X=x.npy", 1, 'did you mean "x"'),
        ("run layer.onnx x=", 1, "names no file"),
        ("run layer.onnx .", 1, "is a folder"),
        ("run layer.onnx --shape bacth=2", 1, 'did you mean "batch"'),
        ("export layer.onnx -o out --shape bacth=2", 1, 'did you mean "batch"'),
        ("run layer.onnx --tensor prodcut", 1, 'did you mean "product"'),
        ("run layer.onnx -o layer.onnx", 1, "would replace the model"),
        ("run layer.onnx -o both.npy", 1, '"y", "negated"'),
        ("bench layer.onnx --trace x.npy", 1, "not replaced"),
        ("run lookup.onnx x.npy", 1, "NAME=x.npy"),
        ("run lookup.onnx offset=x.npy", 1, 'did you mean "offsets"'),
        ("run lookup.onnx ids=x.npy", 1, "float32, but the model takes int64"),
    ],
)
def test_a_mistake_gets_a_message(tensmith, command, status, message):
    np.savez("whole.npz", x=X)
    np.save("pickled.npy", np.array([{}]))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    Path("cut.npz").write_bytes(Path("whole.npz").read_bytes()[:100])
    result = tensmith(command)
    assert result.status == status
    assert message in result.err


def test_a_failed_save_leaves_the_earlier_file(tensmith, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    Path("out.npz").write_text("earlier")
    before = sorted(os.listdir())
    monkeypatch.setattr(os, "fsync", full_disk)
    assert tensmith("run layer.onnx x.npy -o out.npz").status == 1
    assert Path("out.npz").read_text() == "earlier"
    assert sorted(os.listdir()) == before


def test_the_module_ends_quietly_when_its_reader_has_gone(tmp_path):
    onnx.save(layer(), tmp_path / "layer.onnx")
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [sys.executable, "-m", "tensmith", "inspect", tmp_path / "layer.onnx", "--no-plan"]
    with os.fdopen(write_end, "w") as pipe:
        result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (141, b"")


def test_a_full_disk_under_the_output_is_one_line(tmp_path):
    onnx.save(layer(), tmp_path / "layer.onnx")
    command = [sys.executable, "-m", "tensmith", "inspect", tmp_path / "layer.onnx", "--no-plan"]
    with open("/dev/full", "w") as full:
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "No space left" in result.stderr


@pytest.mark.parametrize(
    ("is_terminal", "no_color", "is_styled"),
    [(True, "", True), (True, "1", False), (False, "", False)],
)
def test_only_a_willing_terminal_gets_escapes(
    tensmith, monkeypatch, is_terminal, no_color, is_styled
):
    for name in "FORCE_COLOR", "TTY_COMPATIBLE":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    assert ("\x1b" in tensmith("run layer.onnx x.npy").out) == is_styled


def test_one_output_is_saved_alone(tensmith):
    assert tensmith("run layer.onnx x.npy --tensor y --output y.npy").status == 0
    np.testing.assert_array_equal(np.load("y.npy"), Y, strict=True)
