"""Fences across a cluster that cover only shared memory.

An ordinary one waits until the thread's global stores have reached the L2 cache, which takes about
as long as a stage of a matrix product. These wait for nothing outside the SM.
"""

from __future__ import annotations

import re

from llvmlite import ir

from nvsync.llvmlite_internals import is_at_end
from nvsync.ops.inline_asm import asm
from nvsync.ops.operands import origin_space
from nvsync.ops.settings import settings_of

_STORES = re.compile(r"(?<![\w.])(?:st|atom|red|multimem|call)\b|nvvm\.atomic|llvm\.mem|reduce")
_Lengths = dict[ir.Block, int]


def release_own_shared(b: ir.IRBuilder) -> None:
    """Releases the thread's accesses to its own CTA's shared memory, before a relaxed arrival."""
    asm(b, "fence.release.sync_restrict::shared::cta.cluster;")


def acquire_shared_for_copies(b: ir.IRBuilder) -> None:
    """After a wait: orders what it acquired of the cluster's shared memory before bulk copies."""
    asm(b, "fence.proxy.async::generic.acquire.sync_restrict::shared::cluster.cluster;")


def watch_stores(b: ir.IRBuilder, key: ir.Value) -> None:
    """Marks the place from which `may_have_stored` looks."""
    marks = _marks(b)
    marks.pop(str(key), None)
    if is_at_end(b):
        marks[str(key)] = {block: len(block.instructions) for block in b.function.blocks}


def may_have_stored(b: ir.IRBuilder, key: ir.Value) -> bool:
    """Whether the code since the mark may write beyond what `release_own_shared` covers."""
    before = _marks(b).pop(str(key), None)
    if before is None or not is_at_end(b):
        return True
    added = (block.instructions[before.get(block, 0) :] for block in b.function.blocks)
    return any(_may_store(each) for instructions in added for each in instructions)


def _marks(b: ir.IRBuilder) -> dict[str, _Lengths]:
    by_function = settings_of(b.module).state.setdefault(__name__, {})
    marks: dict[str, _Lengths] = by_function.setdefault(b.function.name, {})
    return marks


def _may_store(instruction: ir.Instruction) -> bool:
    if isinstance(instruction, ir.CallInstr):
        callee = instruction.callee
        text = callee.asm if isinstance(callee, ir.InlineAsm) else getattr(callee, "name", "")
        is_known = isinstance(callee, ir.InlineAsm) or text.startswith("llvm.")
        return not is_known or bool(_STORES.search(text))
    if isinstance(instruction, ir.StoreInstr):
        return origin_space(instruction.operands[1]) not in ("local", "shared")
    return isinstance(instruction, ir.StoreAtomicInstr | ir.AtomicRMW | ir.CmpXchg)
