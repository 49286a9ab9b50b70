"""Runs installed commands in forks of a process that has already imported fairseq.

That import takes longer than most commands in these tests. `python warm.py serve SOCKET` serves
until its input closes, and `python warm.py SOCKET COMMAND...` stands in for the command.
"""

import json
import os
import socket
import sys


def serve(address):
    import gc
    import logging
    import select
    import signal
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


def become_command(client, scripts):
    for number, descriptor in enumerate(socket.recv_fds(client, 1, 3)[1]):
        os.dup2(descriptor, number)
    sys.argv, folder, environment = json.loads(client.makefile().readline())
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
        socket.send_fds(server, [b"-"], [0, 1, 2])
        request = argv, os.getcwd(), dict(os.environ)  # noqa: PTH109
        server.sendall(json.dumps(request).encode() + b"\n")
        return (server.recv(1) or b"\xff")[0]


if __name__ == "__main__":
    sys.exit(serve(sys.argv[2]) if sys.argv[1] == "serve" else forward(sys.argv[1], sys.argv[2:]))
