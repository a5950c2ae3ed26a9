"""Answers the calls of a program's processes, with a thread for each of theirs."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
from functools import partial
from pathlib import Path

from nvsync.hosts.cuda import calls
from nvsync.hosts.cuda.call import Call
from nvsync.hosts.cuda.state import IDLE_SECONDS, CudaProcess, HostThread, Registry
from nvsync.hosts.cuda.wire import Hello, Wire
from nvsync.sessions import Run


class Server:
    """Leaving it runs what the processes have left queued."""

    def __init__(self, folder: Path, run: Run) -> None:
        self._run = run
        self._processes: dict[int, CudaProcess] = {}
        self._registries: dict[int, Registry] = {}  # a fork may outlive its parent
        self._serving: dict[socket.socket, threading.Thread] = {}
        self._listener = socket.socket(socket.AF_UNIX)
        descriptor = os.open(folder, os.O_PATH)  # a socket's path has room for only 108 bytes
        self._listener.bind(f"/proc/self/fd/{descriptor}/socket")
        os.close(descriptor)
        self._listener.listen(socket.SOMAXCONN)
        self._accepting = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self) -> None:
        self._accepting.start()

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._accepting.join()
        self._listener.close()
        for connection, thread in self._serving.copy().items():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join()

    def _accept(self) -> None:
        while True:
            try:
                connection, _ = self._listener.accept()
            except OSError:
                return
            with contextlib.suppress(ConnectionError):
                hello = Wire(connection).hello()
                if hello.is_lifeline:
                    self._admit(hello)
                if process := self._processes.get(hello.process):
                    thread = self._serving[connection] = threading.Thread(
                        target=self._serve, args=(connection, hello, process), daemon=True
                    )
                    thread.start()

    def _admit(self, hello: Hello) -> None:
        registry = self._registries.get(hello.parent, Registry()).copy()
        self._registries[hello.process] = registry
        self._processes[hello.process] = CudaProcess(self._run, hello.process >> 32, registry)

    def _serve(self, connection: socket.socket, hello: Hello, process: CudaProcess) -> None:
        wire, thread = Wire(connection), HostThread()
        wire.before_access = partial(process.guards.lift_within, wire)
        with connection, contextlib.suppress(ConnectionError):
            while not hello.is_lifeline:
                message = wire.next_call()
                with process.turn:
                    result = calls.answer(Call(process, thread, wire, message))
                    process.turn.notify_all()
                wire.give_result(result)
            while not wire.ends_within(IDLE_SECONDS):
                calls.unattended(process, process.run_for_poller)
        if hello.is_lifeline:
            calls.unattended(process, process.driver.finish)
            del self._processes[hello.process]
        del self._serving[connection]
