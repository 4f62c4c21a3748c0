"""When the compiler is started, what it leaves behind, and the disk cache."""

import json
import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import compilers
import tensmith
from compilers import wait_for
from tensmith import cli

X = np.arange(-(2**17), 2**17, dtype=np.float32)


def model(operator="Abs", name="x"):
    builder = tensmith.Builder()
    x = builder.input(name, np.float32, [name])
    doubled = builder.node("Add", x, x, name=name, outputs=f"{name}{name}")
    builder.output(builder.node(operator, doubled, name=f"{name}2", outputs=f"{name}y"))
    return builder.finish()


def run(session, x=X):
    np.testing.assert_array_equal(session.run({"x": x})["xy"], np.abs(x + x))


def compiled(operator="Abs"):
    session = tensmith.Session(model(operator), compile="always")
    expected = getattr(np, operator.lower())(X + X)
    np.testing.assert_array_equal(session.run({"x": X})["xy"], expected)
    return session


def heat(session, until):
    wait_for(lambda: session.run({"x": X}) and until())


def run_until_compiled(session):
    wait_for(lambda: run(session) or session.statistics.loops_compiled)
    run(session)


def tier(session):
    profile = session.profile({"x": X})
    return profile["tier"], profile["tier_reason"]


def start_python(code):
    """It can use this module's names."""
    paths = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    command = [sys.executable, "-c", f"from test_compiled_tier import *\n{code}"]
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": paths})


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """The folder of entries. Afterwards nothing else may be there, nor in TMPDIR."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("TENSMITH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("CC", raising=False)
    folder = tmp_path / "cache" / "loops"
    yield folder
    assert [*folder.glob("*-*"), *(tmp_path / "tmp").iterdir()] == []


@pytest.fixture
def stuck(tmp_path, monkeypatch):
    compiler = compilers.Stuck(tmp_path)
    monkeypatch.setenv("CC", compiler.command)
    yield compiler
    compiler.release()


# ---- When ----


def test_runs_go_on_while_the_compiler_works_and_then_use_its_code(stuck, capfd):
    session = tensmith.Session(model())
    heat(session, stuck.has_started)
    run(session)
    assert tier(session) == ("interpreted", "the C compiler is at work")
    stuck.release()
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(run_until_compiled, [session] * 3))
    assert tier(session)[0] == "compiled"
    assert session.statistics.compiler_starts == 1
    assert capfd.readouterr() == ("", "")


def test_heat_adds_up_across_plans():
    session = tensmith.Session(model(), plan_cache_capacity=1)
    lengths = iter(range(X.size, 0, -1))
    wait_for(lambda: run(session, X[: next(lengths)]) or session.statistics.loops_compiled)
    assert session.statistics.compiler_starts == 1


@pytest.mark.parametrize(
    ("mode", "size", "runs"), [("auto", X.size, 20), ("auto", 100, 5000), ("never", X.size, 1000)]
)
def test_short_or_small_work_starts_nothing(mode, size, runs, cache):
    session = tensmith.Session(model(), compile=mode)
    for _ in range(runs):
        session.run({"x": X[:size]})
    assert tier(session)[1] != "the C compiler is at work"
    assert not cache.exists()


# ---- With which compiler ----


def test_cc_is_words_and_not_a_shell_command(tmp_path, monkeypatch):
    launcher = compilers.script(tmp_path, f'echo "$1 $2" > {tmp_path}/words; exec "$@"')
    monkeypatch.setenv("CC", f" {launcher}  cc -DUNUSED=$HOME;`id`")
    compiled()
    assert (tmp_path / "words").read_text() == "cc -DUNUSED=$HOME;`id`\n"


@pytest.mark.parametrize(("variable", "cause"), [("CC", "CC is"), ("PATH", "none of cc, gcc")])
def test_no_compiler(variable, cause, tmp_path, monkeypatch):
    monkeypatch.setenv(variable, str(tmp_path / "missing"))
    with pytest.raises(tensmith.UnsupportedError, match=f"no C compiler: {cause}"):
        compiled()
    session = tensmith.Session(model())
    run(session)
    assert tier(session)[0] == "interpreted"
    assert cause in tier(session)[1]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("echo note; echo 'error: no licence' >&2; exit 3", "status 3: error: no licence"),
        ("kill -9 $$", "signal 9"),
        ("exit 0", "wrote no library"),
        ('for last; do :; done; echo rubbish > "$last"', "cannot load"),
    ],
)
def test_failing_compiler(body, cause, tmp_path, monkeypatch, cache, capfd):
    monkeypatch.setenv("CC", compilers.script(tmp_path, body))
    with pytest.raises(tensmith.UnsupportedError, match=cause):
        compiled()
    session = tensmith.Session(model())
    heat(session, lambda: cause in tier(session)[1])
    for _ in range(1000):
        session.run({"x": X})
    run(session)
    assert session.statistics.compiler_starts == 1
    assert list(cache.iterdir()) == []
    assert capfd.readouterr() == ("", "")


def test_inspect_says_which_tier_and_why(tmp_path, monkeypatch, capsys):
    model().save(path := tmp_path / "model.onnx")
    for compiler, expected in (
        ("cc", "compiled: every"),
        ("false", 'interpreted: the C compiler "f'),
    ):
        monkeypatch.setenv("CC", compiler)
        assert cli.main(["inspect", str(path), "--shape", "x=100"]) == 0
        assert expected in capsys.readouterr().out


def test_no_name_reaches_the_source(tmp_path, monkeypatch):
    keep = f'for word; do case "$word" in *.c) cat "$word" > {tmp_path}/source;; esac; done'
    monkeypatch.setenv("CC", compilers.script(tmp_path, f'{keep}; exec cc "$@"'))
    monkeypatch.setenv("TENSMITH_CACHE_BYTES", "0")
    sources = set()
    for name in "x", "\"'*/\n#error \\\n//%s é名":
        session = tensmith.Session(model(name=name), compile="always")
        np.testing.assert_array_equal(session.run({name: X})[f"{name}y"], np.abs(X + X))
        assert session.statistics.compiler_starts == 1
        sources.add((tmp_path / "source").read_bytes())
    assert len(sources) == 1


# ---- What is left ----


def test_closing_stops_the_compiler(stuck):
    session = tensmith.Session(model())
    heat(session, stuck.has_started)
    del session
    wait_for(lambda: not stuck.is_running())


LEAVE_OPEN = """
import ctypes
session = tensmith.Session(model())
ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))
heat(session, (Path({folder!r}) / "processes").exists)
"""


def test_exiting_with_the_session_open_stops_the_compiler(stuck, tmp_path):
    assert start_python(LEAVE_OPEN.format(folder=str(tmp_path))).wait() == 0
    wait_for(lambda: not stuck.is_running())


def test_exiting_while_a_thread_waits_for_the_compiler_stops_it(stuck, tmp_path):
    code = f"""
import threading
threading.Thread(target=compiled, daemon=True).start()
wait_for((Path({str(tmp_path)!r}) / "processes").exists)
"""
    assert start_python(code).wait() == 0
    wait_for(lambda: not stuck.is_running())


def test_what_a_killed_process_left_is_removed_but_not_what_a_live_one_uses(
    stuck, tmp_path, cache, monkeypatch
):
    process = start_python(LEAVE_OPEN.format(folder=str(tmp_path)) + "signal.pause()")
    try:
        wait_for(stuck.has_started)
        monkeypatch.delenv("CC")
        compiled("Floor")
        assert len(list(cache.glob("*/half-written.o"))) == 1
    finally:
        process.kill()
        process.wait()
    compiled()
    assert list(cache.glob("*/half-written.o")) == []


def test_a_child_forked_during_a_compile_has_its_own(stuck, tmp_path):
    code = """
if os.fork() == 0:
    del os.environ["CC"]
    session.compile()
    run(session)
    sys.exit(tier(session)[0] != "compiled")
assert os.wait()[1] == 0
assert tier(session)[1] == "the C compiler is at work"
(Path({folder!r}) / "gate").touch()
wait_for(lambda: session.statistics.loops_compiled)
run(session)
"""
    assert start_python((LEAVE_OPEN + code).format(folder=str(tmp_path))).wait() == 0


def test_an_ignored_sigchld_is_no_hang():
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        assert compiled().statistics.compiler_starts == 1
    finally:
        signal.signal(signal.SIGCHLD, before)


# ---- The disk cache ----


def starts_and_hits(session):
    return session.statistics.compiler_starts, session.statistics.disk_cache_hits


def test_an_entry_is_private_and_used_again(cache):
    assert starts_and_hits(compiled()) == (1, 0)
    assert starts_and_hits(compiled()) == (0, 1)
    modes = [stat.S_IMODE(x.stat().st_mode) for x in (cache.parent, cache, *cache.iterdir())]
    assert modes == [0o700, 0o700, 0o600]


def test_the_key_holds_source_compiler_flags_and_instruction_set(tmp_path, monkeypatch, cache):
    command = compilers.script(tmp_path, 'exec cc "$@"')
    monkeypatch.setenv("CC", command)
    compiled()
    compiled("Floor")
    compilers.script(tmp_path, 'exec cc "$@" # A newer version.')
    compiled()
    monkeypatch.setenv("CC", f"{command} -g")
    for instruction_set in tensmith.instruction_sets():
        run(tensmith.Session(model(), compile="always", instruction_set=instruction_set))
    assert len(list(cache.iterdir())) == 3 + len(tensmith.instruction_sets())


def test_a_damaged_entry_is_rebuilt_and_disturbs_no_session(cache):
    compiled("Floor")
    [other] = cache.iterdir()
    session = compiled()
    [entry] = set(cache.iterdir()) - {other}
    whole = entry.read_bytes()
    flipped = whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:]
    for damaged in b"", whole[: len(whole) // 2], flipped, other.read_bytes():
        entry.write_bytes(damaged)
        run(session)
        assert starts_and_hits(compiled()) == (1, 0)
        assert starts_and_hits(compiled()) == (0, 1)


def test_the_least_recently_used_entry_is_evicted(cache, monkeypatch):
    for age, operator in enumerate(["Abs", "Floor"]):
        before = set(cache.glob("*"))
        compiled(operator)
        [entry] = set(cache.iterdir()) - before
        os.utime(entry, (age, age))
    monkeypatch.setenv("TENSMITH_CACHE_BYTES", str(entry.stat().st_size * 5 // 2))
    compiled("Abs")
    compiled("Ceil")
    assert not entry.exists()
    assert [starts_and_hits(compiled(x)) for x in ("Abs", "Ceil")] == [(0, 1), (0, 1)]


def test_concurrent_processes_share_one_entry(cache):
    processes = [start_python("compiled(), compiled()") for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert len(list(cache.iterdir())) == 1


def cache_command(action, capsys):
    assert cli.main(["cache", action, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_folder_that_others_can_write_to_is_not_used(cache, capsys):
    compiled()
    for folder, problem in (cache, "open to other users"), (cache.parent, "could replace"):
        folder.chmod(0o777)
        assert starts_and_hits(compiled()) == (1, 0)
        assert problem in cache_command("info", capsys)["problem"]
        folder.chmod(0o700)


def test_a_folder_that_cannot_be_written_or_made_is_no_error(cache, tmp_path, monkeypatch):
    compiled()
    cache.chmod(0o500)
    assert starts_and_hits(compiled()) == (0, 1)
    assert starts_and_hits(compiled("Floor")) == (1, 0)
    cache.chmod(0o700)
    (tmp_path / "file").touch()
    monkeypatch.setenv("TENSMITH_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert starts_and_hits(compiled()) == (1, 0)


# Mounting needs privileges, so this refuses what the loader would: any file in the folder.
NOEXEC = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
void *dlopen(const char *path, int flags) {
    void *(*next)(const char *, int) = dlsym(RTLD_NEXT, "dlopen");
    char file[4096];
    int is_refused = path && realpath(path, file) && strstr(file, "/cache/loops/");
    return next(is_refused ? "/dev/null" : path, flags);
}
"""


def test_a_noexec_folder_is_no_error(tmp_path, monkeypatch):
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "noexec.so"]
    subprocess.run(command, input=NOEXEC, text=True, check=True)
    monkeypatch.setenv("LD_PRELOAD", str(tmp_path / "noexec.so"))
    code = """
sessions = [compiled(operator) for operator in ("Abs", "Floor", "Abs")]
assert list(map(starts_and_hits, sessions)) == [(1, 0), (1, 0), (0, 1)]
assert "memfd:tensmith-loops" in Path("/proc/self/maps").read_text()
"""
    assert start_python(code).wait() == 0


def test_info_and_clear(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("TENSMITH_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert cache_command("info", capsys)["folder"] == str(tmp_path / "xdg/tensmith/loops")
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    session = compiled()
    [entry] = (tmp_path / ".cache/tensmith/loops").iterdir()
    info = cache_command("info", capsys)
    assert (info["entries"], info["bytes"], info["problem"]) == (1, entry.stat().st_size, None)
    (notes := entry.with_name("notes")).touch()
    assert cache_command("clear", capsys)["entries"] == 0
    assert list(entry.parent.iterdir()) == [notes]
    run(session)
