"""Runs a launch without checking it, to see which memory it touches."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from nvsync.simulator.events import Access
from nvsync.simulator.machine import Limits, Machine
from nvsync.simulator.tasks import Grid


class TouchedMemory:
    """With `by_cta`, it also lists each CTA's plain accesses to global memory.

    `touched` has the buffer, the offset and whether it writes, by CTA. `stored` has the bytes that
    each CTA left, or None if they are unknown, by buffer and offset.
    """

    def __init__(self, grid: Grid, limits: Limits, *, by_cta: bool = False) -> None:
        self.ends: dict[tuple[str, str], int] = defaultdict(int)  # by space and name, in bytes
        self.touched: dict[int, set[tuple[str, int, bool]]] = defaultdict(set)
        self.stored: dict[tuple[str, int], dict[int, bytes | None]] = defaultdict(dict)
        self._by_cta = by_cta
        Machine(grid.program.image.memory, [grid], limits, listener=self._note).run()
        self.dynamic_shared = self.ends.get(("shared", grid.program.dynamic.name), 0)

    def _note(self, event: object) -> None:
        if not isinstance(event, Access) or not event.offsets.size:
            return
        region = event.region
        end = int(event.offsets.max()) + event.size - region.origin
        self.ends[region.space, region.name] = max(self.ends[region.space, region.name], end)
        if self._by_cta and region.space == "global" and not event.mode.scope:
            self._list(event)

    def _list(self, event: Access) -> None:
        ctas, name = event.actor.roster.ctas[event.actor.rank].tolist(), event.region.name
        for row, cta in enumerate(ctas):
            if event.row in (None, row):
                parts = (event.offsets, *event.values)
                offsets, *values = np.broadcast_arrays(
                    *(a[row] if a.ndim > 1 else a for a in parts)
                )
                for at, offset in enumerate(offsets.tolist()):
                    self.touched[cta].add((name, offset, event.mode.writes))
                    if event.mode.writes:
                        data = b"".join(value[at].tobytes() for value in values)
                        self.stored[name, offset][cta] = (
                            data if event.unknown is None and data else None
                        )
