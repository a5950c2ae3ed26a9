"""The record of each operation. Emission, gating, the pre-flight and the reference all read it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cache, cached_property, lru_cache, reduce
from importlib import import_module
from operator import or_
from typing import Any, Literal

from nvsync.target import ANY, Dialect, Needs

FAMILIES = (
    *("barrier", "mbarrier", "cluster", "fence", "warp", "atomic", "memory", "copy"),
    *("mma", "wgmma", "tcgen05", "control", "sreg", "shared", "fastmath", "convert"),
)
INTRINSIC_PREFIX = "llvm.nvvm."

# "pure" may be merged or dropped, "volatile" may not, and no memory access crosses "memory".
Effect = Literal["pure", "volatile", "memory"]
FieldValue = str | int | None
Fields = dict[str, Any]  # of FieldValues, which mypy would match against emit's own keywords

_FIELD = re.compile(r"<(\.?)([a-z_]+)>")
_GUARD = re.compile(r"^\s*@!?\S+\s+")
_BRACKETED = re.compile(r"\{[^{}]*\}|\[[^][]*\]")
_RECORDS: list[OpRecord] = []


@dataclass(frozen=True, eq=False)
class Form:
    """An operation with every field filled in."""

    instruction: str
    intrinsic: str | None
    needs: Needs

    @cached_property
    def opcode(self) -> str:
        special = re.search(r"%[\w.]+", self.instruction)
        return special[0] if special else self.instruction.split()[0]


@dataclass(frozen=True, eq=False)
class OpRecord:
    """One PTX instruction.

    `ptx` and `intrinsic` are templates. `<field>` stands for the field's value. `<.field>` stands
    for a dot and the value, for a dot and the field's own name if the value is True, and for
    nothing if it is None or False. `$0`, `$1`... are the results, then the operands.
    """

    ptx: str
    needs: Needs = ANY
    _: KW_ONLY
    # What a qualifier needs besides. A key is a dotted part of the opcode or of the intrinsic's
    # name, or several parts that must all be there, as in "v4.b64".
    qualifiers: Mapping[str, Needs] = field(default_factory=dict)
    intrinsic: str | None = None  # without the "llvm.nvvm."
    # The oldest dialect that has the intrinsic. None: it is unsound or awkward, so it is only
    # recognised in foreign IR and never emitted.
    since: Dialect | None = "llvm22"
    effect: Effect = "memory"
    convergent: bool = True
    takes_immediates: bool = True  # ptxas takes only registers in a matrix's fragment
    # Statements around the instruction in its asm, in braces of their own: temporaries, mostly.
    before: str = ""
    after: str = ""
    _forms: dict[tuple[tuple[str, FieldValue], ...], Form] = field(
        default_factory=dict, init=False, repr=False
    )

    def __post_init__(self) -> None:
        _RECORDS.append(self)

    def form(self, fields: Mapping[str, FieldValue]) -> Form:
        # 1 == True, but `<.field>` spells them differently, so numbers belong in `<field>`.
        key = tuple(fields.items())
        form = self._forms.get(key)
        if form is None:
            instruction = fill(self.ptx, fields)
            emitted = self.intrinsic if self.since else None
            intrinsic = emitted and INTRINSIC_PREFIX + fill(emitted, fields)
            form = Form(instruction, intrinsic, self.needs_with(_parts(instruction)))
            self._forms[key] = form
        return form

    def needs_with(self, parts: Iterable[str]) -> Needs:
        present = set(parts)
        total = self.needs
        for qualifier, extra in self.qualifiers.items():
            if present.issuperset(qualifier.split(".")):
                total &= extra
        return total

    @cached_property
    def fixed_parts(self) -> frozenset[str]:
        """The parts that every form has."""
        marked = _FIELD.sub(lambda match: "" if match[1] else "<>", self.ptx)
        return frozenset(part for part in _parts(marked) if "<" not in part)


def fill(template: str, fields: Mapping[str, FieldValue]) -> str:
    def spell(match: re.Match[str]) -> str:
        dot, name = match.groups()
        value = fields[name]
        if value is None or (dot and value is False):
            return ""
        return f"{dot}{name if dot and value is True else value}"

    return _FIELD.sub(spell, template)


@cache
def all_records() -> tuple[OpRecord, ...]:
    for family in FAMILIES:
        import_module(f"{__package__}.{family}")
    return tuple(_RECORDS)


@lru_cache(maxsize=4096)
def needs_of_instruction(instruction: str) -> Needs | None:
    """What one PTX instruction, with its operands, needs at least. None if it has no record."""
    instruction = _GUARD.sub("", instruction).strip()
    parts = _parts(instruction)
    matches = [op for op in _by_mnemonic().get(parts[0], ()) if op.fixed_parts.issubset(parts)]
    if not matches:
        return None
    most = max(len(op.fixed_parts) for op in matches)
    closest = [op for op in matches if len(op.fixed_parts) == most]
    same_operands = [op for op in closest if _commas(op.ptx) in (None, _commas(instruction))]
    return reduce(or_, (op.needs_with(parts) for op in same_operands or closest))


@lru_cache(maxsize=4096)
def needs_of_intrinsic(name: str) -> Needs | None:
    """What the intrinsic with this full name needs at least. None if it has no record."""
    name = name.removeprefix(INTRINSIC_PREFIX)
    parts = name.split(".")
    matches = [
        (len(_FIELD.sub("", template)), op)
        for op in all_records()
        if (template := op.intrinsic)
        and name.startswith(template.partition("<")[0])
        and re.fullmatch(_pattern(template), name)
    ]
    if not matches:
        return None
    longest = max(length for length, _ in matches)
    return reduce(or_, (op.needs_with(parts) for length, op in matches if length == longest))


@cache
def _by_mnemonic() -> dict[str, list[OpRecord]]:
    index = defaultdict(list)
    for op in all_records():
        index[re.split(r"[.< ]", op.ptx)[0]].append(op)
    return index


def _pattern(template: str) -> str:
    """A field matches one dotted part of an intrinsic's name; an optional one may be absent."""
    return _FIELD.sub(
        lambda match: r"(?:\.\w+)?" if match[1] else r"\w+",
        template.replace(".", r"\.").replace(r"<\.", "<."),
    )


def _parts(instruction: str) -> list[str]:
    """The opcode's dotted parts, then the special registers and a leading sink `_` operand."""
    opcode, *operands = instruction.split(None, 1) or [""]
    return opcode.rstrip(";").split(".") + re.findall(r"%[\w<>]+|^_(?=\s*,)", "".join(operands))


def _commas(instruction: str) -> int | None:
    """One less than the number of operands, or None where a template leaves that open."""
    operands = "".join(instruction.split(None, 1)[1:])
    if _FIELD.search(operands):
        return None
    return _BRACKETED.sub("", _BRACKETED.sub("", operands)).count(",")
