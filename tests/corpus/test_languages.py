import pytest

from deepnet_fairseq.corpus.languages import closeness, script_of_language, script_of_text

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("script", "spellings"),
    {
        "Hani": "zh zh_TW zho_Hans cmn yue_Hant Chinese Cantonese 中文 cn zh_clean",
        "Jpan": "ja jpn jpn_Jpan ja_XX __ja__ jp JAPANESE",
        "Khmr": "km khm_Khmr Khmer",
        "Mymr": "my mya_Mymr Burmese",
        "Latn": "de ger zh_Latn sr_Latn",
        None: "tgt clean out",
    }.items(),
)
def test_a_language_has_one_script_in_any_spelling(script, spellings):
    assert {script_of_language(spelling) for spelling in spellings.split()} == {script}


def test_a_language_fits_unless_the_two_say_different_things():
    assert closeness("pt_BR", "pt-br") > closeness("pt_BR", "Portuguese") > 0
    assert closeness("zh_CN", "zho_Hans") and closeness("ar", "arb_Arab")
    for label, spelling in (("pt_BR", "pt-PT"), ("zh_CN", "zh-Hant"), ("fr", "French fries")):
        assert not closeness(label, spelling)


@pytest.mark.parametrize(
    ("text", "script"),
    [
        ("東京都知事選挙の結果", "Jpan"),
        ("iPhone 很好用", "Hani"),
        ("ສະບາຍດີ", "Laoo"),
        ("12 …", None),
    ]
    + [("大韓民國 헌법 제1조", "Kore"), ("The word 水 means water.", "Latn")],
)
def test_the_script_of_a_text(text, script):
    assert script_of_text([text]) == script
