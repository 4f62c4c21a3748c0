import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]

# Its C is parts of the library and of its tests, so it is compiled beside their headers.
C_LIBRARY = shlex.join(
    [f"-I{ROOT}/src", f"-I{ROOT}/tests/c", f"{ROOT}/build/dev/libtensmith.a", "-pthread", "-lm"]
)
