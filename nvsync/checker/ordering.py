"""What the threads of one CTA know, and how releases, acquires and fences pass it on."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import TypeAlias

import numpy as np

from nvsync.checker import clocks
from nvsync.checker.clocks import (
    EXECUTED,
    NOTHING,
    PLANES,
    SEQUENCED,
    VISIBLE,
    Clock,
    Entry,
    Partition,
    join,
)
from nvsync.simulator.cta import Cta
from nvsync.simulator.events import Mode, Scope
from nvsync.simulator.flow import Op
from nvsync.simulator.lanes import Array, lanes_of, pack

# A CTA, a cluster or the GPU: two threads can synchronize within one that both their scopes span.
Domain: TypeAlias = tuple[Scope, int]
# What has been released through one location or barrier, in each domain.
Releases: TypeAlias = dict[Domain, Clock]

ANYWHERE: Domain = (Scope.WEAK, 0)  # holds everything, but only for the order of execution
_SPARE_COLUMNS, _MOST_TRACED_CTAS = 16, 16


class Order:
    """A thread knows its own past without its clock saying so."""

    def __init__(self, cta: Cta) -> None:
        self.index, self.width, self.threads = cta.index, cta.width, cta.machine.launch.threads
        self.clocks = Partition[Clock]((cta.threads, {}))
        self.columns = self.width  # the next mbarrier's
        self.unconverged = 0  # threads that have used an mbarrier since their warp last met
        # The last fence or strong operation of each kind, to name when one is too weak.
        self.signals: dict[tuple[Op, int], tuple[Mode, int]] = {}
        self._proxied: dict[
            int, Array
        ] = {}  # up to which stamp each thread's own past is on a plane
        self._fenced: dict[Domain, tuple[Partition[Clock], Array]] = {}  # as of each last fence
        self._observed: dict[Domain, Partition[Clock]] = {}  # for the next fence to acquire
        own, cluster, gpu = (
            (Scope.CTA, cta.index),
            (Scope.CLUSTER, cta.cluster.index),
            (Scope.GPU, 0),
        )
        self.domain = own
        # The order of execution through global flags only sharpens a message, at a cost per CTA.
        self._widest_traced = (
            Scope.GPU if prod(cta.machine.launch.grid) <= _MOST_TRACED_CTAS else Scope.CLUSTER
        )
        near = [own, cluster] if len(cta.cluster.ctas) > 1 else [own]
        self.domains = {
            Scope.WEAK: [],
            Scope.CTA: [own],
            Scope.CLUSTER: near,
            Scope.GPU: [*near, gpu] if cta.machine.launch.clusters > 1 else near,
        }

    @property
    def has_fenced(self) -> bool:
        return bool(self._fenced)

    def release(self, bits: int, now: int) -> Clock:
        """All that these threads know and have done."""
        clock = clocks.join_all([clock for _, clock in self.clocks.of(bits)])
        return self._stamped(clock, bits, now)

    def acquire(self, bits: int, clock: Clock) -> None:
        self.clocks.assign([(part, join(own, clock)) for part, own in self.clocks.of(bits)])

    def converge(self, groups: Sequence[int], orders_memory: bool, now: int) -> None:
        if orders_memory:
            self.clocks.assign([(group, self.release(group, now)) for group in groups])
        else:
            for group in groups:
                self.acquire(group, clocks.only(self.release(group, now), EXECUTED))
        self.unconverged &= ~sum(groups)

    def forget(self) -> None:
        """Its accesses outlive a CTA, and must not keep its clocks alive."""
        self._proxied.clear()
        self._fenced.clear()
        self._observed.clear()

    def publish(self, releases: Releases, bits: int, mode: Mode, now: int) -> None:
        """A strong write. A relaxed one releases what came before its thread's last fence."""
        domains = self.domains[mode.scope]
        if targets := [ANYWHERE] * (mode.scope <= self._widest_traced) + domains * mode.releases:
            clock, held = self.release(bits, now), [*map(releases.get, targets)]
            joined = {id(earlier): earlier for earlier in held}
            results = {key: join(earlier, clock) for key, earlier in joined.items()}
            releases.update(zip(targets, [results[id(earlier)] for earlier in held], strict=True))
        for domain in () if mode.releases else filter(self._fenced.__contains__, domains):
            partition, stamps = self._fenced[domain]
            for part, fenced in partition.of(bits):
                releases[domain] = join(releases.get(domain), self._stamped(fenced, part, stamps))

    def observe(self, releases: Releases, bits: int, mode: Mode) -> None:
        """A strong read. What a relaxed one finds waits for its thread's next fence."""
        found = {
            domain: releases[domain] for domain in self.domains[mode.scope] if domain in releases
        }
        acquired = [*found.values()] if mode.acquires else []
        everything = releases.get(ANYWHERE)
        if everything and not any(clock is everything for clock in acquired):
            acquired.append(clocks.only(everything, EXECUTED))
        if acquired:
            self.acquire(bits, clocks.join_all(acquired))
        if mode.acquires:
            return
        for domain, clock in found.items():
            observed = self._observed.setdefault(domain, Partition((-1, NOTHING)))
            observed.update(bits, lambda earlier: join(earlier, clock))  # noqa: B023

    def fence(self, bits: int, mode: Mode, now: int) -> None:
        domains = self.domains[mode.scope]
        for domain in filter(self._observed.__contains__, domains if mode.acquires else ()):
            for part, clock in self._observed[domain].of(bits):
                if clock:
                    self.acquire(part, clock)
            self._observed[domain].assign([(bits, NOTHING)])
        for domain in domains if mode.releases else ():
            if domain not in self._fenced:
                self._fenced[domain] = Partition(), np.zeros(self.width, np.int32)
            partition, stamps = self._fenced[domain]
            partition.assign(self.clocks.of(bits))
            stamps[lanes_of(bits, self.width).select] = now

    def sequence(self, fences: Releases, bits: int, scope: Scope, now: int) -> None:
        """A fence.sc. Its place in their order rules out stale reads, but protects no data."""
        clock = clocks.only(clocks.raised(self.release(bits, now), VISIBLE, SEQUENCED), SEQUENCED)
        for domain in self.domains[scope]:
            clock = join(fences.get(domain), clock)
        for domain in self.domains[scope]:
            fences[domain] = clock
        self.acquire(bits, clock)

    def proxy_fence(self, bits: int, source: int, target: int, now: int) -> None:
        self.clocks.update(bits, lambda clock: clocks.raised(clock, source, target))
        select = lanes_of(bits, self.width).select
        own = self._proxied.setdefault(target, np.zeros(self.width, np.int32))
        own[select] = now if source == VISIBLE else self._proxied.get(source, own)[select]

    def proxied(self, plane: int, stamp: int) -> int:
        """The threads whose own event at `stamp` they have made visible on `plane`."""
        if plane <= SEQUENCED:
            return -1
        return pack(self._proxied[plane] >= stamp) if plane in self._proxied else 0

    def with_phases(self, clock: Clock | None, column: int, phases: int) -> Clock:
        clock = clock or {}
        entry = clocks.entry_of(clock, self.index) or self._blank()
        stamps = entry.widened(
            column + 1 if column < entry.stamps.shape[1] else 2 * column - self.width + 1
        )
        stamps[: VISIBLE + 1, column] = phases
        return clocks.with_entry(clock, self.index, entry.succeeded_by(stamps))

    def _blank(self) -> Entry:
        return Entry(np.zeros((PLANES, self.width + _SPARE_COLUMNS), np.int32), self.threads)

    def _stamped(self, clock: Clock, bits: int, when: int | Array) -> Clock:
        """With the threads' own past up to one stamp, or one each."""
        entry = clocks.entry_of(clock, self.index) or self._blank()
        stamps, select = entry.stamps.copy(), lanes_of(bits, self.width).select
        if isinstance(when, int):
            stamps[: VISIBLE + 1, select] = when
        else:
            stamps[: VISIBLE + 1, select] = np.maximum(stamps[: VISIBLE + 1, select], when[select])
        for plane, own in self._proxied.items():
            upto = own[select] if isinstance(when, int) else np.minimum(own[select], when[select])
            stamps[plane, select] = np.maximum(stamps[plane, select], upto)
        return clocks.with_entry(clock, self.index, entry.succeeded_by(stamps))
