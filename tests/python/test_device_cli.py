"""`tensmith devices`, and --device."""

import re

import numpy as np
import onnx

from tiny_models import Y, parse


def test_devices_are_listed_under_the_names_that_choose_them(tensmith, gpu):
    found = tensmith("devices --json").json
    names = [device["device"] for device in found["devices"]]
    assert any(name.startswith(gpu) for name in names)
    assert {name.partition(":")[0] for name in names} ^ {*found["unavailable"]} == {
        "cuda",
        "opencl",
    }
    assert all(name in tensmith("devices").out for name in ["cpu", *names])


def test_run_and_check_on_a_device(tensmith, gpu):
    assert tensmith(f"run layer.onnx x=x.npy -o y.npz --device {gpu}").status == 0
    np.testing.assert_array_equal(np.load("y.npz")["y"], Y)
    assert tensmith(f"check layer.onnx --against reference --device {gpu}").status == 0


def test_inspect_shows_each_transfer(tensmith, gpu):
    assert "none but inputs and outputs" in tensmith(f"inspect layer.onnx --device {gpu}").out
    onnx.save(
        parse("(float[1, 64, 1] x) => (spectrum) { spectrum = DFT<axis = 1>(x) }"), "dft.onnx"
    )
    shown = tensmith(f"inspect dft.onnx --device {gpu}").out
    assert re.search(r"fourier +spectrum +512 B +512 B", shown.partition("Run on the host")[2])


def test_a_device_that_is_not_there_is_one_line_of_error(tensmith):
    result = tensmith("run layer.onnx --device cuda:99")
    assert (result.status, result.out) == (1, "")
    assert result.err.count("\n") == 1 and "cuda" in result.err
