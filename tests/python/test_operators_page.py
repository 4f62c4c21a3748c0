"""The generated parts of docs/operators.md are current. Run this file to write them again."""

import itertools
import re
import textwrap
from pathlib import Path

import tensmith
from test_onnx_node_cases import LEFT

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"


def list_operators():
    rows = sorted(
        (*name.rpartition(":")[::2], since) for name, since in tensmith.operators().items()
    )
    sections = []
    for domain, members in itertools.groupby(rows, lambda row: row[0]):
        oldest = 1 if domain else 6
        names = [name + f"~({since})" * (since > oldest) for _, name, since in members]
        text = textwrap.fill(", ".join(names), 100).replace("~", " ")
        sections.append(f"### {domain or 'ai.onnx'}\n\n{text}")
    return "\n\n".join(sections)


def list_cases_left():
    items = [f"- `{pattern}`: {reason}" for pattern, reason in LEFT.items()]
    return "\n".join(textwrap.fill(item, 100, subsequent_indent="  ") for item in items)


def current_page():
    page = PAGE.read_text()
    for name, text in [("operators", list_operators()), ("cases", list_cases_left())]:
        start, end = f"<!-- generated: {name} -->", "<!-- end -->"
        page, count = re.subn(f"{start}.*?{end}", f"{start}\n{text}\n{end}", page, flags=re.S)
        assert count == 1, f"the page has no place for its {name}"
    return page


def test_page_is_current():
    assert PAGE.read_text() == current_page(), f"run `PYTHONPATH=python python {__file__}`"


if __name__ == "__main__":
    PAGE.write_text(current_page())
