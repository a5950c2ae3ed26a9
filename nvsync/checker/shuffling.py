"""A schedule that mixes the instructions whose order a run has left open, by lot.

Some faults need several choices at once, such as one access between two of another thread. No one
pair leads to those. The lots are seeded, so every machine draws the same.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from random import Random

from nvsync.checker.ordering import Step
from nvsync.checker.policies import Policy
from nvsync.checker.versions import VersionedCell
from nvsync.ptx import idioms
from nvsync.ptx.effects import is_sequential
from nvsync.ptx.flow import Op
from nvsync.simulator.events import Access, Actor, MBarrierRef
from nvsync.simulator.lanes import units
from nvsync.simulator.problems import Party, Problem
from nvsync.simulator.schedule import Choice

_PARTS = 4  # into which the threads at one instruction are split, at most
_DRAWS = 16  # after which an instruction goes however slow it is
_WIDEST_TRUSTED = 16  # bytes of a vector that CUB takes for one access


class Shuffle(Policy):
    """Each instruction draws how slow it is, and how often it finds an old value."""

    def __init__(
        self, seed: int, ops: Iterable[Op], in_warps: Iterable[Op], *, may_tear: bool
    ) -> None:
        self._may_tear = may_tear
        random = self._random = Random(seed)
        self._speeds = {op: random.choice((1.0, 1.0, 0.25, 0.05)) for op in ops}
        self._persistence = random.choice((0.0, 0.5, 0.8))
        self.deferred = frozenset(self._speeds)
        self.chooses = seed % 2 > 0
        # Lanes that part at every poll would never come together again, which costs many steps.
        self._splitting = {op for op in in_warps if seed % 3 and not idioms.is_poll(op)}
        # A watchdog's trap is not meant for a wait that is starved on purpose.
        looks = (
            op
            for op in self._speeds
            if idioms.only_reads(op) or op.instruction.opcode == "mbarrier"
        )
        self._lags = {
            op: random.choice((0.0, 0.4, 0.8)) for op in looks if not idioms.has_watchdog(op)
        }

    def splits_warps_at(self, op: Op) -> bool:
        return op in self._splitting

    def next_held(self, count: int, op_of: Callable[[int], Op]) -> int:
        """The last to have been held is mostly the thread that ran last."""
        random = self._random
        at = count - 1 if random.random() < self._persistence else random.randrange(count)
        for _ in range(_DRAWS):
            if random.random() < self._speeds.get(op_of(at), 1.0):
                break
            at = random.randrange(count)
        return at

    def next_part(self, op: Op, bits: int, turn: int) -> int:
        if turn >= _PARTS - 1 or bits.bit_count() == 1:
            return bits
        parts = units(bits, 1) if op in self._splitting else units(bits)
        count = self._random.choice((1, (len(parts) + 1) // 2))
        return bits & sum(self._random.sample(parts, count))

    def chooses_at(self, op: Op) -> bool:
        is_load = op in self._lags and op.instruction.opcode != "mbarrier"
        return self.chooses and (is_load or is_sequential(op.instruction))

    def choose(self, access: Access, expected: bytes | None) -> Sequence[Choice]:
        found = {cell: len(cell.versions) - 1 for cell in self.cells(access)}
        newest = dict(found)
        for cell, last in newest.items():
            if self._lags_now(access.actor):
                found[cell] = self._random.randint(self.oldest_to_read(access, cell), last)
        if access.size <= _WIDEST_TRUSTED and (writer := _torn_writer(found)):
            if not self._may_tear:
                found = newest
            elif not self.tear:
                self.tear = [access.actor.party("reading"), writer.party("writing")]
        return [
            Choice(newest[cell] - at, cell.versions[at].data or b"") for cell, at in found.items()
        ]

    def is_late(self, actor: Actor, mbarrier: MBarrierRef) -> bool:
        phases = self.monitor.phases(actor.roster, mbarrier)
        return self._lags_now(actor) and phases.can_be_missed(Step(actor, 0), again=True)

    def _lags_now(self, actor: Actor) -> bool:
        return self._random.random() < self._lags.get(actor.op, 0.0)


def _torn_writer(found: dict[VersionedCell, int]) -> Actor | None:
    """Who stored a vector of which a load finds one element, beside an older value of another."""
    writers = [writer for cell, at in found.items() if (writer := cell.versions[at].writer)]
    missed = (version.writer for cell, at in found.items() for version in cell.versions[at + 1 :])
    return next((each.step.actor for later in missed for each in writers if each is later), None)


def torn_vector(tear: list[Party], consequence: Problem) -> Problem:
    message = f"a load can find only part of a vector, and then {consequence.message}"
    cure = "each element is an access of its own: load and store one scalar, of up to .b128"
    return Problem("torn-vector", message, cure, [*tear, *consequence.parties])
