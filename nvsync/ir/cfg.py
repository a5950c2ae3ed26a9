"""Control flow, of blocks or of other nodes: their order, dominators, post-dominators and loops.

Only nodes that the entry reaches take part. Nothing recurses, so a graph may be of any size.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, TypeVar

_Node = TypeVar("_Node")


@dataclass(eq=False)
class Loop(Generic[_Node]):
    """A natural loop. `blocks` holds those of inner loops too."""

    header: _Node
    latches: list[_Node]  # the sources of its back edges
    blocks: set[_Node] = field(default_factory=set)
    parent: Loop[_Node] | None = None
    depth: int = 1


class _DominatorTree(Generic[_Node]):
    """By the iteration of Cooper, Harvey and Kennedy. `order` is a reverse post-order."""

    def __init__(
        self, order: Sequence[_Node], predecessors: Mapping[_Node, Sequence[_Node]]
    ) -> None:
        rank = {node: index for index, node in enumerate(order)}
        sources = [sorted((rank[p] for p in predecessors[node]), reverse=True) for node in order]
        parents = [0] + [-1] * (len(order) - 1)
        changed = True
        while changed:
            changed = False
            for index in range(1, len(order)):
                common, *others = (p for p in sources[index] if parents[p] >= 0)
                for other in others:
                    while common != other:
                        if common > other:
                            common = parents[common]
                        else:
                            other = parents[other]
                changed |= parents[index] != common
                parents[index] = common
        self.parent = {order[i]: order[parents[i]] for i in range(1, len(order))}
        # A node's descendants take the numbers that follow its own.
        sizes, numbers, free = [1] * len(order), [0] * len(order), [1] * len(order)
        for index in reversed(range(1, len(order))):
            sizes[parents[index]] += sizes[index]
        for index in range(1, len(order)):
            numbers[index] = free[parents[index]]
            free[parents[index]] += sizes[index]
            free[index] = numbers[index] + 1
        self._span = {n: range(numbers[i], numbers[i] + sizes[i]) for n, i in rank.items()}

    def is_ancestor(self, upper: _Node, lower: _Node) -> bool:
        return self._span[lower].start in self._span[upper]


class Cfg(Generic[_Node]):
    """A snapshot: adding an instruction leaves it true, changing a branch does not."""

    def __init__(self, entry: _Node, successors: Callable[[_Node], Sequence[_Node]]) -> None:
        self.entry = entry
        self.successors = {block: successors(block) for block in closure([entry], successors)}
        # Each block comes before its successors, but for the edges that close a cycle.
        self.order = _reverse_post_order(self.entry, self.successors)
        self.rank = {block: index for index, block in enumerate(self.order)}
        self.predecessors: dict[_Node, list[_Node]] = {block: [] for block in self.order}
        for block in self.order:
            for successor in self.successors[block]:
                self.predecessors[successor].append(block)

    @cached_property
    def _dominators(self) -> _DominatorTree[_Node]:
        return _DominatorTree(self.order, self.predecessors)

    @cached_property
    def _post_dominators(self) -> _DominatorTree[_Node | None]:
        """None is the one exit. An endless loop gets an edge to it from its last block."""
        ends = [block for block in self.order if not self.successors[block]]
        leaving = closure(ends, self.predecessors.__getitem__)

        def new_sources(block: _Node) -> set[_Node]:
            return set(self.predecessors[block]) - leaving

        for block in reversed(self.order):
            if block not in leaving:
                ends.append(block)
                leaving.update(closure([block], new_sources))
        backward: dict[_Node | None, Sequence[_Node | None]] = {None: ends}
        backward.update(self.predecessors.items())
        forward: dict[_Node | None, Sequence[_Node | None]] = {None: ()}
        forward.update(self.successors.items())
        forward.update((block, [*self.successors[block], None]) for block in ends)
        return _DominatorTree(_reverse_post_order(None, backward), forward)

    def dominator(self, block: _Node) -> _Node | None:
        """The immediate one; None for the entry."""
        return self._dominators.parent.get(block)

    def post_dominator(self, block: _Node) -> _Node | None:
        """The immediate one; None where the ways from the block meet only at the exit."""
        return self._post_dominators.parent[block]

    def dominates(self, upper: _Node, lower: _Node) -> bool:
        """A block dominates itself."""
        return self._dominators.is_ancestor(upper, lower)

    @cached_property
    def _closing_edges(self) -> list[tuple[_Node, _Node]]:
        rank = self.rank
        return [(a, b) for b in self.order for a in self.predecessors[b] if rank[a] >= rank[b]]

    @property
    def is_reducible(self) -> bool:
        """Whether every cycle is one of `loops`."""
        return all(self.dominates(header, latch) for latch, header in self._closing_edges)

    @cached_property
    def loops(self) -> list[Loop[_Node]]:
        """Each before the loops inside it."""
        loops: dict[_Node, Loop[_Node]] = {}
        for latch, header in self._closing_edges:
            if self.dominates(header, latch):
                loops.setdefault(header, Loop(header, [])).latches.append(latch)
        innermost: dict[_Node, Loop[_Node]] = {}
        for header, loop in loops.items():
            loop.blocks = self._body(loop)
            if parent := innermost.get(header):
                loop.parent, loop.depth = parent, parent.depth + 1
            innermost.update(dict.fromkeys(loop.blocks, loop))
        return list(loops.values())

    def _body(self, loop: Loop[_Node]) -> set[_Node]:
        return closure(loop.latches, lambda b: () if b is loop.header else self.predecessors[b])

    @cached_property
    def loop_of(self) -> dict[_Node, Loop[_Node]]:
        """The innermost loop of each block that is in one."""
        return {block: loop for loop in self.loops for block in loop.blocks}


def closure(start: Iterable[_Node], neighbours: Callable[[_Node], Iterable[_Node]]) -> set[_Node]:
    """`start`, and all that can be reached from it."""
    found, pending = set(), list(start)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += neighbours(node)
    return found


def _reverse_post_order(root: _Node, successors: Mapping[_Node, Sequence[_Node]]) -> list[_Node]:
    order, seen = [], {root}
    path = [(root, reversed(successors[root]))]
    while path:
        for node in path[-1][1]:
            if node not in seen:
                seen.add(node)
                path.append((node, reversed(successors[node])))
                break
        else:
            order.append(path.pop()[0])
    return order[::-1]
