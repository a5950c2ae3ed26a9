"""The modules that are compiled together, and what the passes have found in them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import TypeAlias, TypeVar

from nvsync.errors import CompileError, NvsyncError, NvsyncWarning, TargetError
from nvsync.ir import IrFunction, IrInstruction, IrModule, IrSymbol
from nvsync.target import Needs, Target

Culprit: TypeAlias = IrInstruction | IrSymbol
_Diagnostic = TypeVar("_Diagnostic", NvsyncError, NvsyncWarning)
_MAPPING = ("mapa.", "nvvm.mapa", "addrspace(7)")
_WEAKNESS = {"weak": 1, "linkonce": 2, "available_externally": 3}


class IrProgram:
    def __init__(
        self, modules: Sequence[IrModule], target: Target, hidden: Collection[IrSymbol] = ()
    ) -> None:
        self.modules = modules
        self.target = target
        self.ptx = target.oldest_ptx
        self.warnings: list[NvsyncWarning] = []
        self.definitions = [function for module in modules for function in module.definitions]
        self.hidden = hidden  # those that become local once all are linked

    def calls(self) -> Iterator[IrInstruction]:
        for function in self.definitions:
            yield from function.calls

    def mentions(self, *words: str) -> bool:
        """A quick test that spares most modules a pass."""
        return any(word in module.text for module in self.modules for word in words)

    @cached_property
    def maps_addresses(self) -> bool:
        """Whether a generic address may lie in another CTA's shared memory."""
        return self.target.sm >= 90 and self.mentions(*_MAPPING)

    @cached_property
    def _exported(self) -> dict[str, IrFunction]:
        """Of several definitions, the linker keeps the first of the strongest."""
        found: dict[str, IrFunction] = {}
        for function in self.definitions:
            if not function.is_local:
                rival = found.setdefault(function.name, function)
                if rival is not function and self._weakness(function) < self._weakness(rival):
                    found[function.name] = function
        return found

    @cached_property
    def _alias_homes(self) -> dict[str | None, IrModule]:
        """To every other module, an alias looks like a function."""
        variables = (each for module in self.modules for each in module.variables.values())
        return {each.name: each.module for each in variables if each.is_alias and not each.is_local}

    def _weakness(self, function: IrFunction) -> int:
        weakness = _WEAKNESS.get(function.linkage.removesuffix("_odr"), 0)
        module, name = function.module, function.name
        earlier = self.modules[: self.modules.index(module)]
        if weakness < _WEAKNESS["linkonce"] or not earlier:
            return weakness
        is_wanted = any(name in each.functions for each in earlier) or any(
            each is not function and function.spelling in each.text
            for each in module.symbols.values()
        )
        return weakness if is_wanted else max(_WEAKNESS.values()) + 1  # It is never linked in.

    def definition(self, module: IrModule, name: str | None) -> IrFunction | None:
        """The function that `name` means in `module` once all are linked."""
        own = module.functions.get(name or "")
        if own and len(self.modules) > 1 and not own.is_local:
            return self._exported.get(own.name)
        return own if own and own.is_definition else None

    def callee(self, call: IrInstruction) -> IrFunction | None:
        """The definition that a call reaches, through any aliases."""
        module, name = call.function.module, call.callee
        if name in self._alias_homes and name in module.functions:
            module = module if self.definition(module, name) else self._alias_homes[name]
        for _ in module.variables:  # which bounds a cycle of aliases
            alias = module.variables.get(name or "")
            if not (alias and alias.is_alias and alias.initialiser):
                break
            name = alias.initialiser.name
        return self.definition(module, name)

    def callees(self, function: IrFunction) -> list[IrFunction]:
        """The definition that each of its calls reaches, where there is one."""
        return list(filter(None, map(self.callee, function.calls)))

    def require(self, needs: Needs, what: str, culprit: Culprit) -> None:
        if self.target not in needs.targets:
            message = f"{what} needs {needs}, target is {self.target}"
            cure = f"compile for {needs}, or avoid the operation on {self.target}"
            raise error(culprit, message, cure, TargetError)
        self.ptx = max(self.ptx, needs.ptx)

    def warn(self, culprit: Culprit, message: str, cure: str) -> None:
        self.warnings.append(_diagnostic(NvsyncWarning, culprit, message, cure))


def error(
    culprit: Culprit,
    message: str,
    cure: str,
    kind: type[NvsyncError] = CompileError,
    spot: str = "",
) -> NvsyncError:
    """`spot` is the text to point at, inside an instruction."""
    return _diagnostic(kind, culprit, message, cure, spot)


def _diagnostic(
    kind: type[_Diagnostic], culprit: Culprit, message: str, cure: str, spot: str = ""
) -> _Diagnostic:
    location, in_ir = culprit.location, culprit.ir_location
    if location != in_ir:
        message += f" (IR line {in_ir.line} of {in_ir.file})"
    elif spot and isinstance(culprit, IrInstruction):
        location = culprit.function.module.origin.of_instruction(culprit, spot)
    return kind(message, location=location, cure=cure)
