"""Catches the host at pinned or managed memory that work which it has not waited for may use.

Such pages are protected, so that the first load or store to each comes to us. A system call fails
on a protected page, so only those are that a correct program is most unlikely to hand to one.
"""

from __future__ import annotations

from collections.abc import Callable
from mmap import PAGESIZE, PROT_READ, PROT_WRITE

from nvsync.hosts.cuda.allocations import Allocation
from nvsync.hosts.cuda.wire import Wire
from nvsync.sessions import Mark
from nvsync.simulator.memory import round_up


class Guards:
    def __init__(self) -> None:
        # A callback, or a kernel that can signal the host, orders it in a way that we cannot see.
        self.host_may_be_ordered = False
        self._until: dict[range, Mark] = {}

    def cover(
        self, wire: Wire, within: Allocation, start: int, end: int, until: Mark, reads: bool
    ) -> None:
        """The pages that lie wholly between two addresses. With `reads`, the host may read them."""
        if within.kind in ("pinned", "managed"):
            is_to_the_end = end >= within.buffer.base + len(within.data)
            end = round_up(end, PAGESIZE) if is_to_the_end else end - end % PAGESIZE
            if pages := range(round_up(start, PAGESIZE), end):
                if not (reads and pages in self._until):
                    wire.protect(pages, PROT_READ if reads else 0)
                self._until[pages] = until

    def open_page(self, wire: Wire, address: int) -> None:
        start = address - address % PAGESIZE
        wire.protect(range(start, start + PAGESIZE), PROT_READ | PROT_WRITE)

    def lift(self, wire: Wire, which: Callable[[range, Mark], bool]) -> None:
        for pages in [pages for pages, until in self._until.items() if which(pages, until)]:
            wire.protect(pages, PROT_READ | PROT_WRITE)
            del self._until[pages]

    def lift_within(self, wire: Wire, start: int, size: int) -> None:
        if self._until:
            self.lift(wire, lambda pages, _: pages.start < start + size and start < pages.stop)
