"""A toy language pair: number words, translated one by one."""

import itertools
import random

WORDS = {
    "en": ["one", "two", "three", "four", "five", "six", "seven", "eight"],
    "de": ["eins", "zwei", "drei", "vier", "fünf", "sechs", "sieben", "acht"],
    "zh": list("一二三四五六七八"),
}


def pairs(count, languages=("en", "de")):
    """`count` rows, no two with a sentence in common."""
    numbers = [n for length in (2, 3, 4) for n in itertools.permutations(range(8), length)]
    random.Random(0).shuffle(numbers)
    return [tuple(sentence(n, language) for language in languages) for n in numbers[:count]]


def sentence(numbers, language):
    words = [WORDS[language][n] for n in numbers]
    return "".join(words) + "。" if language == "zh" else " ".join(words) + "."


def lines(sentences):
    return "".join(f"{s}\n" for s in sentences)


def write_pair(prefix, rows, languages=("en", "de")):
    for language, side in zip(languages, zip(*rows, strict=True), strict=True):
        prefix.with_name(f"{prefix.name}.{language}").write_bytes(lines(side).encode())
    return prefix


def sgml(sentences, kind="refset", sysid="ref"):
    segments = lines(f'<seg id="{n}">{s}</seg>' for n, s in enumerate(sentences, 1))
    document = f'<doc sysid="{sysid}" docid="d">\n<p>\n{segments}</p>\n</doc>'
    return f'<{kind} setid="t">\n{document}\n</{kind}>\n'
