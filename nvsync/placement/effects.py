"""Turns a kernel's instructions into steps."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nvsync.ir import IrFunction, IrInstruction, Type, Value
from nvsync.ir.cfg import closure
from nvsync.ir.tokens import NAME
from nvsync.ir.types import CLUSTER, GENERIC, GLOBAL, SHARED
from nvsync.ops.records import INTRINSIC_PREFIX
from nvsync.passes.program import IrProgram
from nvsync.passes.synchronization import is_harmless
from nvsync.placement.assembly import WITHOUT_MEMORY, AsmRegisters
from nvsync.placement.footprints import Footprint, Footprints
from nvsync.placement.inlining import CallFrame, FlowNode
from nvsync.placement.memories import (
    ANY_GLOBAL,
    ANY_SHARED,
    REMOTE,
    MemoryObject,
)
from nvsync.placement.stack import byval_type
from nvsync.placement.steps import (
    IN_CTA,
    IN_WARP,
    INITIALISES,
    INVALIDATES,
    OPAQUE,
    ORDERED,
    READ,
    USES_MBARRIER,
    WRITE,
    AccessStep,
    BarrierPoint,
    ExitStep,
    Handover,
    PathStep,
)
from nvsync.placement.terms import Term
from nvsync.placement.threads import WARP_SIZE
from nvsync.placement.values import Values

BARRIER_IDS = range(16)
_ACCESSES = frozenset(["load", "store", "atomicrmw", "cmpxchg"])
_COMMUTATIVE = {
    **{op: op for op in ("add", "and", "or", "xor", "min", "max", "umin", "umax")},
    **{op: op for op in ("fadd", "fmin", "fmax")},
    "sub": "add",
    "fsub": "fadd",
}
_SPACES = {"shared": SHARED, "shared::cta": SHARED, "shared::cluster": CLUSTER, "global": GLOBAL}
_SEEN_BY_OTHERS = (GENERIC, GLOBAL, SHARED, CLUSTER)
_PRIVATE_SPACES = ("local", "const", "param", "param::entry", "param::func")
_STRONG = frozenset(["volatile", "relaxed", "acquire", "release", "acq_rel", "mmio"])
_ASYNCHRONOUS = frozenset(["cp", "wgmma", "tcgen05", "tensormap", "clusterlaunchcontrol"])
_INTRINSICS_WITHOUT_MEMORY = (
    *("llvm.lifetime.", "llvm.dbg.", "llvm.assume", "llvm.invariant.", "llvm.prefetch"),
    *("llvm.trap", "llvm.debugtrap", "llvm.experimental.noalias", "llvm.objectsize", "llvm.stack"),
)
_TYPE = re.compile(r"(?:[busf]|bf)(\d+)(x2)?")
_LOCAL_NAME = re.compile(f"%{NAME}")
_FINDS_SHARED = re.compile(r"addrspace\([37]\)|inttoptr| = load [^,\n]*\bptr\b")
_MATRIX_ROW = 16
_MBARRIER_BYTES = 8
_TENSOR_ADDRESS_BYTES = 4
_LIFE = {"init": INITIALISES, "inval": INVALIDATES}


class PtxOperation(NamedTuple):
    """One instruction of an asm, or an intrinsic."""

    opcode: str
    qualifiers: Sequence[str]
    guard: Term
    addresses: Callable[[], list[tuple[Term, int]]]  # each with its space
    operands: Callable[[], list[Term]]  # of a barrier, without a reduction's own


class Effects:
    """With `prunes`, global memory and fences count too."""

    def __init__(self, program: IrProgram, values: Values, prunes: bool) -> None:
        self._program, self._values, self._prunes = program, values, prunes
        self._algebra = values.algebra
        self._footprints = Footprints(values)
        self._mentions: dict[IrFunction, Counter[str]] = {}
        self.left_alone: dict[tuple[MemoryObject, str], IrInstruction] = {}  # with what guards it
        self.unseen: list[IrInstruction] = []  # the calls that are not followed
        self.counted_ids: set[int] = set()  # of the barriers that only some threads use

    def of(self, node: FlowNode, instruction: IrInstruction) -> Sequence[PathStep]:
        opcode = instruction.opcode
        if opcode in _ACCESSES:
            return self._memory_instruction(node, instruction)
        if not instruction.is_call:
            return self._ordered(node, instruction) if opcode == "fence" else ()
        if node.callee and instruction is node.ending:
            copied = (each for each in node.callee.function.parameters if each.is_byval)
            return [
                step
                for each in copied
                for step in self._through(
                    node, instruction, READ, instruction.operands[each.index], byval_type(each).size
                )
            ]
        return self._asm(node, instruction) if instruction.asm else self._call(node, instruction)

    def _ordered(self, node: FlowNode, instruction: IrInstruction) -> list[PathStep]:
        """It needs no new barrier, but keeps those that separate it from any other access."""
        return [AccessStep(node, instruction, ORDERED, ())] if self._prunes else []

    def _opaque(self, node: FlowNode, instruction: IrInstruction) -> list[PathStep]:
        everywhere = [Footprint(ANY_SHARED, None, 0, self._values.guard(node))]
        return [
            AccessStep(node, instruction, OPAQUE, everywhere),
            *self._ordered(node, instruction),
        ]

    def _access(
        self,
        node: FlowNode,
        instruction: IrInstruction,
        kind: str,
        footprints: Sequence[Footprint],
        by_warp: bool = False,
    ) -> list[PathStep]:
        kinds = ("shared", "global") if self._prunes else ("shared",)
        kept = [each for each in footprints if each.memory.kind in kinds]
        steps: list[PathStep] = [AccessStep(node, instruction, kind, kept, by_warp)] if kept else []
        if any(each.memory is REMOTE for each in footprints):
            self.left_alone.setdefault((REMOTE, "cluster barriers"), instruction)
            steps += self._ordered(node, instruction)
        return steps

    def _through(
        self,
        node: FlowNode,
        instruction: IrInstruction,
        kind: str,
        pointer: Value,
        size: int | None,
    ) -> list[PathStep]:
        """An access through a pointer of the IR. A `size` of None is unbounded."""
        values, space = self._values, pointer.type.space
        if space not in _SEEN_BY_OTHERS or values.stack.known(node.frame, pointer):
            return []
        if not self._prunes and self._footprints.is_plainly_global(node, pointer):
            return []
        assert space is not None
        footprints = self._footprints.of(values.at(node, pointer), space, size, values.guard(node))
        return self._access(node, instruction, kind, footprints)

    def _memory_instruction(self, node: FlowNode, instruction: IrInstruction) -> list[PathStep]:
        space = instruction.operand_types[instruction.opcode == "store"].space
        if space == GLOBAL and not self._prunes:
            return []
        element, kind = instruction.element_type, READ if instruction.opcode == "load" else WRITE
        assert element
        if instruction.opcode == "atomicrmw":
            operation = instruction.flags[-1]
            return self._atomic(node, instruction, operation, instruction.pointer, element)
        steps = self._through(node, instruction, kind, instruction.pointer, element.store_size)
        return self._strong(steps) if instruction.orderings or instruction.flags else steps

    def _atomic(
        self, node: FlowNode, atomic: IrInstruction, operation: str, pointer: Value, element: Type
    ) -> list[PathStep]:
        commutes = operation in _COMMUTATIVE and not self._is_used(node.frame, atomic)
        kind = f"{_COMMUTATIVE[operation]} {element}" if commutes else WRITE
        return self._strong(self._through(node, atomic, kind, pointer, element.store_size))

    def _strong(self, steps: list[PathStep]) -> list[PathStep]:
        """An atomic that another CTA can see may tell it that what came before is done."""
        for step in steps:
            if isinstance(step, AccessStep) and (
                self._program.maps_addresses
                or any(each.memory.kind == "global" for each in step.footprints)
            ):
                return [*steps, *self._ordered(step.node, step.instruction)]
        return steps

    def _is_used(self, frame: CallFrame, result: IrInstruction) -> bool:
        """Unoptimised code returns an atomic's result, or stores it where nothing reads it."""
        stack, seen = self._values.stack, set()
        pending: list[tuple[CallFrame, IrInstruction]] = [(frame, result)]
        while pending:
            frame, value = item = pending.pop()
            function = frame.function
            if function not in self._mentions:
                self._mentions[function] = Counter(_LOCAL_NAME.findall(function.text))
            if item in seen or self._mentions[function][value.spelling] < 2:
                continue
            seen.add(item)
            for user, index in function.users.get(value, ()):
                pointee = user.opcode == "store" and not index and stack.known(frame, user.pointer)
                if user.opcode == "ret" and frame.caller:
                    pending.append((frame.caller.frame, frame.caller.ending))
                elif pointee and not pointee.slot.is_read_as_data:
                    pending += pointee.slot.loads
                else:
                    return True
        return False

    def _call(self, node: FlowNode, call: IrInstruction) -> list[PathStep]:
        name, values = call.callee or "", self._values
        if name.startswith(f"{INTRINSIC_PREFIX}read.ptx.sreg."):
            return self._ordered(node, call) if "clock" in name or "timer" in name else []
        if name.startswith(_INTRINSICS_WITHOUT_MEMORY):
            return []
        if name.startswith(("llvm.memcpy.", "llvm.memmove.", "llvm.memset.")):
            target, source, length = call.operands[:3]
            most = values.at(node, length)
            size = most.lo if most.is_constant else None
            reads = self._through(node, call, READ, source, size) if "memset" not in name else []
            return reads + self._through(node, call, WRITE, target, size) if size != 0 else []
        if name.startswith(INTRINSIC_PREFIX):
            opcode, *qualifiers = name.removeprefix(INTRINSIC_PREFIX).split(".")
            if opcode in WITHOUT_MEMORY:
                return []
            if opcode == "atomic":  # with a scope, as `atomicAdd_block` is
                update = "f" * (call.type.kind == "float") + qualifiers[0]
                return self._atomic(node, call, update, call.operands[0], call.type)

            def addresses() -> list[tuple[Term, int]]:
                pointers = [each for each in call.operands if each.type.kind == "ptr"]
                return [(values.at(node, each), each.type.space or GENERIC) for each in pointers]

            def operands() -> list[Term]:
                return [values.at(node, each) for each in call.operands if each.type.bits > 1]

            operation = PtxOperation(opcode, qualifiers, values.guard(node), addresses, operands)
            if (steps := self._operation(node, call, operation)) is not None:
                return steps
        callee, declared = self._program.callee(call), call.function.module.functions.get(name)
        if declared and "memory(none)" in declared.attributes and not callee:
            return []
        if callee or not is_harmless(name):
            self.unseen.append(call)
            if not callee or self._may_touch_shared(callee):
                return self._opaque(node, call)
            return self._ordered(node, call)
        kind = READ if name == "vprintf" or ".load" in name or ".ld" in name else WRITE
        pointers = (each for each in call.operands if each.type.space is not None)
        steps = [step for each in pointers for step in self._through(node, call, kind, each, None)]
        return steps if name.startswith("__nv_") else steps + self._ordered(node, call)

    def _may_touch_shared(self, function: IrFunction) -> bool:
        """Of a recursive function, which is not expanded."""
        return any(
            _FINDS_SHARED.search(each.text)
            or any(parameter.type.kind not in ("int", "float") for parameter in each.parameters)
            or any(not (self._program.callee(c) or is_harmless(c.callee or "")) for c in each.calls)
            for each in closure([function], self._program.callees)
        )

    def _asm(self, node: FlowNode, call: IrInstruction) -> list[PathStep]:
        registers = self._values.registers(node, call)
        if not registers.listing.is_readable:
            return self._opaque(node, call)
        steps: list[PathStep] = []
        for index, instruction in enumerate(registers.listing.instructions):
            if instruction.opcode in WITHOUT_MEMORY:
                if any("%clock" in each or "timer" in each for each in instruction.operands):
                    steps += self._ordered(node, call)
            elif (
                self._prunes or "global" not in instruction.qualifiers or instruction.opcode == "cp"
            ):
                steps += self._asm_instruction(node, call, registers, index)
        if len(registers.listing.instructions) > 1:
            for point in filter(None, (step.point for step in steps)):
                point.is_plain = False
        return steps

    def _asm_instruction(
        self, node: FlowNode, call: IrInstruction, registers: AsmRegisters, index: int
    ) -> list[PathStep]:
        opcode, qualifiers, texts, _, _ = registers.listing.instructions[index]
        if any(each in _PRIVATE_SPACES for each in qualifiers):
            return []
        spaces = [_SPACES[each] for each in qualifiers if each in _SPACES]

        def addresses() -> list[tuple[Term, int]]:
            found = [registers.address(text, index) for text in texts if text.startswith("[")]
            rest = [SHARED if opcode == "cp" else spaces[-1] if spaces else GENERIC] * len(found)
            return list(zip(found, spaces + rest, strict=False))

        def operands() -> list[Term]:
            return [
                registers.value(t, index) for t in (texts[1:-1] if "red" in qualifiers else texts)
            ]

        guard = self._algebra.connect("all", (self._values.guard(node), registers.guard(index)))
        operation = PtxOperation(opcode, qualifiers, guard, addresses, operands)
        if (steps := self._operation(node, call, operation)) is not None:
            return steps
        if opcode not in ("ld", "ldu", "st", "atom", "red"):
            return self._ordered(node, call)
        kind, size = READ if opcode in ("ld", "ldu") else WRITE, _size(qualifiers)
        if opcode == "red" or (opcode == "atom" and not self._is_used(node.frame, call)):
            is_alone = opcode == "red" or len(registers.listing.instructions) == 1
            kind = (is_alone and _commutative(qualifiers)) or WRITE
        steps = self._access(node, call, kind, self._touched(operation, size))
        is_strong = opcode in ("atom", "red") or not _STRONG.isdisjoint(qualifiers)
        return self._strong(steps) if is_strong else steps

    def _touched(self, operation: PtxOperation, size: int | None) -> list[Footprint]:
        return [
            footprint
            for address, space in operation.addresses()
            if space in _SEEN_BY_OTHERS
            for footprint in self._footprints.of(address, space, size, operation.guard)
        ]

    def _operation(
        self, node: FlowNode, call: IrInstruction, operation: PtxOperation
    ) -> list[PathStep] | None:
        """What asm and intrinsics spell alike."""
        opcode, qualifiers = operation.opcode, operation.qualifiers
        if opcode in ("bar", "barrier"):
            return self._barrier(node, call, operation)
        if opcode == "exit":
            return [ExitStep(node, call, operation.guard.spread)]
        if opcode == "mbarrier" or (opcode == "cp" and "arrive" in qualifiers):
            return self._mbarrier(node, call, operation)
        if opcode in ("tex", "tld4"):  # A texture is a view of some global memory.
            return self._access(node, call, READ, [Footprint(ANY_GLOBAL, None, 0, operation.guard)])
        if opcode == "setmaxnreg":  # Warps must synchronize between two of them.
            return self._ordered(node, call)
        if opcode == "tcgen05" and "alloc" in qualifiers:  # It stores an address, and at once.
            footprints = self._touched(operation, _TENSOR_ADDRESS_BYTES)
            stored = self._access(node, call, WRITE, footprints, by_warp=True)
            return stored + self._ordered(node, call)
        if opcode in _ASYNCHRONOUS or "async" in qualifiers[:2]:
            memories = [each.memory for each in self._touched(operation, None)]
            if any(each.startswith("mma") for each in qualifiers):
                memories.append(ANY_SHARED)  # through descriptors
            for memory in memories if opcode != "fence" else ():
                if memory.kind in ("shared", "remote"):
                    self.left_alone.setdefault((memory, "asynchronous operations"), call)
            return self._ordered(node, call)
        if opcode in ("ldmatrix", "stmatrix") or (opcode == "wmma" and "mma" not in qualifiers):
            kind = READ if opcode == "ldmatrix" or "load" in qualifiers else WRITE
            footprints = self._touched(operation, None if opcode == "wmma" else _MATRIX_ROW)
            return self._access(node, call, kind, footprints, by_warp=True)
        return None

    def _mbarrier(
        self, node: FlowNode, call: IrInstruction, operation: PtxOperation
    ) -> list[PathStep]:
        words = "_".join(operation.qualifiers)
        footprints = tuple(self._touched(operation, _MBARRIER_BYTES))
        kind = next((_LIFE[each] for each in operation.qualifiers if each in _LIFE), USES_MBARRIER)
        steps = self._access(
            node, call, kind, [f for f in footprints if f.memory is not ANY_GLOBAL]
        )
        # The thread that announces a copy does not speak for the accesses of the others.
        signals = "arrive" in words and ("expect" not in words or not operation.guard.spread)
        if signals or "wait" in words:
            handover = Handover(
                node,
                call,
                "mbarriers",
                footprints,
                operation.guard,
                signals=signals,
                waits=not signals,
            )
            steps.append(handover)
        return steps + self._ordered(node, call)

    def _barrier(
        self, node: FlowNode, call: IrInstruction, operation: PtxOperation
    ) -> list[PathStep]:
        qualifiers, guard, threads = operation.qualifiers, operation.guard, self._algebra.threads

        def handover(what: str, channel: object, signals: bool, waits: bool) -> list[PathStep]:
            step = Handover(node, call, what, channel, guard, signals=signals, waits=waits)
            return [step, *self._ordered(node, call)]

        def whole(reach: int, is_plain: bool = False) -> list[PathStep]:
            step = PathStep(node, call)
            step.point = BarrierPoint(call, reach, exists=True)
            step.point.is_plain = is_plain
            return [step]

        if "cluster" in qualifiers:
            arrives = "arrive" in qualifiers
            steps = handover("cluster barriers", "cluster", arrives, not arrives)
            return whole(IN_CTA) + steps if not arrives and _follows_arrival(node, call) else steps
        operands = operation.operands()
        runs_as_its_node = guard is self._values.guard(node)
        if "warp" in qualifiers:
            mask = operands[0].lo % 2**32 if operands and operands[0].is_constant else None
            if mask == 2**32 - 1 and runs_as_its_node:
                return whole(IN_WARP)
            return handover("barriers of part of a warp", "warp", True, True)
        if not operands:
            return self._opaque(node, call)
        name, *count = operands
        number = name.lo if name.is_constant else None
        is_all = not count or (
            threads.block
            and not guard.spread
            and count[0].lo >= threads.count > count[0].hi - WARP_SIZE
        )
        waits = "arrive" not in qualifiers
        if is_all and waits and runs_as_its_node:
            steps = whole(IN_CTA, not count and number is not None and "red" not in qualifiers)
            if not guard.spread or "aligned" in qualifiers or operation.opcode == "bar":
                return steps
            return handover("barriers in branches", number, True, True)[:1] + steps
        self.counted_ids.update(each for each in BARRIER_IDS if name.lo <= each <= name.hi)
        return handover("named barriers", number, True, waits)


def _follows_arrival(node: FlowNode, wait: IrInstruction) -> bool:
    """A cluster barrier that is not split, and not relaxed, does all that a CTA barrier does."""
    if wait.asm and len(re.findall("barrier", wait.asm.template)) > 1:
        said = wait.asm.template.rpartition("barrier")[0]
    else:
        index = node.instructions.index(wait)
        arrival = node.instructions[max(index - 1, 0)]
        said = arrival.asm.template if arrival.asm else arrival.callee or ""
    is_plain = "relaxed" not in said and "@" not in said + (wait.asm.template if wait.asm else "")
    return (
        is_plain and said.rstrip("; \t\n}").rpartition(";")[2].count("barrier.cluster.arrive") == 1
    )


def _size(qualifiers: Sequence[str]) -> int | None:
    kind = next(filter(None, map(_TYPE.fullmatch, reversed(qualifiers))), None)
    count = next((int(each[1]) for each in qualifiers if each in ("v2", "v4", "v8")), 1)
    return count * int(kind[1]) // 8 * (2 if kind[2] else 1) if kind else None


def _commutative(qualifiers: Sequence[str]) -> str | None:
    """Named as `atomicrmw` would be, so that the two kinds commute with each other."""
    operation = next((each for each in qualifiers if each in _COMMUTATIVE), None)
    kind = qualifiers[-1]
    if not operation or not _TYPE.fullmatch(kind):
        return None
    if kind[0] == "f" or kind[1] == "f":
        return f"f{operation} { {'f32': 'float', 'f64': 'double'}.get(kind, kind) }"
    sign = "u" if kind[0] == "u" and operation in ("min", "max") else ""
    return f"{sign}{operation} i{kind[1:]}"
