"""Count the kernels that a GPU launches for a pair of packed layers. It needs no GPU.

The step is traced on the CPU, and inductor then writes its code for an H100 that isn't there.
"""

import argparse
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from fairseq import models, options
from fairseq.data import Dictionary
from tabulate import tabulate
from torch._dynamo.backends.common import aot_autograd
from torch._inductor import config
from torch._inductor.compile_fx import partition_fn
from torch._inductor.debug import DebugContext
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.fx_passes.post_grad import post_grad_passes, view_to_reshape
from torch._inductor.graph import GraphLowering
from torch._inductor.virtualized import V
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.fx.passes.fake_tensor_prop import FakeTensorProp

from deepnet_fairseq.kernels import graphs
from deepnet_fairseq.nn.layer import Layer
from deepnet_fairseq.training.packed import ways
from deepnet_fairseq.training.packed.step import PackedStep

from .cases import DEEPNORM, PRENORM
from .workloads import shape

GOAL = 80
# How the generated code launches each kind. The attention's backward operator is two kernels.
_LAUNCHES = {
    "products": r"extern_kernels\.",
    "attention": r"= torch\.ops\.deepnet\.attend|_backward\.default\(",
    "others": r"\.run\(",
}
_H100 = SimpleNamespace(
    name="H100",
    gcnArchName="H100",
    major=9,
    minor=0,
    multi_processor_count=132,
    regs_per_multiprocessor=2**16,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    warp_size=32,
    total_memory=80 * 2**30,
    L2_cache_size=50 * 2**20,
    shared_memory_per_block_optin=227 * 2**10,
)


@dataclass
class Trace:
    """One layer's forward or backward pass, and the `options` that the step gives inductor."""

    module: GraphModule
    options: dict[str, Any]
    is_backward: bool

    @property
    def inputs(self) -> list[torch.Tensor]:
        return [node.meta["val"] for node in self.module.graph.find_nodes(op="placeholder")]

    @property
    def outputs(self) -> list[torch.Tensor | None]:
        (end,) = self.module.graph.find_nodes(op="output")
        return [node and node.meta["val"] for node in end.args[0]]


def _like(tensor: Any, device: str) -> Any:
    if tensor is None:
        return None
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)


def trace_layers(flags: str, rows: int) -> list[Trace]:
    """Of one encoder layer and one decoder layer, in bfloat16. None of their code is run."""
    traces: list[Trace] = []

    def tracing(function: Any, backend: str, options: Any = None, **settings: Any) -> Any:
        def keeping(is_backward: bool) -> Callable[..., Any]:
            def keep(module: GraphModule, _: Any) -> Any:
                traces.append(trace := Trace(module, options or {}, is_backward))
                outputs = trace.outputs
                return torch._functorch.aot_autograd.make_boxed_func(
                    lambda *_: [_like(output, "cpu") for output in outputs]
                )

            return keep

        recorder = aot_autograd(
            fw_compiler=keeping(False),
            bw_compiler=keeping(True),
            partition_fn=partition_fn,
            decompositions=select_decomp_table(),
        )
        is_layer = function is Layer.compute
        return torch.compile(function, backend=recorder, **settings) if is_layer else function

    words = ["DATA", *flags.split(), "--bf16-autocast"]
    args = options.parse_args_and_arch(options.get_training_parser(), words)
    dictionary = Dictionary()
    task = SimpleNamespace(source_dictionary=dictionary, target_dictionary=dictionary)
    criterion, tokens = SimpleNamespace(padding_idx=dictionary.pad()), torch.full((2, 3), 3)
    torch.compiler.reset()
    with mock.patch.object(graphs, "is_gpu", lambda _: True):
        with mock.patch.object(ways, "compiled", tracing):
            step = PackedStep(models.build_model(args, task), criterion, rows)
        step({"net_input": {"src_tokens": tokens, "prev_output_tokens": tokens}, "target": tokens})
    return traces


@contextmanager
def _pretending_a_gpu() -> Iterator[None]:
    interface = "torch._dynamo.device_interface.CudaInterface"
    answers = {
        "torch.cuda.get_device_properties": _H100,
        "torch.cuda.get_device_capability": (9, 0),
        "torch.cuda.current_device": 0,
        f"{interface}.get_device_properties": _H100,
        f"{interface}.get_compute_capability": 90,
        "torch._inductor.scheduler.has_triton": True,
        "torch.utils._triton.triton_hash_with_backend": "",
    }
    with ExitStack() as patches:
        for name, answer in answers.items():
            patches.enter_context(mock.patch(name, return_value=answer))
        yield


def cuda_code(trace: Trace) -> str:
    """The Python module that inductor writes, with its Triton kernels."""
    mode, graph = FakeTensorMode(shape_env=ShapeEnv()), torch.fx.Graph()
    graph.output(graph.graph_copy(trace.module.graph, {}))
    for node in graph.nodes:
        node.meta = {name: node.meta[name] for name in node.meta.keys() - {"val", "tensor_meta"}}
        if "device" in node.kwargs:
            node.update_kwarg("device", torch.device("cuda:0"))
    module = GraphModule(trace.module, graph)
    # Once a pool of compilers has started, inductor hands it each kernel to build for a real GPU.
    settings = trace.options | {"compile_threads": 1}
    with _pretending_a_gpu(), config.patch(settings), torch.no_grad(), DebugContext():
        with mode:
            inputs = [_like(tensor, "cuda:0") for tensor in trace.inputs]
        with V.set_fake_mode(mode):
            view_to_reshape(module)
            FakeTensorProp(module, mode).propagate_dont_convert_inputs(*inputs)
            post_grad_passes(module, False)
            lowering = GraphLowering(module, inputs, mode.shape_env, is_backward=trace.is_backward)
            with V.set_graph_handler(lowering), V.set_extern_kernel_nodes([]):
                lowering.run(*inputs)
                return lowering.codegen()[0].value


def count_kernels(codes: list[str]) -> Counter[str]:
    lines = (line for code in codes for line in code.splitlines())
    text = "\n".join(line for line in lines if not line.lstrip().startswith("#"))
    return Counter({kind: len(re.findall(form, text)) for kind, form in _LAUNCHES.items()})


def saved_bytes(traces: list[Trace]) -> int:
    """What the forward passes make and keep for the backward passes, with the layers' outputs."""

    def storages(tensors: list[Any]) -> dict[int, int]:
        return {x.untyped_storage()._cdata: x.untyped_storage().nbytes() for x in tensors}

    forwards = [(storages(t.inputs), storages(t.outputs)) for t in traces if not t.is_backward]
    return sum(made[key] for given, made in forwards for key in made.keys() - given.keys())


def main() -> None:
    """Print a row for each method."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("--code", type=Path, help="a folder to write the generated code to")
    args = parser.parse_args()
    table = [["Width 512, 4,096 rows", *_LAUNCHES, f"all (goal: {GOAL})", "activations, MiB"]]
    for name, method in (("DeepNorm", DEEPNORM), ("pre-norm", PRENORM)):
        traces = trace_layers(f"{method} {shape(1, 1, 512)} --dropout 0.1", 4096)
        codes = list(map(cuda_code, traces))
        if args.code:
            args.code.mkdir(parents=True, exist_ok=True)
            for index, code in enumerate(codes):
                (args.code / f"{name}_{index}.py").write_text(code)
        counts = count_kernels(codes)
        figures = *counts.values(), counts.total(), round(saved_bytes(traces) / 2**20)
        table.append([name, *map(str, figures)])
    print(tabulate(table, "firstrow", "github"))


if __name__ == "__main__":
    main()
