"""The order of `fence.sc`. One such fence synchronizes with every later one.

A run that reads only the newest values stands for all orders of its fences, so it may count only
on those that are forced: where an access after one fence is seen to precede one before another.
"""

from __future__ import annotations

from nvsync.checker import clocks
from nvsync.checker.clocks import EXECUTED, NOTHING, VISIBLE, Plane, join
from nvsync.checker.ordering import Order, Releases, Step
from nvsync.ptx.effects import Mode, Scope
from nvsync.simulator.forking import Forked


class Forced(Forked):
    """The fences that come before a cell's reads and writes."""

    def __init__(self) -> None:
        self._reads = self._writes = NOTHING

    def pass_on(self, order: Order, step: Step, is_global: bool, writes: bool) -> None:
        if writes:
            self._reads, self._writes = NOTHING, join(self._writes, self._reads)
        order.acquire(
            step.rank,
            step.bits,
            clocks.imported(self._writes, order.key) if is_global else self._writes,
        )
        planes = [_planes(order, step.rank, scope) for scope in order.traits.sequences]
        views = [clock.content for _, clock in order.views(step)]
        if not any(past in held for past, _ in planes for held in (order.own, *views)):
            return
        released = order.release(step)
        own = clocks.join_all(
            clocks.of_planes([due], clocks.on(released, past)) for past, due in planes
        )
        own = clocks.exported(own, order.key) if is_global else own
        if writes:
            self._writes = join(self._writes, own)
        else:
            self._reads = join(self._reads, own)


def follow_forced(order: Order, step: Step, scope: Scope) -> None:
    planes = [_planes(order, step.rank, each) for each in order.traits.sequences if each <= scope]
    for bits, clock in order.views(step):
        known = clocks.on(clock, *(due for _, due in planes))
        order.acquire(step.rank, bits, clocks.of_planes((EXECUTED, VISIBLE), known))
    order.bridge(step, [VISIBLE], [past for past, _ in planes])


def follow_all(order: Order, step: Step, scope: Scope, fences: Releases) -> None:
    """For a run that chooses what each read finds: its fences come in the order that they run."""
    mode = Mode(scope=scope, acquires=True, releases=True)
    order.publish(fences, step, mode, is_global=True, reach=scope)
    order.observe(fences, step, mode, is_global=True, reach=scope)


def _planes(order: Order, rank: int, scope: Scope) -> tuple[Plane, Plane]:
    """What fences before a thread have released, and what its next fence must acquire."""
    if scope > Scope.CLUSTER:
        name = f"{scope.name} {order.task.device * (scope == Scope.GPU)}"
        return f"past {name}", f"due {name}"
    domain = rank if scope == Scope.CTA else -1
    return ("past", domain), ("due", domain)
