"""What passes between the caller and the workers, which import nothing else of each other."""

from __future__ import annotations

from typing import Literal, NamedTuple

# The PTX ISA versions that LLVM 22 can be asked for. It ignores any other without a word.
LLVM_VERSIONS = (*range(60, 66), *range(70, 79), *range(80, 89), 90)
MOST_EXPECTED_BYTES = 50_000  # of a module that LLVM begins on before it has been checked


class LlvmRequest(NamedTuple):
    """Modules for LLVM to link, optimise and turn into PTX."""

    texts: tuple[str, ...]
    libdevice: bytes | None
    arch: str
    version: int
    opt_level: int | None
    may_be_plain: bool
    hidden: frozenset[str]  # the functions that become internal once all are linked


class LlvmOutput(NamedTuple):
    ir: str
    ptx: str
    timings: dict[str, float]


class Rejected(Exception):
    """LLVM refused a module. The index after the last module stands for libdevice."""

    def __init__(self, stage: Literal["parse", "link"], index: int, text: str) -> None:
        super().__init__(stage, index, text)
        self.stage, self.index, self.text = stage, index, text


class Assembled(NamedTuple):
    """The cubin is None after a failure. The log calls the inputs 0.ptx, 1.ptx and so on."""

    cubin: bytes | None
    log: str
