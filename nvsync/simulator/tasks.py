"""What a host asks of its devices: grids and transfers, and the order among them."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from math import prod

import numpy as np

from nvsync.errors import Location
from nvsync.launches import Dim3, LaunchShape
from nvsync.ptx.effects import Traits
from nvsync.ptx.flow import Op, Routine
from nvsync.ptx.model import Function, Instruction, SourceLine
from nvsync.simulator.lanes import WARP, Array
from nvsync.simulator.memory import round_up
from nvsync.simulator.problems import Party
from nvsync.simulator.program import Program

HOST_CODE = "the host's own code"  # the name of a transfer that stands for a load or a store


@dataclass(frozen=True, eq=False)
class Task:
    """Numbers rise along a stream. A task names others by stream and number.

    It starts once all that it comes `after` have ended, which must include its stream's last task
    unless that is its `primary`.
    """

    _: KW_ONLY
    number: int = 1
    stream: int = 0
    device: int = 0
    after: tuple[tuple[int, int], ...] = ()
    primary: int | None = None  # the grid before it in its stream, if it may overlap that

    @cached_property
    def traits(self) -> Traits:
        return Traits()

    @cached_property
    def threads(self) -> int:
        return 1

    @cached_property
    def ranks(self) -> int:
        return 1

    @cached_property
    def clusters(self) -> int:
        return 1

    @cached_property
    def width(self) -> int:
        return round_up(self.threads, WARP)

    def first_party(self) -> Party:
        """Where it begins, for a finding that has no threads to name."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Grid(Task):
    program: Program
    shape: LaunchShape
    parameters: Array  # their bytes
    unknown: Array | None = None  # and the reasons of those that are not given
    resident: int | None = None
    is_cooperative: bool = True  # or else `this_grid().sync()` traps, as on a GPU

    @cached_property
    def traits(self) -> Traits:
        return self.program.traits

    @cached_property
    def cluster(self) -> Dim3:
        return self.shape.cluster or (1, 1, 1)

    @cached_property
    def threads(self) -> int:
        return prod(self.shape.block)

    @cached_property
    def ranks(self) -> int:
        return prod(self.cluster)

    @cached_property
    def clusters(self) -> int:
        return prod(self.shape.grid) // self.ranks

    def first_party(self) -> Party:
        return Party(self.program.entry.entry, "the kernel begins here", {}, self.number)

    def position(self, clusters: Array, rank: int) -> tuple[Array, Array, Array]:
        """The `%ctaid` of the CTA of this rank in each cluster."""
        (columns, rows, _), (x, y, z) = self.shape.grid, self.cluster
        rest, column = np.divmod(clusters, columns // x)
        layer, row = np.divmod(rest, rows // y)
        return column * x + rank % x, row * y + rank // x % y, layer * z + rank // (x * y)

    def indices(self, clusters: Array, rank: int) -> Array:
        if self.ranks == 1:
            return clusters
        (x, y, z), (columns, rows, _) = self.position(clusters, rank), self.shape.grid
        linear: Array = x + columns * (y + rows * z)
        return linear


@dataclass(frozen=True, eq=False)
class Transfer(Task):
    """Copies `size` bytes to `target`, from an address or from `data`, which repeats."""

    op: Op  # as `host_call` makes it
    target: int
    size: int
    source: int | None = None
    data: Array | None = None

    def first_party(self) -> Party:
        return Party(self.op, "called here", {}, self.number)


def host_call(name: str, location: Location) -> Op:
    """What findings name for a call of the host, such as a copy."""
    source = SourceLine(location.file, location.line or 0, 0)
    instruction = Instruction(name, (), (), None, location.line or 0, source)
    return Routine(Function(name, False, 0, instructions=[instruction]), location.file).entry
