"""Calls and function headers of LLVM 7 to 22, parsed into spans that the upgrader can edit.

Only the outline is read: types, constants and attributes stay text. Nothing here recurses, so
nesting has no limit.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from nvsync.errors import InputError
from nvsync.upgrader.lexer import Lexer, Span
from nvsync.upgrader.quoting import unquote


def keyword(*words: str) -> re.Pattern[str]:
    """A pattern for `Lexer.find` that matches these words, but not in a name or as a label."""
    choices = "|".join(rf"{word}(?<![-\w$.%@!#]{word})" for word in words)
    return re.compile(rf"(?:{choices})(?![-\w$.:])", re.ASCII)


def _words(words: str) -> frozenset[str]:
    return frozenset(words.split())


CALLS = _words("call invoke callbr")
HEADERS = _words("declare define")
TAILS = _words("tail musttail notail")
_TYPES = _words(
    "void half bfloat float double fp128 x86_fp80 ppc_fp128 x86_mmx x86_amx ptr label metadata"
    " token target { < ["
)
OPCODES = CALLS | _words(
    "ret br switch indirectbr resume unreachable cleanupret catchret catchswitch catchpad"
    " cleanuppad landingpad fneg add fadd sub fsub mul fmul udiv sdiv fdiv urem srem frem shl lshr"
    " ashr and or xor extractelement insertelement shufflevector extractvalue insertvalue alloca"
    " load store fence cmpxchg atomicrmw getelementptr trunc zext sext fptrunc fpext fptoui fptosi"
    " uitofp sitofp ptrtoint ptrtoaddr inttoptr bitcast addrspacecast icmp fcmp phi select freeze"
    " va_arg"
)
# The words that begin a statement, and so end the attributes of the one before.
STATEMENTS = (OPCODES | HEADERS | TAILS) | _words(
    "uselistorder uselistorder_bb attributes target source_filename module deplibs"
)
_CONSTANTS = STATEMENTS | _words(
    "true false null none undef poison zeroinitializer c splat blockaddress dso_local_equivalent"
    " no_cfi ptrauth asm"
)
_TAKES_OPERAND = _words("align cc section partition gc")
_TAKES_CONSTANT = _words("prefix prologue personality")
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_ENDS_VALUE = _words(", ) ] } >")


class ArgumentSpans(NamedTuple):
    """An argument of a call, or a parameter, whose value is its name and may be empty."""

    type: Span
    attributes: tuple[Span, ...]
    value: Span


class Attachment(NamedTuple):
    """`, !dbg !7`, from its comma on. The name has no `!`."""

    name: str
    value: Span
    start: int
    end: int


class AsmSpans(NamedTuple):
    flags: tuple[Span, ...]  # sideeffect, alignstack, inteldialect, unwind
    template: Span  # a string token, as are the constraints: read them with `unquote`
    constraints: Span


class CallSpans(NamedTuple):
    start: int
    end: int
    result: Span | None
    tail: Span | None
    opcode: Span
    prefix: tuple[Span, ...]  # fast-math flags, calling convention, return attributes
    type: Span  # of the result
    signature: Span | None  # the `(i32)` of `call void (i32) @f`
    callee: Span  # for inline asm, from `asm` to the constraints
    name: str | None  # of a callee that is a global, unquoted
    asm: AsmSpans | None
    arguments: tuple[ArgumentSpans, ...]
    parentheses: Span
    attributes: tuple[Span, ...]  # `#3`, `convergent`, `memory(none)`, `"key"="value"`
    bundles: Span | None
    metadata: tuple[Attachment, ...]


class FunctionSpans(NamedTuple):
    start: int
    end: int  # of the header: the `{` of a definition is the next token
    opcode: Span  # declare or define
    prefix: tuple[Span, ...]  # linkage, calling convention, return attributes
    type: Span
    symbol: Span
    name: str
    parameters: tuple[ArgumentSpans, ...]  # without a final `...`
    parentheses: Span
    attributes: tuple[Span, ...]  # all that follows the parameters, but metadata
    metadata: tuple[Attachment, ...]


class SpanReader:
    """Reads phrases from an offset on. Malformed text raises `InputError`."""

    def __init__(self, lexer: Lexer, offset: int) -> None:
        self.lexer = lexer
        self.end = offset  # of the last token taken
        self.next = lexer.token(offset)

    def take(self) -> Span:
        token = self.next
        self.end = token.end
        self.next = self.lexer.token(token.end)
        return token

    def error(self, expected: str) -> InputError:
        found = ascii(self.next.text[:40]) if self.next.text else "the end of the file"
        location = self.lexer.locate(self.next.start)
        return InputError(f"expected {expected}, found {found}", location=location)

    def expect(self, text: str) -> Span:
        if self.next.text != text:
            raise self.error(f"'{text}'")
        return self.take()

    def expect_kind(self, kind: str, description: str) -> Span:
        if self.next.kind != kind:
            raise self.error(description)
        return self.take()

    def since(self, start: int) -> Span:
        return self.lexer.span(start, max(start, self.end))

    def term(self) -> Span:
        """One token, or a bracket with all that it encloses."""
        if self.next.text not in _CLOSERS:
            return self.take()
        start, closers = self.next.start, [_CLOSERS[self.take().text]]
        while closers:
            text = self.next.text
            if text in _CLOSERS:
                closers.append(_CLOSERS[text])
            elif text == closers[-1]:
                closers.pop()
            elif not text or text in CALLS or text in HEADERS or text in ")]}>":
                raise self.error(f"'{closers[-1]}'")
            self.take()
        return self.since(start)

    def at_type(self) -> bool:
        kind, text = self.next[:2]
        return text in _TYPES or kind == "local" or (text[:1] == "i" and text[1:].isdigit())

    def type(self) -> Span:
        """A type, up to the parameters if it is a function's."""
        if not self.at_type():
            raise self.error("a type")
        first = self.term()
        if first.text == "target":
            self.term()
        while True:
            self._pointer_suffix()
            end = self.end
            if self.next.text != "(":
                break
            self.term()
            if not self._pointer_suffix():
                self.end, self.next = end, self.lexer.token(end)
                break
        return first if end == first.end else self.since(first.start)

    def signature(self) -> Span | None:
        return self.term() if self.next.text == "(" else None

    def _pointer_suffix(self) -> bool:
        end = self.end
        while self.next.text in ("*", "addrspace"):
            if self.take().text == "addrspace":
                self.term()
        return self.end > end

    def attributes(self, stop: frozenset[str] = STATEMENTS) -> tuple[Span, ...]:
        """Attributes and keywords, up to a type, a word in `stop` or anything else."""
        found = []
        while self.next.kind in ("word", "group", "string"):
            if self.next.text in stop or self.at_type():
                break
            first = self.take()
            if first.text in _TAKES_CONSTANT:
                self.type()
                self._operand()
            elif self.next.text == "(" or first.text in _TAKES_OPERAND:
                self.term()
            elif self.next.text == "=":
                self.take()
                self.take()
            found.append(first if self.end == first.end else self.since(first.start))
        return tuple(found)

    def _operand(self) -> Span:
        """A name or a constant, where no comma marks its end."""
        first = self.term()
        if first.kind == "word" and first.text in STATEMENTS:
            while self.next.kind == "word":
                self.take()
            self.term()
        return first if self.end == first.end else self.since(first.start)

    def value(self) -> Span:
        """All up to the next comma or closing bracket, which may be nothing."""
        first = self.next
        while (text := self.next.text) not in _ENDS_VALUE:
            if not text or text in CALLS or text in HEADERS:
                raise self.error("',' or ')'")
            self.term()
        return first if self.end == first.end else self.since(first.start)

    def arguments(self) -> tuple[tuple[ArgumentSpans, ...], Span]:
        """A list in parentheses, and its span."""
        start, found = self.expect("(").start, []
        while self.next.text != ")":
            if self.next.text == "...":
                self.take()
                break
            found.append(ArgumentSpans(self.type(), self.attributes(_CONSTANTS), self.value()))
            if self.next.text == ",":
                self.take()
            elif self.next.text != ")":
                raise self.error("',' or ')'")
        self.expect(")")
        return tuple(found), self.since(start)

    def attachment(self, start: int) -> Attachment:
        name = self.expect_kind("metadata", "metadata, such as !dbg").text[1:]
        first = self.take() if self.next.text == "!" else self.expect_kind("metadata", "a node")
        if not first.text[1:].isdigit():
            self.term()
        return Attachment(name, self.since(first.start), start, self.end)

    def attachments(self) -> tuple[Attachment, ...]:
        """The metadata that ends an instruction."""
        found = []
        while self.next.text == ",":
            found.append(self.attachment(self.take().start))
        return tuple(found)

    def callee(self) -> tuple[Span, AsmSpans | None]:
        if self.next.text != "asm":
            if self.next.kind not in ("global", "local", "word"):
                raise self.error("a function")
            return self._operand(), None
        start, flags = self.take().start, []
        while self.next.kind == "word":
            flags.append(self.take())
        template = self.expect_kind("string", "the asm's text")
        self.expect(",")
        constraints = self.expect_kind("string", "the asm's constraints")
        return self.since(start), AsmSpans(tuple(flags), template, constraints)


def parse_call(lexer: Lexer, offset: int) -> CallSpans:
    """The call whose `call` keyword is at `offset`. An `invoke` is read up to its `to`."""
    cursor = SpanReader(lexer, offset)
    opcode = cursor.take()
    result, tail = result_and_tail(lexer, offset)
    prefix = cursor.attributes()
    result_type, signature = cursor.type(), cursor.signature()
    callee, asm = cursor.callee()
    name = unquote(callee.text) if callee.kind == "global" else None
    arguments, parentheses = cursor.arguments()
    attributes = cursor.attributes(STATEMENTS if opcode.text == "call" else frozenset(["to"]))
    bundles = cursor.term() if cursor.next.text == "[" else None
    metadata = cursor.attachments()
    return CallSpans(
        (result or tail or opcode).start,
        cursor.end,
        result,
        tail,
        opcode,
        prefix,
        result_type,
        signature,
        callee,
        name,
        asm,
        arguments,
        parentheses,
        attributes,
        bundles,
        metadata,
    )


def result_and_tail(lexer: Lexer, offset: int) -> tuple[Span | None, Span | None]:
    """The `%name` and the tail marker of the instruction whose opcode is at `offset`."""
    before = lexer.tokens_before(offset)
    token, tail = next(before, None), None
    if token and token.text in TAILS:
        tail, token = token, next(before, None)
    result = next(before, None) if token and token.text == "=" else None
    return (result if result and result.kind == "local" else None), tail


def parse_function(lexer: Lexer, offset: int) -> FunctionSpans:
    """The header whose `declare` or `define` is at `offset`."""
    cursor = SpanReader(lexer, offset)
    opcode, metadata = cursor.take(), []
    while cursor.next.kind == "metadata":
        metadata.append(cursor.attachment(cursor.next.start))
    prefix, result_type = cursor.attributes(), cursor.type()
    symbol = cursor.expect_kind("global", "the function's name")
    parameters, parentheses = cursor.arguments()
    attributes = cursor.attributes()
    while opcode.text == "define" and cursor.next.kind == "metadata":
        metadata.append(cursor.attachment(cursor.next.start))
        attributes += cursor.attributes()
    return FunctionSpans(
        opcode.start,
        cursor.end,
        opcode,
        prefix,
        result_type,
        symbol,
        unquote(symbol.text),
        parameters,
        parentheses,
        attributes,
        tuple(metadata),
    )


def owner(lexer: Lexer, offset: int) -> CallSpans | FunctionSpans | None:
    """The call or header whose callee or name is at `offset`; None for any other use."""
    for token in lexer.tokens_before(offset):
        if token.text in CALLS:
            call = parse_call(lexer, token.start)
            return call if call.callee.start == offset else None
        if token.text in HEADERS:
            function = parse_function(lexer, token.start)
            return function if function.symbol.start == offset else None
        if token.kind in ("global", "label") or token.text in STATEMENTS or token.text == "asm":
            break
    return None
