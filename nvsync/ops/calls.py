"""Inserts a call whose arguments are known to fit, at under half the cost of `IRBuilder.call`."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir
from llvmlite.ir.instructions import CallInstrAttributes, FastMathFlags

_new_set = set.__new__


def insert_call(
    b: ir.IRBuilder,
    callee: ir.Function | ir.InlineAsm,
    returned: ir.Type,
    arguments: Sequence[ir.Value],
    name: str,
    convergent: bool = False,
) -> ir.CallInstr:
    """Sets the fields that `CallInstr.__init__` would, without its checks. A test compares them."""
    block = b._block
    attributes = _new_set(CallInstrAttributes)
    if convergent:
        set.add(attributes, "convergent")
    call = object.__new__(ir.CallInstr)
    call.cconv = getattr(callee, "calling_convention", None)
    call.tail = ""
    call.fastmath = _new_set(FastMathFlags)
    call.attributes = attributes
    call.arg_attributes = {}
    call.parent = block
    call.type = returned
    call._name = block.scope.register(name, True)
    call.opname = "call"
    call.operands = [callee, *arguments]
    call.flags = []
    call.metadata = {}
    b._insert(call)
    return call
