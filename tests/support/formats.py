"""Writing English-German pairs in each format, and reading them as `deepnet prepare` does."""

import csv
import io
import json
import tempfile
from functools import partial
from pathlib import Path
from xml.sax.saxutils import escape

from xopen import xopen

from deepnet_fairseq.corpus.sources import Reading, find_corpora, read_corpus

ROWS = [
    ("Good night.", "Gute Nacht."),
    ('She said "no", twice.', "Sie sagte zweimal „nein“."),
    ("Salt & pepper", "Salz & Pfeffer"),
]


def read(*specs, strict=True, pair=("en", "de"), **reading):
    (corpus,) = find_corpora(list(map(str, specs)), pair)
    return list(read_corpus(corpus, pair, Reading(**reading), strict))


def read_content(name, content, **options):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read(Path(folder, name), **options)


def compressed(content, suffix):
    with tempfile.TemporaryDirectory() as folder:
        with xopen(path := Path(folder, f"file{suffix}"), "wb", threads=0) as file:
            file.write(content)
        return path.read_bytes()


def delimited(rows, header=("en", "de"), **dialect):
    file = io.StringIO()
    csv.writer(file, lineterminator="\n", **dialect).writerows([header, *rows] if header else rows)
    return file.getvalue()


def _objects(rows):
    return [{"id": str(n), "translation": {"de": de, "en": en}} for n, (en, de) in enumerate(rows)]


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in _objects(rows))


def parquet(rows):
    import pyarrow.parquet

    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(_objects(rows)), file, row_group_size=500)
    return file.getvalue()


def _xml(start, template, end, rows):
    body = (template.format(*map(escape, row), n=n) + "\n" for n, row in enumerate(rows, 1))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{start}\n{"".join(body)}{end}\n'


tmx = partial(
    _xml,
    '<!DOCTYPE tmx SYSTEM "tmx14.dtd">\n<tmx version="1.4"><header srclang="en-US"/><body>',
    '<tu><tuv xml:lang="de-DE"><seg>{1}</seg></tuv><tuv xml:lang="en-US"><seg>{0}</seg></tuv></tu>',
    "</body></tmx>",
)
xliff_1 = partial(
    _xml,
    '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">'
    '<file source-language="en" target-language="de"><body>',
    '<trans-unit id="{n}"><source>{0}</source><target>{1}</target></trans-unit>',
    "</body></file></xliff>",
)
xliff_2 = partial(
    _xml,
    '<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" trgLang="de"><file id="f">',
    '<unit id="{n}"><segment><source>{0}</source><target>{1}</target></segment></unit>',
    "</file></xliff>",
)
wmt_xml = partial(
    _xml,
    '<dataset id="t"><collection id="general">',
    '<doc id="{n}"><src lang="en"><p><seg id="1">{0}</seg></p></src>'
    '<ref lang="de" translator="A"><p><seg id="1">{1}</seg></p></ref>'
    '<hyp lang="de" system="one"><p><seg id="1">Nein.</seg></p></hyp></doc>',
    "</collection></dataset>",
)


def mteval(rows):
    segment = '<seg id="{n}">{%d}</seg>'
    source = _xml('<mteval><srcset><doc docid="d">', segment % 0, "</doc></srcset>", rows)
    target = _xml('<refset refid="A"><doc docid="d">', segment % 1, "</doc></refset>", rows)
    return source + target.partition("\n")[2] + "</mteval>\n"


# By the name of a file, what writes its content.
WRITERS = {
    "pairs.tsv": partial(delimited, delimiter="\t"),
    "pairs.csv": delimited,
    "pairs.jsonl": json_lines,
    "pairs.parquet": parquet,
    "pairs.tmx": tmx,
    "one.xlf": xliff_1,
    "two.xliff": xliff_2,
    "wmt.xml": wmt_xml,
    "nist.xml": mteval,
}


def content_of(name, rows):
    content = WRITERS[name](rows)
    return content.encode() if isinstance(content, str) else content
