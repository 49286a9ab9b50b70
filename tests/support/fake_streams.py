"""fairseq-train with CUDA's streams made no-ops, so that fairscale's FSDP runs on CPUs."""

from collections import defaultdict
from contextlib import nullcontext
from unittest.mock import MagicMock

import torch
from fairscale.nn.data_parallel import FullyShardedDataParallel, fully_sharded_data_parallel
from fairseq_cli.train import cli_main

stream = MagicMock()
torch.cuda.current_stream = lambda *_: stream
torch.cuda.stream = lambda _: nullcontext()
fully_sharded_data_parallel._get_default_cuda_device = lambda _: torch.device("cpu")
torch.Tensor.record_stream = lambda *_: None
torch.Tensor.cuda = lambda tensor: tensor
# fairscale gathers both of Adam's moments through one buffer, and counts on .cpu() to copy.
torch.Tensor.cpu = lambda tensor: tensor.clone()
torch.cuda.synchronize = lambda: None
# Each wrapper makes its streams, or takes its parent's, only where there is a GPU.
FullyShardedDataParallel._streams = property(lambda _: defaultdict(lambda: stream), lambda *_: None)
# gloo, unlike NCCL, minds the shapes of these buffers.
torch.distributed._reduce_scatter_base = lambda output, whole, group: (
    torch.distributed.reduce_scatter_tensor(output, whole.reshape(-1), group=group)
)
cli_main()
