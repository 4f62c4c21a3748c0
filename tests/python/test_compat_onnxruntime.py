"""tensmith.compat.onnxruntime, judged by doing the same with ONNX Runtime itself."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime as real
import pytest

import tensmith
import tensmith.compat.onnxruntime as ours
from tiny_models import WEIGHTS, identity, layer, parse

X = np.arange(8, dtype=np.float32).reshape(2, 4) - 3


def both(model):
    return [module.InferenceSession(model.SerializeToString()) for module in (ours, real)]


def facts(value, names):
    return {name: getattr(value, name) for name in names}


@pytest.mark.parametrize("names", [None, [], ["negated"], ("negated", "y")])
@pytest.mark.parametrize("x", [X, X.tolist(), np.asfortranarray(X)])
def test_run_gives_a_list_in_the_order_asked(names, x):
    results, expected = (s.run(output_names=names, input_feed={"x": x}) for s in both(layer()))
    assert isinstance(results, list)
    for result, reference in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, reference, strict=True)


def overridable():
    graph = "(float[n, 3] x, float[4, 3] weights) => (float[4, 3] y) { y = Add(x, weights) }"
    return parse(graph, weights=WEIGHTS)


DTYPES = [np.float16, np.float32, np.float64, np.bool_, np.uint8, np.int64, object]
CONTAINERS = parse("""(seq(float[2]) items, optional(int64[n]) maybe, float[n, 2] scores) => (
    float[2] first, bool given, seq(map(string, float)) named
) {
    zero = Constant<value_int = 0>()
    first = SequenceAt(items, zero)
    given = OptionalHasElement(maybe)
    named = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b"]>(scores)
}""")
CONTAINERS.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 1))
DESCRIBED = [
    CONTAINERS,
    layer(),
    overridable(),
    identity(np.int32, ["n", None, 3]),
    identity(np.int8, []),
]


@pytest.mark.parametrize("model", DESCRIBED + [identity(dtype) for dtype in DTYPES])
@pytest.mark.parametrize("method", ["get_inputs", "get_outputs", "get_overridable_initializers"])
def test_ports_are_described_alike(model, method):
    model.ir_version = 8
    found, expected = (
        [facts(port, ["name", "type", "shape"]) for port in getattr(session, method)()]
        for session in both(model)
    )
    assert found == expected


def test_containers_are_lists_and_dicts():
    feed = {"items": [X[0, :2], X[1, :2]], "maybe": None, "scores": X[:, :2]}
    results, expected = (session.run(None, feed) for session in both(CONTAINERS))
    np.testing.assert_equal(results, expected)


def test_metadata_is_described_alike():
    model = layer()
    model.producer_name, model.producer_version, model.domain = "maker", "2", "org.example"
    model.doc_string, model.graph.doc_string, model.model_version = "Étude", 'a "graph"', 7
    onnx.helper.set_model_props(model, {"names": "{0: 'cat'}", "stride": "32"})
    names = [name for name in dir(real.ModelMetadata) if not name.startswith("_")]
    found, expected = (facts(session.get_modelmeta(), names) for session in both(model))
    assert found == expected


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_fields_and_defaults(kind):
    options, expected = getattr(ours, kind)(), getattr(real, kind)()
    for name in dir(expected):
        if not name.startswith("_") and not callable(default := getattr(expected, name)):
            assert getattr(options, name) == getattr(default, "value", default), name
            setattr(options, name, getattr(options, name))
    with pytest.raises(AttributeError):
        options.misspelt = 1


@pytest.mark.parametrize("kind", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"])
def test_enumerations_have_the_same_members(kind):
    found, expected = (getattr(module, kind).__members__ for module in (ours, real))
    assert {name: int(x) for name, x in expected.items()} == found


def test_missing_provider_is_passed_over():
    options = ours.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = [("ROCMExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="ROCMExecutionProvider"):
        session = ours.InferenceSession(layer().SerializeToString(), options, providers)
    assert (
        session.get_providers() == ours.get_available_providers()[-1:] == ["CPUExecutionProvider"]
    )
    entry = session.get_session_options().get_session_config_entry(
        "session.intra_op.allow_spinning"
    )
    assert entry == "0"


def test_cuda_provider_is_used_exactly_where_there_is_a_device(recwarn):
    has_cuda = any(found.device == "cuda:0" for found in tensmith.devices())
    expected = ["CUDAExecutionProvider"] * has_cuda + ["CPUExecutionProvider"]
    session = ours.InferenceSession(layer().SerializeToString())
    session.set_providers(["CUDAExecutionProvider", "CPUExecutionProvider"], [{"device_id": 0}, {}])
    assert session.get_providers() == ours.get_available_providers() == expected
    assert ours.get_device() == ("GPU" if has_cuda else "CPU")
    assert len(recwarn) == (not has_cuda)


def test_sessions_draw_differently_until_a_seed_is_set(monkeypatch):
    monkeypatch.setattr(ours._session, "_seed", None)  # So that it is put back.
    model = parse("() => (float[9] y) { y = RandomNormal<shape = [9]>() }").SerializeToString()

    def draw_twice():
        return [ours.InferenceSession(model).run(None, {}) for _ in range(2)]

    assert not np.array_equal(*draw_twice())
    ours.set_seed(5)
    assert np.array_equal(*draw_twice())


def run_layer(module, names, feed, terminate=False):
    options = module.RunOptions()
    options.terminate = terminate
    module.InferenceSession(layer().SerializeToString()).run(names, feed, options)


MALFORMED = parse("(float[2] x) => (float[2] y) { y = Relu(x, x) }").SerializeToString()
FAULTS = {
    "NoSuchFile": lambda module: module.InferenceSession("absent.onnx"),
    "InvalidProtobuf": lambda module: module.InferenceSession(b"\xff" * 20),
    "InvalidGraph": lambda module: module.InferenceSession(MALFORMED),
    "InvalidArgument-shape": lambda module: run_layer(module, None, {"x": X.T}),
    "InvalidArgument-input": lambda module: run_layer(module, None, {"x": X, "z": X}),
    "InvalidArgument-output": lambda module: run_layer(module, ["z"], {"x": X}),
    "Fail": lambda module: run_layer(module, None, {"x": X}, terminate=True),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("module", [ours, real], ids=["tensmith", "onnxruntime"])
def test_faults_raise_the_same_class(module, fault):
    with pytest.raises(getattr(module.capi.onnxruntime_pybind11_state, fault.partition("-")[0])):
        FAULTS[fault](module)


def test_terminate_stops_only_the_runs_that_it_was_given_to():
    model = parse("""(int64 count, int64 start) => (int64 total) {
        total = Loop(count, "", start) <
            body = step (int64 i, bool go, int64 sum) => (bool on, int64 next) {
                on = Identity(go)
                next = Add(sum, i)
            }
        >
    }""")
    session, options = ours.InferenceSession(model.SerializeToString()), ours.RunOptions()
    count = 300_000
    with ThreadPoolExecutor() as pool:
        endless = pool.submit(session.run, None, {"count": 2**62, "start": 0}, options)
        time.sleep(0.05)
        other = pool.submit(session.run, None, {"count": count, "start": 0})
        options.terminate = True
        with pytest.raises(ours.capi.onnxruntime_pybind11_state.Fail, match="terminate"):
            endless.result()
        assert other.result() == [count * (count - 1) // 2]
    options.terminate = False
    assert session.run(None, {"count": 4, "start": 0}, options) == [6]


def test_command_serves_it_under_its_own_name(tmp_path):
    onnx.save(layer(), tmp_path / "layer.onnx")
    (tmp_path / "client.py").write_text("""
import onnxruntime as rt
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
rt.disable_telemetry_events()
print(rt.get_build_info().split()[0])
session = rt.InferenceSession(__file__.replace("client.py", "layer.onnx"))
print(session.run(None, {"x": [[1] * 4]})[1])
try:
    rt.InferenceSession("absent.onnx")
except NoSuchFile:
    print("caught")
""")
    command = [sys.executable, "-m", "tensmith", "compat", tmp_path / "client.py"]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert printed.splitlines() == ["tensmith", "[[-1. -1. -1. -1.]]", "caught"]
