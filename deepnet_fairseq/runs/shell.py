"""Running a run's commands."""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from ..errors import DeepnetError
from ..files import staged

# fairseq-train prints its options on one endless line, and the model on thousands.
_OPTIONS = b"| fairseq_cli.train | {'_name'"
_MODEL = re.compile(rb"\| fairseq_cli\.train \| \w*\($")
# The line of a traceback or of argparse that names the cause. torchrun's own adds nothing.
_ERROR = re.compile(rb"(?!.*ChildFailedError)(.*\berror|[\w.\[\]: ]*(Error|Exception)): \S")


def command_line(command: list[str], source: Path | None = None, output: Path | None = None) -> str:
    """`command < source > output`, quoted for a shell."""
    ends = ((sign, path) for sign, path in (("<", source), (">", output)) if path)
    return shlex.join(command) + "".join(f" {s} {shlex.quote(str(path))}" for s, path in ends)


class Shell:
    """A quiet shell writes its commands' output only to their logs."""

    def __init__(self, is_quiet: bool = False, variables: dict[str, str] | None = None) -> None:
        self.is_quiet = is_quiet
        self._child: subprocess.Popen[bytes] | None = None
        self._is_stopped = False
        self._environment = os.environ | {"PYTHONUNBUFFERED": "1"} | (variables or {})
        # The commands beside this `deepnet` come first, whatever other environment is active.
        program = Path(sys.argv[0]).resolve()
        scripts = program.parent if program.name == "deepnet" else sysconfig.get_path("scripts")
        self._environment["PATH"] = os.pathsep.join([str(scripts), *os.get_exec_path()])

    def note(self, text: str) -> None:
        """Tell the user of progress."""
        if not self.is_quiet:
            print(text, file=sys.stderr, flush=True)

    def call(
        self,
        command: list[str],
        source: Path | None = None,
        output: Path | None = None,
        log: Path | None = None,
        show: Callable[[str], None] | None = None,
    ) -> None:
        """Run `command < source > output`.

        With a `log`, its other output is added to that. `show` then takes its lines, for `note`.
        """
        self.note(f"+ {command_line(command, source, output)}")
        with ExitStack() as stack:
            messages = subprocess.PIPE if log else sys.stderr
            streams: dict[str, Any] = {"stdout": messages, "stderr": subprocess.STDOUT}
            streams["stdin"] = stack.enter_context(source.open("rb")) if source else None
            if output:
                partial = stack.enter_context(staged(output))
                streams |= {"stdout": stack.enter_context(partial.open("wb")), "stderr": messages}
            # The command dies with us, even under `kill -9`, so nothing works on without the lock.
            child = self._child = stack.enter_context(
                subprocess.Popen(
                    ["setpriv", "--pdeathsig", "KILL", *command], env=self._environment, **streams
                )
            )
            stack.callback(child.terminate)
            if self._is_stopped:
                child.kill()
            cause = ""
            if log:
                file = stack.enter_context(log.open("ab", buffering=0))
                cause = self._relay(child.stdout or child.stderr or (), file, show or self.note)
            if status := child.wait():
                name = " ".join(command[:2]) if command[0] == "deepnet" else command[0]
                how = f"signal {-status}" if status < 0 else cause or f"status {status}"
                raise DeepnetError(f"{name} failed: {how}" + (f"; see {log}" if log else ""))

    def _relay(self, lines: Iterable[bytes], log: IO[bytes], show: Callable[[str], None]) -> str:
        """Copy `lines` to the log, and show all but the bulky ones. Returns the last error."""
        cause, in_model = b"", False
        for line in lines:
            log.write(line)
            in_model = in_model or bool(_MODEL.search(line))
            if not in_model and _OPTIONS not in line:
                show(line.decode(errors="replace").rstrip())
            in_model = in_model and line != b")\n"
            cause = line if _ERROR.match(line) else cause
        text = cause.decode(errors="replace").strip()
        return re.sub(r"^[\w -]+: error: | \(choose from .{200,}", "", text)

    def stop(self) -> None:
        """From another thread, kill the present command and any later one."""
        self._is_stopped = True
        if self._child is not None:
            self._child.kill()
