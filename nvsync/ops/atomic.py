"""Atomic read-modify-writes on global, shared and distributed shared memory.

`sem` orders the thread's other accesses around the atomic, for the threads within `scope`; it is
also atomic only with respect to those. LLVM's own `atomicrmw` loses both, so these are always asm.
The address must be aligned to the size of the value. A vector is atomic element by element, and
takes one instruction only on a global pointer. Where `pred` is false nothing happens and the result
is undefined. See "atom" and "red" in the PTX ISA.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Literal

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops.access import (
    HINTED,
    AccessAsm,
    AccessPlan,
    MemoryOperand,
    ScopeName,
    access_of,
    data,
    locate,
    qualifiers,
)
from nvsync.ops.builder import emits
from nvsync.ops.memory import spell_load
from nvsync.ops.operands import I16, Bool, Datum, Int, Space, exact, wrong_type
from nvsync.ops.packing import element_count, element_type, size_in_bits
from nvsync.ops.records import FieldValue, OpRecord
from nvsync.target import CLUSTERS, needs

__all__ = ["atom", "cas", "red"]

Reduction = Literal["add", "min", "max", "and", "or", "xor", "inc", "dec"]
Semantics = Literal["relaxed", "acquire", "release", "acq_rel"]

_SCOPES = dict.fromkeys(("cta", "gpu", "sys"), needs(60))
_RETURNING = qualifiers("acquire", "release", "acq_rel") | _SCOPES
_WIDE = {"b128": needs(90, 83), "sys.b128": needs(90, 84)}
_TYPES = {
    "f64": needs(60),
    "f16": needs(70, 63),
    "f16x2": needs(60, 62),
    **dict.fromkeys(("bf16", "bf16x2"), needs(90, 78)),
    **dict.fromkeys(("v2", "v4", "v8"), needs(90, 81)),
}
_ATOM = OpRecord(
    "atom<.sem><.scope><.space>.<op><.noftz><.hint><.vector>.<type>"
    " <result>, [<address>], <value><policy>",
    qualifiers=_RETURNING | HINTED | _TYPES | _WIDE,
    convergent=False,
)
_RED = OpRecord(
    "red<.sem><.scope><.space>.<op><.noftz><.hint><.vector>.<type> [<address>], <value><policy>",
    qualifiers=qualifiers("release") | _SCOPES | HINTED | _TYPES,
    convergent=False,
)
_CAS = OpRecord(
    "atom<.sem><.scope><.space>.cas.<type> <result>, [<address>], <compare>, <new>",
    qualifiers=_RETURNING | {"b16": needs(70, 63)} | _WIDE,
    convergent=False,
)
_FLOATS = {"half": "f16", "float": "f32", "double": "f64"}
_HALVES = ("f16", "bf16")
_BF16_CVT = needs(80)
_INFINITY = {32: 0x7F80_0000, 64: 0x7FF0 << 48}


@emits(_ATOM)
def atom(
    b: ir.IRBuilder,
    op: Reduction | Literal["exch"],
    address: ir.Value,
    value: Datum,
    *,
    sem: Semantics = "relaxed",
    scope: ScopeName = "gpu",
    signed: bool = True,
    bf16: bool = False,
    cache_hint: Int | None = None,
    pred: Bool | None = None,
    name: str = "",
) -> ir.Value:
    """Combines `value` into the memory at `address`, and returns what was there.

    `signed` says how min and max compare integers, and `bf16` that i16 elements hold bfloat16.
    Float min and max take -0 as less than +0, and a NaN on either side gives the other operand.
    inc and dec wrap within 0 to `value`. An f32 add on global memory flushes subnormals.
    """
    address, space = locate(b, address)
    value = data(value, "the value", address)
    access = access_of(b, space, sem, scope, cache_hint, pred)
    plan = _update(_ATOM, op, value.type, signed, bf16, access)
    return plan.emit(b, address, [value], cache_hint, pred, value.type, name)


@emits(_RED)
def red(
    b: ir.IRBuilder,
    op: Reduction,
    address: ir.Value,
    value: Datum,
    *,
    sem: Literal["relaxed", "release"] = "relaxed",
    scope: ScopeName = "gpu",
    signed: bool = True,
    bf16: bool = False,
    cache_hint: Int | None = None,
    pred: Bool | None = None,
) -> ir.Value:
    """Like `atom`, but returns nothing, so the thread need not wait. It cannot acquire."""
    address, space = locate(b, address)
    value = data(value, "the value", address)
    access = access_of(b, space, sem, scope, cache_hint, pred)
    plan = _update(_RED, op, value.type, signed, bf16, access)
    return plan.emit(b, address, [value], cache_hint, pred)


@emits(_CAS)
def cas(
    b: ir.IRBuilder,
    address: ir.Value,
    compare: Datum,
    new: Datum,
    *,
    sem: Semantics = "relaxed",
    scope: ScopeName = "gpu",
    pred: Bool | None = None,
    name: str = "",
) -> ir.Value:
    """Stores `new` if the memory holds the bits of `compare`, and returns what was there.

    It takes any number, pointer or vector of 16, 32, 64 or 128 bits, as one indivisible value.
    """
    address, space = locate(b, address)
    typ = data(compare if isinstance(compare, ir.Value) else new, "new", address).type
    compare, new = exact(compare, "compare", typ), exact(new, "new", typ)
    bits = size_in_bits(typ)
    if bits not in (16, 32, 64, 128):
        raise wrong_type("new", "of 16, 32, 64 or 128 bits", new)
    plan = _swap(bits, access_of(b, space, sem, scope, pred=pred))
    return plan.emit(b, address, [compare, new], None, pred, typ, name)


def cas_text(
    b: ir.IRBuilder,
    result: str,
    address: str,
    compare: str,
    new: str,
    space: Space,
    *,
    sem: str,
    scope: str,
    type: str = "b32",
) -> str:
    """The PTX of a compare-and-swap, for a loop inside one asm statement."""
    fields = {"result": result, "address": address, "compare": compare, "new": new}
    return access_of(b, space, sem, scope).spell(_CAS, type=type, **fields)


@lru_cache(maxsize=256)
def _swap(bits: int, access: MemoryOperand) -> AccessPlan:
    asm = AccessAsm(access, bits, 1, loads=True, values=2)
    compare, new = asm.values
    fields = {"type": f"b{bits}", "result": asm.result, "compare": compare, "new": new}
    return asm.plan(bits, lambda at: [access.spell(_CAS, asm.guard, address=at, **fields)])


@lru_cache(maxsize=1024)
def _update(
    record: OpRecord, op: str, typ: ir.Type, signed: bool, bf16: bool, access: MemoryOperand
) -> AccessPlan:
    """A read-modify-write, as the widest instructions that the target has, or else as loops."""
    kind, size = _kind(op, typ, signed, bf16), size_in_bits(typ) or 0
    if access.hinted:
        access.refuse_in_shared("cache_hint")
    shape = _widest(access, op, kind, 1 if op == "exch" else element_count(typ))
    ptx_type, count = shape or (kind, 1)
    asm = AccessAsm(access, _bits(ptx_type), count, loads=record is _ATOM, values=1)
    fields: dict[str, FieldValue] = {"op": op, "noftz": "f16" in kind, "type": ptx_type}
    fields |= {**asm.fields, "value": asm.values[0]}

    def direct(access: MemoryOperand, address: str) -> list[str]:
        if shape:
            return [access.spell(record, asm.guard, address=address, **fields)]
        by_integers = op in ("min", "max") and kind not in _HALVES
        steps = _by_integers if by_integers else _by_swapping
        return _loop(access, asm, kind, address, *steps(access, asm, op, kind, address))

    def lines(address: str) -> list[str]:
        may_be_remote = access.space in ("generic", "shared::cluster") and access.has(CLUSTERS)
        if not (may_be_remote and _miscompiled_if_remote(op, ptx_type)):
            return direct(access, address)
        steps = _by_swapping(access, asm, op, ptx_type, address)
        loop = _loop(access, asm, ptx_type, address, *steps)
        if access.space != "generic":
            return loop
        in_global = direct(access._replace(space="global"), address.replace(asm.address, "cell"))
        return [
            ".reg .pred is_global; .reg .b64 cell;",
            f"isspacep.global is_global, {asm.address};",
            "@!is_global bra elsewhere;",
            f"cvta.to.global.u64 cell, {asm.address};",
            *("{", *in_global, "}", "bra finished;"),
            *("elsewhere:", "{", *loop, "}", "finished:"),
        ]

    return asm.plan(size, lines)


def _miscompiled_if_remote(op: str, ptx_type: str) -> bool:
    """In another CTA's shared memory, ptxas makes of these a load and a store, not atomic."""
    return ptx_type.endswith("x2") or (ptx_type.endswith("64") and op not in ("add", "exch"))


def _kind(op: str, typ: ir.Type, signed: bool, bf16: bool) -> str:
    """The PTX type of one element."""
    element = element_type(typ)
    bits = size_in_bits(element)
    if bf16 and element != I16:
        raise BuilderError(f"bf16 values travel as i16, not as {typ}")
    if size_in_bits(typ) in (16, 32, 64, 128):
        floating = "bf16" if bf16 else _FLOATS.get(str(element))
        integer = isinstance(element, ir.IntType) and bits in (32, 64)
        if op == "exch":
            return f"b{size_in_bits(typ)}"
        if floating and op in ("add", "min", "max"):
            return floating
        if integer and op in ("and", "or", "xor"):
            return f"b{bits}"
        if integer and (bits == 32 or op not in ("inc", "dec")):
            return f"s{bits}" if signed and op in ("min", "max") else f"u{bits}"
    takes = {
        **dict.fromkeys(("add", "min", "max"), "i32, i64, half, float, double or bf16"),
        **dict.fromkeys(("inc", "dec"), "i32"),
        "exch": "a number or pointer of 16 bits or more",
    }.get(op, "i32 or i64")
    raise BuilderError(
        f"there is no atomic {op} of {typ}",
        cure=f"use {takes}, or a vector of 2, 4 or 8 of them within 128 bits",
    )


def _bits(ptx_type: str) -> int:
    return 32 if ptx_type.endswith("x2") else int(ptx_type.lstrip("bsuf"))


def _widest(access: MemoryOperand, op: str, kind: str, elements: int) -> tuple[str, int] | None:
    """The PTX type and vector length that cover the most elements in one instruction."""
    if kind == "b128":  # no loop can stand in for it, so it is left to be refused
        return kind, 1
    adds, shapes = op == "add", []
    if access.space == "global" and elements > 1:
        if kind in _HALVES and elements > 2:
            shapes.append((f"{kind}x2", elements // 2))
        elif (kind == "f32" and adds) or (kind in _HALVES and not adds):
            shapes.append((kind, elements))
    if kind in _HALVES and adds and elements > 1:
        shapes.append((f"{kind}x2", 1))
    if adds or ("f" not in kind and kind != "b16"):
        shapes.append((kind, 1))
    usable = (shape for shape in shapes if access.has(_ATOM.needs_with([shape[0], f"v{shape[1]}"])))
    return next(usable, None)


def _loop(
    access: MemoryOperand,
    asm: AccessAsm,
    kind: str,
    address: str,
    first: list[str],
    again: list[str],
) -> list[str]:
    """Repeats `again`, which sets `old` and `new`, until a compare-and-swap of them succeeds."""
    word = f"b{_bits(kind)}"
    return [
        f".reg .{word} old, new, seen; .reg .pred p;",
        *([f"@!{asm.pred} bra done;"] if asm.pred else []),
        *first,
        "again:",
        *again,
        access.spell(_CAS, type=word, result="seen", address=address, compare="old", new="new"),
        f"setp.ne.{word} p, seen, old;",
        "@p bra again;",
        "done:",
        *([f"mov.{word} {asm.result}, old;"] if asm.result else []),
    ]


def _by_swapping(
    access: MemoryOperand, asm: AccessAsm, op: str, kind: str, address: str
) -> tuple[list[str], list[str]]:
    word = f"b{_bits(kind)}"
    first = [spell_load(access._replace(sem="relaxed"), "seen", address, word)]
    return first, [f"mov.{word} old, seen;", *_combine(access, op, kind, asm.values[0])]


def _by_integers(
    access: MemoryOperand, asm: AccessAsm, op: str, kind: str, address: str
) -> tuple[list[str], list[str]]:
    """Float min or max as one integer atomic.

    Positive floats sort as signed integers do, and negative ones backwards as unsigned integers.
    Only a NaN in memory that outranks every number is left to the compare-and-swap.
    """
    bits = _bits(kind)
    sign, (value,) = 1 << bits - 1, asm.values
    if op == "max":
        opposite, neutral, order, infinity = "min", 2 * sign - 1, "s", _INFINITY[bits]
    else:
        opposite, neutral, order, infinity = "max", sign - 1, "u", _INFINITY[bits] | sign
    fields: dict[str, FieldValue] = {**asm.fields, "noftz": False}
    fields |= {"result": "old", "address": address, "value": "new"}
    first = [
        f"setp.nan.f{bits} p, {value}, {value};",
        f"selp.b{bits} new, {neutral:#x}, {value}, p;",
    ]
    return first, [
        f"setp.lt.s{bits} p, new, 0;",
        access.spell(_ATOM, "@p ", op=opposite, type=f"u{bits}", **fields),
        access.spell(_ATOM, "@!p ", op=op, type=f"s{bits}", **fields),
        f"setp.le.{order}{bits} p, old, {infinity:#x};",
        "@p bra done;",
    ]


def _combine(access: MemoryOperand, op: str, kind: str, value: str) -> list[str]:
    """PTX that sets `new` from `old` and `value`."""
    op = "add.rn" if op == "add" else op
    if kind == "b16":
        return [f"mov.b16 new, {value};"]
    if kind not in _HALVES:
        return [f"{op}.{kind} new, old, {value};"]
    # A float has enough digits that rounding a sum twice is the same as rounding it once.
    widen = "cvt.f32.f16 {}, {};" if kind == "f16" else "mov.b32 {}, {{0, {}}};"
    narrow = [f"cvt.rn.{kind}.f32 new, x;"]
    if kind == "bf16" and not access.has(_BF16_CVT):
        narrow = [
            "min.s32 x, x, 0x7fff0000;",  # or rounding a NaN would carry into its sign
            "bfe.u32 y, x, 16, 1; add.u32 x, x, y; add.u32 x, x, 0x7fff;",
            "mov.b32 {_, new}, x;",
        ]
    inputs = [widen.format("x", "old"), widen.format("y", value)]
    return [".reg .b32 x, y;", *inputs, f"{op}.f32 x, x, y;", *narrow]
