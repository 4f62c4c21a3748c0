"""What `make dist` wrote, each in a new environment and far from the checkout."""

import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import cmake
import huggingface_hub
import numpy as np
import onnxruntime
import pytest

ROOT = Path(__file__).parents[2]

RUN = """
import sys, numpy, tensmith
assert tensmith.__file__.startswith(sys.prefix), tensmith.__file__
session = tensmith.Session(sys.argv[1])
inputs = dict(numpy.load("inputs.npz"))
session.run(inputs)
try:
    session.compile()
except tensmith.UnsupportedError as error:
    print(error)
numpy.savez("outputs.npz", **session.run(inputs))
print(session.profile(inputs)["tier"])
"""


def built(pattern):
    [path] = (ROOT / "dist").glob(pattern)
    return path


def files_of_checkout():
    if not (ROOT / ".git").exists():
        pytest.skip("only a git checkout says which files are the project's")

    def listed(*options):
        command = ["git", "ls-files", "-z", *options]
        return set(subprocess.check_output(command, cwd=ROOT, text=True).split("\0")[:-1])

    tracked = listed()
    folders = tuple({name.partition("/")[0] + "/" for name in tracked})
    new = {name for name in listed("--others", "--exclude-standard") if name.startswith(folders)}
    return (tracked | new) - listed("--deleted")


def test_the_sdist_is_the_checkout_without_what_only_git_and_ci_use():
    with tarfile.open(built("*.tar.gz")) as sdist:
        names = {member.name.partition("/")[2] for member in sdist if not member.isdir()}
    expected = {name for name in files_of_checkout() if not name.startswith((".ci/", ".git"))}
    assert names == expected | {"PKG-INFO"}


def test_the_wheel_is_the_package_and_one_extension():
    with zipfile.ZipFile(built("*.whl")) as wheel:
        names = {name for name in wheel.namelist() if not name.endswith("/")}
    package = {x.removeprefix("python/") for x in files_of_checkout() if x.startswith("python/")}
    expected = {name for name in package if not name.startswith("tensmith/extension/")}
    assert expected <= names
    [extension] = (name for name in names - expected if ".dist-info/" not in name)
    assert extension.startswith("tensmith/_core.")
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)


def install(package, folder, path):
    """Gives a function that runs one of the environment's programs, with `path` as its PATH."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    programs = folder / "venv/bin"
    # ccache knows the checkout's objects by their relative paths, and by CMake's order of flags.
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
        "CCACHE_BASEDIR": str(folder),
        "CMAKE_EXECUTABLE": str(Path(cmake.CMAKE_BIN_DIR) / "cmake"),
        "PATH": path,
        "SKBUILD_BUILD_DIR": "build/wheel",
        "TMPDIR": str(folder),
    }
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    subprocess.run([*pip, "install", "--no-compile", package], env=variables, check=True)

    def run(program, *arguments):
        bare = {"HOME": str(folder), "PATH": path}
        command = [programs / program, *arguments]
        return subprocess.check_output(command, cwd=folder, env=bare, text=True)

    return run


@pytest.mark.parametrize(("pattern", "has_compiler"), [("*.whl", False), ("*.tar.gz", True)])
def test_an_installation_runs_minilm(pattern, has_compiler, tmp_path):
    minilm = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    path = os.environ["PATH"] if has_compiler else str(tmp_path / "venv/bin")
    run = install(built(pattern), tmp_path, path)
    assert "last_hidden_state" in run("tensmith", "run", minilm, "--shape", "input_ids=2,16")

    ids = np.random.default_rng(0).integers(1000, 30000, (2, 16))
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    np.savez(tmp_path / "inputs.npz", **inputs)
    report = run("python", "-c", RUN, minilm)
    assert ("no C compiler" in report) != has_compiler
    assert report.split()[-1] == ("compiled" if has_compiler else "interpreted")
    [expected] = onnxruntime.InferenceSession(minilm).run(None, inputs)
    result = np.load(tmp_path / "outputs.npz")["last_hidden_state"]
    np.testing.assert_allclose(result, expected, atol=1e-4, strict=True)
