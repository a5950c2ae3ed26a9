"""What the protocols share: their state in memory, and `with` blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops.operands import ADDRESS_SPACES, I32, Int, integer, known_integer, pointer

T = TypeVar("T")


def variable(b: ir.IRBuilder, typ: ir.Type, name: str) -> ir.Value:
    """A stack slot in the entry block, which the optimiser turns into registers and phi nodes."""
    entry = b.function.entry_basic_block
    at_entry = ir.IRBuilder()
    at_entry.position_at_start(entry)
    slot = at_entry.alloca(typ, name=name)
    if b.block is entry:
        b._anchor += 1
    return slot


def global_word(b: ir.IRBuilder, base: ir.Value, what: str, index: Int = 0) -> ir.Value:
    """The address of the i32 `base[index]` in global memory, whatever `base` says it points to."""
    offset = integer(b, index, "the index", within=(0, 2**31 - 1))
    words = b.bitcast(pointer(b, base, what, "global"), I32.as_pointer(ADDRESS_SPACES["global"]))
    return words if known_integer(offset) == 0 else b.gep(words, [offset], source_etype=I32)


def require_open_block(b: ir.IRBuilder) -> None:
    if b.block.is_terminated or b._anchor != len(b.block.instructions):
        raise BuilderError(
            "it adds basic blocks, so the IRBuilder must stand at the end of an unfinished block"
        )


@contextmanager
def scope(b: ir.IRBuilder, value: T, close: Callable[[], object]) -> Iterator[T]:
    """Yields `value`, then emits `close` unless the body has left by a branch or return."""
    yield value
    if not b.block.is_terminated or b._anchor < len(b.block.instructions):
        close()
