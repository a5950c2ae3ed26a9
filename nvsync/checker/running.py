"""The checker's state for one cohort."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

from nvsync.checker.engines import CommitGroups
from nvsync.checker.lifetimes import Lifetime
from nvsync.checker.ordering import Order, Releases
from nvsync.checker.past import Layer
from nvsync.checker.phases import MBarrierPhases, NamedPhases
from nvsync.checker.register_changes import RegisterChanges
from nvsync.checker.shadow import Shadow
from nvsync.checker.tensor_history import TensorHistory
from nvsync.checker.versions import VersionedCells
from nvsync.ptx.effects import Engine
from nvsync.simulator.forking import Forked
from nvsync.simulator.memory import Region
from nvsync.simulator.problems import Problem


class Running(Forked):
    """What is kept of a cohort until it has exited."""

    def __init__(self, order: Order, layers: Sequence[Layer]) -> None:
        self.order, self.layers = order, layers
        is_watched = order.ranks > 1 or not order.task.traits.is_synchronous
        self.lifetimes = [Lifetime(order, rank) for rank in range(order.ranks * is_watched)]
        self.groups: dict[tuple[int, Engine], CommitGroups] = {}
        self.barriers: dict[tuple[int, int], NamedPhases] = {}
        self.mbarriers: dict[Region, dict[int, MBarrierPhases]] = {}
        self.register_changes: dict[int, RegisterChanges] = {}
        self.tensor_history: TensorHistory | None = None  # once it is used
        self.cluster_releases: Releases = {}
        self.cluster_ended: Releases = {}
        self.shadows: dict[Region, Shadow] = {}  # these two of its shared memory
        self.cells: dict[Region, VersionedCells] = {}
        self.patterns: dict[Hashable, Releases] = {}

    def problems(self) -> Iterator[Problem]:
        """Those that show only once it has exited."""
        for lifetime in self.lifetimes:
            yield from lifetime.problems()
        for changes in self.register_changes.values():
            yield from changes.problems()
        if self.tensor_history:
            yield from self.tensor_history.problems()
