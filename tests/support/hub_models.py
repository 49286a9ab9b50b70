"""Folders as the Hugging Face Hub has them, of `transformers`' own classes with random weights."""

import json

import sentencepiece
import torch
import transformers

from .own_data import ROWS, learn_codes, learn_sentencepiece, moses

SOURCES, TARGETS = ([row[side] for row in ROWS] for side in (0, 1))
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
SIZES = {"d_model": 16, "max_position_embeddings": 48, "init_std": 0.3, "scale_embedding": True}
for side, layers, heads in (("encoder", 2, 2), ("decoder", 1, 4)):
    SIZES |= {f"{side}_layers": layers, f"{side}_attention_heads": heads, f"{side}_ffn_dim": 24}


def _numbered(path, tokens):
    path.write_text(json.dumps({token: n for n, token in enumerate(dict.fromkeys(tokens))}))
    return len(set(tokens))


def _pieces(path, sentences, **options):
    learn_sentencepiece(path, sentences, **options)
    model = sentencepiece.SentencePieceProcessor(str(path))
    return [model.id_to_piece(n) for n in range(3, len(model))]


def _saved(folder, model, tokenizer):
    """With no bias and no gain at its start, where a wrong conversion could hide."""
    with torch.no_grad():
        for weight in model.parameters():
            if weight.dim() == 1:
                weight += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def marian(folder, tags=(), is_separate=False, **options):
    """As OPUS-MT's: </s> is first, <pad> is last and starts the decoder, and there is no <s>."""
    folder.mkdir()
    models = [folder / "source.spm", folder / "target.spm"]
    source, target = map(_pieces, models, (SOURCES, TARGETS))
    both = [*source, *sorted(target), *tags]
    vocabularies = [folder / "vocab.json", folder / "target_vocab.json"][: 1 + is_separate]
    sizes = [
        _numbered(path, ["</s>", "<unk>", *pieces, "<pad>"])
        for path, pieces in zip(vocabularies, (both, target), strict=False)
    ]
    pad = sizes[-1] - 1
    usual = {"vocab_size": sizes[0], "decoder_vocab_size": sizes[-1], "pad_token_id": pad}
    usual |= {"decoder_start_token_id": pad, "share_encoder_decoder_embeddings": not is_separate}
    config = transformers.MarianConfig(activation_function="swish", **SIZES | usual | options)
    model = transformers.MarianMTModel(config)
    model.final_logits_bias.normal_()
    model.generation_config.bad_words_ids = [[pad]]
    names = {"source_lang": "en", "target_lang": "de", "separate_vocabs": is_separate}
    tokenizer = transformers.MarianTokenizer(*map(str, models + vocabularies), **names)
    return _saved(folder, model, tokenizer)


def _m2m_100(folder, tokenizer, size, options):
    """The published ones have a few more rows than tokens."""
    config = transformers.M2M100Config(vocab_size=size + 3, **SIZES | options)
    return _saved(folder, transformers.M2M100ForConditionalGeneration(config), tokenizer)


def m2m_100(folder, **options):
    folder.mkdir()
    model, vocabulary = folder / "sentencepiece.bpe.model", folder / "vocab.json"
    size = _numbered(vocabulary, SPECIAL + sorted(_pieces(model, SOURCES + TARGETS)))
    tokenizer = transformers.M2M100Tokenizer(str(vocabulary), str(model))
    return _m2m_100(folder, tokenizer, size + len(tokenizer.lang_token_to_id), options)


def nllb(folder, **options):
    folder.mkdir()
    _pieces(folder / "sentencepiece.bpe.model", SOURCES + TARGETS, model_type="bpe")
    tokenizer = transformers.NllbTokenizer.from_pretrained(folder, **options)
    tokenizer.add_special_tokens({"extra_special_tokens": ["deu_Latn", "eng_Latn", "fra_Latn"]})
    return _m2m_100(folder, tokenizer, len(tokenizer), {})


def fsmt(folder):
    folder.mkdir()
    split = moses(aggressive_dash_splits=True)
    segment = learn_codes(folder / "merges.txt", split)
    vocabularies, sizes = [folder / "vocab-src.json", folder / "vocab-tgt.json"], []
    for path, sentences in zip(vocabularies, (SOURCES, TARGETS), strict=True):
        pieces = sorted({piece for sentence in sentences for piece in segment(sentence).split()})
        spelt = [p[:-2] if p.endswith("@@") else f"{p}</w>" for p in pieces]
        sizes.append(_numbered(path, SPECIAL + spelt))
    files = map(str, [*vocabularies, folder / "merges.txt"])
    config = transformers.FSMTConfig(src_vocab_size=sizes[0], tgt_vocab_size=sizes[1], **SIZES)
    model = transformers.FSMTForConditionalGeneration(config)
    return _saved(folder, model, transformers.FSMTTokenizer(["en", "de"], *files))
