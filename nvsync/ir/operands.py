"""The grammar of each instruction, from its opcode up to its metadata."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nvsync.ir import types
from nvsync.ir.phrases import Phrases
from nvsync.ir.tokens import END
from nvsync.ir.types import I1, LABEL, VOID, Type
from nvsync.ir.values import Value
from nvsync.upgrader.quoting import quote, unquote

CALLS = frozenset(["call", "invoke", "callbr"])
CASTS = frozenset(
    {"trunc", "zext", "sext", "fptrunc", "fpext", "fptoui", "fptosi", "uitofp", "sitofp"}
    | {"ptrtoint", "ptrtoaddr", "inttoptr", "bitcast", "addrspacecast"}
)
ARITHMETIC = frozenset(
    {"add", "sub", "mul", "udiv", "sdiv", "urem", "srem", "shl", "lshr", "ashr", "and", "or"}
    | {"xor", "fadd", "fsub", "fmul", "fdiv", "frem"}
)
_ORDERINGS = frozenset(["unordered", "monotonic", "acquire", "release", "acq_rel", "seq_cst"])


class InlineAsm(NamedTuple):
    flags: tuple[str, ...]  # sideeffect, alignstack, inteldialect, unwind
    template: str
    constraints: str

    def __str__(self) -> str:
        return " ".join(("asm", *self.flags, f"{quote(self.template)}, {quote(self.constraints)}"))


class InstructionParts:
    """All that an instruction's text says. `IrInstruction` explains the fields."""

    type: Type = VOID
    flags: Sequence[str] = ()
    operands: Sequence[Value] = ()
    operand_types: Sequence[Type] = ()  # as the line spells them, so no other line is parsed
    labels: Sequence[Value] = ()
    element_type: Type | None = None
    indices: Sequence[int] = ()
    scope = ""
    orderings: Sequence[str] = ()
    alignment: int | None = None
    called: Value | InlineAsm | None = None
    signature = ""  # the `(ptr, ...)` of a variadic call
    argument_attributes: Sequence[list[str]] = ()
    attributes: Sequence[str] = ()
    ending = ""  # what follows a call's attributes


def read_parts(opcode: str, phrases: Phrases) -> InstructionParts:
    """`phrases` stands after the opcode."""
    parts = InstructionParts()
    _GRAMMAR.get(opcode, _any)(phrases, parts)
    if opcode in _RESULTS:
        parts.type = _RESULTS[opcode](parts)
    return parts


def _flags(phrases: Phrases, parts: InstructionParts) -> None:
    start = phrases.at
    while not phrases.at_type():
        phrases.at += 1
    parts.flags = phrases.tokens[start : phrases.at]


def _list(phrases: Phrases, parts: InstructionParts) -> None:
    kinds: list[Type] = []
    operands = []
    while not kinds or (phrases.accept(",") and phrases.at_type()):
        kinds.append(phrases.type())
        operands.append(phrases.value(kinds[-1]))
    parts.operands, parts.operand_types = operands, kinds


def _binary(phrases: Phrases, parts: InstructionParts) -> None:
    _flags(phrases, parts)
    parts.type = phrases.type()
    left = phrases.value(parts.type)
    phrases.at += 1
    parts.operands = [left, phrases.value(parts.type)]


def _comparison(phrases: Phrases, parts: InstructionParts) -> None:
    _binary(phrases, parts)
    parts.type = types.vector(parts.type.count, I1) if parts.type.kind == "vector" else I1


def _cast(phrases: Phrases, parts: InstructionParts) -> None:
    _flags(phrases, parts)
    parts.operands = [phrases.typed_value()]
    phrases.at += 1
    parts.type = phrases.type()


def _operands(phrases: Phrases, parts: InstructionParts) -> None:
    _flags(phrases, parts)
    _list(phrases, parts)


def _aggregate(phrases: Phrases, parts: InstructionParts) -> None:
    _list(phrases, parts)
    parts.indices = [int(index) for index in phrases.tokens[phrases.at : -1 : 2]]


def _address(phrases: Phrases, parts: InstructionParts) -> None:
    _flags(phrases, parts)
    parts.element_type = phrases.type()
    phrases.at += 1
    _list(phrases, parts)


def _load(phrases: Phrases, parts: InstructionParts) -> None:
    _address(phrases, parts)
    _memory_options(phrases, parts)


def _access(phrases: Phrases, parts: InstructionParts) -> None:
    _operands(phrases, parts)
    _memory_options(phrases, parts)


def _memory_options(phrases: Phrases, parts: InstructionParts) -> None:
    while (token := phrases.take()) != END:
        if token in _ORDERINGS:
            parts.orderings = [*parts.orderings, token]
        elif token == "align":
            parts.alignment = int(phrases.take())
        elif token == "syncscope":
            parts.scope = unquote(phrases.tokens[phrases.at + 1])
        elif token == "addrspace":
            parts.type = types.pointer(int(phrases.tokens[phrases.at + 1]))


def _alloca(phrases: Phrases, parts: InstructionParts) -> None:
    _flags(phrases, parts)
    parts.type, parts.element_type = types.pointer(), phrases.type()
    if phrases.accept(",") and phrases.at_type():
        _list(phrases, parts)
    _memory_options(phrases, parts)


def _phi(phrases: Phrases, parts: InstructionParts) -> None:
    _flags(phrases, parts)
    parts.type = phrases.type()
    operands, labels = [], []
    while phrases.accept("["):
        operands.append(phrases.value(parts.type))
        phrases.at += 1
        labels.append(phrases.value(LABEL))
        phrases.at += 1
        phrases.accept(",")
    parts.operands, parts.labels = operands, labels


def _branch(phrases: Phrases, parts: InstructionParts) -> None:
    operands: list[Value] = []
    labels: list[Value] = []
    while phrases.next not in (END, "void"):
        if phrases.next in ",]" or (phrases.next == "[" and operands):
            phrases.at += 1
        else:
            (labels if phrases.next == "label" else operands).append(phrases.typed_value())
    parts.operands, parts.labels = operands, labels


def _call(phrases: Phrases, parts: InstructionParts) -> None:
    parts.flags = phrases.attributes()
    parts.type = phrases.type()
    if phrases.next == "(":
        start = phrases.at
        phrases.skip()
        parts.signature = phrases.since(start)
    parts.called = _asm(phrases) if phrases.accept("asm") else phrases.value(types.pointer())
    phrases.at += 1
    operands, kinds, attributes = [], [], []
    while not phrases.accept(")"):
        if not phrases.accept("..."):
            kinds.append(phrases.type())
            attributes.append(phrases.attributes())
            operands.append(phrases.value(kinds[-1]))
            phrases.accept(",")
    parts.operands, parts.operand_types, parts.argument_attributes = operands, kinds, attributes
    parts.attributes = phrases.attributes()
    if phrases.next != END:
        start = phrases.at
        _any(phrases, parts)
        parts.ending = phrases.since(start)


def _asm(phrases: Phrases) -> InlineAsm:
    flags = []
    while phrases.next[0] != '"':
        flags.append(phrases.take())
    template, _, constraints = phrases.take(), phrases.take(), phrases.take()
    return InlineAsm(tuple(flags), unquote(template), unquote(constraints))


def _typed_first(phrases: Phrases, parts: InstructionParts) -> None:
    parts.type = phrases.type()


def _any(phrases: Phrases, parts: InstructionParts) -> None:
    """Only the labels, of what no GPU runs and of the end of an `invoke`."""
    labels = []
    while phrases.next != END:
        if phrases.take() == "label":
            labels.append(phrases.value(LABEL))
    parts.labels = labels


def _extracted(parts: InstructionParts) -> Type:
    found = parts.operand_types[0]
    for index in parts.indices:
        found = found.element(index)
    return found


def _addressed(parts: InstructionParts) -> Type:
    base = parts.operand_types[0]
    counts = [kind.count for kind in parts.operand_types[1:] if kind.kind == "vector"]
    return types.vector(counts[0], base) if counts and base.kind == "ptr" else base


_GRAMMAR: dict[str, Callable[[Phrases, InstructionParts], None]] = {
    **dict.fromkeys(ARITHMETIC, _binary),
    **dict.fromkeys(CASTS | {"va_arg"}, _cast),
    **dict.fromkeys(CALLS, _call),
    **dict.fromkeys(("icmp", "fcmp"), _comparison),
    **dict.fromkeys(("fneg", "freeze", "insertelement"), _operands),
    **dict.fromkeys(("select", "extractelement", "shufflevector"), _operands),
    **dict.fromkeys(("extractvalue", "insertvalue"), _aggregate),
    **dict.fromkeys(("store", "atomicrmw", "cmpxchg"), _access),
    **dict.fromkeys(("br", "switch", "indirectbr", "ret", "resume"), _branch),
    "getelementptr": _address,
    "load": _load,
    "fence": _memory_options,
    "alloca": _alloca,
    "phi": _phi,
    "landingpad": _typed_first,
}
_RESULTS: dict[str, Callable[[InstructionParts], Type]] = {
    "select": lambda parts: parts.operand_types[1],
    "atomicrmw": lambda parts: parts.operand_types[1],
    "cmpxchg": lambda parts: types.struct([parts.operand_types[1], I1]),
    "load": lambda parts: parts.element_type or VOID,
    "extractelement": lambda parts: parts.operand_types[0].elements[0],
    "shufflevector": lambda parts: types.vector(
        parts.operand_types[2].count, parts.operand_types[0].elements[0]
    ),
    "extractvalue": _extracted,
    **dict.fromkeys(
        ("fneg", "freeze", "insertelement", "insertvalue"), lambda parts: parts.operand_types[0]
    ),
    "getelementptr": _addressed,
}
