"""What an export accepts, and what it leaves on the disk. Nothing here is compiled."""

import resource
import signal

import numpy as np
import onnx
import pytest

import tensmith
from tensmith.cli import main
from tiny_models import identity, layer, lookup, parse

SHAPES = {"batch": 2}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "shapes", [{"ids": (2, 5)}, {"batch": 2, "length": [5]}, {"offsets": np.int64([2, 5])}]
)
def test_a_symbol_takes_its_extent_from_its_name_or_an_input(shapes, tmp_path):
    tensmith.export(lookup(), tmp_path, shapes)
    header = (tmp_path / "model.h").read_text()
    for line in "INPUT_0_SHAPE {2, 5}", "INPUT_1_SHAPE {2, 5}", "OUTPUT_0_SHAPE {2, 5, 3}":
        assert f"#define MODEL_{line}\n" in header


NONZERO = parse("(float[3] x) => (y) { y = NonZero(x) }")
GROWING = parse("""(int64 n, float[1] x) => (y) {
    y = Loop(n, "", x) <body = b (i, go, s) => (more, longer) {
        more = Identity(go)  longer = Concat <axis = 0> (s, s)
    }>
}""")


@pytest.mark.parametrize(
    ("model", "shapes", "error", "message"),
    [
        (lookup(), {"batch": 1}, "Input", 'axis 1 of input "ids" .* "length".*--shape'),
        (identity(np.float32), {}, "Input", 'input "x" declares no shape'),
        (lookup(), {"id": (1, 2)}, "Input", '"id" names no input.* "ids", "offsets"'),
        (lookup(), {"batch": (1, 2)}, "Input", "must be one extent"),
        (lookup(), {"batch": 3, "ids": (1, 2)}, "Input", '"batch" is given as 3, but is 1'),
        (lookup(), {"ids": (1, 2), "offsets": (1, 3)}, "Input", 'Add node "indices"'),
        (layer(), {"x": (2, 5)}, "Input", r"the model takes float32\[batch, 4\]"),
        (layer(), {"x": (-1, 4)}, "Input", "impossible"),
        (layer(), {"x": (2**70, 4)}, "Input", "impossible"),
        (layer(), {"x": (1,) * 17}, "Input", "more than 16 axes"),
        (NONZERO, {}, "Unsupported", 'NonZero node "y".*depends on the inputs\' values'),
        (GROWING, {}, "Unsupported", 'Loop node "y".*depends on the inputs\' values'),
    ],
)
def test_a_shape_that_is_not_fixed_is_explained(model, shapes, error, message, tmp_path):
    with pytest.raises(getattr(tensmith, f"{error}Error"), match=message):
        tensmith.export(model, tmp_path / "out", shapes)
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("prefix", ["", "1a", "_a", "a-b", "../a", "é", "a" * 41, "run", "TSM_a"])
def test_a_prefix_must_be_a_free_identifier(prefix, tmp_path):
    with pytest.raises(tensmith.ArgumentError, match="the prefix"):
        tensmith.export(layer(), tmp_path, SHAPES, prefix=prefix)


def test_an_unknown_target_lists_the_known_ones(tmp_path):
    with pytest.raises(tensmith.ArgumentError, match="baseline, avx2, avx512, aarch64"):
        tensmith.export(layer(), tmp_path, SHAPES, target="mips")


def test_exporting_again_replaces_only_its_own_files(tmp_path):
    old, new = tmp_path / "old", tmp_path / "deep/er/new"
    tensmith.export(layer(), old, SHAPES, embed_weights=True)
    others = {"notes.txt": b"mine", "model_attention.c": b"mine too"}
    for name, text in others.items():
        (old / name).write_bytes(text)
    for folder in old, new:
        tensmith.export(lookup(), folder, {"ids": (1, 2)})
    assert contents(old) == contents(new) | others


@pytest.mark.parametrize("name", ["Makefile", "model.c", "model.weights", "run.c", "run"])
def test_a_file_in_the_way_stops_the_export(name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(tensmith.FileError, match=f'{name}" is in the way'):
        tensmith.export(layer(), tmp_path, SHAPES)
    assert contents(tmp_path) == {name: b"mine"}


def test_a_failed_write_leaves_the_disk_as_it_was(tmp_path):
    tensmith.export(lookup(), tmp_path, {"ids": (1, 2)})
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN  # Python sees to that.
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))  # The first files fit.
    try:
        for folder in tmp_path, tmp_path / "new/er":
            with pytest.raises(tensmith.FileError, match="cannot write"):
                tensmith.export(layer(), folder, SHAPES)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == before


def test_the_command_passes_on_its_options(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(layer(), "layer.onnx")
    command = ["export", "layer.onnx", "-o", "command", "--target", "aarch64", "--prefix", "net"]
    assert main(command) == 1
    assert 'symbolic extent "batch"' in capsys.readouterr().err
    assert main([*command, "--shape", "x=2,4", "--embed-weights"]) == 0
    tensmith.export(layer(), "call", SHAPES, target="aarch64", prefix="net", embed_weights=True)
    assert contents(tmp_path / "command") == contents(tmp_path / "call")
