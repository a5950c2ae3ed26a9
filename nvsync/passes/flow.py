"""Where a pointer ends up: through address arithmetic, spills to the stack, calls and returns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from nvsync.ir import IrFunction, IrInstruction, IrParameter, Value
from nvsync.passes.program import IrProgram

LocalValue: TypeAlias = IrInstruction | IrParameter

_DERIVING = {
    *("getelementptr", "bitcast", "addrspacecast", "ptrtoint", "inttoptr", "trunc", "zext"),
    *("phi", "select", "freeze", "add", "sub", "and", "or", "xor"),
    *("insertvalue", "extractvalue", "insertelement", "extractelement", "shufflevector"),
}


class OperandUse(NamedTuple):
    instruction: IrInstruction
    operand: int


class Flow:
    """A function is parsed when a pointer first reaches it."""

    def __init__(self, program: IrProgram) -> None:
        self._program = program
        self._users: dict[IrFunction, dict[Value, list[tuple[IrInstruction, int]]]] = {}
        self._reloads: dict[Value, list[IrInstruction] | None] = {}

    def final_uses(self, roots: Iterable[LocalValue]) -> Iterator[tuple[LocalValue, OperandUse]]:
        """The uses that do not just pass the pointer on, each with one root that reaches it."""
        for root, _, step in self._steps(roots):
            if isinstance(step, OperandUse):
                yield root, step

    def derived(self, roots: Iterable[LocalValue]) -> set[LocalValue]:
        """The values that may point into a root."""
        return {value for _, value, _ in self._steps(roots)}

    def reaching(
        self, roots: Iterable[LocalValue], is_wanted: Callable[[OperandUse], bool]
    ) -> set[LocalValue]:
        """The roots, and the values derived from them, that have a wanted final use."""
        sources: dict[LocalValue, list[LocalValue]] = defaultdict(list)
        pending = []
        for _, value, step in self._steps(roots):
            if not isinstance(step, OperandUse):
                sources[step].append(value)
            elif is_wanted(step):
                pending.append(value)
        found = set()
        while pending:
            found.add(value := pending.pop())
            pending += sources.pop(value, ())
        return found

    def _steps(
        self, roots: Iterable[LocalValue]
    ) -> Iterator[tuple[LocalValue, LocalValue, LocalValue | OperandUse]]:
        """A root, a value that it reaches, and a value derived from that or its final use.

        A value is followed together with the parameter through which it entered its function, so
        that it returns only to the calls that passed it.
        """
        seen: set[tuple[LocalValue, IrParameter | None]] = set()
        returned: set[IrParameter] = set()
        calls: dict[IrParameter, list[tuple[LocalValue, IrParameter | None]]] = defaultdict(list)
        for root in roots:
            pending: list[tuple[LocalValue, IrParameter | None]] = [(root, None)]
            while pending:
                value, entry = state = pending.pop()
                if state in seen:
                    continue
                seen.add(state)
                for user, operand in self._uses(value):
                    derived = self._derived(user, operand)
                    if derived is None:
                        yield root, value, OperandUse(user, operand)
                    if user.opcode == "ret" and entry and entry not in returned:
                        returned.add(entry)
                        pending += calls[entry]
                    for step in derived or ():
                        yield root, value, step
                        if isinstance(step, IrParameter):
                            calls[step].append((user, entry))
                            pending += [(user, entry)] * (step in returned)
                        pending.append((step, step if isinstance(step, IrParameter) else entry))

    def _uses(self, value: LocalValue) -> list[tuple[IrInstruction, int]]:
        if value.function not in self._users:  # An edit would make the function index them again.
            self._users[value.function] = value.function.users
        return self._users[value.function].get(value, [])

    def _derived(self, user: IrInstruction, operand: int) -> list[LocalValue] | None:
        """None for a final use."""
        if user.is_call:
            callee = self._program.callee(user)
            return list(callee.parameters[operand : operand + 1]) or None if callee else None
        if user.opcode == "store" and operand == 0:
            reloads = self._reloads_of(user.pointer)
            return None if reloads is None else list(reloads)
        return [user] if user.opcode in _DERIVING else None

    def _reloads_of(self, slot: Value) -> list[IrInstruction] | None:
        """The loads of an alloca that is only loaded and stored, as every variable is at -O0."""
        if slot not in self._reloads:
            self._reloads[slot] = None
            if isinstance(slot, IrInstruction) and slot.opcode == "alloca":
                uses = self._uses(slot)
                if all((user.opcode, n) in (("load", 0), ("store", 1)) for user, n in uses):
                    self._reloads[slot] = [user for user, _ in uses if user.opcode == "load"]
        return self._reloads[slot]


def allocas(function: IrFunction) -> list[IrInstruction]:
    instructions = function.instructions if " = alloca " in function.text else ()
    return [instruction for instruction in instructions if instruction.opcode == "alloca"]


def on_stack(function: IrFunction) -> list[LocalValue]:
    """The allocas, and the parameters of which the function has a copy."""
    parameters = function.parameters if "byval(" in function.text else ()
    return [*filter(is_copied, parameters), *allocas(function)]


def is_copied(parameter: IrParameter) -> bool:
    stays = parameter.function.is_kernel and '"nvvm.grid_constant"' in parameter.attributes
    return parameter.is_byval and not stays
