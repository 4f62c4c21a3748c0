"""Builds and runs exported models, as their users would."""

import os
import shutil
import subprocess

import numpy as np
import pytest

WARNINGS = "-Wall -Wextra -Werror"
QUICKLY = f"CFLAGS=-O0 {WARNINGS}"  # Optimising changes no bit, and takes most of the time.


def require(*programs):
    """CI installs them all, so there a missing one is a failure."""
    for program in programs:
        if not shutil.which(program):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


def execute(*command, folder=None):
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")


def succeed(*command, folder=None):
    result = execute(*command, folder=folder)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def make(folder, *arguments):
    return succeed("make", f"-j{os.cpu_count()}", "-C", folder, *arguments)


def attempt(folder, inputs, output_count, launcher=()):
    """Gives the finished process, and the outputs' files."""
    sources = [folder / f"in{i}.raw" for i in range(len(inputs))]
    for path, array in zip(sources, inputs, strict=True):
        path.write_bytes(array.tobytes())
    results = [folder / f"out{i}.raw" for i in range(output_count)]
    return execute(*launcher, "./run", *sources, *results, folder=folder), results


def run(folder, inputs, like, launcher=()):
    """The outputs, read with the types and the shapes of the arrays in `like`."""
    like = list(like)
    process, files = attempt(folder, list(inputs), len(like), launcher)
    assert (process.returncode, process.stderr) == (0, "")
    return [
        np.fromfile(path, x.dtype).reshape(x.shape) for path, x in zip(files, like, strict=True)
    ]


def assert_same_bits(results, expected):
    for position, (result, array) in enumerate(zip(results, expected, strict=True)):
        assert result.tobytes() == array.tobytes(), f"output {position} has other bits"
