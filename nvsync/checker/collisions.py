"""Threads that store to one address in one instruction.

Lanes of a warp that store one value make one write. Other threads that do are tolerated. Whether
values are equal by construction, or only through the inputs, takes a run with other inputs.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nvsync.checker import race_messages
from nvsync.checker.outcome import RunOutcome
from nvsync.checker.records import AccessRecord, Overlap, overlap_across
from nvsync.ptx.effects import Scope
from nvsync.simulator.events import Access
from nvsync.simulator.lanes import WARP, Array, bits_of, lanes_of
from nvsync.simulator.memory import Region


def check_own_threads(record: AccessRecord, event: Access, outcome: RunOutcome) -> None:
    """For a weak store whose offsets are not all distinct."""
    region = event.region
    if region.rank is None and record.key < 0:
        across = overlap_across(record, record, None)
        if len(across.offsets) and not repeats_a_value(region, record, record, across, outcome):
            outcome.report(race_messages.race(region, record, record, across, None))
    table = record.table()
    ranked = table.argsort(kind="stable")
    offsets = np.take_along_axis(table, ranked, 1)
    rows, same = np.nonzero(offsets[:, 1:] == offsets[:, :-1])
    if len(same) and event.threads is None:
        where = rows if len(table) > 1 else None
        pairs = Overlap(
            offsets[rows, same], ranked[rows, same], ranked[rows, same + 1], where, where
        )
        differs = _differ(event.values, event.values, pairs)
        unknown = event.unknown
        if differs.any():
            pairs = pairs.only(differs)
            bits = bits_of(record.threads[np.append(pairs.earlier, pairs.later)])
            outcome.refute(
                record.actor.op,
                race_messages.collision(region, record, int(pairs.offsets[0]), bits),
            )
        elif (
            unknown is not None
            and unknown.shape[-1] > 1
            and unknown[..., np.append(pairs.earlier, pairs.later)].any()
        ):
            outcome.report(race_messages.unknown_collision(region, record, int(pairs.offsets[0])))
        else:
            _tolerate(region, record, record, pairs, event.values, outcome)


def check_own_atomics(record: AccessRecord, region: Region, outcome: RunOutcome) -> None:
    """For a strong write whose offsets are not all distinct."""
    op = record.actor.op
    if region.rank is None and record.key < 0 and record.mode.scope <= Scope.CLUSTER:
        across = overlap_across(record, record, None)
        if len(across.offsets):
            outcome.report(race_messages.race(region, record, record, across, None))
    outcome.crowded[op] = None
    if not (record.mode.commutes or outcome.knows(op, op)):
        outcome.add_rivals(record, record, region)


def repeats_a_value(
    region: Region, earlier: AccessRecord, later: AccessRecord, pairs: Overlap, outcome: RunOutcome
) -> bool:
    """Whether a race is that of a flag which any thread may raise at any time."""
    op = later.actor.op
    if not (
        earlier.actor.op is op and earlier.task is later.task and earlier.scalars and later.scalars
    ):
        return False
    if outcome.has_twins:  # whose rows are inputs, not clusters
        pairs = pairs._replace(earlier_rows=None, later_rows=None)
    if _differ(earlier.scalars, later.scalars, pairs).any():
        if outcome.has_twins:
            outcome.refute(op, race_messages.race(region, earlier, later, pairs, None))
        return False
    warning = race_messages.same_value(region, later, int(pairs.offsets[0]), -1)
    warning.parties = pairs.parties(earlier, later, ("writing", "writing"))
    is_sure = all(
        a is b and a.ndim == 1 for a, b in zip(earlier.scalars, later.scalars, strict=True)
    )
    outcome.tolerate((op, "apart"), warning, is_sure=is_sure)
    return True


def without_joint_stores(
    earlier: AccessRecord,
    later: AccessRecord,
    pairs: Overlap,
    missing: Array,
    own: int,
    outcome: RunOutcome,
    region: Region,
) -> Overlap:
    """The pairs that race. `missing` says which of the earlier threads are not known to be done.

    One of those who stored one value is enough for a read, and one of each warp for a write.
    """
    first, second = earlier.threads[pairs.earlier], later.threads[pairs.later]
    is_unknown = missing[pairs.earlier]
    is_own = lanes_of(own, later.task.width).mask[second] & (first == second) if own else False
    rows = 0 if pairs.later_rows is None else pairs.later_rows
    writes = (pairs.offsets * len(later.keys) + rows) * len(later.threads) + pairs.later
    writes = writes * WARP + (first // WARP if later.mode.writes else 0)
    racing = is_unknown & ~np.isin(writes, writes[~is_unknown | is_own])
    racing |= is_unknown & is_own  # which another plane may yet want
    if own and not later.mode.writes:
        racing &= ~lanes_of(earlier.companions, later.task.width).mask[second]
    pairs = pairs.only(racing)
    is_split = own and earlier.actor.op is later.actor.op and earlier.values and later.values
    if (
        is_split
        and len(pairs.offsets)
        and pairs.earlier_rows is pairs.later_rows is None
        and earlier.keys is later.keys
    ):
        differs = _differ(earlier.values, later.values, pairs)
        if not differs.any():
            _tolerate(region, earlier, later, pairs, [*earlier.values, *later.values], outcome)
            later.companions |= earlier.bits | earlier.companions
        elif outcome.has_twins:
            outcome.refute(later.actor.op, race_messages.race(region, earlier, later, pairs, None))
        return pairs.only(differs)
    return pairs


def _tolerate(
    region: Region,
    earlier: AccessRecord,
    later: AccessRecord,
    pairs: Overlap,
    values: Sequence[Array],
    outcome: RunOutcome,
) -> None:
    first, second = earlier.threads[pairs.earlier], later.threads[pairs.later]
    warning = None
    if (first // WARP != second // WARP).any():
        offset = int(pairs.offsets[(first // WARP != second // WARP).argmax()])
        warning = race_messages.same_value(region, later, offset, bits_of(np.append(first, second)))
    is_uniform = earlier is later and all(each.shape[-1] == 1 for each in values)
    outcome.tolerate((later.actor.op, "together"), warning, is_sure=is_uniform)


def _differ(own: Sequence[Array], theirs: Sequence[Array], pairs: Overlap) -> Array:
    differs = np.zeros(len(pairs.offsets), bool)
    for first, second in zip(own, theirs, strict=True):
        unequal = _picked(first, pairs.earlier, pairs.earlier_rows) != _picked(
            second, pairs.later, pairs.later_rows
        )
        differs |= unequal.any(-1).reshape(-1, len(differs)).any(0)
    return differs


def _picked(values: Array, columns: Array, rows: Array | None) -> Array:
    """As bytes, on a last axis."""
    columns = columns % values.shape[-1]
    picked = values[..., columns] if rows is None or values.ndim == 1 else values[rows, columns]
    return np.ascontiguousarray(picked)[..., None].view(np.uint8)
