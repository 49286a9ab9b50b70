"""What the parser does for every subcommand."""

import pytest
from support.commands import run


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "text").write_text("a b c d\n")
    return tmp_path


def test_a_repeated_flag_warns_once_and_names_the_value_used(folder):
    flags = "--tokenize char --tokenize none --tokenize char -t de --target-lang=fr"
    result = run("deepnet score text --ref text", flags, cwd=folder)
    start, middle = "deepnet score: warning:", "is repeated with different values"
    assert result.stderr.splitlines() == [
        f"{start} --tokenize {middle}, and only the last is used: --tokenize char",
        f"{start} --target-lang/-t {middle}, and only the last is used: --target-lang fr",
    ]
    assert "tok:char" in result.stdout


def test_repeats_that_lose_nothing_are_silent(folder):
    flags = "--ref text --ref text text -t de --target-lang de --json --json"
    assert run("deepnet score text", flags, cwd=folder).stderr == ""


@pytest.mark.parametrize(
    ("command", "used"),
    [
        ("average --inputs a --inputs b 'c d' --out o", "--inputs b 'c d'"),
        ("prepare --lang-pairs en-de --lang-pairs en-fr --out o", "--lang-pairs en-fr"),
        ("run absent --dir a train --out b", "--dir b"),
    ],
)
def test_lists_groups_and_commands_that_parse_for_themselves(command, used, folder):
    warning, *_, error = run("deepnet", command, cwd=folder, ok=False).stderr.splitlines()
    assert warning.endswith(f"only the last is used: {used}") and "error: " in error


def test_vetting_a_recipes_later_commands_does_not_warn(folder):
    flags = "'SCORE_FLAGS=--tokenize char --tokenize none'"
    assert "repeated" not in run("deepnet run synthetic --dry-run", flags, cwd=folder).stderr
