"""Aligned, typed views of a CTA's shared memory. Its contents start out undefined."""

from __future__ import annotations

import re

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.llvmlite_internals import forget_printed_form
from nvsync.ops.addresses import own_address
from nvsync.ops.builder import emits
from nvsync.ops.matrix import SWIZZLE_BYTES, Swizzle
from nvsync.ops.operands import (
    ADDRESS_SPACES,
    I8,
    I32,
    Int,
    bit_width,
    describe,
    immediate,
    integer,
    known_integer,
)
from nvsync.ptx.syntax import RESERVED_NAMES

__all__ = ["array", "dynamic", "swizzle"]

_SHARED = ADDRESS_SPACES["shared"]
_MAX_BYTES = 1 << 20  # above every GPU's; the assembler and the launch apply the exact limit
_MAX_ALIGN = 1024
# One variable for all views: LLVM assumes that two globals never overlap.
_DYNAMIC = "nvsync_dynamic_shared"
# Names that PTX cannot start with, or that we, the assembler or LLVM's parameters may take later.
_TAKEN = re.compile(rf"(?:[\d_].*|nvsync_.*|{'|'.join(RESERVED_NAMES)})?|.*_param_\d+")


@emits()
def array(
    b: ir.IRBuilder,
    element: ir.Type,
    count: int = 1,
    *,
    align: int | None = None,
    name: str = "smem",
) -> ir.Value:
    """A new static array. Returns a constant pointer to its first element, valid in any block."""
    count = immediate(count, "count", 1, _MAX_BYTES)
    align = _alignment(element, align)
    variable = ir.GlobalVariable(
        b.module, ir.ArrayType(element, count), _symbol(b.module, name), _SHARED
    )
    variable.linkage = "internal"
    variable.align = align
    return variable.bitcast(element.as_pointer(_SHARED))


@emits()
def dynamic(
    b: ir.IRBuilder, element: ir.Type, *, offset: Int = 0, align: int | None = None, name: str = ""
) -> ir.Value:
    """A pointer `offset` bytes into the shared memory that the launch provides (`shared=`).

    The memory starts at a multiple of `align`, so `offset` must be one too.
    """
    align = _alignment(element, align)
    start = integer(b, offset, "offset", within=(0, _MAX_BYTES), multiple_of=align)
    variable = b.module.globals.get(_DYNAMIC)
    if variable is None:
        variable = ir.GlobalVariable(b.module, ir.ArrayType(I8, 0), _DYNAMIC, _SHARED)
    variable.align = max(variable.align or 16, align)
    forget_printed_form(variable)  # the module may have been printed with the old alignment
    view = variable.bitcast(I8.as_pointer(_SHARED))
    if known_integer(start) != 0:
        view = b.gep(view, [start], source_etype=I8)
    return b.bitcast(view, element.as_pointer(_SHARED), name=name)


@emits()
def swizzle(b: ir.IRBuilder, pointer: ir.Value, pattern: Swizzle, *, name: str = "") -> ir.Value:
    """Where the element at `pointer` really lies in a tile that is swizzled with `pattern`.

    A tensor copy and a descriptor of the same pattern agree with it. It moves pieces of 16 bytes.
    """
    width = SWIZZLE_BYTES[pattern]
    own = own_address(b, pointer, "the pointer", 1 if pattern == "none" else 8 * width).value
    address = b.ptrtoint(own, I32)
    moved = b.xor(address, b.and_(b.lshr(address, I32(3)), I32(width - 16)))
    return b.inttoptr(moved, own.type, name=name)


def _alignment(element: ir.Type, align: int | None) -> int:
    natural = _natural_alignment(element)
    if align is None:
        return natural
    align = immediate(align, "align", natural, _MAX_ALIGN)
    if align & align - 1:
        raise BuilderError(f"align must be a power of two, not {align}")
    return align


def _natural_alignment(typ: ir.Type) -> int:
    if isinstance(typ, ir.PointerType):
        return 8
    if isinstance(typ, ir.ArrayType):
        return _natural_alignment(typ.element)
    if isinstance(typ, ir.BaseStructType) and typ.elements:
        return max(map(_natural_alignment, typ.elements))
    bits = bit_width(typ)
    if bits is None:
        raise BuilderError(f"the element must be an ir.Type that has a size, not {describe(typ)}")
    return 1 << ((bits - 1) // 8).bit_length()


def _symbol(module: ir.Module, name: str) -> str:
    """A free name close to `name` that PTX can spell."""
    stem = re.sub(r"[^A-Za-z0-9_]", "_", name)
    symbol = stem = f"smem_{stem}_" if _TAKEN.fullmatch(stem) else stem
    suffix = len(module.globals)
    while module.scope.is_used(symbol):
        symbol, suffix = f"{stem}_{suffix}", suffix + 1
    return symbol
