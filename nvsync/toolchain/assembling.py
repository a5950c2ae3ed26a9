"""From PTX to a cubin, by nvJitLink or by whole-program ptxas."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from nvsync.errors import ToolchainError
from nvsync.ptx.text import find
from nvsync.target import OLDEST_CUBIN_SM, Target, ptx_version_text
from nvsync.toolchain import pool
from nvsync.toolchain.binary import LINKER_USAGE
from nvsync.toolchain.job import Job

INSTALL_PTXAS = "pip install 'nvidia-cuda-nvcc<14'"
SETMAXNREG = re.compile(r"setmaxnreg\.(?:inc|dec)")
_FUNCTION = re.compile(rb"(\.extern|\.visible|\.weak)(\s++\.func\s*+(?:\([^)]*+\)\s*+)?([\w$]++))")
_DYNAMIC = re.compile(rb"\.extern\s++\.shared\s++\.align\s++(\d{1,9})\s++\.\w++\s++([\w$]++)")
_KERNEL = re.compile(rb"(\.entry\s++([\w$]++)[^{;]*+\{)((?:[^.]++|\.(?!entry\b))*+)")
_MESSAGE = re.compile(
    r"^[^\n:]*?(?:(\d+)\.ptx, line (\d+); )?(error|fatal|warning|info) *: *(.*?)\s*$", re.MULTILINE
)


class Message(NamedTuple):
    """One line of the assembler's log. `input` and `line` are 0 where it gives none."""

    input: int
    line: int
    severity: str
    text: str


class Attempt(NamedTuple):
    cubin: bytes | None
    log: str

    @property
    def errors(self) -> list[Message]:
        """An undefined variable is a mere warning to ptxas, which then makes one up."""
        found = self._messages(r"error|fatal|Unresolved extern")
        return [m for m in found if m.severity in ("error", "fatal") or "Unresolved" in m.text]

    @property
    def notes(self) -> list[Message]:
        found = self._messages(r"warning|\(C\d+\)|Advisory")
        return [m for m in found if m.severity == "warning" or re.match(r"\(C\d|Advisory", m.text)]

    def _messages(self, quick_test: str) -> list[Message]:
        found = _MESSAGE.findall(self.log) if re.search(quick_test, self.log) else ()
        return [Message(int(index or 0), int(line or 0), *rest) for index, line, *rest in found]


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
        result = pool.call("nvidia.assemble_whole", _as_one_program(inputs), _arch(target))[0]
        if not result and job.whole_program:
            raise ToolchainError("a whole-program compile needs ptxas", cure=INSTALL_PTXAS)
        if result and (job.whole_program or len(texts) == 1 or not Attempt(*result).errors):
            return Attempt(*result)
    linked = _link(inputs, target)
    padded = [_align_dynamic_shared(text, linked.log) for text in inputs]
    return linked if padded == inputs else _link(padded, target)


def _align_dynamic_shared(text: bytes, log: str) -> bytes:
    """nvJitLink 13.0 ignores an alignment above 16, so we pad the static memory that precedes."""
    wanted = {name: int(align) for align, name in _DYNAMIC.findall(text) if int(align) > 16}
    if not wanted:
        return text
    sizes = {name.encode(): int(size) for name, _, size in LINKER_USAGE.findall(log)}

    def pad(kernel: re.Match[bytes]) -> bytes:
        header, name, body = kernel.groups()
        words = set(re.findall(rb"[\w$]+", body))
        used = (align for array, align in wanted.items() if array in words or b"call" in words)
        missing = -sizes.get(name, 0) % max(used, default=1)
        return header + (b".shared .b8 nvsync_padding[%d];" % missing if missing else b"") + body

    return _KERNEL.sub(pad, text)


def _link(inputs: list[bytes], target: Target) -> Attempt:
    try:
        (cubin, log), printed = pool.call("nvidia.link", inputs, _arch(target))
    except pool.Crash as crash:
        return Attempt(None, f"{crash.output}\nfatal : nvJitLink crashed ({crash})\n")
    # The linker's own errors go to stderr, and it returns a cubin all the same.
    return Attempt(cubin, log + printed.replace("@E@", ""))


def _as_one_program(texts: list[bytes]) -> list[bytes]:
    """ptxas reads its inputs as one file, where a function that comes later is not `.extern`."""
    linkages = {m[3]: m[1] for text in texts[1:] for m in _FUNCTION.finditer(text)}

    def declare(match: re.Match[bytes]) -> bytes:
        return linkages.get(match[3], match[1]) + match[2] if match[1] == b".extern" else match[0]

    return [_FUNCTION.sub(declare, texts[0]), *texts[1:]]


def version_asked_for(errors: Sequence[Message]) -> int | None:
    """The PTX ISA that the errors in the first input ask for."""
    text = "\n".join(error.text for error in errors if error.line and error.input == 0)
    found = re.findall(r"requires PTX ISA (?:\.version )?(\d+)\.(\d)", text)
    return max((int(major + minor) for major, minor in found), default=None)
