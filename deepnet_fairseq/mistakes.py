"""One line in place of a traceback, for a user's mistake that one of fairseq's commands finds."""

import linecache
import os
import sys
import textwrap
import traceback
from collections.abc import Callable
from pathlib import Path
from types import TracebackType

from .errors import DeepnetError

Hook = Callable[[type[BaseException], BaseException, TracebackType | None], object]

_REMEDIES = {
    "Dataset not found: valid": "prepare the data with --valid, or give another --valid-subset",
    "Dataset not found": "check the folder, the languages and the name of the set",
    "Could not infer language pair": "check that the data folder is a prepared one",
}
_GENERAL_REMEDY = "DEEPNET_TRACEBACK=1 shows where this was found"


def explaining(usual: Hook) -> Hook:
    """An exception hook that leaves to `usual` whatever may be a bug."""

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if os.environ.get("DEEPNET_TRACEBACK") == "1" or not _is_mistake(error, trace):
            usual(kind, error, trace)
            return
        line = " ".join(str(error).split())
        if not isinstance(error, DeepnetError):
            # fairseq raises a general error while it handles the one with the details.
            if error.__context__ is not None:
                line += f" ({textwrap.shorten(str(error.__context__), 400)})"
            known = (remedy for sign, remedy in _REMEDIES.items() if sign in line)
            line = f"{line.rstrip('.')}; {next(known, _GENERAL_REMEDY)}"
        print(f"{Path(sys.argv[0]).name}: error: {line}", file=sys.stderr)

    return hook


def _is_mistake(error: BaseException, trace: TracebackType | None) -> bool:
    frames = list(traceback.walk_tb(trace))
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames]
    if "fairseq_cli" not in packages:
        return False
    if isinstance(error, DeepnetError | OSError):
        return True
    if packages[-1] not in ("fairseq", "fairseq_cli") or not str(error):
        return False
    # fairseq has no class for mistakes. It asserts, or raises a plain error with a message.
    frame, number = frames[-1]
    is_raised = linecache.getline(frame.f_code.co_filename, number).lstrip().startswith("raise ")
    return type(error) is AssertionError or (is_raised and type(error) in (Exception, ValueError))
