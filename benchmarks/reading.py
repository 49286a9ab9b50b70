"""Time and peak memory of reading each format, and of scoring and translating, at two sizes."""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, cycle, islice
from pathlib import Path
from xml.sax.saxutils import escape

from tabulate import tabulate
from xopen import xopen

from deepnet_fairseq.corpus.lines import read_lines

Pairs = Iterable[tuple[str, str]]

_TEST_SET, _TRANSLATED = 3000, 10_000
_READ = """import sys
from deepnet_fairseq.corpus import sources
pair = "en", "de"
(corpus,) = sources.find_corpora(sys.argv[1:2], pair)
rows = sources.read_corpus(corpus, pair, sources.Reading(), True)
assert sum(1 for _ in rows) == int(sys.argv[2])"""
# A child's peak starts from its parent's size, so a small parent takes the measurement.
_MEASURE = """import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"""


def _write(path: Path, texts: Iterable[str]) -> None:
    with xopen(path, "wt", threads=0) as file:
        file.writelines(texts)


def _plain(path: Path, pairs: Pairs) -> None:
    for language, side in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
        _write(path.with_suffix(f".{language}"), (f"{text}\n" for text in side))


def _delimited(delimiter: str, path: Path, pairs: Pairs) -> None:
    with xopen(path, "wt", threads=0) as file:
        csv.writer(file, delimiter=delimiter).writerows(chain([("en", "de")], pairs))


def _objects(pairs: Pairs) -> Iterator[dict[str, dict[str, str]]]:
    return ({"translation": {"en": en, "de": de}} for en, de in pairs)


def _parquet(path: Path, pairs: Pairs) -> None:
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(_objects(pairs))), path)


def _xml(root: str, unit: str, path: Path, pairs: Pairs) -> None:
    units = (unit.format(escape(en), escape(de)) + "\n" for en, de in pairs)
    _write(path, chain([f"<{root}>\n"], units, [f"</{root.split()[0]}>\n"]))


def _sgml(path: Path, pairs: Pairs) -> None:
    for language, side in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
        segments = (f'<seg id="{n}">{escape(text)}</seg>\n' for n, text in enumerate(side))
        _write(path.with_suffix(f".{language}.sgm"), chain(['<doc docid="d">\n'], segments))


_WRITERS: dict[str, Callable[[Path, Pairs], None]] = {
    "plain": _plain,
    "a.tsv": partial(_delimited, "\t"),
    "a.tsv.xz": partial(_delimited, "\t"),
    "a.csv": partial(_delimited, ","),
    "a.jsonl.zst": lambda path, pairs: _write(
        path, (f"{json.dumps(o)}\n" for o in _objects(pairs))
    ),
    "a.parquet": _parquet,
    "a.tmx.gz": partial(
        _xml,
        'tmx version="1.4"',
        '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>{}</seg></tuv></tu>',
    ),
    "a.xlf": partial(
        _xml,
        'xliff srcLang="en" trgLang="de"',
        "<unit><segment><source>{}</source><target>{}</target></segment></unit>",
    ),
    "wmt.xml": partial(
        _xml,
        'dataset id="d"',
        '<doc><src lang="en"><seg>{}</seg></src><ref lang="de"><seg>{}</seg></ref></doc>',
    ),
    "sgml": _sgml,
}


def _measure(*command: object) -> list[str]:
    """Seconds and peak MB."""
    printed = subprocess.check_output([sys.executable, "-c", _MEASURE, *map(str, command)])
    seconds, peak = map(float, printed.split())
    return [f"{seconds:.1f}", f"{peak:.0f}"]


def _reading(name: str, pairs: list[tuple[str, str]], folder: Path) -> list[str]:
    _WRITERS[name](folder / name, pairs)
    return _measure(sys.executable, "-c", _READ, folder / name, len(pairs))


def _scoring(metrics: str, pairs: list[tuple[str, str]], folder: Path) -> list[str]:
    """The system is the references with their words in reverse."""
    _delimited("\t", folder / "test.tsv", pairs)
    _write(folder / "output", (" ".join(de.split()[::-1]) + "\n" for _, de in pairs))
    files = folder / "output", "--ref", folder / "test.tsv"
    return _measure("deepnet", "score", *files, "-t", "de", "--metrics", *metrics.split())


def _translating(model: list[str], pairs: list[tuple[str, str]], folder: Path) -> list[str]:
    _delimited("\t", folder / "source.tsv", pairs)
    return _measure("deepnet", "translate", *model, "--input", folder / "source.tsv")


def main() -> None:
    """Print a row for each job, at its usual size and at ten times that."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.reading", description=__doc__)
    parser.add_argument("table", type=Path, help="English TAB German")
    parser.add_argument("model", nargs=argparse.REMAINDER, help="arguments for deepnet translate")
    args = parser.parse_args()
    pairs = [(en, de) for en, de, *_ in (line.split("\t") for line in read_lines(args.table))]
    jobs = [(f"read {name}", len(pairs), partial(_reading, name)) for name in _WRITERS]
    jobs += [(f"score {m}", _TEST_SET, partial(_scoring, m)) for m in ("bleu chrf", "chrf++ ter")]
    jobs += [("translate", _TRANSLATED, partial(_translating, args.model))] * bool(args.model)
    table = [["Job", "Pairs", "Seconds", "Peak MB", "Seconds at 10×", "Peak MB at 10×"]]
    for name, size, job in jobs:
        table.append([name, f"{size:,}"])
        # Spread out, as a table may be sorted by length.
        chosen = pairs[:: max(1, len(pairs) // size)][:size]
        for count in (size, 10 * size):
            with tempfile.TemporaryDirectory() as folder:
                table[-1] += job(list(islice(cycle(chosen), count)), Path(folder))
    print(tabulate(table, "firstrow", "github", disable_numparse=True))


if __name__ == "__main__":
    main()
