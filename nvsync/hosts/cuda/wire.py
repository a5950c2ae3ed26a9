"""One thread of the program, as seen through its socket. forwarder.c is the other end."""

from __future__ import annotations

import os
import select
import socket
import struct
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

_WORDS, _FRAMES = 12, 10
_HELLO, _REQUEST = struct.Struct("3Q"), struct.Struct("5Q")
_CALL = struct.Struct(f"64s{_WORDS + _FRAMES}Q")

_Request = IntEnum(
    "_Request", "RETURN READ WRITE LENGTH KEEP PRINT MAP EXPORT WHERE START JOIN PROTECT", start=0
)


class Hello(NamedTuple):
    process: int
    parent: int  # from which it was forked
    is_lifeline: int  # carries no calls, and closes when the process ends


class CallMessage(NamedTuple):
    name: str
    words: tuple[int, ...]
    frames: tuple[int, ...]  # return addresses, innermost first


class Wire:
    """Every method raises ConnectionError once the thread is gone."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self.before_access: Callable[[int, int], None] = lambda address, size: None

    def hello(self) -> Hello:
        return Hello(*_HELLO.unpack(self._receive(_HELLO.size)))

    def ends_within(self, seconds: float) -> bool:
        """For a lifeline, on which nothing else happens."""
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(seconds * 1000))

    def next_call(self) -> CallMessage:
        name, *words = _CALL.unpack(self._receive(_CALL.size))
        frames = tuple(filter(None, words[_WORDS:]))
        return CallMessage(name.rstrip(b"\0").decode(), tuple(words[:_WORDS]), frames)

    def give_result(self, result: int) -> None:
        self._ask(_Request.RETURN, result)

    def read(self, address: int, size: int) -> bytearray:
        self.before_access(address, size)
        self._ask(_Request.READ, address, size)
        return self._receive(size)

    def write(self, address: int, data: bytes | bytearray | memoryview) -> None:
        self.before_access(address, len(data))
        self._ask(_Request.WRITE, address, len(data))
        self._socket.sendall(data)

    def get(self, layout: str, address: int) -> tuple[Any, ...]:
        """The fields of a C struct, whose layout is written for `struct`."""
        return struct.unpack(layout, self.read(address, struct.calcsize(layout)))

    def put(self, layout: str, address: int, *values: object) -> None:
        self.write(address, struct.pack(layout, *values))

    def string(self, address: int) -> str:
        self._ask(_Request.LENGTH, address)
        return self.read(address, self._word()).decode(errors="replace")

    def keep(self, text: bytes) -> int:
        """The address of a C string that lasts as long as the process."""
        self._ask(_Request.KEEP, len(text))
        self._socket.sendall(text)
        return self._word()

    def print(self, text: bytes, *, is_error: bool = False) -> None:
        """Through the program's own buffers, so that it keeps its place among those lines."""
        self._ask(_Request.PRINT, len(text), is_error)
        self._socket.sendall(text)

    def map(self, descriptor: int, size: int) -> int:
        """Where the program has mapped the file, or 0."""
        self._ask(_Request.MAP, size)
        socket.send_fds(self._socket, [b"\0"], [descriptor])
        return self._word()

    def export(self, name: str) -> int:
        """The address of one of the stand-in's functions, or 0."""
        self._ask(_Request.EXPORT, len(name.encode()))
        self._socket.sendall(name.encode())
        return self._word()

    def where(self, code: int) -> tuple[str, int]:
        """The file that holds some code, and the code's address in it."""
        self._ask(_Request.WHERE, code)
        address = self._word()
        return os.fsdecode(bytes(self._receive(self._word()))), address

    def start(self, function: int, *arguments: int) -> int:
        """Calls a function of the program in a new thread, and returns that."""
        self._ask(_Request.START, function, *arguments)
        return self._word()

    def join(self, thread: int, seconds: int) -> bool:
        self._ask(_Request.JOIN, thread, seconds)
        return bool(self._word())

    def protect(self, pages: range, rights: int) -> None:
        self._ask(_Request.PROTECT, pages.start, len(pages), rights)

    def _ask(self, request: int, *operands: int) -> None:
        self._socket.sendall(_REQUEST.pack(request, *(*operands, 0, 0, 0, 0)[:4]))

    def _word(self) -> int:
        return int.from_bytes(self._receive(8), "little")

    def _receive(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            if not (done := self._socket.recv_into(rest)):
                raise ConnectionResetError
            rest = rest[done:]
        return data
