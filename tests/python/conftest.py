import json
import os
from typing import NamedTuple

import huggingface_hub
import numpy as np
import onnx
import pytest

import tensmith
from tensmith.cli import main
from tensmith.device import check_device
from tiny_models import X, layer, lookup


def pytest_addoption(parser):
    parser.addoption("--sweep", action="store_true", help="also run the tests marked `sweep`")
    parser.addoption("--device", action="append", help="for `gpu`; by default cuda and opencl")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("sweep"):
        items[:] = [item for item in items if not item.get_closest_marker("sweep")]


def pytest_generate_tests(metafunc):
    if "gpu" in metafunc.fixturenames:
        names = metafunc.config.getoption("device") or ["opencl", "cuda"]
        metafunc.parametrize("gpu", names, indirect=True)


@pytest.fixture
def gpu(request):
    """Each kind of device in turn. One that was asked for must be there, as must OpenCL in CI."""
    try:
        check_device(request.param)
    except tensmith.UnsupportedError as error:
        is_required = request.param == "opencl" and os.environ.get("CI")
        (pytest.fail if is_required or request.config.getoption("device") else pytest.skip)(
            str(error)
        )
    return request.param


@pytest.fixture(scope="session", autouse=True)
def _private_disk_cache(tmp_path_factory):
    """No test reads or fills the user's own cache of compiled loops."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENSMITH_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        if "POCL_CACHE_DIR" not in os.environ:
            patch.setenv("POCL_CACHE_DIR", str(tmp_path_factory.mktemp("pocl")))
        yield


@pytest.fixture(params=tensmith.instruction_sets())
def instruction_set(request):
    """Each instruction set that this CPU has, in turn: pass it to tensmith.Session."""
    return request.param


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture(name="tensmith")
def command_line(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds layer.onnx, lookup.onnx and x.npy."""
    monkeypatch.chdir(tmp_path)
    onnx.save(layer(), "layer.onnx")
    onnx.save(lookup(), "lookup.onnx")
    np.save("x.npy", X)

    def run(command, *more):
        try:
            status = main([*command.split(), *more])
        except SystemExit as stop:
            status = stop.code
        return Result(status, *capsys.readouterr())

    return run


def minilm_file(name):
    """The path of a real all-MiniLM-L6-v2. Offline its tests are skipped, except in CI."""
    file = "Xenova/all-MiniLM-L6-v2", f"onnx/{name}"
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(*file), str):
        return cached
    if not os.environ.get("CI"):
        try:
            huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(*file), timeout=10)
        except Exception as error:  # The hub's client has no one base class for its failures.
            pytest.skip(f"Hugging Face cannot be reached: {error}")
    return huggingface_hub.hf_hub_download(*file)


@pytest.fixture(scope="session")
def minilm():
    return minilm_file("model.onnx")


@pytest.fixture(scope="session")
def minilm_int8():
    return minilm_file("model_quantized.onnx")
