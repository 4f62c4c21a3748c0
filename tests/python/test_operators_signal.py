"""Fourier transforms against NumPy's, on lengths that take each path through the kernel."""

import numpy as np
import pytest

import tensmith
from operator_cases import FLOATS, Case, Random, by_formula, by_onnxruntime, each, small


def as_complex(x):
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def by_numpy(transform, **arguments):
    def formula(x, *_):
        y = transform(as_complex(x), **arguments)
        return np.stack([y.real, y.imag], -1) if np.iscomplexobj(y) else y[..., None]

    return by_formula(formula)


def short_time(signal, step, window):
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(signal), len(window), axis=1)
    y = (np.fft.fft if signal.shape[-1] == 2 else np.fft.rfft)(frames[:, ::step] * window)
    return np.stack([y.real, y.imag], -1)


def dft(name, x, transform, length=None, axis=-2, **attributes):
    reference = by_numpy(transform, n=length, axis=axis + (axis < 0))
    return Case(name, "DFT", x, length, axis, reference=reference, **attributes)


def mel(bands, length, rate, low, high):
    edges = np.float32(low), np.float32(high)
    return Case(f"{bands}_bands", "MelWeightMatrix", bands, length, rate, *edges)


LENGTHS = [1, 2, 3, 4, 8, 30, 31, 37, 64, 74, 400, 961, 1009, 2048, 65537]

CASES = [
    *(dft(f"length_{n}", small(3, n, 2, dtype=np.float64), np.fft.fft) for n in LENGTHS),
    *(dft("many_signals", small(7, 45, 60, 2, dtype=t), np.fft.fft) for t in FLOATS),
    dft("padded", (5, 19, 3, 1), np.fft.fft, 41, axis=1),
    dft("cropped_inverse", (23, 4, 2), np.fft.ifft, 15, axis=0, inverse=1),
    dft("no_signals", (0, 8, 2), np.fft.fft),
    *(dft(f"real_{n}", (3, n, 1), np.fft.rfft, onesided=1) for n in (1, 16, 17)),
    *(
        dft(f"to_real_{n}", (3, 9, 2), np.fft.irfft, n, onesided=1, inverse=1)
        for n in (None, 1, 6, 17, 40)
    ),
    Case("default_axis", "DFT", (2, 6, 5, 2), opset=17, reference=by_numpy(np.fft.fft, axis=1)),
    Case("real", "STFT", (2, 3001, 1), 160, small(400), reference=by_formula(short_time)),
    Case("complex", "STFT", (3, 99, 2), 7, small(37), onesided=0, reference=by_formula(short_time)),
    Case("no_window", "STFT", small(2, 50), 3, None, 16, reference=by_onnxruntime),
    mel(80, 400, 16000, 0, 8000),
    mel(23, 511, 22050, 133, 6855),
]


@each(CASES)
def test_operator_matches_reference(case):
    case.check()


def test_reference_engine_and_threads_agree():
    case = dft("engines", Random((150, 74, 2)), np.fft.fft)
    arrays = case.arrays()
    one, three, direct = (
        next(case.runs(arrays, **options))()["y0"]
        for options in ({"threads": 1}, {"threads": 3}, {"engine": "reference"})
    )
    np.testing.assert_array_equal(one, three)
    np.testing.assert_allclose(one, direct, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("parts", "DFT", (2, 8, 3)), "extent 1 .real. or 2"),
        (Case("last_axis", "DFT", (2, 8, 2), None, -1), "axis is the last"),
        (Case("no_length", "DFT", (2, 8, 2), 0), "dft_length is 0"),
        (Case("complex", "DFT", (2, 8, 2), onesided=1), "must be real"),
        (Case("no_step", "STFT", (1, 8, 1), 0), "frame_step is 0"),
        (Case("long_frame", "STFT", (1, 8, 1), 1, (9,)), "longer than the signal"),
    ],
)
def test_bad_node_is_refused(case, message):
    case.check_refused(message, tensmith.Error)
