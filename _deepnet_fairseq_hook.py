"""Start-up hook that lets stock fairseq run on Python 3.11 to 3.13.

fairseq's commands import fairseq before they read --user-dir, so these mends cannot live in the
plugin. A .pth file calls `install` in every interpreter, which is why this module imports next to
nothing until a module in MENDS or COMMANDS is imported. DEEPNET_NO_HOOK=1 switches it off.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Execute = Callable[[ModuleType], None]

PLUGIN = "deepnet_fairseq"


def _allow_config_defaults(module: ModuleType, execute: Execute) -> None:
    """Python 3.11 refuses unhashable dataclass defaults, and these configs nest that way."""
    import dataclasses

    original = dataclasses.dataclass

    def dataclass(cls: Any = None, /, **options: Any) -> Any:
        if cls is None:
            return lambda later: dataclass(later, **options)
        made = original(cls, **options)
        if made.__module__ == module.__name__ and made.__hash__ is None:
            made.__hash__ = object.__hash__
        return made

    vars(dataclasses)["dataclass"] = dataclass
    try:
        execute(module)
    finally:
        vars(dataclasses)["dataclass"] = original


def _provide_typing_io(module: ModuleType, execute: Execute) -> None:
    """hydra's parser and its runtime import typing.io, which Python 3.13 removed."""
    import typing

    if "typing.io" in sys.modules:
        execute(module)
        return
    sys.modules["typing.io"] = typing
    try:
        execute(module)
    finally:
        del sys.modules["typing.io"]


def _restore_find_module(module: ModuleType, execute: Execute) -> None:
    """hydra finds its plugins with FileFinder.find_module, which Python 3.12 removed."""
    import importlib
    import pkgutil
    from types import SimpleNamespace

    loader = SimpleNamespace(load_module=importlib.import_module)

    def walk_packages(*args: Any, **kwargs: Any) -> Iterator[tuple[Any, str, bool]]:
        for finder, name, is_package in pkgutil.walk_packages(*args, **kwargs):
            old_style = SimpleNamespace(find_spec=finder.find_spec, find_module=lambda _: loader)
            yield old_style, name, is_package

    execute(module)
    vars(module)["pkgutil"] = SimpleNamespace(walk_packages=walk_packages)


def _show_real_errors(module: ModuleType, execute: Execute) -> None:
    """hydra reports errors with an argument that Python 3.10 removed, which buries the cause."""
    import traceback

    def print_exception(etype: Any = None, value: Any = None, tb: Any = None) -> None:
        traceback.print_exception(value)

    execute(module)
    vars(module)["print_exception"] = print_exception


def _resolve_plugin_by_name(module: ModuleType, execute: Execute) -> None:
    """fairseq takes --user-dir as a path, which misses an editable or already imported plugin."""
    import importlib

    execute(module)
    original = module.import_user_module

    def import_user_module(args: Any) -> None:
        by_name = getattr(args, "user_dir", None) == PLUGIN
        in_checkout = os.path.isfile(f"{PLUGIN}/__init__.py")  # noqa: PTH113 (pathlib is slow)
        if by_name and (PLUGIN in sys.modules or not in_checkout):
            importlib.import_module(PLUGIN)
        else:
            # `original` caches imported paths on the global of its name, which is now this wrapper.
            original(args)

    vars(module)["import_user_module"] = import_user_module


class _StoredOptions:
    """hydra hands out only deep copies of what it stores, so this can wait for the first."""

    def __init__(self, options: Any) -> None:
        self.options = options

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        from omegaconf import OmegaConf

        return OmegaConf.structured(self.options)


def _store_configs_lazily(module: ModuleType, execute: Execute) -> None:
    """fairseq and the plugin store 150 configs as they are imported, and a command reads a few."""
    import copy
    from types import SimpleNamespace

    execute(module)
    at_once = module.OmegaConf.structured

    def structured(node: Any) -> Any:
        is_fairseqs = any(kind.__name__ == "FairseqDataclass" for kind in type(node).__mro__)
        return _StoredOptions(copy.copy(node)) if is_fairseqs else at_once(node)

    vars(module)["OmegaConf"] = SimpleNamespace(structured=structured)


def limit_spinning() -> None:
    """Before torch loads. Its threads spin for milliseconds while they wait for each other.

    On a busy machine that takes the core from the thread that they wait for.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "300")


def _start_command(module: ModuleType, execute: Execute) -> None:
    import gc

    limit_spinning()
    # A command's imports make a million lasting objects, which Python would scan many times.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        execute(module)
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()


COMMANDS = ("fairseq_cli.", f"{PLUGIN}.cli.")
MENDS = {
    "antlr4": _provide_typing_io,
    "fairseq.dataclass.configs": _allow_config_defaults,
    "fairseq.models.transformer.transformer_config": _allow_config_defaults,
    "fairseq.utils": _resolve_plugin_by_name,
    "hydra._internal.utils": _show_real_errors,
    "hydra.conf": _allow_config_defaults,
    "hydra.core.config_store": _store_configs_lazily,
    "hydra.core.plugins": _restore_find_module,
    "hydra.grammar.gen.OverrideLexer": _provide_typing_io,
    "hydra.grammar.gen.OverrideParser": _provide_typing_io,
}


class MendingFinder:
    """Lets the other finders locate a module in MENDS or COMMANDS, and wraps its execution."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if sys.meta_path[0] is not self and self in sys.meta_path:
            # pytest puts its own finder first, and would load hydra, a plugin of its, unmended.
            sys.meta_path.remove(self)
            sys.meta_path.insert(0, self)
        mend = _start_command if name.startswith(COMMANDS) else MENDS.get(name)
        if mend is None:
            return None
        for finder in sys.meta_path:
            if finder is self or not hasattr(finder, "find_spec"):
                continue
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = self._mending_copy(spec.loader, mend)
                return spec
        return None

    @staticmethod
    def _mending_copy(loader: Any, mend: Callable[[ModuleType, Execute], None]) -> Any:
        import copy

        # A copy, since one loader may serve many modules.
        mending = copy.copy(loader)
        mending.exec_module = lambda module: mend(module, loader.exec_module)
        return mending


def install() -> None:
    switched_off = os.environ.get("DEEPNET_NO_HOOK", "0") not in ("", "0")
    if not switched_off and not any(isinstance(f, MendingFinder) for f in sys.meta_path):
        sys.meta_path.insert(0, MendingFinder())
