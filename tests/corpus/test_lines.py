import io
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.formats import compressed

from deepnet_fairseq.corpus import lines
from deepnet_fairseq.corpus.lines import align, decode_blocks, read_lines, split_lines
from deepnet_fairseq.corpus.locations import COMPRESSIONS
from deepnet_fairseq.errors import DataError

pytestmark = pytest.mark.quick

tricky = st.text("ab ü中😀\r\t\f\v\x1c\x85\u2028\u2029\u0a0a", max_size=12).map(lambda s: f"<{s}>")


def decoded(content, encoding=None):
    return list(split_lines(decode_blocks(io.BytesIO(content), "FILE", encoding), "FILE"))


@given(
    st.lists(tricky, min_size=2, max_size=9),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
    st.integers(4, 40),
)
def test_every_way_of_saving_gives_the_same_lines(text, encoding, ending, final_newline, block):
    content = ending.join(text) + (ending if final_newline else "")
    content = f"\ufeff{content}" if encoding == "utf-16-be" else content
    with mock.patch.object(lines, "_BLOCK_BYTES", block):
        assert decoded(content.encode(encoding)) == text


@given(st.integers(0, 60), st.integers(4, 40))
def test_another_encoding_needs_the_flag_and_the_error_has_the_line(ascii_lines, block):
    text = ["plain"] * ascii_lines + ["你好，世界", "再见"]
    content = "\n".join(text).encode("gb18030")
    with mock.patch.object(lines, "_BLOCK_BYTES", block):
        assert decoded(content, "gb18030") == text
        with pytest.raises(DataError, match=f"FILE, line {ascii_lines + 1}: .*--encoding"):
            decoded(content)


def test_the_flag_spares_files_that_are_utf8():
    assert decoded("你好\nGrüße".encode(), "gb18030") == ["你好", "Grüße"]
    assert decoded("café".encode("cp1252"), "cp1252") == ["café"]


def test_utf16_without_a_mark_and_cr_endings_are_named():
    with pytest.raises(DataError, match="utf-16-le"):
        decoded("one\ntwo".encode("utf-16-le"))
    assert decoded("one\ntwo".encode("utf-16-le"), "utf-16-le") == ["one", "two"]
    with pytest.raises(DataError, match="CR alone"):
        decoded(b"one\rtwo\rthree\r")


def test_an_endless_line_is_cut_and_shifts_nothing(caplog):
    found = decoded(b"a\n" + b"x" * 3_000_000 + b"\nb\n")
    assert [len(line) for line in found] == [1, lines.MAX_LINE_CHARACTERS, 1]
    assert "FILE, line 2: cut" in caplog.text


@pytest.mark.parametrize("suffix", COMPRESSIONS)
def test_a_compressed_file_is_known_by_its_content_and_named_if_damaged(suffix, tmp_path):
    text = [f"line {n}" for n in range(1000)]
    packed = compressed("\n".join(text).encode(), suffix)
    (tmp_path / "unnamed").write_bytes(packed)
    (tmp_path / f"unpacked{suffix}").write_text("\n".join(text))
    assert list(read_lines(tmp_path / "unnamed")) == text
    assert list(read_lines(tmp_path / f"unpacked{suffix}")) == text
    for damaged in (packed[:-12], packed[:20] + bytes(40) + packed[60:]):
        (tmp_path / "cut").write_bytes(damaged)
        with pytest.raises(DataError, match="cut is truncated or damaged"):
            list(read_lines(tmp_path / "cut"))


@given(
    st.lists(st.tuples(*[st.sampled_from(["", "text"])] * 2)), st.integers(0, 3), st.integers(0, 3)
)
def test_blank_last_lines_never_count_and_inner_ones_always_do(rows, more_left, more_right):
    rows = [*rows, ("", "last")]
    left, right = map(list, zip(*rows, strict=True))
    assert list(align([left + [""] * more_left, right + [" "] * more_right], "LR")) == rows


def test_unequal_sides_give_both_counts():
    with pytest.raises(DataError, match="L has 2, R has 5"):
        list(align([["a", "b"], list("abcde")], "LR"))
