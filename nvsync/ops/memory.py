"""Loads and stores with an ordering, a scope or cache hints.

The state space is read from the pointer, which must be aligned to the size of the access. An
ordered access is indivisible up to 64 bits, and for an i128; a vector is so only word by word.
The compiler moves no other access across any of these. A hint that the target lacks is left out,
and 256 bits move in two halves unless the address is global and the target is sm_100 or later.
See "ld", "st" and "Memory Consistency Model" in the PTX ISA.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops import access
from nvsync.ops.access import CACHE_HINTS, Scope, Statement
from nvsync.ops.builder import emits
from nvsync.ops.emit import available, emit, require
from nvsync.ops.operands import F32, I64, I128, Bool, Float, Int, Space, cast_pointer, exact
from nvsync.ops.packing import element_type, from_words, named, size_in_bits, to_words
from nvsync.ops.records import FieldValue, Op
from nvsync.target import ANY, needs

__all__ = ["createpolicy", "ld", "st"]

Eviction = Literal["evict_normal", "evict_first", "evict_last", "evict_unchanged", "no_allocate"]
L2Eviction = Literal["evict_normal", "evict_first", "evict_last"]

_WIDE = needs(100, 88)
_MMIO = needs(70, 82)
_QUALIFIERS = {
    **access.QUALIFIERS,
    **{f"L1::{priority}": needs(70, 74) for priority in get_args(Eviction)},
    **{f"L2::{priority}": _WIDE for priority in get_args(L2Eviction)},
    **dict.fromkeys(("L2::64B", "L2::128B"), needs(75, 74)),
    "L2::256B": needs(80, 74),
    **{f"v8.{kind}32": _WIDE for kind in "bsuf"},
    **{f"v4.{kind}64": _WIDE for kind in "bsuf"},
    "mmio": _MMIO,
    "b128": needs(70, 83),
}
_LD = Op(
    "ld<.mmio><.sem><.scope><.space><.cache><.nc><.evict><.outer_evict><.hint><.prefetch>"
    "<.vector>.<type> <result>, [<address>]<policy>",
    qualifiers=_QUALIFIERS,
    convergent=False,
)
_ST = Op(
    "st<.mmio><.sem><.scope><.space><.cache><.evict><.outer_evict><.hint>"
    "<.vector>.<type> [<address>], <value><policy>",
    qualifiers=_QUALIFIERS,
    convergent=False,
)
_CREATEPOLICY = Op(
    "createpolicy.fractional.<primary>.<secondary>.b64 $0, $1",
    CACHE_HINTS,
    effect="pure",
    convergent=False,
)
_PLAIN_LOAD = dict.fromkeys(
    ("mmio", "cache", "nc", "evict", "outer_evict", "hint", "prefetch", "vector", "policy")
)
_STRONG = ("relaxed", "acquire", "release")
# The options that each option cannot go with.
_EXCLUDES = {
    "cache": ("sem", "evict"),
    "nc": ("sem", "cache='lu'", "cache='cv'"),
    "sem='volatile'": ("evict", "cache_hint"),
    "mmio": ("evict", "l2_evict", "prefetch", "cache_hint"),
}


@emits(_LD)
def ld(
    b: ir.IRBuilder,
    address: ir.Value,
    typ: ir.Type | None = None,
    *,
    sem: Literal["weak", "volatile", "relaxed", "acquire"] = "weak",
    scope: Scope | None = None,
    mmio: bool = False,
    nc: bool = False,
    cache: Literal["ca", "cg", "cs", "lu", "cv"] | None = None,
    evict: Eviction | None = None,
    l2_evict: L2Eviction | None = None,
    prefetch: Literal[64, 128, 256] | None = None,
    cache_hint: Int | None = None,
    pred: Bool | None = None,
    name: str = "",
) -> ir.Value:
    """Loads a number, pointer or vector of 8 to 256 bits. `typ` defaults to the pointee type.

    An acquire load that sees a release within `scope` (default "gpu") also sees all that came
    before that release. `nc` promises that nothing writes the address during the kernel.
    `prefetch` is in bytes. Where `pred` is false nothing is read and the result is undefined.
    """
    address, space = access.locate(b, address)
    if nc and space == "generic":
        address, space = cast_pointer(b, address, "global"), "global"
    typ = access.pointee(address, "pass the type to load") if typ is None else typ
    hints = {"cache": cache, "evict": evict, "l2_evict": l2_evict, "prefetch": prefetch}
    plan = _plan(b, typ, space, sem, scope, mmio=mmio, nc=nc, cache_hint=cache_hint, **hints)
    words = []
    for offset in plan.offsets:
        asm = Statement(b)
        result = asm.results(plan.word, plan.count, b128=plan.b128)
        fields = plan.fields | {"result": result, "address": asm.address(address, offset)}
        fields |= asm.policy(cache_hint)
        words += asm.emit(access.ordered(b, _LD, space, sem, plan.scope, asm.guard(pred), **fields))
    return named(from_words(b, words, typ), name)


@emits(_ST)
def st(
    b: ir.IRBuilder,
    address: ir.Value,
    value: Float,
    *,
    sem: Literal["weak", "volatile", "relaxed", "release"] = "weak",
    scope: Scope | None = None,
    mmio: bool = False,
    cache: Literal["wb", "cg", "cs", "wt"] | None = None,
    evict: Eviction | None = None,
    l2_evict: L2Eviction | None = None,
    cache_hint: Int | None = None,
    pred: Bool | None = None,
) -> ir.Value:
    """Stores a number, pointer or vector of 8 to 256 bits, where `pred` holds.

    A release store publishes the thread's earlier accesses to those that acquire it within `scope`
    (default "gpu").
    """
    address, space = access.locate(b, address)
    value = access.data(value, "the value", address)
    hints = {"cache": cache, "evict": evict, "l2_evict": l2_evict}
    plan = _plan(b, value.type, space, sem, scope, mmio=mmio, cache_hint=cache_hint, **hints)
    words = to_words(b, value, plan.word.width)
    for index, offset in enumerate(plan.offsets):
        asm = Statement(b)
        piece = asm.words(words[index * plan.count :][: plan.count], b128=plan.b128)
        fields = plan.fields | {"value": piece, "address": asm.address(address, offset)}
        fields |= asm.policy(cache_hint)
        (call,) = asm.emit(
            access.ordered(b, _ST, space, sem, plan.scope, asm.guard(pred), **fields)
        )
    return call


@emits(_CREATEPOLICY, fallback=ANY)
def createpolicy(
    b: ir.IRBuilder,
    primary: Literal["evict_normal", "evict_first", "evict_last", "evict_unchanged"],
    *,
    fraction: Float = 1.0,
    secondary: Literal["evict_first", "evict_unchanged"] = "evict_unchanged",
    name: str = "",
) -> ir.Value:
    """An i64 for `cache_hint=`: `fraction` of the accesses get L2 priority `primary`.

    The others get `secondary`. Before sm_80 it is 0, and accesses leave the hint out.
    """
    share = exact(fraction, "fraction", F32)
    if isinstance(fraction, int | float) and not 0 < fraction <= 1:
        raise BuilderError(f"fraction must be above 0 and at most 1, not {fraction}")
    if not available(b, CACHE_HINTS):
        return I64(0)
    first, second = f"L2::{primary}", f"L2::{secondary}"
    return emit(b, _CREATEPOLICY, share, result=I64, name=name, primary=first, secondary=second)


def ld_text(
    b: ir.IRBuilder,
    result: str,
    address: str,
    space: Space,
    *,
    sem: str,
    scope: str,
    type: str = "u32",
) -> str:
    """The PTX of an ordered scalar load, for a loop inside one asm statement."""
    fields = {**_PLAIN_LOAD, "type": type, "result": result, "address": address}
    return access.ordered(b, _LD, space, sem, scope, **fields)


@dataclass(frozen=True)
class _Plan:
    """An access as one instruction at each of `offsets`, each of which moves `count` words."""

    word: ir.IntType
    count: int
    b128: bool
    offsets: range
    scope: str | None
    fields: dict[str, FieldValue]


def _plan(
    b: ir.IRBuilder, typ: ir.Type, space: Space, sem: str, scope: str | None, **options: object
) -> _Plan:
    bits = size_in_bits(typ)
    if bits not in (8, 16, 32, 64, 128, 256):
        raise BuilderError(
            f"no instruction moves the type {typ}",
            cure="use a pointer, or a number or vector of 8, 16, 32, 64, 128 or 256 bits",
        )
    given = {k: value for k, value in options.items() if value is not None and value is not False}
    _check_options(space, sem, scope, given)
    word = min(bits, 64, max(32, size_in_bits(element_type(typ)) or 0))
    piece = bits if space == "global" and available(b, _WIDE) else min(bits, 128)
    count = piece // word
    b128 = typ == I128 and sem != "weak"
    vector = f"v{count}" if count > 1 and not b128 else None
    if "l2_evict" in given and bits != 256:
        raise BuilderError("l2_evict needs an access of 256 bits", cure="use cache_hint")
    if "mmio" in given:
        if vector:
            raise BuilderError(f"mmio moves one word at a time, not the type {typ}")
        require(b, _MMIO, "mmio")
    if sem in _STRONG:
        scope = scope or ("sys" if "mmio" in given else "gpu")
    fields: dict[str, FieldValue] = {
        "mmio": "mmio" in given,
        "nc": "nc" in given,
        "cache": str(given["cache"]) if "cache" in given else None,
        "evict": _hint(b, "L1::{}", given.get("evict")),
        "outer_evict": _hint(b, "L2::{}", given.get("l2_evict")) if piece == 256 else None,
        "prefetch": _hint(b, "L2::{}B", given.get("prefetch")),
        "vector": vector,
        "type": "b128" if b128 else f"b{word}",
    }
    return _Plan(ir.IntType(word), count, b128, range(0, bits // 8, piece // 8), scope, fields)


def _hint(b: ir.IRBuilder, spelling: str, value: object) -> str | None:
    qualifier = spelling.format(value)
    return qualifier if value and available(b, _QUALIFIERS[qualifier]) else None


def _check_options(space: Space, sem: str, scope: str | None, given: dict[str, object]) -> None:
    if scope and sem not in _STRONG:
        raise BuilderError(
            f"a {sem} access has no scope", cure="give sem='relaxed' or stronger, or no scope"
        )
    if "mmio" in given and (sem != "relaxed" or scope not in (None, "sys")):
        raise BuilderError("mmio needs sem='relaxed' and the scope 'sys'")
    access.refuse_in_shared(space, *(option for option in given if option != "cache"))
    chosen = given if sem == "weak" else {**given, "sem": sem}
    present = {*chosen, *(f"{k}={v!r}" for k, v in chosen.items() if isinstance(v, str))}
    for option, excluded in _EXCLUDES.items():
        if option in present and (clash := sorted(present.intersection(excluded))):
            raise BuilderError(f"{option} cannot go with {clash[0]}", cure="leave out one of them")
