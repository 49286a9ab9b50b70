import shutil

import pytest
from support.commands import run
from support.own_recipe import COMMAND, write_recipe


@pytest.fixture
def driver(text, tmp_path):
    """The start of a command for a recipe in a folder of the user's."""
    write_recipe(tmp_path, text)
    return COMMAND


@pytest.fixture
def finished(text, built_once, tmp_path):
    """As `driver`, in a copy of a folder where that command has run to its end."""

    def build(folder):
        write_recipe(folder, text)
        run(*COMMAND, cwd=folder)

    shutil.copytree(built_once("finished_run", build), tmp_path, dirs_exist_ok=True)
    return COMMAND
