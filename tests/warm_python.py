"""A `python` that starts at once, by forking from a server which has imported torch already.

As a script this is the client, and takes `-m MODULE ...`, `-c CODE` or `FILE ...`. The forked
process gets the client's streams, folder and environment, and is killed when the client is.
"""

import json
import os
import socket
import sys


def _run(connection):
    import runpy
    import threading
    import traceback

    message, streams, *_ = socket.recv_fds(connection, 1 << 20, 3)
    arguments, folder, variables = json.loads(message)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdout = open(1, "w")  # noqa: SIM115 (the old one remembers what kind of file it had)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.path.insert(0, folder)

    def die_with_the_client():
        connection.recv(1)
        os.kill(os.getpid(), 9)

    threading.Thread(target=die_with_the_client, daemon=True).start()
    status = 0
    try:
        if arguments[0] == "-m":
            sys.argv = arguments[1:]
            runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        elif arguments[0] == "-c":
            sys.modules["__main__"] = main = type(sys)("__main__")
            exec(arguments[1], vars(main))
        else:
            sys.argv = arguments
            runpy.run_path(arguments[0], run_name="__main__")
    except SystemExit as ending:
        status = ending.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    connection.send(bytes([status]))


def serve(address):
    import signal

    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(address)
    listener.listen()
    print("listening", file=sys.stderr, flush=True)
    import torchaudio  # noqa: F401

    import ascgpu.training  # noqa: F401

    while True:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        with listener.accept()[0] as connection:
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                try:
                    _run(connection)
                finally:
                    os._exit(0)


if __name__ == "__main__":
    client = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    client.connect(sys.argv[1])
    request = [sys.argv[2:], os.getcwd(), dict(os.environ)]  # noqa: PTH109
    socket.send_fds(client, [json.dumps(request).encode()], [0, 1, 2])
    sys.exit((client.recv(1) or b"\x01")[0])
