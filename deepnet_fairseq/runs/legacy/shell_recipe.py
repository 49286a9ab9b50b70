"""Reading a recipe that is a settings.sh. As a program, this serves that file's `extends`."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from ...errors import ConfigError
from ..recipe import Recipe, Values, find_recipe
from ..settings import LATER_SETTINGS


def checkout() -> Path | None:
    """The clone whose scripts/recipe.sh has called us."""
    return Path(folder) if (folder := os.environ.get("DEEPNET_CHECKOUT")) else None


def read_shell_recipe(
    file: Path, typed: str, root: Path, overrides: list[str], modes: dict[str, bool]
) -> Recipe:
    """What the file exports holds from here on. `modes` are variables that it can read."""
    # Run folders have recorded paths that begin with $RECIPE_DIR as it was typed.
    folder = typed if Path(typed) == file.parent else file.parent
    places = sys.executable, checkout() or Path(__file__).parents[3], root, folder, file.absolute()
    script = ["bash", str(Path(__file__).with_suffix(".sh"))]
    arguments = [*map(str, places), *overrides]
    variables = {name.upper(): "yes" if is_on else "" for name, is_on in modes.items()}
    report = subprocess.run(
        [*script, "report", *arguments], stdout=subprocess.PIPE, env=os.environ | variables
    )
    if report.returncode:
        raise ConfigError(f"bash could not run {file}, as it says above")
    values: Values = {}
    inherited: Values = {}
    for record in os.fsdecode(report.stdout).split("\0\x1e")[:-1]:
        kind, *words = record.split("\0")
        if kind == "setting":
            values[words[0]] = words[1:]
        elif kind == "inherited":
            inherited.setdefault(words[0], words[1:])
        elif kind == "make_corpus":
            values["MAKE_CORPUS"] = [*script, kind, *arguments]
        else:
            exported = (word.split("=", 1) for word in words)
            os.environ.update((name, text) for name, text in exported if name not in variables)
    recipe = Recipe(None, root)
    recipe.declare(inherited | values)
    recipe.shadowed |= LATER_SETTINGS & values.keys()
    return recipe


def _declarations(name: str, beside: str, root: str, *given: str) -> str:
    file = find_recipe(name, Path(beside)) if name else None
    recipe = Recipe(file, Path(root), formerly=bool(os.environ.get("FORMERLY")))
    recipe.override([word for word in given if word.partition("=")[0] in recipe.names])
    values = recipe.values() if name else recipe.with_defaults()
    # A script that is older than a setting may have a variable of that name.
    verbs = {key: "report inherited" if key in LATER_SETTINGS else "setting" for key in values}
    return "\n".join(f"{verbs[key]} {shlex.join([key, *values[key]])}" for key in values)


if __name__ == "__main__":
    try:
        print(_declarations(*sys.argv[1:]))
    except ConfigError as error:
        sys.exit(f"error: {error}")
