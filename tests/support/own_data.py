"""Subword models and binarised folders, made as a fairseq user would make them without us."""

import io
from pathlib import Path

import sacremoses
import sentencepiece
from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe

from .commands import run
from .corpus import pairs, write_pair

# Capitals, hyphens and quotation marks, which tell one way of tokenising from another.
ROWS = [
    tuple(f'"{s[:-1].title()}", x-ray.' if n % 3 == 0 else s.capitalize() for s in row)
    for n, row in enumerate(pairs(150))
]
SETS = {"train": ROWS[:120], "valid": ROWS[120:130], "test": ROWS[130:140], "test1": ROWS[140:]}
SENTENCES = [sentence for row in SETS["train"] for sentence in row]


def learn_sentencepiece(path, sentences=SENTENCES, **options):
    """Returns the function that segments a sentence. The defaults are unigram and NFKC."""
    options = {"vocab_size": 60, "hard_vocab_limit": False, "minloglevel": 2} | options
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences), model_writer=file, num_threads=1, **options
        )
    model = sentencepiece.SentencePieceProcessor(str(path))
    return lambda sentence: " ".join(model.encode(sentence, out_type=str))


def moses(language="en", **options):
    tokenizer = sacremoses.MosesTokenizer(language)
    return lambda sentence: tokenizer.tokenize(sentence, return_str=True, **options)


def learn_codes(path, split, sentences=SENTENCES, merges=50, vocabulary=None):
    """Returns the function that segments a sentence, after `split`."""
    codes = io.StringIO()
    learn_bpe([split(sentence) for sentence in sentences], codes, merges)
    path.write_text(codes.getvalue())
    model = BPE(codes, vocab=vocabulary)
    return lambda sentence: model.segment(split(sentence))


def preprocess(folder: Path, segment, flags="-s en -t de", sets=SETS, languages=("en", "de")):
    """Writes folder/bin, and the raw sets beside it. `segment` may be one for each language."""
    segments = segment if isinstance(segment, tuple) else (segment, segment)
    for name, rows in sets.items():
        write_pair(folder / name, rows, languages)
        pieces = [[each(text) for each, text in zip(segments, row, strict=True)] for row in rows]
        write_pair(folder / f"{name}.bpe", pieces, languages)
    end = ".bpe" if "-s " in flags else f".bpe.{languages[0]}"
    for kind in ("train", "valid", "test"):
        if prefixes := ",".join(name + end for name in sets if name.startswith(kind)):
            flags += f" --{kind}pref {prefixes}"
    run("fairseq-preprocess --destdir bin", flags, cwd=folder)
    return folder / "bin"


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
