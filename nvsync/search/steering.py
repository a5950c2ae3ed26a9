"""Which of a kernel's inputs steer a branch, an address or a barrier, and in what way."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nvsync.ptx import model
from nvsync.ptx.flow import Block, Op, closure
from nvsync.ptx.model import TYPE_BYTES, Function, Module
from nvsync.search.definitions import Definitions
from nvsync.search.origins import (
    POLL,
    Origin,
    OriginFlow,
    Origins,
    Pointee,
    Provenance,
    addresses_of,
    is_strong,
    joined,
    sources_of,
    type_of,
)

_SYNCHRONIZATION = ("bar", "barrier", "mbarrier", "cp", "shfl", "vote", "match", "redux", "mapa")
_ARITHMETIC = ("mul", "mad", "shl", "shr", "div", "rem", "min", "max")
_PURE = frozenset(
    (*_ARITHMETIC, "mov", "add", "sub", "cvt", "setp", "selp", "and", "or", "xor", "not")
)
_INDEXING = frozenset(("ld", "ldu", "mov", "selp", "cvt", "add", "mul", "mad", "shl", "shr", "and"))
_LOGIC = frozenset(("and", "or", "xor", "not", "mov", "selp", "vote", "bar", "barrier"))


class Comparison(NamedTuple):
    op: Op
    left: Origins
    right: Origins

    def compares(self, origin: Origin, kinds: Iterable[str]) -> bool:
        """Whether `origin` is compared with something of one of these kinds."""
        sides = (self.left, self.right), (self.right, self.left)
        return any(origin in own and any(o.kind in kinds for o in other) for own, other in sides)


class Steering:
    """`in_branches`, `in_addresses` and `in_barriers` are the origins that steer each."""

    def __init__(self, modules: Sequence[Module], kernel: Function) -> None:
        self.kernel, self.definitions = kernel, Definitions(modules, kernel)
        self.flow, self.ops = OriginFlow(self.definitions, kernel), self.definitions.ops
        self.addresses = {
            op: joined(self.flow.of(op, address) for address in addresses_of(op))
            for op in self.ops
            if addresses_of(op)
            and "param" not in op.instruction.qualifiers
            and op.instruction.opcode != "tcgen05"
        }
        self._loads = [op for op in self.addresses if op.instruction.opcode in ("ld", "ldu")]
        self.comparisons = [
            Comparison(op, *(self.flow.of(op, x).origins for x in sources_of(op)[:2]))
            for op in self.ops
            if op.instruction.opcode in ("setp", "set") and len(sources_of(op)) > 1
        ]
        self.pointers = self._pointers()
        self.dynamic_shared = _dynamic_shared(modules, self.definitions)
        self.in_branches = _union(
            self.condition(op) for op in self.ops if op.instruction.opcode not in _PURE
        )
        self.in_addresses = _union(value.origins for value in self.addresses.values())
        self.in_addresses |= _union(
            self.operands(op) for op in self.ops if op.instruction.opcode == "tensormap"
        )
        self.in_barriers = _union(
            self.operands(op) for op in self.ops if op.instruction.opcode in _SYNCHRONIZATION
        )
        self.steers = self.in_branches | self.in_addresses | self.in_barriers

    def condition(self, op: Op) -> Origins:
        """What decides whether it runs, or where it goes."""
        opcode, operands = op.instruction.opcode, op.instruction.operands
        target = operands[0] if opcode == "brx" else operands[1] if opcode == "call" else None
        return joined(self.flow.of(op, x) for x in (op.instruction.guard, target)).origins

    def operands(self, op: Op) -> Origins:
        """What its sources depend on, apart from addresses and a value that threads exchange."""
        sources = sources_of(op)
        if op.instruction.opcode in ("shfl", "vote", "match", "redux"):
            sources = sources[1:]
        if "red" in op.instruction.qualifiers:
            sources = sources[:-1]
        return _union(
            self.flow.of(op, x).origins for x in sources if not isinstance(x, model.Address)
        )

    def address(self, op: Op) -> Provenance:
        return self.addresses.get(op, Provenance())

    def indices(self, op: Op) -> Origins:
        """What its address depends on, with the data that picks which of that is loaded."""

        def picking(origin: Origin) -> list[Origin]:
            loads = (each for each in self._loads if origin.field in self.buffers(each))
            found = _union(self.address(each).origins for each in loads)
            # Rows that follow each other pick no element twice.
            return [each for each in found if each.kind == "data" and not self.is_offsets(each)]

        own = self.address(op).origins
        return own | closure((each for each in own if each.kind == "data"), picking)

    def buffers(self, op: Op) -> frozenset[Pointee]:
        return frozenset(
            b for b in self.address(op).bases if isinstance(b, str) or b in self.pointers
        )

    @cached_property
    def synchronizing(self) -> Origins:
        """The pointers to memory that the kernel polls or changes atomically."""
        strong = (op for op in self.addresses if is_strong(op) or op.instruction.opcode == "red")
        return frozenset(b for op in strong for b in self.buffers(op) if isinstance(b, Origin))

    def dtype(self, origin: Origin) -> np.dtype[np.generic]:
        """Of a field, or of the data behind it. Compilers load bits, so their first use tells."""
        uses = self._uses.get(origin, [])
        if origin.kind == "field":
            loaded, parameter = self.flow.fields[origin], self.kernel.parameters[origin.number]
            uses = uses if parameter.is_array or parameter.type[0] == "b" else []
        else:
            kinds = [type_of(op) for op in self._loads if origin.field in self.buffers(op)]
            loaded = next(iter(kinds + uses), "b32")
        # A wide load may be split into narrower elements.
        kind = next((each for each in uses if TYPE_BYTES[each] <= TYPE_BYTES[loaded]), loaded)
        kind = loaded if loaded[0] == "f" else kind.removesuffix("x2")
        size = min(TYPE_BYTES[loaded], 8)
        if kind[0] == "f" or kind == "bf16":
            return np.dtype(f"f{size if origin.kind == 'field' else TYPE_BYTES[kind]}")
        return np.dtype(f"i{size}")

    def is_tested_for_nan(self, data: Origin) -> bool:
        for op in self.ops:
            if op.instruction.opcode in ("setp", "testp"):
                sources, test = sources_of(op), op.instruction.qualifiers[0]
                is_test = len(set(sources[:2])) == 1 or test in ("nan", "num")
                if is_test and data in self.flow.of(op, sources[0]).origins:
                    return True
        return False

    def is_pitch(self, field: Origin) -> bool:
        """Whether it spaces out rows in global memory, and no test keeps threads within a row."""
        return any(
            field in value.factors and not self.pointers.isdisjoint(value.bases)
            for value in self.addresses.values()
        ) and not any(each.compares(field, ("thread", "cta")) for each in self.comparisons)

    def is_offsets(self, data: Origin) -> bool:
        """Whether its elements are both addresses and each other's bounds, as row starts are."""
        bounds = (data in each.left and data in each.right for each in self.comparisons)
        differences = (
            all(data in self.flow.of(op, x).origins for x in sources_of(op))
            for op in self.ops
            if op.instruction.opcode == "sub"
        )
        return data in self.in_addresses and (any(bounds) or any(differences))

    def is_links(self, data: Origin) -> bool:
        """Whether a loop goes from each element to the one that it names, as along a list."""
        return data in self.in_loop_exits and any(
            data.field in self.buffers(op) and self.definitions.feeds_itself(op, _INDEXING)
            for op in self._loads
        )

    def has_structure(self, data: Origin) -> bool:
        """Whether it would lose its sense if single elements were changed."""
        return self.is_offsets(data) or self.is_links(data)

    def is_count(self, field: Origin) -> bool:
        """Whether it says how many others to wait for."""
        return field in self.in_barriers - self.in_branches - self.in_addresses or any(
            each.compares(field, [POLL.kind])
            and (each.op.block in self.waits or each.op.instruction.qualifiers[0] in ("eq", "ne"))
            for each in self.comparisons
        )

    def uses_axis(self, axis: int) -> bool:
        """Libraries read all three only to count the CTAs, or to pick the first."""
        own = {Origin("cta", axis), Origin("grid", axis)}
        if axis == 0:
            cancels = any(op.instruction.opcode == "clusterlaunchcontrol" for op in self.ops)
            return cancels or any(
                own & self.flow.of(op, x).origins
                for op in self.ops
                for x in sources_of(op)
                if isinstance(x, model.Special)
            )
        cta, first = Origin("cta", axis), Origin("cta", 0)
        plain = (
            v.origins for op, v in self.addresses.items() if self.synchronizing.isdisjoint(v.bases)
        )
        alone = (each.left | each.right for each in self.comparisons)
        return cta in _union(plain) or any(cta in each and first not in each for each in alone)

    @cached_property
    def in_loop_exits(self) -> Origins:
        return _union(map(self._exit_condition, self._loops()))

    @cached_property
    def waits(self) -> set[Block]:
        """The blocks of the loops that look at one place until it changes."""
        found: set[Block] = set()
        for loop in self._loops():
            polls = [op for block in loop for op in block.ops if self._polls(op)]
            if polls and POLL in self._exit_condition(loop):
                found |= loop
        return found

    @property
    def has_polls(self) -> bool:
        return any(is_strong(op) for block in self.waits for op in block.ops)

    def deciders(self, op: Op) -> list[Op]:
        """The branches after which a thread is bound to reach the trap `op`."""
        if op.instruction.guard:
            return [op]

        def earlier(block: Block) -> list[Block]:
            return [
                b
                for b in block.predecessors
                if b not in op.routine.returning or len(b.successors) == 1
            ]

        doomed = closure([op.block], earlier)
        before = {b for block in doomed for b in block.predecessors} - doomed
        return [block.ops[-1] for block in before]

    def ends_wait(self, trap: Op) -> bool:
        slices = (self.definitions.slice(op, _PURE) for op in self.deciders(trap))
        return any(op.block in self.waits for ops in slices for op in ops)

    def tests_behind(self, op: Op) -> list[Op]:
        """The comparisons that make up the condition of `op`."""
        found: set[Op] = set()
        for writer, _ in self.definitions.of(op, condition_of(op)):
            is_logic = writer.instruction.opcode in _LOGIC
            found |= self.definitions.slice(writer, _LOGIC) if is_logic else {writer}
        return sorted((each for each in found if each.instruction.opcode == "setp"), key=_line)

    def _loops(self) -> list[set[Block]]:
        return [block.loop for r in self.definitions.routines for block in r.blocks if block.loop]

    def _exit_condition(self, loop: set[Block]) -> Origins:
        exits = (b for b in loop for s in b.successors if not (s.loop or {s}) <= loop)
        return _union(self.condition(block.ops[-1]) for block in exits)

    def _polls(self, op: Op) -> bool:
        words = op.instruction.qualifiers
        if op.instruction.opcode == "mbarrier":
            return any("wait" in word for word in words)
        takes_ticket = "inc" in words or ("add" in words and sources_of(op)[-1] != model.Integer(0))
        probes = any(origin.kind == "data" for origin in self.address(op).origins)
        return is_strong(op) and not takes_ticket and not probes

    @cached_property
    def _uses(self) -> dict[Origin, list[str]]:
        """The types as which the bits of each origin are computed with."""
        uses: dict[Origin, list[str]] = {}
        for op in self.ops:
            is_move = op.instruction.opcode in ("ld", "mov", "selp")
            if op.writes and not is_move and type_of(op).startswith(("f", "s", "u", "bf")):
                for origin in joined(self.flow.of(op, x) for x in sources_of(op)).copies:
                    uses.setdefault(origin, []).append(type_of(op))
        return uses

    def _pointers(self) -> Origins:
        """A 64-bit field is a size unless an address starts from it."""
        fields = self.flow.fields
        sure: set[Pointee] = {f for f in fields if self.kernel.parameters[f.number].pointer}
        counted: set[Pointee] = set()
        for op in self.ops:
            opcode = op.instruction.opcode
            if opcode == "cvta":
                sure |= self.flow.of(op, sources_of(op)[0]).copies
            elif opcode in _ARITHMETIC:
                counted |= joined(self.flow.of(op, x) for x in sources_of(op)[:2]).copies
        doubtful: set[Pointee] = set()
        for op in (op for op in self.ops if op.instruction.opcode == "add"):
            sides = [self.flow.of(op, x).bases - counted for x in sources_of(op)]
            if all(sides) and sides[0].isdisjoint(sides[1]):  # a pointer, and a distance in bytes
                doubtful |= max(
                    sides, key=lambda side: (sure.isdisjoint(side), *sorted(map(str, side)))
                )
        for value in (self.flow.of(op, x.base) for op in self.addresses for x in addresses_of(op)):
            if not any(base in sure or isinstance(base, str) for base in value.bases):
                sure |= value.bases - counted - doubtful or value.bases
        return frozenset(field for field in fields if field in sure)


def condition_of(op: Op) -> model.Operand | None:
    """The predicate that it obeys or selects by."""
    return op.instruction.operands[3] if op.instruction.opcode == "selp" else op.instruction.guard


def _dynamic_shared(modules: Sequence[Module], definitions: Definitions) -> set[str]:
    """The names of dynamic shared memory that the code uses."""
    holders: list[Module | Function] = [*modules, *(r.function for r in definitions.routines)]
    variables = (variable for holder in holders for variable in holder.variables.values())
    operands = (getattr(x, "base", x) for op in definitions.ops for x in op.instruction.operands)
    used = {operand.name for operand in operands if isinstance(operand, model.Symbol)}
    return used & {each.name for each in variables if each.space == "shared" and not each.size}


def _union(sets: Iterable[Origins]) -> Origins:
    return frozenset().union(*sets)


def _line(op: Op) -> tuple[int, int]:
    return op.instruction.line, op.rank
