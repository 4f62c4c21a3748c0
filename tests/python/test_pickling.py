"""A session in another process: it pickles with its model, its options and its variables."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx
import pytest

import tensmith
from tensmith import Builder, Model, Session
from tensmith.compat import onnxruntime
from tiny_models import WEIGHTS, layer, parse

X = np.arange(-4, 4, dtype=np.float32).reshape(2, 4)
EXPECTED = np.maximum(X @ WEIGHTS, 0)


def round_trip(value):
    return pickle.loads(pickle.dumps(value))


@pytest.fixture
def path(tmp_path):
    onnx.save(layer(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_sessions_of_every_source_run_in_a_pool(method, path):
    Model(path).save(path.with_name("apart.onnx"), external_data=True)
    sources = path, path.with_name("apart.onnx"), path.read_bytes(), layer(), Model(path)
    sessions = [Session(source) for source in sources]
    sessions[0].run({"x": X})
    theirs = onnxruntime.InferenceSession(path)
    for file in path.parent.iterdir():
        file.unlink()
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        for session in sessions:
            np.testing.assert_array_equal(
                pool.submit(session.run, {"x": X}).result(60)["y"], EXPECTED
            )
        np.testing.assert_array_equal(
            pool.submit(theirs.run, ["y"], {"x": X}).result(60)[0], EXPECTED
        )


def test_options_are_kept():
    options = {"instruction_set": "baseline", "plan_cache_capacity": 1, "memory_limit": 2**24}
    session = round_trip(round_trip(Session(layer(), 3, compile="never", **options)))
    report = session.profile({"x": X})
    assert (report["threads"], report["instruction_set"]) == (3, "baseline")
    session.run({"x": X[:1]})
    session.compile()
    assert (session.statistics.plans_cached, session.statistics.loops_compiled) == (1, 0)
    with pytest.raises(tensmith.OutOfMemoryError):
        session.run({"x": np.zeros((2**21, 4), np.float32)})


@pytest.mark.parametrize("duplicate", [round_trip, copy.copy, copy.deepcopy])
def test_variables_are_kept_and_then_part(duplicate):
    model = parse("(float[4] x) => (float[4] sum) { sum = Add(total, x) }", total=X[0])
    session = Session(model, variables={"total": "sum"})
    session.run({"x": X[1]})
    duplicate(session).run({"x": X[1]})
    np.testing.assert_array_equal(duplicate(session).run({"x": X[1]})["sum"], X[0] + 2 * X[1])
    np.testing.assert_array_equal(session.variables["total"], X[0] + X[1])


def test_a_copy_draws_from_the_seed():
    builder = Builder()
    builder.output(builder.node("RandomUniform", shape=[8], outputs="y"))
    session = Session(builder.finish(), seed=1)
    session.set_seed(5)
    np.testing.assert_array_equal(round_trip(session).run({})["y"], session.run({})["y"])
    theirs = onnxruntime.InferenceSession(session.model.serialize())
    assert not np.array_equal(round_trip(theirs).run(None, {}), round_trip(theirs).run(None, {}))


def test_onnxruntimes_options_are_kept():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 3
    options.add_session_config_entry("key", "value")
    kept = round_trip(onnxruntime.InferenceSession(layer(), options)).get_session_options()
    assert (kept.intra_op_num_threads, kept.get_session_config_entry("key")) == (3, "value")


def test_a_model_past_protobufs_limit_goes_by_its_path(tmp_path):
    weight = onnx.TensorProto(name="weight", data_type=onnx.TensorProto.UINT8, dims=[2**31])
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="weight.bin")
    model = layer()
    model.graph.initializer.append(weight)
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with (tmp_path / "weight.bin").open("wb") as file:
        file.truncate(2**31)  # A hole, which takes no room.
    session = Session(path)
    assert len(pickle.dumps(session)) < 1000
    np.testing.assert_array_equal(round_trip(session).run({"x": X})["y"], EXPECTED)
    onnx.save(layer(), path)
    with pytest.raises(tensmith.FileError, match="has changed"):
        pickle.dumps(session)
