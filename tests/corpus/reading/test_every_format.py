"""What holds for all formats alike."""

import shutil
import tracemalloc
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.formats import ROWS, WRITERS, compressed, content_of, read, read_content

from deepnet_fairseq.corpus import lines
from deepnet_fairseq.corpus.locations import COMPRESSIONS
from deepnet_fairseq.corpus.sources import Reading, read_corpus
from deepnet_fairseq.errors import DataError

TEXT_FORMATS = [name for name in WRITERS if "parquet" not in name]
sentences = st.text("a ü中😀\"',;|\\&<>{}#\t\n", max_size=9).map(lambda s: f"{s}x{s[::-1]}")


def on_one_line(text):
    return " ".join(filter(None, map(str.strip, text.replace("\t", "\n").split("\n"))))


@pytest.mark.parametrize("name", WRITERS)
@given(st.lists(st.tuples(sentences, sentences), min_size=1, max_size=8), st.integers(8, 200))
def test_random_pairs_come_back(name, rows, block):
    if name.endswith(".tsv"):
        # With both, each line of a quoted cell can be a whole row, and is then read as one.
        rows = [[c.replace("\t", " ") if "\n" in "".join(row) else c for c in row] for row in rows]
    with mock.patch.object(lines, "_BLOCK_BYTES", block):
        found = read_content(name, content_of(name, rows))
    assert found == [tuple(map(on_one_line, row)) for row in rows]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.quick
def test_compressed_renamed_and_archived_files_give_the_same_pairs(name, tmp_path):
    content = content_of(name, ROWS)
    for suffix in COMPRESSIONS:
        assert read_content(name + suffix, compressed(content, suffix)) == ROWS
    assert read_content("data.txt", content) == read_content(name.upper(), content) == ROWS
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / name).write_bytes(content)
    for kind in ("zip", "gztar"):
        assert read(shutil.make_archive(tmp_path / "all", kind, tmp_path / "in")) == ROWS


@pytest.mark.parametrize("name", TEXT_FORMATS)
@pytest.mark.quick
def test_resaved_files_give_the_same_pairs(name):
    text = WRITERS[name](ROWS)
    for content in (
        text.encode("utf-8-sig"),
        text.encode("utf-16"),
        text.replace("\n", "\r\n"),
        text.replace("\n", "\n\n"),
        text.rstrip(),
        f"\n \n\n{text}\n\n",
    ):
        assert read_content(name, content) == ROWS
    assert read_content(name, text.encode("cp1252"), encoding="cp1252") == ROWS


# The sides of NIST's XML have roles, and no languages.
@pytest.mark.parametrize("name", [name for name in WRITERS if name != "nist.xml"])
@pytest.mark.quick
def test_the_other_direction_and_another_language(name):
    content = content_of(name, ROWS)
    assert read_content(name, content, pair=("deu_Latn", "en")) == [row[::-1] for row in ROWS]
    with pytest.raises(DataError, match="nothing is marked as the target, fr; .* --columns"):
        read_content(name, content, pair=("en", "fr"), strict=False)


@pytest.mark.parametrize("name", WRITERS)
def test_memory_does_not_grow_with_the_file(name, tmp_path):
    def peak(count):
        rows = [(f"{'word ' * 40}{n}.", f"{'Wort ' * 40}{n}.") for n in range(count)]
        (tmp_path / name).write_bytes(content_of(name, rows))
        tracemalloc.start()
        try:
            found = read_corpus((Path(tmp_path, name),), ("en", "de"), Reading(), strict=True)
            assert sum(1 for _ in found) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(2500) * 1.3 > peak(7500)


@pytest.mark.parametrize("name", ["pairs.parquet", "pairs.tmx", "one.xlf", "wmt.xml", "nist.xml"])
def test_an_endless_cell_is_cut_and_shifts_nothing(name, caplog):
    found = read_content(name, content_of(name, [("x" * 1_100_000, "y"), *ROWS]))
    assert len(found[0][0]) == lines.MAX_LINE_CHARACTERS and found[1:] == ROWS
    assert "cut to 1,000,000" in caplog.text


@pytest.mark.parametrize("name", ["pairs.parquet", "pairs.jsonl", "pairs.tmx", "wmt.xml"])
@pytest.mark.quick
def test_a_truncated_file_is_refused(name):
    with pytest.raises(DataError, match=f"{name}.*(truncated|not JSON|not well-formed)"):
        read_content(name, content_of(name, ROWS)[:-40])
