import shutil

import pytest
from support.corpus import write_pair
from support.formats import compressed, read

from deepnet_fairseq.errors import DataError

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("in_empty_folder")]

PAIR = ("en", "de")
ROWS = [("AT&T won.", "AT&T gewann."), ('"Go."', "„Geh.“"), ("a < b", "ä < b")]


@pytest.mark.parametrize(
    "specs",
    [
        ["in/c"],
        ["in/c.en,in/c.de"],
        ["in/c.en", "in/c.de"],
        ["packed"],
        ["all.zip/c"],
        ["all.zip"],
        ["all.tar.gz/c"],
        ["all.tar/c.en,in/c.de"],
    ],
)
def test_every_way_of_naming_a_pair(specs, tmp_path):
    (tmp_path / "in").mkdir()
    write_pair(tmp_path / "in/c", ROWS)
    for language, suffix in zip(PAIR, (".gz", ".txt.zst"), strict=True):
        content = (tmp_path / f"in/c.{language}").read_bytes()
        (tmp_path / f"packed.{language}{suffix}").write_bytes(compressed(content, suffix))
    for kind in ("zip", "tar", "gztar"):
        shutil.make_archive("all", kind, "in")
    assert read(*specs) == ROWS


def test_missing_files_and_members_are_named(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/c.en").write_text("x")
    shutil.make_archive("all", "gztar", "in")
    with pytest.raises(DataError, match="no file in/c.de"):
        read("in/c")
    with pytest.raises(DataError, match="all.tar.gz has no member c.de; .* by hand"):
        read("all.tar.gz/c")
    (tmp_path / "bad.zip").write_text("<html>Not found</html>")
    with pytest.raises(DataError, match="bad.zip is truncated or damaged"):
        read("bad.zip/c")


def test_numbered_references(tmp_path):
    for name, text in {"t.en": "a", "t.de0": "b", "t.de1": "c"}.items():
        (tmp_path / name).write_text(text)
    assert read("t") == read("t.en", "t.de0", "t.de1") == [("a", "b", "c")]
