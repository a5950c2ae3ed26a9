"""Functions and their blocks."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from nvsync.errors import Location
from nvsync.ir.instructions import IrInstruction
from nvsync.ir.phrases import typed
from nvsync.ir.tokens import END, NAME
from nvsync.ir.types import LABEL, Type, pointer
from nvsync.ir.values import IrParameter, IrSymbol, Value, linkage_in

# These follow the function attributes, and these precede them.
_TRAILING = ("section ", "partition ", "comdat", "align ", "gc ")
_LEADING = ("unnamed_addr", "local_unnamed_addr", "addrspace(")
_LABEL = re.compile(rf'label (%{NAME})|"[^"]*+"')


class BasicBlock(Value):
    def __init__(self, function: IrFunction, spelling: str) -> None:
        self.function = function
        self.spelling = spelling
        self.instructions: list[IrInstruction] = []

    @property
    def type(self) -> Type:
        return LABEL

    @property
    def terminator(self) -> IrInstruction:
        return self.instructions[-1]

    @property
    def successors(self) -> list[BasicBlock]:
        labels = self.function.labels
        return [
            labels[each] for each in dict.fromkeys(_LABEL.findall(self.terminator.text)) if each
        ]


class _Header(NamedTuple):
    keywords: list[str]
    result: Type
    parameters: list[IrParameter]
    is_variadic: bool
    attributes: list[str]
    constants: str  # `personality ptr @f` and the like
    metadata: dict[str, str]


class IrFunction(IrSymbol):
    """A declaration or a definition. As an operand it is a pointer."""

    _is_edited = False
    _is_header_edited = False

    @property
    def type(self) -> Type:
        return pointer()

    @property
    def is_definition(self) -> bool:
        return self.text.startswith("define")

    @property
    def header_text(self) -> str:
        return self.text[: self.text.index(" {\n")] if self.is_definition else self.text

    @cached_property
    def _header(self) -> _Header:
        phrases, metadata = self.module.phrases(self.header_text), {}
        phrases.take()
        while phrases.next[0] == "!":
            name = phrases.take()[1:]
            metadata[name] = phrases.take()
        keywords, result = phrases.attributes(), phrases.type()
        phrases.at += 2
        parameters: list[IrParameter] = []
        while phrases.next not in (")", "..."):
            kind, attributes = phrases.type(), phrases.attributes()
            spelling = phrases.take() if phrases.next[0] == "%" else ""
            parameters.append(IrParameter(self, len(parameters), kind, attributes, spelling))
            phrases.accept(",")
        is_variadic = phrases.accept("...")
        phrases.at += 1
        attributes, start = phrases.attributes(), phrases.at
        while phrases.next[0] not in ("!", END):
            phrases.skip()
        constants, rest = phrases.since(start), phrases.tokens[phrases.at : -1]
        metadata |= {name[1:]: node for name, node in zip(rest[::2], rest[1::2], strict=False)}
        return _Header(keywords, result, parameters, is_variadic, attributes, constants, metadata)

    @property
    def keywords(self) -> list[str]:
        return self._header.keywords

    @property
    def linkage(self) -> str:
        if self._is_header_edited or self.text.startswith("declare !"):
            return super().linkage
        return linkage_in(self.text[:40].split()[1:])  # Few headers need parsing for anything else.

    @property
    def result(self) -> Type:
        return self._header.result

    @property
    def parameters(self) -> list[IrParameter]:
        return self._header.parameters

    @property
    def is_variadic(self) -> bool:
        return self._header.is_variadic

    @property
    def attributes(self) -> list[str]:
        """All that follows the parameters: `convergent`, `"nvvm.reqntid"="128"`, `align 2`."""
        return self._header.attributes

    @property
    def metadata(self) -> dict[str, str]:
        return self._header.metadata

    @cached_property
    def is_kernel(self) -> bool:
        return " ptx_kernel " in self.text[: self.text.index("@")].partition('"')[0]

    def attribute(self, key: str) -> str | None:
        """The value of a string attribute, such as `nvvm.reqntid`."""
        pairs = (attribute.partition("=") for attribute in self.attributes)
        return next((value[1:-1] for name, _, value in pairs if name == f'"{key}"'), None)

    @property
    def location(self) -> Location:
        return self.module.source_location(self.metadata, self.name) or self.ir_location

    @cached_property
    def blocks(self) -> list[BasicBlock]:
        """In the order of the text, so the entry is the first. A declaration has none."""
        blocks: list[BasicBlock] = []
        instructions: list[IrInstruction] = []
        records, position = "", 0
        lines = self.text.split("\n")[1:-1]
        if lines and lines[0].startswith(" "):  # An unnamed entry has the next number.
            lines.insert(0, f"{sum(p.spelling[1:].isdigit() for p in self.parameters)}:")
        first = self.printed_line + self.text.count("\n") - len(lines)
        for number, line in enumerate(lines, first):
            if not line:
                continue
            if line[0] != " ":
                end = line.index(":", line.find('"', 1) if line[0] == '"' else 0)
                blocks.append(BasicBlock(self, f"%{line[:end]}"))
                instructions = blocks[-1].instructions
            elif line[2] not in " ]":
                instructions.append(IrInstruction(blocks[-1], line[2:], position, number))
                position += 1
                if records:
                    instructions[-1].records, records = records, ""
            elif line.startswith("    #"):
                records += f"{line}\n"
            else:  # a `switch`, an `invoke` or a `landingpad` goes on
                instructions[-1].text += f" {line.lstrip()}"
        return blocks

    @cached_property
    def instructions(self) -> Sequence[IrInstruction]:
        """As they are now: an edit leaves the list that a loop is running over alone."""
        return [instruction for block in self.blocks for instruction in block.instructions]

    @cached_property
    def calls(self) -> Sequence[IrInstruction]:
        return [instruction for instruction in self.instructions if instruction.is_call]

    @cached_property
    def labels(self) -> dict[str, BasicBlock]:
        return {block.spelling: block for block in self.blocks}

    @cached_property
    def local_values(self) -> dict[str, Value]:
        """The parameters, blocks and instructions, by spelling."""
        values: list[Value] = [*self.parameters, *self.blocks, *self.instructions]
        return {value.spelling: value for value in values}

    @cached_property
    def users(self) -> dict[Value, list[tuple[IrInstruction, int]]]:
        """Each use of a value as an operand, with the operand's index. It parses the whole body."""
        users = defaultdict(list)
        for instruction in self.instructions:
            for index, operand in enumerate(instruction.operands):
                users[operand].append((instruction, index))
        return users

    def note_edit(self) -> None:
        self._is_edited = True
        for derived in ("instructions", "calls", "users"):
            self.__dict__.pop(derived, None)

    def note_header_edit(self) -> None:
        """Call it after changing `keywords`, `attributes`, `metadata` or a parameter's."""
        self._is_header_edited = True

    def __str__(self) -> str:
        header = self._printed_header() if self._is_header_edited else self.header_text
        if not self._is_edited:
            return header + self.text[len(self.header_text) :]
        lines = [f"{header} {{"]
        for block in self.blocks:
            lines.append(f"{block.spelling[1:]}:")
            lines += [f"{each.records}  {each.text}" for each in block.instructions]
        return "\n".join((*lines, "}"))

    def _printed_header(self) -> str:
        parameters = [typed(p, p.attributes).rstrip() for p in self.parameters]
        parameters += ["..."] * self.is_variadic
        metadata = [f"!{name} {node}" for name, node in self.metadata.items()]
        attributes = sorted(
            self.attributes, key=lambda a: a.startswith(_TRAILING) - a.startswith(_LEADING)
        )
        pieces = [
            *self.keywords,
            self.result.text,
            f"{self.spelling}({', '.join(parameters)})",
            *attributes,
            self._header.constants,
        ]
        whole = (
            ["define", *pieces, *metadata]
            if self.is_definition
            else ["declare", *metadata, *pieces]
        )
        return " ".join(filter(None, whole))
