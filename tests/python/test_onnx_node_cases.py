"""onnx's own cases for each operator: every one passes, but for a short list with reasons."""

import functools
import random
import re
import warnings

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import tensmith.backend
from operator_cases import FLOATS, HALVES, TOLERANCES, by_onnx, by_onnxruntime


def by_inverse_transform(model, feeds):
    y = np.fft.ifft(feeds["x"].astype(np.float64) @ [1, 1j], axis=1)
    return [np.stack([y.real, y.imag], -1).astype(np.float32)]


# Cases whose stored results are wrong, each with the reference that judges it instead.
DISPUTED = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        by_onnxruntime,
        "It counts a window's overhang as padding, unlike onnx's other cases, ONNX Runtime and "
        "PyTorch.",
    ),
    "test_logsoftmax_small_log_probability_.*_expanded(_ver18)?": (
        by_onnx,
        "They spell out log(sum(exp(x))) node by node, which rounds away what they expect to see.",
    ),
    "test_dft_inverse(_opset19)?": (
        by_inverse_transform,
        "Where the answer is 0, they hold a float32 transform's rounding error of 2e-7.",
    ),
}

RANDOM = "test_bernoulli.*|test_training_dropout(_default)?(_mask)?"

# Every case that does not give its stored results, and why. docs/operators.md repeats this.
LEFT = {
    "test_image_decoder_.*": "Refused: ImageDecoder would need a library for each file format.",
    RANDOM: "They store what NumPy's generator drew, so only types and shapes are compared.",
    **{
        pattern: f"{reason} Another reference judges the result."
        for pattern, (_, reason) in DISPUTED.items()
    },
}


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def assert_matches(result, expected, case):
    if expected is None or isinstance(expected, list):
        assert type(result) is type(expected)
        for item, expected_item in zip(result or [], expected or [], strict=True):
            assert_matches(item, expected_item, case)
        return
    expected = np.asarray(as_array(expected))
    if expected.dtype.kind == "U":
        expected = expected.astype(object)
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    if re.fullmatch(RANDOM, case.name):
        return
    if expected.dtype not in FLOATS:
        np.testing.assert_array_equal(result, expected)
        return
    rtol = case.rtol
    if expected.dtype in HALVES:
        # onnx rounds every step of these to 16 bits, and tensmith only the last.
        rtol = max(rtol, 2 * TOLERANCES[expected.dtype.name])
    np.testing.assert_allclose(
        result.astype(np.float64), expected.astype(np.float64), rtol=rtol, atol=case.atol
    )


def run_case(case, device="CPU"):
    """Whether it gave its stored results, and not a dispute's."""
    judge = next((by for name, (by, _) in DISPUTED.items() if re.fullmatch(name, case.name)), None)
    prepared = tensmith.backend.prepare(case.model, device)
    names = [info.name for info in case.model.graph.input]
    for inputs, stored in case.data_sets:
        feeds = dict(zip(names, map(as_array, inputs), strict=True))
        outputs = judge(case.model, feeds) if judge else stored
        for result, expected in zip(prepared.run(feeds), outputs, strict=True):
            assert_matches(result, expected, case)
    return judge is None and not re.fullmatch(RANDOM, case.name)


@functools.cache
def load_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Building the cases overflows and divides by 0 on purpose.
        return load_model_tests(kind="node")


def check_cases(cases, device="CPU"):
    """Gives the names of those that are left."""
    left, faults = [], []
    for case in cases:
        try:
            if not run_case(case, device):
                left.append(case.name)
        except tensmith.UnsupportedError:
            left.append(case.name)
        except (AssertionError, tensmith.Error) as error:
            faults.append(f"{case.name}: {error}")
    assert not faults, "\n".join(faults)
    assert left == [case.name for case in cases if re.fullmatch("|".join(LEFT), case.name)]
    return left


def test_each_case_passes_or_is_listed():
    assert len(check_cases(load_cases())) <= 0.03 * len(load_cases())


def shuffled_cases():
    cases = sorted(load_cases(), key=lambda case: case.name)
    random.Random(0).shuffle(cases)
    return cases


def test_a_sample_passes_on_each_device(gpu):
    check_cases(shuffled_cases()[:40], gpu.upper())
