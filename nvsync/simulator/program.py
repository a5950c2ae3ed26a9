"""A kernel with all that it refers to: functions, variables and their addresses.

Each is decoded when a thread first needs it, and then serves every run.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nvsync.errors import InputError, Location
from nvsync.ptx.effects import traits_of
from nvsync.ptx.flow import Op, Routine
from nvsync.ptx.model import Function, Module, Variable
from nvsync.simulator import memory
from nvsync.simulator.dtypes import storage
from nvsync.simulator.lanes import Array
from nvsync.simulator.memory import WIDEST_ACCESS, Buffer, Memory, Region, round_up
from nvsync.simulator.problems import Fault

MAX_SHARED_BYTES = 227 << 10
DYNAMIC_SHARED_START = 1024
_DESCRIPTOR_REACH = 256 << 10  # a matrix descriptor holds 18 bits of a shared address
_WORKSPACE_BYTES = 64
_DIGITS, _LOCAL_SUFFIX = re.compile(r"\d+"), re.compile(r"(?:E|_\d|_\$_\d+)$")


class Image:
    """Modules that are linked and loaded on one device. All their kernels share their variables."""

    def __init__(self, modules: Sequence[Module], into: Memory, device: int = 0) -> None:
        for module in modules:
            if module.address_size != 64:
                raise InputError(
                    "only PTX with .address_size 64 can run", location=Location(module.name)
                )
        self.modules = {module.name: module for module in modules}
        self.memory, self.device = into, device
        self.sm = int("".join(filter(str.isdigit, modules[0].target)) or 0)
        self.functions: list[tuple[Function, str]] = []  # those whose address is taken
        self._addresses: dict[int, int] = {}
        self._variables: dict[int, Buffer] = {}

    def lookup(self, name: str, file: str) -> tuple[Variable | Function, str]:
        """What a module means by `name`, and the module that defines it."""
        home = self.modules[file]
        for module in (home, *self.modules.values()):
            found = module.variables.get(name) or module.functions.get(name)
            if found and (
                found.is_defined if isinstance(found, Function) else found.linkage != "extern"
            ):
                return found, module.name
        return home.variables.get(name) or home.functions[name], file

    def address(self, symbol: Variable | Function, file: str) -> int:
        if isinstance(symbol, Variable):
            return self.variable(symbol, file).base
        if id(symbol) not in self._addresses:
            self._addresses[id(symbol)] = memory.CODE_WINDOW + len(self.functions)
            self.functions.append((symbol, file))
        return self._addresses[id(symbol)]

    def bind(self, variable: Variable, buffer: Buffer) -> None:
        """For a managed variable, which is one for all devices."""
        self._variables[id(variable)] = buffer

    def variable(self, variable: Variable, file: str) -> Buffer:
        if id(variable) in self._variables:
            return self._variables[id(variable)]
        if variable.linkage == "extern":
            message = f"the variable {variable.name} is defined elsewhere"
            raise Fault("unmodelled", message, "link its module in")
        data = np.zeros(variable.size, np.uint8)
        data[: len(variable.data)] = np.frombuffer(variable.data, np.uint8)
        buffer = self._variables[id(variable)] = self.memory.add(
            plain_name(variable.name),
            data,
            space="const" if variable.space == "const" else "global",
            device=self.device,
        )
        for item in variable.relocations:
            address = self.address(*self.lookup(item.symbol.name, file))
            held = (address + item.symbol.offset >> item.shift) % 256**item.size
            data[item.offset :][: item.size] = list(held.to_bytes(item.size, "little"))
        return buffer


@dataclass
class SharedVariable:
    name: str
    start: int
    size: int


class Program:
    def __init__(self, image: Image, kernel: Function, dynamic_shared: int = 0) -> None:
        self.image, self.kernel, self.reasons = image, kernel, image.memory.reasons
        functions = (f for module in image.modules.values() for f in module.functions.values())
        self.traits = traits_of(f for f in functions if f is kernel or not f.is_kernel)
        self.ran: set[Op] = set()  # all that a thread has executed, in any run
        self.dynamic = SharedVariable("dynamic shared memory", DYNAMIC_SHARED_START, dynamic_shared)
        self._shared = [self.dynamic]
        self._starts: dict[int, int] = {}
        self._regions: dict[tuple[int, int], Region] = {}
        self._routines: dict[int, Routine] = {}
        self._registers: dict[Routine, list[Array]] = {}
        self._frames: dict[Routine, tuple[dict[str, int], int]] = {}
        self._ranks = 0
        self._workspace: Buffer | None = None
        self.parameter_offsets, self.parameter_bytes = _lay_out(kernel.parameters)
        home = next(m for m in image.modules.values() if m.functions.get(kernel.name) is kernel)
        self.entry = self.routine(kernel, home.name)
        variables = (*home.variables.values(), *kernel.variables.values())
        self.shared_bytes = dynamic_shared + sum(v.size for v in variables if v.space == "shared")

    @property
    def routines(self) -> list[Routine]:
        """The kernel and the functions that a thread has called."""
        return [*self._routines.values()]

    @property
    def workspace(self) -> int:
        """The address of the driver's memory in which cooperative groups keep a grid barrier."""
        self._workspace = self._workspace or self.image.memory.add(
            "the driver's workspace", np.zeros(_WORKSPACE_BYTES, np.uint8)
        )
        return self._workspace.base

    def routine(self, function: Function, file: str) -> Routine:
        if id(function) not in self._routines:
            routine = self._routines[id(function)] = Routine(function, file, self._ranks)
            self._ranks += len(routine.ops)
        return self._routines[id(function)]

    def registers(self, routine: Routine) -> list[Array]:
        """Each of a function's registers as a zero of its type."""
        if routine not in self._registers:
            zeros = {name: np.zeros(1, storage(name)) for name in set(routine.types)}
            self._registers[routine] = [zeros[name] for name in routine.types]
        return self._registers[routine]

    def frame(self, routine: Routine) -> tuple[dict[str, int], int]:
        """The offsets of a function's parameters and variables in local memory, and their size."""
        if routine not in self._frames:
            function = routine.function
            passed = () if function.is_kernel else (*function.parameters, *function.results)
            variables = (*passed, *function.variables.values())
            offsets, size = _lay_out([v for v in variables if v.space in ("local", "param")])
            self._frames[routine] = offsets, round_up(size, 128)
        return self._frames[routine]

    def shared_address(self, variable: Variable) -> int:
        """Leaves a gap after each variable, so that an overrun does not land in the next."""
        if not variable.size:
            self.dynamic.name = f"{plain_name(variable.name)} (dynamic)"
            return self.dynamic.start
        if id(variable) not in self._starts:
            last = self._shared[-1]
            reach = _DESCRIPTOR_REACH if self.traits.uses_warpgroups else 1 << memory.RANK_SHIFT
            gap = max(reach - MAX_SHARED_BYTES, 0) // (8 + len(self._shared) ** 2)
            start = round_up(last.start + last.size + gap, max(variable.align, WIDEST_ACCESS))
            if start + variable.size > 1 << memory.RANK_SHIFT:
                raise Fault("memory-limit", f"{variable.name} does not fit in shared memory")
            self._shared.append(SharedVariable(plain_name(variable.name), start, variable.size))
            self._starts[id(variable)] = start
        return self._starts[id(variable)]

    def shared_near(self, offset: int) -> SharedVariable:
        """The shared variable that holds `offset`, or else the nearest."""
        at = max(bisect_right(self._shared, offset, key=lambda each: each.start) - 1, 0)
        below = self._shared[at]
        beyond = offset - below.start - below.size
        if beyond >= 0 and at + 1 < len(self._shared):
            above = self._shared[at + 1]
            return above if above.start - offset < beyond else below
        return below

    def region(self, variable: SharedVariable, rank: int) -> Region:
        key = variable.start, rank
        if key not in self._regions:
            self._regions[key] = Region(variable.name, "shared", rank)
        return self._regions[key]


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
