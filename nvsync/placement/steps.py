"""What a thread does, as far as barriers care: accesses, synchronization, and places between."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence

from nvsync.ir import IrInstruction
from nvsync.ir.cfg import closure
from nvsync.placement.footprints import Footprint
from nvsync.placement.inlining import FlowLoop, FlowNode
from nvsync.placement.terms import Term

# How far apart two threads may be, or how far a barrier reaches.
NOWHERE, IN_WARP, IN_CTA = 0, 1, 2

# The kinds of access, as messages name them. Any other is an atomic that commutes with itself.
READ, WRITE = "read", "write"
OPAQUE = "unknown code"  # asm or a function that is not understood
ORDERED = "ordering"  # a fence, a flag or a copy, whose meaning a barrier can change
INITIALISES, INVALIDATES = "mbarrier's initialisation", "mbarrier's invalidation"
USES_MBARRIER = "mbarrier operation"


class PathStep:
    """`before` and `after` give each neighbour with the loop whose back edge leads there."""

    def __init__(self, node: FlowNode, instruction: IrInstruction) -> None:
        self.node = node
        self.instruction = instruction
        self.number = 0  # rises along the nodes
        self.before: list[tuple[PathStep, FlowLoop | None]] = []
        self.after: list[tuple[PathStep, FlowLoop | None]] = []
        self.point: BarrierPoint | None = None  # if a barrier is or could be here
        self.bit = 0  # if it is an access: one bit for all that are alike

    @property
    def touches_shared(self) -> bool:
        """Whether it is an access that barriers are placed for."""
        return False

    @property
    def is_cta_barrier(self) -> bool:
        """Whether it is one that the kernel already has."""
        return self.point is not None and self.point.exists and self.point.most == IN_CTA


class AccessStep(PathStep):
    def __init__(
        self,
        node: FlowNode,
        instruction: IrInstruction,
        kind: str,
        footprints: Sequence[Footprint],
        by_warp: bool = False,
    ) -> None:
        super().__init__(node, instruction)
        self.kind = kind
        self.footprints = tuple(footprints)
        self.by_warp = by_warp  # whether other lanes act on the address that a thread gives

    @property
    def touches_shared(self) -> bool:
        return any(each.memory.kind == "shared" for each in self.footprints)


class Handover(PathStep):
    """Synchronization among some threads: an mbarrier, a named barrier, half a cluster barrier."""

    def __init__(
        self,
        node: FlowNode,
        instruction: IrInstruction,
        what: str,
        channel: Hashable,
        guard: Term,
        *,
        signals: bool,
        waits: bool,
    ) -> None:
        super().__init__(node, instruction)
        self.what = what
        self.channel = channel  # a barrier's name, None for any, or an mbarrier's footprints
        self.guard = guard
        self.signals, self.waits = signals, waits


class ExitStep(PathStep):
    def __init__(self, node: FlowNode, instruction: IrInstruction, spread: int) -> None:
        super().__init__(node, instruction)
        self.spread = spread


class BarrierPoint:
    """A place in a function, with a step for each call of it. It is before `instruction`.

    An existing barrier is its own point.
    """

    def __init__(self, instruction: IrInstruction, reach: int, exists: bool = False) -> None:
        self.instruction = instruction
        self.exists = exists
        self.most = reach  # the widest barrier that all of its threads would arrive at
        self.reach = reach  # of the barrier that it has now
        self.is_plain = False  # whether it is a barrier that does nothing else
        self.steps: list[PathStep] = []


def onwards(
    steps: Iterable[PathStep], goes_on: Callable[[PathStep], bool] = lambda _: True
) -> set[PathStep]:
    """Those that can follow, up to and with the first on each way that does not go on."""
    first = [each for step in steps for each, _ in step.after]
    return closure(first, lambda step: [each for each, _ in step.after] if goes_on(step) else ())


def backwards(steps: Iterable[PathStep], goes_on: Callable[[PathStep], bool]) -> set[PathStep]:
    first = [each for step in steps for each, _ in step.before]
    return closure(first, lambda step: [each for each, _ in step.before] if goes_on(step) else ())


def narrow(steps: Iterable[PathStep], reach: int = NOWHERE) -> None:
    """Allows no wider barrier than `reach` at these steps, and no pruning of those they have."""
    for point in filter(None, (step.point for step in steps)):
        point.is_plain = False
        if not point.exists:
            point.most = point.reach = min(point.most, reach)
