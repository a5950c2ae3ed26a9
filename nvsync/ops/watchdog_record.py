"""The watchdog's record, which a kernel writes and a host reads. See docs/protocols/watchdog.md."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from nvsync.errors import InputError, LaunchError, Location

__all__ = ["Expiry", "WatchdogError", "decode"]

SYMBOL = "nvsync_watchdog"  # a weak u64 global: the record's device address, or 0
MAGIC, VERSION = b"NVSW", 1
HEADER = struct.Struct("<4sII52x")  # magic, version, entries claimed
CLAIMED_OFFSET = 8
ENTRIES, ENTRY_BYTES = 15, 1024
RECORD_BYTES = HEADER.size + ENTRIES * ENTRY_BYTES

# A deadlock has several waiters, and the first to expire is often a victim. Those who report give
# the others time to report too; the rest outwait the reporters, and the host outwaits them all.
REPORTER_LINGERS_NS, BYSTANDER_LINGERS_NS = 20_000_000, 250_000_000

# An entry is what the thread knew, then a copy of the wait's description: what the builder knew.
VALUES = ("expected", "seen", "index")
THREAD = struct.Struct("<I3I3I4x3q8x")  # complete, ctaid, tid, VALUES
VALUES_OFFSET = 32
WAIT = struct.Struct("<IIII")  # claimed, a bit for each of VALUES given, line, milliseconds
_TEXT_BYTES = (320, 120, 120, 380)  # function, name, awaited, file; a NUL follows each


@dataclass(frozen=True)
class Expiry:
    """The first thread that ran out of time at one wait."""

    kernel: str  # or the device function that holds the wait
    cta: tuple[int, int, int]
    thread: tuple[int, int, int]
    name: str
    index: int | None  # where `name` is an array of barriers or flags
    awaited: str
    expected: int | None
    seen: int | None
    timeout: float
    location: Location

    def __str__(self) -> str:
        index = "" if self.index is None else f"[{self.index}]"
        expected = "" if self.expected is None else f" {self.expected}"
        seen = "" if self.seen is None else f", and last saw {self.seen}"
        return (
            f"thread {self.thread} of CTA {self.cta} waited {self.timeout:g} s"
            f" on {self.name}{index} for {self.awaited}{expected}{seen}"
        )


class WatchdogError(LaunchError):
    """A wait outlasted the watchdog. `expiries` has each wait that did, the earliest first."""

    expiries: tuple[Expiry, ...] = ()


def expired(expiries: tuple[Expiry, ...]) -> WatchdogError:
    first, *others = expiries
    lines = [f"the watchdog ended the kernel: {first}"]
    lines += [f"  also {other.location}: in {other.kernel}: {other}" for other in others]
    lines.append("  The trap has spoiled the CUDA context: restart the process to use the GPU.")
    error = WatchdogError(
        "\n".join(lines),
        location=first.location,
        cure="run nvsync.check on the kernel to learn who never arrives,"
        " or raise the timeout if the wait is only slow",
    )
    error.expiries = expiries
    return error


def describe_wait(
    location: Location, name: str, awaited: str, timeout: float, given: list[str]
) -> bytes:
    """A wait's description, in whole words. A text that is too long loses its start."""
    texts = (location.function or "", name, awaited, location.file)
    bits = sum(1 << VALUES.index(value) for value in given)
    packed = WAIT.pack(0, bits, location.line or 0, round(timeout * 1000)) + b"".join(
        text.replace("\0", "?").encode("utf-8", "replace")[-limit:] + b"\0"
        for text, limit in zip(texts, _TEXT_BYTES, strict=True)
    )
    return packed + bytes(-len(packed) % 4)


def decode(data: bytes) -> tuple[Expiry, ...]:
    """The waits that expired, from `bytes(record)`. It needs no GPU and no module."""
    if len(data) < HEADER.size or data[: len(MAGIC)] != MAGIC:
        raise InputError("this is not a watchdog record", cure="pass what bytes(record) gave")
    _, version, _ = HEADER.unpack_from(data)
    if version != VERSION:
        raise InputError(f"the watchdog record has version {version}", cure="upgrade nvsync")
    if len(data) < RECORD_BYTES:
        raise InputError(f"the watchdog record is cut short: {len(data)} of {RECORD_BYTES} bytes")
    starts = range(HEADER.size, RECORD_BYTES, ENTRY_BYTES)
    return tuple(_entry(bytes(data[at : at + ENTRY_BYTES])) for at in starts if data[at])


def _entry(entry: bytes) -> Expiry:
    _, *numbers = THREAD.unpack_from(entry)
    _, bits, line, milliseconds = WAIT.unpack_from(entry, THREAD.size)
    texts = entry[THREAD.size + WAIT.size :].decode("utf-8", "replace").split("\0")
    if len(texts) <= len(_TEXT_BYTES):
        raise InputError("the watchdog record is damaged: a wait's description has no end")
    function, name, awaited, file = texts[: len(_TEXT_BYTES)]
    values = {key: numbers[6 + i] if bits >> i & 1 else None for i, key in enumerate(VALUES)}
    return Expiry(
        kernel=function,
        cta=tuple(numbers[0:3]),
        thread=tuple(numbers[3:6]),
        name=name,
        awaited=awaited,
        timeout=milliseconds / 1000,
        location=Location(file, line, function=function),
        **values,
    )
