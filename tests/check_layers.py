"""Checks that includes respect the layers. `make lint` runs it.

- A folder of src/ includes only from itself and those above it in docs/architecture.md.
- The extension and the examples include no header of src/, and use no name from one.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"]+)[>"]', re.MULTILINE)
NAME = re.compile(r"\b(?:tsm|TSM)_\w+")
COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
CLIENTS = ("python/tensmith/extension", "examples")


def read_layers(root: Path) -> list[str]:
    section = (root / "docs/architecture.md").read_text().partition("## Layers")[2]
    return re.findall(r"^\| `(\w+)` \|", section.partition("\n## ")[0], re.MULTILINE)


def sources(folder: Path) -> list[Path]:
    return sorted(folder.rglob("*.[ch]"))


def code_of(path: Path) -> str:
    """Without its comments, but on the same lines."""
    return COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), path.read_text())


def find(pattern: re.Pattern[str], root: Path, path: Path) -> Iterator[tuple[str, re.Match[str]]]:
    """Each match, after its place."""
    code = code_of(path)
    for match in pattern.finditer(code):
        line = code.count("\n", 0, match.start()) + 1
        yield f"{path.relative_to(root)}:{line}", match


def internal_includes(root: Path, path: Path) -> Iterator[tuple[str, Path]]:
    """The headers under src/ that the file includes, however it spells them."""
    for place, include in find(INCLUDE, root, path):
        candidates = ((folder / include[1]).resolve() for folder in (path.parent, root / "src"))
        header = next(filter(Path.is_file, candidates), None)
        if header and header.is_relative_to(root / "src"):
            yield place, header.relative_to(root / "src")


def check_library(root: Path) -> Iterator[str]:
    layers = read_layers(root)
    folders = {path.relative_to(root / "src").parts[0] for path in sources(root / "src")}
    for folder in sorted(folders.symmetric_difference(layers)):
        yield f"docs/architecture.md: the table of layers and src/ disagree about {folder}"
    for rank, layer in enumerate(layers):
        for path in sources(root / "src" / layer):
            for place, header in internal_includes(root, path):
                if header.parts[0] in layers[rank + 1 :]:
                    yield f"{place}: includes {header}, but {header.parts[0]} comes after {layer}"


def check_clients(root: Path) -> Iterator[str]:
    def names(headers: Iterator[Path]) -> set[str]:
        return {name for header in headers for name in NAME.findall(code_of(header))}

    private = names((root / "src").rglob("*.h")) - names((root / "include").glob("*.h"))
    for path in (path for client in CLIENTS for path in sources(root / client)):
        for place, header in internal_includes(root, path):
            yield f"{place}: includes {header}, but may use only tensmith.h"
        for place, name in find(NAME, root, path):
            if name[0] in private:
                yield f"{place}: names {name[0]}, which is not in tensmith.h"


def check(root: Path) -> list[str]:
    return [*check_library(root.resolve()), *check_clients(root.resolve())]


if __name__ == "__main__":
    sys.exit("\n".join(check(Path(__file__).parents[1])) or None)
