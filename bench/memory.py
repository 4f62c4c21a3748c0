"""What a process has used."""

import re
from pathlib import Path


def peak_bytes() -> int:
    """Of resident memory. getrusage() would report the parent's peak, which a process inherits."""
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024
