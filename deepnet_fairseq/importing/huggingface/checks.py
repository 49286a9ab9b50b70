"""Comparing an imported model and its data folder with what `transformers` makes of the folder."""

import logging
import random
from typing import Any

import torch

from ...corpus import fitting
from ...corpus.binarize import piece_ids
from ...corpus.folder import DataFolder
from ...corpus.text import normalize
from ...errors import CheckpointError
from .vocabulary import Vocabulary
from .weights import Rows

logger = logging.getLogger(__name__)

# The mean difference in a logit.
_TOLERANCE = 1e-3
_SENTENCES, _LENGTH = 4, 12
_TEXTS, _PIECES = 500, 6
# Two libraries may split a rare string apart. Another way of segmenting changes most texts.
_MAY_DIFFER = 0.5
# The right merges make all but a few odd symbols of a dictionary.
_FOREIGN = 0.01


def check_token_ids(vocabulary: Vocabulary, data: DataFolder, model: Any, rows: list[Rows]) -> str:
    """In the first direction, on random strings of the dictionaries' pieces."""
    tokenizer, direction = vocabulary.tokenizer, vocabulary.directions[0]
    tags, draws = vocabulary.their_tags(direction), random.Random(1)
    encode = tokenizer.encoder(direction, tags)
    theirs, ours = [], []
    for side in tokenizer.sides:
        dictionary, segmenter = model.stacks[side].dictionary, data.segmenter(direction[side])
        names = dict(zip(rows[side], dictionary.symbols, strict=True))
        first = [names.get(tokenizer.ids(side)[tag], tag) for tag in tags[side]]
        pieces = fitting.ordinary_pieces(dictionary)
        for _ in range(_TEXTS):
            text = normalize(segmenter.decode(" ".join(draws.choices(pieces, k=_PIECES))))
            ids = [*piece_ids(dictionary, segmenter.encode(text)), dictionary.eos()]
            ours.append(" ".join(first + [dictionary[index] for index in ids]))
            theirs.append(" ".join(names.get(index, f"#{index}") for index in encode(text, side)))
    if len(tokenizer.sides) == 1:
        _warn_of_other_merges(data, direction[1], model.decoder.dictionary)
    if not (found := fitting.compare(theirs, ours)).share:
        return f"the same token ids for all {len(ours):,} texts"
    if found.share > _MAY_DIFFER:
        raise CheckpointError(f"we can't segment text as its tokeniser does: {found.text}")
    logger.warning(f"we segment some text otherwise than its tokeniser: {found.text}")
    return f"the same token ids for {1 - found.share:.1%} of {len(ours):,} texts"


def _warn_of_other_merges(data: DataFolder, language: str, dictionary: Any) -> None:
    """An FSMT folder has only the source's merges, even if the target had its own."""
    model, pieces = data.model(language), fitting.ordinary_pieces(dictionary)
    if (share := sum(not model.can_make(piece) for piece in pieces) / len(pieces)) > _FOREIGN:
        logger.warning(
            f"its merges can't make {share:.0%} of the {language} pieces. It translates rightly, "
            f"but {language} text for training or scoring will be segmented wrongly"
        )


@torch.no_grad()
def check_logits(original: Any, model: Any, rows: list[Rows]) -> str:
    """On random sentences, for the tokens that both models have."""
    draws, length = torch.Generator().manual_seed(1), min(_LENGTH, *model.max_positions())
    dictionary, ours, theirs = model.decoder.dictionary, [], []
    for own in rows:
        known = torch.tensor([(i, row) for i, row in enumerate(own) if row is not None])
        ordinary = known[known[:, 0] >= dictionary.nspecial]
        chosen = ordinary[torch.randint(len(ordinary), (_SENTENCES, length), generator=draws)]
        ours.append(chosen[..., 0])
        theirs.append(chosen[..., 1])
    ours[1][:, 0], theirs[1][:, 0] = dictionary.eos(), original.config.decoder_start_token_id
    found = model.eval()(ours[0], None, ours[1])[0]
    wanted = original(theirs[0], decoder_input_ids=theirs[1], use_cache=False).logits
    gaps = (found[..., known[:, 0]] - wanted[..., known[:, 1]]).abs()
    if not gaps.mean() <= _TOLERANCE:
        raise CheckpointError(
            f"our model's logits differ from its own by {gaps.mean():.2g}, over the limit of "
            f"{_TOLERANCE}, so nothing was written"
        )
    return f"logits that differ by {gaps.mean():.1e} on average, and by {gaps.max():.1e} at most"
