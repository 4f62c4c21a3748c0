"""Reading and writing ONNX files, and what is refused when a model is opened."""

import gzip
import io
import json
import os
import pickle
import re
import struct
import zipfile

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import tensmith
import tiny_models
from tiny_models import parse

WEIGHTS = np.arange(600, dtype=np.float32).reshape(20, 30)


def holding(*initializers, sparse=()):
    """A model whose output `y` is the initializer `w`."""
    node = helper.make_node("Identity", ["w"], ["y"])
    output = helper.make_empty_tensor_value_info("y")
    graph = helper.make_graph([node], "g", [], [output], initializers, sparse_initializer=sparse)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def stored(model):
    return tensmith.Session(model).run({})["y"]


def external(location, shape=WEIGHTS.shape, **entries):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=shape)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def write(path, model):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


# ---- Files that are not models ----


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    return buffer.getvalue()


def safetensors():
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(4)


FOREIGN = {
    "empty": b"",
    "truncated": tiny_models.layer().SerializeToString()[:-40],
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "HTML page": b"\n<!DOCTYPE html>\n<html><body>Not found</body></html>",
    "PyTorch checkpoint": zipped(),
    "pickle": pickle.dumps({"weight": [1.0]}, protocol=2),
    "safetensors": safetensors(),
    "GGUF": b"GGUF" + struct.pack("<IQQ", 3, 0, 0),
    r"\.ort format": b"\x14\0\0\0ORTM" + bytes(32),
    "TFLite": b"\x1c\0\0\0TFL3" + bytes(32),
    "compressed": gzip.compress(tiny_models.layer().SerializeToString()),
    "JSON": b'{"error": "Invalid username or password."}',
    "but text": b"Entry not found",
    "not an ONNX model": numpy_helper.from_array(WEIGHTS).SerializeToString(),
}


@pytest.mark.parametrize("cause", FOREIGN)
def test_other_file_is_named_for_what_it_is(cause, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(FOREIGN[cause])
    with pytest.raises(tensmith.ModelError, match=f'{re.escape(str(path))}": .*{cause}'):
        tensmith.Model(path)
    with pytest.raises(tensmith.ModelError, match=cause):
        tensmith.Model(FOREIGN[cause])


def test_missing_file_and_directory(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        tensmith.Model(tmp_path / "absent.onnx")
    with pytest.raises(tensmith.FileError, match="is a directory"):
        tensmith.Model(tmp_path)


# ---- Stored tensors ----

DTYPES = [*"?bhiqBHIQefd", ml_dtypes.bfloat16]


@pytest.mark.parametrize("count", [0, 5, 300])
@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: np.dtype(dtype).name)
def test_typed_fields_are_decoded(dtype, count):
    values = (np.arange(count) * 0x1234567 - 2).astype(np.int16).astype(dtype)
    element = helper.np_dtype_to_tensor_dtype(np.dtype(np.dtype(dtype).name))
    tensor = helper.make_tensor("w", element, [count], values)
    assert not tensor.raw_data
    np.testing.assert_array_equal(stored(holding(tensor)), values, strict=True)


def test_any_nonzero_byte_is_true():
    tensor = helper.make_tensor("w", TensorProto.BOOL, [200], bytes(range(200)), raw=True)
    assert stored(holding(tensor)).view(np.uint8).tolist() == [0] + [1] * 199


def sparse(indices, shape=(3, 40)):
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), shape)


@pytest.mark.parametrize("indices", [[1, 119], [[0, 1], [2, 39]]])
def test_sparse_initializer_is_dense_when_used(indices):
    expected = np.zeros((3, 40), np.float32)
    expected[0, 1], expected[2, 39] = 5, 7
    np.testing.assert_array_equal(stored(holding(sparse=[sparse(indices)])), expected, strict=True)


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (sparse([1, 120]), "out of range"),
        (sparse([[0, 1], [0, 40]]), "out of range"),
        (sparse([1, 2, 3]), "do not fit"),
        (sparse([1, 2], shape=[2**20, 2**20]), "2 GiB"),
    ],
)
def test_bad_sparse_initializer(tensor, message):
    with pytest.raises(tensmith.Error, match=message):
        tensmith.Model(holding(sparse=[tensor]))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [2**32, 2**32]}, "overflows"),
        ({"dims": [2**62, 4, 0]}, "overflows"),
        ({"dims": [-1], "raw_data": bytes(4)}, "negative"),
        ({"dims": [1] * 17, "raw_data": bytes(4)}, "17 axes"),
        ({"dims": [2**40]}, "its data has 0"),
        ({"dims": [3], "raw_data": bytes(8)}, "takes 12 bytes, but its data has 8"),
        ({"dims": [3], "float_data": [1, 2, 3, 4]}, "takes 12 bytes, but its data has 16"),
        ({"dims": [2], "int64_data": [1, 2]}, "has 2 elements, but its data has 0"),
    ],
)
def test_tensor_whose_size_is_wrong(fields, message):
    with pytest.raises(tensmith.Error, match=f'tensor "w".*{message}'):
        tensmith.Model(holding(TensorProto(name="w", data_type=TensorProto.FLOAT, **fields)))


# ---- External data ----


@pytest.mark.parametrize("entries", [{"offset": 3}, {"offset": 3, "length": WEIGHTS.nbytes}])
def test_external_data_at_an_unaligned_offset(entries, tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w..bin").write_bytes(b"pad" + WEIGHTS.tobytes() + b"more")
    write(tmp_path / "model.onnx", holding(external("./data/w..bin", **entries)))
    monkeypatch.chdir(tmp_path)
    np.testing.assert_array_equal(stored("model.onnx"), WEIGHTS)


def test_external_data_in_a_cache_of_links(tmp_path):
    write(tmp_path / "blobs/1a", holding(external("model.onnx_data")))
    WEIGHTS.tofile(tmp_path / "blobs/2b")
    (snapshot := tmp_path / "snapshots/main").mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/1a")
    (snapshot / "model.onnx_data").symlink_to("../../blobs/2b")
    np.testing.assert_array_equal(stored(snapshot / "model.onnx"), WEIGHTS)


@pytest.mark.parametrize("location", ["../w.bin", "a/../../w.bin", "{}/w.bin", "link", "pipe", ""])
def test_external_data_must_be_a_file_in_the_folder(location, tmp_path):
    WEIGHTS.tofile(tmp_path / "w.bin")
    path = write(tmp_path / "model/model.onnx", holding(external(location.format(tmp_path))))
    (tmp_path / "model/link").symlink_to("../w.bin")
    os.mkfifo(tmp_path / "model/pipe")
    with pytest.raises(tensmith.ModelError, match="not a file inside the model's folder"):
        tensmith.Model(path)


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (external("absent.bin"), "does not exist"),
        (external("w.bin", offset=1), "truncated"),
        (external("w.bin", offset=2**64 - 1), "truncated"),
        (external("w.bin", offset=2**64), "as an offset or length"),
        (external("w.bin", offset=-4), "as an offset or length"),
        (external("w.bin", length=8), "its data has 8"),
    ],
)
def test_bad_external_data(tensor, message, tmp_path):
    WEIGHTS.tofile(tmp_path / "w.bin")
    with pytest.raises(tensmith.Error, match=f'tensor "w".*{message}'):
        tensmith.Model(write(tmp_path / "model.onnx", holding(tensor)))


def test_external_data_needs_a_path():
    with pytest.raises(tensmith.ArgumentError, match="open the model by its path"):
        tensmith.Model(holding(external("w.bin")))


def test_model_of_five_gigabytes(tmp_path):
    hole = external("w.bin", shape=[5, 2**28])
    hole.name = "unused"
    with (tmp_path / "w.bin").open("wb") as file:
        file.seek(5 << 30)  # The file is sparse, so this takes no space.
        file.write(WEIGHTS.tobytes())
    path = write(tmp_path / "model.onnx", holding(hole, external("w.bin", offset=5 << 30)))
    model = tensmith.Model(path)
    assert model.describe()["weight_bytes"] == (5 << 30) + WEIGHTS.nbytes
    np.testing.assert_array_equal(stored(model), WEIGHTS)
    with pytest.raises(tensmith.UnsupportedError, match="2 GiB; save it to a file"):
        model.serialize()


# ---- Writing ----


def everything():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21, "local": 1], producer_name: "tests",
         producer_version: "2", doc_string: "all of it", domain: "org.example", model_version: 3,
         metadata_props: ["licence": "none", "tab\t": "é"]>
        main (float[n, ?, 3] x, seq(float[2]) many, map(string, float) table, bool c)
            => (float[] y, optional(int64) z) <float[n] t> {
            t = local.Scale <by = 2.5> (x, "")
            y = If (c) <then_branch = a () => (float[] u) { u = Neg(t) },
                        else_branch = b () => (float[] v) { v = Abs(t) }>
            z = Optional <type = int64> ()
            s = local.Other <i = -1, f = [1.5, 2.5], n = [1, -2], s = "", l = ["a", ""]> ()
        }
        <domain: "local", opset_import: ["": 21], doc_string: "scales">
        Scale <by, shift: float = 1.0> (a, b) => (scaled) {
            factor = Constant <value_float: float = @by> ()
            scaled = Mul(a, factor)
        }""")
    model.graph.initializer.extend(
        [
            numpy_helper.from_array(WEIGHTS, "weights"),
            helper.make_tensor("words", TensorProto.STRING, [2], [b"a", b"b\0c"]),
            helper.make_tensor("pairs", TensorProto.COMPLEX64, [2], [1 - 2j, 3j]),
            helper.make_tensor("nibbles", TensorProto.INT4, [3], b"\xe1\x03", raw=True),
            helper.make_tensor("bytes", TensorProto.FLOAT8E5M2, [2000], bytes(2000), raw=True),
        ]
    )
    model.graph.sparse_initializer.append(sparse([1, 119]))
    node = model.graph.node[-1]
    node.attribute.extend(
        [
            helper.make_attribute("tensors", [numpy_helper.from_array(WEIGHTS, "in_a_list")] * 2),
            helper.make_attribute("graphs", [model.graph.node[1].attribute[0].g] * 2),
            helper.make_attribute("sparse", sparse([0, 2])),
        ]
    )
    for part in (
        model.graph,
        node,
        node.attribute[0],
        model.graph.input[0],
        model.graph.initializer[0],
    ):
        part.doc_string = "documented"
    node.metadata_props.add(key="source", value="line 1")
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    return model


def normalized(message):
    """The message's fields, less the optional ones that are set to their default."""
    if not hasattr(message, "ListFields"):
        return (
            message
            if isinstance(message, str | bytes | int | float)
            else [*map(normalized, message)]
        )
    return {field.name: normalized(value) for field, value in message.ListFields() if value}


def test_round_trip_loses_nothing():
    model = everything()
    copy = onnx.load_from_string(tensmith.Model(model).serialize())
    assert normalized(copy) == normalized(model)


def test_saved_external_data_is_read_by_onnx(tmp_path):
    model = everything()
    tensmith.Model(model).save(tmp_path / "model.onnx", external_data=True)
    assert sorted(os.listdir(tmp_path)) == ["model.onnx", "model.onnx.data"]
    assert (tmp_path / "model.onnx").stat().st_size < WEIGHTS.nbytes
    assert normalized(onnx.load(tmp_path / "model.onnx")) == normalized(model)


@pytest.mark.parametrize("external_data", [False, True])
def test_saving_over_a_mapped_model(external_data, tmp_path):
    weights = np.arange(3 << 20, dtype=np.float32)
    path = tmp_path / "model.onnx"
    tensmith.Model(holding(numpy_helper.from_array(weights, "w"))).save(
        path, external_data=external_data
    )
    path.chmod(0o640)
    model = tensmith.Model(path)
    model.save(path, external_data=external_data)
    assert path.stat().st_mode & 0o777 == 0o640
    np.testing.assert_array_equal(onnxruntime.InferenceSession(path).run(None, {})[0], weights)
    np.testing.assert_array_equal(stored(model), weights)


def test_model_whose_file_was_cut_short_is_not_saved(tmp_path):
    tensor = numpy_helper.from_array(np.zeros(3 << 20, np.float32), "w")
    model = tensmith.Model(path := write(tmp_path / "model.onnx", holding(tensor)))
    os.truncate(path, 100)
    with pytest.raises(tensmith.FileError):
        model.save(tmp_path / "copy.onnx")
    assert os.listdir(tmp_path) == ["model.onnx"]


def test_description():
    description = tensmith.Model(everything()).describe()
    assert description["producer"] == "tests 2"
    assert description["opsets"] == {"": 21, "local": 1}
    assert description["metadata"] == {"licence": "none", "tab\t": "é"}
    assert description["inputs"][:2] == [
        {"name": "x", "dtype": "float32", "shape": ["n", None, 3]},
        {"name": "many", "dtype": "sequence", "shape": None},
    ]
    assert description["operators"]["Neg"] == 3
    assert description["operators"]["local:Scale"] == description["operators"]["Mul"] == 1
    assert len(description["graph"]["nodes"]) == len(everything().graph.node)
    assert description["nodes"] == sum(description["operators"].values()) == 10


def test_drawing_joins_each_node_to_its_sources():
    dot = tensmith.Model(tiny_models.layer()).to_dot()
    titles = dict(re.findall(r'(v\d+) \[shape=\w+, label="(\w+)"', dot))
    edges = {f"{titles[a]}>{titles[b]}" for a, b in re.findall(r"(v\d+) -> (v\d+)", dot)}
    assert edges == {"x>MatMul", "MatMul>Relu", "Relu>y", "x>Neg", "Neg>negated"}
    assert "float32[4, 3]" in dot


# ---- What is checked when a session is opened ----

ARMS = "then_branch = a () => (t) {{ t = {} }}, else_branch = b () => (e) {{ e = {} }}"


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("a = Add(x, y)  y = Neg(a)", "node .*: the graph has a cycle"),
        ("y = Neg(y)", 'Neg node "y".*cycle'),
        (f"y = If(c) <{ARMS.format('Neg(x)', 'Neg(y)')}>", 'If node "y".*cycle'),
        ("y = Add(x, ghost)", 'Add node "y".*input "ghost" is not defined'),
        ("z = Neg(x)", 'output "y" is not defined'),
        (f"z = If(c) <{ARMS.format('Neg(x)', 'Neg(x)')}>  y = Neg(t)", '"t" is not defined'),
        ("y = Neg(x)  y = Abs(x)", 'Abs node "y".*"y" is defined twice'),
        ("x = Not(c)  y = Neg(x)", '"x" is defined twice'),
        ("y = Add(x)", "input 1 is missing"),
        ("y, z = Neg(x)", "2 outputs, but takes at most 1"),
        ("y = Softmax <axes = 1> (x)", '"axes" is unknown; this operator takes axis'),
        ("y = Softmax <axis = 1.0> (x)", '"axis" is a float, but must be an integer'),
        ("y = Softmax <axis = 0, axis = 0> (x)", '"axis" is given twice'),
        ("y = Concat(x, x)", '"axis" is missing'),
        ("y = Constant()", "has 0 values"),
    ],
)
def test_invalid_graph_names_its_node(nodes, message):
    with pytest.raises(tensmith.Error, match=message):
        tensmith.Session(parse(f"(float[2] x, bool c) => (float[2] y) {{ {nodes} }}"))


def test_unsupported_operators_are_listed_together():
    model = parse(f"""(float[2] x, bool c) => (float[2] y) {{
        a = Softmax <unknown = 1> (x)
        b = Frobnicate(a)
        d = com.example.Twiddle(b)
        y = If(c) <{ARMS.format("Frobnicate(d)", "Wobble(d)")}>
    }}""")
    listed = r"Frobnicate \(2 nodes\), com.example:Twiddle \(1 node\), Wobble \(1 node\)"
    with pytest.raises(tensmith.UnsupportedError, match=f"3 unsupported operators: {listed}"):
        tensmith.Session(model)


def test_newer_opset_is_refused_but_newer_ir_version_is_not():
    model = holding(numpy_helper.from_array(WEIGHTS, "w"))
    model.ir_version = 99
    np.testing.assert_array_equal(stored(model), WEIGHTS)
    model.opset_import[0].version = 99
    with pytest.raises(tensmith.UnsupportedError, match="opset 99"):
        tensmith.Session(model)


def test_unsupported_type_matters_only_where_it_is_used():
    tensor = numpy_helper.from_array(np.complex64([1j]), "w")
    with pytest.raises(tensmith.UnsupportedError, match='initializer "w" has type complex64'):
        tensmith.Session(holding(tensor))
    with pytest.raises(tensmith.UnsupportedError, match='input "x" has type complex64'):
        tensmith.Session(tiny_models.identity(np.complex64))
    tensor.name = "unused"
    model = holding(tensor, numpy_helper.from_array(WEIGHTS, "w"))
    np.testing.assert_array_equal(stored(model), WEIGHTS)


def test_long_chain_in_reverse_order():
    length = 50_000
    model = parse(f"(int64 v0) => (int64 v{length}) {{ v1 = Neg(v0) }}")
    for i in range(length, 1, -1):
        model.graph.node.add(op_type="Identity", input=[f"v{i - 1}"], output=[f"v{i}"])
    assert tensmith.Session(model).run({"v0": 5})[f"v{length}"] == -5


def test_shape_error_gives_the_inputs_and_spares_other_outputs():
    model = parse(
        "(float[?] a, float[?] b) => (float[?] y, float[?] z) { y = Add(a, b)  z = Neg(a) }"
    )
    session = tensmith.Session(model)
    inputs = {"a": np.ones(2, np.float32), "b": np.ones(3, np.float32)}
    with pytest.raises(
        tensmith.Error, match=r'(?s)Add node "y" \(opset 17\).*"b", is float32\[3\]'
    ):
        session.run(inputs)
    assert session.run(inputs, ["z"])["z"].tolist() == [-1, -1]


@pytest.mark.parametrize(
    ("attribute", "expected"),
    [
        ("value_float = 1.5", np.float32(1.5)),
        ("value_floats = [1.5, 2.5]", np.float32([1.5, 2.5])),
        ("value_int = -3", np.int64(-3)),
        ("value_ints = [4]", np.int64([4])),
        ("value = int8[1, 2] {1, -2}", np.int8([[1, -2]])),
    ],
)
def test_each_form_of_constant(attribute, expected):
    model = parse(f"() => (y) {{ y = Constant <{attribute}> () }}")
    np.testing.assert_array_equal(stored(model), expected, strict=True)


# ---- Functions ----


def with_functions(nodes, *functions):
    imports = 'opset_import: ["": 18, "local": 1]'
    return onnx.parser.parse_model(
        f"<ir_version: 10, {imports}> main (float[3] x) => (float[3] y) {{ {nodes} }}"
        + "".join(f'\n<domain: "local", {imports}> {function}' for function in functions)
    )


def test_functions_take_attributes_defaults_and_optional_inputs():
    model = with_functions(
        """a = local.Twice <amount = 0.5> (x)
        top = Constant <value_float = 4.0> ()
        b, unused = local.Scale (a, top)
        y = Add(a, b)""",
        """Scale <by: float = 3.0, slope> (x, top) => (y, a) {
            factor = Constant <value_float: float = @by> ()
            a = Mul(x, factor)
            b = LeakyRelu <alpha: float = @slope> (a)
            y = Clip(b, "", top)
        }""",
        """Twice <amount> (x) => (y) {
            a = local.Scale <by: float = @amount, slope = 0.25> (x)
            y = local.Scale <slope: float = @amount> (a)
        }""",
    )

    def scale(x, top=np.inf, by=3.0, slope=0.01):
        return np.minimum(np.where(x * by < 0, x * by * slope, x * by), top)

    x = np.float32([-8, 0.5, 6])
    a = scale(scale(x, by=0.5, slope=0.25), slope=0.5)
    np.testing.assert_allclose(tensmith.Session(model).run({"x": x})["y"], a + scale(a, 4), 1e-6)


def test_recursive_function_is_refused():
    model = with_functions("y = local.F(x)", "F (x) => (y) { y = local.F(x) }")
    with pytest.raises(tensmith.UnsupportedError, match="calls itself"):
        tensmith.Session(model)


def test_exponential_functions_are_refused():
    body = "F{0} (x) => (y) {{ a = local.F{1}(x)  y = local.F{1}(a) }}"
    functions = [body.format(level, level + 1) for level in range(40)]
    model = with_functions("y = local.F0(x)", *functions, "F40 (x) => (y) { y = Neg(x) }")
    with pytest.raises(tensmith.UnsupportedError, match="functions expand to more than"):
        tensmith.Session(model)
