"""Training under mpiexec, with real processes on this machine. rank_cases.py has what they do."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import rank_cases
import tensmith
from training_models import batch_of

TIMEOUT_SECONDS = 120

# The first keep MPICH and Open MPI on the loopback interface. The rest let Open MPI run as root,
# with more ranks than cores.
SETTINGS = {
    "HYDRA_IFACE": "lo",
    "UCX_NET_DEVICES": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OPENBLAS_NUM_THREADS": "1",
}


@pytest.fixture(scope="module")
def launch():
    """Runs a job, and gives its exit status and its output. It fails the test if the job hangs."""
    lack = None
    if not shutil.which("mpiexec") or not importlib.util.find_spec("mpi4py"):
        lack = "mpiexec or mpi4py is not installed"
    else:
        code = "import mpi4py; mpi4py.rc.initialize = False; import mpi4py.MPI"
        probe = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        lack = probe.returncode and f"mpi4py cannot load MPI: {probe.stderr.splitlines()[-1]}"
    if lack:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{lack}; see docs/clusters.md")

    def run(count, *arguments, **settings):
        command = ["mpiexec", "-n", str(count), sys.executable, rank_cases.__file__, *arguments]
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        with subprocess.Popen(
            command, env=os.environ | SETTINGS | settings, text=True, **pipes
        ) as job:
            try:
                output = job.communicate(timeout=TIMEOUT_SECONDS)[0]
            except subprocess.TimeoutExpired:
                job.terminate()  # mpiexec then ends the ranks.
                pytest.fail(f"the job hangs:\n{job.communicate()[0]}")
        return job.returncode, output

    return run


@pytest.fixture(scope="module", params=[2, 3])
def outcomes(request, launch, tmp_path_factory):
    """Starting a job takes longer than its cases do, so they share one."""
    folder = tmp_path_factory.mktemp("ranks")
    status, output = launch(request.param, folder)
    assert status == 0, output
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(request.param)]


@pytest.mark.parametrize("name", rank_cases.CASES)
def test_case(outcomes, name):
    for rank, failures in enumerate(outcomes):
        assert failures[name] is None, f"on rank {rank}:\n{failures[name]}"


def test_a_job_ends_when_a_rank_is_killed_and_resumes_on_fewer(launch, tmp_path):
    assert launch(3, tmp_path, "be_killed")[0] != 0
    status, output = launch(2, tmp_path, "resume")
    assert status == 0, output
    resumed, unbroken = (rank_cases.make(alone=True) for _ in range(2))
    resumed.load_checkpoint(tmp_path / "checkpoint")
    for step in range(8):
        unbroken.step(batch_of(step, 12))
    rank_cases.assert_close(resumed, unbroken)


def test_a_job_ends_when_a_rank_raises_outside_the_trainer(launch, tmp_path):
    status, output = launch(2, tmp_path, "end_early", MPI4PY_RC_THREAD_LEVEL="funneled")
    assert status != 0
    assert "a mistake of the program's own" in output
    assert "RankError: rank 1 has ended, but rank 0 takes a step" in output


def test_ranks_on_a_device_match_one_process_on_the_cpu(launch, gpu, tmp_path):
    status, output = launch(2, tmp_path, "train_on_a_device", DEVICE=gpu)
    assert status == 0, output


def test_comm_must_be_a_communicator():
    with pytest.raises(tensmith.ArgumentError, match="mpi4py intracommunicator"):
        rank_cases.make(alone=True, comm=np.arange(2))
