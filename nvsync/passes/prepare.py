"""Everything that is done to IR text before LLVM sees it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nvsync.errors import Location, NvsyncWarning
from nvsync.passes.aliasing import drop_noalias
from nvsync.passes.atomics import find_atomics, keep_atomics
from nvsync.passes.float_literals import respell_floats
from nvsync.passes.flow import Flow
from nvsync.passes.header import check_stored_target, set_triple_and_layout, stored_targets
from nvsync.passes.inline_asm import read_statement
from nvsync.passes.libnvvm_intrinsics import replace_libnvvm_intrinsics
from nvsync.passes.line_tables import add_line_tables, needs_line_tables
from nvsync.passes.linking import check_address_spaces
from nvsync.passes.locations import locate
from nvsync.passes.old_syntax import add_pointee_types, drop_inrange
from nvsync.passes.outline import Call, Outline
from nvsync.passes.preflight import check_calls
from nvsync.passes.program import Program
from nvsync.passes.repair import Synchronization, repair
from nvsync.passes.symbols import check_symbols
from nvsync.passes.tensor_maps import check_tensor_maps
from nvsync.target import TARGET_METADATA, Target
from nvsync.upgrader.planning import upgrade_text


class Use(NamedTuple):
    name: str
    location: Location


@dataclass(frozen=True)
class Prepared:
    """Line N of each input is line N of its text here; what was added stands at the end."""

    texts: tuple[str, ...]
    ptx: int  # the least PTX ISA for the target and every known operation
    warnings: tuple[NvsyncWarning, ...]
    _program: Program = field(repr=False, compare=False)

    @property
    def intrinsics(self) -> frozenset[str]:
        names = (call.callee for call in self._program.calls())
        return frozenset(name for name in names if name and name.startswith("llvm."))

    @property
    def libdevice(self) -> Use | None:
        """The first call of a libdevice function that no module defines."""
        return self._first(
            "__nv_",
            lambda call: (
                (call.callee or "").startswith("__nv_")
                and not self._program.definition(call.function.module, call.callee)
            ),
        )

    @property
    def setmaxnreg(self) -> Use | None:
        return self._first("setmaxnreg", _is_setmaxnreg)

    def uses(self, name: str) -> Location | None:
        """The first call of a function or intrinsic."""
        use = self._first("", lambda call: call.callee == name)
        return use.location if use else None

    def locate(self, index: int, line: int) -> Location:
        """The user's source line, and the function, for a line of one module."""
        module = self._program.modules[index]
        *before, text = module.text.split("\n", max(line - 1, 0))
        offset = len(module.text) - len(text.lstrip(" \t"))
        if len(before) < line - 1:
            return Location(module.name, line)
        return locate(module, offset)[0]

    def _first(self, hint: str, matches: Callable[[Call], bool]) -> Use | None:
        if any(hint in module.text for module in self._program.modules):
            for call in filter(matches, self._program.calls()):
                return Use(call.callee or hint, locate(call.function.module, call.at)[0])
        return None


def prepare(
    modules: Sequence[tuple[str, str]], target: Target, *, ir_lines: bool = False
) -> Prepared:
    """Upgrades, checks and repairs the modules that will be linked, given as names and texts.

    With `ir_lines`, an instruction that has no source line gets its own line in the IR.
    """
    program = Program([Outline(name, upgrade_text(text, name)) for name, text in modules], target)
    for module in program.modules:
        set_triple_and_layout(program, module)
        add_pointee_types(module)
        drop_inrange(module)
        respell_floats(module)
    check_stored_target(program)
    check_address_spaces(program)
    replace_libnvvm_intrinsics(program)
    for module in program.modules:
        check_symbols(program, module)
        check_calls(program, module)
    flow = Flow(program)
    check_tensor_maps(program, flow)
    atomics = [atomic for module in program.modules for atomic in find_atomics(module)]
    keep_atomics(program, flow, atomics)
    synchronization = Synchronization(program, atomics)
    repair(program, synchronization)
    drop_noalias(program, flow, synchronization)
    texts = tuple(_with_line_tables(module, ir_lines) for module in program.modules)
    return Prepared(texts, program.ptx, tuple(program.warnings), program)


def stored_target(texts: Iterable[str]) -> Target | None:
    """The architecture that the modules were built for; the newest, if they differ."""
    modules = [Outline("<module>", text) for text in texts if f"!{TARGET_METADATA}" in text]
    return max(stored_targets(modules), default=None)


def _with_line_tables(module: Outline, ir_lines: bool) -> str:
    text = module.edited()
    if not ir_lines and not needs_line_tables(text):
        return text
    repaired = Outline(module.name, text)
    add_line_tables(repaired, ir_lines=ir_lines)
    return repaired.edited()


def _is_setmaxnreg(call: Call) -> bool:
    names = read_statement(call.asm).mnemonics if call.asm else [call.callee or ""]
    return any(name.startswith(("setmaxnreg.", "llvm.nvvm.setmaxnreg.")) for name in names)
