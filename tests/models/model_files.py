"""Finds the real models. Each is downloaded or exported once, and kept.

TENSMITH_MODELS names the folder for exports, and TENSMITH_EXPORT_PYTHON an interpreter that has
PyTorch and Optimum. Without that, micromamba makes one, since PyPI's PyTorch brings CUDA with it.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import huggingface_hub

FOLDER = Path(os.environ.get("TENSMITH_MODELS") or Path(__file__).parents[2] / "build/models")
PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def made_once(name, make):
    """The folder `name`, which `make` fills. One that is interrupted leaves nothing behind."""
    folder = FOLDER / name
    if not folder.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            make(Path(scratch) / name)
            (Path(scratch) / name).rename(folder)
    return folder


def packages(*requirements):
    """A folder for PYTHONPATH, with these packages and none that they depend on."""
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
    return made_once(
        requirements[0],
        lambda folder: subprocess.run([*install, folder, *requirements], check=True),
    )


def export_python():
    if named := os.environ.get("TENSMITH_EXPORT_PYTHON"):
        return named
    prefix = FOLDER.absolute() / "exporter"
    python = prefix / "bin/python"
    if not (prefix / "bin/optimum-cli").exists():
        create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
        subprocess.run(
            [*create, "--prefix", prefix, "python=3.11", "pytorch-cpu", "pip"], check=True
        )
        wanted = ["optimum-onnx==0.1.0", "onnxruntime", "onnxscript>=0.7"]
        subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], check=True)
    return python


def exported(name):
    """The folder of one of the models in export.py."""
    script = Path(__file__).with_name("export.py")
    return made_once(
        name, lambda folder: subprocess.run([export_python(), script, folder, name], check=True)
    )


def downloaded(repository, file):
    return Path(huggingface_hub.hf_hub_download(repository, file))


def piper_voice():
    downloaded("rhasspy/piper-voices", f"{PIPER_VOICE}.json")
    return downloaded("rhasspy/piper-voices", PIPER_VOICE)
