"""Serving other libraries' names. That changes imports, so each test has its own process."""

import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def python(tmp_path):
    """Runs Python in a folder that has a `paddle` of its own, and script.py."""
    (tmp_path / "paddle.py").write_text("real = True")

    def run(script, *words):
        (tmp_path / "script.py").write_text(textwrap.dedent(script))
        command = [sys.executable, *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    return run


@pytest.mark.parametrize("words", [["script.py"], ["-m", "script"]])
def test_the_command_runs_a_script_as_python_would(python, words):
    script = """
        import sys
        import paddle.tensor.random
        from cinn.common import *
        from cinn.frontend import *
        print(__name__, sys.argv[1:], paddle.to_tensor([1.5]).dtype, NetBuilder("net").name())
        sys.exit(3)"""
    result = python(script, "-m", "tensmith", "compat", *words, "-h", "--", "-m")
    assert (result.returncode, result.stdout) == (3, "__main__ ['-h', '--', '-m'] float32 net\n")


def test_the_command_reports_what_is_missing_and_leaves_exceptions_alone(python):
    script = """
        import sys
        from tensmith.cli import main
        if sys.argv[1:]:
            import paddle
            paddle.randint(0)
        print(main(["compat", "other.py"]), main(["compat", "-m", "no.such"]))
        main(["compat", "script.py", "fail"])"""
    result = python(script, "script.py")
    assert (result.returncode, result.stdout) == (1, "1 1\n")
    for message in 'no file "other.py"', 'no module "no.such"', "Traceback", "is empty":
        assert message in result.stderr


def test_nothing_is_shadowed_before_install(python):
    result = python(
        "import tensmith, paddle; print(paddle.real); tensmith.compat.install()", "script.py"
    )
    assert result.stdout == "True\n"
    assert "paddle has been imported already" in result.stderr


def test_what_is_not_offered_says_so(python):
    script = """
        import tensmith
        tensmith.compat.install()
        tensmith.compat.install()
        import cinn.frontend, paddle, tensmith.compat.cinn.frontend as own
        assert cinn.frontend is own and not hasattr(paddle, "real") and cinn.Bool().is_bool()
        for statement in [
            "paddle.fft", "cinn.common.Complex", "import cinn.poly", "import paddle.text.datasets",
            "from paddle import sparse", "from cinn.frontend import Nothing",
        ]:
            try:
                exec(statement)
            except (AttributeError, ImportError) as error:
                print(isinstance(error, ImportError), error)"""
    result = python(script, "script.py")
    assert result.stdout.replace("tensmith does not offer ", "").splitlines() == [
        *("False paddle.fft", "False cinn.common.Complex", "True cinn.poly", "True paddle.text"),
        *("True paddle.sparse", "True cinn.frontend.Nothing"),
    ], result.stderr
