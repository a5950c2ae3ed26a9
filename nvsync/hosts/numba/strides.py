"""A builder sees only an array's address, so a view with gaps must not be read past its first.

Numba's types say that an array may have gaps, and only its run-time strides say that it does.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, types

from nvsync.ops.operands import I8, I32, I64, integer

_MESSAGE = "nvsync: the call runs over a gap of a strided view: pass a contiguous array"


def assert_no_gap(
    context: Any, b: ir.IRBuilder, typ: Any, value: ir.Value, arguments: Mapping[str, Any], loc: Any
) -> None:
    """`arguments` are the builder's, by name."""
    if not isinstance(typ, types.Array) or typ.layout != "A":
        return
    if (used := _bytes_used(b, arguments)) is None:
        return
    array = context.make_array(typ)(context, b, value)
    axes = (cgutils.unpack_tuple(b, each, typ.ndim) for each in (array.shape, array.strides))
    unbroken, has_gap = array.itemsize, cgutils.false_bit
    for length, stride in reversed([*zip(*axes, strict=True)]):
        skips = b.and_(b.icmp_signed(">", length, I64(1)), b.icmp_signed("!=", stride, unbroken))
        has_gap = b.or_(has_gap, skips)
        unbroken = b.select(has_gap, unbroken, b.mul(unbroken, length))
    with b.if_then(b.and_(has_gap, b.icmp_signed(">", used, unbroken)), likely=False):
        text, file = (context.insert_string_const_addrspace(b, s) for s in (_MESSAGE, loc.filename))
        string = I8.as_pointer()
        signature = ir.FunctionType(ir.VoidType(), [string, string, I32, string, I64])
        fail = cgutils.get_or_insert_function(b.module, signature, "__assertfail")
        b.call(fail, [text, file, I32(loc.line), file, I64(1)])


def _bytes_used(b: ir.IRBuilder, arguments: Mapping[str, Any]) -> ir.Value | None:
    def wide(name: str) -> ir.Value:
        return integer(b, arguments.get(name, 1), name, I64)

    if "size" in arguments:
        return wide("size")
    if "index" in arguments:
        return b.mul(b.add(wide("index"), I64(1)), I64(4))
    if "first" in arguments:
        return b.mul(b.add(wide("first"), wide("count")), I64(4))
    return None
