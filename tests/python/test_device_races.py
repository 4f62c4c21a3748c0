"""Runs each heavy kernel under Oclgrind, a simulator that reports races and stray accesses.

A process chooses its OpenCL drivers once, so this file is also the script that the test starts.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensmith
import test_device_kernels as kernels

DRIVER = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")


@pytest.mark.sweep
@pytest.mark.skipif(not DRIVER.exists(), reason="Oclgrind is not installed")
def test_oclgrind_reports_nothing(tmp_path):
    (tmp_path / "oclgrind.icd").write_text(f"{DRIVER}\n")
    settings = {"OCL_ICD_VENDORS": str(tmp_path), "OCLGRIND_DATA_RACES": "1"}
    done = subprocess.run(
        [sys.executable, __file__], env=os.environ | settings, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "Oclgrind" in done.stdout


def run_once(gpu, model, feeds, kind, names=None):
    return list(tensmith.Session(model, device=gpu).run(feeds, names).values())


def run_small_cases(gpu):
    """Each goes round its loops at least twice, and no more, since the simulator is slow."""
    for sizes in (19, 35, 21, 1, 0), (17, 270, 18, 0, 1), (5, 600, 33, 0, 0), (9, 5, 3, 0, 0):
        kernels.check(gpu, kernels.gemm(*sizes), "matmul")
    kernels.check(gpu, kernels.nbits((3,), 96, 5, 4, 32, "packed"), "block_matmul")
    for operator, x, w in [
        ("Conv<strides=[2,1], pads=[1,1,1,1]>", (1, 9, 4, 3), (9, 9, 2, 2)),
        ("Conv<group=3, pads=[1,1]>", (2, 3, 70), (3, 1, 3)),
    ]:
        feeds = kernels.draw(operator, x=x, w=w)
        kernels.check_with_gradients(gpu, f"y = {operator}(x, w)", feeds, "convolution")
    kernels.test_pool_and_its_gradient(gpu, ("volume", np.float32))
    for sizes in (5, 66, 17, 3), (1, 260, 5, 6):
        feeds = {
            name: x[:1] if x.ndim == 4 else x for name, x in kernels.attention_feeds(*sizes).items()
        }
        kernels.check_attention(gpu, "masked", feeds)
    kernels.test_scatter_applies_updates_in_order(gpu, ("add", np.float32, 270, 9, (2,)))
    kernels.test_scatter_along_a_middle_axis(gpu, 4)
    kernels.test_scan(gpu, ((2, 300, 3), 1, np.float32))


if __name__ == "__main__":
    print(tensmith.devices())
    kernels.run_on = run_once
    run_small_cases("opencl")
