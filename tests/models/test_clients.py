"""Libraries written for ONNX Runtime, run unmodified on it and under `tensmith compat`."""

import json
import os
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest

import model_files

ROOT = Path(__file__).parents[2]
RUNTIMES = {"tensmith": ["-m", "tensmith", "compat"], "onnxruntime": []}


def run_client(runtime, packages, *words):
    path = os.pathsep.join(filter(None, [str(packages), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, *RUNTIMES[runtime], *words]
    environment = os.environ | {"PYTHONPATH": path}
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout


def speak(runtime, path, *options):
    packages = model_files.packages("piper-tts", "pathvalidate")
    words = ["--model", model_files.piper_voice(), "--output-file", path, *options]
    run_client(runtime, packages, "-m", "piper", *words, "--", "The quick brown fox jumps.")
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16) / 2**15


def test_piper_speaks_a_sentence(tmp_path):
    silent = "--noise-scale", "0", "--noise-w-scale", "0"
    samples, expected = (speak(runtime, tmp_path / "fixed.wav", *silent) for runtime in RUNTIMES)
    np.testing.assert_allclose(samples, expected, rtol=0, atol=1e-4 + 2**-15, strict=True)

    varied = speak("tensmith", tmp_path / "varied.wav")
    assert varied.size == pytest.approx(expected.size, rel=0.3)
    assert varied.std() == pytest.approx(expected.std(), rel=0.5)
    assert not np.array_equal(varied, samples)


IDENTIFY = """
import json, sys, magika
results = magika.Magika().identify_paths(sys.argv[1:])
print(json.dumps([(result.output.label, result.score) for result in results]))
"""


def test_magika_identifies_files(tmp_path):
    (tmp_path / "identify.py").write_text(IDENTIFY)
    names = ["Makefile", "pyproject.toml", "docs/cli.md", ".ci/run", "src/base/pool.c", "LICENSE"]
    files = [Path(__file__), Path(sys.executable).resolve(), *(ROOT / name for name in names)]
    packages = model_files.packages("magika")
    found, expected = (
        json.loads(run_client(runtime, packages, tmp_path / "identify.py", *files))
        for runtime in RUNTIMES
    )
    assert found == [[label, pytest.approx(score, abs=1e-4)] for label, score in expected]
    assert len({label for label, _ in found}) >= 6
