"""Reading a recipe, and laying the command line's settings over it."""

import shlex
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from difflib import get_close_matches
from pathlib import Path
from string import Template
from typing import Any

import yaml

from ..errors import ConfigError
from .settings import KINDS, LATER_SETTINGS, RECIPES, Settings, is_words

# Each setting's texts. Until they are filled in, $NAME stands for another setting.
Values = dict[str, list[str]]

FILE_NAMES = ("recipe.yaml", "recipe.yml", "settings.sh")
_REQUIRED = "???"
_SECTIONS = ("EXTENDS", "PARAMETERS", "CHOICES", "FORMERLY")


def built_in_recipes() -> list[str]:
    """The names of those that the package holds."""
    return sorted(path.stem for path in RECIPES.glob("*.yaml"))


def unknown(what: str, name: str, known: Iterable[str]) -> ConfigError:
    """The error for a misspelt name, with the nearest known one."""
    names = list(known)
    nearest = get_close_matches(name, names, 1)
    hint = f"did you mean {nearest[0]}?" if nearest else f"choose from {', '.join(names)}"
    return ConfigError(f"there is no {what} {name}; {hint}")


def find_recipe(name: str, *folders: Path) -> Path:
    """A user's file or folder in one of `folders`, or else one of the package's recipes."""
    paths = [folder / name for folder in folders]
    files = [file for path in paths for file in (*(path / each for each in FILE_NAMES), path)]
    for file in (*files, RECIPES / f"{name}.yaml"):
        if file.is_file() and file.suffix.lower() in (".yaml", ".yml", ".sh"):
            return file
    if paths[0].exists():
        raise ConfigError(f"{paths[0]} is not a .yaml file, or a folder with a recipe.yaml")
    if "/" in name or "." in name:
        raise ConfigError(f"there is no file or folder {paths[0]}")
    raise unknown("recipe", name, built_in_recipes())


@dataclass
class _Layer:
    values: Values
    # For a setting, the further values that each of its own values brings. "*" is any other.
    choices: dict[str, dict[str, Values]] = field(default_factory=dict)


class Recipe:
    """Layers of settings, from the files that a recipe extends up to the command line.

    With `formerly`, it has the values with which an earlier release prepared its data.
    """

    def __init__(self, file: Path | None, root: Path, formerly: bool = False) -> None:
        self.names, self._formerly = list(KINDS), formerly
        self._places = {"DOWNLOADED": [str(root / "downloads")], "PYTHON": [sys.executable]}
        self._layers: list[_Layer] = []
        self._parameters: list[str] = []
        # Settings whose names the recipe has taken for parameters of its own.
        self.shadowed: set[str] = set()
        if file is not None:
            self._read(file)

    def declare(self, values: Values) -> None:
        """Add a layer of plain texts, whose names may be new."""
        self.names += [name for name in values if name not in self.names]
        self._layers.append(_Layer(_escaped(values)))

    def override(self, words: list[str]) -> None:
        """Add a layer of SETTING=VALUE words."""
        given: Values = {}
        for name, _, text in (word.partition("=") for word in words):
            self._require_known(name)
            given.setdefault(name, []).extend(text.split() if is_words(name) else _some(text))
        self.declare(given)

    def _require_known(self, name: str, *others: str) -> None:
        if name not in self.names:
            raise unknown("setting", name, [*self.names, *others])

    def _read(self, file: Path, *extenders: Path) -> None:
        try:
            if file.resolve() in extenders:
                raise ConfigError("it extends itself")
            with file.open("rb") as stream:
                found = _by_name(yaml.load(stream, _TextLoader), "a recipe")
            extends, parameters, choices, formerly = (found.pop(s, None) or {} for s in _SECTIONS)
            for name in _texts("extends", extends or []):
                base = find_recipe(name.removeprefix("$HERE/"), file.parent)
                self._read(base, *extenders, file.resolve())
            parameters = _by_name(parameters, "parameters")
            self.names += [name for name in parameters if name not in self.names]
            self._parameters += parameters
            self.shadowed |= LATER_SETTINGS & parameters.keys()
            layer = _Layer(self._section(parameters | found, "a recipe", file))
            earlier = self._section(formerly, "formerly", file)
            layer.values |= earlier if self._formerly else {}
            for name, cases in _by_name(choices, "choices").items():
                self._require_known(name)
                rows = _mapping(cases, name).items()
                layer.choices[name] = {c: self._section(row or {}, c, file) for c, row in rows}
            self._layers.append(layer)
        except (ValueError, yaml.YAMLError) as error:
            hint = "; put quotes round a list's item that has a {" if "'{'" in str(error) else ""
            raise ConfigError(f"{file}: {' '.join(str(error).split())}{hint}") from None

    def _section(self, found: Any, place: str, file: Path) -> Values:
        here, values = str(file.absolute().parent).replace("$", "$$"), {}
        for name, value in _by_name(found, place).items():
            self._require_known(name, *_SECTIONS)
            templates = (Template(text.replace("$$", "$$$$")) for text in _texts(name, value))
            values[name] = [template.safe_substitute(HERE=here) for template in templates]
        return values

    def _chosen(self) -> list[Values]:
        """Each layer's values, with those that its choices bring."""
        layers = [dict(layer.values) for layer in self._layers]
        for layer, values in zip(self._layers, layers, strict=True):
            for name, cases in layer.choices.items():
                chosen = "".join(_filled(name, self._merged(layers))[:1])
                if chosen not in cases and "*" not in cases:
                    raise unknown(name, chosen, cases)
                values |= cases.get(chosen, cases.get("*", {}))
        return layers

    def _merged(self, layers: list[Values]) -> Values:
        texts = _escaped(_as_values(Settings(gpus=0)) | self._places)
        return texts | {name: own for layer in layers for name, own in layer.items()}

    def values(self) -> Values:
        """Every setting that has been given a value, with each $NAME filled in."""
        texts = self._merged(layers := self._chosen())
        return {n: _filled(n, texts) for n in self.names if any(n in layer for layer in layers)}

    def idle_parameters(self) -> list[str]:
        """Those that were changed after they were declared, though no setting depends on them."""
        texts = self._merged(self._chosen())
        used = [*KINDS, *(name for layer in self._layers for name in layer.choices)]
        for name in used:
            used += {other for text in texts[name] for other in _names_in(text)} - set(used)
        times_set = Counter(name for layer in self._layers for name in layer.values)
        declared = Counter(self._parameters)
        return [name for name in declared if times_set[name] > declared[name] and name not in used]

    def with_defaults(self) -> Values:
        """The recipe's own parameters, and then every setting of the schema."""
        values = self.values()
        own = {name: texts for name, texts in values.items() if name not in KINDS}
        return own | _as_values(Settings.parse(values))

    def settings(self) -> Settings:
        """The settings, once they are complete and consistent."""
        values = self.values()
        # The recipe's parameters come last. Name those first, as a setting may only copy one.
        for name in reversed(values):
            if values[name] == [_REQUIRED]:
                raise ConfigError(f"this recipe needs a value for {name}; give {name}=...")
        settings = Settings.parse({n: values[n] for n in values if n not in self.shadowed})
        settings.require_consistent()
        return settings


class _TextLoader(yaml.BaseLoader):
    """Keeps every value as text, so that `no` is Norwegian, and refuses a key given twice."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value).upper()) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{name} is given twice", key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


def _mapping(found: Any, place: str) -> dict[str, Any]:
    if not isinstance(found, dict):
        raise ConfigError(f"{place} must hold lines of NAME: VALUE")
    return found


def _by_name(found: Any, place: str) -> dict[str, Any]:
    return {name.upper(): value for name, value in _mapping(found, place).items()}


def _some(text: str) -> list[str]:
    return [text] if text else []


def _texts(name: str, value: Any) -> list[str]:
    if isinstance(value, str):
        return (
            shlex.split(value.replace("\\\n", " "), comments=True)
            if is_words(name)
            else _some(value)
        )
    if not (isinstance(value, list) and all(isinstance(item, str) for item in value)):
        raise ConfigError(f"{name} must be a value or a list; put quotes round any {{ or :")
    return value


def _escaped(values: Values) -> Values:
    return {name: [text.replace("$", "$$") for text in texts] for name, texts in values.items()}


def _as_values(settings: Settings) -> Values:
    items = ((name.upper(), value) for name, value in asdict(settings).items())
    return {name: list(v) if isinstance(v, tuple) else [str(v)] for name, v in items}


def _names_in(text: str) -> list[str]:
    return [name for m in Template.pattern.finditer(text) if (name := m["named"] or m["braced"])]


def _filled(name: str, texts: Values, *users: str) -> list[str]:
    if name not in texts:
        raise unknown("setting", f"${name}", (f"${known}" for known in texts))
    if name in users:
        raise ConfigError(f"{name} is defined by itself")
    filled = []
    for text in texts[name]:
        used = _names_in(text)
        found = {other: _filled(other, texts, *users, name) for other in used}
        # A $NAME that stands alone gives all of a list's items.
        if text[1:].strip("{}") in found:
            filled += found[used[0]]
        else:
            filled.append(Template(text).safe_substitute({n: " ".join(found[n]) for n in found}))
    return filled
