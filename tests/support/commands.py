"""Running the real commands, each in a process of its own."""

import logging
import multiprocessing
import os
import shlex
import subprocess
import sys
import tempfile
import traceback
from importlib.metadata import entry_points
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[2]
ENVIRONMENT = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

# Importing fairseq takes longer than most of these commands, so they fork from one that has.
_server = multiprocessing.get_context("forkserver")
_server.set_forkserver_preload(["deepnet_fairseq.cli.main", "torch._dynamo"])

TRAINING = """--user-dir deepnet_fairseq --arch transformer_deepnorm
    --encoder-layers 2 --decoder-layers 2 --encoder-embed-dim 16 --encoder-ffn-embed-dim 24
    --encoder-attention-heads 2 --decoder-attention-heads 2
    --criterion label_smoothed_cross_entropy --label-smoothing 0.1
    --optimizer adam --lr 1e-3 --lr-scheduler inverse_sqrt --warmup-updates 40
    --max-tokens 200 --max-update 4 --num-workers 0 --log-format json --log-interval 1 --cpu"""


def words(arguments):
    """Strings are split as by a shell, and paths are left whole."""
    return [w for a in arguments for w in (shlex.split(a) if isinstance(a, str) else [str(a)])]


def _call_entry_point(argv, folder, cwd, environment):
    for number, name, mode in ((0, "in", "rb"), (1, "out", "wb"), (2, "err", "wb")):
        with Path(folder, name).open(mode) as file:
            os.dup2(file.fileno(), number)
    sys.stdin, sys.argv = open(0, closefd=False), argv  # noqa: SIM115
    os.chdir(cwd or folder)
    os.environ.update(environment)
    # fairseq's commands set up logging when imported, unless the preloading already has.
    logging.root.handlers.clear()
    (script,) = entry_points(group="console_scripts", name=argv[0])
    try:
        status = script.load()()
    except Exception:
        traceback.print_exc()
        status = 1
    sys.exit(status)


def _checked(result, ok):
    assert (result.returncode == 0) == ok, f"{result.args}\n{result.stdout}\n{result.stderr}"
    return result


def run(*arguments, stdin=b"", cwd=None, ok=True, env=None):
    """An installed command, with the plugin already imported."""
    argv = words(arguments)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in").write_bytes(stdin.encode() if isinstance(stdin, str) else stdin)
        process = _server.Process(target=_call_entry_point, args=(argv, folder, cwd, env or {}))
        process.start()
        process.join()
        out, err = (Path(folder, name).read_bytes().decode() for name in ("out", "err"))
    return _checked(subprocess.CompletedProcess(argv, process.exitcode, out, err), ok)


def run_fresh(*arguments, cwd, ok=True, env=None):
    """Any program, from a cold start."""
    result = subprocess.run(
        words(arguments),
        cwd=cwd,
        env=os.environ | ENVIRONMENT | (env or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )
    return _checked(result, ok)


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


def load(path):
    import deepnet_fairseq  # noqa: F401 (allows fairseq's types)

    return torch.load(path, weights_only=True)


def assert_same_weights(one, other):
    torch.testing.assert_close(load(one)["model"], load(other)["model"], rtol=0, atol=0)
