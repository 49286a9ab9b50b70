"""Building the kernels for this very CPU at their first use, and calling them.

They include none of torch's headers, so each builds in about a second and suits any torch.
"""

import ctypes
import hashlib
import logging
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from ...errors import ConfigError
from ..machine import cpu_description

logger = logging.getLogger(__name__)

SOURCES = Path(__file__).parent
# With -fopenmp they share the threads of torch, which has loaded the same library already.
FLAGS = "-std=c++17 -O3 -march=native -ffp-contract=fast -fno-math-errno -fopenmp -fPIC -shared"
_OTHER_COMPILER = "install g++, or name one in CXX"


def call(source: str, function: str, *arguments: Any) -> None:
    """A tensor goes as its address, so the caller answers for its type, size and layout."""
    _function(source, function)(*[x.data_ptr() if isinstance(x, Tensor) else x for x in arguments])


def is_bfloat16(x: Tensor) -> bool:
    """For a kernel that takes float32 too."""
    if x.dtype not in (torch.float32, torch.bfloat16):
        raise TypeError(f"the CPU's kernels take float32 or bfloat16, and not {x.dtype}")
    return x.dtype == torch.bfloat16


def require_rows(x: Tensor, width: int) -> Tensor:
    """`x` as contiguous rows of float32, for a kernel that would read any memory as such."""
    if not (x.is_cpu and x.dtype == torch.float32 and x.size(-1) == width):
        raise ValueError(
            f"a CPU's kernel needs rows of {width} in float32, not {x.type()} {x.shape}"
        )
    return x.contiguous()


def require(user: str, *sources: str) -> None:
    """Build these now, or tell why `user` can't run."""
    try:
        with ThreadPoolExecutor() as compilers:
            list(compilers.map(_library, sources))
    except (ConfigError, OSError, RuntimeError) as error:
        advice = "" if isinstance(error, ConfigError) else "; name another folder in XDG_CACHE_HOME"
        raise ConfigError(f"{user} cannot build its C++ kernels: {error}{advice}") from None


@cache
def can_build() -> bool:
    """Those for decoding in float32, whose work PyTorch's own operators can do instead."""
    try:
        require("decoding", "attention", "logits", "panels")
    except ConfigError as error:
        logger.warning(f"{error}; it goes on without them, which is slower")
        return False
    return True


@cache
def _function(source: str, name: str) -> Any:
    def kind(parameter: str) -> Any:
        if "*" in parameter:
            return ctypes.c_void_p
        return {"Index": ctypes.c_int64, "double": ctypes.c_double}[parameter.split()[0]]

    text = (SOURCES / f"{source}.cpp").read_text()
    (parameters,) = re.findall(rf'extern "C" void {name}\((.*?)\)', text, re.DOTALL)
    function = _library(source)[name]
    function.argtypes, function.restype = list(map(kind, parameters.split(","))), None
    return function


@cache
def _library(source: str) -> ctypes.CDLL:
    file = SOURCES / f"{source}.cpp"
    # A cluster's machines share a home folder, and differ in their CPUs.
    inputs = FLAGS, cpu_description(), *map(Path.read_text, [file, *sorted(SOURCES.glob("*.h"))])
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    built = home / "deepnet_fairseq" / f"{source}-{digest}.so"
    if not _is_whole(built):
        _build(file, built)
    return ctypes.CDLL(str(built))


def _is_whole(built: Path) -> bool:
    """A library ends in its own checksum. Loading one that a crash has cut would kill us."""
    content = built.read_bytes() if built.is_file() else b""
    return hashlib.sha256(content[:-32]).digest() == content[-32:]


def _build(file: Path, built: Path) -> None:
    built.parent.mkdir(parents=True, exist_ok=True)
    compiler = os.environ.get("CXX") or "g++"
    # Each process of a distributed run may build at once, so none takes a lock.
    with TemporaryDirectory(dir=built.parent) as scratch:
        partial = Path(scratch, built.name)
        command = [compiler, *FLAGS.split(), str(file), "-o", str(partial)]
        if not shutil.which(compiler):
            raise ConfigError(f"there is no {compiler}; {_OTHER_COMPILER}")
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            errors = (line for line in result.stderr.splitlines() if "error" in line)
            cause = next(errors, f"status {result.returncode}")
            raise ConfigError(f"{compiler} failed with {cause}; {_OTHER_COMPILER}")
        content = partial.read_bytes()
        partial.write_bytes(content + hashlib.sha256(content).digest())
        partial.replace(built)
