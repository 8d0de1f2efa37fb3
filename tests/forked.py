"""Starts the command line in a fork of a process that has done the imports, which spares over a second.

Forks share a hash seed and hide the order of imports, so some tests start the command afresh.
"""

import atexit
import gc
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

IMPORTED = (
    "httpx",
    "kafka",
    "stream_anomaly.config_file",
    "stream_anomaly.console.server",
    "stream_anomaly.runners.live.service",
    "tests.compiling",
)


def afresh(words, cwd, env, stdin):
    command = [sys.executable, "-m", "stream_anomaly", *words]
    return subprocess.Popen(command, cwd=cwd, env=env, stdin=stdin, stderr=subprocess.PIPE)


class Forked:
    """What the tests use of the `Popen` that `afresh` returns."""

    def __init__(self, words, cwd, env, stdin):
        (self._watcher, theirs), (reading, writing) = Pipe(), os.pipe()
        socket.send_fds(_server(), [b"."], [theirs.fileno(), stdin or 0, 1, writing])
        theirs.close()
        os.close(writing)
        self._watcher.send((words, cwd, env))
        self.pid, self.returncode, self.stderr = self._watcher.recv(), None, os.fdopen(reading, "rb")

    def poll(self, seconds=0):
        if self.returncode is None and self._watcher.poll(seconds):
            self.returncode = self._watcher.recv()
        return self.returncode

    def wait(self, timeout=None):
        assert self.poll(timeout) is not None, "the process did not end"
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@cache
def _server():
    ours, theirs = socket.socketpair()
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-m", __name__], cwd=Path(__file__).parents[1], stdin=theirs
        )
    atexit.register(lambda: (ours.close(), server.wait()))
    return ours


def _serve():
    """Returns only in a watcher: a child that starts one command, and tells its id and then its status."""
    requests = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, lambda *_: os.waitpid(-1, os.WNOHANG))
    while files := socket.recv_fds(requests, 1, 4)[1]:
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return Connection(files[0]), files[1:]
        for file in files:
            os.close(file)
    os._exit(0)


def _main():
    from numba.core.registry import cpu_target

    from stream_anomaly.cli import console

    for name in IMPORTED:
        import_module(name)
    cpu_target.target_context.refresh()  # as Numba does before its first kernel
    gc.freeze()

    test, streams = _serve()
    sys.argv[1:], folder, variables = test.recv()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    if pid := os.fork():
        test.send(pid)
        test.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    console()


if __name__ == "__main__":
    _main()
