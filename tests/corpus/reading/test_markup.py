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


@pytest.mark.parametrize(
    ("write", "code", "text"),
    [
        (xliff_1, '<x id="I" equiv-text="{{ low }}"/>', "{{ low }}"),
        (xliff_1, '<ph id="1">%1$s</ph>', "%1$s"),
        (xliff_1, '<x id="B" ctype="x-b" equiv-text="&lt;b&gt;"/>', ""),
        (xliff_1, '<bx id="1" equiv-text="&#10;"/>', " "),
        (xliff_2, '<ph id="0" equiv="INTERPOLATION" disp="{{ n }}"/>', "{{ n }}"),
        (xliff_2, '<ph id="0" dataRef="d2"/>', "{0}"),
        (xliff_2, '<ph id="0" type="fmt" subType="xlf:lb"/>', " "),
        (tmx, r'<ph x="1">\n</ph>', " "),
        (tmx, r'<ph x="1">\r\n\t</ph>', " "),
        (tmx, "<ph>&amp;nbsp;</ph>", " "),
        (tmx, r"<ut>\par </ut>", " "),
        (tmx, "<ph>{name}</ph>", "{name}"),
        (tmx, "<ph>{}</ph>", "{}"),
        (tmx, r"<ph>\n%s</ph>", " %s"),
        (tmx, r"<ph>{\line}</ph>", " "),
        (tmx, r"<ph>\par\pard</ph>", " "),
        (tmx, "<ph>&lt;/b&gt;&lt;br/&gt;&lt;i&gt;</ph>", " "),
        (tmx, "<ph>&lt;w:br/&gt;</ph>", " "),
        (tmx, '<bpt i="1">&lt;li class="a"&gt;</bpt>', " "),
        (tmx, '<bpt i="1">&lt;a href="b"&gt;</bpt>', ""),
        (tmx, "<ph>&amp;#xA;</ph>", " "),
        (tmx, "<ph>&amp;amp;</ph>", "&"),
        (xliff_1, '<ph id="1">&lt;xliff:g id="n"&gt;%d&lt;/xliff:g&gt;</ph>', "%d"),
        (xliff_1, '<ph id="1" ctype="image">logo.png</ph>', ""),
        (xliff_2, '<cp hex="0009"/>', " "),
        (tmx, r"<ut>{\i </ut><ut>}</ut><ph>&lt;img/&gt;</ph>", ""),
    ],
)
def test_a_code_is_a_variable_a_space_or_formatting(write, code, text, caplog):
    originals = '<originalData><data id="d1">%d</data><data id="d2">{0}</data></originalData>'
    content = write([("one|two", "eins|zwei")]).replace("|", code)
    content = content.replace("<segment>", f"{originals}<segment>")
    assert read_content("t.xml", content) == [(f"one{text}two", f"eins{text}zwei")]
    assert not caplog.text


@pytest.mark.parametrize("code", ['<x id="1"/>', '<x id="1" ctype="x-variable"/>'])
def test_a_placeholder_that_says_nothing_draws_a_warning(code, caplog):
    content = xliff_1([ROWS[0], ("Take | now", "Nimm | jetzt")]).replace("|", code)
    assert read_content("t.xlf", content)[1] == ("Take  now", "Nimm  jetzt")
    assert "t.xlf, line 4: a placeholder doesn't say" in caplog.text and "1 unit(s)" in caplog.text


def test_the_header_of_a_converted_gettext_file_is_no_pair():
    content = xliff_1([("Language: de", "Language: de"), *ROWS])
    header = 'id="1" restype="x-gettext-domain-header"'
    assert read_content("t.xlf", content.replace('id="1"', header)) == ROWS


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ('<seg id="1">A dog</seg>\nTwo men.\nA cat.', 2),
        ('<seg id="1">A dog</seg> runs\n', 1),
        ('<seg id="1">A dog</seg>\n\n<b>Two</b> men.\n', 3),
        ('<seg id="1">A dog</seg>\n<b>Two men.</b>\n', 2),
        ('<seg id="1">A dog</seg>\n<3 cats\n', 2),
    ],
    ids=range(5),
)
def test_text_after_a_segment_is_not_lost_in_silence(content, line):
    Path("t.en").write_text(content)
    with pytest.raises(DataError, match=f"t.en, line {line}: text outside <seg>"):
        read("t.en,t.en")


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ('<doc id="1">\nOne.\nTwo.\n<seg id="1">Three.</seg>\n</doc>', 2),
        (sgml(["one", "two"]).replace('<seg id="2">two</seg>', "two"), 5),
        (sgml(["one"] * 20_000) + "<!-- more -->\n<doc>\nlost\n</doc>", 20_009),
    ],
    ids=range(3),
)
def test_text_beside_a_documents_segments_draws_a_warning(content, line, caplog):
    Path("t.en").write_text(content)
    read("t.en,t.en")
    assert caplog.text.count(f"t.en, line {line}: text outside <seg> is left out") == 2


def test_a_talks_credits_are_no_text(caplog):
    credits = '<reviewer href="x">A Name</reviewer>\n<translator>Another</translator>\n</doc>'
    Path("t.xml").write_text("\ufeff".join([sgml(["one"]).replace("</doc>", credits)] * 2))
    assert read("t.xml,t.xml") == [("one", "one")] * 2 and not caplog.text


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        ('msgid ""\nmsgstr ""\n', "gettext"),
        ('\ufeff# A title\r\n#, fuzzy\r\n\r\nmsgctxt "menu"\r\nmsgid "Open"\r\n', "gettext"),
        ("1\r\n00:00:01,000 --> 00:00:02,000\r\nHello.\r\n", "subtitles"),
        ("WEBVTT\n\n00:01.000 --> 00:02.000\nHello.\n", "subtitles"),
    ],
)
def test_a_file_whose_keys_would_pass_for_text_is_refused(content, kind):
    Path("t.po").write_bytes(content.encode())
    with pytest.raises(DataError, match=f"t.po is a .*{kind}"):
        read("t.po,t.po")
    Path("t.po").write_text("WEBVTT to format.\nTo jest polski tekst.\n")
    assert len(read("t.po,t.po")) == 2
