"""Runs installed commands in forks of a process that has already imported fairseq.

That import takes longer than most commands in these tests. `python warm.py serve SOCKET` serves
until its input closes, and `python warm.py SOCKET COMMAND...` stands in for the command.
"""

import contextlib
import fcntl
import json
import os
import select
import signal
import socket
import sys


def serve(address):
    import gc
    import logging
    from importlib.metadata import entry_points

    import sacrebleu  # noqa: F401
    import sacremoses  # noqa: F401
    import torch._dynamo  # noqa: F401 (the first optimiser imports it)

    import deepnet_fairseq.cli.main  # noqa: F401
    import deepnet_fairseq.models  # noqa: F401

    scripts = entry_points(group="console_scripts")
    # fairseq's commands set up logging as they are imported, unless that has been done.
    logging.root.handlers.clear()
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(address, family=socket.AF_UNIX) as server:
        print("ready", flush=True)
        while server in select.select([server, sys.stdin], [], [])[0]:
            with server.accept()[0] as client:
                if os.fork() == 0:
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    client.sendall(bytes([become_command(client, scripts)]))
                    os._exit(0)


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


def become_command(client, scripts):
    descriptors = socket.recv_fds(client, 1, 4)[1]
    if not (request := client.makefile().readline()).endswith("\n"):
        os._exit(1)  # The client was killed as it asked.
    sys.argv, folder, environment, group = json.loads(request)
    share_fate(descriptors.pop(), group)
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    try:
        status = scripts[sys.argv[0].rpartition("/")[2]].load()()
    except SystemExit as stop:
        status = stop.code
    except Exception:
        sys.excepthook(*sys.exc_info())
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    return status or 0


def forward(address, argv):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        # The other end stays open for as long as this process lives.
        lifeline, _ = os.pipe()
        socket.send_fds(server, [b"-"], [0, 1, 2, lifeline])
        request = argv, os.getcwd(), dict(os.environ), os.getpgrp()  # noqa: PTH109
        server.sendall(json.dumps(request).encode() + b"\n")
        return (server.recv(1) or b"\xff")[0]


if __name__ == "__main__":
    sys.exit(serve(sys.argv[2]) if sys.argv[1] == "serve" else forward(sys.argv[1], sys.argv[2:]))
