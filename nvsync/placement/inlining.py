"""A kernel's control flow with its calls expanded, so that each call is analysed by itself."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, cached_property
from typing import TypeAlias

from nvsync.errors import InputError
from nvsync.ir import BasicBlock, Cfg, IrFunction, IrInstruction, Loop
from nvsync.ir.cfg import closure
from nvsync.passes.program import IrProgram

MOST_INSTRUCTIONS = 1_000_000  # of one kernel, with its calls expanded
MOST_LOOP_DEPTH = 32
_TRAP = "llvm.trap"

FlowLoop: TypeAlias = "Loop[FlowNode]"


class CallFrame:
    """One call of a function. That call stands last in the node `caller`."""

    def __init__(self, function: IrFunction, caller: FlowNode | None) -> None:
        self.function = function
        self.caller = caller
        self.depth: int = caller.frame.depth + 1 if caller else 0
        self.first: dict[BasicBlock, FlowNode] = {}
        self.last: dict[BasicBlock, FlowNode] = {}
        self.nodes: dict[IrInstruction, FlowNode] = {}
        self.results: dict[IrInstruction, FlowNode] = {}  # where each expanded call returns to

    def is_inside(self, function: IrFunction) -> bool:
        frame: CallFrame | None = self
        while frame and frame.function is not function:
            frame = frame.caller.frame if frame.caller else None
        return frame is not None


class FlowNode:
    """A block of one frame, or the part of it up to or after an expanded call."""

    def __init__(self, frame: CallFrame, block: BasicBlock) -> None:
        self.frame = frame
        self.block = block
        self.instructions: list[IrInstruction] = []
        self.callee: CallFrame | None = None  # of its last instruction
        self.successors: list[FlowNode] = []
        self.predecessors: list[FlowNode] = []
        self.rank = -1  # It stays so in a node that no thread passes, or only on its way to a trap.
        self.loop: FlowLoop | None = None
        self.leader = self  # the first node that runs exactly when this one does
        self.nesting = 0  # how many conditions it runs under, within a turn of its loop

    @property
    def ending(self) -> IrInstruction:
        """Its terminator, or the call that it expands."""
        return self.instructions[-1]

    @property
    def is_header(self) -> bool:
        return self.loop is not None and self.loop.header is self

    @property
    def entries(self) -> list[FlowNode]:
        """Its predecessors, without the latches."""
        return [node for node in self.predecessors if node.rank < self.rank]

    def loops(self) -> Iterator[FlowLoop]:
        """From the innermost outwards."""
        loop = self.loop
        while loop:
            yield loop
            loop = loop.parent


class KernelGraph:
    """`nodes` are by rank: each before its successors, and each loop's in one run."""

    def __init__(self, program: IrProgram, kernel: IrFunction) -> None:
        self.kernel = kernel
        self.frames = [CallFrame(kernel, None)]
        size, foreseen = 0, _least_size(program, kernel)
        for frame in self.frames:
            size += len(frame.function.instructions)
            if max(size, foreseen) > MOST_INSTRUCTIONS:
                raise InputError(
                    f"with its calls expanded, the kernel has over {MOST_INSTRUCTIONS:,}"
                    " instructions, which is more than barriers are placed in",
                    location=kernel.location,
                    cure="turn repeated calls into loops, or place the barriers yourself",
                )
            self._expand(program, frame)
        self.functions = {frame.function for frame in self.frames}
        for frame in self.frames:
            self._connect(frame)
        self.entry = self.frames[0].first[kernel.blocks[0]]
        self._drop_traps()
        self.cfg = Cfg(self.entry, lambda node: node.successors)
        self.nodes = self._ordered()
        for node in self.nodes[1:]:
            self._find_leader(node)

    def _expand(self, program: IrProgram, frame: CallFrame) -> None:
        for block in frame.function.blocks:
            node = frame.first[block] = FlowNode(frame, block)
            for instruction in block.instructions:
                node.instructions.append(instruction)
                frame.nodes[instruction] = node
                name = instruction.callee
                if name and not name.startswith("llvm.") and instruction.opcode == "call":
                    callee = program.callee(instruction)
                    if callee and _is_expandable(instruction, callee, frame):
                        node.callee = CallFrame(callee, node)
                        self.frames.append(node.callee)
                        node = frame.results[instruction] = FlowNode(frame, block)
            frame.last[block] = node

    def _connect(self, frame: CallFrame) -> None:
        if caller := frame.caller:
            caller.successors = [frame.first[frame.function.blocks[0]]]
        for block, node in frame.last.items():
            if block.terminator.opcode != "ret":
                node.successors = [frame.first[each] for each in block.successors]
            elif caller:
                node.successors = [caller.frame.results[caller.ending]]

    def _drop_traps(self) -> None:
        """A trap ends the launch, so a thread that heads for one keeps no barrier waiting."""
        if not any("unreachable" in each.text or _TRAP in each.text for each in self.functions):
            return
        nodes = closure([self.entry], lambda node: node.successors)
        sources: dict[FlowNode, list[FlowNode]] = {node: [] for node in nodes}
        for node in nodes:
            for successor in node.successors:
                sources[successor].append(node)
        doomed = [node for node in nodes if _traps(node)]
        left = {node: len(node.successors) for node in nodes} | dict.fromkeys(doomed, 0)
        for node in doomed:
            for source in sources[node]:
                left[source] -= 1
                doomed += [source] * (not left[source] and not _may_exit(source))
        dropped = set(doomed)
        for node in nodes - dropped:
            node.successors = [each for each in node.successors if each not in dropped]

    def _ordered(self) -> list[FlowNode]:
        cfg = self.cfg
        nodes = cfg.order
        if cfg.is_reducible and cfg.loops:
            if max(loop.depth for loop in cfg.loops) > MOST_LOOP_DEPTH:
                raise InputError(
                    f"loops are nested more than {MOST_LOOP_DEPTH} deep",
                    location=self.kernel.location,
                    cure="flatten them, or place the barriers yourself",
                )
            for node, loop in cfg.loop_of.items():
                node.loop = loop

            def place(node: FlowNode) -> list[int]:
                return [cfg.rank[node], *(cfg.rank[each.header] for each in node.loops())][::-1]

            nodes = sorted(nodes, key=place)
        for rank, node in enumerate(nodes):
            node.rank, node.predecessors = rank, cfg.predecessors[node]
        return nodes

    @cached_property
    def tangled(self) -> set[FlowNode]:
        """Where a cycle has two entries, no loop is read, and these are the nodes of all cycles."""
        if self.cfg.is_reducible:
            return set()
        closing = [(a, b) for a in self.nodes for b in a.successors if b.rank <= a.rank]
        after = closure((b for _, b in closing), lambda node: node.successors)
        return after & closure((a for a, _ in closing), lambda node: node.predecessors)

    def dominator(self, node: FlowNode) -> FlowNode:
        """The nearest that is in no loop but those around the node. The entry has none."""
        outer = node.loop.parent if node.loop and node.is_header else node.loop
        found = self.cfg.dominator(node)
        while found and (found.loop is not outer or found in self.tangled):
            found = self.cfg.dominator(found)
        assert found
        return found

    def _find_leader(self, node: FlowNode) -> None:
        if node.is_header:
            return
        dominator = self.dominator(node)
        if node not in self.tangled and self.always_reaches(dominator, node):
            node.leader, node.nesting = dominator.leader, dominator.nesting
        elif not (node.loop and all(self.cfg.dominates(node, n) for n in node.loop.latches)):
            node.nesting = dominator.nesting + 1

    def always_reaches(self, dominator: FlowNode, node: FlowNode) -> bool:
        """Whether every way from a node's dominator leads to it, within one turn of their loops."""
        if dominator.successors == [node]:
            return True
        between = closure(node.entries, lambda each: () if each is dominator else each.predecessors)
        return all(
            each.successors
            and all(s is node or (s in between and s is not dominator) for s in each.successors)
            for each in between
        )


def _least_size(program: IrProgram, kernel: IrFunction) -> int:
    """Of the expanded kernel, without expanding it. Only recursion adds more."""
    callees = cache(program.callees)
    sizes: dict[IrFunction, int] = {}
    for function in reversed(Cfg(kernel, callees).order):
        called = sum(sizes.get(callee, 0) for callee in callees(function))
        sizes[function] = len(function.instructions) + called
    return sizes[kernel]


def _may_exit(node: FlowNode) -> bool:
    return any("exit" in _called(each) for each in node.instructions if each.is_call)


def _called(call: IrInstruction) -> str:
    return call.asm.template if call.asm else call.callee or ""


def _traps(node: FlowNode) -> bool:
    """After a call that may be an `exit`, the other threads go on."""
    calls = [each for each in node.instructions if each.is_call]
    if (end := node.ending.opcode) != "unreachable":
        return end == "ret" and any(each.callee == _TRAP for each in calls) and not _may_exit(node)
    return not calls or any(word in _called(calls[-1]) for word in ("trap", "assert", "panic"))


def _is_expandable(call: IrInstruction, callee: IrFunction, frame: CallFrame) -> bool:
    return (
        not frame.is_inside(callee)
        and [each.type for each in callee.parameters] == list(call.operand_types)
        and callee.result == call.type
    )
