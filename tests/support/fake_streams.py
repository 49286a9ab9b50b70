"""fairseq-train with CUDA's streams made no-ops, so that fairscale's FSDP runs on CPUs."""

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
set_up_streams = FullyShardedDataParallel._setup_streams


def with_fake_streams(self):
    self._streams.update(dict.fromkeys(("fp32_to_fp16", "all_gather", "post_backward"), stream))
    set_up_streams(self)


FullyShardedDataParallel._setup_streams = with_fake_streams
cli_main()
