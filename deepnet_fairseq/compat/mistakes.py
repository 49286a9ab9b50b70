"""One line in place of a traceback, for a user's mistake that one of fairseq's commands finds."""

import linecache
import os
import re
import sys
import textwrap
import traceback
from collections.abc import Callable
from pathlib import Path
from types import TracebackType

from ..errors import DeepnetError

Hook = Callable[[type[BaseException], BaseException, TracebackType | None], object]

_REMEDIES = {
    "Dataset not found: valid": "prepare the data with --valid, or give another --valid-subset",
    "Dataset not found": "check the folder, the languages and the name of the set",
    "Could not infer language pair": "check that the data folder is a prepared one",
    "interpolation": "fairseq takes the ${...} in a path or a flag for a variable; rename it",
}
_GENERAL_REMEDY = "DEEPNET_TRACEBACK=1 shows where this was found"
# The end of a traceback: the last frame's file, its code, and the error's class and message.
_LAST_FRAME = re.compile(r'  File "([^"\n]+)".*\n((?:    .*\n)*)([\w.]+): ((?:(?!  File ).*\n)+)\Z')


def explaining(usual: Hook) -> Hook:
    """An exception hook that leaves to `usual` whatever may be a bug."""

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        found = _from_worker(error) or (error if _is_mistake(error, trace) else None)
        if found is None or os.environ.get("DEEPNET_TRACEBACK") == "1":
            usual(kind, error, trace)
            return
        error = found
        line = " ".join(str(error).split())
        if not isinstance(error, DeepnetError):
            # fairseq raises a general error while it handles the one with the details.
            if error.__context__ is not None:
                line += f" ({textwrap.shorten(str(error.__context__), 400)})"
            known = (remedy for sign, remedy in _REMEDIES.items() if sign in line)
            line = f"{line.rstrip('.')}; {next(known, _GENERAL_REMEDY)}"
        print(f"{Path(sys.argv[0]).name}: error: {line}", file=sys.stderr)

    return hook


def _from_worker(error: BaseException) -> Exception | None:
    """The mistake of a worker that fairseq spawned for a GPU, of which torch sends only text."""
    if type(error).__name__ != "ProcessRaisedException" or "fairseq_cli" not in str(error):
        return None
    if not (match := _LAST_FRAME.search(str(error))):
        return None
    file, code, kind, message = match.groups()
    if kind.startswith(f"{DeepnetError.__module__}."):
        return DeepnetError(message)
    is_fairseqs = re.search(r"/fairseq(_cli)?/", file) is not None
    is_meant = is_fairseqs and _is_fairseqs_refusal(kind, code)
    return Exception(message) if is_meant or message.startswith("[Errno ") else None


def _is_fairseqs_refusal(kind: str, code: str) -> bool:
    """fairseq has no class for mistakes. It asserts, or raises a plain error with a message."""
    is_raised = code.lstrip().startswith("raise ")
    return kind == "AssertionError" or (
        is_raised and kind in ("Exception", "ValueError", "FileNotFoundError")
    )


def _is_mistake(error: BaseException, trace: TracebackType | None) -> bool:
    frames = list(traceback.walk_tb(trace))
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames]
    if "fairseq_cli" not in packages:
        return False
    if isinstance(error, DeepnetError | OSError):
        return True
    if packages[-1] == "omegaconf":
        return "interpolation" in str(error)
    if packages[-1] not in ("fairseq", "fairseq_cli") or not str(error):
        return False
    frame, number = frames[-1]
    code = linecache.getline(frame.f_code.co_filename, number)
    return _is_fairseqs_refusal(type(error).__name__, code)
