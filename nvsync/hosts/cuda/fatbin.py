"""The PTX in the containers that nvcc puts into a program."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nvsync.errors import InputError
from nvsync.target import Target

# Magic, the size of this header, and that of the entries after it.
HEADER = struct.Struct("<I2xHQ")
# Kind, the sizes of the header, of the padded payload and of the packed one; architecture; flags;
# the unpacked size.
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_MAGIC, _PTX = 0xBA55ED50, 1
_LZ4, _ZSTD, _ONE_CHIP, _ONE_FAMILY = 1 << 13, 1 << 15, 1 << 20, 1 << 21
_MOST_PTX_BYTES = 1 << 30


@dataclass(frozen=True)
class FatbinEntry:
    """One translation unit, compiled for one target."""

    target: Target
    is_ptx: bool
    payload: memoryview
    flags: int
    size: int  # once unpacked

    def text(self) -> str:
        import cramjam  # only a launch needs it

        data: bytes | memoryview = self.payload
        if self.size > _MOST_PTX_BYTES:
            raise _damaged()
        try:
            if self.flags & _ZSTD:
                data = bytes(cramjam.zstd.decompress(bytes(data)))
            elif self.flags & _LZ4:
                data = bytes(cramjam.lz4.decompress_block(bytes(data), output_len=self.size))
        except cramjam.DecompressionError:
            raise _damaged() from None
        return bytes(data).rstrip(b"\0").decode(errors="replace")


def entries(containers: bytes | bytearray) -> Iterator[FatbinEntry]:
    """Of one container, or of all that a section holds."""
    view, magic = memoryview(containers), _MAGIC.to_bytes(4, "little")
    end = 0
    try:
        while (start := containers.find(magic, end)) >= 0:
            _, header, size = HEADER.unpack_from(view, start)
            at, end = start + header, start + max(header + size, HEADER.size)
            while at < end:
                kind, header, padded, packed, sm, flags, size = _ENTRY.unpack_from(view, at)
                if header < _ENTRY.size or at + header + padded > len(view):
                    raise _damaged()
                suffix = "a" if flags & _ONE_CHIP else "f" if flags & _ONE_FAMILY else ""
                payload = view[at + header :][: packed or padded]
                yield FatbinEntry(Target(sm, suffix), kind == _PTX, payload, flags, size)
                at += header + padded
    except struct.error:
        raise _damaged() from None


def best_ptx(found: Sequence[FatbinEntry], gpu: Target) -> FatbinEntry:
    """The newest PTX that runs on `gpu`, which has its chip's own features whatever its suffix."""
    offered = [entry for entry in found if entry.is_ptx]
    chip = Target(gpu.sm, "a" if gpu.sm >= 90 else "")
    if usable := [entry for entry in offered if entry.target.runs_on(chip)]:
        return max(usable, key=lambda e: (e.target.sm, ("", "f", "a").index(e.target.suffix)))
    if offered:
        targets = sorted({entry.target for entry in offered})
        raise InputError(
            f"its PTX is for {', '.join(map(str, targets))}, which {gpu} cannot run",
            cure=f"give --arch {targets[0]}",
        )
    virtual = str(max((entry.target for entry in found), default=gpu)).replace("sm", "compute")
    raise InputError(
        "its kernels have no PTX",
        cure=f"add `-gencode arch={virtual},code={virtual}` to nvcc's flags",
    )


def _damaged() -> InputError:
    return InputError("its device code is damaged", cure="build it again")
