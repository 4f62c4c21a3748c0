"""The manual's samples run, and its links lead somewhere.

Each `python`, `sh` and `c` block of a page runs, in order, in one folder and one Python namespace.
Before them runs tests/docs/PAGE.py, if there is one, to make the files and the names that the page
takes for granted. A block is left out if the line before it is `<!-- not run: REASON -->`.
"""

import multiprocessing
import os
import re
import runpy
import shlex
import subprocess
import sys
import textwrap
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LANGUAGES = ("python", "sh", "c")
PROSE = ("text", "json", "cmake")  # What a block may be instead: output, a drawing, or an excerpt.

BLOCK = re.compile(
    r"^(?:[ ]*<!-- not run: (?P<reason>.+) -->\n)?"
    r"(?P<indent>[ ]*)```(?P<language>.*)\n(?P<code>(?:.*\n)*?)(?P=indent)```$",
    re.MULTILINE,
)
C_HEADERS = ("stdint.h", "stdio.h", "stdlib.h", "string.h", "tensmith.h")
C_FLAGS = f"-Wall -Werror -Wno-unused -Wno-missing-braces -I{shlex.quote(f'{ROOT}/include')}"
C_LIBRARY = shlex.join([f"{ROOT}/build/dev/libtensmith.a", "-pthread", "-lm", "-ldl"])


class Sample(NamedTuple):
    language: str
    code: str
    line: int
    reason: str | None  # Not to run it.


def read_samples(page):
    text = page.read_text()
    return [
        Sample(
            block["language"],
            textwrap.dedent(block["code"]),
            text.count("\n", 0, block.start("code")) + 1,
            block["reason"],
        )
        for block in BLOCK.finditer(text)
    ]


def run_shell(script):
    subprocess.run(["bash", "-euxo", "pipefail", "-c", script], check=True, timeout=600)


def run_c(page, sample, names):
    """A block is a whole program; or static functions, which are only compiled; or statements,
    which run after those in the page's C_SETUP. The page's C_LIBRARY is linked instead of tensmith.
    """
    source = f'#line {sample.line} "{page}"\n{sample.code}'
    headers = [f"#include <{header}>" for header in C_HEADERS]
    if re.search(r"\bint main\(", source):
        parts = [source]
    elif re.search(r"^static [^=\n]*\(", source, re.MULTILINE):
        parts = [*headers, source, "int main(void) {}"]
    else:
        headers += re.findall("^#include .*", source, re.MULTILINE)
        parts = [*headers, "int main(void) {", names.get("C_SETUP", ""), "{", source, "}}"]
    Path("sample.c").write_text("\n".join(parts))
    run_shell(f"cc {C_FLAGS} sample.c {names.get('C_LIBRARY', C_LIBRARY)} -o sample; ./sample")


def set_up(page):
    """The names that the page starts with. Modules are its own to import."""
    setup = ROOT / "tests" / "docs" / f"{page.stem}.py"
    names = runpy.run_path(str(setup)) if setup.exists() else {}
    kept = {name: value for name, value in names.items() if not isinstance(value, ModuleType)}
    return kept | {"__name__": "__main__"}


def run_page(page, folder, environment):
    sys.path[:] = environment["PYTHONPATH"].split(os.pathsep)
    os.chdir(folder)
    os.environ.update(environment)
    names = set_up(page)
    for sample in read_samples(page):
        if sample.reason:
            continue
        if sample.language == "python":
            exec(compile("\n" * (sample.line - 1) + sample.code, str(page), "exec"), names)
        elif sample.language == "sh":
            run_shell(sample.code)
        elif sample.language == "c":
            run_c(page, sample, names)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """One in which `python` and `tensmith` are those under test."""
    commands = tmp_path_factory.mktemp("commands")
    for name, arguments in ("python", ""), ("tensmith", "-m tensmith"):
        (commands / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" {arguments} "$@"\n')
        (commands / name).chmod(0o755)
    return os.environ | {
        "PATH": f"{commands}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "MAKEFLAGS": "",
        # Starting Python is most of what a command costs, and these two shorten that.
        "PYTHONDONTWRITEBYTECODE": "",
        "OPENBLAS_NUM_THREADS": "1",
    }


def has_samples(page):
    return any(sample.language in LANGUAGES and not sample.reason for sample in read_samples(page))


@pytest.mark.parametrize("page", [*filter(has_samples, PAGES)], ids=lambda page: page.stem)
def test_samples_run(page, tmp_path, environment):
    """Each page has a process of its own, since one may call tensmith.compat.install()."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["onnx", "pytest", "tensmith"])
    with ProcessPoolExecutor(1, context) as process:
        process.submit(run_page, page, tmp_path, environment).result()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_no_sample_hides_behind_another_language(page):
    assert {sample.language for sample in read_samples(page)} <= {*LANGUAGES, *PROSE}


def anchors(page):
    """Those that GitHub gives the headings."""
    headings = re.findall("^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub("`[^`]*`", "", BLOCK.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name} links to {path}"
        assert not anchor or anchor in anchors(target), f"{page.name} links to {path}#{anchor}"
