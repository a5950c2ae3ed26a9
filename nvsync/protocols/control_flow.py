"""Per-thread variables and `with` blocks, so that no protocol needs a phi node."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.llvmlite_internals import is_at_end
from nvsync.ops import stack

T = TypeVar("T")


def variable(b: ir.IRBuilder, initial: ir.Value, name: str) -> ir.Value:
    """A stack slot that is set to `initial` here."""
    slot = stack.slot(b, initial.type, name)
    b.store(initial, slot)
    return slot


def is_open(b: ir.IRBuilder) -> bool:
    """Whether code that is emitted now can run: the caller has not left by a branch or return."""
    return not b.block.is_terminated or not is_at_end(b)


def require_end_of_block(b: ir.IRBuilder) -> None:
    if b.block.is_terminated or not is_at_end(b):
        raise BuilderError(
            "it adds basic blocks, so the IRBuilder must stand at the end of an unfinished block"
        )


@contextmanager
def closing(b: ir.IRBuilder, value: T, close: Callable[[], object]) -> Iterator[T]:
    """Yields `value` to a `with` body, then emits `close`."""
    yield value
    if is_open(b):
        close()
