"""The stack slots whose every access is known, as those of unoptimised IR are.

A pointer to a slot is followed through calls, and through other slots that only ever hold it.
"""

from __future__ import annotations

from bisect import bisect_left
from operator import attrgetter
from typing import NamedTuple

from nvsync.ir import Constant, IrInstruction, IrParameter, Type, Value
from nvsync.placement.inlining import CallFrame, FlowNode, KernelGraph

_IGNORED = ("llvm.lifetime.", "llvm.dbg.", "llvm.assume")
_RANK = attrgetter("node.rank")
_COPIES = ("llvm.memcpy.", "llvm.memmove.")


class StackWrite(NamedTuple):
    node: FlowNode
    instruction: IrInstruction  # a store, a copy, a memset, or the call that passes a `byval`
    offset: int
    size: int
    source: Value  # what is stored, or where it is copied from


class StackSlot:
    """An `alloca` or a `byval` parameter, in one frame. `writes` are in the order of the nodes."""

    def __init__(self, origin: Value) -> None:
        self.origin = origin
        self.writes: list[StackWrite] = []
        self.is_lost = False  # whether it may be written in a way that is not among them
        self.pointers: dict[int, StackAddress] = {}  # to other slots, by where they are stored
        self.is_read_as_data = False  # whether it is copied, or read other than as it was stored
        self.loads: list[tuple[CallFrame, IrInstruction]] = []

    def writes_in(self, first: int, end: int, start: int, stop: int) -> list[StackWrite]:
        """Those of the nodes from rank `first` up to `end` that touch the bytes up to `stop`."""
        left, right = (bisect_left(self.writes, rank, key=_RANK) for rank in (first, end))
        return [w for w in self.writes[left:right] if start - w.size < w.offset < stop]


class StackAddress(NamedTuple):
    slot: StackSlot
    offset: int | None  # None if only the run tells


class StackSlots:
    def __init__(self, graph: KernelGraph) -> None:
        self.pointees: dict[tuple[CallFrame, Value], StackAddress] = {}
        self._slots: list[StackSlot] = []
        self._other_loads: list[tuple[StackSlot, int, IrInstruction]] = []
        self._phis: list[tuple[CallFrame, IrInstruction]] = []
        if not any(" = alloca " in each.text or "byval(" in each.text for each in graph.functions):
            return
        kernel = graph.entry.frame
        for parameter in graph.kernel.parameters:
            if parameter.is_byval:
                self._add(kernel, parameter)
        for node in graph.nodes:
            for instruction in node.instructions:
                if instruction.opcode == "alloca":
                    first = node.frame.function.blocks[0]
                    self._add(node.frame, instruction).is_lost = node.block is not first
                elif "ptr" in instruction.text:
                    self._follow(node, instruction)
        self._find_lost()

    def _add(self, frame: CallFrame, origin: Value) -> StackSlot:
        self._slots.append(slot := StackSlot(origin))
        self.pointees[frame, origin] = StackAddress(slot, 0)
        return slot

    def _follow(self, node: FlowNode, instruction: IrInstruction) -> None:
        frame, opcode = node.frame, instruction.opcode
        if opcode == "phi":
            self._phis.append((frame, instruction))
            return
        pointees = [self.pointees.get((frame, operand)) for operand in instruction.operands]
        if node.callee and instruction is node.ending:
            self._pass(node, node.callee, pointees)
        elif not any(pointees) or opcode == "icmp":
            return
        elif opcode == "load" and pointees[0]:
            self._load(frame, instruction, pointees[0])
        elif opcode == "store":
            self._store(node, instruction, *pointees)
        elif opcode in ("bitcast", "addrspacecast", "getelementptr") and pointees[0]:
            slot, offset = pointees[0]
            step = constant_offset(instruction) if opcode == "getelementptr" else 0
            known = None if offset is None or step is None else offset + step
            self.pointees[frame, instruction] = StackAddress(slot, known)
        elif opcode == "ret" and frame.caller and pointees[0] and _has_one_return(frame):
            self.pointees[frame.caller.frame, frame.caller.ending] = pointees[0]
        elif (instruction.callee or "").startswith((*_COPIES, "llvm.memset.")):
            size = instruction.operands[2].integer
            self._write(pointees[0], node, instruction, size, instruction.operands[1])
            if pointees[1]:
                pointees[1].slot.is_read_as_data = True
        elif not (instruction.callee or "").startswith(_IGNORED):
            for pointee in filter(None, pointees):
                pointee.slot.is_lost = True

    def _pass(self, node: FlowNode, callee: CallFrame, pointees: list[StackAddress | None]) -> None:
        call = node.ending
        for parameter, argument, pointee in zip(
            callee.function.parameters, call.operands, pointees, strict=True
        ):
            if parameter.is_byval:
                copy = StackAddress(self._add(callee, parameter), 0)
                self._write(copy, node, call, byval_type(parameter).size, argument)
                if pointee:
                    pointee.slot.is_read_as_data = True
            elif pointee:
                self.pointees[callee, parameter] = pointee

    def _load(self, frame: CallFrame, load: IrInstruction, pointee: StackAddress) -> None:
        pointee.slot.loads.append((frame, load))
        if pointee.offset is None:
            pointee.slot.is_read_as_data = True
        elif load.type.kind == "ptr" and (held := pointee.slot.pointers.get(pointee.offset)):
            self.pointees[frame, load] = held
        else:
            self._other_loads.append((pointee.slot, pointee.offset, load))

    def _store(
        self,
        node: FlowNode,
        store: IrInstruction,
        held: StackAddress | None,
        to: StackAddress | None,
    ) -> None:
        self._write(to, node, store, store.operand_types[0].store_size, store.operands[0])
        if held and not (to and to.offset is not None):
            held.slot.is_lost = True
        elif held and to and to.offset is not None:
            if any(_overlap(w, to.offset) for w in to.slot.writes[:-1]):
                held.slot.is_lost = to.slot.is_lost = True
            to.slot.pointers.setdefault(to.offset, held)

    def _write(
        self,
        to: StackAddress | None,
        node: FlowNode,
        instruction: IrInstruction,
        size: int | None,
        source: Value,
    ) -> None:
        if not to:
            return
        if to.offset is None or size is None:
            to.slot.is_lost = True
        else:
            to.slot.writes.append(write := StackWrite(node, instruction, to.offset, size, source))
            to.slot.is_lost |= any(_overlap(write, offset) for offset in to.slot.pointers)

    def _find_lost(self) -> None:
        for frame, phi in self._phis:
            for pointee in filter(
                None, (self.pointees.get((frame, each)) for each in phi.operands)
            ):
                pointee.slot.is_lost = True
        for slot, offset, load in self._other_loads:
            for pointer in slot.pointers:
                slot.is_read_as_data |= pointer - load.type.store_size < offset < pointer + 8
        # A pointer that was reloaded from a lost slot need not be the one that was seen stored.
        pending = [slot for slot in self._slots if slot.is_lost or slot.is_read_as_data]
        while pending:
            for held in pending.pop().pointers.values():
                if not held.slot.is_lost:
                    held.slot.is_lost = True
                    pending.append(held.slot)

    def known(self, frame: CallFrame, pointer: Value) -> StackAddress | None:
        """Where it points, if that is in a slot whose every write is known."""
        pointee = self.pointees.get((frame, pointer))
        return pointee if pointee and not pointee.slot.is_lost else None


def _overlap(write: StackWrite, pointer: int) -> bool:
    """numba zeroes a variable before and after its life, which leaves its pointer the only one."""
    is_blank = isinstance(write.source, Constant) and write.source.integer == 0
    return not is_blank and write.offset < pointer + 8 and pointer < write.offset + write.size


def _has_one_return(frame: CallFrame) -> bool:
    return sum(block.terminator.opcode == "ret" for block in frame.function.blocks) == 1


def byval_type(parameter: IrParameter) -> Type:
    text = next(each for each in parameter.attributes if each.startswith("byval("))
    return parameter.function.module.phrases(text[len("byval(") : -1]).type()


def address_parts(address: IrInstruction | Constant) -> tuple[int, list[tuple[Value, int]]]:
    """What a `getelementptr` adds: a constant, and each other index with its size in bytes."""
    kind, constant, scaled = address.element_type, 0, []
    assert kind
    for position, index in enumerate(address.operands[1:]):
        if position and kind.kind == "struct":
            field = index.integer or 0
            constant += kind.offsets[field]
            kind = kind.elements[field]
            continue
        kind = kind.elements[0] if position else kind
        if index.integer is None or index.type.bits == 1:
            scaled.append((index, kind.size))
        else:
            constant += index.integer * kind.size
    return constant, scaled


def constant_offset(address: IrInstruction) -> int | None:
    constant, scaled = address_parts(address)
    return None if scaled or address.type.kind != "ptr" else constant
