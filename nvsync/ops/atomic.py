"""Atomic read-modify-writes on global, shared and distributed shared memory.

`sem` orders the thread's other accesses around the atomic, for the threads within `scope`; it is
also atomic only with respect to those. LLVM's own `atomicrmw` loses both, so these are always asm.
The address must be aligned to the size of the value. A vector is atomic element by element, and
takes one instruction only on a global pointer. Where `pred` is false nothing happens and the result
is undefined. See "atom" and "red" in the PTX ISA.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops import access
from nvsync.ops.access import Scope, Statement
from nvsync.ops.builder import emits
from nvsync.ops.emit import available
from nvsync.ops.memory import ld_text
from nvsync.ops.operands import I16, Bool, Float, Int, Space, exact, wrong_type
from nvsync.ops.packing import (
    element_count,
    element_type,
    from_words,
    named,
    size_in_bits,
    to_words,
)
from nvsync.ops.records import FieldValue, Op
from nvsync.target import needs

__all__ = ["atom", "cas", "red"]

Reduction = Literal["add", "min", "max", "and", "or", "xor", "inc", "dec"]
Semantics = Literal["relaxed", "acquire", "release", "acq_rel"]

_QUALIFIERS = {
    **access.QUALIFIERS,
    **dict.fromkeys(("cta", "gpu", "sys", "f64"), needs(60)),
    **dict.fromkeys(("f16", "b16"), needs(70, 63)),
    **dict.fromkeys(("bf16", "bf16x2"), needs(90, 78)),
    **dict.fromkeys(("v2", "v4", "v8"), needs(90, 81)),
    "f16x2": needs(60, 62),
    "b128": needs(90, 83),
}
_ATOM = Op(
    "atom<.sem><.scope><.space>.<op><.noftz><.hint><.vector>.<type>"
    " <result>, [<address>], <value><policy>",
    qualifiers=_QUALIFIERS,
    convergent=False,
)
_RED = Op(
    "red<.sem><.scope><.space>.<op><.noftz><.hint><.vector>.<type> [<address>], <value><policy>",
    qualifiers=_QUALIFIERS,
    convergent=False,
)
_CAS = Op(
    "atom<.sem><.scope><.space>.cas.<type> <result>, [<address>], <compare>, <new>",
    qualifiers=_QUALIFIERS,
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
    value: Float,
    *,
    sem: Semantics = "relaxed",
    scope: Scope = "gpu",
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
    address, space = access.locate(b, address)
    value = access.data(value, "the value", address)
    kind = _kind(op, value.type, signed, bf16)
    update = _Update(b, op, kind, address, space, sem, scope, cache_hint, pred)
    return named(update.emit(_ATOM, value), name)


@emits(_RED)
def red(
    b: ir.IRBuilder,
    op: Reduction,
    address: ir.Value,
    value: Float,
    *,
    sem: Literal["relaxed", "release"] = "relaxed",
    scope: Scope = "gpu",
    signed: bool = True,
    bf16: bool = False,
    cache_hint: Int | None = None,
    pred: Bool | None = None,
) -> None:
    """Like `atom`, but returns nothing, so the thread need not wait. It cannot acquire."""
    address, space = access.locate(b, address)
    value = access.data(value, "the value", address)
    kind = _kind(op, value.type, signed, bf16)
    _Update(b, op, kind, address, space, sem, scope, cache_hint, pred).emit(_RED, value)


@emits(_CAS)
def cas(
    b: ir.IRBuilder,
    address: ir.Value,
    compare: Float,
    new: Float,
    *,
    sem: Semantics = "relaxed",
    scope: Scope = "gpu",
    pred: Bool | None = None,
    name: str = "",
) -> ir.Value:
    """Stores `new` if the memory holds the bits of `compare`, and returns what was there.

    It takes any number, pointer or vector of 16, 32, 64 or 128 bits, as one indivisible value.
    """
    address, space = access.locate(b, address)
    typ = access.data(compare if isinstance(compare, ir.Value) else new, "new", address).type
    compare, new = exact(compare, "compare", typ), exact(new, "new", typ)
    bits = size_in_bits(typ)
    if bits not in (16, 32, 64, 128):
        raise wrong_type("new", "of 16, 32, 64 or 128 bits", new)
    word, b128 = min(bits, 64), bits == 128
    asm = Statement(b)
    fields = {
        "result": asm.results(ir.IntType(word), bits // word, b128=b128),
        "address": asm.address(address),
        "compare": asm.words(to_words(b, compare, word), b128=b128),
        "new": asm.words(to_words(b, new, word), b128=b128),
    }
    text = access.ordered(b, _CAS, space, sem, scope, asm.guard(pred), type=f"b{bits}", **fields)
    return named(from_words(b, asm.emit(text), typ), name)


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
    return access.ordered(b, _CAS, space, sem, scope, type=type, **fields)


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


@dataclass(frozen=True)
class _Update:
    """One read-modify-write, as the widest instructions that the target has, or else as loops."""

    b: ir.IRBuilder
    op: str
    kind: str
    address: ir.Value
    space: Space
    sem: str
    scope: str
    cache_hint: Int | None
    pred: Bool | None

    def emit(self, record: Op, value: ir.Value) -> ir.Value | None:
        if self.cache_hint is not None:
            access.refuse_in_shared(self.space, "cache_hint")
        shape = self._widest(1 if self.op == "exch" else element_count(value.type))
        ptx_type, count = shape or (self.kind, 1)
        bits = 32 if ptx_type.endswith("x2") else int(self.kind.lstrip("bsuf"))
        if bits == 128:
            bits, count = 64, 2
        words, old = to_words(self.b, value, bits), []
        for first in range(0, len(words), count):
            offset = first * bits // 8
            if shape:
                old += self._native(record, ptx_type, words[first : first + count], offset)
            else:
                old += self._loop(words[first], offset)
        return from_words(self.b, old, value.type) if record is _ATOM else None

    def _widest(self, elements: int) -> tuple[str, int] | None:
        """The PTX type and vector length that cover the most elements in one instruction."""
        kind, adds = self.kind, self.op == "add"
        shapes = []
        if self.space == "global" and elements > 1:
            if kind in _HALVES and elements > 2:
                shapes.append((f"{kind}x2", elements // 2))
            elif (kind == "f32" and adds) or (kind in _HALVES and not adds):
                shapes.append((kind, elements))
        if kind in _HALVES and adds and elements > 1:
            shapes.append((f"{kind}x2", 1))
        if adds or ("f" not in kind and kind != "b16"):
            shapes.append((kind, 1))
        for ptx_type, count in shapes:
            # No loop can stand in for 128 bits, so that instruction is left to be refused.
            if kind == "b128" or available(self.b, _ATOM.needs_with([ptx_type, f"v{count}"])):
                return ptx_type, count
        return None

    def _native(
        self, record: Op, ptx_type: str, words: list[ir.Value], offset: int
    ) -> list[ir.Value]:
        asm, b128 = Statement(self.b), ptx_type == "b128"
        fields: dict[str, FieldValue] = {
            "result": asm.results(words[0].type, len(words), b128=b128) if record is _ATOM else "",
            "address": asm.address(self.address, offset),
            "value": asm.words(words, b128=b128),
            "vector": f"v{len(words)}" if len(words) > 1 and not b128 else None,
            **asm.policy(self.cache_hint),
        }
        return asm.emit(self._text(record, self.op, ptx_type, asm.guard(self.pred), fields))

    def _text(
        self, record: Op, op: str, ptx_type: str, guard: str, fields: dict[str, FieldValue]
    ) -> str:
        fields = {"op": op, "noftz": "f16" in ptx_type, "type": ptx_type, **fields}
        return access.ordered(self.b, record, self.space, self.sem, self.scope, guard, **fields)

    def _loop(self, word: ir.Value, offset: int) -> list[ir.Value]:
        """Retries a compare-and-swap of `old` for `new` until nobody came between."""
        b, bits = self.b, f"b{word.type.width}"
        asm = Statement(b)
        result = asm.results(word.type)
        address, value = asm.address(self.address, offset), asm.operand(word)
        skip = asm.guard(self.pred, negated=True)
        if self.op in ("min", "max") and self.kind not in _HALVES:
            first, again = self._by_integers(asm, address, value, word.type.width)
        else:
            first = [
                ld_text(b, "seen", address, self.space, sem="relaxed", scope=self.scope, type=bits)
            ]
            again = [f"mov.{bits} old, seen;", *self._combine(value)]
        order = {"sem": self.sem, "scope": self.scope, "type": bits}
        lines = [
            f".reg .{bits} old, new, seen; .reg .pred p;",
            *([f"{skip}bra done;"] if skip else []),
            *first,
            "again:",
            *again,
            cas_text(b, "seen", address, "old", "new", self.space, **order),
            f"setp.ne.{bits} p, seen, old;",
            "@p bra again;",
            f"done: mov.{bits} {result}, old;",
        ]
        return asm.emit(*lines)

    def _by_integers(
        self, asm: Statement, address: str, value: str, bits: int
    ) -> tuple[list[str], list[str]]:
        """Float min or max as one integer atomic: positive floats sort as signed integers do, and
        negative ones backwards as unsigned integers. Only a NaN in memory that outranks every
        number is left to the compare-and-swap.
        """
        top = (1 << bits - 1) - 1
        if self.op == "max":
            opposite, neutral, stuck = "min", -1, f"s{bits} p, old, {_INFINITY[bits]:#x}"
        else:
            opposite, neutral, stuck = "max", top, f"u{bits} p, old, {_INFINITY[bits] + top + 1:#x}"
        fields: dict[str, FieldValue] = {"result": "old", "address": address, "value": "new"}
        fields |= {"vector": None, **asm.policy(self.cache_hint)}
        first = [
            f"setp.nan.f{bits} p, {value}, {value};",
            f"selp.b{bits} new, {neutral:#x}, {value}, p;",
        ]
        return first, [
            f"setp.lt.s{bits} p, new, 0;",
            self._text(_ATOM, opposite, f"u{bits}", "@p ", fields),
            self._text(_ATOM, self.op, f"s{bits}", "@!p ", fields),
            f"setp.le.{stuck};",
            "@p bra done;",
        ]

    def _combine(self, value: str) -> list[str]:
        """PTX that sets `new` from `old` and `value`."""
        op = "add.rn" if self.op == "add" else self.op
        if self.kind == "b16":
            return [f"mov.b16 new, {value};"]
        if self.kind == "f64":
            return [f"{op}.f64 new, old, {value};"]
        # A float has enough digits that rounding a sum twice is the same as rounding it once.
        widen = "cvt.f32.f16 {}, {};" if self.kind == "f16" else "mov.b32 {}, {{0, {}}};"
        narrow = [f"cvt.rn.{self.kind}.f32 new, x;"]
        if self.kind == "bf16" and not available(self.b, _BF16_CVT):
            narrow = [
                "min.s32 x, x, 0x7fff0000;",  # or rounding a NaN would carry into its sign
                "bfe.u32 y, x, 16, 1; add.u32 x, x, y; add.u32 x, x, 0x7fff;",
                "mov.b32 {_, new}, x;",
            ]
        inputs = [widen.format("x", "old"), widen.format("y", value)]
        return [".reg .b32 x, y;", *inputs, f"{op}.f32 x, x, y;", *narrow]
