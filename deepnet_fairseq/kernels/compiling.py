"""torch.compile, with a cache on disk that is safe to share between machines."""

from collections.abc import Callable
from typing import Any

import torch

_VECTOR_BITS = {"AVX2": 256, "AVX512": 512}


def compiled(
    function: Callable[..., Any],
    backend: str,
    options: dict[str, Any] | None = None,
    **settings: Any,
) -> Callable[..., Any]:
    """As `torch.compile`. Only inductor takes the `options`."""
    if backend == "inductor":
        # Inductor's cache is keyed by its options, but not by the CPU. On an AVX2 machine, code
        # that was written for AVX-512 builds, runs, and leaves half of each vector unset.
        bits = _VECTOR_BITS.get(torch.backends.cpu.get_cpu_capability())
        settings["options"] = {"cpp.simdlen": bits} | (options or {})
    return torch.compile(function, backend=backend, **settings)
