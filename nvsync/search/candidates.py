"""The values worth trying for an input, from what the kernel compares, divides and wraps it by.

A *mark* is a value of the input at which some comparison turns. A *unit* is how much it must grow
for one more lap, tile or CTA.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, pairwise, zip_longest
from math import inf, isfinite, nan, prod
from typing import TypeVar

from nvsync.launches import Dim3
from nvsync.ptx import model
from nvsync.ptx.flow import Op
from nvsync.search.fills import ZEROS, Fill
from nvsync.search.inverses import Inverses, Scalar
from nvsync.search.origins import COUNTER, THREAD, Origin, sources_of
from nvsync.search.steering import Steering

_Candidate = TypeVar("_Candidate")

# Rows that lie so far apart stay aligned, and no two sums of a few hundred of them are equal.
PITCHES = tuple(16 * prime for prime in (257, 263, 269, 271, 277, 281, 283, 293))

_MOST_UNITS, _MOST_MARKS, _LARGEST_UNIT, _LONGEST_RING = 4, 24, 1 << 14, 1024
_TYPICAL_UNIT, _MOST_ENDS = 256, 2
_SCALING = frozenset(("mov", "cvt", "add", "sub", "mul", "mad", "shl"))


class Candidates:
    def __init__(self, steering: Steering, block: Dim3) -> None:
        self._steering, self._threads = steering, prod(block)
        self._inverses = Inverses(steering, block, {})
        self._marks: dict[Origin, list[Scalar]] = defaultdict(list)
        self._sentinels: dict[Origin, list[int]] = defaultdict(list)  # tested for equality
        self._units: dict[Origin, Counter[int]] = defaultdict(Counter)
        for op in steering.ops:
            if op.instruction.opcode in ("setp", "set", "min", "max"):
                first, second = sources_of(op)[:2]
                self._compare(op, first, second)
                self._compare(op, second, first)
            elif period := self._period(op):
                self._note_unit(op, sources_of(op)[0], period)

    def sizes(self, field: Origin) -> list[int]:
        """The first is large enough for most of the kernel to run."""
        units = [unit for unit, _ in self._units[field].most_common(_MOST_UNITS)]
        units = sorted({1, *units})
        typical = 3 * max([unit for unit in units[1:] if unit <= _TYPICAL_UNIT] or units[:2])
        marks = [int(mark) for mark in self._marks[field] if isfinite(mark)]
        near_marks = [mark + step for step in (0, 1, -1) for mark in marks if mark + step >= 0]
        laps = [*range(1, 10)]
        whole = ([lap * unit for lap in laps] for unit in units)
        partial = (
            [unit + 1, unit - 1, *(lap * unit + 1 for lap in laps), 3 * unit - 1]
            for unit in units[1:]
        )
        rings = [lap * unit for lap in self._rings for unit in units]
        threads = [self._threads * k + step for k in (1, 2) for step in (0, 1, -1)]
        later = [lap * unit for lap in range(10, 35) for unit in units]
        first = interleaved(*whole, [0, *near_marks], *partial, rings)
        negative = [mark for mark in self._sentinels[field] if mark < 0]
        return distinct([typical, *first, *negative, *threads, *later])

    def floats(self, field: Origin) -> list[float]:
        return distinct([1.0, 0.0, *self._around_marks(field), 0.5, -1.0, 2.0, 100.0])

    def clusters(self, axis: int, size: int) -> list[int]:
        """`size` is the number of CTAs in one, along this axis."""
        own = Origin("cta", axis), Origin("grid", axis)
        ctas = [int(mark) + step for o in own for mark in self._marks[o] for step in (1, 0)]
        ctas += [lap * unit + 1 for o in own for unit in self._units[o] for lap in (1, 2)]
        marked = [-(-count // size) for count in ctas if 0 < count <= _LONGEST_RING]
        usual = [2, 1, 3, 4, 5, 8, 6, 7, 9, 17, 33] if axis == 0 else [2, 1, 3]
        return distinct(interleaved(usual, marked))

    def fills(self, data: Origin) -> list[Fill]:
        steering, threads = self._steering, self._threads
        is_float = steering.dtype(data).kind == "f"
        marks = self._float_marks(data) if is_float else self._near_marks(data)
        marked = [  # in every element, and in one of 16
            Fill("choice", numbers)
            for mark in marks[:_MOST_MARKS]
            for numbers in ((mark,), (mark, *[0 if mark else 1] * 15))
        ]
        mixed = [Fill("choice", (0, 1, *marks[:_MOST_MARKS]), seed) for seed in range(2)]
        if steering.is_links(data):
            return self._links(data)
        if steering.is_offsets(data):
            return self._row_starts(data)
        if data in steering.in_addresses:
            least, seed = self._inverses.least_index(data), data.number
            apart = [Fill("shuffle", (least, run), seed) for run in (threads, 4 * threads, 32, 1)]
            close = [Fill("random", (least, least + n), seed) for n in (threads - 1, 3, 15, 1000)]
            return distinct([*interleaved(apart, close, marked, mixed), ZEROS])
        bits = 8 * steering.dtype(data).itemsize
        ranges = [(0, 9), (-100, 100), (0, 1), (0, 4 * threads)]
        ranges += [(-1, 1)] if is_float else [(0, (1 << bits) - 1)]
        usual = [Fill("random", each, data.number) for each in ranges]
        rising = [Fill("choice", (1,)), Fill("steps", (0, 1, 1)), Fill("steps", (1000, -1, -1))]
        return distinct(interleaved([*usual, ZEROS, *rising], marked, mixed))

    def _links(self, data: Origin) -> list[Fill]:
        """Every path ends: at a value that the kernel tests for, or at a link to itself."""
        marks = [int(mark) for mark in self._marks[data] if isfinite(mark)]
        if not marks:
            return [Fill("steps", (0, 1, 1)), *(Fill("links", (0,), n) for n in range(2)), ZEROS]
        ends = distinct(self._sentinels[data] or [n if n > 0 else -1 for n in marks])[:_MOST_ENDS]
        forests = [Fill("links", (end,), seed) for seed in range(2) for end in ends]
        return interleaved([Fill("choice", (end,)) for end in ends], forests)

    def _row_starts(self, data: Origin) -> list[Fill]:
        threads = self._threads
        lengths = [(1, 4), (0, 8), (1, 1), (threads, 3 * threads), (0, 2 * threads), (30, 34)]
        lengths += [(n, n) for n in self.sizes(data)[:_MOST_MARKS] if 0 < n <= _LARGEST_UNIT]
        return distinct([*(Fill("steps", (0, least, most)) for least, most in lengths), ZEROS])

    def _around_marks(self, origin: Origin) -> list[float]:
        """Floats at, between and beside its marks."""
        marks = sorted({float(mark) for mark in self._marks[origin] if isfinite(mark)})
        middles = [(low + high) / 2 for low, high in pairwise(marks)]
        near = [mark + side * max(abs(mark) / 4, 0.5) for mark in marks for side in (1, -1)]
        return [x for x in distinct(interleaved(marks, middles, near)) if x not in (0.0, 1.0)]

    def _float_marks(self, data: Origin) -> list[Scalar]:
        marks = self._marks[data]
        is_special = self._steering.is_tested_for_nan(data) or not all(map(isfinite, marks))
        special = [inf, nan] if is_special else []
        return [*special, *(mark for mark in marks if mark == -inf), *self._around_marks(data)]

    def _near_marks(self, data: Origin) -> list[Scalar]:
        marks = [int(mark) for mark in self._marks[data] if isfinite(mark)]
        return distinct(mark + step for step in (0, 1, -1) for mark in marks)

    @cached_property
    def _rings(self) -> list[int]:
        """The numbers of laps after which something happens to a loop's counter."""
        laps: list[int] = []
        for op in self._steering.ops:
            sources = sources_of(op)[:2] if op.instruction.opcode != "call" else []
            if len(sources) == 2 and COUNTER in self._steering.flow.of(op, sources[0]).origins:
                is_test = op.instruction.opcode in ("setp", "mul")
                mark = self._inverses.constant(op, sources[1]) if is_test else self._period(op)
                if isinstance(mark, int) and 4 < mark <= _LONGEST_RING:
                    laps += [mark + 2, 2 * mark + 2]
        return sorted(set(laps))[:_MOST_MARKS]

    def _compare(self, op: Op, own: model.Operand, other: model.Operand) -> None:
        """Notes the marks and units of the inputs behind `own`."""
        origins = self._steering.flow.of(op, own).origins
        if not origins - {THREAD, COUNTER}:
            return
        mark = self._inverses.constant(op, other)
        if mark is not None:
            for guess in self._inverses.guesses(op, own, mark):
                marks = self._marks[guess.origin]
                if guess.value not in marks and len(marks) < _MOST_MARKS:
                    marks.append(guess.value)
                is_exact = op.instruction.qualifiers[0] in ("eq", "ne") and COUNTER not in origins
                if is_exact and isinstance(mark, int) and mark == guess.value:
                    self._sentinels[guess.origin].append(mark)
        for scale in self._scales(op, own if mark is not None else other, mark is None):
            self._note_unit(op, own, scale)

    def _scales(self, op: Op, operand: model.Operand, by_threads: bool) -> Iterator[int]:
        """The steps in which a counter or an index goes."""
        flow, definitions = self._steering.flow, self._steering.definitions
        yield 1
        if by_threads and THREAD in flow.of(op, operand).origins:
            yield self._threads
        writers = (writer for writer, _ in definitions.of(op, operand))
        ops = {each for writer in writers for each in definitions.slice(writer, _SCALING)}
        for each in sorted(ops, key=lambda each: each.rank):
            opcode, sources = each.instruction.opcode, sources_of(each)
            if opcode in ("add", "mul", "mad", "shl"):
                kinds = {origin.kind for origin in flow.of(each, sources[0]).origins}
                step = self._inverses.constant(each, sources[1])
                if isinstance(step, int) and (
                    "counter" in kinds or ("cta" in kinds and opcode != "add")
                ):
                    yield 1 << min(abs(step), 32) if opcode == "shl" else abs(step)

    def _period(self, op: Op) -> int | None:
        """What it divides by or wraps at."""
        opcode, sources = op.instruction.opcode, sources_of(op)
        if opcode not in ("and", "rem", "div", "shr") or "pred" in op.instruction.qualifiers:
            return None
        number = self._inverses.constant(op, sources[1])
        if not isinstance(number, int):
            return None
        if opcode == "and":
            return -number if number < 0 else 1 << number.bit_length()
        return 1 << min(abs(number), 64) if opcode == "shr" else abs(number)

    def _note_unit(self, op: Op, operand: model.Operand, scale: int) -> None:
        """By how much each input must grow for the operand to grow by `scale`."""
        if not self._steering.flow.of(op, operand).origins - {THREAD, COUNTER}:
            return
        low, high = (self._inverses.guesses(op, operand, times * scale) for times in (1, 2))
        for first, second in zip(low, high, strict=False):
            if 1 < (unit := abs(second.value - first.value)) <= _LARGEST_UNIT:
                self._units[first.origin][round(unit)] += 1


def distinct(items: Iterable[_Candidate]) -> list[_Candidate]:
    return list(dict.fromkeys(items))


def interleaved(*lists: Iterable[_Candidate]) -> list[_Candidate]:
    return [item for item in chain(*zip_longest(*lists)) if item is not None]
