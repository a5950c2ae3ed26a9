"""What a kernel's `printf` and a failed `assert` write."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Iterator, Sequence

import numpy as np

from nvsync.simulator.addressing import interleave, locate_one
from nvsync.simulator.lanes import Array
from nvsync.simulator.memory import round_up
from nvsync.simulator.problems import Fault
from nvsync.simulator.specials import read as read_special
from nvsync.simulator.state import Strand

_CONVERSION = re.compile(
    rb"%([-+ #0]*)(\*|\d*)(\.\*|\.\d*|)(hh|h|ll|[ljztL]|)([%cdiouxXpeEfFgGaAs])"
)
_LONGEST = 4096  # of a string, and of a field
_libc = ctypes.CDLL(None)


def print_formatted(strand: Strand, arguments: Sequence[Array]) -> None:
    """`vprintf`, given each thread's format and the address of its packed values."""
    texts = [thread.formatted(*words) for thread, words in _threads(strand, arguments)]
    strand.cta.world.output.extend((text, False) for text in texts)


def failed_assertion(strand: Strand, arguments: Sequence[Array]) -> Fault:
    """`__assertfail`. Each thread writes the line that it would on a GPU."""
    lines, claims = [], []
    for thread, (claim, file, line, function, *_) in _threads(strand, arguments):
        claims.append(thread.string(claim))
        place = b"%s:%d: %s" % (thread.string(file), line, thread.string(function))
        who = b"block: [%d,%d,%d], thread: [%d,%d,%d]" % thread.position()
        lines.append(b"%s: %s Assertion `%s` failed.\n" % (place, who, claims[-1]))
    strand.cta.world.output.extend((line, True) for line in lines)
    message = f"the assertion `{claims[0].decode(errors='replace')}` fails"
    return Fault("trap", message, "if it checks the inputs, give ones that pass")


def _threads(strand: Strand, arguments: Sequence[Array]) -> Iterator[tuple[_Printer, list[int]]]:
    rows = range(len(strand.cta.cohort.roster.clusters))
    columns = [np.atleast_2d(each).tolist() for each in arguments]
    for row in rows:
        for at, lane in enumerate(strand.lanes.index.tolist()):
            yield _Printer(strand, row, lane), [each[row % len(each)][at] for each in columns]


class _Printer:
    def __init__(self, strand: Strand, row: int, lane: int) -> None:
        self._strand, self._row, self._lane = strand, row, lane

    def position(self) -> tuple[int, ...]:
        names = (f"%{vector}.{axis}" for vector in ("ctaid", "tid") for axis in "xyz")
        shape = len(self._strand.cta.cohort.roster.clusters), self._strand.lanes.width
        values = (np.broadcast_to(read_special(self._strand, name), shape) for name in names)
        return tuple(int(each[self._row, self._lane]) for each in values)

    def string(self, address: int) -> bytes:
        return self._read(address, 1, _LONGEST)[0].partition(b"\0")[0] if address else b"(null)"

    def formatted(self, template: int, address: int) -> bytes:
        """A value that the simulator does not know is printed as a question mark."""
        is_known = True

        def take(size: int) -> bytes:
            nonlocal address, is_known
            address = round_up(address, size) + size
            data, has_gaps = self._read(address - size, size, size)
            is_known &= not has_gaps
            return data

        def number(text: bytes) -> bytes:
            if text.endswith(b"*"):
                text = text[:-1] + b"%d" % int.from_bytes(take(4), "little", signed=True)
            return b"" if text.startswith(b".-") else re.sub(rb"\d{5,}", b"%d" % _LONGEST, text)

        def convert(found: re.Match[bytes]) -> bytes:
            nonlocal is_known
            flags, width, precision, length, kind = found.groups()
            if kind == b"%":
                return kind
            is_known, start = True, b"%" + flags + number(width) + number(precision)
            value: object
            if kind in b"eEfFgGaA":
                value, length = ctypes.c_double.from_buffer_copy(take(8)), b""
            elif kind in b"sp":
                pointer, length = int.from_bytes(take(8), "little"), b""
                value = (
                    self.string(pointer) if kind == b"s" and is_known else ctypes.c_void_p(pointer)
                )
            elif length.strip(b"h") and kind != b"c":
                value, length = ctypes.c_longlong.from_buffer_copy(take(8)), b"ll"
            else:
                value, length = ctypes.c_int.from_buffer_copy(take(4)), length * (kind != b"c")
            if not is_known:
                return b"?"
            text = ctypes.create_string_buffer(2 * _LONGEST)
            size = _libc.snprintf(text, ctypes.c_size_t(len(text)), start + length + kind, value)
            return text.raw[: min(size, len(text) - 1)]

        return _CONVERSION.sub(convert, self.string(template)) if template else b""

    def _read(self, address: int, least: int, most: int) -> tuple[bytes, bool]:
        """As many bytes as the buffer has, and whether any is unknown."""
        cta = self._strand.cta
        buffer, start = locate_one(cta, "", address, least, 1, 1 << self._lane)
        is_local = buffer is cta.local
        where = np.arange(start, min(start + most, cta.local_bytes if is_local else buffer.size))
        where = interleave(where, np.array([self._lane]), cta.width) if is_local else where
        data, reasons = buffer.read(where, self._row)
        return data.tobytes(), bool(np.count_nonzero(reasons))
