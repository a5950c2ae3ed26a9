"""Tells whether the code between two builder calls may store beyond its CTA's shared memory."""

from __future__ import annotations

import re

from llvmlite import ir

from nvsync.llvmlite_internals import is_at_end
from nvsync.ops.operands import origin_space
from nvsync.ops.settings import function_state
from nvsync.ptx.asm import read_asm
from nvsync.upgrader.quoting import unquote

_STORING_OPCODES = {"st", "atom", "red", "multimem", "sust", "sured", "tensormap", "call"}
_STORING_QUALIFIERS = {"store", "reduce", "bulk_group"}
_STORING_INTRINSIC = re.compile(
    r"llvm\.mem|atomic|reduce|store|scatter|nvvm\.(?:st|red|sust)\.|\.s2g\.|cta\.to\.global"
)


class _StoreWatch:
    def __init__(self, b: ir.IRBuilder) -> None:
        self.block = b.block
        self.lengths = {block: len(block.instructions) for block in b.function.blocks}


class _StoreWatches(dict[str, _StoreWatch]):
    """Those of one function, by key."""


def start(b: ir.IRBuilder, key: ir.Value) -> None:
    """Marks the place from which `may_have_stored` looks."""
    watches = function_state(b, _StoreWatches)
    watches.pop(str(key), None)
    if is_at_end(b):
        watches[str(key)] = _StoreWatch(b)


def may_have_stored(b: ir.IRBuilder, key: ir.Value, *, is_with_body: bool) -> bool:
    """Ends the watch. `is_with_body` says that it has watched the whole body of a `with`.

    Otherwise only a watch within one basic block can say no: code that is yet to be built may
    store, and then branch to a block in between.
    """
    watch = function_state(b, _StoreWatches).pop(str(key), None)
    if watch is None or not is_at_end(b) or not (is_with_body or b.block is watch.block):
        return True
    added = (block.instructions[watch.lengths.get(block, 0) :] for block in b.function.blocks)
    return any(_may_store(each) for instructions in added for each in instructions)


def _may_store(instruction: ir.Instruction) -> bool:
    if isinstance(instruction, ir.StoreInstr):
        return origin_space(instruction.operands[1]) not in ("local", "shared")
    if not isinstance(instruction, ir.CallInstr):
        return isinstance(instruction, ir.StoreAtomicInstr | ir.AtomicRMW | ir.CmpXchg)
    if isinstance(instruction.callee, ir.InlineAsm):
        asm = read_asm(unquote(f'"{instruction.callee.asm}"'))
        return not asm.complete or any(
            each.opcode in _STORING_OPCODES or _STORING_QUALIFIERS.intersection(each.qualifiers)
            for each in asm.instructions
        )
    name = getattr(instruction.callee, "name", "")
    return not name.startswith("llvm.") or bool(_STORING_INTRINSIC.search(name))
