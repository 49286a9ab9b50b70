"""A command as a scheduler's job, watched closely enough to be killed in the middle of a write."""

import contextlib
import ctypes
import os
import select
import signal
import struct
import subprocess
import time
from pathlib import Path

from .commands import warm_path, words

_LIBC = ctypes.CDLL(None)
# From <sys/inotify.h>.
_MODIFY, _MOVED_TO, _CREATE, _DELETE, _IS_FOLDER = 0x2, 0x80, 0x100, 0x200, 0x40000000
_EVENT = struct.Struct("iIII")
_PATIENCE_SECONDS = 600


class Changes:
    """The writes, renamings and deletions under a folder. Polling would miss the short states."""

    def __init__(self, folder):
        self._descriptor, self._folders = _LIBC.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK), {}
        assert self._descriptor >= 0
        self._watch(folder)

    def fileno(self):
        return self._descriptor

    def close(self):
        os.close(self._descriptor)

    def _watch(self, top):
        for folder, _, _ in os.walk(top):
            kinds = _MODIFY | _MOVED_TO | _CREATE | _DELETE
            watch = _LIBC.inotify_add_watch(self._descriptor, os.fsencode(folder), kinds)
            self._folders[watch] = Path(folder)

    def read(self):
        """The paths that have changed since the last call."""
        paths, events = [], b""
        with contextlib.suppress(BlockingIOError):
            events = os.read(self._descriptor, 1 << 20)
        while events:
            watch, kind, _, length = _EVENT.unpack_from(events)
            name, events = events[_EVENT.size :][:length], events[_EVENT.size + length :]
            if name:
                paths.append(self._folders[watch] / os.fsdecode(name.rstrip(b"\0")))
                if kind & _IS_FOLDER:
                    self._watch(paths[-1])
        return paths


class Job:
    """A warm command in a process group of its own, which works in `folder`."""

    def __init__(self, *arguments, folder):
        self._stdout, self._stderr = folder / "stdout", folder / "stderr"
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self._changes = Changes(folder)
            self._process = subprocess.Popen(
                words(arguments),
                cwd=folder,
                env=os.environ | {"PATH": warm_path(), "no_proxy": "127.0.0.1"},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                # `process_group` needs Python 3.11, and warm.py can't join another session.
                preexec_fn=os.setpgrp,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._has_processes():
            self.kill()
        self._process.wait()
        self._changes.close()

    @property
    def stdout(self):
        return self._stdout.read_text()

    @property
    def stderr(self):
        return self._stderr.read_text(errors="replace")

    def changes(self):
        """Each path as it changes, the file `stderr` among them, until the command ends."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._process.poll() is None:
            assert time.monotonic() < deadline, f"the job hangs:\n{self.stderr}"
            select.select([self._changes], [], [], 0.02)
            yield from self._changes.read()

    def kill(self, is_whole=True):
        """Otherwise only the command itself is killed, and must take its children along."""
        with contextlib.suppress(ProcessLookupError):
            if is_whole:
                os.killpg(self._process.pid, signal.SIGKILL)
            else:
                self._process.kill()

    def wait(self):
        """The exit status, once nothing is left of the job."""
        status = self._process.wait(_PATIENCE_SECONDS)
        deadline = time.monotonic() + 30
        while self._has_processes():
            assert time.monotonic() < deadline, f"a process outlives its job:\n{self.stderr}"
            time.sleep(0.01)
        return status

    def _has_processes(self):
        # A signal of 0 would also find the dead that nobody has reaped.
        for file in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                state, _, group = file.read_bytes().rpartition(b")")[2].split()[:3]
                if int(group) == self._process.pid and state != b"Z":
                    return True
        return False
