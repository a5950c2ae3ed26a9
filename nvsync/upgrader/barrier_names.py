"""The ways to spell a CTA barrier in IR, and which of them each dialect's reader knows.

The builders' records say the same of the new names, but importing them costs more time than
upgrading a file does.
"""

from __future__ import annotations

from typing import NamedTuple

from nvsync.target import Dialect

ASM = "asm"  # stands for an intrinsic's name where the spelling is inline asm


class BarrierKind(NamedTuple):
    """One PTX instruction, whose operands are an id, perhaps a count, and any predicate."""

    action: str  # sync, arrive, or a reduction: popc, and, or
    aligned: bool
    counted: bool

    @property
    def reduces(self) -> bool:
        return self.action not in ("sync", "arrive")

    @property
    def opcode(self) -> str:
        action = self.action
        if self.reduces:
            action = f"red.{action}.{'u32' if action == 'popc' else 'pred'}"
        return f"{'bar' if self.aligned else 'barrier'}.{action}"


class BarrierName(NamedTuple):
    name: str
    barrier: BarrierKind
    result: str
    parameters: tuple[str, ...]
    legacy: bool = False
    takes_id: bool = True  # otherwise it is barrier 0

    @property
    def signature(self) -> str:
        return f"({', '.join(self.parameters)})"


def _unified(barrier: BarrierKind) -> BarrierName:
    action = f"red.{barrier.action}" if barrier.reduces else barrier.action
    suffix = ".aligned" * barrier.aligned + (".count" if barrier.counted else ".all")
    result = {"popc": "i32", "and": "i1", "or": "i1"}.get(barrier.action, "void")
    parameters = ("i32",) * (1 + barrier.counted) + ("i1",) * barrier.reduces
    return BarrierName(f"llvm.nvvm.barrier.cta.{action}{suffix}", barrier, result, parameters)


def _legacy(name: str, barrier: BarrierKind) -> BarrierName:
    takes_id = not name.startswith("barrier0")
    parameters = ("i32",) * (takes_id + barrier.counted + barrier.reduces)
    result = "i32" if barrier.reduces else "void"
    return BarrierName(f"llvm.nvvm.{name}", barrier, result, parameters, True, takes_id)


_UNIFIED = {
    barrier: _unified(barrier)
    for action in ("sync", "arrive", "popc", "and", "or")
    for aligned in (True, False)
    for barrier in (BarrierKind(action, aligned, True), BarrierKind(action, aligned, False))
    if barrier.counted or action != "arrive"
}
# Of several names for one barrier, the first that can take the id is chosen.
_LEGACY = (
    _legacy("barrier0", BarrierKind("sync", aligned=True, counted=False)),
    _legacy("bar.sync", BarrierKind("sync", aligned=True, counted=False)),
    _legacy("barrier.n", BarrierKind("sync", aligned=True, counted=False)),
    _legacy("barrier", BarrierKind("sync", aligned=True, counted=True)),
    _legacy("barrier.sync", BarrierKind("sync", aligned=False, counted=False)),
    _legacy("barrier.sync.cnt", BarrierKind("sync", aligned=False, counted=True)),
    _legacy("barrier0.popc", BarrierKind("popc", aligned=True, counted=False)),
    _legacy("barrier0.and", BarrierKind("and", aligned=True, counted=False)),
    _legacy("barrier0.or", BarrierKind("or", aligned=True, counted=False)),
)
SPELLINGS = {spelling.name: spelling for spelling in (*_UNIFIED.values(), *_LEGACY)}


def _is_unified(barrier: BarrierKind, dialect: Dialect) -> bool:
    return dialect == "llvm22" or (dialect == "llvm21" and not barrier.reduces)


def belongs(spelling: BarrierName, dialect: Dialect) -> bool:
    """Whether IR in `dialect` uses this name."""
    if dialect == "libnvvm" and spelling.name == "llvm.nvvm.barrier":
        return False  # libNVVM has another signature under that name
    return spelling.legacy != _is_unified(spelling.barrier, dialect)


def takes(spelling: BarrierName, barrier_id: int | None) -> bool:
    """Whether this name can have that id, which is None if it is only known at run time."""
    if spelling.name == "llvm.nvvm.bar.sync":
        return barrier_id is not None  # LLVM 20 aborts otherwise
    return spelling.takes_id or barrier_id == 0


def spell(barrier: BarrierKind, barrier_id: int | None, dialect: Dialect) -> BarrierName:
    """The intrinsic that `dialect` has for a barrier, or else inline asm."""
    for spelling in (_UNIFIED[barrier], *_LEGACY):
        if (
            spelling.barrier == barrier
            and belongs(spelling, dialect)
            and takes(spelling, barrier_id)
        ):
            return spelling
    return _UNIFIED[barrier]._replace(name=ASM)
