"""Builds the Triton kernels for the compute capability in argv, which needs no GPU."""

import sys

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from deepnet_fairseq.kernels import sinkhorn_triton, spans_triton
from deepnet_fairseq.nn.streams import SINKHORN_ROUNDS


def attention_type(name):
    if name.endswith(("_count", "_stride")):
        return "i32"
    if name in ("table", "noise", "readers"):
        return "*i32"
    return "*fp32" if name in ("log_sums", "mean_grads") else "*bf16"


def sinkhorn_type(name):
    return {"count": "i32", "epsilon": "fp32"}.get(name, "*fp32")


def build(kernel, constants, type_of):
    names = kernel.arg_names
    types = {name: "constexpr" if name in constants else type_of(name) for name in names}
    # As at a launch, where addresses and sizes are multiples of 16.
    places = (i for i, name in enumerate(names) if types[name] not in ("constexpr", "fp32"))
    source = ASTSource(kernel, types, constants, {(i,): [["tt.divisibility", 16]] for i in places})
    built = triton.compile(source, GPUTarget("cuda", int(sys.argv[1]), 32))
    print(built.name, len(built.asm["cubin"]), built.metadata.shared, "mma" in built.asm["ptx"])


for width, heads, has_dropout in ((512, 8, True), (48, 2, False), (1024, 8, False)):
    constants = spans_triton.tiling(width, heads) | ({} if has_dropout else {"noise": None})
    for name in ("forward_kernel", "query_grad_kernel", "pair_grad_kernel"):
        build(getattr(spans_triton, name), constants, attention_type)
for kernel in (sinkhorn_triton.forward_kernel, sinkhorn_triton.backward_kernel):
    build(kernel, sinkhorn_triton.tiling(2 * SINKHORN_ROUNDS - 1, 4), sinkhorn_type)
