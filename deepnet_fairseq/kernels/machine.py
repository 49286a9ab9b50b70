"""What kind of CPU this is."""

import platform
import re
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def _facts() -> dict[str, str]:
    """Linux's lines on the first core."""
    with suppress(OSError):
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
        return dict(re.findall(r"^(.+?)\s*: (.*)$", first, re.MULTILINE))
    return {}


def cpu_name() -> str:
    return _facts().get("model name", platform.machine())


def cpu_features() -> list[str]:
    """By Linux's names, such as avx2."""
    return (_facts().get("flags") or _facts().get("Features", "")).split()


def cpu_description() -> str:
    """The same for two CPUs only if they run the same code."""
    return " ".join([platform.machine(), cpu_name(), *cpu_features()])


def is_amd() -> bool:
    return _facts().get("vendor_id") == "AuthenticAMD"


def multiplies_pairs() -> bool:
    """Whether a vector of pairs of bfloat16 takes no longer to multiply than one of float32.

    Intel has the same instruction, but it gains nothing there.
    """
    return is_amd() and "avx512_bf16" in cpu_features()


def has_bfloat16() -> bool:
    """Whether a library multiplies in bfloat16 faster than in float32."""
    return multiplies_pairs() or "amx_bf16" in cpu_features()
