"""Loads and stores with an ordering, a scope or cache hints.

The state space is read from the pointer, which must be aligned to the size of the access. An
ordered access is indivisible up to 64 bits, and for an i128; a vector is so only word by word.
The compiler moves no other access across any of these. A hint that the target lacks is left out,
and 256 bits move in two halves unless the address is global and the target is sm_100 or later.
See "ld", "st" and "Memory Consistency Model" in the PTX ISA.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Literal, NamedTuple, get_args

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops.access import (
    CACHE_HINTS,
    HINTED,
    AccessAsm,
    AccessPlan,
    MemoryOperand,
    ScopeName,
    access_of,
    data,
    locate,
    pointee,
    qualifiers,
)
from nvsync.ops.builder import emits
from nvsync.ops.emit import available, emit
from nvsync.ops.operands import (
    F32,
    I64,
    I128,
    Bool,
    Datum,
    Int,
    Space,
    cast_pointer,
    exact,
    wrong_type,
)
from nvsync.ops.packing import element_type, size_in_bits
from nvsync.ops.records import FieldValue, OpRecord
from nvsync.target import ANY, needs

__all__ = ["createpolicy", "ld", "st"]

Eviction = Literal["evict_normal", "evict_first", "evict_last", "evict_unchanged", "no_allocate"]
L2Eviction = Literal["evict_normal", "evict_first", "evict_last"]

_WIDE = needs(100, 88)
_MMIO = needs(70, 82)
_EVICTIONS = {f"L1::{priority}": needs(70, 74) for priority in get_args(Eviction)}
_PREFETCHES = {"L2::64B": needs(75, 74), "L2::128B": needs(75, 74), "L2::256B": needs(80, 74)}
_QUALIFIERS = {
    **HINTED,
    **_EVICTIONS,
    **{f"L2::{priority}": _WIDE for priority in get_args(L2Eviction)},
    **{f"v8.{kind}32": _WIDE for kind in "bsuf"},
    **{f"v4.{kind}64": _WIDE for kind in "bsuf"},
    "mmio": _MMIO,
    "b128": needs(70, 83),
    "sys.b128": needs(70, 84),
}
_LD = OpRecord(
    "ld<.mmio><.sem><.scope><.space><.cache><.nc><.evict><.outer_evict><.hint><.prefetch>"
    "<.vector>.<type> <result>, [<address>]<policy>",
    qualifiers=qualifiers("acquire") | _QUALIFIERS | _PREFETCHES,
    convergent=False,
)
_ST = OpRecord(
    "st<.mmio><.sem><.scope><.space><.cache><.evict><.outer_evict><.hint>"
    "<.vector>.<type> [<address>], <value><policy>",
    qualifiers=qualifiers("release") | _QUALIFIERS,
    convergent=False,
)
_CREATEPOLICY = OpRecord(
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
    scope: ScopeName | None = None,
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
    address, space = locate(b, address)
    if nc and space == "generic":
        address, space = cast_pointer(b, address, "global"), "global"
    if typ is None:
        typ = pointee(address, "pass the type to load")
    elif not isinstance(typ, ir.Type):
        raise wrong_type("typ", "an ir.Type", typ)
    options = _CacheOptions(mmio, cache, evict, l2_evict, nc, prefetch)
    plan = _plan(_LD, typ, access_of(b, space, sem, scope, cache_hint, pred), options)
    return plan.emit(b, address, (), cache_hint, pred, typ, name)


@emits(_ST)
def st(
    b: ir.IRBuilder,
    address: ir.Value,
    value: Datum,
    *,
    sem: Literal["weak", "volatile", "relaxed", "release"] = "weak",
    scope: ScopeName | None = None,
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
    address, space = locate(b, address)
    value = data(value, "the value", address)
    options = _CacheOptions(mmio, cache, evict, l2_evict)
    plan = _plan(_ST, value.type, access_of(b, space, sem, scope, cache_hint, pred), options)
    return plan.emit(b, address, [value], cache_hint, pred)


@emits(_CREATEPOLICY, fallback=ANY)
def createpolicy(
    b: ir.IRBuilder,
    primary: Literal["evict_normal", "evict_first", "evict_last", "evict_unchanged"],
    *,
    fraction: Datum = 1.0,
    secondary: Literal["evict_first", "evict_unchanged"] = "evict_unchanged",
    name: str = "",
) -> ir.Value:
    """An i64 for `cache_hint=`: `fraction` of the accesses get L2 priority `primary`.

    The others get `secondary`. Before sm_80 it is 0, and accesses leave the hint out.
    """
    share = exact(fraction, "fraction", F32)
    known = getattr(share, "constant", None)
    if isinstance(known, int | float) and not 0 < known <= 1:
        raise BuilderError(f"fraction must be above 0 and at most 1, not {known}")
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
    return spell_load(access_of(b, space, sem, scope), result, address, type)


def spell_load(access: MemoryOperand, result: str, address: str, type: str) -> str:
    return access.spell(_LD, **_PLAIN_LOAD, type=type, result=result, address=address)


class _CacheOptions(NamedTuple):
    mmio: bool
    cache: str | None
    evict: str | None
    l2_evict: str | None
    nc: bool = False
    prefetch: int | None = None


@lru_cache(maxsize=1024)
def _plan(op: OpRecord, typ: ir.Type, access: MemoryOperand, options: _CacheOptions) -> AccessPlan:
    bits = size_in_bits(typ)
    if bits not in (8, 16, 32, 64, 128, 256):
        raise BuilderError(
            f"no instruction moves the type {typ}",
            cure="use a pointer, or a number or vector of 8, 16, 32, 64, 128 or 256 bits",
        )
    _check_options(access, options)
    if options.l2_evict and bits != 256:
        raise BuilderError("l2_evict needs an access of 256 bits", cure="use cache_hint")
    piece = bits if access.space == "global" and access.has(_WIDE) else min(bits, 128)
    word = min(bits, 64, max(32, size_in_bits(element_type(typ)) or 0))
    if typ == I128 and access.sem != "weak":
        word = 128
    if options.mmio:
        if bits > word:
            raise BuilderError(f"mmio moves one word at a time, not the type {typ}")
        access.require(_MMIO, "mmio")
    if access.sem in _STRONG and not access.scope:
        access = access._replace(scope="sys" if options.mmio else "gpu")

    asm = AccessAsm(access, word, piece // word, loads=op is _LD, values=int(op is _ST))
    fields: dict[str, FieldValue] = {
        **asm.fields,
        "value": "".join(asm.values),
        "mmio": options.mmio,
        "nc": options.nc,
        "cache": options.cache,
        "evict": _hint(access, "L1::{}", options.evict),
        "outer_evict": _hint(access, "L2::{}", options.l2_evict) if piece == 256 else None,
        "prefetch": _hint(access, "L2::{}B", options.prefetch),
        "type": f"b{word}",
    }
    return asm.plan(bits, lambda address: [access.spell(op, asm.guard, address=address, **fields)])


def _hint(access: MemoryOperand, spelling: str, value: object) -> str | None:
    qualifier = spelling.format(value) if value else None
    return qualifier if qualifier and access.has(_LD.qualifiers[qualifier]) else None


def _check_options(access: MemoryOperand, options: _CacheOptions) -> None:
    sem, scope = access.sem, access.scope
    if scope and sem not in _STRONG:
        raise BuilderError(
            f"a {sem} access has no scope", cure="give sem='relaxed' or stronger, or no scope"
        )
    if options.mmio and (sem != "relaxed" or scope not in (None, "sys")):
        raise BuilderError("mmio needs sem='relaxed' and the scope 'sys'")
    chosen = {**options._asdict(), "cache_hint": access.hinted}
    given = {option: value for option, value in chosen.items() if value}
    access.refuse_in_shared(*(option for option in given if option != "cache"))
    if sem != "weak":
        given["sem"] = sem
    present = {*given, *(f"{option}={value!r}" for option, value in given.items())}
    for option, excluded in _EXCLUDES.items():
        if option in present and (clash := sorted(present.intersection(excluded))):
            raise BuilderError(f"{option} cannot go with {clash[0]}", cure="leave out one of them")
