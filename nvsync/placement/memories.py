"""The memories that an address may point into."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from nvsync.ir import IrVariable
from nvsync.ir.types import SHARED
from nvsync.passes.program import IrProgram


@dataclass(frozen=True, eq=False)
class MemoryObject:
    """A shared variable, a thread's stack, or what a kernel's parameter points to."""

    name: str
    kind: Literal["shared", "global", "private", "remote", "foreign"]
    is_apart: bool = True  # whether it overlaps no other of its kind


ANY_SHARED = MemoryObject("shared memory", "shared", is_apart=False)
ANY_GLOBAL = MemoryObject("global memory", "global", is_apart=False)
STACK = MemoryObject("the stack", "private")
REMOTE = MemoryObject("the shared memory of other CTAs", "remote")
FOREIGN = MemoryObject("memory", "foreign")  # behind a pointer that was itself read from memory
ANYWHERE = MemoryObject("memory", "foreign")  # behind a pointer that was not followed


class Variables:
    def __init__(self, program: IrProgram) -> None:
        self._defined = {
            variable.name
            for module in program.modules
            for variable in module.variables.values()
            if variable.is_definition and not variable.is_local
        }
        self._memories: dict[IrVariable | str | None, MemoryObject] = {}

    def memory(self, variable: IrVariable) -> MemoryObject:
        is_shared = variable.type.space == SHARED
        key: IrVariable | str | None = variable if variable.is_local else variable.name
        if is_shared and not variable.is_local and variable.name not in self._defined:
            key = None  # All dynamic arrays start at one address.
        if key not in self._memories:
            kind: Literal["shared", "global"] = "shared" if is_shared else "global"
            self._memories[key] = MemoryObject(variable.name, kind, is_apart=is_shared)
        return self._memories[key]
