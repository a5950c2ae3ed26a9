"""A function's instructions as a graph, ranked so that threads which part ways meet again.

The threads at the lowest rank run first. A join ranks after all the branches that lead to it, and
a loop's exit after its latch: an added instruction through which all of its back edges go.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from nvsync.errors import Location
from nvsync.ptx import model
from nvsync.ptx.model import Instruction, Operand

Vertex = TypeVar("Vertex")

CARRY = "carry flag"
LATCH = "latch"
LEAVING = ("ret", "exit")
_ENDS_BLOCK = frozenset(("bra", "brx", "trap", *LEAVING))
_WITHOUT_RESULT = frozenset(("bar", "barrier", "brx", "nanosleep", "pmevent", "stackrestore"))
LIBRARY_FOLDERS = ("/include/", "-packages/")


class Op:
    """One instruction. `reads` and `writes` are register slots."""

    __slots__ = (
        "block", "instruction", "next", "rank", "reads", "routine", "run", "targets", "writes",
    )  # fmt: skip
    block: Block
    instruction: Instruction
    next: Op
    rank: int
    reads: tuple[int, ...]
    routine: Routine
    run: Any  # for whoever executes it to keep its decoded form in
    targets: tuple[Op, ...]
    writes: tuple[int, ...]

    @property
    def location(self) -> Location:
        """The innermost source line outside a library's headers, or else the line of PTX."""
        source = self.instruction.source
        while source and source.inlined_at:
            if source.line and not any(folder in source.file for folder in LIBRARY_FOLDERS):
                break
            source = source.inlined_at
        if source and source.line:
            return Location(source.file, source.line, source.column or None)
        return Location(self.routine.file, self.instruction.line)

    @property
    def in_loop(self) -> bool:
        return bool(self.block.depth or any(block.loop for block in self.block.predecessors))

    @property
    def successors(self) -> tuple[Op, ...]:
        ends = self.instruction.opcode in _ENDS_BLOCK and not self.instruction.guard
        return self.targets if ends else (*self.targets, self.next)


# What an instruction returns once it has handed its threads back to the scheduler.
STOP = Op()
STOP.rank = NO_LIMIT = 1 << 62


@dataclass(eq=False)
class Block:
    ops: list[Op]
    depth: int = 0  # of loops
    loop: set[Block] = field(default_factory=set)  # the body, if this is a latch
    predecessors: list[Block] = field(default_factory=list)

    @property
    def successors(self) -> list[Block]:
        return [op.block for op in self.ops[-1].successors]


class Routine:
    """A kernel or function, ready to run."""

    def __init__(self, function: model.Function, file: str, first_rank: int = 0) -> None:
        self.function, self.file = function, file
        types = {**function.registers, CARRY: "pred"}
        types |= {
            v.name: v.type for v in (*function.parameters, *function.results) if v.space == "reg"
        }
        self.slots = {name: slot for slot, name in enumerate(types)}
        self.types = [*types.values()]  # of each slot
        self.entry = self._link()
        self.blocks = self._ranked(self._add_latches())
        self.ops = [op for block in self.blocks for op in block.ops]
        for rank, op in enumerate(self.ops, first_rank):
            op.rank = rank
        self._live: dict[Op, frozenset[int]] = {}
        self.facts: dict[object, Any] = {}  # what has been found out about it

    def live(self, op: Op) -> frozenset[int]:
        """The slots whose values may be read from `op` on."""
        if op not in self._live:
            after = set().union(*(self._live_in[block] for block in op.block.successors))
            rest = op.block.ops[op.rank - op.block.ops[0].rank :]
            self._live[op] = frozenset(needed_before(rest, after))
        return self._live[op]

    @cached_property
    def returning(self) -> set[Block]:
        """The blocks from which a thread can end otherwise than by a trap."""
        ends = [block for block in self.blocks if block.ops[-1].instruction.opcode in LEAVING]
        return closure(ends, lambda block: block.predecessors)

    @cached_property
    def _live_in(self) -> dict[Block, set[int]]:
        exposed = {block: needed_before(block.ops, set()) for block in self.blocks}
        killed = {
            block: {slot for op in block.ops if not op.instruction.guard for slot in op.writes}
            for block in self.blocks
        }
        stale = dict.fromkeys(self.blocks)
        while stale:
            block, _ = stale.popitem()
            for earlier in block.predecessors:
                if more := exposed[block] - killed[earlier] - exposed[earlier]:
                    exposed[earlier] |= more
                    stale[earlier] = None
        return exposed

    def _op(self, instruction: Instruction) -> Op:
        op = Op()
        op.instruction, op.routine, op.run, op.targets = instruction, self, None, ()
        results, sources = split_operands(instruction)
        reads = [*register_names(sources), *register_names([instruction.guard])]
        writes = [*register_names(results)]
        if instruction.opcode in ("addc", "subc", "madc"):
            reads.append(CARRY)
        elif instruction.opcode == "wgmma":
            reads += writes
        elif instruction.opcode in LEAVING:
            reads += (each.name for each in self.function.results if each.space == "reg")
        if "cc" in instruction.qualifiers:
            writes.append(CARRY)
        op.reads = tuple([self.slots[name] for name in reads])
        op.writes = tuple([self.slots[name] for name in writes])
        return op

    def _link(self) -> Op:
        instructions = self.function.instructions
        last_line = instructions[-1].line if instructions else self.function.line
        ops = [*map(self._op, [*instructions, Instruction("ret", (), (), None, last_line, None)])]
        leaders = {ops[0]}
        for op, following in zip(ops, [*ops[1:], STOP], strict=True):
            op.next = following
            if op.instruction.opcode in _ENDS_BLOCK:
                labels = flatten(op.instruction.operands)
                op.targets = tuple(ops[x.index] for x in labels if isinstance(x, model.Label))
                leaders.update((following, *op.targets))
        for op in ops:
            if op in leaders:
                block = Block([])
            op.block = block
            block.ops.append(op)
        return ops[0]

    def _add_latches(self) -> list[Block]:
        """Finds the loops. Returns the blocks that can be reached, with their forward edges."""
        order, last_below, back_edges = _search(self.entry.block)
        for block in order:
            for successor in block.successors:
                successor.predecessors.append(block)
        latches = []
        for header, sources in back_edges.items():
            below = range(order[header] + 1, last_below[header] + 1)
            body = closure(
                sources - {header},
                lambda block: (each for each in block.predecessors if order[each] in below),  # noqa: B023
            )
            for block in body:
                block.depth += 1
            latches.append((header, sources, body))
        blocks = [*order, *(self._latch(*loop) for loop in latches)]
        for block in blocks:
            block.predecessors = []
        for block in blocks:
            for successor in block.successors:
                successor.predecessors.append(block)
        return blocks

    def _latch(self, header: Block, sources: set[Block], body: set[Block]) -> Block:
        head = header.ops[0]
        op = self._op(
            Instruction(LATCH, (), (), None, head.instruction.line, head.instruction.source)
        )
        op.next, op.block = head, Block([op], header.depth + 1, body | {header})
        for source in sources:
            last = source.ops[-1]
            last.targets = tuple(op if target is head else target for target in last.targets)
            last.next = op if last.next is head else last.next
        return op.block

    def _ranked(self, blocks: list[Block]) -> list[Block]:
        """A topological order that finishes the innermost loop first."""
        waits_for = {b: sum(not each.loop for each in b.predecessors) for b in blocks}
        numbers = {block: number for number, block in enumerate(blocks)}
        ready, ranked = [(0, 0, 0)], []
        while ready:
            block = blocks[heapq.heappop(ready)[-1]]
            ranked.append(block)
            for later in () if block.loop else block.successors:
                waits_for[later] -= 1
                if not waits_for[later]:
                    heapq.heappush(
                        ready, (-later.depth, later.ops[0].instruction.line, numbers[later])
                    )
        return ranked


def _search(entry: Block) -> tuple[dict[Block, int], dict[Block, int], dict[Block, set[Block]]]:
    """Depth first: each block's number, the last number below it, and the back edges into it."""
    order = {entry: 0}
    last_below: dict[Block, int] = {}
    back_edges: dict[Block, set[Block]] = {}
    path = [(entry, iter(entry.successors))]
    while path:
        block, successors = path[-1]
        successor = next(successors, None)
        if successor is None:
            last_below[path.pop()[0]] = len(order) - 1
        elif successor not in order:
            order[successor] = len(order)
            path.append((successor, iter(successor.successors)))
        elif successor not in last_below:
            back_edges.setdefault(successor, set()).add(block)
    return order, last_below, back_edges


def closure(
    start: Iterable[Vertex], neighbours: Callable[[Vertex], Iterable[Vertex]]
) -> set[Vertex]:
    found = set(start)
    unvisited = list(found)
    while unvisited:
        for node in neighbours(unvisited.pop()):
            if node not in found:
                found.add(node)
                unvisited.append(node)
    return found


def needed_before(ops: Sequence[Op], needed: set[int]) -> set[int]:
    """Updates the slots that are `needed` after a path of `ops` to those needed before it."""
    for op in reversed(ops):
        if not op.instruction.guard:
            needed.difference_update(op.writes)
        needed.update(op.reads)
    return needed


def split_operands(instruction: Instruction) -> tuple[Sequence[Operand], Sequence[Operand]]:
    """The results and the sources."""
    operands = instruction.operands
    has_result = instruction.opcode not in _WITHOUT_RESULT or "red" in instruction.qualifiers
    if instruction.opcode == "tcgen05":
        results = ("ld" in instruction.qualifiers) + ("red" in instruction.qualifiers)
        return operands[:results], operands[results:]
    kinds = (model.Register, model.Vector, model.Pair, model.Sink)
    results = 1 if has_result and operands and isinstance(operands[0], kinds) else 0
    return operands[:results], operands[results:]


def flatten(operands: Iterable[Operand]) -> list[Operand]:
    flat: list[Operand] = []
    for operand in operands:
        if isinstance(operand, model.Vector):
            flat += flatten(operand.items)
        elif isinstance(operand, model.Pair):
            flat += flatten((operand.first, operand.second))
        else:
            flat.append(operand)
    return flat


def register_names(operands: Iterable[Operand | None]) -> Iterator[str]:
    for operand in operands:
        if isinstance(operand, model.Register):
            yield operand.name
        elif isinstance(operand, model.Address):
            yield from register_names((operand.base, *operand.extra))
        elif isinstance(operand, model.Vector | model.Pair):
            yield from register_names(flatten([operand]))
