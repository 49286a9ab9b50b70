"""SGML and the XML formats."""

import logging
from pathlib import Path

import pytest
from support.corpus import sgml, write_pair
from support.formats import ROWS, read, read_content, tmx, wmt_xml, xliff_1, xliff_2

from deepnet_fairseq.errors import DataError

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("in_empty_folder")]

ENGLISH, GERMAN = zip(*ROWS, strict=True)


@pytest.mark.parametrize(
    "first",
    [
        "<url> has the details.",
        "<url>",
        "<url>x</url>",
        "<doc>",
        "<seg> marks it",
        "<dataset> is in",
    ]
    + ["<!-- a comment -->", "<b>Bold</b>", '<dataset id="3"> is a tag'],
)
def test_a_first_line_that_begins_with_a_tag_is_text(first):
    rows = [(first, first), *ROWS, ("<url>", "<url>")]
    assert read(write_pair(Path("c"), rows)) == rows


@pytest.mark.parametrize("name", ["train.tags.de-en", "renamed"])
def test_iwslt_tag_lines(name):
    tags = [("<url>http://t</url>",) * 2, ("<talkid>1</talkid>",) * 2]
    titles = [("<title>Talk</title>", "<title>Rede</title>")]
    write_pair(Path(name), tags + titles + ROWS + tags)
    assert read(name) == [("Talk", "Rede"), *ROWS]


def test_sgml_with_bare_ampersands_and_several_references():
    Path("t.en.sgm").write_text(sgml(ENGLISH, "srcset"))
    second = sgml("xyz", sysid="B").upper().replace('"D"', "d")
    Path("t.de.sgm").write_text(sgml(GERMAN, sysid="A") + second)
    assert read("t") == [(*row, other) for row, other in zip(ROWS, "XYZ", strict=True)]
    with pytest.raises(DataError, match="t.de.sgm: 2 columns could be the source"):
        read("t", pair=("de", "en"))
    with pytest.raises(DataError, match="t.en.sgm holds one side"):
        read("t.en.sgm")


@pytest.mark.parametrize("form", ["<DOC>\nTitle\n<seg id=1>{}</seg>\n</DOC>", "<seg>\n{}\n</seg>"])
def test_loose_sgml(form):
    assert read(write_pair(Path("c"), [(form.format("one"), form.format("eins"))])) == [
        ("one", "eins")
    ]


def test_the_sides_of_a_memory_stay_in_step_when_read_apart():
    content = tmx(ROWS).replace('"de-DE"', '"fr"', 1).replace('"en-US"><seg>She', '"fr"><seg>She')
    Path("t.tmx").write_text(content)
    assert read("t.tmx,t.tmx") == [(ENGLISH[0], ""), ("", GERMAN[1]), ROWS[2]]


def test_documents_are_matched_by_name():
    first = '<doc docid="a"><seg id="1">{}</seg></doc>'
    second = '<doc docid="b"><seg id=1>{}</seg></doc>'
    Path("t.en.xml").write_text(first.format("one") + second.format("two"))
    Path("t.de.xml").write_text(second.format("zwei") + first.format(" eins\n ja "))
    assert read("t") == [("one", "eins ja"), ("two", "zwei")]


@pytest.mark.parametrize("rest", ['\n<seg id="2">whole</seg>', ""])
def test_an_unclosed_segment_is_named(rest):
    with pytest.raises(DataError, match="t.sgm, line 2: <seg> is never closed"):
        read_content("t.sgm", f'<doc>\n<seg id="1">cut{rest}')


def test_a_memory_with_formatting_codes_and_more_languages(caplog):
    content = """<tmx><body>
        <tu><note>A note.</note><tuv lang="EN-GB"><prop type="x">A prop.</prop>
          <seg>Good <bpt i="1">{\\b </bpt><hi>night</hi><ept i="1">}</ept><!-- c -->.</seg></tuv>
          <tuv lang="fr"><seg>Bonne nuit.</seg></tuv><tuv lang="de"><seg>Gute
          Nacht.</seg></tuv></tu>
        <tu><tuv xml:lang="en"><seg>Alone.</seg></tuv></tu>
        <tu><tuv xml:lang="en-US"><seg><![CDATA[Salt & pepper]]></seg></tuv>
          <tuv xml:lang="de-AT"><seg>Salz &#38;<ph>&lt;br/&gt;</ph>Pfeffer</seg></tuv></tu>
        </body></tmx>"""
    assert read_content("t.tmx", content) == [ROWS[0], ROWS[2]]
    assert "line 6: nothing is marked as the target, de; 1 row(s) are left out" in caplog.text
    assert read_content("t.tmx", content, columns=(2, 3)) == [ROWS[0], ROWS[2]]
    assert "TMX has no numbered columns" in caplog.text


def test_xliff_without_suggestions_and_placeholders():
    more = """<group><trans-unit><source>Good <g id="1">night</g>.<x id="2"/></source>
        <target>Gute<x ctype="lb"/><mrk mtype="seg">Nacht</mrk>.</target>
        <alt-trans><source>Good day.</source><target>Guten Tag.</target></alt-trans></trans-unit>
        <trans-unit><source>Copy.</source><target state="needs-translation">Copy.</target>
        </trans-unit><trans-unit><source>To do.</source></trans-unit></group><group translate="no">
        <trans-unit><source>ACME</source><target>ACME</target></trans-unit></group></body></file>
        <file source-language="en" target-language="fr"><body>
        <trans-unit><source>Yes.</source><target>Oui.</target></trans-unit></body>"""
    assert read_content("t.xlf", xliff_1(ROWS).replace("</body>", more)) == [*ROWS, ROWS[0]]
    more = """<ignorable><source> </source></ignorable>
        <segment><source><pc id="1">Yes</pc>.</source><target>Ja.<ph id="2"/></target></segment>"""
    content = xliff_2(ROWS[:1]).replace("</unit>", f"{more}</unit>")
    assert read_content("t.xlf", content) == [ROWS[0], ("Yes.", "Ja.")]


def test_xliff_with_segments_and_tracked_changes():
    unit = """<trans-unit><source>Good night. Later.</source><seg-source><g>
        <mrk mtype="seg" mid="1">Good night.</mrk> <mrk mtype="seg" mid="2">Later.</mrk></g>
        </seg-source><target><mrk mtype="seg" mid="1">Gute <mrk mtype="x-sdl-deleted">Reise</mrk
        ><mrk mtype="x-sdl-added">Nacht</mrk>.</mrk><mrk mtype="seg" mid="2"/></target>
        </trans-unit></body>"""
    assert read_content("t.sdlxliff", xliff_1([]).replace("</body>", unit)) == ROWS[:1]


def test_wmt_xml_with_a_second_reference_and_a_test_suite(caplog):
    caplog.set_level(logging.INFO)
    suite = '<doc id="s" testsuite="x"><src lang="en"><p><seg id="1">Odd.</seg></p></src></doc>'
    second = '<ref lang="de" translator="B"><p><seg id="1">Salz, Pfeffer</seg></p></ref></doc>\n</c'
    content = wmt_xml(ROWS).replace('<doc id="1">', f'{suite}<doc id="1">')
    content = content.replace("</doc>\n</c", second)
    others = [*GERMAN[:2], "Salz, Pfeffer"]
    assert read_content("t.xml", content) == list(zip(ENGLISH, GERMAN, others, strict=True))
    assert "1 segments have no reference" in caplog.text
    assert read_content("t.xml", content, columns=("src", "A")) == ROWS
    shared_out = wmt_xml(ROWS).replace('translator="A"', 'translator="B"', 1)
    assert read_content("t.xml", shared_out) == ROWS


def test_a_declared_encoding_needs_no_flag():
    assert (
        read_content("t.tmx", tmx(ROWS).replace("UTF-8", "windows-1252").encode("cp1252")) == ROWS
    )
    assert read_content("t.tmx", tmx(ROWS).replace("UTF-8", "UTF-16")) == ROWS


@pytest.mark.parametrize("write", [tmx, xliff_1, wmt_xml])
def test_nothing_outside_the_file_is_read(write, tmp_path):
    (tmp_path / "secret").write_text("hidden")
    (tmp_path / "outside.dtd").write_text('<!ENTITY e "hidden">')
    body = write([("E", "F")]).replace('<!DOCTYPE tmx SYSTEM "tmx14.dtd">', "").partition("\n")[2]
    body = body.replace(">E<", ">&e;<")
    laughs = "".join(f'<!ENTITY e{n} "{f"&e{n + 1};" * 10}">' for n in range(9))
    for doctype in (
        f'[<!ENTITY e SYSTEM "{(tmp_path / "secret").as_uri()}">]',
        f'SYSTEM "{(tmp_path / "outside.dtd").as_uri()}"',
        f'[<!ENTITY % p SYSTEM "{(tmp_path / "outside.dtd").as_uri()}"> %p;]',
        f'[{laughs}<!ENTITY e9 "ha"><!ENTITY e "&e0;">]',
    ):
        with pytest.raises(DataError, match="(?i)t.xml.*entity") as refusal:
            read_content("t.xml", f"<!DOCTYPE x {doctype}>{body}")
        assert "hidden" not in str(refusal.value)
    assert read_content("t.xml", f'<!DOCTYPE x [<!ENTITY e "Own.">]>{body}') == [("Own.", "F")]
