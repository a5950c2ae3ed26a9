"""Notes which ways a run's conditions go, and how near its comparisons come to turning."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nvsync.ptx.flow import Op
from nvsync.search.inverses import Scalar
from nvsync.search.origins import sources_of, type_of
from nvsync.search.steering import condition_of
from nvsync.simulator.dtypes import BOOL, dtype_of
from nvsync.simulator.operands import Decoder, Reader
from nvsync.simulator.state import Strand

BELOW, EQUAL, ABOVE = 1, 2, 4  # a bit for each order of a comparison's sides
FALSE, TRUE = 1, 2  # a bit for each way of a condition
COMPARED_TYPES = {f"{kind}{bits}" for kind in "bsu" for bits in (16, 32, 64)} | {"f32", "f64"}

_MOST_LOOKS = 48  # at one comparison in one launch


class Nearest(NamedTuple):
    """How the sides of a comparison have stood, and their values when they differed least."""

    orders: int
    left: Scalar = 0
    right: Scalar = 0


class Watcher:
    """It files what it sees of an instruction under the `number` that it is given."""

    def __init__(self) -> None:
        self.comparisons: dict[int, Nearest] = {}
        self.conditions: dict[int, int] = {}

    def watch_comparison(self, d: Decoder, number: int) -> None:
        kind = type_of(d.op)
        dtype = np.dtype(f"f{dtype_of(kind).itemsize}") if kind[0] == "f" else dtype_of(kind)
        readers: list[Reader] = []

        def look(strand: Strand) -> bool:
            if not readers:
                readers.extend(d.source(x, dtype) for x in sources_of(d.op)[:2])
            left, right = np.broadcast_arrays(*(strand.lanes.take(r(strand)) for r in readers))
            gaps = (left.astype(float) - right.astype(float)).ravel()
            orders = BELOW * (gaps.min() < 0) + EQUAL * (not gaps.all()) + ABOVE * (gaps.max() > 0)
            at = np.abs(gaps).argmin()
            now = Nearest(int(orders), left.flat[at].item(), right.flat[at].item())
            before = self.comparisons.get(number, now)
            best = min(before, now, key=lambda each: abs(each.left - each.right))
            self.comparisons[number] = best._replace(orders=before.orders | now.orders)
            return before.orders | now.orders != BELOW | EQUAL | ABOVE

        _look_before(d.op, look, _MOST_LOOKS)

    def watch_condition(self, d: Decoder, number: int) -> None:
        condition = condition_of(d.op)
        assert condition
        read = d.source(condition, BOOL)

        def look(strand: Strand) -> bool:
            values = strand.lanes.take(read(strand))
            ways = TRUE * bool(values.any()) | FALSE * (not values.all())
            self.conditions[number] = self.conditions.get(number, 0) | ways
            return self.conditions[number] != TRUE | FALSE

        _look_before(d.op, look, 16 * _MOST_LOOKS)


def _look_before(op: Op, look: Callable[[Strand], bool], most: int) -> None:
    """Has `look` see the threads that reach `op`, `most` times or until it returns False."""
    inner, looks = op.run, 0

    def run(strand: Strand) -> Op | None:
        nonlocal inner, looks
        looks += 1
        goes_on = look(strand) and looks < most
        op.run = inner
        try:
            return (inner or strand.cta.world.decode)(strand)
        finally:
            inner = op.run  # an instruction replaces it as it is decoded
            op.run = run if goes_on else inner

    op.run = run
