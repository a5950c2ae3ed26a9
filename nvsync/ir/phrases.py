"""Reads types, attributes and values from the tokens of one printed line."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

from nvsync.errors import InputError, Location
from nvsync.ir import types
from nvsync.ir.tokens import END, tokenise
from nvsync.ir.types import METADATA, SCALARS, Type
from nvsync.ir.values import Constant, Value

if TYPE_CHECKING:
    from nvsync.ir.module import IrModule

MAX_DEPTH = 100  # of a type or a constant

_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_STARTS_TYPE = frozenset([*SCALARS, "ptr", "target", "{", "<", "["])
_EXPRESSIONS = frozenset(
    {"getelementptr", "bitcast", "addrspacecast", "ptrtoint", "ptrtoaddr", "inttoptr", "trunc"}
    | {"add", "sub", "xor", "extractelement", "insertelement", "shufflevector", "splat"}
)
_WRAPPERS = frozenset(["blockaddress", "dso_local_equivalent", "no_cfi", "ptrauth"])
_ENDS_ATTRIBUTES = frozenset(
    {END, ",", ")", "to", "asm", "true", "false", "null", "none", "undef", "poison"}
    | {"zeroinitializer", "prefix", "prologue", "personality", "..."}
    | _STARTS_TYPE
    | _EXPRESSIONS
    | _WRAPPERS
)
_TAKES_WORD = frozenset(["align", "cc", "section", "partition", "gc"])


class Phrases:
    """A cursor on one line. `local_values` are those of its function, by spelling."""

    def __init__(self, module: IrModule, line: str, local_values: Mapping[str, Value]) -> None:
        self.module = module
        self.tokens = tokenise(line)
        self.at = 0
        self._local_values = local_values
        self._depth = 0

    @property
    def next(self) -> str:
        return self.tokens[self.at]

    def take(self) -> str:
        self.at += 1
        return self.tokens[self.at - 1]

    def accept(self, token: str) -> bool:
        if self.tokens[self.at] != token:
            return False
        self.at += 1
        return True

    def since(self, start: int) -> str:
        """The tokens from `start` on, spaced as LLVM spaces an attribute."""
        pieces: list[str] = []
        for token in self.tokens[start : self.at]:
            if pieces and token not in "(),:]>" and pieces[-1] not in "([<":
                pieces.append(" ")
            pieces.append(token)
        return "".join(pieces)

    def skip(self) -> None:
        """One token, or a bracket with all that it encloses."""
        depth = 0
        while True:
            token = self.take()
            depth += (token in _CLOSERS) - (token in ")]}>")
            if not depth:
                return

    def at_type(self) -> bool:
        token = self.tokens[self.at]
        return token in _STARTS_TYPE or token[0] in "%{" or _is_integer_type(token)

    def attributes(self) -> list[str]:
        """Keywords and attributes up to a type or a value, with each group spelt out."""
        found: list[str] = []
        while (token := self.tokens[self.at]) not in _ENDS_ATTRIBUTES:
            if token[0] in "%@!{-0123456789" or token[:2] == 'c"' or _is_integer_type(token):
                break
            start = self.at
            self.at += 1
            if token[0] == "#":
                found += self.module.group(token)
            elif self.tokens[self.at] == "(":
                self.skip()
                found.append(self.since(start))
            elif token in _TAKES_WORD:
                found.append(f"{token} {self.take()}")
            elif self.accept("="):  # how a group spells alignstack(4)
                found.append(f"{token}({self.take()})")
            else:
                found.append(token)
        return found

    def type(self) -> Type:
        token = self.take()
        if scalar := SCALARS.get(token):
            return scalar
        if token == "ptr":
            if not self.accept("addrspace"):
                return types.pointer()
            self.at += 3
            return types.pointer(int(self.tokens[self.at - 2]))
        if token[0] == "i":
            return _scalar(token)
        if token[:2] == "{ ":
            return _struct_of_scalars(token)
        self._descend()
        found = self._named_type(token) if token[0] == "%" else self._composite_type(token)
        self._depth -= 1
        return found

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise InputError(
                f"a type or a constant is nested more than {MAX_DEPTH} deep",
                location=Location(self.module.name),
                cure="flatten it",
            )

    def _named_type(self, spelling: str) -> Type:
        known = self.module.named_types
        body = known[spelling]
        if isinstance(body, Type):
            return body
        phrases = Phrases(self.module, "{}" if body == "opaque" else body, {})
        phrases._depth = self._depth
        found = known[spelling] = replace(phrases.type(), text=spelling)
        return found

    def _composite_type(self, opening: str) -> Type:
        if opening == "target":
            self.skip()
            return Type(opening, "other")
        is_packed = opening == "<" and self.accept("{")
        if is_packed or opening == "{":
            fields = []
            while not self.accept("}"):
                fields.append(self.type())
                self.accept(",")
            self.at += is_packed
            return types.struct(fields, is_packed=is_packed)
        self.at += 2 * (self.next == "vscale")
        count = int(self.take())
        self.at += 1
        element = self.type()
        self.at += 1
        return types.vector(count, element) if opening == "<" else types.array(count, element)

    def typed_value(self) -> Value:
        return self.value(self.type())

    def value(self, kind: Type) -> Value:
        start = self.at
        token = self.take()
        if kind is METADATA:
            self.at = start
            while self.next not in (",", ")"):
                self.skip()
            return Constant(kind, self.since(start))
        if token[0] == "%":
            return self._local_values[token]
        if token[0] == "@":
            return self.module.symbols[token]
        if token in _CLOSERS or token in _EXPRESSIONS:
            self._descend()
            constant = self._aggregate(kind) if token in _CLOSERS else self._expression(kind)
            self._depth -= 1
            return self.module.constants.setdefault((kind.text, constant.spelling), constant)
        if token in _WRAPPERS:
            self.skip()
            token = self.since(start)
        constants, key = self.module.constants, (kind.text, token)
        return constants.get(key) or constants.setdefault(key, Constant(kind, token))

    def _aggregate(self, kind: Type) -> Constant:
        start, elements = self.at - 1, []
        self.at += kind.is_packed
        while self.next not in "]}>":
            elements.append(self.typed_value())
            self.accept(",")
        self.at += 1 + kind.is_packed
        return Constant(kind, self.since(start), "aggregate", tuple(elements))

    def _expression(self, kind: Type) -> Constant:
        start, opcode = self.at - 1, self.tokens[self.at - 1]
        while (flag := self.take()) != "(":
            if flag == "inrange":
                self.skip()
        element_type = self.type() if opcode == "getelementptr" else None
        operands = [] if element_type else [self.typed_value()]
        while self.accept(","):
            operands.append(self.typed_value())
        if self.accept("to"):
            kind = self.type()
        self.at += 1
        return Constant(kind, self.since(start), opcode, tuple(operands), element_type)


def _scalar(token: str) -> Type:
    return SCALARS.get(token) or Type(token, "int", int(token[1:]))


@lru_cache(maxsize=256)
def _struct_of_scalars(token: str) -> Type:
    return types.struct([_scalar(field) for field in token[2:-2].split(", ")])


def _is_integer_type(token: str) -> bool:
    return token[0] == "i" and token[1:].isdigit()


def typed(value: Value, attributes: Sequence[str] = ()) -> str:
    """A value as an argument: `ptr align 4 %p`."""
    return " ".join((value.type.text, *attributes, value.spelling))
