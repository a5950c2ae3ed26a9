"""The contents that the search invents for a buffer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from nvsync.search.descriptions import between, noise
from nvsync.simulator.lanes import Array


@dataclass(frozen=True)
class Fill:
    """By `kind`, `numbers` are:

    random: the least and the greatest element.
    choice: those that an element is drawn from.
    steps: the first element, and the least and greatest distance to the next.
    links: the value that ends a path. Any other element is the index of an earlier one.
    shuffle: the least element, and the length of the runs within which it and the next are mixed.
    """

    kind: str
    numbers: tuple[float, ...]
    seed: int = 0
    patches: tuple[tuple[int, float], ...] = ()  # single elements, by their index

    @property
    def is_distinct(self) -> bool:
        rises = self.kind == "steps" and self.numbers[1] > 0
        return not self.patches and (rises or self.kind == "shuffle")

    def array(self, dtype: np.dtype[Any], length: int) -> Array:
        bits = noise(length, self.seed)
        if self.kind == "random":
            values = between(self.numbers[0], self.numbers[1], bits, dtype)
        elif self.kind == "choice":
            values = _elements(self.numbers, dtype)[bits % len(self.numbers)]
        elif self.kind == "steps":
            gaps = between(self.numbers[1], self.numbers[2], bits, np.dtype(np.int64))
            values = (gaps.cumsum() - gaps + int(self.numbers[0])).astype(dtype)
        elif self.kind == "links":
            earlier = bits % np.arange(1, length + 1, dtype=np.uint64)  # counted from 1
            values = np.where(earlier, (earlier - 1).astype(dtype), _elements(self.numbers, dtype))
        else:
            least, run = map(int, self.numbers)
            rows = bits[: length // run * run].reshape(-1, run).argsort(kind="stable")
            values = (least + rows + run * np.arange(len(rows))[:, None]).ravel().astype(dtype)
        for index, value in self.patches:
            values[index : index + 1] = _elements((value,), dtype)
        return values


ZEROS = Fill("choice", (0,))


def _elements(numbers: tuple[float, ...], dtype: np.dtype[Any]) -> Array:
    if dtype.kind == "f":
        return np.array(numbers, np.float64).astype(dtype)
    return np.array([int(number) % (1 << 64) for number in numbers], np.uint64).astype(dtype)
