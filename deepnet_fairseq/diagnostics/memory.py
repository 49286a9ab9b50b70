"""The most memory that this process has held."""

import re
from pathlib import Path

import torch


def peak_bytes(device_type: str) -> int:
    if device_type == "cuda":
        return torch.cuda.max_memory_allocated()
    # Unlike getrusage, this does not inherit the parent's peak.
    match = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert match is not None
    return 1024 * int(match[1])
