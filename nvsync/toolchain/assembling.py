"""From PTX to a cubin, by nvJitLink or by whole-program ptxas."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from nvsync.errors import ToolchainError
from nvsync.ptx.edits import align_dynamic_shared, as_one_program
from nvsync.ptx.text import find
from nvsync.target import OLDEST_CUBIN_SM, Target, ptx_version_text
from nvsync.toolchain import pool
from nvsync.toolchain.binary import LINKER_USAGE
from nvsync.toolchain.job import Job

INSTALL_PTXAS = "pip install 'nvidia-cuda-nvcc<14'"
SETMAXNREG = re.compile(r"setmaxnreg\.(?:inc|dec)")
_MESSAGE = re.compile(
    r"^[^\n:]*?(?:(\d+)\.ptx, line (\d+); )?(error|fatal|warning|info) *: *(.*?)\s*$", re.MULTILINE
)


class LogLine(NamedTuple):
    """One line of the assembler's log. `input` and `line` are 0 where it gives none."""

    input: int
    line: int
    severity: str
    text: str


class Attempt(NamedTuple):
    cubin: bytes | None
    log: str

    @property
    def errors(self) -> list[LogLine]:
        """An undefined variable is a mere warning to ptxas, which then makes one up."""
        found = self._messages(r"error|fatal|Unresolved extern")
        return [m for m in found if m.severity in ("error", "fatal") or "Unresolved" in m.text]

    @property
    def notes(self) -> list[LogLine]:
        found = self._messages(r"warning|\(C\d+\)|Advisory")
        return [m for m in found if m.severity == "warning" or re.match(r"\(C\d|Advisory", m.text)]

    def _messages(self, quick_test: str) -> list[LogLine]:
        found = _MESSAGE.findall(self.log) if re.search(quick_test, self.log) else ()
        return [LogLine(int(index or 0), int(line or 0), *rest) for index, line, *rest in found]


def _arch(target: Target) -> str:
    """PTX for a target too old for a cubin is still judged, as the oldest one that has them."""
    return str(max(target, Target(OLDEST_CUBIN_SM)))


def expect(target: Target, version: int) -> None:
    """Lets nvJitLink get ready for PTX from LLVM, while it has nothing else to do."""
    header = f".version {ptx_version_text(version)}\n.target {target}\n.address_size 64\n"
    pool.post("nvidia.expect", header.encode(), _arch(target))


def attempt(texts: Sequence[str], target: Target, job: Job) -> Attempt:
    # ptxas refuses what is not ASCII, even in a comment.
    inputs = [text.encode("ascii", "replace") for text in texts]
    if job.whole_program or any(find(text, SETMAXNREG) for text in texts):
        result = pool.call("nvidia.assemble_whole", as_one_program(inputs), _arch(target))[0]
        if not result and job.whole_program:
            raise ToolchainError("a whole-program compile needs ptxas", cure=INSTALL_PTXAS)
        if result and (job.whole_program or len(texts) == 1 or not Attempt(*result).errors):
            return Attempt(*result)
    linked = _link(inputs, target)
    sizes = {name.encode(): int(size) for name, _, size in LINKER_USAGE.findall(linked.log)}
    padded = [align_dynamic_shared(text, sizes) for text in inputs]
    return linked if padded == inputs else _link(padded, target)


def _link(inputs: list[bytes], target: Target) -> Attempt:
    try:
        (cubin, log), printed = pool.call("nvidia.link", inputs, _arch(target))
    except pool.Crash as crash:
        return Attempt(None, f"{crash.output}\nfatal : nvJitLink crashed ({crash})\n")
    # The linker's own errors go to stderr, and it returns a cubin all the same.
    return Attempt(cubin, log + printed.replace("@E@", ""))


def version_asked_for(errors: Sequence[LogLine]) -> int | None:
    """The PTX ISA that the errors in the first input ask for."""
    text = "\n".join(error.text for error in errors if error.line and error.input == 0)
    found = re.findall(r"requires PTX ISA (?:\.version )?(\d+)\.(\d)", text)
    return max((int(major + minor) for major, minor in found), default=None)
