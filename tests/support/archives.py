"""Generated files, laid out like the corpora that the recipes download."""

import gzip
import io
import itertools
import tarfile

from .corpus import lines, pairs, sgml

EN_DE, ZH_EN = ("en", "de"), ("zh", "en")


def write_downloads(folder):
    """Fill `folder` as DEEPNET_DOWNLOADS, and return a download list for it."""
    starts = itertools.count(0, 30)

    def sides(languages, size=30):
        start = next(starts)
        return dict(
            zip(languages, zip(*pairs(start + size, languages)[start:], strict=True), strict=True)
        )

    def plain(prefix, languages, size=30, head=""):
        return {
            f"{prefix}.{code}": head + lines(side) for code, side in sides(languages, size).items()
        }

    def marked(source_name, reference_name, languages):
        source, reference = sides(languages, 4).values()
        return {source_name: sgml(source, "srcset"), reference_name: sgml(reference)}

    def news(stem, languages):
        return marked(f"{stem}-src.{languages[0]}.sgm", f"{stem}-ref.{languages[1]}.sgm", languages)

    talks = plain("de-en/train.tags.de-en", EN_DE, head="<url>http://t</url>\n<talkid>1</talkid>\n")
    for name in ("TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012"):
        talks |= marked(*(f"de-en/IWSLT14.{name}.de-en.{code}.xml" for code in EN_DE), EN_DE)
    archives = {
        "wmt13/training-parallel-europarl-v7.tgz": plain("training/europarl-v7.de-en", EN_DE),
        "wmt13/training-parallel-commoncrawl.tgz": plain("commoncrawl.de-en", EN_DE)
        | {"../escaped": "a member that points out of the folder"},
        "wmt16/training-parallel-nc-v11.tgz": plain(
            "training-parallel-nc-v11/news-commentary-v11.de-en", EN_DE
        ),
        "wmt17/training-parallel-nc-v12.tgz": plain("training/news-commentary-v12.de-en", EN_DE),
        "wmt18/training-parallel-nc-v13.tgz": plain(
            "training-parallel-nc-v13/news-commentary-v13.zh-en", ZH_EN
        ),
        "un/UNv1.0.en-zh.tar.gz": plain("en-zh/UNv1.0.en-zh", ZH_EN),
        "wmt13/test.tgz": marked(*(f"test/newstest2013-src.{code}.sgm" for code in EN_DE), EN_DE),
        "wmt14/test-full.tgz": news("test-full/newstest2014-deen", EN_DE),
        "wmt17/dev.tgz": news("dev/newsdev2017-zhen", ZH_EN),
        "wmt17/test.tgz": news("test/newstest2017-zhen", ZH_EN),
        "wmt18/test.tgz": news("test/newstest2018-zhen", ZH_EN),
        "iwslt14/de-en.tgz": talks,
    }
    for pair, languages in (("de-en", EN_DE), ("en-zh", ZH_EN)):
        prefix = f"opus-100-corpus/v1.0/supervised/{pair}/opus.{pair}"
        archives[f"opus100/opus-100-corpus-{pair}-v1.0.tar.gz"] = (
            plain(f"{prefix}-train", languages)
            | plain(f"{prefix}-dev", languages, 4)
            | plain(f"{prefix}-test", languages, 4)
        )
    only_training = plain("opus-100-corpus/v1.0/supervised/en-yo/opus.en-yo-train", EN_DE)
    archives["opus100/opus-100-corpus-en-yo-v1.0.tar.gz"] = {
        name.replace(".de", ".yo"): text for name, text in only_training.items()
    }

    files = {name: _tarred(members) for name, members in archives.items()}
    for split, size in (("train", 30), ("val", 4), ("test_2016_flickr", 4)):
        for name, text in plain(f"multi30k/{split}", EN_DE, size).items():
            files[f"{name}.gz"] = gzip.compress(text.encode())
        for name, text in plain(f"multi30k-tok/{split}.lc.norm.tok", EN_DE, size).items():
            files[name] = text.lower().encode()
    files["tatoeba/cmn.txt"] = lines(f"{en}\t{zh}\tCC-BY" for zh, en in pairs(1600, ZH_EN)).encode()
    licensed = plain("nist/train", ZH_EN) | plain("cwmt/all", ZH_EN)
    for name in ("mt04", "mt05", "mt06", "mt08"):
        source, reference = sides(ZH_EN, 4).values()
        licensed[f"nist/{name}.zh"] = lines(source)
        licensed |= {f"nist/{name}.en{n}": lines(reference) for n in range(4)}

    for name, content in (files | {n: text.encode() for n, text in licensed.items()}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    # The addresses are never asked, as every file is found in the folder.
    (folder / "list").write_text(lines(f"{name} http://127.0.0.1:0/{name} -" for name in files))
    return folder / "list"


def _tarred(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        for name, text in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(text.encode())
            archive.addfile(info, io.BytesIO(text.encode()))
    return file.getvalue()
