"""What each value of a kernel is, as a term. Its spread says whether it is uniform."""

from __future__ import annotations

import re
from collections.abc import Hashable
from typing import NamedTuple

from nvsync.ir import Constant, IrInstruction, IrParameter, IrVariable, Type, Value
from nvsync.ir.operands import ARITHMETIC, CASTS
from nvsync.ir.types import GENERIC, GLOBAL, LOCAL, SHARED
from nvsync.ops.records import INTRINSIC_PREFIX
from nvsync.placement import arithmetic
from nvsync.placement.algebra import Algebra
from nvsync.placement.assembly import AsmRegisters
from nvsync.placement.conditions import Conditions, Merge
from nvsync.placement.inlining import CallFrame, FlowNode, KernelGraph
from nvsync.placement.memories import ANYWHERE, REMOTE, STACK, MemoryObject, Variables
from nvsync.placement.reloads import repeated_load
from nvsync.placement.stack import StackSlot, StackSlots, StackWrite, address_parts
from nvsync.placement.terms import (
    BY_THREAD,
    BY_WARP,
    FIRST_FREE_BIT,
    STAND_IN,
    UNIFORM,
    Term,
    Unknown,
)
from nvsync.placement.threads import WARP_SIZE

_REGISTER = f"{INTRINSIC_PREFIX}read.ptx.sreg."
_EXTREMES = {f"llvm.{sign}{op}.": (sign, op) for sign in "su" for op in ("min", "max")}
_IDENTITIES = ("llvm.expect.", "llvm.launder.", "llvm.strip.invariant", "llvm.ptr.annotation")
_CHECKED = re.compile(r"llvm\.[su](add|sub|mul)\.with\.overflow\.")


class Field(NamedTuple):
    """A scalar, or a vector, inside an aggregate or a stack slot."""

    offset: int
    kind: Type


class Values(Conditions):
    def __init__(self, graph: KernelGraph, algebra: Algebra, variables: Variables) -> None:
        super().__init__(graph, algebra)
        self.stack = StackSlots(graph)
        self._variables = variables

    def at(self, node: FlowNode, value: Value, field: Field | None = None) -> Term:
        """An operand, or a field of it, as an instruction of `node` sees it."""
        key = (node.frame, value, field)
        term: Term | None = self._known.get(key)
        if term:
            return term if term.symbols < FIRST_FREE_BIT else self.seen_from(term, node.loop)
        if isinstance(value, IrInstruction):
            home, kind = node.frame.nodes[value], field.kind if field else value.type
            term = self.demand(key, home, kind, lambda: self._result(key, home, value, field))
            return self.seen_from(term, node.loop)
        if isinstance(value, IrParameter):
            return self._parameter(node.frame, value, field)
        if (number := value.integer) is not None and not (field and number):
            return self.algebra.constant(number)
        term = self._known[key] = self._constant(node, value, field)
        return term

    def _parameter(self, frame: CallFrame, parameter: IrParameter, field: Field | None) -> Term:
        key, caller = (frame, parameter, field), frame.caller
        if parameter.is_byval:
            term = self._stack_address(key)
        elif caller:
            argument = caller.ending.operands[parameter.index]
            kind = field.kind if field else parameter.type
            term = self.demand(key, caller, kind, lambda: self.at(caller, argument, field))
        else:
            kind = field.kind if field else parameter.type
            is_apart = "noalias" in parameter.attributes
            term = self._known[key] = self._given(key, kind, parameter.name, is_apart)
        return term

    def _given(self, tag: Hashable, kind: Type, name: str, is_apart: bool = False) -> Term:
        """What a launch passes is uniform, and points into shared memory only if its type does."""
        if kind.kind == "ptr" and kind.space == SHARED:
            return self.algebra.variable(MemoryObject(name, "shared", is_apart=False))
        if kind.kind == "ptr" and kind.space in (GENERIC, GLOBAL):
            return self.algebra.variable(MemoryObject(name, "global", is_apart))
        return self.algebra.unknown(Unknown(tag, *arithmetic.bounds(kind), UNIFORM))

    def _stack_address(self, tag: Hashable) -> Term:
        offset = self.algebra.unknown(Unknown(tag, 0, 1 << 32, BY_THREAD))
        return self.algebra.add(self.algebra.variable(STACK), offset)

    def _constant(self, node: FlowNode, value: Value, field: Field | None) -> Term:
        if isinstance(value, IrVariable):
            if value.is_alias and value.initialiser:
                return self.at(node, value.initialiser)
            return self.algebra.variable(self._variables.memory(value))
        if isinstance(value, Constant):
            if value.is_undefined:
                return self.undefined
            if field and value.opcode == "aggregate" and (inner := _element(value.type, field)):
                return self.at(node, value.operands[inner[0]], inner[1])
            if not field and (term := self._operation(node, value)):
                return term
        kind = field.kind if field else value.type
        operands = value.operands if isinstance(value, Constant) else ()
        data = Unknown((value, field), *arithmetic.bounds(kind), UNIFORM)
        return self.algebra.unknown(data, [self.at(node, each) for each in operands])

    def _operation(self, node: FlowNode, value: IrInstruction | Constant) -> Term | None:
        algebra, opcode, operands, kind = self.algebra, value.opcode, value.operands, value.type
        if kind.kind not in ("int", "ptr"):
            return None
        flags = value.flags if isinstance(value, IrInstruction) else ()
        if opcode == "getelementptr":
            constant, scaled = address_parts(value)
            indices = [
                (self.at(node, index), -size if index.type.bits == 1 else size)
                for index, size in scaled
            ]
            return algebra.combine(((self.at(node, operands[0]), 1), *indices), constant)
        if opcode in CASTS:
            source = self.at(node, operands[0])
            return arithmetic.cast(algebra, opcode, flags, operands[0].type, kind, source)
        if opcode in ARITHMETIC or opcode == "icmp":
            a, b = self.at(node, operands[0]), self.at(node, operands[1])
            if opcode != "icmp":
                return arithmetic.binary(algebra, opcode, flags, kind.bits, a, b)
            compared = operands[1].type
            bits = compared.bits if compared.kind == "int" else 0
            return arithmetic.compare(algebra, flags[-1], bits, a, b)
        return None

    def _result(
        self, key: Hashable, node: FlowNode, value: IrInstruction, field: Field | None
    ) -> Term:
        opcode, operands = value.opcode, value.operands
        kind = field.kind if field else value.type
        if opcode == "load":
            return self._loaded(key, node, value, field or Field(0, kind))
        if opcode == "phi":
            if load := repeated_load(self.graph, node, value):
                return self.at(node, load, field)
            values = dict(zip(value.labels, operands, strict=True))
            return self.merged(Merge(key, node, kind, lambda n: self.at(n, values[n.block], field)))
        if value.is_call:
            return self._returned(key, node, value, field)
        if opcode == "freeze":
            frozen = self.at(node, operands[0], field)
            return frozen if frozen is not self.undefined else self._anything(key, node, kind)
        if opcode == "select" and operands[0].type.kind == "int":
            options = [self.at(node, each, field) for each in operands[1:]]
            return arithmetic.select(self.algebra, kind, self.at(node, operands[0]), *options)
        if opcode in ("extractvalue", "insertvalue"):
            return self._member(key, node, value, field)
        if opcode == "alloca":
            return self._stack_address(key)
        if opcode in ("atomicrmw", "cmpxchg", "va_arg", "landingpad"):
            return self.unknown(key, node, kind, BY_THREAD)
        return (not field and self._operation(node, value)) or self._pure(node, value, field)

    def _anything(self, key: Hashable, node: FlowNode, kind: Type) -> Term:
        return self.unknown(key, node, kind, BY_THREAD, memories=[ANYWHERE])

    def _pure(self, node: FlowNode, value: IrInstruction, field: Field | None) -> Term:
        kind = field.kind if field else value.type
        lo, hi = arithmetic.bounds(kind)
        if (value.callee or "").startswith(("llvm.ctpop.", "llvm.ctlz.", "llvm.cttz.")):
            lo, hi = 0, min(hi, kind.bits)
        args = [self.at(node, each) for each in value.operands if each.type.kind != "other"]
        return self.algebra.unknown(Unknown((value, field), lo, hi, UNIFORM), args)

    def _member(
        self, key: Hashable, node: FlowNode, value: IrInstruction, field: Field | None
    ) -> Term:
        whole, offset = value.operands[0], 0
        kind = whole.type
        for index in value.indices:
            offset += (
                kind.offsets[index] if kind.kind == "struct" else index * kind.elements[0].size
            )
            kind = kind.element(index)
        if value.opcode == "extractvalue":
            inner = field or Field(0, kind)
            return self.at(node, whole, Field(offset + inner.offset, inner.kind))
        if not field:
            return self._pure(node, value, None)
        if offset + kind.size <= field.offset or field.offset + field.kind.store_size <= offset:
            return self.at(node, whole, field)
        return self._part(key, node, value.operands[1], Field(field.offset - offset, field.kind))

    def _part(self, key: Hashable, node: FlowNode, value: Value, field: Field) -> Term:
        """Some of the bytes of a value."""
        kind, (offset, wanted) = value.type, field
        if offset < 0 or offset + wanted.store_size > kind.store_size:
            return self._anything(key, node, wanted)
        if kind == wanted:
            return self.at(node, value)
        if kind.kind in ("struct", "array"):
            return self.at(node, value, field)
        whole = self.at(node, value)
        if {kind.kind, wanted.kind} <= {"int", "ptr"} and not (kind.bits % 8 or wanted.bits % 8):
            return self.algebra.wrap(self.algebra.div(whole, 1 << 8 * offset), wanted.bits)
        data = Unknown((kind, field), *arithmetic.bounds(wanted), UNIFORM)
        return self.algebra.unknown(data, [whole])

    def _loaded(self, key: Hashable, node: FlowNode, load: IrInstruction, field: Field) -> Term:
        if load.flags and not self.stack.known(node.frame, load.pointer):  # atomic or volatile
            return self.unknown(key, node, field.kind, BY_THREAD)
        return self._read(key, node, load, load.pointer, field)

    def _read(
        self, key: Hashable, node: FlowNode, reader: IrInstruction, pointer: Value, field: Field
    ) -> Term:
        if pointee := self.stack.known(node.frame, pointer):
            if pointee.offset is not None:
                cell = Field(pointee.offset + field.offset, field.kind)
                return self.seen_from(self._stored(pointee.slot, cell, node, reader), node.loop)
            if not pointee.slot.writes:  # a table among the kernel's parameters
                origin, index = pointee.slot.origin, self.algebra.zero
                if isinstance(origin, IrParameter):
                    start = self.at(self.graph.entry, origin)
                    index = self.algebra.subtract(self.at(node, pointer), start)
                return self.unknown(key, node, field.kind, UNIFORM, [index])
        if pointer.type.space == LOCAL:
            return self.unknown(key, node, field.kind, BY_THREAD)
        return self.unknown(key, node, field.kind, UNIFORM, [self.at(node, pointer)])

    def _stored(
        self, slot: StackSlot, cell: Field, node: FlowNode, before: IrInstruction | None
    ) -> Term:
        """What a slot holds before an instruction of a node, or else at the node's end."""
        start = node
        while True:
            writes = slot.writes_in(node.rank, node.rank + 1, *_span(cell))
            writes = [w for w in writes if not before or w.instruction.position < before.position]
            term = (
                self._written(writes[-1], cell) if writes else self._known.get((node, slot, cell))
            )
            if not term and (earlier := self._unchanged_since(slot, cell, node)):
                node, before = earlier, None
                continue
            held: Term = term or self._at_start(slot, cell, node)
            if node is not start:
                self.remember((start, slot, cell), start, self.seen_from(held, start.loop))
            return held

    def _unchanged_since(self, slot: StackSlot, cell: Field, node: FlowNode) -> FlowNode | None:
        """A node at whose end the cell held what it holds at the start of this one."""
        if not node.rank or len(node.predecessors) == 1:
            return node.predecessors[0] if node.rank else None
        dominator = self.graph.cfg.dominator(node)
        assert dominator
        end = node.rank + (len(node.loop.blocks) if node.loop and node.is_header else 0)
        if self.graph.tangled:
            end = len(self.graph.nodes)
        first = min([dominator.rank + 1, *(each.rank for each in self.graph.tangled)])
        return None if slot.writes_in(first, end, *_span(cell)) else dominator

    def _at_start(self, slot: StackSlot, cell: Field, node: FlowNode) -> Term:
        key = (node, slot, cell)
        if node.rank:
            merge = Merge(key, node, cell.kind, lambda each: self._stored(slot, cell, each, None))
            return self.demand(key, node, cell.kind, lambda: self.merged(merge))
        if isinstance(slot.origin, IrParameter) and slot.origin.function is self.graph.kernel:
            return self.remember(key, node, self._given(key, cell.kind, slot.origin.name))
        return self.undefined

    def _written(self, write: StackWrite, cell: Field) -> Term:
        node, instruction, offset, size, source = write
        key, field = (node, instruction, source, cell), Field(cell.offset - offset, cell.kind)
        if field.offset < 0 or field.offset + cell.kind.store_size > size:
            return self._anything(key, node, cell.kind)
        if instruction.opcode == "store":
            return self._part(key, node, source, field)
        if source.type.kind != "ptr":  # a memset
            is_zeroed = source.integer == 0
            return self.algebra.zero if is_zeroed else self._anything(key, node, cell.kind)
        return self.demand(
            key, node, cell.kind, lambda: self._read(key, node, instruction, source, field)
        )

    def registers(self, node: FlowNode, call: IrInstruction) -> AsmRegisters:
        def symbol(name: str) -> Term | None:
            variable = call.function.module.variables.get(name)
            return self.at(node, variable) if variable else None

        assert call.asm
        tag, turns = (node.frame, call), self.turns_around(node.loop)
        if node in self.graph.tangled:
            turns = [self._anything(tag, node, call.type)]
        return AsmRegisters(
            self.algebra, call.asm, tag, turns, lambda n: self.at(node, call.operands[n]), symbol
        )

    def _returned(
        self, key: Hashable, node: FlowNode, call: IrInstruction, field: Field | None
    ) -> Term:
        algebra, kind, name = self.algebra, field.kind if field else call.type, call.callee or ""
        if after := node.frame.results.get(call):
            merge = Merge(key, after, kind, lambda n: self.at(n, n.ending.operands[0], field))
            return self.merged(merge) if after.rank >= 0 else self.undefined
        if call.asm:
            if call.type.kind == "struct" and not (field and field.offset in call.type.offsets):
                return self._anything(key, node, kind)
            number = call.type.offsets.index(field.offset) if field else 0
            output = self.registers(node, call).output(number)
            if kind.kind == "int" and kind.bits == 1:
                return algebra.negate(algebra.is_zero(output))
            return algebra.wrap(output, kind.bits) if kind.kind == "int" else output
        if name.startswith(_REGISTER):
            special = arithmetic.special_register(algebra, name[len(_REGISTER) :])
            return special or self.unknown(key, node, kind, BY_THREAD)
        if name.startswith(_IDENTITIES):
            return self.at(node, call.operands[0], field)
        if (extreme := _EXTREMES.get(name[: len("llvm.smin.")])) and kind.kind == "int":
            sign, op = extreme
            a, b = (self.at(node, each) for each in call.operands)
            if sign == "u":
                a, b = algebra.unsigned(a, kind.bits), algebra.unsigned(b, kind.bits)
            if kind.bits > 1:
                return algebra.wrap(algebra.extreme(op, a, b), kind.bits)
        if (checked := _CHECKED.match(name)) and field == (0, call.operand_types[0]):
            a, b = (self.at(node, each) for each in call.operands)
            if term := arithmetic.binary(algebra, checked[1], (), kind.bits, a, b):
                return term
        words = name.removeprefix(INTRINSIC_PREFIX).split(".")
        if name.startswith(INTRINSIC_PREFIX) and (
            term := self._collective(key, node, call, words, field)
        ):
            return term
        if _is_pure(call):
            return self._pure(node, call, field)
        return self.unknown(key, node, kind, BY_THREAD)

    def _collective(
        self,
        key: Hashable,
        node: FlowNode,
        call: IrInstruction,
        words: list[str],
        field: Field | None,
    ) -> Term | None:
        kind, operands = field.kind if field else call.type, call.operands
        if words[0] == "mapa":
            args = [self.at(node, each) for each in operands]
            return self.unknown(key, node, kind, UNIFORM, args, [REMOTE])
        if words[0] == "barrier":
            count = self.algebra.one if words[-1] != "all" else None
            return self.unknown(key, node, kind, arithmetic.spread_of_collective(words, count))
        if words[0] in ("vote", "redux") and "sync" in words:
            mask = self.at(node, operands[0 if words[0] == "vote" else 1])
            return self.unknown(key, node, kind, arithmetic.spread_of_collective(words, mask))
        if words[:3] != ["shfl", "sync", "idx"] or field or operands[0].integer != -1:
            return None
        value, lane = self.at(node, operands[1]), self.at(node, operands[2])
        if value.spread <= BY_WARP and not value.symbols & STAND_IN:
            return value
        is_one_group = operands[3].integer == WARP_SIZE - 1
        return self.unknown(key, node, kind, BY_WARP, [lane]) if is_one_group else None


def _is_pure(call: IrInstruction) -> bool:
    """Whether the result of a call to a declared function depends on its arguments alone."""
    name = call.callee or ""
    if name.startswith("__nv_"):
        return all(kind.kind != "ptr" for kind in call.operand_types)
    callee = call.function.module.functions.get(name)
    if not callee or not name.startswith("llvm."):
        return False
    attributes = callee.attributes
    is_plain = "memory(none)" in attributes and "convergent" not in attributes
    return is_plain and bool(call.operands) and ".mma" not in name and "isspacep" not in name


def _span(cell: Field) -> tuple[int, int]:
    return cell.offset, cell.offset + cell.kind.store_size


def _element(kind: Type, field: Field) -> tuple[int, Field | None] | None:
    """Which element of an aggregate holds a field, and where in it."""
    if kind.kind == "struct":
        index = sum(offset <= field.offset for offset in kind.offsets) - 1
        start = kind.offsets[index]
    elif kind.kind == "array" and kind.elements[0].size:
        index = field.offset // kind.elements[0].size
        start = index * kind.elements[0].size
    else:
        return None
    element = kind.element(index)
    if element == field.kind and start == field.offset:
        return index, None
    inner = Field(field.offset - start, field.kind)
    return (index, inner) if element.kind in ("struct", "array") else None
