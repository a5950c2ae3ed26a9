"""The groups into which threads gather their asynchronous operations."""

from __future__ import annotations

from dataclasses import dataclass

from nvsync.checker.ordering import Order, Step
from nvsync.ptx.effects import Engine
from nvsync.simulator.forking import Forked


@dataclass(eq=False)
class _CommitGroup(Forked):
    stamp: int
    bits: int  # who has committed it and not yet waited for it
    unread: int  # the same, for a wait that is only for the reads


class CommitGroups(Forked):
    """Those of one engine in one CTA."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._committed: list[_CommitGroup] = []

    def commit(self, step: Step) -> None:
        self._committed.append(_CommitGroup(step.stamp, step.bits, step.bits))

    def wait(self, order: Order, step: Step, pending: int, reads_only: bool) -> None:
        """Ends all but each thread's `pending` newest groups."""
        engine, committed = self._engine, self._committed
        tracks = {engine.reads} if reads_only else {engine.reads, engine.writes}
        with_newer = [step.bits] + [0] * min(pending, len(committed))  # at least 0, 1, ... groups
        unsettled, ended, visited = step.bits, 0, 0
        for group in reversed(committed):
            # Whoever has already waited for a group has waited for all older ones.
            unsettled &= ~(group.bits & ~group.unread) if reads_only else -1
            if not unsettled:
                break
            visited += 1
            done = group.bits & unsettled & with_newer[-1]
            if done & ~ended:
                for track in tracks:
                    order.complete(step.rank, done & ~ended, track, group.stamp)
            for newer in reversed(range(1, len(with_newer))):
                with_newer[newer] |= with_newer[newer - 1] & group.bits
            ended |= done
            group.unread &= ~done
            group.bits &= -1 if reads_only else ~done
        if visited:
            committed[-visited:] = [group for group in committed[-visited:] if group.bits]
