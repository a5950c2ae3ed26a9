"""A kernel with all that it refers to: functions, variables and their addresses.

Each is prepared when a thread first needs it, and then serves every run.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from nvsync.errors import InputError, Location
from nvsync.ptx.model import Function, Module, Variable
from nvsync.simulator import memory
from nvsync.simulator.flow import Op, Routine, Run
from nvsync.simulator.memory import WIDEST_ACCESS, region_base, round_up
from nvsync.simulator.problems import Fault

MAX_SHARED_BYTES = 227 << 10
_RESERVED_SHARED_BYTES = 1024
_DESCRIPTOR_REACH = 256 << 10  # a matrix descriptor holds 18 bits of a shared address
_MOST_REASONS = 255
_DIGITS, _LOCAL_SUFFIX = re.compile(r"\d+"), re.compile(r"(?:E|_\d|_\$_\d+)$")


@dataclass(frozen=True)
class Reason:
    """Why a value is unknown."""

    text: str
    cure: str | None = None
    op: Op | None = None


class Program:
    def __init__(
        self, modules: Sequence[Module], kernel: Function, dynamic_shared: int, first_run: Run
    ) -> None:
        self.kernel, self._first_run = kernel, first_run
        self.dynamic_shared: int = dynamic_shared
        self._modules = {module.name: module for module in modules}
        for module in modules:
            if module.address_size != 64:
                raise InputError(
                    "only PTX with .address_size 64 can run", location=Location(module.name)
                )
        self.sm = int("".join(filter(str.isdigit, modules[0].target)) or 0)
        self._routines: dict[int, Routine] = {}
        self._frames: dict[Routine, tuple[dict[str, int], int]] = {}
        self._addresses: dict[int, int] = {}
        self._ranks = 0
        self.ran: set[Op] = set()
        self.functions: list[tuple[Function, str]] = []  # those whose address is taken
        self.variables: list[tuple[Variable, str]] = []  # in global and constant memory
        self.shared_starts = [_RESERVED_SHARED_BYTES]
        self.shared_variables = [("dynamic shared memory", dynamic_shared)]
        self.reasons = [
            Reason("a known value"),
            Reason("shared memory that nothing has written"),
            Reason("the opaque state of an mbarrier"),
            Reason("a register or local memory that nothing has written", "initialise it"),
        ]
        self._reason_numbers: dict[Reason, int] = {}
        self.parameter_offsets, self.parameter_bytes = _lay_out(kernel.parameters)
        home = next(m for m in modules if m.functions.get(kernel.name) is kernel)
        self.entry = self.routine(kernel, home.name)

    def routine(self, function: Function, file: str) -> Routine:
        if id(function) not in self._routines:
            routine = self._routines[id(function)] = Routine(
                function, file, self._ranks, self._first_run
            )
            self._ranks += len(routine.ops)
        return self._routines[id(function)]

    def frame(self, routine: Routine) -> tuple[dict[str, int], int]:
        """The offsets of a function's parameters and variables in local memory, and their size."""
        if routine not in self._frames:
            function = routine.function
            passed = () if function.is_kernel else (*function.parameters, *function.results)
            variables = (*passed, *function.variables.values())
            offsets, size = _lay_out([v for v in variables if v.space in ("local", "param")])
            self._frames[routine] = offsets, round_up(size, 128)
        return self._frames[routine]

    def lookup(self, name: str, file: str) -> tuple[Variable | Function, str]:
        """What a module means by `name`, and the module that defines it."""
        home = self._modules[file]
        for module in (home, *self._modules.values()):
            found = module.variables.get(name) or module.functions.get(name)
            if found and (
                found.is_defined if isinstance(found, Function) else found.linkage != "extern"
            ):
                return found, module.name
        return home.variables.get(name) or home.functions[name], file

    def address(self, thing: Variable | Function, file: str) -> int:
        if id(thing) not in self._addresses:
            self._addresses[id(thing)] = self._allocate(thing, file)
        return self._addresses[id(thing)]

    def reason(self, text: str, cure: str | None = None, op: Op | None = None) -> int:
        """A number that fits a byte. The last one stands for all that come too late."""
        reason = Reason(text, cure, op)
        if reason not in self._reason_numbers and len(self.reasons) <= _MOST_REASONS:
            is_last = len(self.reasons) == _MOST_REASONS
            self._reason_numbers[reason] = len(self.reasons)
            self.reasons.append(
                Reason("an instruction that is not modelled") if is_last else reason
            )
        return self._reason_numbers.get(reason, _MOST_REASONS)

    @cached_property
    def uses_warpgroups(self) -> bool:
        functions = (f for m in self._modules.values() for f in m.functions.values())
        return any(
            instruction.opcode in ("wgmma", "setmaxnreg")
            for function in functions
            if function is self.kernel or not function.is_kernel
            for instruction in function.instructions
        )

    def _allocate(self, thing: Variable | Function, file: str) -> int:
        if isinstance(thing, Function):
            self.functions.append((thing, file))
            return region_base(memory.CODE_REGION) + len(self.functions) - 1
        if thing.space == "shared":
            return self._allocate_shared(thing)
        if thing.linkage == "extern":
            raise Fault(
                "unmodelled",
                f"the variable {thing.name} is defined elsewhere",
                "link its module in",
            )
        self.variables.append((thing, file))
        return region_base(memory.FIRST_VARIABLE_REGION + len(self.variables) - 1)

    def _allocate_shared(self, variable: Variable) -> int:
        """Leaves a gap after each variable, so that an overrun does not land in the next."""
        if not variable.size:
            self.shared_variables[0] = (
                f"{plain_name(variable.name)} (dynamic)",
                self.dynamic_shared,
            )
            return self.shared_starts[0]
        end = self.shared_starts[-1] + self.shared_variables[-1][1]
        reach = _DESCRIPTOR_REACH if self.uses_warpgroups else 1 << memory.RANK_SHIFT
        gap = max(reach - MAX_SHARED_BYTES, 0) // (8 + len(self.shared_starts) ** 2)
        start = round_up(end + gap, max(variable.align, WIDEST_ACCESS))
        if start + variable.size > 1 << memory.RANK_SHIFT:
            raise Fault("memory-limit", f"{variable.name} does not fit in shared memory")
        self.shared_starts.append(start)
        self.shared_variables.append((plain_name(variable.name), variable.size))
        return start


def plain_name(symbol: str) -> str:
    """A variable as its source spells it: the last part of a C++ name, less LLVM's suffixes."""
    if symbol.startswith("_Z"):
        for digits in _DIGITS.finditer(symbol):
            rest = _LOCAL_SUFFIX.sub("", symbol[digits.end() :])
            if rest and str(len(rest)) == digits[0][-len(str(len(rest))) :]:
                return rest
    return symbol.split("_$_")[0] or symbol


def _lay_out(variables: Sequence[Variable]) -> tuple[dict[str, int], int]:
    offsets, end = {}, 0
    for variable in variables:
        offsets[variable.name] = round_up(end, max(variable.align, 1))
        end = offsets[variable.name] + variable.size
    return offsets, end
