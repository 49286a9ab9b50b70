"""From a recipe's name and a user's changes to a run's plan."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from .legacy.folders import fitting_planner
from .legacy.shell_recipe import checkout, read_shell_recipe
from .plan import Planner
from .planning import plan_recipe
from .recipe import FILE_NAMES, Recipe, find_recipe
from .settings import Settings


@dataclass
class Invocation:
    """`overrides` are SETTING=VALUE words, and `extra` goes to fairseq-train."""

    name: str
    folder: Path | None
    overrides: list[str]
    extra: list[str]
    is_dry: bool
    restart: bool

    @cached_property
    def _file(self) -> Path:
        examples = [clone / "examples"] if (clone := checkout()) else []
        return find_recipe(self.name, Path(), *examples)

    @cached_property
    def _root(self) -> Path:
        file = self._file if self._file.suffix == ".sh" else self._file.resolve()
        own_name = file.parent.name if file.name in FILE_NAMES else file.stem
        return (self.folder or Path("runs", own_name)).resolve()

    def recipe(self, formerly: bool = False, to_list: bool = False) -> Recipe:
        """With the overrides. A settings.sh can tell whether it is only being listed."""
        if self._file.suffix == ".sh":
            modes = {"formerly": formerly, "dry_run": self.is_dry, "show_settings": to_list}
            recipe = read_shell_recipe(self._file, self.name, self._root, self.overrides, modes)
        else:
            recipe = Recipe(self._file, self._root, formerly)
        recipe.override(self.overrides)
        return recipe

    def planner(self, settings: Settings, renews_data: bool) -> Planner:
        """Unless it `renews_data`, a folder goes on with the data of an earlier release."""
        present = self._planner(settings)
        if renews_data:
            return present
        earlier = partial(self.recipe, formerly=True)
        return fitting_planner(present, lambda: self._planner(earlier().settings()))

    def _planner(self, settings: Settings) -> Planner:
        return partial(plan_recipe, settings, self._root, self.extra, self.restart)
