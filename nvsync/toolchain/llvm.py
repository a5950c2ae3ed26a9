"""LLVM, from IR to PTX. Runs only in a worker."""

from __future__ import annotations

from functools import cache
from typing import Any

import llvmlite.binding as llvm

from nvsync.target import TRIPLE

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()


@cache
def _machine(arch: str, ptx: int, level: int) -> Any:
    return llvm.Target.from_triple(TRIPLE).create_target_machine(arch, f"+ptx{ptx}", opt=level)


def disassemble(bitcode: bytes) -> str:
    with llvm.create_context() as context, llvm.parse_bitcode(bitcode, context) as module:
        return str(module)


def generate(texts: list[str], arch: str, ptx: int, level: int) -> tuple[str, str]:
    machine = _machine(arch, ptx, level)
    with llvm.create_context() as context, llvm.parse_assembly(texts[0], context) as module:
        for text in texts[1:]:
            module.link_in(llvm.parse_assembly(text, context))
        module.triple = TRIPLE
        module.verify()
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(level))
        builder.getModulePassManager().run(module, builder)
        return str(module), machine.emit_assembly(module)
