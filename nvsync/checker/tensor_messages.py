"""Says what is wrong with a use of tensor memory, and how to mend it."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from nvsync.checker.ordering import Order, Step
from nvsync.ptx.effects import TCGEN05
from nvsync.simulator.events import TensorCells
from nvsync.simulator.lanes import runs
from nvsync.simulator.problems import Party, Problem, spell

_NOUNS = {"ld": "load", "st": "store", "mma": "product", "cp.4x256b": "copy", "cp": "copy"}
_ROLES = {"alloc": "allocating it", "dealloc": "freeing it"}
_BY_WARPS = ("ld", "st")
_BEFORE_DEALLOC = "wait for every access, and put a barrier (for a pair, the cluster's) before it"


class TensorUse(NamedTuple):
    step: Step
    kind: str
    footprint: TensorCells
    chain: Hashable = None

    def party(self, order: Order) -> Party:
        operand, verb = self.footprint.operand, "writing" if self.footprint.writes else "reading"
        role = _ROLES.get(self.kind) or f"{verb} it{f' as {operand}' * bool(operand)}"
        return order.party(self.step, role)

    @property
    def noun(self) -> str:
        return f"a {_NOUNS.get(self.kind, self.kind)}"


def race(order: Order, earlier: TensorUse, later: TensorUse, lacks_wait: bool) -> Problem:
    subject, parties = _subject(order, earlier, later), _parties(order, earlier, later)
    if lacks_wait:
        message = f"{subject} can come before {earlier.noun} has ended"
        cure = f"{_wait_for(earlier)}; another warp also needs a barrier after that"
        return Problem("missing-wait", message, cure, parties)
    cure = f"{_wait_for(earlier)}, and put a barrier between the two"
    return Problem("data-race", f"{subject} races with {earlier.noun}", cure, parties)


def unfenced(order: Order, earlier: TensorUse, later: TensorUse, side: str) -> Problem:
    return Problem(
        "missing-tensor-fence",
        f"only a relaxed signal orders {_subject(order, earlier, later)} after {earlier.noun},"
        f" with no tcgen05 fence {side} it",
        f"put tcgen05.fence::{side}_thread_sync {side} the "
        + ("signal" if side == "before" else "wait"),
        _parties(order, earlier, later),
    )


def across_warps(order: Order, earlier: TensorUse, later: TensorUse) -> Problem:
    return Problem(
        "pipelined-across-warps",
        f"{_subject(order, earlier, later)} relies on the pipeline to follow {earlier.noun} of"
        " another warp, which PTX ISA 9.4 no longer promises",
        _wait_for(earlier),
        _parties(order, earlier, later),
    )


def freed_in_use(order: Order, access: TensorUse, dealloc: TensorUse) -> Problem:
    """Shipped kernels leave a load unordered, though never a product."""
    place, parties = _place(order, access, dealloc), _parties(order, access, dealloc)
    code = "unordered-dealloc" if access.kind in _BY_WARPS else "freed-in-use"
    message = f"{place} can be freed before {access.noun} has ended"
    return Problem(code, message, _BEFORE_DEALLOC, parties)


def after_dealloc(order: Order, dealloc: TensorUse, access: TensorUse, is_ordered: bool) -> Problem:
    if not is_ordered:
        return freed_in_use(order, access, dealloc)
    message = f"{_subject(order, dealloc, access)} comes after that is freed"
    parties = _parties(order, dealloc, access)
    return Problem("unallocated", message, "free it after its last use", parties)


def unallocated(order: Order, use: TensorUse, columns: int) -> Problem:
    outside = use._replace(footprint=use.footprint._replace(columns=columns))
    message = f"{_subject(order, outside, use)} lies in no allocation"
    cure = "start from the address that tcgen05.alloc wrote, and allocate all columns that are used"
    return Problem("unallocated", message, cure, [use.party(order)])


def before_allocation(order: Order, allocation: TensorUse, use: TensorUse) -> Problem:
    message = f"{_subject(order, allocation, use)} can come before that is allocated"
    cure = "put a barrier after tcgen05.alloc"
    return Problem("unallocated", message, cure, _parties(order, allocation, use))


def leaked(order: Order, allocation: TensorUse) -> Problem:
    message = f"{_place(order, allocation, allocation)} is never freed"
    cure = "let a warp execute tcgen05.dealloc before the CTA exits, on every path"
    return Problem("never-freed", message, cure, [allocation.party(order)])


def relinquished_early(order: Order, allocation: TensorUse, step: Step) -> Problem:
    message = "the right to allocate tensor memory can be given up before an allocation"
    parties = [order.party(step, "giving it up"), allocation.party(order)]
    return Problem("bad-allocation", message, "let the warp that allocates give it up", parties)


def _wait_for(use: TensorUse) -> str:
    return f"use tcgen05.wait::{use.kind}" if use.kind in _BY_WARPS else TCGEN05.wait


def _place(order: Order, first: TensorUse, second: TensorUse) -> str:
    columns = spell("column", tuple(runs(first.footprint.columns & second.footprint.columns)))
    return f"tensor memory ({columns} of CTA {order.roster.ctas[second.footprint.rank][0]})"


def _subject(order: Order, earlier: TensorUse, later: TensorUse) -> str:
    return f"{later.noun} in {_place(order, earlier, later)}"


def _parties(order: Order, earlier: TensorUse, later: TensorUse) -> list[Party]:
    return [later.party(order), earlier.party(order)]
