"""Turns line markers into line tables, and makes a host's debug info no more than that.

Anything but `DebugDirectivesOnly` gives `.target ..., debug`, which the assembler does not
optimise. A function with a host's subprogram keeps it and its locations: a second subprogram
would make LLVM discard them all.
"""

from __future__ import annotations

import re

from nvsync.passes.locations import DEBUG_LOCATION, marked_line
from nvsync.passes.outline import Function, Instruction, Outline, word
from nvsync.quoting import quote
from nvsync.target import LINE_METADATA

_EMISSION_KIND = word("emissionKind", r":\s*(\w+)")
_MARKER = re.compile(rf",\s*!{re.escape(LINE_METADATA)}\s+!(?:\d+|\{{[^{{}}]*\}})")
_VERSION_FLAG = '!"Debug Info Version"'


def needs_line_tables(text: str) -> bool:
    return f"!{LINE_METADATA}" in text or "!DICompileUnit" in text


def add_line_tables(module: Outline, *, ir_lines: bool) -> None:
    for match in _EMISSION_KIND.finditer(module.code):
        module.replace(*match.span(1), "DebugDirectivesOnly")
    tables = _Tables(module, ir_lines)
    has_lines = ir_lines or f"!{LINE_METADATA}" in module.code
    for function in module.definitions:
        start, end = function.body
        if subprogram := DEBUG_LOCATION.search(module.code, function.start, start):
            if subprogram[1].isdigit():
                tables.locate_instructions(function, f"!{subprogram[1]}")
        # Locations without a subprogram belong to some other function's, and cannot be mixed.
        elif has_lines and start < end and not DEBUG_LOCATION.search(module.code, start, end):
            tables.locate_instructions(function, tables.add_subprogram(function))


class _Tables:
    def __init__(self, module: Outline, ir_lines: bool) -> None:
        self._module = module
        self._ir_lines = ir_lines
        self._nodes: dict[str, str] = {}
        self._markers: dict[tuple[str, str], str | None] = {}
        self._scopes: dict[tuple[str, str], str] = {}
        self._unit = ""

    def add_subprogram(self, function: Function) -> str:
        module = self._module
        file = self._file(module.name)
        if not self._unit:
            self._add_unit(file)
        line = module.lexer.line(function.start) if self._ir_lines else 0
        subprogram = self._node(
            f"distinct !DISubprogram(name: {quote(function.name)}, scope: {file}, file: {file},"
            f" line: {line}, scopeLine: {line}, type: !DISubroutineType(types: !{{}}),"
            f" spFlags: DISPFlagDefinition | DISPFlagOptimized, unit: {self._unit})"
        )
        module.insert(function.body[0] - 1, f" !dbg {subprogram} ")
        return subprogram

    def _add_unit(self, file: str) -> None:
        self._unit = self._node(
            f'distinct !DICompileUnit(language: DW_LANG_C, file: {file}, producer: "nvsync",'
            " isOptimized: true, emissionKind: DebugDirectivesOnly)"
        )
        # A second definition of named metadata adds to the first.
        self._module.additions.append(f"!llvm.dbg.cu = !{{{self._unit}}}")
        if _VERSION_FLAG not in self._module.text:
            flag = self._node(f"!{{i32 2, {_VERSION_FLAG}, i32 3}}")
            self._module.additions.append(f"!llvm.module.flags = !{{{flag}}}")

    def locate_instructions(self, function: Function, subprogram: str) -> None:
        module = self._module
        lines: dict[int, list[Instruction]] = {}
        for instruction in function.instructions:
            lines.setdefault(module.lexer.line(instruction.start), []).append(instruction)
        for line, instructions in lines.items():
            own = [self._own_location(instruction, subprogram) for instruction in instructions]
            # What a pass has inserted stands on the line of the instruction that it serves.
            shared = next(filter(None, own), None) or self._fallback(line, subprogram)
            for instruction, location in zip(instructions, own, strict=True):
                if not DEBUG_LOCATION.search(module.code, instruction.at, instruction.end):
                    module.insert(instruction.end, f", !dbg {location or shared}")

    def _own_location(self, instruction: Instruction, subprogram: str) -> str | None:
        """Takes the marker away, since metadata that LLVM does not know can block it."""
        module = self._module
        marker = _MARKER.search(module.code, instruction.at, instruction.end)
        if marker:
            module.replace(*marker.span(), "")
        if host := DEBUG_LOCATION.search(module.code, instruction.at, instruction.end):
            return f"!{host[1]}" if host[1].isdigit() else None
        if not marker:
            return None
        key = module.text[marker.start() : marker.end()], subprogram
        if key not in self._markers:
            source = marked_line(module, *marker.span())
            self._markers[key] = source and self._location(source[0], source[1], subprogram)
        return self._markers[key]

    def _fallback(self, line: int, subprogram: str) -> str:
        if self._ir_lines:
            return self._location(self._module.name, line, subprogram)
        return self._node(f"!DILocation(line: 0, scope: {subprogram})")

    def _location(self, path: str, line: int, subprogram: str) -> str:
        if (path, subprogram) not in self._scopes:
            fields = f"scope: {subprogram}, file: {self._file(path)}, discriminator: 0"
            self._scopes[path, subprogram] = self._node(f"!DILexicalBlockFile({fields})")
        return self._node(f"!DILocation(line: {line}, scope: {self._scopes[path, subprogram]})")

    def _file(self, path: str) -> str:
        name = quote(path.replace('"', "'"))  # PTX has no way to spell a quote in a string
        return self._node(f'!DIFile(filename: {name}, directory: "")')

    def _node(self, definition: str) -> str:
        if definition not in self._nodes:
            self._nodes[definition] = f"!{self._module.fresh_number()}"
            self._module.additions.append(f"{self._nodes[definition]} = {definition}")
        return self._nodes[definition]
