"""Barriers in shared memory that count arrivals and the bytes of asynchronous copies.

An mbarrier is 8 bytes, aligned to 8; its pointer may be shared or generic. A phase ends when all
expected arrivals and bytes have come, and the next starts at once. Phases have the parities 0, 1,
0... A waiter must see each phase end before the next one does.

An arrival releases the thread's prior accesses and a successful wait acquires them, if both scopes
include both threads. An mbarrier of another CTA, named by `rank` or a pointer from `cluster.mapa`,
can be arrived at but not waited on. See "mbarrier" in the PTX ISA.
"""

from __future__ import annotations

import re
from functools import cache
from typing import Literal, TypeAlias

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops import spin
from nvsync.ops.addresses import SharedAddress, cluster_address, own_address, visible_name
from nvsync.ops.builder import emits
from nvsync.ops.emit import available, emit, gated
from nvsync.ops.operands import (
    I1,
    I32,
    I64,
    Bool,
    Int,
    integer,
    known_integer,
    predicate,
    wrong_type,
)
from nvsync.ops.records import Fields, OpRecord
from nvsync.ops.settings import settings_of
from nvsync.target import CLUSTERS, needs

__all__ = [
    "arrive",
    "complete_tx",
    "expect_tx",
    "init",
    "inval",
    "pending_count",
    "test_wait",
    "try_wait",
    "wait",
]

BarrierScope: TypeAlias = Literal["cta", "cluster"]

ALIGN = 8
COUNTS = (1, (1 << 20) - 1)
BYTES = (0, (1 << 20) - 1)
MBARRIERS = needs(80, 70)
TRANSACTIONS = needs(90, 80)
_RELAXED = needs(90, 86)
_SINK = needs(80, 71)
_SPACE = {"shared::cta": needs(80, 78)}
_ORDER = _SPACE | {"cluster": TRANSACTIONS, "relaxed": _RELAXED}
_RELEASE = {"release": needs(80, 80)}
_ARRIVING = _ORDER | _RELEASE | {"shared::cluster": TRANSACTIONS}
_POLLING = _ORDER | {"acquire": needs(80, 80), "parity": needs(80, 71)}
_ARRIVAL_NEEDS = {
    "once": MBARRIERS,
    "noComplete": MBARRIERS,
    "count": needs(90, 78),
    "expect_tx": TRANSACTIONS,
}


def _arrival(kind: str, drop: bool, token: bool) -> OpRecord:
    """Always asm: given the intrinsic, ptxas recomputes the address in each turn of a loop."""
    suffix = f".{kind}" if kind in ("noComplete", "expect_tx") else ""
    state, address, number = ("$0", "[$1]", "$2") if token else ("_", "[$0]", "$1")
    operands = ", ".join((state, address) if kind == "once" else (state, address, number))
    old = kind in ("once", "noComplete")
    variants = "<.space>" if old else "<.sem>.scope.<scope>.space.<space>"
    return OpRecord(
        f"mbarrier.arrive{'_drop' * drop}{suffix}<.sem><.scope><.space>.b64 {operands}",
        _ARRIVAL_NEEDS[kind] & (MBARRIERS if token else _SINK),
        qualifiers=_SPACE | _RELEASE if kind == "noComplete" else _ARRIVING,
        intrinsic=f"mbarrier.arrive{'.drop' * drop}{suffix.replace('_', '.')}{variants}",
        since=None,
    )


def _poll(verb: str, sm: int, ptx: int) -> OpRecord:
    """Always asm: LLVM merges two relaxed polls into one."""
    return OpRecord(
        f"mbarrier.{verb}_wait<.parity><.sem><.scope><.space>.b64 $0, [$1], $2<hint>",
        needs(sm, ptx),
        qualifiers=_POLLING,
        intrinsic=f"mbarrier.{verb}.wait<.parity><.tl><.sem><.scope><.level><.space><.cta>",
        since=None,
    )


def _transaction(verb: str) -> OpRecord:
    return OpRecord(
        f"mbarrier.{verb}_tx.relaxed.<scope><.space>.b64 [$0], $1",
        TRANSACTIONS,
        intrinsic=f"mbarrier.{verb}.tx.scope.<scope>.space.<space>",
        since=None,
    )


_INIT = OpRecord(
    "mbarrier.init<.space>.b64 [$0], $1",
    MBARRIERS,
    qualifiers=_SPACE,
    intrinsic="mbarrier.init<.space>",
    since="llvm20",
)
_INVAL = OpRecord(
    "mbarrier.inval<.space>.b64 [$0]",
    MBARRIERS,
    qualifiers=_SPACE,
    intrinsic="mbarrier.inval<.space>",
    since="llvm20",
)
_PENDING_COUNT = OpRecord(
    "mbarrier.pending_count.b64 $0, $1",
    MBARRIERS,
    intrinsic="mbarrier.pending.count",
    since="llvm20",
    effect="pure",
    convergent=False,
)
_ARRIVALS = {
    (kind, drop, token): _arrival(kind, drop, token)
    for kind in _ARRIVAL_NEEDS
    for drop in (False, True)
    for token in (False, True)
}
_EXPECT_TX, _COMPLETE_TX = _transaction("expect"), _transaction("complete")
_TEST_WAIT, _TRY_WAIT = _poll("test", 80, 70), _poll("try", 90, 78)


@emits(_INIT)
def init(b: ir.IRBuilder, barrier: ir.Value, count: Int, *, pred: Bool | None = None) -> ir.Value:
    """Starts phase 0, with `count` arrivals in each phase. One thread does it.

    Other threads may use the mbarrier after a CTA barrier; other CTAs after `fence.mbarrier_init`
    and a cluster barrier; bulk copies after `fence.mbarrier_init` or `fence.proxy_async`.
    """
    address = _own(b, barrier)
    arrivals = integer(b, count, "the count", within=COUNTS)
    return emit(b, _INIT, address.value, arrivals, pred=pred, space=address.space)


@emits(_INVAL)
def inval(b: ir.IRBuilder, barrier: ir.Value, *, pred: Bool | None = None) -> ir.Value:
    """Ends the mbarrier's life. Using its memory otherwise, or another `init`, needs this first."""
    address = _own(b, barrier)
    return emit(b, _INVAL, address.value, pred=pred, space=address.space)


@emits(*_ARRIVALS.values())
def arrive(
    b: ir.IRBuilder,
    barrier: ir.Value,
    *,
    count: Int | None = None,
    expect_tx: Int | None = None,
    rank: Int | None = None,
    sem: Literal["release", "relaxed"] = "release",
    scope: BarrierScope | None = None,
    no_complete: bool = False,
    drop: bool = False,
    token: bool = True,
    pred: Bool | None = None,
    name: str = "",
) -> ir.Value:
    """Arrives once or `count` times, and returns the phase's token (i64). Never waits.

    `expect_tx` first adds that many bytes to what the phase waits for. `drop` also takes the
    arrivals out of every later phase. `no_complete` promises that the phase does not end here.

    `scope` is "cluster" for a remote mbarrier and otherwise "cta", unless given. A remote arrival
    has no token: pass `token=False` for a generic pointer that may be remote without showing it.
    Before sm_90 a count takes two instructions, "relaxed" releases, and a cluster is one CTA.
    """
    address = cluster_address(b, barrier, "the mbarrier", ALIGN, rank, generic=True)
    if expect_tx is not None and (count is not None or no_complete):
        raise BuilderError(
            "expect_tx arrives exactly once, so it excludes count and no_complete",
            cure="call mbarrier.expect_tx, then arrive",
        )
    if no_complete and (address.remote or scope == "cluster" or sem == "relaxed"):
        raise BuilderError("no_complete is only for a release at cta scope, on this CTA's mbarrier")
    fields = _ordering(b, address, sem, scope, default="release")
    if expect_tx is not None:
        kind, numbers = "expect_tx", [integer(b, expect_tx, "expect_tx", within=BYTES)]
    else:
        arrivals = integer(b, 1 if count is None else count, "the count", within=COUNTS)
        if no_complete:
            kind, numbers = "noComplete", [arrivals]
        elif known_integer(arrivals) == 1:
            kind, numbers = "once", []
        elif available(b, _ARRIVAL_NEEDS["count"]):
            kind, numbers = "count", [arrivals]
        else:
            _arrive_all_but_once(b, address, arrivals, drop, pred)
            kind, numbers = "once", []
    may_be_remote = not token and address.space is None and available(b, CLUSTERS)
    has_token = no_complete or not (address.remote or may_be_remote)
    op = _ARRIVALS[kind, drop, has_token]
    result = I64 if has_token else None
    return emit(b, op, address.value, *numbers, result=result, pred=pred, name=name, **fields)


@emits(_EXPECT_TX)
def expect_tx(
    b: ir.IRBuilder,
    barrier: ir.Value,
    bytes: Int,
    *,
    rank: Int | None = None,
    scope: BarrierScope | None = None,
    pred: Bool | None = None,
) -> ir.Value:
    """Makes the current phase wait for `bytes` more bytes. It neither arrives nor orders."""
    return _count_bytes(b, _EXPECT_TX, barrier, bytes, rank, scope, pred)


@emits(_COMPLETE_TX)
def complete_tx(
    b: ir.IRBuilder,
    barrier: ir.Value,
    bytes: Int,
    *,
    rank: Int | None = None,
    scope: BarrierScope | None = None,
    pred: Bool | None = None,
) -> ir.Value:
    """Counts `bytes` as landed, as a bulk copy does, but orders no memory access."""
    return _count_bytes(b, _COMPLETE_TX, barrier, bytes, rank, scope, pred)


@emits(_PENDING_COUNT)
def pending_count(b: ir.IRBuilder, token: ir.Value, *, name: str = "") -> ir.Value:
    """The arrivals (i32) that were pending before the `no_complete` arrival that gave `token`."""
    return emit(b, _PENDING_COUNT, _token(b, token), result=I32, name=name)


@emits(_TEST_WAIT)
def test_wait(
    b: ir.IRBuilder,
    barrier: ir.Value,
    *,
    parity: Int | None = None,
    token: ir.Value | None = None,
    sem: Literal["acquire", "relaxed"] = "acquire",
    scope: BarrierScope = "cta",
    name: str = "",
) -> ir.Value:
    """Whether the phase of this `parity` or `token` has ended (i1). Acquires only if so."""
    _, operands, fields = _attempt(b, barrier, parity, token, sem, scope, None)
    return emit(b, _TEST_WAIT, *operands, result=I1, name=name, **fields)


@emits(_TRY_WAIT, fallback=MBARRIERS)
def try_wait(
    b: ir.IRBuilder,
    barrier: ir.Value,
    *,
    parity: Int | None = None,
    token: ir.Value | None = None,
    sem: Literal["acquire", "relaxed"] = "acquire",
    scope: BarrierScope = "cta",
    suspend_ns: Int | None = None,
    name: str = "",
) -> ir.Value:
    """Like `test_wait`, but may first sleep until the phase ends, for about `suspend_ns` at most.

    Before sm_90 it is `test_wait`.
    """
    op, operands, fields = _attempt(b, barrier, parity, token, sem, scope, suspend_ns)
    return emit(b, op, *operands, result=I1, name=name, **fields)


@emits(_TRY_WAIT, fallback=MBARRIERS)
def wait(
    b: ir.IRBuilder,
    barrier: ir.Value,
    *,
    parity: Int | None = None,
    token: ir.Value | None = None,
    sem: Literal["acquire", "relaxed"] = "acquire",
    scope: BarrierScope = "cta",
    suspend_ns: Int | None = None,
    label: str | None = None,
) -> ir.Value:
    """Repeats `try_wait` until the phase of this `parity` (0 or 1) or `token` has ended.

    On a fresh mbarrier parity 1 passes at once. To see what another CTA wrote, pass
    `scope="cluster"`. The watchdog calls the mbarrier `label`, or else by its variable's name.
    """
    op, operands, fields = _attempt(b, barrier, parity, token, sem, scope, suspend_ns)
    return spin.until(
        b,
        _as_poll(gated(b, op, **fields).instruction),
        *operands,
        kind="the phase of parity" if token is None else "the phase of token",
        label=(visible_name(barrier) or "an mbarrier") if label is None else label,
        expected=operands[1],
    )


@cache
def _as_poll(instruction: str) -> str:
    """The instruction with `done` for its result, which renumbers its operands."""
    return re.sub(r"\$(\d)", lambda n: f"${int(n[1]) - 1}", instruction.replace("$0", "done")) + ";"


def _own(b: ir.IRBuilder, barrier: ir.Value) -> SharedAddress:
    return own_address(b, barrier, "the mbarrier", ALIGN, generic=True)


def _ordering(
    b: ir.IRBuilder, address: SharedAddress, sem: str, scope: BarrierScope | None, default: str
) -> Fields:
    """PTX spells semantics and scope together. Leaving out both defaults suits an older ISA."""
    scope = _scope(address, scope)
    if scope == "cluster" and not available(b, CLUSTERS):
        scope = "cta"  # there a cluster is one CTA
    if sem != default and not available(b, _RELAXED):
        sem = default
    if (sem, scope) == (default, "cta"):
        return {"sem": None, "scope": None, "space": address.space}
    return {"sem": sem, "scope": scope, "space": address.space}


def _scope(address: SharedAddress, scope: BarrierScope | None) -> BarrierScope:
    return scope or ("cluster" if address.remote else "cta")


def _arrive_all_but_once(
    b: ir.IRBuilder, address: SharedAddress, count: ir.Value, drop: bool, pred: Bool | None
) -> None:
    """These cannot end the phase, since one more arrival follows."""
    if (known := known_integer(count)) is not None:
        others = I32(known - 1)
    else:
        others, several = b.sub(count, I32(1)), b.icmp_unsigned(">", count, I32(1))
        pred = several if pred is None else b.and_(predicate(b, pred), several)
    op = _ARRIVALS["noComplete", drop, True]
    fields = _ordering(b, address, "release", "cta", default="release")
    emit(b, op, address.value, others, result=I64, pred=pred, name="", **fields)


def _count_bytes(
    b: ir.IRBuilder,
    op: OpRecord,
    barrier: ir.Value,
    size: Int,
    rank: Int | None,
    scope: BarrierScope | None,
    pred: Bool | None,
) -> ir.Value:
    address = cluster_address(b, barrier, "the mbarrier", ALIGN, rank, generic=True)
    operands = (address.value, integer(b, size, "bytes", within=BYTES))
    return emit(b, op, *operands, pred=pred, scope=_scope(address, scope), space=address.space)


def _attempt(
    b: ir.IRBuilder,
    barrier: ir.Value,
    parity: Int | None,
    token: ir.Value | None,
    sem: str,
    scope: BarrierScope,
    suspend_ns: Int | None,
) -> tuple[OpRecord, list[ir.Value], Fields]:
    """The target's best instruction for one attempt at a wait, with its operands and fields."""
    if (parity is None) == (token is None):
        raise BuilderError("exactly one of parity and token must name the phase")
    address = _own(b, barrier)
    operands = [address.value, _token(b, token) if parity is None else _parity(b, parity)]
    if suspend_ns is not None:
        operands.append(integer(b, suspend_ns, "suspend_ns", within=(0, (1 << 32) - 1)))
    op = _TRY_WAIT
    if not available(b, op.needs):
        op, operands = _TEST_WAIT, operands[:2]
    fields = _ordering(b, address, sem, scope, default="acquire")
    fields["parity"], fields["hint"] = token is None, ", $3" * (len(operands) - 2)
    return op, operands, fields


def _parity(b: ir.IRBuilder, parity: Int) -> ir.Value:
    if (known := known_integer(parity)) is not None:
        parity = known
    elif getattr(parity, "type", None) is I1:
        return b.zext(parity, I32)
    return integer(b, parity, "parity", within=(0, 1))


def _token(b: ir.IRBuilder, token: ir.Value) -> ir.Value:
    if getattr(token, "type", None) != I64 or isinstance(token, ir.Constant):
        raise wrong_type(
            "the token",
            "the i64 that mbarrier.arrive returns",
            token,
            cure="a remote arrival has no token: wait by parity",
        )
    # Besides making no sense, this crashes the assembler for sm_80.
    if isinstance(token, ir.Argument) and b.function.name in settings_of(b.module).max_threads:
        raise BuilderError(
            "a token cannot be a kernel parameter: no mbarrier outlives a launch",
            cure="pass what mbarrier.arrive returns",
        )
    return token
