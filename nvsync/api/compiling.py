"""From IR or PTX to a cubin."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass
from typing import Any

from nvsync.errors import CompileError, NvsyncWarning
from nvsync.source import read_source
from nvsync.target import Target
from nvsync.toolchain import pool
from nvsync.toolchain.bitcode import bitcode_to_text


@dataclass(frozen=True)
class KernelInfo:
    name: str
    registers: int
    shared_bytes: int


@dataclass(frozen=True)
class Binary:
    arch: str
    ir: str
    ptx: str
    cubin: bytes
    log: str
    warnings: tuple[NvsyncWarning, ...]
    kernels: dict[str, KernelInfo]


def compile(
    source: Any, arch: Any = None, *, opt_level: int = 3, assemble: bool = True, lines: bool = False
) -> Binary:
    sources = [read_source(s) for s in (source if isinstance(source, list | tuple) else [source])]
    named = [(s.name, bitcode_to_text(s) if s.is_bitcode else s.text) for s in sources]
    ptxs = [text for _, text in named if re.search(r"(?m)^\s*\.version", text)]
    named = [(name, text) for name, text in named if text not in ptxs]
    try:
        from nvsync.passes.prepare import prepare, stored_target
    except ImportError:
        prepare = None
    target = Target.parse(arch or (prepare and stored_target([t for _, t in named])) or "sm_90")
    texts, version, notes, ir = [t for _, t in named], max(86, target.oldest_ptx), (), ""
    try:
        if named:
            if prepare:
                prepared = prepare(named, target, ir_lines=lines)
                texts, version, notes = prepared.texts, prepared.ptx, prepared.warnings
            ir, ptx = pool.call("llvm.generate", texts, str(target), min(version, 90), opt_level)[0]
            ptxs.insert(0, ptx.replace(".version 9.0", ".version 9.1") if version > 90 else ptx)
        cubin, log = b"", ""
        if assemble:
            cubin, log = pool.call("nvidia.link", ptxs, str(max(target, Target(75))))[0]
    except pool.Crash as crash:
        raise CompileError(f"{crash}: {crash.output}") from None
    except RuntimeError as error:
        raise CompileError(str(error)) from None
    if cubin is None:
        raise CompileError(log)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    found = re.findall(r"for '(.*)':\n.*used (\d+) registers.* (\d+) bytes smem", log)
    kernels = {name: KernelInfo(name, int(r), int(s)) for name, r, s in found}
    return Binary(str(target), ir, ptxs[0], cubin, log, notes, kernels)
