"""The packed step in a test's own process."""

import torch
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer

import deepnet_fairseq  # noqa: F401
from support.commands import TRAINING, words


def attend_by_mask(own, query, pairs, heads, noise):
    """What the Triton kernel computes, but for its dropout."""
    keys = torch.arange(len(pairs))
    is_seen = (own.keys[0, :, None] <= keys) & (keys < own.keys[1, :, None])
    inputs = (x.unflatten(1, (heads, -1)).transpose(0, 1) for x in (query, *pairs.chunk(2, 1)))
    mixed = torch.nn.functional.scaled_dot_product_attention(*inputs, is_seen)
    return mixed.transpose(0, 1).flatten(1)


def trainer_for(data, flags, device="cpu"):
    argv = words([data, TRAINING, "--distributed-world-size 1", flags])
    argv = [word for word in argv if word != "--cpu" or device == "cpu"]
    cfg = convert_namespace_to_omegaconf(
        options.parse_args_and_arch(options.get_training_parser(), argv)
    )
    task = tasks.setup_task(cfg.task)
    return Trainer(cfg, task, task.build_model(cfg.model), task.build_criterion(cfg.criterion))
