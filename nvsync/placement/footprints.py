"""From an address to the bytes that an access may touch."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from nvsync.ir import Constant, IrInstruction, IrParameter, Type, Value
from nvsync.ir.types import CLUSTER, GENERIC, GLOBAL, SHARED
from nvsync.placement.assembly import handed_on
from nvsync.placement.inlining import FlowNode
from nvsync.placement.memories import (
    ANY_GLOBAL,
    ANY_SHARED,
    ANYWHERE,
    FOREIGN,
    REMOTE,
    MemoryObject,
)
from nvsync.placement.terms import ADDRESS, Term
from nvsync.placement.values import Values

_MOST_CHOICES = 4  # nested, of one pointer
_NARROW_SPACE = re.compile(rf"addrspace\((?:{SHARED}|{CLUSTER})\)")
_KEEPS_NO_POINTER = (
    *("llvm.lifetime.", "llvm.dbg.", "llvm.assume", "llvm.mem", "llvm.prefetch", "llvm.nvvm."),
    "__nv_",
)


class Footprint(NamedTuple):
    memory: MemoryObject
    offset: Term | None  # None for anywhere in it
    size: int
    guard: Term


class Footprints:
    def __init__(self, values: Values) -> None:
        self._values, self._algebra = values, values.algebra

    def of(self, address: Term, space: int, size: int | None, guard: Term) -> list[Footprint]:
        """`space` is the one that the instruction names. A `size` of None is unbounded."""
        found = []
        for memory, offset, condition in self._choices(address, guard, _MOST_CHOICES):
            if memory.kind == "foreign" or (space == SHARED and memory.kind != "shared"):
                found += [Footprint(each, None, 0, condition) for each in self._any(memory, space)]
            elif memory.kind != "private":
                found.append(
                    Footprint(memory, None if size is None else offset, size or 0, condition)
                )
        return found

    def _any(self, memory: MemoryObject, space: int) -> list[MemoryObject]:
        if space != GENERIC:
            return {SHARED: [ANY_SHARED], GLOBAL: [ANY_GLOBAL], CLUSTER: [ANY_SHARED]}[space]
        may_be_shared = memory is ANYWHERE or self._lets_shared_addresses_out
        return [ANY_GLOBAL, ANY_SHARED] if may_be_shared else [ANY_GLOBAL]

    def _choices(
        self, address: Term, guard: Term, depth: int
    ) -> Iterator[tuple[MemoryObject, Term | None, Term]]:
        algebra = self._algebra
        if not guard.hi:
            return
        whole = address
        if any(atom.op == "mod" and atom.symbols & ADDRESS for atom, _ in address.parts):
            whole = algebra.without_wraps(address, 1 << 32)  # A shared address fits an i32.
        pointers = [(atom, k) for atom, k in whole.parts if atom.symbols & ADDRESS]
        starts = [atom for atom, factor in pointers if atom.op == "variable" and factor == 1]
        memories = whole.memories()
        if len(starts) == 1 and memories <= {starts[0].data, FOREIGN}:
            offset = algebra.subtract(whole, starts[0])
            yield starts[0].data, offset if whole is address else algebra.wrap(offset, 32), guard
        elif depth and len(pointers) == 1 and pointers[0][0].op == "choose" and whole is address:
            choice, factor = pointers[0]
            index, *options = choice.args
            for number, option in enumerate(options):
                gap = algebra.affine(index, 1, -number)
                from_here = algebra.is_not_negative(gap) if number else algebra.one
                until_here = (
                    algebra.less(gap, algebra.one) if options[number + 1 :] else algebra.one
                )
                chosen = algebra.combine(((address, 1), (choice, -factor), (option, factor)))
                condition = algebra.connect("all", (guard, from_here, until_here))
                if option is not self._values.undefined:
                    yield from self._choices(chosen, condition, depth - 1)
        elif REMOTE in memories and not any(each.kind == "shared" for each in memories):
            yield REMOTE, None, guard
        else:
            for memory in sorted(memories, key=lambda each: each.name) or [FOREIGN]:
                yield memory, None, guard

    def is_plainly_global(self, node: FlowNode, pointer: Value) -> bool:
        """A test that evaluates no index."""
        while isinstance(pointer, IrInstruction) and pointer.opcode in ("getelementptr", "bitcast"):
            pointer = pointer.operands[0]
        if isinstance(pointer, IrParameter) and not node.frame.caller:
            return pointer.type.space == GENERIC
        return pointer.type.space == GLOBAL

    @cached_property
    def _lets_shared_addresses_out(self) -> bool:
        """Whether one may have been stored, given to unseen code, or made from a number."""
        graph = self._values.graph
        for module in {function.module for function in graph.functions}:
            for each in module.variables.values():
                is_data = not (each.is_alias or each.name.startswith("llvm."))
                if is_data and _names_shared(each.initialiser):
                    return True
        for node in graph.nodes:
            for instruction in node.instructions:
                if self._hides_shared(node, instruction):
                    return True
                if not (node.callee and instruction is node.ending) and any(
                    self._may_hold_shared(node, each)
                    for each in self._given_away(node, instruction)
                ):
                    return True
        return False

    def _hides_shared(self, node: FlowNode, value: Value) -> bool:
        """Whether it is, or has in a constant operand, a cast that loses a shared variable."""
        if not isinstance(value, IrInstruction | Constant):
            return False
        if isinstance(value, IrInstruction) and not _NARROW_SPACE.search(value.text):
            return False
        if value.opcode == "ptrtoint":
            return self._may_hold_shared(node, value.operands[0])
        if value.opcode == "addrspacecast" and value.operands[0].type.space in (SHARED, CLUSTER):
            memories = self._values.at(node, value.operands[0]).memories()
            if not memories or FOREIGN in memories:
                return True
        constants = (each for each in value.operands if isinstance(each, Constant))
        return any(self._hides_shared(node, each) for each in constants)

    def _given_away(self, node: FlowNode, instruction: IrInstruction) -> list[Value]:
        opcode, stack = instruction.opcode, self._values.stack
        if instruction.asm:
            made: list[Value] = [instruction] * ("cvta" in instruction.asm.template)
            return made + [instruction.operands[each] for each in handed_on(instruction.asm)]
        if opcode == "store":
            pointee = stack.known(node.frame, instruction.pointer)
            return [] if pointee and not pointee.slot.is_read_as_data else [instruction.operands[0]]
        if opcode in ("atomicrmw", "cmpxchg"):
            return list(instruction.operands[1:])
        is_opaque = instruction.is_call and not (instruction.callee or "").startswith(
            _KEEPS_NO_POINTER
        )
        return list(instruction.operands) if is_opaque or opcode == "ptrtoint" else []

    def _may_hold_shared(self, node: FlowNode, value: Value) -> bool:
        if isinstance(value, IrInstruction) and value.asm and ".shared" in value.asm.template:
            return "cvta.shared" in value.asm.template
        if value.type.kind != "ptr":
            return value.integer is None and _holds_pointer(value.type)
        if value.type.space in (SHARED, CLUSTER):
            return True
        memories = self._values.at(node, value).memories()
        return any(each.kind in ("shared", "remote") or each is ANYWHERE for each in memories)


def _names_shared(value: Value | None) -> bool:
    if isinstance(value, Constant):
        return any(map(_names_shared, value.operands))
    return value is not None and value.type.space == SHARED


def _holds_pointer(kind: Type) -> bool:
    return kind.kind == "ptr" or any(map(_holds_pointer, kind.elements))
