"""Runs installed commands in forks of a process that has already imported fairseq.

That import takes longer than most commands in these tests. `python warm.py serve SOCKET` serves
until its input closes, and so does `serve-stock`, which does not import the plugin.
`python warm.py SOCKET COMMAND...` stands in for the command. `warm-python` runs a script, or the
code after -c, and it also starts the processes that a command spawns.
"""

import contextlib
import fcntl
import json
import os
import select
import signal
import socket
import sys
from importlib import import_module

# Slow imports that few commands need. The server makes each when a command first has the word.
EXTRAS = {
    "--packed": ["torch._dynamo"],
    "--checkpoint-activations": ["torch._dynamo"],
    "torchrun": ["torch.distributed.run"],
    "ctranslate2": ["ctranslate2"],
    "huggingface": ["transformers.modeling_utils", "transformers.models.auto.tokenization_auto"],
    **{word: ["matplotlib.figure"] for word in ("compare", "probe", "report")},
}


def preload_plugin(folder):
    """What nearly every command would otherwise do for itself."""
    import functools
    import pkgutil

    import deepnet_fairseq.cli

    for module in pkgutil.iter_modules(deepnet_fairseq.cli.__path__):
        import_module(f"deepnet_fairseq.cli.{module.name}")
    for name in ("fairseq.model_parallel.megatron_trainer", "sacremoses", "sentencepiece"):
        import_module(name)

    from fairseq import options
    from fairseq.dataclass import utils
    from hydra.core.override_parser.overrides_parser import OverridesParser

    # Each command has hydra parse 300 settings, nearly all of them the same defaults.
    OverridesParser.parse_rule = staticmethod(functools.cache(OverridesParser.create().parse_rule))
    flags = [
        "-",
        "--arch",
        "transformer_deepnorm",
        "--optimizer",
        "adam",
        "--lr-scheduler",
        "inverse_sqrt",
    ]
    utils.compose = import_module("composing").remembering(folder)
    parser = options.get_training_parser()
    utils.convert_namespace_to_omegaconf(options.parse_args_and_arch(parser, flags))


def serve(address, has_plugin):
    import gc
    import logging
    import multiprocessing
    from importlib.metadata import entry_points
    from pathlib import Path

    gc.disable()
    import_module("fairseq")
    if has_plugin:
        preload_plugin(Path(address).parent)
    multiprocessing.set_executable(f"{address.rpartition('/')[0]}/warm-python")
    scripts = entry_points(group="console_scripts")
    # fairseq's commands set up logging as they are imported, unless that has been done.
    logging.root.handlers.clear()
    with socket.create_server(address, family=socket.AF_UNIX) as server:
        print("ready", flush=True)
        while server in select.select([server, sys.stdin], [], [])[0]:
            client = server.accept()[0]
            descriptors = socket.recv_fds(client, 1, 200)[1]
            # A client that was killed as it asked leaves the line open.
            if (request := client.makefile().readline()).endswith("\n"):
                argv, *surroundings = json.loads(request)
                for word in [argv[0].rpartition("/")[2], *argv[1:]]:
                    for name in EXTRAS.get(word, []):
                        import_module(name)
                gc.freeze()
                if os.fork() == 0:
                    gc.enable()
                    server.close()
                    reply = out_of_the_way(client.detach())
                    settle_in(descriptors, *surroundings)
                    with contextlib.suppress(OSError):
                        os.write(reply, bytes([run_command(argv, scripts)]))
                    os._exit(0)
            for descriptor in [*descriptors, client.detach()]:
                os.close(descriptor)
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass


def share_fate(lifeline, group):
    """Die with the client, and be in its job, so that a kill of that reaches our children too."""
    # The kernel sends the signal as the pipe closes. A thread would first wait for the GIL.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    # A group in another session, such as a torchrun worker's, can't be joined.
    with contextlib.suppress(PermissionError):
        os.setpgid(0, group)
    if select.select([lifeline], [], [], 0)[0]:
        os._exit(1)


def out_of_the_way(descriptor):
    """Moves it above any number that the command expects a descriptor under."""
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 600)
    os.close(descriptor)
    return moved


def settle_in(descriptors, numbers, folder, environment, group):
    *descriptors, lifeline = map(out_of_the_way, descriptors)
    share_fate(lifeline, group)
    for descriptor, number in zip(descriptors, numbers, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)


def run_python(argv):
    """As `python -c CODE ...` or `python SCRIPT ...`."""
    import runpy

    if "-c" in argv:
        code, *rest = argv[argv.index("-c") + 1 :]
        sys.argv = ["-c", *rest]
        exec(code, {"__name__": "__main__"})
    else:
        sys.argv = argv
        runpy.run_path(os.path.realpath(argv[0]), run_name="__main__")


def run_command(argv, scripts):
    sys.argv, name = argv, argv[0].rpartition("/")[2]
    try:
        status = run_python(argv[1:]) if name == "warm-python" else scripts[name].load()()
    except SystemExit as stop:
        status = stop.code
    except Exception:
        sys.excepthook(*sys.exc_info())
        status = 1
    for stream in (sys.stdout, sys.stderr):
        if not stream.closed:
            stream.flush()
    return status or 0


def forward(address, argv):
    numbers = [0, 1, 2]
    if argv[0].endswith("warm-python"):
        # A spawned process is told the numbers of the pipes that it inherits.
        numbers = [n for n in range(600) if os.access(f"/proc/self/fd/{n}", os.F_OK)]
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        # The other end stays open for as long as this process lives.
        lifeline, _ = os.pipe()
        socket.send_fds(server, [b"-"], [*numbers, lifeline])
        request = argv, numbers, os.getcwd(), dict(os.environ), os.getpgrp()  # noqa: PTH109
        server.sendall(json.dumps(request).encode() + b"\n")
        return (server.recv(1) or b"\xff")[0]


if __name__ == "__main__":
    if sys.argv[1] in ("serve", "serve-stock"):
        serve(sys.argv[2], has_plugin=sys.argv[1] == "serve")
    else:
        sys.exit(forward(sys.argv[1], sys.argv[2:]))
