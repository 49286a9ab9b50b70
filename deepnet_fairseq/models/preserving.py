"""Rewriting a model's weights for greater depths, so that it computes what it did.

Each trained layer is followed by its share of new ones, which pass its output on. They are drawn
afresh, as copies of one layer would get the same gradients and so stay copies.
"""

from argparse import Namespace
from typing import Any, cast

import torch
from fairseq.data import Dictionary
from torch import Tensor

from ..errors import CheckpointError
from ..nn.layer import Layer
from ..nn.origins import Origins, first_places, last_places
from ..nn.roles import Role, weight_table
from ..nn.spec import Side
from . import stamp
from .decoder import Decoder
from .encoder import Encoder
from .resizing import Weights, renumber, scale_branches
from .shapes import token_embedding
from .stacks import side_option, sides
from .token_stack import TokenStack

Stacks = dict[Side, TokenStack]

# The models are compared on random sentences of a dictionary's first, most frequent tokens.
_TOKENS, _SENTENCES, _LENGTH = 1000, 2, 12
_TABLES = "embed_tokens.weight", "output_projection.weight", "output_projection.bias"
# Far above what LN's epsilon and rounding do to a logit, and far below what a layer does.
_MOST_CHANGE = 1e-2
_REWRITTEN = "layers.", "history.", stamp.STAMP_KEY


def deepen(weights: Weights, before: Any, after: Any) -> float:
    """Rewrite stamped `weights` from the options `before` to `after`, which are at least as deep.

    Returns the largest change of a logit, or of an output if the model has only an encoder.
    """
    with torch.random.fork_rng(devices=()):
        torch.manual_seed(1)
        trained, grown = _stacks(weights, before), _stacks(weights, after)
        rows = min(stack.embed_tokens.num_embeddings for stack in trained.values())
        length = min(_LENGTH, *(stack.max_positions() for stack in trained.values()))
        tokens = torch.randint(Dictionary().eos(), rows, (_SENTENCES, length))
    for side, stack in trained.items():
        stack.load_state_dict(_own(weights, side))
    method = before.residual_scheme
    if before.layer_combination != "none":
        method += f" with {before.layer_combination}"
    refusal = f"--preserve can't add layers to {method}"
    try:
        origins = {side: _origins(stack, trained[side].spec.depth) for side, stack in grown.items()}
        with torch.no_grad():
            for side, stack in grown.items():
                _take_over(stack, trained[side], origins)
    except NotImplementedError as reason:
        raise CheckpointError(f"{refusal}: {reason}") from None
    _silence_new_branches(grown, origins, tokens)
    with torch.no_grad():
        change = (_output(grown, tokens) - _output(trained, tokens)).abs().max().item()
    if not change <= _MOST_CHANGE:
        raise CheckpointError(f"{refusal}: they would change its output by {change:.2g}")
    for side, stack in grown.items():
        prefixes = tuple(f"{side.value}.{name}" for name in _REWRITTEN)
        state = stack.state_dict(prefix=f"{side.value}.")
        weights.update({key: value for key, value in state.items() if key.startswith(prefixes)})
    return change


def _own(weights: Weights, side: Side) -> Weights:
    prefix = f"{side.value}."
    own = {key.removeprefix(prefix): w for key, w in weights.items() if key.startswith(prefix)}
    return own | {name: own[name][:_TOKENS] for name in _TABLES if name in own}


def _stacks(weights: Weights, options: Any) -> Stacks:
    """With new weights, for a dictionary of at most `_TOKENS`."""
    plain = Namespace(**vars(options) | {"compile_layers": None, "checkpoint_activations": False})
    stacks: Stacks = {}
    for side in sides(plain):
        own, dictionary = _own(weights, side), Dictionary()
        while len(dictionary) < len(own["embed_tokens.weight"]):
            dictionary.add_symbol(str(len(dictionary)))
        learned = own.get("embed_positions.weight")
        positions = _LENGTH if learned is None else len(learned) - dictionary.pad() - 1
        embedding = token_embedding(dictionary, side_option(plain, side, "embed_dim"))
        kind = Encoder if side is Side.ENCODER else Decoder
        stacks[side] = kind(plain, dictionary, embedding, positions).eval()
    return stacks


def _origins(stack: TokenStack, old_depth: int) -> list[int]:
    if stack.spec.depth == old_depth:
        return list(range(old_depth))
    if stack.scheme.preserving_blocker:
        raise NotImplementedError(stack.scheme.preserving_blocker)
    return stack.history.spread(old_depth, stack.spec.depth)


def _take_over(stack: TokenStack, trained: TokenStack, origins: Origins) -> None:
    """Put the trained weights in their places."""
    scheme, own, prefix = stack.scheme, origins[stack.side], f"{stack.side.value}."
    weights = trained.state_dict(prefix=prefix)
    factor = scheme.alpha / trained.scheme.alpha
    scale_branches(weights, trained.spec, factor, int(scheme.has_special_first_layer))
    places = first_places(own)
    # A new layer has no origin here, and so keeps its draw.
    renumber(weights, f"{prefix}layers.", [o if i in places else -1 for i, o in enumerate(own)])
    named = ((key.removeprefix(prefix), weight) for key, weight in weights.items())
    placed = {name: w for name, w in named if not name.startswith(("history.", stamp.STAMP_KEY))}
    stack.load_state_dict(stack.state_dict() | placed)
    if not scheme.normalizes_first:
        # An LN leaves its input alone only if that has had no gain or bias since the last LN.
        for pair in zip(places, last_places(own), strict=True):
            below, top = (cast(Layer, stack.layers[place]).closing_norm() for place in pair)
            for one, other in zip(below.parameters(), top.parameters(), strict=True):
                one.data, other.data = other.data, one.data
    if stack.spec.depth == trained.spec.depth and not stack.history.feeds_decoder_layers:
        stack.history.load_state_dict(trained.history.state_dict())
    else:
        stack.history.take_over(trained.history, stack.spec, origins)


def _silence_new_branches(stacks: Stacks, origins: Origins, tokens: Tensor) -> None:
    drawn = {}
    for side, stack in stacks.items():
        trained = set(first_places(origins[side]))
        for layer in (cast(Layer, own) for own in stack.layers if own.layer_index not in trained):
            for *_, join in layer.sublayers():
                join.silence()
            for part in weight_table(layer):
                if part.role in (Role.OUTPUT, Role.FFN_OUT):
                    drawn[part.weight] = part.weight.detach().clone()
                    part.weight.detach().zero_()
    if not drawn:
        return
    # Behind another zero, such as ReZero's gate, neither factor would ever get a gradient.
    gradients = torch.autograd.grad(_output(stacks, tokens).square().sum(), list(drawn))
    for (weight, values), gradient in zip(drawn.items(), gradients, strict=True):
        if not gradient.any():
            weight.detach().copy_(values)


def _output(stacks: Stacks, tokens: Tensor) -> Tensor:
    encoded: Any = stacks[Side.ENCODER](tokens) if Side.ENCODER in stacks else None
    if Side.DECODER in stacks:
        return stacks[Side.DECODER](tokens, encoded)[0]
    return encoded["encoder_out"][0]
