"""A module: its symbols, types, attribute groups and metadata."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from functools import cached_property

from nvsync.errors import Location
from nvsync.ir.functions import IrFunction
from nvsync.ir.instructions import IrInstruction
from nvsync.ir.phrases import Phrases
from nvsync.ir.tokens import END, NAME
from nvsync.ir.types import Type
from nvsync.ir.values import Constant, IrSymbol, IrVariable, Value, mentioned
from nvsync.target import LINE_METADATA
from nvsync.upgrader.quoting import unquote

# A definition's body ends at the first line that is a brace.
_ENTITY = re.compile(
    rf"""(?P<function>(?:define|declare)\ (?:[^@"]++|"[^"]*+")*+(?P<symbol>@{NAME}).*+)
       | (?P<variable>@{NAME})\ =\ .*+
       | (?P<type>%{NAME})\ =\ type\ (?P<fields>.*+)
       | attributes\ (?P<group>\#\d++)\ =\ \{{(?P<attributes>.*)\}}
       | .*+""",
    re.VERBOSE,
)


class IrOrigin:
    """Where things stand in the IR that the user gave. Here, that is the printed text itself."""

    def of_symbol(self, symbol: IrSymbol) -> Location:
        function = symbol.name if isinstance(symbol, IrFunction) and symbol.is_definition else None
        return Location(symbol.module.name, symbol.printed_line, 1, function)

    def of_instruction(self, instruction: IrInstruction, spot: str = "") -> Location:
        """`spot` is a text to point at, inside the instruction."""
        function = instruction.function
        column = 3 + max(instruction.text.find(spot), 0)
        return Location(function.module.name, instruction.printed_line, column, function.name)

    def header(self, declaration: IrSymbol) -> str:
        """Its text, before LLVM gave an intrinsic its attributes."""
        return declaration.text

    def of_word(self, word: str) -> Location | None:
        """The first place that holds a word, if that is known."""
        return None


class LineTables(IrOrigin):
    """For a module that LLVM has optimised, whose own lines mean nothing to the user."""

    def of_instruction(self, instruction: IrInstruction, spot: str = "") -> Location:
        function = instruction.function
        return instruction.source_location or Location(function.module.name, function=function.name)


class IrModule:
    """`text` is as LLVM 22 prints it. `name` is what messages call it."""

    def __init__(self, text: str, name: str = "<module>", origin: IrOrigin | None = None) -> None:
        self.text = text
        self.name = name
        self.origin = origin or IrOrigin()
        self.symbols: dict[str, IrSymbol] = {}  # by spelling
        self.functions: dict[str, IrFunction] = {}  # by name, as are the variables and aliases
        self.variables: dict[str, IrVariable] = {}
        self.named_types: dict[str, Type | str] = {}  # text, until it is first used
        self.constants: dict[tuple[str, str], Constant] = {}
        self._groups: dict[str, list[str] | str] = {}
        self._pieces: list[IrSymbol | str] = []
        self._read_locations: dict[str, tuple[str, int, int | None] | None] = {}
        end = text.find("\n!")  # All metadata stands last.
        self._metadata_text = text[end:] if end >= 0 else ""
        self._read(len(text) - len(self._metadata_text))
        self.definitions = [each for each in self.functions.values() if each.is_definition]
        self.definitions_read = tuple(self.definitions)  # whatever is added or removed later

    def _read(self, end: int) -> None:
        text, start, line = self.text, 0, 1
        while start < end:
            match = _ENTITY.match(text, start)
            assert match
            stop = match.end()
            piece: IrSymbol | str = match[0]
            if spelling := match["symbol"]:
                if text.startswith("define", start):
                    stop = text.index("\n}", stop) + 2
                piece = self.symbols[spelling] = IrFunction(self, spelling, text[start:stop], line)
                self.functions[piece.name] = piece
                line += piece.text.count("\n")
            elif spelling := match["variable"]:
                piece = self.symbols[spelling] = IrVariable(self, spelling, match[0], line)
                self.variables[piece.name] = piece
            elif match["type"]:
                self.named_types[match["type"]] = match["fields"]
            elif match["group"]:
                self._groups[match["group"]] = match["attributes"].strip()
            self._pieces.append(piece)
            start, line = stop + 1, line + 1

    @property
    def kernels(self) -> list[IrFunction]:
        return [function for function in self.definitions if function.is_kernel]

    def symbol(self, name: str) -> IrSymbol | None:
        return self.functions.get(name) or self.variables.get(name)

    def search(self, pattern: re.Pattern[str]) -> Location | None:
        """The first variable, function header or instruction whose text has a match."""
        for symbol in (*self.variables.values(), *self.definitions):
            if not isinstance(symbol, IrFunction):
                if pattern.search(symbol.text):
                    return symbol.location
            elif pattern.search(" ".join((symbol.header_text, *symbol.attributes))):
                return symbol.location
            elif found := next((i for i in symbol.instructions if pattern.search(i.text)), None):
                return found.location
        return None

    def use(self, name: str) -> Location | None:
        """The first instruction that names a symbol; failing that, the symbol itself."""
        if not (symbol := self.symbol(name)):
            return None
        for function in self.definitions:
            for instruction in function.instructions if symbol.spelling in function.text else ():
                if symbol in mentioned(self, instruction.text):
                    return instruction.location
        return symbol.location

    def phrases(self, line: str, local_values: Mapping[str, Value] | None = None) -> Phrases:
        return Phrases(self, line, local_values or {})

    def group(self, spelling: str) -> list[str]:
        """The attributes of a group, such as `#3`."""
        group = self._groups[spelling]
        if isinstance(group, str):
            group = self._groups[spelling] = self.phrases(group).attributes()
        return group

    @cached_property
    def metadata(self) -> dict[str, str]:
        """The text of each node by its spelling, `!7` or `!llvm.dbg.cu`. A pass may change it."""
        return dict(self._metadata_read)

    @cached_property
    def _metadata_read(self) -> dict[str, str]:
        pairs = (line.partition(" = ") for line in self._metadata_text.split("\n"))
        return {name: text for name, _, text in pairs if text}

    def node(self, spelling: str) -> list[str]:
        """The operands of a tuple, or the `key: value` fields of debug info; none if unknown."""
        phrases = self.phrases(self.metadata.get(spelling, "").removeprefix("distinct "))
        phrases.at = min(2, len(phrases.tokens) - 1)
        items = []
        while phrases.next not in (END, "}", ")"):
            start = phrases.at
            while phrases.next not in ",})":
                phrases.skip()
            items.append(phrases.since(start))
            phrases.accept(",")
        return items

    def fields(self, spelling: str) -> dict[str, str]:
        return {key: value for key, _, value in (i.partition(": ") for i in self.node(spelling))}

    def source_location(self, attached: Mapping[str, str], function: str) -> Location | None:
        """The line that an instruction's or a function's metadata names."""
        for kind, read in (("dbg", self._debug_line), (LINE_METADATA, self._marked_line)):
            if node := attached.get(kind):
                if node not in self._read_locations:
                    self._read_locations[node] = read(node)
                if place := self._read_locations[node]:
                    return Location(*place, function)
        return None

    def _marked_line(self, node: str) -> tuple[str, int, None] | None:
        items = self.node(node)
        if len(items) != 2 or not items[0].startswith('!"'):
            return None
        line = items[1].removeprefix("i32 ")
        return (unquote(items[0]), int(line), None) if line.isdigit() and int(line) else None

    def _debug_line(self, node: str) -> tuple[str, int, int | None] | None:
        fields = self.fields(node)
        scope = fields if "file" in fields else self.fields(fields.get("scope", ""))
        file = self.fields(scope.get("file", ""))
        line, column = (fields.get(key, "") for key in ("line", "column"))
        if not line.isdigit() or not int(line) or "filename" not in file:
            return None
        directory = unquote(file.get("directory", ""))
        path = os.path.join(directory, unquote(file["filename"]))  # noqa: PTH118 - pathlib loads slowly
        return path.removeprefix("./"), int(line), int(column) if column.isdigit() else None

    def add_node(self, text: str) -> str:
        """Adds metadata, and returns its spelling."""
        spelling = f"!{len(self.metadata)}"  # LLVM numbers its nodes from 0, without a gap
        self.metadata[spelling] = text
        return spelling

    def extend_named_node(self, spelling: str, node: str) -> None:
        self.metadata[spelling] = f"!{{{', '.join((*self.node(spelling), node))}}}"

    @property
    def mentioned_in_metadata(self) -> list[IrSymbol]:
        return mentioned(self, self._metadata_text) if " @" in self._metadata_text else []

    def add(self, text: str) -> IrFunction:
        """Adds a function, spelt as LLVM prints it, whose name is new."""
        match = _ENTITY.match(text)
        assert match and match["symbol"], text
        function = IrFunction(self, match["symbol"], text, 0)
        self.symbols[function.spelling] = self.functions[function.name] = function
        self._pieces.append(function)
        self.definitions += [function] * function.is_definition
        return function

    def declare(self, text: str) -> IrFunction:
        """Adds `declare void @f(i32)`, unless the module has a function of that name."""
        match = _ENTITY.match(text)
        assert match and match["symbol"], text
        return self.functions.get(unquote(match["symbol"])) or self.add(text)

    def remove(self, symbols: Collection[IrSymbol]) -> None:
        """Nothing that stays may mention them."""
        self._pieces = [p for p in self._pieces if isinstance(p, str) or p not in symbols]
        self.definitions = [each for each in self.definitions if each not in symbols]
        self.symbols = {key: each for key, each in self.symbols.items() if each not in symbols}
        self.functions = {key: each for key, each in self.functions.items() if each not in symbols}
        self.variables = {key: each for key, each in self.variables.items() if each not in symbols}

    def __str__(self) -> str:
        metadata = self._metadata_text
        if "metadata" in self.__dict__ and self.metadata != self._metadata_read:
            metadata = "".join(f"\n{name} = {text}" for name, text in self.metadata.items()) + "\n"
        return "\n".join(map(str, self._pieces)) + "\n" + metadata
