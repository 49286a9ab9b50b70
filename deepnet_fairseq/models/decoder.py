"""The decoder, behind fairseq's interface."""

import weakref
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models import FairseqIncrementalDecoder
from torch import Tensor, nn
from torch.nn.functional import pad

from ..kernels.products import COLUMN_MULTIPLE
from ..nn.attention import Context
from ..nn.backends import Padded, padding_mask
from ..nn.cache import DecodingCache, DecodingStep, Workspace
from ..nn.positions import positions_of
from ..nn.projection import Linear
from ..nn.spec import Side
from .cpu_attention import CpuCached, is_possible
from .encoder import EncoderOut
from .replay import can_replay, replay
from .token_stack import TokenStack

IncrementalState = dict[str, Any]
DecoderOut = tuple[Tensor, dict[str, Any]]


class Decoder(TokenStack, FairseqIncrementalDecoder):
    """Without an encoder it has no cross-attention, and `encoder_out` is None."""

    side = Side.DECODER

    def __init__(
        self, cfg: Any, dictionary: Dictionary, embed_tokens: nn.Embedding, max_positions: int
    ) -> None:
        super().__init__(cfg, dictionary, embed_tokens, max_positions)
        has_bias = self.stamp.get("output_bias", False)
        self.output_projection = Linear(self.spec.width, len(dictionary), bias=has_bias)
        if has_bias:
            nn.init.zeros_(self.output_projection.bias)
        if cfg.share_decoder_input_output_embed or getattr(cfg, "share_all_embeddings", False):
            self.output_projection.weight = embed_tokens.weight
        else:
            std = self.scheme.output_layer_start * self.spec.width**-0.5
            nn.init.normal_(self.output_projection.weight, std=std)
        # Whether decoding steps return attention weights. A full pass does in eval mode.
        self.need_attn = False
        self._cache_key = f"{self._incremental_state_id}.cache"
        # Only a model that is done with training keeps workspaces, as graphs hold on to addresses.
        self._idle_workspaces: list[Workspace] = []

    def _expose_children(self) -> None:
        """nn.Module finds a child only after a failed lookup, which a narrow model's steps feel.

        This is redone for each batch, in case a tool has replaced a module since the last.
        """
        for module in self.layers.modules():
            if not isinstance(module, nn.ModuleList):
                vars(module).update(module._modules)

    def release_workspaces(self) -> None:
        self._idle_workspaces = []

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        """Called when the weights move to another device or type."""
        self.release_workspaces()
        return super()._apply(*args, **kwargs)

    def forward(
        self,
        prev_output_tokens: Tensor,
        encoder_out: EncoderOut | None = None,
        incremental_state: IncrementalState | None = None,
        features_only: bool = False,
        **options: Any,
    ) -> DecoderOut:
        """(batch, target) tokens to logits, (batch, target, vocabulary). See `extract_features`."""
        x, extra = self.extract_features(
            prev_output_tokens, encoder_out, incremental_state, **options
        )
        return (x if features_only else self.output_layer(x)), extra

    def output_layer(self, features: Tensor) -> Tensor:
        return self.output_projection(features)

    def output_factors(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """(rows, inner) and (vocabulary, inner), whose product is the logits of (rows, width).

        A bias becomes one more column, so that a loss which keeps no logits needn't know of it.
        """
        weight, bias = self.output_projection.weight, self.output_projection.bias
        if bias is None:
            return features, weight
        columns = pad(bias[:, None], (0, COLUMN_MULTIPLE - 1))
        return pad(features, (0, COLUMN_MULTIPLE), value=1), torch.cat([weight, columns], 1)

    def extract_features(
        self,
        prev_output_tokens: Tensor,
        encoder_out: EncoderOut | None = None,
        incremental_state: IncrementalState | None = None,
        alignment_layer: int | None = None,
        alignment_heads: int | None = None,
        return_all_hiddens: bool = False,
    ) -> DecoderOut:
        """Features, (batch, target, width); with `incremental_state`, for the last token only.

        Beside them come "attn", one layer's mean cross-attention as [(batch, target, source)] or
        [None], and "inner_states", each (target, batch, width).
        """
        if self.is_done_training and self._cache_key not in (incremental_state or {}):
            self._expose_children()
        if incremental_state is None:
            x, contexts, restore, is_padding = self._begin_full_pass(
                prev_output_tokens, encoder_out
            )
            wants_attention = not self.training
        else:
            cache = self._cache(prev_output_tokens, encoder_out, incremental_state)
            is_first, restore = cache.steps == 0, cache.ungrouped
            last, past = prev_output_tokens[:, -1:], prev_output_tokens.size(1) - 1
            step = cache.advance(self.embed(last, positions_of(last.eq(self.padding_idx), past)))
            wants_attention, is_padding = self.need_attn, None
            wants_more = wants_attention or alignment_layer is not None or return_all_hiddens
            if cache.for_graphs and not (is_first or wants_more):

                def run(own: DecodingStep) -> Tensor:
                    return self.run_layers(own.x, self.step_contexts(cache, own))

                x = replay(cache.workspace, run, step)
                return restore(x), {"attn": [None], "inner_states": []}
            x = step.x
            contexts = self.step_contexts(cache, step, _memories(encoder_out) if is_first else ())

        alignments: list[Tensor] = []
        if wants_attention or alignment_layer is not None:
            context = contexts[-1 if alignment_layer is None else alignment_layer]
            context.across = replace(context.across, alignments=alignments)
        states = [x] if return_all_hiddens else None
        # A step is mostly small operations, which cost less in inference mode.
        is_lean = incremental_state is not None and self.is_done_training
        with torch.inference_mode() if is_lean and not torch.is_grad_enabled() else nullcontext():
            x = self.run_layers(x, contexts, states, is_padding)

        attention = None
        if alignments and encoder_out is not None:
            source = encoder_out["encoder_padding_mask"][0].size(1)
            attention = restore(alignments[0][:, :alignment_heads, :, :source].mean(1))
        inner_states = [restore(state).transpose(0, 1) for state in states or []]
        return restore(x), {"attn": [attention], "inner_states": inner_states}

    def _begin_full_pass(
        self, tokens: Tensor, encoder_out: EncoderOut | None
    ) -> tuple[Tensor, list[Context], Any, Tensor]:
        """The stack's input and contexts, a function that undoes their layout, and its padding."""
        # Once all padding is on the right, causality hides it, and the fused kernels need no mask.
        is_padding, order = tokens.eq(self.padding_idx).byte().sort(dim=1, stable=True)
        inverse_order = order.argsort(dim=1).unsqueeze(2)
        positions, across = positions_of(is_padding), Padded(_memory_mask(encoder_out))
        return (
            self.embed(tokens.gather(1, order), positions),
            self.contexts(positions, [(Padded(causal=True), across)], _memories(encoder_out)),
            lambda y: y.gather(1, inverse_order.expand_as(y)),
            is_padding.bool(),
        )

    def _cache(
        self, tokens: Tensor, encoder_out: EncoderOut | None, incremental_state: IncrementalState
    ) -> DecodingCache:
        """The cache of this search. A new one borrows a workspace until the search is dropped."""
        if self._cache_key in incremental_state:
            return incremental_state[self._cache_key]
        if encoder_out is None:
            sentences = torch.arange(len(tokens), device=tokens.device)
            is_padding = tokens[:, :0].bool()
        else:
            sentences, is_padding = encoder_out["sentences"], encoder_out["encoder_padding_mask"][0]
        mask = padding_mask(is_padding, self.matrix_dtype or self.embed_tokens.weight.dtype)
        # A later search couldn't write to memory that was made in inference mode.
        keeps = self.is_done_training and not torch.is_inference_mode_enabled()
        idle = self._idle_workspaces if keeps else None
        workspace = idle.pop() if idle else Workspace()
        for_graphs = idle is not None and can_replay(self, tokens.device)
        cache = DecodingCache(workspace, self.spec, sentences, mask, for_graphs)
        if self.is_done_training and is_possible(tokens):
            cache.backend = CpuCached
        if idle is not None:
            weakref.finalize(cache, idle.append, workspace)
        incremental_state[self._cache_key] = cache
        return cache

    def reorder_incremental_state(
        self, incremental_state: IncrementalState, new_order: Tensor
    ) -> None:
        cache = incremental_state.get(self._cache_key)
        if cache is not None:
            cache.reorder(new_order)

    # fairseq's version is slow, as it visits every submodule at every step.
    reorder_incremental_state_scripting = reorder_incremental_state


def _memories(encoder_out: EncoderOut | None) -> list[Tensor]:
    """Each is (batch, source, width)."""
    return [memory.transpose(0, 1) for memory in encoder_out["encoder_out"]] if encoder_out else []


def _memory_mask(encoder_out: EncoderOut | None) -> Tensor | None:
    if encoder_out is None:
        return None
    return padding_mask(encoder_out["encoder_padding_mask"][0], encoder_out["encoder_out"][0].dtype)
