"""The Python side of a session: arguments, exceptions, lifetimes and threads."""

import gc
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensmith
from tiny_models import WEIGHTS, identity, layer, lookup, parse

X = np.arange(8, dtype=np.float32).reshape(2, 4) - 3
Y = np.maximum(X @ WEIGHTS, 0)


@pytest.fixture
def session():
    return tensmith.Session(layer())


def test_a_model_may_come_in_any_form(tmp_path):
    serialized = layer().SerializeToString()
    path = tmp_path / "modèle one.onnx"
    path.write_bytes(serialized)
    model = tensmith.Model(path)
    model.save(tmp_path / "saved.onnx")
    forms = [layer(), serialized, bytearray(serialized), path, str(path), model]
    for form in [*forms, model.serialize(), tmp_path / "saved.onnx"]:
        np.testing.assert_array_equal(tensmith.Session(form).run({"x": X})["y"], Y, strict=True)


def test_a_model_is_examined_without_a_session():
    model = tensmith.Model(parse("(float x) => (float y) { y = Imaginary(x) }"))
    assert model.describe()["operators"] == {"Imaginary": 1}
    assert "Imaginary" in model.to_dot()


def test_inputs_and_outputs_are_described():
    session = tensmith.Session(lookup())
    assert session.inputs[0] == ("ids", np.dtype(np.int64), ("batch", "length"))
    assert session.outputs == [("rows", np.dtype(np.float32), (None, None, 3))]
    assert tensmith.Session(identity(bool)).inputs[0].shape is None


def test_outputs_come_in_the_order_asked_for(session):
    assert list(session.run({"x": X})) == ["y", "negated"]
    outputs = session.run(types.MappingProxyType({"x": X}), ("negated", "product"))
    assert list(outputs) == ["negated", "product"]
    np.testing.assert_array_equal(outputs["product"], X @ WEIGHTS)


def test_an_optional_input_is_converted_and_replaces_its_initializer():
    graph = "(float[2] x, float[2] bias) => (float[2] y) { y = Add(x, bias) }"
    session = tensmith.Session(parse(graph, bias=np.float32([10, 20])))
    assert [info.name for info in session.optional_inputs] == ["bias"]
    assert session.run({"x": [1, 2]})["y"].tolist() == [11, 22]
    assert session.run({"x": [1, 2], "bias": [3, 4]})["y"].tolist() == [4, 6]


def test_many_inputs_and_outputs():
    inputs, outputs = (", ".join(f"int32 {name}{i}" for i in range(20)) for name in "xy")
    nodes = " ".join(f"y{i} = Neg(x{i})" for i in range(20))
    session = tensmith.Session(parse(f"({inputs}) => ({outputs}) {{ {nodes} }}"))
    results = session.run({f"x{i}": i for i in reversed(range(20))})
    assert results == {f"y{i}": -i for i in range(20)}


def test_an_output_is_an_ordinary_array_that_outlives_its_session():
    session = tensmith.Session(layer())
    y = session.run({"x": X})["y"]
    session.run({"x": -X})
    del session
    gc.collect()
    assert type(y) is np.ndarray
    assert y.flags.c_contiguous
    y.flags.writeable = False
    y.flags.writeable = True
    y += 1
    np.testing.assert_array_equal(y, Y + 1)


def test_outputs_go_to_the_arrays_given(session):
    x, y = X.copy(), np.empty_like(Y)
    outputs = session.run({"x": x}, out={"y": y, "negated": x})
    assert outputs["y"] is y
    np.testing.assert_array_equal(y, Y)
    np.testing.assert_array_equal(x, -X)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ({"y": Y.tolist()}, "a NumPy array"),
        ({"y": np.broadcast_to(Y, Y.shape)}, "writable"),
        ({"y": np.asfortranarray(Y)}, "C-contiguous"),
        ({"y": Y.astype(Y.dtype.newbyteorder())}, "byte order"),
        ({"y": Y.astype(np.float64)}, "float64"),
        ({"y": Y.astype(np.complex64)}, "complex64"),
        ({"y": Y[:1].copy()}, r"\[1, 3\]"),
        ({"z": Y.copy()}, "'z', which is no output"),
    ],
)
def test_an_unfit_output_array_is_refused(session, out, message):
    with pytest.raises(tensmith.Error, match=message):
        session.run({"x": X}, out=out)


def test_variables_are_read_and_assigned():
    graph = "(float[2] x) => (float[2] sum) { sum = Add(total, x) }"
    model = parse(graph, total=np.zeros(2, np.float32))
    session = tensmith.Session(model, variables={"total": "sum"})
    session.variables["total"] = [10, 20]
    session.run({"x": [1, 2]})
    assert {name: x.tolist() for name, x in session.variables.items()} == {"total": [11, 22]}
    with pytest.raises(KeyError):
        session.variables["sum"] = [0, 0]


def test_profile_and_statistics(session):
    plan = session.profile({"x": X}, runs=2)
    assert plan["instruction_set"] == tensmith.instruction_sets()[-1]
    assert sum(kernel["flops"] for kernel in plan["kernels"]) >= 2 * X.size * 3
    before = session.statistics.plans_built
    session.run({"x": X[:1]})
    assert session.statistics.plans_built == before + 1


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, '"x"'),
        ({"x": X, "extra": X}, '"extra"'),
        ({"x": X.T}, r"\[4, 2\]"),
        ({"x": X.astype(np.int64)}, "int64"),
        ({0: X}, "name must be text"),
        ({"x\0": X}, "name must be text"),
        ([X], "of type list"),
    ],
)
def test_a_session_is_usable_after_bad_inputs(session, inputs, message):
    with pytest.raises(ValueError, match=message) as raised:
        session.run(inputs)
    assert isinstance(raised.value, tensmith.Error)
    np.testing.assert_array_equal(session.run({"x": X})["y"], Y)


@pytest.mark.parametrize(("outputs", "message"), [("y", "a list"), (["z"], '"z"'), ([1], "text")])
def test_bad_output_names(session, outputs, message):
    with pytest.raises(tensmith.Error, match=message):
        session.run({"x": X}, outputs)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("threads", 0),
        ("threads", 1.5),
        ("threads", 2**40),
        ("device", "tpu"),
        ("compile", True),
        ("instruction_set", "mmx"),
        ("engine", "fast"),
        ("plan_cache_capacity", -1),
    ],
)
def test_bad_options(option, value):
    with pytest.raises(tensmith.ArgumentError, match=f"{option} is ['\"]?{value}"):
        tensmith.Session(layer(), **{option: value})


def test_each_error_is_also_the_built_in_one(tmp_path):
    unsupported = parse("(float x) => (float y) { y = Imaginary(x) }")
    for model, ours, built_in in [
        (tmp_path / "absent.onnx", tensmith.MissingFileError, FileNotFoundError),
        (tmp_path, tensmith.FileError, OSError),
        (b"not a model", tensmith.ModelError, ValueError),
        (unsupported, tensmith.UnsupportedError, NotImplementedError),
        (42, tensmith.ArgumentError, ValueError),
    ]:
        with pytest.raises(ours) as raised:
            tensmith.Session(model)
        assert isinstance(raised.value, built_in)
        assert isinstance(raised.value, tensmith.Error)


def test_runs_leak_no_reference(session):
    x, y, wrong = X.copy(), np.empty_like(Y), X.astype(np.int64)

    def run_every_way():
        for _ in range(100):
            session.run({"x": x})
            session.run({"x": x.tolist()}, ["y"], out={"y": y})
            for inputs in {"x": wrong}, {"x": x, "extra": x}:
                with pytest.raises(tensmith.InputError):
                    session.run(inputs, out={"y": y})
        gc.collect()
        return [sys.getrefcount(held) for held in (x, y, wrong, x.dtype)], sys.getallocatedblocks()

    references, blocks = run_every_way()
    later_references, later_blocks = run_every_way()
    assert later_references == references
    assert later_blocks - blocks < 50  # A leak would be 100 at least.


def test_a_conversion_may_empty_the_inputs():
    class Meddler:
        def __array__(self, dtype=None, copy=None):
            inputs.clear()
            return np.array([[1]])

    inputs = {"ids": Meddler(), "offsets": np.array([[2]])}
    np.testing.assert_array_equal(tensmith.Session(lookup()).run(inputs)["rows"][0, 0], WEIGHTS[3])


def test_threads_share_a_session():
    session = tensmith.Session(layer(), threads=2, plan_cache_capacity=3)

    def check(seed):
        random = np.random.default_rng(seed)
        for rows in random.choice([1, 2, 3, 5, 8, 20_000], 40):
            x = random.integers(-9, 9, (rows, 4)).astype(np.float32)
            np.testing.assert_array_equal(session.run({"x": x})["y"], np.maximum(x @ WEIGHTS, 0))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(check, range(6)))


def test_ml_dtypes_is_imported_only_when_one_of_its_types_is_named():
    program = """
import sys, tensmith
x = tensmith.Tensor([1.5]) * 2
assert "ml_dtypes" not in sys.modules
assert x.astype("bfloat16").dtype.name == "bfloat16"
"""
    subprocess.run([sys.executable, "-c", program], check=True)
