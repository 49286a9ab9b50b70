"""Making --eval-bleu score words, where fairseq would score subword pieces."""

import logging
from typing import Any

logger = logging.getLogger(__name__)

_SENTENCEPIECE, _SUBWORD_NMT = "sentencepiece", "@@ "
_SPELLINGS = {"@@": _SUBWORD_NMT, "subword_nmt": _SUBWORD_NMT}


def chose_best_by_pieces(saved: Any) -> bool:
    """Whether a run with the options `saved` holds a best BLEU that words could never reach."""
    by_bleu = saved.checkpoint.best_checkpoint_metric == "bleu"
    return by_bleu and getattr(saved.task, "eval_bleu_remove_bpe", None) is None


def score_words(cfg: Any, task: Any, keeps_pieces: bool) -> None:
    """Tell `task` how to join the pieces of its target dictionary, and store that in `cfg`."""
    if not getattr(cfg.task, "eval_bleu", False) or not hasattr(cfg.task, "eval_bleu_remove_bpe"):
        return
    given, marker = cfg.task.eval_bleu_remove_bpe, _marker(task.target_dictionary.symbols)
    if marker is None:
        return
    if given is not None:
        if given != "none" and _SPELLINGS.get(given, given) != marker:
            logger.warning(
                f"--eval-bleu-remove-bpe {given!r} does not join this data's pieces; "
                f"leave it out, or give {marker!r}"
            )
        return
    if keeps_pieces:
        logger.warning(
            "this run has chosen its best checkpoint by the BLEU of subword pieces, and goes on "
            "doing so; --reset-meters changes to words"
        )
        return
    # A task of the older kind keeps its options in `args`.
    for options in (cfg.task, task.cfg, getattr(task, "args", None)):
        if options is not None:
            options.eval_bleu_remove_bpe = marker
    logger.info(f"--eval-bleu joins subword pieces, as with --eval-bleu-remove-bpe {marker!r}")


def _marker(symbols: list[str]) -> str | None:
    """fairseq's name for the way in which `symbols` mark the borders of words, if they do."""
    counts = {
        _SENTENCEPIECE: sum(symbol.startswith("\u2581") for symbol in symbols),
        _SUBWORD_NMT: sum(symbol.endswith("@@") for symbol in symbols),
    }
    marker = max(counts, key=lambda name: counts[name])
    # A stray mark in a dictionary of words is not a segmentation, but characters need only one.
    is_common = counts[marker] > len(symbols) / 100
    is_spelled = marker == _SENTENCEPIECE and sum(len(s) == 1 for s in symbols) > len(symbols) / 2
    return marker if is_common or (counts[marker] and is_spelled) else None
