"""The check of the layers finds each kind of breach, in a small tree made for it."""

import runpy
from pathlib import Path

import pytest

check = runpy.run_path(str(Path(__file__).parents[1] / "check_layers.py"))["check"]

TREE = {
    "docs/architecture.md": "## Layers\n| `base` | a |\n| `kernels` | b |\n| `cpu` | c |\n",
    "include/tensmith.h": "void tsm_public(void);",
    "src/base/common.h": '/* Not even here:\n#include "cpu/step.h" */',
    "src/base/pool.h": "#include <stdio.h>\nvoid tsm_private(void);",
    "src/kernels/simd.h": '#include "base/common.h"',
    "src/cpu/step.h": '#include "base/pool.h"\n#include "kernels/simd.h"',
    "python/tensmith/extension/module.c": '#include "tensmith.h"\nvoid f(void) { tsm_public(); }',
}


@pytest.mark.parametrize(
    ("path", "text", "fault"),
    [
        ("src/base/a.c", '\n#include "cpu/step.h"', "src/base/a.c:2: includes cpu/step.h"),
        ("src/base/deep/a.c", '# include "../../cpu/step.h"', "cpu comes after base"),
        ("src/base/a.c", "#include <cpu/step.h>", "cpu comes after base"),
        ("src/new/a.c", "", "disagree about new"),
        ("examples/a.c", '#include "../src/base/pool.h"', "only tensmith.h"),
        ("python/tensmith/extension/a.c", "void tsm_private(void);", "names tsm_private"),
    ],
)
def test_a_breach_is_found(tmp_path, path, text, fault):
    for name, contents in (TREE | {path: text}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(contents)
    [found] = check(tmp_path)
    assert fault in found
