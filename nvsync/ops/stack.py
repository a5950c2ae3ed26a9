"""Stack slots, which the optimiser turns into registers and phi nodes."""

from __future__ import annotations

from llvmlite import ir


def slot(b: ir.IRBuilder, typ: ir.Type, name: str) -> ir.Value:
    """An `alloca` in the entry block, the only place where it is promoted."""
    if b.block is b.function.entry_basic_block:
        return b.alloca(typ, name=name)
    at_entry = ir.IRBuilder()
    at_entry.position_at_start(b.function.entry_basic_block)
    return at_entry.alloca(typ, name=name)
