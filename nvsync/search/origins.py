"""Follows the parameters, the data and the indices of threads through registers and memory."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeAlias

from nvsync.ptx import model
from nvsync.ptx.flow import Op, flatten, split_operands
from nvsync.ptx.model import TYPE_BYTES, Function, Operand
from nvsync.search.definitions import Definitions


class Origin(NamedTuple):
    """Something that a value can depend on."""

    # field: a parameter, or a part of a struct. data: what a field points to.
    # cta, grid: the CTA's index and the grid's size, along an axis. Or one of the constants below.
    kind: str
    number: int = 0  # of the parameter, or the axis
    offset: int = 0  # within the parameter

    @property
    def field(self) -> Origin:
        return self._replace(kind="field")

    @property
    def data(self) -> Origin:
        return self._replace(kind="data")


THREAD = Origin("thread")  # its index in the CTA
COUNTER = Origin("counter")  # of a loop
POLL = Origin("poll")  # what a strong load or a wait returns
SHARED_SIZE = Origin("shared")  # of dynamic shared memory
WRITTEN = Origin("written")  # loaded from where the kernel stores

Origins: TypeAlias = frozenset[Origin]
Pointee: TypeAlias = Origin | str  # a buffer by the field that points to it, or a variable's name

_MOVES = frozenset(("mov", "selp", "shfl", "cvta"))
_KEEP_BASE = _MOVES | {"add", "sub", "mad", "and", "or", "xor", "cvt", "mapa"}
_LOADS = frozenset(("ld", "ldu", "atom", "ldmatrix"))
_STORES = frozenset(("st", "atom", "red", "stmatrix"))
_SPECIALS = {"%ctaid": "cta", "%clusterid": "cta", "%nctaid": "grid", "%nclusterid": "grid"}


class Provenance(NamedTuple):
    """What a value depends on, and how."""

    origins: Origins = frozenset()
    copies: Origins = frozenset()  # those that it may be, bit for bit
    factors: Origins = frozenset()  # those that have been multiplied by another variable
    bases: frozenset[Pointee] = frozenset()  # what it may point into


def joined(values: Iterable[Provenance]) -> Provenance:
    distinct = set(values)
    if len(distinct) == 1:
        return distinct.pop()
    return Provenance(*(frozenset().union(*parts) for parts in zip(*distinct, strict=True)))


def _from(*origins: Origin) -> Provenance:
    return Provenance(frozenset(origins), frozenset(origins))


def type_of(op: Op) -> str:
    """The last type that it names, which is that of its sources."""
    return next((w for w in reversed(op.instruction.qualifiers) if w in TYPE_BYTES), "b32")


def addresses_of(op: Op) -> list[model.Address]:
    return [x for x in op.instruction.operands if isinstance(x, model.Address)]


def sources_of(op: Op) -> list[Operand]:
    return flatten(split_operands(op.instruction)[1])


def is_strong(op: Op) -> bool:
    words = {"volatile", "relaxed", "acquire", "mmio", "cv"}
    opcode = op.instruction.opcode
    return opcode == "atom" or (opcode == "ld" and not words.isdisjoint(op.instruction.qualifiers))


class OriginFlow:
    """What each register may hold. A variable or buffer mostly counts as one cell."""

    def __init__(self, definitions: Definitions, kernel: Function) -> None:
        self.definitions, self._kernel = definitions, kernel
        self.fields: dict[Origin, str] = {}  # the type of each that is read
        self._held: dict[Hashable, Provenance] = defaultdict(Provenance)
        self._readers: dict[Hashable, dict[Op, None]] = defaultdict(dict)
        stores = (
            op for op in definitions.ops if op.instruction.opcode == "st" and addresses_of(op)
        )
        self._stored_to = {self._fixed_place(op, addresses_of(op)[0]) for op in stores} - {None}
        self._stale, self._queued = deque(definitions.ops), set(definitions.ops)
        while self._stale:
            self._queued.remove(op := self._stale.popleft())
            self._visit(op)

    def of(self, op: Op, operand: Operand | None) -> Provenance:
        """An operand of `op`."""
        if isinstance(operand, model.Address):
            return joined(self.of(op, x) for x in (operand.base, *flatten(operand.extra)))
        if isinstance(operand, model.Symbol):
            return Provenance(bases=frozenset([self._name(op, operand.name)]))
        if isinstance(operand, model.Special):
            return self._special(operand.name)
        if not isinstance(operand, model.Register):
            return Provenance()
        keys: list[Hashable] = [*self.definitions.of(op, operand)]
        keys = keys or [self._name(op, operand.name)]  # a parameter of a function
        return joined(self._read(op, key) for key in keys)

    def _special(self, name: str) -> Provenance:
        name, _, axis = name.partition(".")
        if name in _SPECIALS:
            return _from(Origin(_SPECIALS[name], "xyz".find(axis) % 3))
        if name in ("%tid", "%laneid", "%warpid"):
            return _from(THREAD)
        return _from(SHARED_SIZE) if name == "%dynamic_smem_size" else Provenance()

    def _name(self, op: Op, name: str) -> str:
        function = op.routine.function
        is_own = name in function.variables or name in op.routine.slots
        return f"{function.name} {name}" if is_own else name

    def _read(self, op: Op, key: Hashable) -> Provenance:
        self._readers[key][op] = None
        return self._held[key]

    def _write(self, key: Hashable, value: Provenance) -> None:
        if (both := joined((self._held[key], value))) != self._held[key]:
            self._held[key] = both
            self._stale.extend(op for op in self._readers[key] if op not in self._queued)
            self._queued.update(self._readers[key])

    def _visit(self, op: Op) -> None:
        opcode, addresses = op.instruction.opcode, addresses_of(op)
        if opcode == "call":
            self._call(op)
            return
        others = [self.of(op, x) for x in sources_of(op) if not isinstance(x, model.Address)]
        if opcode == "cp" and len(addresses) > 1 and "tensor" not in op.instruction.qualifiers:
            self._store(op, addresses[0], self._load(op, addresses[1]))
        elif opcode in _STORES and addresses:
            self._store(op, addresses[0], joined([*others, Provenance(frozenset([WRITTEN]))]))
        if opcode in _LOADS and addresses:
            if self._load_fields(op, addresses[0]):
                return
            value = self._load(op, addresses[0])
        elif opcode in ("mbarrier", "clusterlaunchcontrol"):
            value = _from(POLL)
        else:
            value = self._computed(op, others)
        if guard := op.instruction.guard:
            value = joined((value, Provenance(self.of(op, guard).origins - {THREAD})))
        for slot in op.writes:
            self._write((op, slot), value)

    def _computed(self, op: Op, operands: list[Provenance]) -> Provenance:
        opcode, whole = op.instruction.opcode, joined(operands)
        origins, factors = whole.origins, whole.factors
        if opcode in ("mma", "wgmma", "wmma"):  # the simulator does not know their results
            return Provenance()
        if opcode in ("mul", "mad") and all(each.origins for each in operands[:2]):
            factors |= joined(operands[:2]).origins
        if opcode in ("add", "sub", "mad") and self._is_carried(op):
            origins |= {COUNTER}
        kept = joined({"sub": operands[:1], "mad": operands[2:]}.get(opcode, operands))
        is_move = opcode in _MOVES or (opcode == "cvt" and type_of(op)[0] in "su")
        moved = joined(operands[:1] if opcode == "shfl" else operands)
        return Provenance(
            origins,
            moved.copies if is_move else frozenset(),
            factors,
            kept.bases if opcode in _KEEP_BASE else frozenset(),
        )

    def _is_carried(self, op: Op) -> bool:
        """Whether it reads what it wrote a lap ago, directly or through a copy."""
        writers = self.definitions.writers
        found = {op}
        for _ in range(4 if op.in_loop else 0):
            found = {w for each in found for slot in each.reads for w in writers(each, slot)}
            if op in found:
                return True
            found = {each for each in found if each.instruction.opcode in ("mov", "selp")}
        return False

    def _load_fields(self, op: Op, address: model.Address) -> bool:
        """Returns whether it loads from the kernel's parameters."""
        names = [parameter.name for parameter in self._kernel.parameters]
        place = self._constant_address(op, address.base)
        if not place or place.name not in names:
            return False
        kind, results = type_of(op), flatten(op.instruction.operands[:1])
        parameter = self._kernel.parameters[index := names.index(place.name)]
        kind = kind if parameter.is_array else parameter.type
        for at, result in enumerate(results):
            offset = place.offset + address.offset + at * TYPE_BYTES[kind]
            field = Origin("field", index, offset * parameter.is_array)
            if isinstance(result, model.Register):
                self.fields.setdefault(field, kind)
                bases = frozenset([field] * (TYPE_BYTES[kind] == 8 and kind != "f64"))
                self._write((op, op.routine.slots[result.name]), _from(field)._replace(bases=bases))
        return True

    def _constant_address(self, op: Op, base: Operand | None) -> model.Symbol | None:
        offset = 0
        for _ in range(8):
            if isinstance(base, model.Symbol):
                return model.Symbol(base.name, base.offset + offset)
            if len(writers := self.definitions.of(op, base)) != 1:
                break
            op = writers[0][0]
            base, *rest = [*sources_of(op), None]
            if op.instruction.opcode == "add" and isinstance(rest[0], model.Integer):
                offset += rest[0].value
            elif op.instruction.opcode not in ("mov", "cvta"):
                break
        return None

    def _fixed_place(self, op: Op, address: model.Address) -> model.Symbol | None:
        """A fixed place in a variable. One that is stored to as such is a cell of its own."""
        place = self._constant_address(op, address.base)
        moved = op.instruction.operands[1 if op.instruction.opcode == "st" else 0]
        is_one_register = isinstance(moved, model.Register)
        if not place or not is_one_register or "param" in op.instruction.qualifiers:
            return None
        return model.Symbol(self._name(op, place.name), place.offset + address.offset)

    def _cells(self, op: Op, address: model.Address) -> list[Hashable]:
        return [*self.of(op, address.base).bases] or [None]

    def _load(self, op: Op, address: model.Address) -> Provenance:
        cells = self._cells(op, address)
        if (
            op.instruction.opcode == "ld"
            and (place := self._fixed_place(op, address)) in self._stored_to
        ):
            cells = [place]
        if is_strong(op) and "shared" not in op.instruction.qualifiers:
            return _from(POLL)
        data = _from(*(cell.data for cell in cells if isinstance(cell, Origin)))
        polled = [_from(POLL)] * is_strong(op)
        return joined([data, *polled, *(self._read(op, cell) for cell in cells)])

    def _store(self, op: Op, address: model.Address, value: Provenance) -> None:
        if "param" in op.instruction.qualifiers or "local" in op.instruction.qualifiers:
            value = value._replace(origins=value.origins - {WRITTEN})
        cells = self._cells(op, address)
        if (place := self._fixed_place(op, address)) in self._stored_to:
            cells.append(place)
        for cell in cells:
            self._write(cell, value)

    def _call(self, op: Op) -> None:
        results, callee, arguments = op.instruction.operands
        for routine in self.definitions.routines:
            function = routine.function
            if function.is_kernel or (
                isinstance(callee, model.Symbol) and callee.name != function.name
            ):
                continue
            for given, taken in zip(flatten([arguments]), function.parameters, strict=False):
                value = (
                    self._read(op, self._name(op, given.name))
                    if isinstance(given, model.Symbol)
                    else self.of(op, given)
                )
                self._write(self._name(routine.entry, taken.name), value)
            for target, result in zip(flatten([results]), function.results, strict=False):
                slot = routine.slots.get(result.name)
                keys = [(each, slot) for each in routine.ops if slot in each.writes]
                value = joined(self._read(op, key) for key in [result.name, *keys])
                if isinstance(target, model.Symbol):
                    self._write(self._name(op, target.name), value)
                elif isinstance(target, model.Register):
                    self._write((op, op.routine.slots[target.name]), value)
