"""`deepnet` in the test's own process, for dry runs and refusals."""

import io
import logging
import os
import signal
import subprocess
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

from deepnet_fairseq.cli.main import main

from .commands import words


def call(*arguments, cwd, env=None, ok=True):
    """As `commands.run`. What the command changes in the process is put back."""
    program, *argv = words(arguments)
    assert program == "deepnet"
    with ExitStack() as stack:
        stack.callback(os.chdir, Path.cwd())
        stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        stack.enter_context(mock.patch.dict(os.environ, env or {}))
        stack.enter_context(mock.patch.object(logging.root, "handlers", []))
        stdout = stack.enter_context(redirect_stdout(io.StringIO()))
        stderr = stack.enter_context(redirect_stderr(io.StringIO()))
        os.chdir(cwd)
        try:
            status = main(argv)
        except SystemExit as stop:
            status = stop.code
    for logger in logging.root.manager.loggerDict.values():
        if isinstance(logger, logging.Logger) and logger.name.startswith("deepnet_fairseq."):
            logger.setLevel(logging.NOTSET)
    result = subprocess.CompletedProcess(argv, status, stdout.getvalue(), stderr.getvalue())
    assert (status == 0) == ok, f"{argv}\n{result.stdout}\n{result.stderr}"
    return result


def refused(*arguments, **options):
    """As `commands.refusal`. An error that would show a traceback is raised."""
    line = call(*arguments, ok=False, **options).stderr.splitlines()[-1]
    assert "error: " in line
    return line
