"""What an operand can be. Values are compared by identity, and a module has each constant once."""

from __future__ import annotations

import re
from functools import cached_property
from typing import TYPE_CHECKING

from nvsync.errors import Location
from nvsync.ir.tokens import NAME
from nvsync.ir.types import Type, pointer
from nvsync.upgrader.quoting import unquote

if TYPE_CHECKING:
    from nvsync.ir.functions import IrFunction
    from nvsync.ir.module import IrModule
    from nvsync.ir.phrases import Phrases

_LINKAGES = frozenset(
    {"private", "internal", "available_externally", "linkonce", "linkonce_odr", "weak"}
    | {"weak_odr", "common", "appending", "extern_weak"}
)
_KINDS = frozenset(["global", "constant", "alias", "ifunc"])
_MENTION = re.compile(rf'@{NAME}|"[^"]*+"')
_WORDS = {"true": 1, "false": 0, "null": 0, "zeroinitializer": 0}


class Value:
    spelling: str  # as an operand, without its type: `%x`, `@"a b"`, `7`

    @property
    def type(self) -> Type:
        raise NotImplementedError

    @property
    def name(self) -> str:
        """Without sigil and quotes. An unnamed value has its number."""
        return unquote(self.spelling)

    @property
    def integer(self) -> int | None:
        """Of an integer constant, signed, but `true` is 1. Null and all zeros are 0."""
        return None

    def __repr__(self) -> str:
        return f"<{self.__class__.__name__} {self.spelling}>"


class Constant(Value):
    """A literal, whose `opcode` is empty; an "aggregate" or a "splat"; or an expression.

    An expression's `opcode`, `operands` and `element_type` are as an instruction's.
    """

    def __init__(
        self,
        kind: Type,
        spelling: str,
        opcode: str = "",
        operands: tuple[Value, ...] = (),
        element_type: Type | None = None,
    ) -> None:
        self._type = kind
        self.spelling = spelling
        self.opcode = opcode
        self.operands = operands
        self.element_type = element_type

    @property
    def type(self) -> Type:
        return self._type

    @cached_property
    def integer(self) -> int | None:
        is_number = self._type.kind == "int" and self.spelling[-1].isdigit()
        return int(self.spelling[-4000:]) if is_number else _WORDS.get(self.spelling)

    @property
    def is_undefined(self) -> bool:
        return self.spelling in ("undef", "poison")


class IrParameter(Value):
    def __init__(
        self, function: IrFunction, index: int, kind: Type, attributes: list[str], spelling: str
    ) -> None:
        self.function = function
        self.index = index
        self._type = kind
        self.attributes = attributes  # `noalias`, `align 4`, `byval(%Pair)`
        self.spelling = spelling  # empty in a declaration

    @property
    def type(self) -> Type:
        return self._type

    @property
    def is_byval(self) -> bool:
        return any(attribute.startswith("byval(") for attribute in self.attributes)


class IrSymbol(Value):
    """A function, a variable or an alias."""

    def __init__(self, module: IrModule, spelling: str, text: str, line: int) -> None:
        self.module = module
        self.spelling = spelling
        self.text = text
        self.printed_line = line

    def __str__(self) -> str:
        return self.text

    @property
    def keywords(self) -> list[str]:
        """What stands before the type: `internal`, `addrspace(3)`, `ptx_kernel`, `constant`."""
        raise NotImplementedError

    @property
    def is_definition(self) -> bool:
        raise NotImplementedError

    @property
    def linkage(self) -> str:
        return linkage_in(self.keywords)

    @property
    def is_local(self) -> bool:
        return self.linkage in ("internal", "private")

    @property
    def mentions(self) -> list[IrSymbol]:
        """The symbols that its text names, itself among them. No instruction is parsed for it."""
        return mentioned(self.module, self.text)

    @property
    def ir_location(self) -> Location:
        return self.module.origin.of_symbol(self)

    @property
    def location(self) -> Location:
        return self.ir_location


def linkage_in(keywords: list[str]) -> str:
    return keywords[0] if keywords and keywords[0] in _LINKAGES else "external"


def mentioned(module: IrModule, text: str) -> list[IrSymbol]:
    found = map(module.symbols.get, dict.fromkeys(_MENTION.findall(text)))
    return [symbol for symbol in found if symbol]


class IrVariable(IrSymbol):
    """A global variable or an alias. As an operand it is a pointer to a `value_type`."""

    def _phrases(self) -> tuple[Phrases, list[str]]:
        phrases = self.module.phrases(self.text)
        phrases.at = 2
        keywords = phrases.attributes()
        return phrases, keywords

    @cached_property
    def keywords(self) -> list[str]:
        # A table's initial value can be long, and few passes need it.
        rest = self.text[len(self.spelling) + len(" = ") :]
        words = rest[:200].split()
        return words[: next(i for i, word in enumerate(words) if word in _KINDS) + 1]

    @property
    def is_definition(self) -> bool:
        return self.keywords[0] not in ("external", "extern_weak")

    @property
    def is_alias(self) -> bool:
        return self.keywords[-1] in ("alias", "ifunc")

    @cached_property
    def type(self) -> Type:
        if self.is_alias and self.initialiser:
            return self.initialiser.type
        spaces = (word[10:-1] for word in self.keywords if word.startswith("addrspace("))
        return pointer(int(next(spaces, 0)))

    @cached_property
    def value_type(self) -> Type:
        return self._phrases()[0].type()

    @cached_property
    def initialiser(self) -> Value | None:
        """For an alias, what it stands for."""
        phrases = self._phrases()[0]
        kind = phrases.type()
        if self.is_alias:
            if phrases.next == "(":  # the parameters of a function's type
                phrases.skip()
            phrases.take()
            return phrases.typed_value() if phrases.at_type() else phrases.value(pointer())
        return phrases.value(kind) if self.is_definition else None
