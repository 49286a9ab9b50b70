"""Builds the attention kernels for the compute capability in argv, which needs no GPU."""

import sys

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from deepnet_fairseq.kernels import spans_triton as kernels


def argument_type(name):
    if name.endswith(("_count", "_stride")):
        return "i32"
    if name in ("table", "noise", "readers"):
        return "*i32"
    return "*fp32" if name in ("log_sums", "mean_grads") else "*bf16"


for width, heads, has_dropout in ((512, 8, True), (48, 2, False), (1024, 8, False)):
    constants = kernels.tiling(width, heads) | ({} if has_dropout else {"noise": None})
    for kernel in (kernels.forward_kernel, kernels.query_grad_kernel, kernels.pair_grad_kernel):
        names = kernel.arg_names
        types = {name: "constexpr" if name in constants else argument_type(name) for name in names}
        # As at a launch, where addresses and sizes are multiples of 16.
        aligned = {
            (i,): [["tt.divisibility", 16]] for i, n in enumerate(names) if n not in constants
        }
        source = ASTSource(kernel, types, constants, aligned)
        built = triton.compile(source, GPUTarget("cuda", int(sys.argv[1]), 32))
        print(built.name, len(built.asm["cubin"]), built.metadata.shared, "mma" in built.asm["ptx"])
