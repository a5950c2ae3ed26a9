"""An index of one module's text: its functions, their calls, and its attributes and metadata.

Every compile builds one, so it is made by a few regular expressions, at a tenth of the cost of
parsing the calls. A pass that has found something to rewrite then parses that one statement.
Malformed text gives a partial index, and is left for LLVM to reject.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import count, pairwise
from typing import NamedTuple, TypeAlias

from nvsync.errors import InputError
from nvsync.quoting import unquote
from nvsync.upgrader.lexer import Edit, Lexer, apply_edits

Range: TypeAlias = tuple[int, int]

NAME = r'(?:[-\w$.]++|"[^"]*+")'
_PARENS = r"\((?:[^()]++|\((?:[^()]++|\([^()]*+\))*+\))*+\)"
# The instructions that can stand without a result. Any other is known by its `%name =`.
_BARE = (
    r"(?:tail|musttail|notail|call|invoke|store|br|ret|switch|indirectbr|resume|unreachable|fence"
    r"|atomicrmw|cmpxchg|load)(?![-\w$.:])"
)
_ENTITY = r"(?:define|declare|attributes|module|target|source_filename|uselistorder)\b"


def word(text: str, rest: str = r"\s") -> re.Pattern[str]:
    """Matches a keyword. It begins with the literal, which is searched for much faster."""
    return re.compile(rf'{text}(?<![-\w$.%@!"]{text}){rest}', re.ASCII)


_OPAQUE = re.compile(
    r'(?:[^";/]++|"[-\w$.]*+"|/(?!\*))*+("[^"]*+"?|;[^\r\n]*+|/\*(?s:.*?)(?:\*/|\Z)|\Z)', re.ASCII
)
_MASKED = re.compile(r"\?+")
_SPACED_ADDRESS_SPACE = word("addrspace", r"(?!\(\d++\))\s*+\(\s*+(\d++)\s*+\)")
_HEADER = word("de", rf"(fine|clare)\s((?:[^@d]++|d(?!efine\s|eclare\s))*+)@({NAME})\s*+\(")
_KERNEL = re.compile(r"\b(?:ptx_kernel|cc ?71)\b")
_LOCAL_LINKAGE = re.compile(r"\s*(?:internal|private)\b")
_CALL = word(
    "call",
    rf"""\s(?:
        [\s{{}}<>\[\],*]++ | (?!asm\b|bitcast\b|call\b)\w++ | {_PARENS}
      | %{NAME}(?!\s*+\() | %{NAME}(?=\s*+{_PARENS}\s*+(?:[@*]|%{NAME}\s*+\(|asm\b|bitcast\b))
    )*+(?:
        @(?P<name>{NAME})
      | bitcast\s*+(?=\([^@=]*+@(?P<cast>{NAME})){_PARENS}
      | asm\b(?:\s++\w++){{0,4}}+\s*+(?P<template>"[^"]*+")\s*+,\s*+"[^"]*+"
      | %{NAME}
    )\s*+\(""".replace(" ", "").replace("\n", ""),
)
_LIST_PUNCTUATION = re.compile(r"\(\d+\)|[][(){}<>,=]")
_ATTRIBUTES = re.compile(
    rf"""(?:\s*+(?:\#?\d++|"[^"]*+"(?:\s*=\s*"[^"]*+")?|(?!{_BARE}|{_ENTITY})[a-z]\w*+)
        (?![-\w$.:])(?:\s*+{_PARENS})?)*+""",
    re.ASCII | re.VERBOSE,
)
_GROUP = word("attributes", r"\s*+(#\d++)\s*+=\s*+\{([^{}]*+)\}")
_GROUP_USE = re.compile(r"#\d+")
_NODE = re.compile(r"!([-\w$.]++)\s*+=", re.ASCII)
_OPENING = re.compile(r"[({]")
_SYMBOL = re.compile(f"@{NAME}")
_LAST_LOCAL = re.compile(rf"\S\s*+%({NAME})\s*+\Z")
_ALIASING = re.compile(r",\s*+!(?:noalias|alias\.scope|tbaa)\s++!(?:\d++|\{[^{}]*+\})")
_BODY = re.compile(rf"(?:[^{{(]++|{_PARENS})*+\{{")
_BODY_END = re.compile(rf"\}}\s*+(?:\Z|{_ENTITY}|[@!$^]{NAME}\s*+=|%{NAME}\s*+=\s*+type\b)")
_STATEMENT = re.compile(
    rf"""(?:[^-\w$.%@!"\#(]++|[@!]{NAME}?+|%{NAME}(?!\s*+=)|\#\d++|{_PARENS}|\(
          |(?!{_BARE}|uselistorder\b){NAME}(?!:))*+
        (?P<all>(?:%(?P<result>{NAME})\s*+=\s*+|(?={_BARE}))
                (?:(?:must|no)?tail\s++)?(?P<opcode>\w++)
          |{NAME}:|\#\w++|(?s:.)|\Z)""",
    re.ASCII | re.VERBOSE,
)


class Instruction(NamedTuple):
    start: int
    end: int  # after its metadata
    result: str | None
    opcode: str
    at: int  # the offset of the opcode


class Call(NamedTuple):
    at: int  # the offset of `call`
    callee: str | None  # None for asm and for an indirect call
    asm: str | None  # `asm sideeffect "...", "..."`, as it is written
    arguments: int  # the offset after the `(`
    function: Function


class Function:
    """A declaration or a definition. `end` is where the next one starts."""

    def __init__(self, module: Outline, header: re.Match[str]) -> None:
        self.module = module
        self.start, self.end = header.start(), len(module.text)
        self.name = module.name_at(*header.span(3))
        self.is_definition = header[1] == "fine"
        self.prefix = header[2]
        self.calls: list[Call] = []
        self._parameters = header.end()

    @property
    def is_local(self) -> bool:
        return bool(_LOCAL_LINKAGE.match(self.prefix))

    @cached_property
    def is_kernel(self) -> bool:
        is_annotated = self.annotations.get("kernel", "i32 0").split() != ["i32", "0"]
        return is_annotated or bool(_KERNEL.search(self.prefix))

    @property
    def annotations(self) -> dict[str, str]:
        return self.module.annotations.get(self.name, {})

    @cached_property
    def _parameter_list(self) -> tuple[list[Range], int]:
        return self.module.items(self._parameters)

    @property
    def parameters(self) -> list[Range]:
        return self._parameter_list[0]

    @cached_property
    def parameter_names(self) -> list[str]:
        """An unnamed parameter takes the next number."""
        names, number = [], 0
        for start, end in self.parameters:
            name = self.module.last_local(start, end) or str(number)
            number = int(name) + 1 if name.isdecimal() and len(name) < 10 else number
            names.append(name)
        return names

    @property
    def header_end(self) -> int:
        """The offset after the parameters."""
        return self._parameter_list[1]

    @cached_property
    def attributes(self) -> str:
        return self.module.attributes_at(self.header_end)

    @cached_property
    def body(self) -> Range:
        """From after the opening brace up to the closing one; empty if there is no body."""
        code = self.module.code
        opening = self.is_definition and _BODY.match(code, self.header_end, self.end)
        closing = opening and _BODY_END.search(code, opening.end(), self.end)
        return (opening.end(), closing.start()) if opening and closing else (self.end, self.end)

    @cached_property
    def instructions(self) -> list[Instruction]:
        code, found = self.module.code, []
        matches = list(_STATEMENT.finditer(code, *self.body))
        for match, following in pairwise(matches):
            if opcode := match["opcode"]:
                start = match.start("all")
                end = start + len(code[start : following.start("all")].rstrip())
                result = match["result"] and self.module.name_at(*match.span("result"))
                found.append(Instruction(start, end, result, opcode, match.start("opcode")))
        return found

    @cached_property
    def allocas(self) -> dict[str, Instruction]:
        if self.module.code.find("alloca", self.start, self.end) < 0:
            return {}
        return {i.result: i for i in self.instructions if i.opcode == "alloca" and i.result}

    def drop_alias_metadata(self, offset: int) -> bool:
        """Drops what says that an instruction leaves some memory alone. True if it had any."""
        module = self.module
        instruction = module.has_alias_metadata and self.instruction_at(offset)
        found = (
            list(_ALIASING.finditer(module.code, offset, instruction.end)) if instruction else []
        )
        for match in found:
            module.replace(*match.span(), "")
        return bool(found)

    def instruction_at(self, offset: int) -> Instruction | None:
        index = bisect_right(self.instructions, offset, key=lambda instruction: instruction.start)
        found = self.instructions[index - 1] if index else None
        return found if found and offset < found.end else None


class Outline:
    """One module, and the edits that the passes have asked for."""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = text
        self.code = _mask(text)
        self.lexer = Lexer(text, name)
        self.functions = [Function(self, header) for header in _HEADER.finditer(self.code)]
        self.by_name = {function.name: function for function in self.functions}
        self.edits: list[Edit] = []
        self.additions: list[str] = []  # lines for the end of the module
        for function, following in pairwise(self.functions):
            function.end = following.start
        self.definitions = [function for function in self.functions if function.is_definition]
        for function in self.definitions:
            self._find_calls(function)

    def _find_calls(self, function: Function) -> None:
        for match in _CALL.finditer(self.code, function.start, function.end):
            callee = asm = None
            if match.lastgroup == "template":
                start = self.code.rindex("asm", 0, match.start("template"))
                asm = self.spelling(start, match.end() - 1)
            elif match.lastgroup:
                callee = self.name_at(*match.span(match.lastgroup))
            function.calls.append(Call(match.start(), callee, asm, match.end(), function))

    def name_at(self, start: int, end: int) -> str:
        name = self.text[start:end]
        return unquote(name) if "\\" in name else name.strip('"')

    def spelling(self, start: int, end: int) -> str:
        """A range of the text, without its comments and the space around it."""
        code = self.code[start:end]
        if "?" in code:
            text = self.text[start:end]
            code = _MASKED.sub(lambda match: text[match.start() : match.end()], code)
        return code.strip()

    def last_local(self, start: int, end: int) -> str | None:
        """The name that ends a parameter or an argument."""
        match = _LAST_LOCAL.search(self.code, start, end)
        return self.name_at(*match.span(1)) if match else None

    def function_at(self, offset: int) -> Function | None:
        index = bisect_right(self.functions, offset, key=lambda function: function.start)
        return self.functions[index - 1] if index else None

    def find(self, pattern: re.Pattern[str]) -> Iterator[tuple[Function, re.Match[str]]]:
        """The matches in definitions."""
        for function in self.definitions:
            for match in pattern.finditer(self.code, function.start, function.end):
                yield function, match

    def items(self, start: int, end: int | None = None) -> tuple[list[Range], int]:
        """The items of a list, and the offset after the bracket that closes it."""
        end = len(self.code) if end is None else end
        items, depth = [], 0
        for match in _LIST_PUNCTUATION.finditer(self.code, start, end):
            mark = match[0]
            if mark == ",":
                if not depth:
                    items.append((start, match.start()))
                    start = match.end()
            elif mark in "([{<":
                depth += 1
            elif mark in ")]}>" and depth:
                depth -= 1
            elif len(mark) == 1 and self.code[match.start() - 1 : match.end() + 1] != '"="':
                # A `=` begins the next statement, so an open bracket costs no scan to the end.
                end = match.start()
                break
        if items or self.code[start:end].strip():
            items.append((start, end))
        return items, end + 1

    def attributes_at(self, start: int) -> str:
        """The attributes that follow a list of arguments or parameters, with groups spelt out."""
        match = _ATTRIBUTES.match(self.code, start)
        attributes = match[0] if match else ""
        if "#" in attributes:
            for group in _GROUP_USE.findall(attributes):
                attributes += " " + self.code[slice(*self.groups.get(group, (0, 0)))]
        return attributes

    @cached_property
    def has_alias_metadata(self) -> bool:
        return any(name in self.code for name in ("!noalias", "!alias.scope", "!tbaa"))

    @cached_property
    def keeps_symbols(self) -> bool:
        """Whether it has a list of symbols that stay although nothing uses them."""
        return "llvm.used" in self.code or "llvm.compiler.used" in self.code

    @cached_property
    def groups(self) -> dict[str, Range]:
        """What stands between the braces of each attribute group, by `#N`."""
        return {match[1]: match.span(2) for match in _GROUP.finditer(self.code)}

    @cached_property
    def nodes(self) -> dict[str, list[Range]]:
        """The definitions of each metadata node, by its number or name. A name may have several."""
        nodes: dict[str, list[Range]] = {}
        matches = list(_NODE.finditer(self.code))
        ends = [match.start() for match in matches[1:]] + [len(self.code)]
        for match, end in zip(matches, ends, strict=False):
            nodes.setdefault(match[1], []).append((match.end(), end))
        return nodes

    def node_items(self, name: str) -> list[str]:
        """The operands of a tuple or the fields of a specialised node, as they are written."""
        items = []
        for start, end in self.nodes.get(name, ()):
            items += self.node_items_at(start, end)
        return items

    def node_items_at(self, start: int, end: int) -> list[str]:
        opening = _OPENING.search(self.code, start, end)
        ranges = self.items(opening.end(), end)[0] if opening else []
        return [self.spelling(*item) for item in ranges]

    def tuples(self, name: str) -> list[list[str]]:
        """The operands of each node in the named metadata `name`."""
        if f"!{name}" not in self.code:
            return []
        return [self.node_items(item[1:]) for item in self.node_items(name)]

    @cached_property
    def annotations(self) -> dict[str, dict[str, str]]:
        """The keys and values that `!nvvm.annotations` gives each symbol."""
        annotations: dict[str, dict[str, str]] = {}
        for items in self.tuples("nvvm.annotations"):
            if items and (symbol := _SYMBOL.search(items[0])):
                pairs = zip(map(unquote, items[1::2]), items[2::2], strict=False)
                annotations.setdefault(unquote(symbol[0]), {}).update(pairs)
        return annotations

    def fresh_number(self) -> int:
        """A number that no metadata node and no attribute group has."""
        return next(self._fresh_numbers)

    @cached_property
    def _fresh_numbers(self) -> Iterator[int]:
        taken = (*self.nodes, *(group[1:] for group in self.groups))
        return count(1 + max((int(n) for n in taken if n.isdigit() and len(n) < 11), default=0))

    def replace(self, start: int, end: int, replacement: str) -> None:
        """Asks for an edit that leaves the following lines where they are."""
        lost = self.text.count("\n", start, end) - replacement.count("\n")
        self.edits.append((start, end, replacement + "\n" * lost))

    def insert(self, offset: int, text: str) -> None:
        self.edits.append((offset, offset, text))

    def edited(self) -> str:
        for edit, following in pairwise(sorted(edit[:2] for edit in self.edits)):
            if edit[1] > following[0]:  # only where two statements have run into one
                location = self.lexer.locate(edit[0])
                raise InputError("invalid IR: this statement is malformed", location=location)
        text = apply_edits(self.text, self.edits) if self.edits else self.text
        return "\n".join((text, *self.additions, "")) if self.additions else text


def _mask(text: str) -> str:
    """The text with comments blanked, and strings filled with `?` unless they are plain names.

    Offsets stay the same, and no pattern can then match inside a comment or a string. An address
    space, which many patterns read, gets its usual spelling.
    """
    pieces: list[str] = []
    done = 0
    for match in _OPAQUE.finditer(text):
        start, end = match.span(1)
        size = end - start
        if size > 1 and text[start] == '"':
            pieces += (text[done:start], '"', "?" * (size - 2), '"')
        else:
            pieces += (text[done:start], " " * size)
        done = end
    return _SPACED_ADDRESS_SPACE.sub(
        lambda m: f"addrspace({m[1]})".rjust(len(m[0])), "".join(pieces)
    )
