"""The IR of one compile, ready for LLVM, and the way back from it to the user's source."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from nvsync.errors import Location
from nvsync.ir import IrInstruction
from nvsync.passes.exports import keep_kernels
from nvsync.passes.preflight import check_calls
from nvsync.passes.prepare import prepare
from nvsync.passes.program import IrProgram
from nvsync.ptx.text import words
from nvsync.toolchain.job import Job, is_ptx
from nvsync.toolchain.reading import Reading, invalid


class Unit:
    """With `guards_stack`, each atomic on a generic address asks whether that is on the stack."""

    def __init__(
        self, readings: Sequence[Reading], job: Job, *, lines: bool, guards_stack: bool = False
    ) -> None:
        self._readings, self._job, self.has_lines = readings, job, lines
        self.guards_stack = guards_stack
        self.target = job.target
        self.modules = [reading.module() for reading in readings]
        for reading, module in zip(readings, self.modules, strict=True):
            if reading.complaint:
                check_calls(IrProgram([module], job.target), module)  # It may know a better cure.
                raise invalid(reading)
        hidden = keep_kernels(self.modules, _named_in_ptx(job)) if job.export == "kernels" else ()
        self.program = IrProgram(self.modules, job.target, hidden)
        self.notes = ""
        if job.place_barriers:
            from nvsync.placement.editing import place_in  # It loads NumPy.

            self.notes = place_in(self.program)
        layouts = {m: each.stated_layout for m, each in zip(self.modules, readings, strict=True)}
        prepare(self.program, layouts, ir_lines=lines, guards_stack=guards_stack)
        self.texts = tuple(map(str, self.modules))

    def with_lines(self) -> Unit:
        return Unit(self._readings, self._job, lines=True, guards_stack=self.guards_stack)

    def with_stack_guards(self) -> Unit:
        return Unit(self._readings, self._job, lines=self.has_lines, guards_stack=True)

    @property
    def said(self) -> Iterator[tuple[str, Location]]:
        """What LLVM printed as it read each module."""
        return ((reading.said, Location(reading.name)) for reading in self._readings)

    @cached_property
    def intrinsics(self) -> frozenset[str]:
        names = (name for module in self.modules for name in module.functions)
        return frozenset(name for name in names if name.startswith("llvm."))

    @property
    def calls_libdevice(self) -> bool:
        return self.program.mentions("@__nv_") and any(
            (call.callee or "").startswith("__nv_") and not self.program.callee(call)
            for call in self.program.calls()
        )

    @cached_property
    def setmaxnreg(self) -> IrInstruction | None:
        """The first."""
        calls = self.program.calls() if self.program.mentions("setmaxnreg") else ()
        return next((call for call in calls if "setmaxnreg." in call.text), None)

    def whole(self, index: int = 0) -> Location:
        return Location(self.modules[index].name)

    def first(self, *patterns: str) -> Location | None:
        """Where LLVM prints a match, of the first pattern that has one."""
        places = (m.search(re.compile(pattern)) for pattern in patterns for m in self.modules)
        return next(filter(None, places), None)

    def definitions(self, name: str) -> list[Location]:
        symbols = (module.symbol(name) for module in self.modules)
        return [symbol.location for symbol in symbols if symbol and symbol.is_definition]

    def definition(self, name: str) -> Location:
        return next(iter(self.definitions(name)), self.whole())

    def use(self, name: str) -> Location:
        return next(filter(None, (module.use(name) for module in self.modules)), self.whole())


def _named_in_ptx(job: Job) -> Collection[str]:
    """What the PTX inputs may need of the IR. They need not be PTX that we can read."""
    texts = (source.text for source in job.sources if is_ptx(source))
    return {word for text in texts for word in words(text)}
