"""The inputs that a search may vary, with the values to try for each."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle, islice
from math import isfinite, prod

from nvsync.launches.shared_memory import static_bytes
from nvsync.search.candidates import PITCHES, Candidates, distinct, interleaved
from nvsync.search.descriptions import Description
from nvsync.search.inputs import Inputs, Setting
from nvsync.search.origins import SHARED_SIZE, Origin
from nvsync.search.steering import Steering
from nvsync.simulator.program import MAX_SHARED_BYTES
from nvsync.target import TARGETS

# Along each axis. Clusters that talk to each other cannot be simulated as one.
_MOST_CLUSTERS, _MOST_THAT_WAIT = (1024, 16, 8), (17, 3, 2)
_LARGEST_FACTOR, _LARGEST_INDEX = 1 << 14, 1 << 24  # so that no index overflows
_MOST_VALUES, _SEEDS = 4096, 16


@dataclass(frozen=True)
class Dimension:
    """`allowed` bounds an integer. It `is_invented` unless the user has bounded or described it."""

    origin: Origin
    candidates: list[Setting]
    allowed: range | None = None
    is_invented: bool = True

    def nearest(self, value: float) -> int | float | None:
        """The least allowed value from `value` up, or else the greatest."""
        if not isfinite(value):
            return None
        if self.allowed is None:
            return value if isinstance(self.candidates[0], float) else None
        start, step = self.allowed.start, self.allowed.step
        return min(start - (start - max(int(value), start)) // step * step, self.allowed[-1])


def dimensions(inputs: Inputs, *, grid: bool, shared: bool) -> list[Dimension]:
    """`grid` and `shared` say whether those are free."""
    candidates = Candidates(inputs.steering, inputs.shape.block)
    found = [*_arguments(inputs, candidates)]
    for axis, size in enumerate(inputs.shape.grid if grid else ()):
        if inputs.steering.uses_axis(axis):
            most = (_MOST_THAT_WAIT if inputs.steering.has_polls else _MOST_CLUSTERS)[axis]
            most = min(most, (inputs.resident or 1 << 30) // prod(inputs.shape.grid))
            counts: list[Setting] = [n for n in candidates.clusters(axis, size) if n <= most]
            found.append(Dimension(Origin("cta", axis), counts, range(1, most + 1)))
    if shared and inputs.steering.dynamic_shared:
        most = _most_shared(inputs)
        is_read = SHARED_SIZE in inputs.steering.steers
        sizes = [16 << 10, most, 1 << 10, 4 << 10, 48 << 10] if is_read else [most]
        found.append(Dimension(SHARED_SIZE, distinct(min(size, most) for size in sizes)))
    return found


def _arguments(inputs: Inputs, candidates: Candidates) -> Iterator[Dimension]:
    steering, pitches = inputs.steering, cycle(PITCHES)
    for field, described in inputs.described.items():
        if isinstance(described, range):
            yield _within(field, described, candidates)
        elif isinstance(described, Description):
            seeds = range(_SEEDS if field.data in steering.steers else 1)
            yield Dimension(
                field.data, [replace(described, seed=n) for n in seeds], is_invented=False
            )
    for field in sorted(steering.flow.fields):
        if inputs.is_given(field):
            continue
        if field in steering.pointers:
            if field.data in steering.steers and field not in steering.synchronizing:
                yield Dimension(field.data, [*candidates.fills(field.data)])
        elif field in steering.steers:
            yield _scalar(field, steering, candidates, pitches)


def _scalar(
    field: Origin, steering: Steering, candidates: Candidates, pitches: Iterator[int]
) -> Dimension:
    dtype = steering.dtype(field)
    if dtype.kind == "f":
        most = 65504.0 if dtype.itemsize == 2 else 3e38
        return Dimension(field, [x for x in candidates.floats(field) if abs(x) <= most])
    allowed = range(1 << min(8 * dtype.itemsize, 63))
    if any(field in value.factors for value in steering.addresses.values()):
        allowed = allowed[:_LARGEST_FACTOR]
    elif field in steering.in_addresses:
        allowed = allowed[:_LARGEST_INDEX]
    if steering.is_pitch(field) and field not in steering.in_branches and dtype.itemsize > 1:
        return Dimension(field, [next(pitches)], allowed)
    return Dimension(field, [n for n in candidates.sizes(field) if n < allowed.stop], allowed)


def _within(field: Origin, allowed: range, candidates: Candidates) -> Dimension:
    """The user's range: its edges and the values that the kernel suggests, and then all others."""
    dimension = Dimension(field, [], allowed, is_invented=False)
    guided = [dimension.nearest(size) for size in candidates.sizes(field)]
    edges = [*allowed[:9], allowed[-1]]
    every = islice(allowed, _MOST_VALUES)
    values = distinct(each for each in [*interleaved(edges, guided), *every] if each is not None)
    return replace(dimension, candidates=[*values])


def _most_shared(inputs: Inputs) -> int:
    target = TARGETS.get(inputs.modules[0].target)
    most = min(target.shared_bytes, MAX_SHARED_BYTES) if target else MAX_SHARED_BYTES
    return max(most - static_bytes(inputs.kernel, inputs.modules), 0)
