"""`--criterion deepnet_cross_entropy`: fairseq's label-smoothed loss, leaner, and with R-Drop."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from fairseq import utils
from fairseq.criterions import register_criterion
from fairseq.criterions.label_smoothed_cross_entropy import (
    LabelSmoothedCrossEntropyCriterion,
    LabelSmoothedCrossEntropyCriterionConfig,
)
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..errors import ConfigError
from ..kernels.logits import loss_and_gradient
from ..models.base import DeepModel
from ..models.decoder import Decoder
from ..nn.dropout import Dropout
from .loss import loss_in_parts

# R-Drop holds the logits of this many rows at a time.
_ROWS_ON_A_CPU, _ROWS_ON_A_GPU = 128, 1024


@dataclass
class DeepnetCrossEntropyConfig(LabelSmoothedCrossEntropyCriterionConfig):
    rdrop_alpha: float = field(
        default=0.0, metadata={"help": "R-Drop's weight on the divergence of two passes, such as 5"}
    )


def twice(inputs: Any) -> Any:
    """Each tensor in `inputs` followed by itself, along the batch."""
    return utils.apply_to_sample(lambda x: torch.cat([x, x]), inputs)


def counted_target(criterion: Any, sample: dict[str, Any]) -> Tensor:
    """The target, (batch, length), with padding in place of any prefix that the loss ignores."""
    target = sample["target"].clone()
    target[:, : getattr(criterion, "ignore_prefix_size", 0)] = criterion.padding_idx
    return target


def require_suited(criterion: Any, model: DeepModel) -> None:
    """Refuse R-Drop where it would change nothing."""
    if not (isinstance(criterion, DeepnetCrossEntropy) and criterion.rdrop_alpha):
        return
    if not any(isinstance(module, Dropout) and module.p for module in model.modules()):
        raise ConfigError("--rdrop-alpha needs dropout, or its two passes are the same")


class _LossInParts(torch.autograd.Function):
    """`loss_in_parts`, whose gradients wait for the backward pass in place of the logits."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, loss: Any) -> tuple[Tensor, Tensor]:
        losses, *grads = loss(features, weight)
        ctx.save_for_backward(*grads)
        total, nll = (part.clone() for part in losses)
        ctx.mark_non_differentiable(nll)
        return total, nll

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, loss_grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return *(grad * loss_grad for grad in ctx.saved_tensors), None


class _SmoothedLoss(torch.autograd.Function):
    """Makes one (tokens, vocabulary) tensor and turns it into the gradient; autograd makes five."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, target: Tensor, smoothing: float, padding_idx: int
    ) -> tuple[Tensor, Tensor]:
        """(tokens, vocabulary) and (tokens, 1) to the loss and the NLL, each (tokens, 1)."""
        log_probs = logits.log_softmax(1, dtype=torch.promote_types(logits.dtype, torch.float32))
        is_padding = target.eq(padding_idx)
        ctx.each_share = smoothing / (logits.size(1) - 1)
        ctx.target_share = 1 - smoothing - ctx.each_share
        nll = -log_probs.gather(1, target).masked_fill_(is_padding, 0)
        spread = -log_probs.sum(1, keepdim=True).masked_fill_(is_padding, 0)
        ctx.save_for_backward(log_probs, target, is_padding)
        ctx.mark_non_differentiable(nll)
        return ctx.target_share * nll + ctx.each_share * spread, nll

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, loss_grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        log_probs, target, is_padding = ctx.saved_tensors
        scale = loss_grad.masked_fill(is_padding, 0)
        grad = log_probs.exp_().sub_(ctx.each_share).mul_(scale)
        return grad.scatter_add_(1, target, -ctx.target_share * scale), None, None, None


@register_criterion("deepnet_cross_entropy", dataclass=DeepnetCrossEntropyConfig)
class DeepnetCrossEntropy(LabelSmoothedCrossEntropyCriterion):
    """Saves memory in the backward pass. Checkpoints store this class's name."""

    def __init__(
        self,
        task: Any,
        sentence_avg: bool,
        label_smoothing: float,
        ignore_prefix_size: int = 0,
        report_accuracy: bool = False,
        rdrop_alpha: float = 0.0,
    ) -> None:
        super().__init__(task, sentence_avg, label_smoothing, ignore_prefix_size, report_accuracy)
        if not 0 <= rdrop_alpha < float("inf"):
            raise ConfigError(f"--rdrop-alpha must be at least 0, not {rdrop_alpha}")
        if rdrop_alpha and report_accuracy:
            raise ConfigError("--rdrop-alpha cannot go with --report-accuracy: it keeps no logits")
        self.rdrop_alpha = rdrop_alpha

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> Any:
        """Validation takes one pass, so its loss compares with that of a run without R-Drop."""
        if not (self.rdrop_alpha and model.training):
            return super().forward(model, sample, reduce)
        if not isinstance(decoder := getattr(model, "decoder", None), Decoder):
            raise ConfigError("--rdrop-alpha needs an --arch of deepnet_fairseq's, with a decoder")
        target = counted_target(self, sample)
        # Within the model's pass, where a wrapper for several processes looks for its weights.
        with decoder.register_forward_hook(partial(self._paired_loss, target)):
            loss, nll = model(**twice(sample["net_input"]), features_only=True)
        size = len(target) if self.sentence_avg else sample["ntokens"]
        counts = {"ntokens": sample["ntokens"], "nsentences": len(target), "sample_size": size}
        return loss, size, {"loss": loss.data, "nll_loss": nll, **counts}

    def _paired_loss(self, target: Tensor, decoder: Any, _: Any, output: Any) -> Any:
        """From a `target` (batch, length), and the features (2 * batch, length, width)."""
        features = output[0].unflatten(0, (2, -1)).movedim(0, 2).flatten(0, 2)
        device = features.device.type
        is_mixed = torch.is_autocast_enabled(device)
        options = {"smoothing": self.eps, "pad": self.padding_idx, "rdrop_alpha": self.rdrop_alpha}
        loss = partial(
            loss_in_parts,
            partial(loss_and_gradient, **options),
            target=target.repeat_interleave(2),
            dtype=torch.get_autocast_dtype(device) if is_mixed else features.dtype,
            most_rows=_ROWS_ON_A_CPU if features.is_cpu else _ROWS_ON_A_GPU,
            copies=2,
        )
        return _LossInParts.apply(*decoder.output_factors(features), loss)

    def compute_loss(
        self, model: Any, net_output: Any, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, Tensor]:
        logits, target = net_output[0], model.get_targets(sample, net_output)
        if skipped := self.ignore_prefix_size:
            logits, target = logits[:, skipped:], target[:, skipped:]
        loss, nll = _SmoothedLoss.apply(
            logits.flatten(0, 1), target.reshape(-1, 1), self.eps, self.padding_idx
        )
        return (loss.sum(), nll.sum()) if reduce else (loss, nll)
