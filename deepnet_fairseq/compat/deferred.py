"""Putting work off until a library has been imported."""

import copy
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

# fairseq imports a --user-dir under the name of its folder, whatever that is.
_OURS = __name__.removesuffix("compat.deferred")


def when_imported(actions: dict[str, Callable[[], None]]) -> None:
    """Call each library's action once, now or after the import that loads the library."""
    watcher = _Watcher(actions)
    sys.meta_path.insert(0, watcher)
    watcher.act()


class _Watcher:
    """Watches this package's modules too: the actions import them, so none may be half loaded."""

    def __init__(self, actions: dict[str, Callable[[], None]]) -> None:
        self._waiting = actions
        self._finding: set[str] = set()
        self._open_imports = 0

    def act(self) -> None:
        for library in list(self._waiting):
            if sys.modules.get(library) and (action := self._waiting.pop(library, None)):
                action()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_watched = name in self._waiting or name.startswith(_OURS)
        if not (self._waiting and is_watched) or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec = find_spec(name)
        finally:
            self._finding.remove(name)
        if spec is not None and spec.loader is not None:
            # A copy, since one loader may serve many modules.
            execute, spec.loader = spec.loader.exec_module, copy.copy(spec.loader)
            vars(spec.loader)["exec_module"] = lambda module: self._execute(execute, module)
        return spec

    def _execute(self, execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        self._open_imports += 1
        try:
            execute(module)
        finally:
            self._open_imports -= 1
        if not self._open_imports:
            self.act()
