"""`deepnet run` on a terminal."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import termios
from contextlib import suppress

import pytest
from support.commands import warm_path, words

from deepnet_fairseq.runs.progress import TrainingBar

TINY = "--encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 16 --encoder-ffn-embed-dim 16"


def on_a_terminal(*arguments, cwd):
    """The lines that stay on the screen."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    env, shown = os.environ | {"PATH": warm_path()}, b""
    with subprocess.Popen(words(arguments), cwd=cwd, env=env, stderr=theirs) as child:
        os.close(theirs)
        # Linux reports the other end's closing as an error.
        with suppress(OSError):
            while block := os.read(ours, 4096):
                shown += block
    os.close(ours)
    assert child.returncode == 0, shown
    return [line.rpartition("\r")[2] for line in shown.decode().split("\r\n") if line]


def test_one_bar_stands_for_the_log_and_a_resumed_run_goes_on_from_its_update(data, tmp_path):
    command = f"deepnet run multi30k train PREPARED_DATA={data} AVERAGE=1 MAX_UPDATE=0 GPUS=0"
    for epochs in (1, 2):
        shown = on_a_terminal(
            command, f"MAX_EPOCH={epochs} --", TINY, "--log-interval 2", cwd=tmp_path
        )
        log = (tmp_path / "runs/multi30k/deepnorm/train.log").read_text()
        validations = re.findall(r"subset \| loss ([\d.]+) .* num_updates (\d+)", log)
        best, updates = min(float(loss) for loss, _ in validations), validations[-1][1]
        assert shown[0].startswith("+ fairseq-train") and len(shown) == 2 < log.count("| INFO |")
        figures = rf"{updates}/{updates} updates, 00:00 left, loss [\d.]+, best valid loss {best}"
        assert re.fullmatch(rf"train 100%\|.*\| {figures} *", shown[1])


@pytest.mark.quick
def test_warnings_tracebacks_and_an_early_stop_still_show(capsys):
    kept = ["2026-01-01 10:00:00 | WARNING | monitor | it fails", "Traceback (most recent call):"]
    kept += ["2026-01-01 10:00:00 | INFO | fairseq_cli.train | early stop since valid performance"]
    with TrainingBar(10, 0) as bar:
        for line in ("2026-01-01 10:00:00 | INFO | fairseq.trainer | begin", *kept):
            bar.show(line)
    assert capsys.readouterr().err.splitlines() == kept
