"""The effects of every function and call, through any depth of calls and across modules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from nvsync.ir import IrFunction, IrInstruction
from nvsync.passes.effects import ACCESSES, HIDDEN, ORDERS, VOLATILE, intrinsic_effects
from nvsync.passes.inline_asm import read_statement
from nvsync.passes.program import IrProgram

# Code that cannot be seen (extra PTX, a function pointer) is assumed to synchronize. The repairs
# for it are precautions and come with no warning, so it has a bit of its own.
UNSEEN = 1 << 8
_HARMLESS_FAMILIES = ("llvm.", "__nv_", "__nvvm_")
_HARMLESS = ("vprintf", "malloc", "free", "__assertfail")


class Synchronization:
    """`ordered` are the functions that hold a fence or an ordered atomic."""

    def __init__(self, program: IrProgram, ordered: Iterable[IrFunction]) -> None:
        self._program = program
        self.effects = dict.fromkeys(program.definitions, 0) | dict.fromkeys(ordered, ORDERS)
        self.callers: dict[IrFunction, list[IrInstruction]] = defaultdict(list)
        self.calls: list[tuple[IrInstruction, int]] = []  # those with any effect
        for call in program.calls():
            if call.asm:
                effects = read_statement(call.asm).effects
                effects |= HIDDEN if effects & (VOLATILE | ACCESSES) else 0
            elif call.callee and call.callee.startswith("llvm."):
                effects = intrinsic_effects(call.callee)
            elif callee := program.definition(call.function.module, call.callee):
                self.callers[callee].append(call)
                continue
            else:
                effects = 0 if is_harmless(call.callee or "") else UNSEEN
            if effects:
                self.effects[call.function] |= effects
                self.calls.append((call, effects))
        self._propagate()

    def _propagate(self) -> None:
        pending = list(self.callers)
        while pending:
            callee = pending.pop()
            for call in self.callers.get(callee, ()):
                if self.effects[callee] & ~self.effects[call.function]:
                    self.effects[call.function] |= self.effects[callee]
                    pending.append(call.function)
        for callee, calls in self.callers.items():
            self.calls += [(call, self.effects[callee]) for call in calls if self.effects[callee]]

    def of_function(self, function: IrFunction) -> int:
        if definition := self._program.definition(function.module, function.name):
            return self.effects[definition]
        return 0 if is_harmless(function.name) else UNSEEN


def is_harmless(name: str) -> bool:
    """Whether an external function is known not to hide synchronization from LLVM."""
    return name.startswith(_HARMLESS_FAMILIES) or name in _HARMLESS
