"""Where a pointer ends up: through address arithmetic, spills to the stack, and calls."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from nvsync.passes.outline import NAME, Call, Function, Instruction
from nvsync.passes.program import Program

Value: TypeAlias = tuple[Function, str]

_LOCAL = re.compile(f"%({NAME})")
_DERIVING = {
    *("getelementptr", "bitcast", "addrspacecast", "ptrtoint", "inttoptr", "trunc", "zext"),
    *("phi", "select", "freeze", "add", "sub", "and", "or"),
    *("insertvalue", "extractvalue", "insertelement", "extractelement", "shufflevector"),
}
_RELOAD = -1  # the operand of a load that gives back a spilt pointer


class Use(NamedTuple):
    function: Function
    instruction: Instruction
    operand: int  # which of a call's arguments, or of a store's or atomicrmw's operands; else 0
    call: Call | None


class Flow:
    """Functions are indexed when a pointer first reaches them."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._uses: dict[Function, _Uses] = {}

    def final_uses(self, roots: Iterable[Value]) -> Iterator[tuple[Value, Use]]:
        """The uses that do not just pass the pointer on, each with one root that reaches it."""
        for root, _, step in self._steps(roots):
            if isinstance(step, Use):
                yield root, step

    def reaching(self, roots: Iterable[Value], is_wanted: Callable[[Use], bool]) -> set[Value]:
        """The roots, and the values derived from them, that have a wanted final use."""
        sources: dict[Value, list[Value]] = defaultdict(list)
        pending = []
        for _, value, step in self._steps(roots):
            if not isinstance(step, Use):
                sources[step].append(value)
            elif is_wanted(step):
                pending.append(value)
        found = set()
        while pending:
            found.add(value := pending.pop())
            pending += sources.pop(value, ())
        return found

    def _steps(self, roots: Iterable[Value]) -> Iterator[tuple[Value, Value, Value | Use]]:
        """A root, a value that it reaches, and a value derived from that or its final use."""
        seen: set[Value] = set()
        for root in roots:
            pending = [root]
            while pending:
                value = pending.pop()
                if value in seen:
                    continue
                seen.add(value)
                for use in self._index(value[0]).of[value[1]]:
                    derived = self._derived(use)
                    yield root, value, derived or use
                    if derived:
                        pending.append(derived)

    def _index(self, function: Function) -> _Uses:
        if function not in self._uses:
            self._uses[function] = _Uses(function)
        return self._uses[function]

    def _derived(self, use: Use) -> Value | None:
        function, instruction, operand, call = use
        if call:
            callee = self._program.definition(function.module, call.callee)
            names = callee.parameter_names if callee else []
            return (callee, names[operand]) if callee and 0 <= operand < len(names) else None
        if instruction.opcode in _DERIVING and instruction.result:
            return function, instruction.result
        if instruction.opcode == "store" and operand == 0:
            slot = self._index(function).slot_of.get(instruction.at)
            return None if slot is None else (function, slot)
        if instruction.opcode == "load" and operand == _RELOAD and instruction.result:
            return function, instruction.result
        return None


class _Uses:
    """The uses of each value of one function."""

    def __init__(self, function: Function) -> None:
        self.of: dict[str, list[Use]] = defaultdict(list)
        # For each store to a spill slot, the name that stands for the slot's content.
        self.slot_of: dict[int, str] = {}
        module, calls = function.module, {call.at: call for call in function.calls}
        for instruction in function.instructions:
            call = calls.get(instruction.at)
            operands = [(instruction.at, instruction.end)]
            if call or instruction.opcode in ("store", "atomicrmw"):
                operands = module.items(
                    call.arguments if call else instruction.at, instruction.end
                )[0]
            for operand, (start, end) in enumerate(operands):
                for match in _LOCAL.finditer(module.code, start, end):
                    use = Use(function, instruction, operand, call)
                    self.of[module.name_at(*match.span(1))].append(use)
        for name in function.allocas:
            self._find_spill_slot(name)

    def _find_spill_slot(self, name: str) -> None:
        """An alloca that is only loaded and stored, as every variable is at -O0."""
        loads = [use for use in self.of[name] if use.instruction.opcode == "load"]
        stores = [u for u in self.of[name] if u.instruction.opcode == "store" and u.operand == 1]
        if len(loads) + len(stores) == len(self.of[name]):
            content = f"\0{name}"  # LLVM allows no NUL in a name
            self.of[content] = [use._replace(operand=_RELOAD) for use in loads]
            self.slot_of.update((use.instruction.at, content) for use in stores)
