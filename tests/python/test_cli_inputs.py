"""The files of inputs that people have, under the names that they give them."""

import codecs
import json
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tiny_models import WEIGHTS, X, Y, identity, parse

IDS, OFFSETS = np.array([[0, 1, 2]]), np.array([[1, 0, 1]])


def first_output(result):
    assert (result.status, result.err) == (0, "")
    return result.json["outputs"][0]["values"]


def save_pb(path, message):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(message.SerializeToString())


@pytest.mark.parametrize("document", [X.tolist(), {"x": X.astype(int).tolist()}])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_json_as_editors_save_it(tensmith, document, encoding, newline):
    Path("in.json").write_text(json.dumps(document, indent=1) + "\n", encoding, newline=newline)
    assert first_output(tensmith("run layer.onnx in.json --json")) == Y.tolist()


@pytest.mark.parametrize(
    ("dtype", "text", "expected"),
    [
        (np.float32, '[NaN, "-Infinity", 16777217]', ["NaN", "-Infinity", 16777216]),
        (np.float16, "0.1", float(np.float16(0.1))),
        (ml_dtypes.bfloat16, "[1.5, 257]", [1.5, 256]),
        (np.int64, "[9007199254740993, 2.0]", [9007199254740993, 2]),
        (np.uint64, "[18446744073709551615, 1]", [2**64 - 1, 1]),
        (np.bool_, "[true, 0]", [True, False]),
        (object, '["NaN", "crème"]', ["NaN", "crème"]),
        (np.int32, "[[], []]", [[], []]),
    ],
)
def test_json_takes_the_inputs_type(tensmith, dtype, text, expected):
    onnx.save(identity(dtype), "identity.onnx")
    Path("in.json").write_text(text, "utf-8")
    assert first_output(tensmith("run identity.onnx in.json --json")) == expected


@pytest.mark.parametrize(
    ("dtype", "data", "message"),
    [
        (np.float32, b"", "it is empty"),
        (np.float32, codecs.BOM_UTF8 + b"[1,\r\n2,]", "line 2 column"),
        (np.float32, b"[\xff]", "not valid JSON"),
        (np.float32, b'{"x": [1], "x": [2]}', '"x" twice'),
        (np.float32, b'[[1, 2], [3, "4,5"]]', '"4,5" at [1, 1]'),
        (np.float32, b"[1, null]", "null at [1]"),
        (np.float32, b'{"x": {"data": [1]}}', "an object"),
        (np.float32, b"[[1, 2], [3]]", "cannot be read as an array"),
        (np.float32, b"[1e39]", "too large for float32"),
        (np.float32, b"[1" + b"0" * 400 + b"]", "too large for float32"),
        pytest.param(np.float32, b"[" * 100_000, "in.json", id="deep"),
        (np.int64, b"[1.5]", "would change as int64"),
        (np.uint8, b"[256]", "would change as uint8"),
        (object, b"[1]", "takes a string"),
    ],
)
def test_bad_json_is_explained(tensmith, dtype, data, message):
    onnx.save(identity(dtype), "identity.onnx")
    Path("in.json").write_bytes(data)
    result = tensmith("run identity.onnx in.json")
    assert result.status == 1
    assert message in result.err


@pytest.mark.parametrize(
    "given",
    [
        "data",
        "data/input_1.pb data/input_0.pb",
        "first.pb ids=data/input_0.pb",
        "ids.npy offsets.json",
        "ids=both.json offsets=both.json",
    ],
)
def test_each_file_finds_its_input(tensmith, given):
    """The model tells its inputs apart, so that it shows if they are swapped."""
    graph = "(int64[1, 3] ids, int64[1, 3] offsets) => (int64[1, 3] y) { y = Sub(ids, offsets) }"
    onnx.save(parse(graph), "model.onnx")
    save_pb("data/input_0.pb", numpy_helper.from_array(IDS))
    save_pb("data/input_1.pb", numpy_helper.from_array(OFFSETS))
    save_pb("data/output_0.pb", numpy_helper.from_array(IDS, "y"))
    save_pb("first.pb", numpy_helper.from_array(OFFSETS, "offsets"))
    np.save("ids.npy", IDS)
    Path("offsets.json").write_text(json.dumps(OFFSETS.tolist()))
    Path("both.json").write_text(json.dumps({"ids": IDS.tolist(), "offsets": OFFSETS.tolist()}))
    assert first_output(tensmith(f"run model.onnx {given} --json")) == (IDS - OFFSETS).tolist()


def test_a_pb_file_may_use_typed_fields(tensmith):
    save_pb("in.pb", onnx.helper.make_tensor("other", onnx.TensorProto.FLOAT, X.shape, X.ravel()))
    assert first_output(tensmith("run layer.onnx in.pb --json")) == Y.tolist()


@pytest.mark.parametrize("damage", [lambda data: data[:-3], lambda data: data[2:], b"\xff".__add__])
def test_a_damaged_pb_file_is_named(tensmith, damage):
    Path("in.pb").write_bytes(damage(numpy_helper.from_array(X).SerializeToString()))
    result = tensmith("run layer.onnx in.pb")
    assert result.status == 1
    assert '"in.pb": it is no ONNX TensorProto' in result.err


@pytest.mark.parametrize(
    ("kind", "node", "text", "message", "expected"),
    [
        (
            "seq(float[?])",
            "ConcatFromSequence<axis = 0>",
            "[[1, 2], [3]]",
            numpy_helper.from_list([np.float32([1, 2]), np.float32([3])]),
            [1, 2, 3],
        ),
        (
            "optional(float[1])",
            "OptionalHasElement",
            "null",
            numpy_helper.from_optional(None, "x", onnx.OptionalProto.TENSOR),
            False,
        ),
        (
            "optional(float[1])",
            "OptionalGetElement",
            "[7]",
            numpy_helper.from_optional(np.float32([7])),
            [7],
        ),
        (
            "map(int64, float)",
            "ai.onnx.ml.DictVectorizer<int64_vocabulary = [5, 3]>",
            '{"3": 1.5, "5": 2}',
            numpy_helper.from_dict(
                {np.int64(3): np.float32(1.5)[...], np.int64(5): np.float32(2)[...]}
            ),
            [[2, 1.5]],
        ),
    ],
    ids=["sequence", "nothing", "optional", "map"],
)
def test_containers(tensmith, kind, node, text, message, expected):
    header = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>'
    model = onnx.parser.parse_model(f"{header} graph ({kind} x) => (y) {{ y = {node}(x) }}")
    onnx.save(model, "model.onnx")
    Path("in.json").write_text(text)
    save_pb("in.pb", message)
    for file in "in.json", "in.pb":
        assert first_output(tensmith(f"run model.onnx {file} --json")) == expected


@pytest.mark.parametrize("folder", ["my données", "lr=0.1", os.fsdecode(b"latin-\xe9")])
@pytest.mark.parametrize("name", ["a=b", "input:0", "/encoder/x", "é t", ""])
def test_odd_paths_and_names(tensmith, folder, name):
    os.mkdir(folder)
    onnx.save(identity(np.float32, names=(name or "x", "y")), f"{folder}/a model.onnx")
    np.save(f"{folder}/x=1.npy", X)
    given = f"{name}={folder}/x=1.npy" if name else f"{folder}/x=1.npy"
    assert tensmith("run", f"{folder}/a model.onnx", given, "-o", f"{folder}/é.npz").status == 0
    with np.load(f"{folder}/é.npz") as saved:
        np.testing.assert_array_equal(saved["y"], X)


def test_a_misspelt_name_may_hold_the_separator(tensmith):
    onnx.save(identity(np.float32, names=("size=large", "y")), "identity.onnx")
    assert 'did you mean "size=large"' in tensmith("run identity.onnx size=lrage=x.npy").err


def test_the_shell_leaves_a_tilde_after_a_name_to_us(tensmith, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert first_output(tensmith("run layer.onnx x=~/x.npy --json")) == Y.tolist()


@pytest.mark.parametrize("file", ["x.npy", "all.npz", "x.json"])
def test_a_file_may_be_a_pipe(tensmith, file):
    np.savez_compressed("all.npz", x=np.asfortranarray(X).astype(">f8"))
    Path("x.json").write_text(json.dumps(X.tolist()))
    read_end, write_end = os.pipe()
    with open(write_end, "wb") as pipe:
        pipe.write(Path(file).read_bytes())
    with open(read_end):
        result = tensmith(f"run layer.onnx /dev/fd/{read_end} --tensor product --json")
    assert first_output(result) == (X @ WEIGHTS).tolist()
