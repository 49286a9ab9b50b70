"""Finding, before the first update, what would stop a run at its first validation."""

from typing import Any

from fairseq import utils
from fairseq.data import LanguagePairDataset, data_utils
from fairseq.tasks import FairseqTask
from fairseq.tasks.translation_multi_simple_epoch import TranslationMultiSimpleEpochTask

from ..errors import ConfigError, DataError


def require_usable_validation(cfg: Any, task: Any, model: Any) -> None:
    """Refuse options or validation sets on which fairseq would fail only after training."""
    options = cfg.dataset
    if options.disable_validation:
        return
    wants_bleu = cfg.checkpoint.best_checkpoint_metric == "bleu"
    # A task or a criterion of the user's may log a BLEU of its own.
    is_stock = cfg.task._name == "translation" and cfg.criterion._name.endswith("cross_entropy")
    if wants_bleu and is_stock and not cfg.task.eval_bleu:
        raise ConfigError("--best-checkpoint-metric bleu needs --eval-bleu")
    # Any other task that makes its own batches has its own limits.
    known = FairseqTask.get_batch_iterator, TranslationMultiSimpleEpochTask.get_batch_iterator
    if type(task).get_batch_iterator not in known:
        return
    limits = utils.resolve_max_positions(task.max_positions(), model.max_positions())
    for name in options.valid_subset.split(","):
        if (dataset := task.datasets.get(name)) is None:
            continue
        unit = "line" if isinstance(dataset, LanguagePairDataset) else "sample"
        with data_utils.numpy_seed(cfg.common.seed):
            fitting, overlong = dataset.ordered_indices(), []
        if limits is not None:
            fitting, overlong = dataset.filter_indices_by_size(fitting, limits)
        if len(overlong) and not options.skip_invalid_size_inputs_valid_test:
            raise DataError(
                f"{unit} {min(overlong) + 1} of the {name} set is over the limit of {limits} "
                f"tokens ({len(overlong)} in all); shorten it, raise the limit, or add "
                "--skip-invalid-size-inputs-valid-test"
            )
        longest = max(fitting, key=dataset.num_tokens, default=None)
        batch = options.max_tokens_valid
        if longest is not None and batch and (tokens := dataset.num_tokens(longest)) > batch:
            raise DataError(
                f"{unit} {longest + 1} of the {name} set has {tokens} tokens, and a batch holds "
                f"{batch}; give --max-tokens-valid {tokens}"
            )
