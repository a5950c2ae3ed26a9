"""Turns line markers into line tables, and makes a host's debug info no more than that.

Anything but `DebugDirectivesOnly` gives `.target ..., debug`, which the assembler does not
optimise. A function with a host's subprogram keeps it and its locations: a second subprogram
would make LLVM discard them all.
"""

from __future__ import annotations

from collections.abc import Sequence

from nvsync.ir import IrFunction, IrInstruction, IrModule, quote
from nvsync.target import LINE_METADATA

_VERSION_FLAG = '!"Debug Info Version"'
_EMISSION_KINDS = ("NoDebug", "FullDebug", "LineTablesOnly")


def add_line_tables(module: IrModule, *, ir_lines: bool) -> None:
    """With `ir_lines`, an instruction that has no source line gets its own line in the IR."""
    has_lines = ir_lines or f"!{LINE_METADATA}" in module.text
    if not has_lines and "!DICompileUnit" not in module.text:
        return
    for name, text in module.metadata.items():
        for kind in _EMISSION_KINDS if "!DICompileUnit(" in text else ():
            text = text.replace(f"emissionKind: {kind}", "emissionKind: DebugDirectivesOnly")
            module.metadata[name] = text
    tables = _Tables(module, ir_lines)
    for function in module.definitions:
        if subprogram := function.metadata.get("dbg"):
            tables.locate_instructions(function, subprogram)
        # Locations without a subprogram belong to some other function's, and cannot be mixed.
        elif has_lines and ", !dbg !" not in function.text and function.printed_line:
            tables.locate_instructions(function, tables.add_subprogram(function))


class _Tables:
    def __init__(self, module: IrModule, ir_lines: bool) -> None:
        self._module = module
        self._ir_lines = ir_lines
        self._nodes: dict[str, str] = {}
        self._locations: dict[tuple[str, int | None, str], str] = {}
        self._unit = ""

    def add_subprogram(self, function: IrFunction) -> str:
        file = self._file(self._module.name)
        if not self._unit:
            self._add_unit(file)
        line = function.ir_location.line if self._ir_lines else 0
        function.metadata["dbg"] = self._node(
            f"distinct !DISubprogram(name: {quote(function.name)}, scope: {file}, file: {file},"
            f" line: {line}, scopeLine: {line}, type: !DISubroutineType(types: !{{}}),"
            f" spFlags: DISPFlagDefinition | DISPFlagOptimized, unit: {self._unit})"
        )
        function.note_header_edit()
        return function.metadata["dbg"]

    def _add_unit(self, file: str) -> None:
        self._unit = self._node(
            f'distinct !DICompileUnit(language: DW_LANG_C, file: {file}, producer: "nvsync",'
            " isOptimized: true, emissionKind: DebugDirectivesOnly)"
        )
        self._module.extend_named_node("!llvm.dbg.cu", self._unit)
        if _VERSION_FLAG not in self._module.text:
            flag = self._node(f"!{{i32 2, {_VERSION_FLAG}, i32 3}}")
            self._module.extend_named_node("!llvm.module.flags", flag)

    def locate_instructions(self, function: IrFunction, subprogram: str) -> None:
        instructions = function.instructions
        attached = [instruction.metadata for instruction in instructions]
        own = [self._own_location(metadata, subprogram) for metadata in attached]
        for index, instruction in enumerate(instructions):
            location = own[index] or own[_served(instructions, index)]
            attached[index]["dbg"] = location or self._fallback(instruction, subprogram)
            instruction.set_metadata(attached[index])

    def _own_location(self, metadata: dict[str, str], subprogram: str) -> str | None:
        """Takes the marker away, since metadata that LLVM does not know can block it."""
        marker = metadata.pop(LINE_METADATA, None)
        if "dbg" in metadata or not marker:
            return metadata.get("dbg")
        source = self._module.source_location({LINE_METADATA: marker}, "")
        return self._location(source.file, source.line, subprogram) if source else None

    def _fallback(self, instruction: IrInstruction, subprogram: str) -> str:
        if self._ir_lines:
            return self._location(self._module.name, instruction.ir_location.line, subprogram)
        return self._node(f"!DILocation(line: 0, scope: {subprogram})")

    def _location(self, path: str, line: int | None, subprogram: str) -> str:
        if (key := (path, line, subprogram)) not in self._locations:
            fields = f"scope: {subprogram}, file: {self._file(path)}, discriminator: 0"
            scope = self._node(f"!DILexicalBlockFile({fields})")
            self._locations[key] = self._node(f"!DILocation(line: {line or 0}, scope: {scope})")
        return self._locations[key]

    def _file(self, path: str) -> str:
        name = quote(path.replace('"', "'"))  # PTX has no way to spell a quote in a string
        return self._node(f'!DIFile(filename: {name}, directory: "")')

    def _node(self, definition: str) -> str:
        if definition not in self._nodes:
            self._nodes[definition] = self._module.add_node(definition)
        return self._nodes[definition]


def _served(instructions: Sequence[IrInstruction], index: int) -> int:
    """The barrier that one of the upgrader's conversions belongs to; otherwise `index`."""
    if instructions[index].spelling.startswith("%nvsync.pred"):
        return index + 1
    return index - 1 if instructions[index - 1].spelling.startswith("%nvsync.vote") else index
