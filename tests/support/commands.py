"""Running the real commands, each in a process of its own."""

import atexit
import contextlib
import functools
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ENVIRONMENT = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
_WARM_COMMANDS = ["deepnet", "torchrun", "warm-python"] + [
    f"fairseq-{name}"
    for name in (
        "preprocess",
        "train",
        "hydra-train",
        "validate",
        "generate",
        "interactive",
        "eval-lm",
    )
]

TRAINING = """--user-dir deepnet_fairseq --arch transformer_deepnorm
    --encoder-layers 2 --decoder-layers 2 --encoder-embed-dim 16 --encoder-ffn-embed-dim 24
    --encoder-attention-heads 2 --decoder-attention-heads 2
    --criterion label_smoothed_cross_entropy --label-smoothing 0.1
    --optimizer adam --lr 1e-3 --lr-scheduler inverse_sqrt --warmup-updates 40
    --max-tokens 200 --max-update 4 --num-workers 0 --log-format json --log-interval 1 --cpu"""
TORCHRUN = """torchrun --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0
    --local-addr 127.0.0.1 --no-python"""


WITHOUT_FAIRSEQ = (
    "import sys\nsys.modules.update(fairseq=None, deepnet_fairseq=None, omegaconf=None)\n"
)


def page_commands(page):
    """The indented lines of a page of the manual."""
    return re.findall(r"^    (\S.*)", page.read_text().replace("\\\n", ""), re.MULTILINE)


def words(arguments):
    """Strings are split as by a shell, and paths are left whole."""
    return [w for a in arguments for w in (shlex.split(a) if isinstance(a, str) else [str(a)])]


@functools.cache
def _warm_folder(mode="serve"):
    """A folder of stand-ins for the installed commands. See warm.py."""
    scratch = tempfile.TemporaryDirectory()
    folder, script = Path(scratch.name), str(Path(__file__).with_name("warm.py"))
    address = str(folder / "socket")
    server = subprocess.Popen(
        [sys.executable, script, mode, address], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    assert server.stdout.readline() == b"ready\n"
    atexit.register(scratch.cleanup)
    atexit.register(server.communicate)
    for name in _WARM_COMMANDS:
        call = shlex.join([sys.executable, "-S", script, address])
        (folder / name).write_text(f'#!/bin/sh\nexec {call} "$0" "$@"\n')
        (folder / name).chmod(0o755)
    return folder


def warm_path():
    return f"{_warm_folder()}{os.pathsep}{ENVIRONMENT['PATH']}"


def run_fresh(*arguments, cwd, stdin=b"", ok=True, env=None):
    """Any program, from a cold start."""
    result = subprocess.run(
        words(arguments),
        cwd=cwd,
        env=os.environ | ENVIRONMENT | (env or {}),
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        capture_output=True,
        timeout=600,
    )
    # Text mode would turn a stray CR into a line ending, and hide it.
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    assert (result.returncode == 0) == ok, f"{result.args}\n{result.stdout}\n{result.stderr}"
    return result


def run(*arguments, cwd=None, env=None, **options):
    """Any program, with the plugin already imported in the commands of ours and of fairseq's."""
    path = {"PATH": warm_path()}
    return run_fresh(*arguments, cwd=cwd or _warm_folder(), env=path | (env or {}), **options)


def run_stock(*arguments, env=None, **options):
    """Any program, with fairseq already imported in the commands, but not the plugin."""
    path = f"{_warm_folder('serve-stock')}{os.pathsep}{ENVIRONMENT['PATH']}"
    return run_fresh(*arguments, env={"PATH": path} | (env or {}), **options)


def refusal(*arguments, **options):
    """The one line with which a `deepnet` command fails."""
    result = run(*arguments, ok=False, **options)
    assert "Traceback" not in result.stderr, result.stderr
    line = result.stderr.splitlines()[-1]
    assert "error: " in line
    return line


def train(data, folder, *flags, ok=True):
    return run("fairseq-train", data, TRAINING, "--save-dir", folder, *flags, ok=ok)


def generate(data, checkpoint, *flags, ok=True):
    common = "--user-dir deepnet_fairseq --remove-bpe sentencepiece --max-len-b 12 --num-workers 0"
    return run("fairseq-generate", data, common, "--path", checkpoint, *flags, ok=ok)


def tagged(result, tag):
    """The last field of fairseq's `tag`-N lines, in the order of N."""
    rows = [line.split("\t") for line in result.stdout.split("\n") if line.startswith(f"{tag}-")]
    return [row[-1] for row in sorted(rows, key=lambda row: int(row[0][2:]))]


def logged(result, tag, name):
    lines = [line for line in result.stdout.splitlines() if f"| {tag} |" in line]
    return [float(json.loads(line[line.index("{") :])[name]) for line in lines]


def load(path):
    import torch

    import deepnet_fairseq  # noqa: F401 (allows fairseq's types)

    return torch.load(path, weights_only=True)


def assert_same_weights(one, other):
    import torch

    torch.testing.assert_close(load(one)["model"], load(other)["model"], rtol=0, atol=0)


def processes_naming(path):
    """The command lines of the running processes that have `path` as an argument."""
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            found.append(file.read_bytes().split(b"\0"))
    return [line for line in found if os.fsencode(path) in line]
