"""Makes a failing trial as small as it can be while it fails in the same way."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from nvsync.search.descriptions import Description, Listed, listed
from nvsync.search.fills import ZEROS, Fill
from nvsync.search.inputs import Inputs, Setting, Trial
from nvsync.search.space import Dimension

_SMALLEST_TRIED = 10
_TURNS = {"data": 0, "cta": 1}  # scalars are shrunk last


def shrunk(
    trial: Trial,
    length: int,
    inputs: Inputs,
    dimensions: Sequence[Dimension],
    fails: Callable[[Trial, bool], bool],
) -> Trial:
    """Its data comes back listed, so that a command can spell it.

    `fails` is told whether the answer is needed, or may be no to save time.
    """

    def take(change: Trial, *, is_needed: bool = False) -> bool:
        nonlocal trial
        if is_taken := fails({**trial, **change}, is_needed):
            trial = {**trial, **change}
        return is_taken

    for dimension in sorted(dimensions, key=lambda each: _TURNS.get(each.origin.kind, 2)):
        origin = dimension.origin
        if dimension.allowed and isinstance(value := trial[origin], int):
            _lower(dimension, value, lambda smaller: take({origin: smaller}))  # noqa: B023
        elif isinstance(trial[origin], Fill) and trial[origin] != ZEROS:
            take({origin: ZEROS})
    spelled = inputs.spelled_out(trial, length)
    if not take(spelled, is_needed=True):  # the failing schedule reaches further than the plain one
        trial = inputs.spelled_out(trial, length, is_whole=True)
    for dimension in dimensions:
        origin = dimension.origin
        if dimension.is_invented and not inputs.steering.has_structure(origin):
            while isinstance(data := trial[origin], Listed) and any(
                take({origin: each}) for each in _sparser(data)
            ):
                pass
            if isinstance(data, Listed) and len(data.array) == len({*data.array}) > _SMALLEST_TRIED:
                take({origin: Description("permutation")}, is_needed=True)
    return trial


def _lower(dimension: Dimension, value: int, take: Callable[[int], bool]) -> None:
    """Small values one by one, as a fault may need a remainder. Then the rest by halves."""
    assert dimension.allowed
    allowed = dimension.allowed
    smaller = sorted(n for n in dimension.candidates if isinstance(n, int) and 0 <= n < value)
    if (least := next(filter(take, smaller[:_SMALLEST_TRIED]), None)) is not None:
        value = least
    low = max([n for n in smaller[:_SMALLEST_TRIED] if n < value], default=allowed.start - 1)
    while (
        middle := dimension.nearest((low + value + 1) // 2)
    ) is not None and low < middle < value:
        low, value = (low, int(middle)) if take(int(middle)) else (int(middle), value)


def _sparser(data: Listed) -> Iterator[Setting]:
    """With a half of its elements zeroed, or a quarter, or one of a few."""
    array = data.array
    places = array.view(f"u{array.itemsize}").nonzero()[0]
    for parts in (2, 4):
        size = -(-len(places) // parts)
        for start in reversed(range(0, len(places), size or 1)):
            sparser = array.copy()
            sparser[places[start : start + size]] = 0
            yield listed(sparser)
