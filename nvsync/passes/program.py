"""The modules that are compiled together, and what the passes have found in them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TypeVar

from nvsync.errors import CompileError, NvsyncError, NvsyncWarning, TargetError
from nvsync.passes.locations import locate
from nvsync.passes.outline import Call, Function, Outline
from nvsync.target import Needs, Target

_Diagnostic = TypeVar("_Diagnostic", NvsyncError, NvsyncWarning)
_MAPPING = re.compile(r"mapa\.|nvvm\.mapa\b|addrspace\(7\)")


class Program:
    def __init__(self, modules: Sequence[Outline], target: Target) -> None:
        self.modules = modules
        self.target = target
        self.ptx = target.oldest_ptx
        self.warnings: list[NvsyncWarning] = []
        self.signatures: dict[Function, list[str]] = {}  # of callees; empty if unreadable
        self.definitions = [function for module in modules for function in module.definitions]
        self._exported = {f.name: f for f in reversed(self.definitions) if not f.is_local}
        self._defined = {
            (function.module, function.name): function for function in self.definitions
        }

    def calls(self) -> Iterator[Call]:
        for function in self.definitions:
            yield from function.calls

    @cached_property
    def maps_addresses(self) -> bool:
        """Whether a generic address may lie in another CTA's shared memory."""
        texts = (module.text for module in self.modules)
        return self.target.sm >= 90 and any(map(_MAPPING.search, texts))

    def definition(self, module: Outline, name: str | None) -> Function | None:
        """The function that `name` means in `module` once all are linked."""
        return self._defined.get((module, name or "")) or self._exported.get(name or "")

    def require(self, needs: Needs, what: str, module: Outline, offset: int) -> None:
        if self.target not in needs.targets:
            message = f"{what} needs {needs}, target is {self.target}"
            cure = f"compile for {needs}, or avoid the operation on {self.target}"
            raise error(module, offset, message, cure, TargetError)
        self.ptx = max(self.ptx, needs.ptx)

    def warn(self, module: Outline, offset: int, message: str, cure: str) -> None:
        self.warnings.append(_diagnostic(NvsyncWarning, module, offset, message, cure))


def error(
    module: Outline, offset: int, message: str, cure: str, kind: type[NvsyncError] = CompileError
) -> NvsyncError:
    return _diagnostic(kind, module, offset, message, cure)


def _diagnostic(
    kind: type[_Diagnostic], module: Outline, offset: int, message: str, cure: str
) -> _Diagnostic:
    location, in_ir = locate(module, offset)
    if location is not in_ir:
        message += f" (IR line {in_ir.line} of {in_ir.file})"
    return kind(message, location=location, cure=cure)
