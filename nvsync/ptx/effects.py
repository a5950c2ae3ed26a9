"""How an instruction accesses and orders memory, and what that means for a whole program."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple, TypeAlias

from nvsync.ptx.flow import register_names, split_operands
from nvsync.ptx.model import TYPE_BYTES, Function, Instruction

Proxy: TypeAlias = Literal["generic", "async", "tensormap", "read-only"]


class Scope(IntEnum):
    """A weak operation has none."""

    WEAK = 0
    CTA = 1
    CLUSTER = 2
    GPU = 3
    SYS = 4


@dataclass(frozen=True)
class Mode:
    writes: bool = False
    scope: Scope = Scope.WEAK
    acquires: bool = False
    releases: bool = False
    updates: bool = False  # it reads and writes as one
    observes: bool = False  # it is a strong read that can start an acquire, which `red` is not
    proxy: Proxy = "generic"
    commutes: str = ""  # the operation, if nobody sees its result and its order does not matter
    element: int = 0  # the bytes that are atomic as one, if it is strong
    span: int = 1  # how many threads make the access as one, such as a warp's 32


class Engine(NamedTuple):
    """Carries out asynchronous operations. To each thread it is another thread, with two tracks."""

    name: str
    starts: tuple[str, ...]  # the mnemonics that use it
    noun: str
    reads: str  # the track on which its reads end
    writes: str
    wait: str
    outlives: bool = False  # whether it goes on after its CTA has exited


COPY = Engine("cp.async", ("cp.async.c", "cp.async.m", "cp.async.w"), "copy", "copy", "copy",
              "commit it and use cp.async.wait_group")  # fmt: skip
BULK = Engine("cp.async.bulk", ("cp.async.bulk", "cp.reduce"), "copy", "bulk read", "bulk write",
              "commit it and use cp.async.bulk.wait_group", outlives=True)  # fmt: skip
WGMMA = Engine("wgmma", ("wgmma",), "wgmma", "wgmma", "wgmma", "commit it and use wgmma.wait_group")
TCGEN05 = Engine("tcgen05.mma", ("tcgen05",), "product", "tcgen05", "tcgen05",
                 "follow it with tcgen05.commit, and wait on that mbarrier", True)  # fmt: skip
TCGEN05_COPY = TCGEN05._replace(name="tcgen05.cp", noun="copy")
ENGINES = (COPY, BULK, WGMMA, TCGEN05)
OWN_TRACK = "thread"

SPACES = {
    **{name: name for name in ("global", "shared", "shared::cluster", "local", "const", "param")},
    "shared::cta": "shared",
    "param::entry": "param",
    "param::func": "param",
}
_SCOPES = {scope.name.lower(): scope for scope in Scope if scope} | {"gl": Scope.GPU}
_ASYNCHRONOUS = ("wgmma", "tcgen05", "clusterlaunchcontrol", "tensormap")


@dataclass(frozen=True)
class Traits:
    """What a kernel may do. The checker keeps no account of anything else."""

    tracks: tuple[str, ...] = (OWN_TRACK,)
    scopes: frozenset[Scope] = frozenset()  # of its fences, acquires and releases
    sequences: frozenset[Scope] = frozenset()  # and of each fence.sc
    listens: bool = False  # whether it can synchronize through memory
    is_synchronous: bool = True
    cancels: bool = False  # clusters that have not started
    uses_warpgroups: bool = False
    is_blackwell: bool = False  # it uses tcgen05
    cta_groups: frozenset[str] = frozenset()  # of its tcgen05 instructions


def scope_of(instruction: Instruction, default: Scope) -> Scope:
    return next((_SCOPES[word] for word in instruction.qualifiers if word in _SCOPES), default)


def mode_of(instruction: Instruction, sm: int) -> Mode:
    """Of `ld`, `ldu`, `st`, `atom` or `red`."""
    opcode, words = instruction.opcode, set(instruction.qualifiers)
    updates = opcode in ("atom", "red")
    # Before sm_70, a load that bypasses the L1 cache was the way to poll.
    is_strong = words & {"volatile", "mmio"} or (sm < 70 and words & {"cg", "cv"})
    scope = scope_of(instruction, Scope.SYS if is_strong else Scope.GPU if updates else Scope.WEAK)
    kind = [word for word in instruction.qualifiers if word in TYPE_BYTES][-1]
    return Mode(
        writes=updates or opcode == "st",
        scope=scope,
        acquires=bool(words & {"acquire", "acq_rel"}),
        releases=bool(words & {"release", "acq_rel"}),
        updates=updates,
        observes=bool(scope) and opcode in ("ld", "atom"),
        proxy="read-only" if "nc" in words or opcode == "ldu" else "generic",
        element=TYPE_BYTES[kind.removesuffix("x2")],
    )


def is_thread_fence(instruction: Instruction) -> bool:
    words = instruction.qualifiers
    return instruction.opcode in ("fence", "membar") and (
        "proxy" not in words or "async::generic" in words
    )


def is_sequential(instruction: Instruction) -> bool:
    is_sc = instruction.opcode == "membar" or "sc" in instruction.qualifiers
    return is_sc and is_thread_fence(instruction)


def is_contested(instruction: Instruction, sm: int) -> bool:
    """Whether its outcome can depend on who comes first."""
    opcode, words = instruction.opcode, instruction.qualifiers
    if opcode in ("ld", "st", "atom", "red"):
        is_typed = not TYPE_BYTES.keys().isdisjoint(words)
        return is_typed and "async" not in words and bool(mode_of(instruction, sm).scope)
    return opcode in ("mbarrier", "clusterlaunchcontrol", "setmaxnreg") or is_sequential(
        instruction
    )


def _uses_an_atom(function: Function) -> bool:
    atoms = [i for i in function.instructions if i.opcode == "atom"]
    results = {name for i in atoms for name in register_names(i.operands[:1])}
    sources = (split_operands(i)[1] for i in function.instructions if results)
    return any(not results.isdisjoint(register_names(each)) for each in sources)


def traits_of(functions: Iterable[Function]) -> Traits:
    functions = list(functions)
    spellings = {(i.opcode, i.qualifiers): i for f in functions for i in f.instructions}.values()
    names = [instruction.mnemonic for instruction in spellings]
    opcodes = {instruction.opcode for instruction in spellings}
    fences = [*filter(is_thread_fence, spellings)]
    accesses = [i for i in spellings if i.opcode in ("ld", "st", "atom", "red")]
    ordered = [i for i in accesses if {"acquire", "release", "acq_rel"} & {*i.qualifiers}]
    engines = [e for e in ENGINES if any(name.startswith(e.starts) for name in names)]
    strong = {"relaxed", "acquire", "volatile", "mmio", "cg", "cv"}
    return Traits(
        tracks=(OWN_TRACK, *dict.fromkeys(t for e in engines for t in (e.reads, e.writes))),
        scopes=frozenset(scope_of(i, Scope.GPU) for i in (*fences, *ordered)),
        sequences=frozenset(scope_of(i, Scope.GPU) for i in filter(is_sequential, fences)),
        listens=bool(fences or ordered)
        or any(i.opcode == "ld" and strong & {*i.qualifiers} for i in accesses)
        or any(map(_uses_an_atom, functions)),
        is_synchronous=opcodes.isdisjoint(_ASYNCHRONOUS) and not any("async" in n for n in names),
        cancels="clusterlaunchcontrol" in opcodes,
        is_blackwell="tcgen05" in opcodes,
        uses_warpgroups=not opcodes.isdisjoint(("wgmma", "setmaxnreg", "tcgen05")),
        cta_groups=frozenset(
            w for i in spellings if i.opcode == "tcgen05" for w in i.qualifiers if "cta_group" in w
        ),
    )
