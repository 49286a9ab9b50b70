"""Copying a module, with all of ours that it imports, as code for `trust_remote_code`.

transformers follows only imports of the form `from .name import`, within one folder. It also
refuses a file that names a missing package outside a `try`, even in a function that never runs.
"""

import ast
import sys
from importlib.util import find_spec, resolve_name
from pathlib import Path
from textwrap import indent
from types import ModuleType

_ALWAYS_THERE = {*sys.stdlib_module_names, "torch", "transformers"}


def ship(entry: ModuleType, folder: Path) -> Path:
    """Returns the copy of `entry`. Only the import statements differ from the originals."""
    waiting, done = [entry.__name__], set()
    while waiting:
        if (name := waiting.pop()) not in done:
            done.add(name)
            text = _with_flat_imports(name, waiting)
            (folder / f"{_flat(name)}.py").write_text(text, encoding="utf-8")
    return folder / f"{_flat(entry.__name__)}.py"


def _flat(module: str) -> str:
    """nn_layer for deepnet_fairseq.nn.layer. The model and the tokeniser keep their names."""
    inner = module.removeprefix("deepnet_fairseq.").removeprefix("inference.huggingface.")
    return inner.replace(".", "_")


def _source_file(module: str) -> Path:
    spec = find_spec(module)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin)


def _with_flat_imports(module: str, needed: list[str]) -> str:
    """The module's text. The modules of ours that it imports are added to `needed`."""
    text = _source_file(module).read_text(encoding="utf-8")
    lines = text.split("\n")
    imports = [n for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Import | ast.ImportFrom)]
    for node in sorted(imports, key=lambda node: -node.lineno):
        if isinstance(node, ast.ImportFrom) and node.level:
            statement = _relative(node, module.rpartition(".")[0], needed)
        else:
            named = node.module if isinstance(node, ast.ImportFrom) else node.names[0].name
            if str(named).partition(".")[0] in _ALWAYS_THERE:
                continue
            # At the top of a file, it serves a part of it that an export doesn't use.
            otherwise = "raise" if node.col_offset else "pass"
            statement = f"try:\n    {ast.unparse(node)}\nexcept ImportError:\n    {otherwise}"
        lines[node.lineno - 1 : node.end_lineno] = [indent(statement, " " * node.col_offset)]
    return "\n".join(lines)


def _relative(node: ast.ImportFrom, package: str, needed: list[str]) -> str:
    target = resolve_name("." * node.level + (node.module or ""), package)
    if _source_file(target).name != "__init__.py":
        needed.append(target)
        return f"from .{_flat(target)} import {', '.join(map(ast.unparse, node.names))}"
    statements = []
    for alias in node.names:
        needed.append(f"{target}.{alias.name}")
        flat = _flat(needed[-1])
        statements.append(f"from .{flat} import __name__ as _  # Makes transformers copy it.")
        statements.append(f"from . import {flat} as {alias.asname or alias.name}")
    return "\n".join(statements)
