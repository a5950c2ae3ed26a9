"""What the operands of inline asm hold."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple

from nvsync.ir import InlineAsm
from nvsync.placement import arithmetic
from nvsync.placement.algebra import Algebra
from nvsync.placement.memories import FOREIGN, REMOTE
from nvsync.placement.terms import BY_THREAD, UNIFORM, Term, Unknown
from nvsync.ptx.asm import AsmInstruction, integer, placeholder, read_asm


def _words(words: str) -> frozenset[str]:
    return frozenset(words.split())


_ARITHMETIC = _words(
    "abs add and bfe bfi bfind bmsk brev clz cnot copysign cos cvt cvta createpolicy div dp2a dp4a"
    " ex2 fma fns isspacep lg2 lop3 mad mad24 max min mov mul mul24 neg not or popc prmt rcp rem"
    " rsqrt sad selp set setp shf shl shr sin slct sqrt sub szext tanh testp xor getctarank mapa"
)
WITHOUT_MEMORY = _ARITHMETIC | _words(
    "activemask addc subc madc applypriority bra brkpt elect match mma movmatrix nanosleep pmevent"
    " prefetch prefetchu redux shfl trap txq suq vote"
)
# What these do is in `effects`.
_WITH_MEMORY = _words(
    "atom bar barrier clusterlaunchcontrol cp discard exit fence griddepcontrol ld ldmatrix ldu"
    " mbarrier membar multimem red setmaxnreg st stmatrix suld sured sust tcgen05 tensormap tex"
    " tld4 wgmma wmma"
)
_NOT_PLAIN = _words("volatile relaxed acquire mmio local")
_BINARY = ("add", "sub", "mul", "shl", "and", "or", "xor")
_INTEGER_TYPE = re.compile(r"[bus](8|16|32|64)")
_REGISTER = re.compile(r"\$\{\d+(?::\w*)?\}|[\w$%]+")
_ADDRESS = re.compile(r"\[\s*([^\s+\]-]+)\s*(?:\+?\s*([^\]]*?))?\s*\]")
_LONGEST_CHAIN = 24


class AsmListing(NamedTuple):
    instructions: Sequence[AsmInstruction]
    arguments: dict[int, int]  # by placeholder, which of the call's operands it starts as
    writers: dict[int | str, list[int]]  # by placeholder or register
    is_readable: bool
    branches: bool
    shadowed: frozenset[str]  # registers that an inner scope may declare again


@lru_cache(maxsize=4096)
def listing(asm: InlineAsm) -> AsmListing:
    read = read_asm(asm.template)
    constraints = [each for each in asm.constraints.split(",") if each and each[0] != "~"]
    outputs = sum(each[0] == "=" for each in constraints)
    arguments = {}
    for index, constraint in enumerate(constraints[outputs:]):
        arguments[outputs + index] = index
        if constraint.isdigit():
            arguments[int(constraint)] = index
    writers: dict[int | str, list[int]] = {}
    for index, instruction in enumerate(read.instructions):
        first = instruction.operands[0] if instruction.operands else "["
        is_barrier = (
            instruction.opcode in ("bar", "barrier") and "red" not in instruction.qualifiers
        )
        if not first.startswith("[") and not is_barrier:
            for name in _REGISTER.findall(first):
                writers.setdefault(_key(name), []).append(index)
    is_readable = (
        read.complete
        and "*" not in asm.constraints
        and all(each.opcode in WITHOUT_MEMORY | _WITH_MEMORY for each in read.instructions)
    )
    branches = any(each.opcode == "bra" for each in read.instructions)
    declared = Counter(_REGISTER.findall(" ".join(read.directives)))
    shadowed = frozenset(name for name, count in declared.items() if count > 1)
    return AsmListing(read.instructions, arguments, writers, is_readable, branches, shadowed)


def only_reads(asm: InlineAsm) -> bool:
    """Whether it neither writes memory nor waits for a write."""
    read = listing(asm)
    return read.is_readable and all(
        each.opcode in _ARITHMETIC or _is_plain_load(each) for each in read.instructions
    )


def _is_plain_load(instruction: AsmInstruction) -> bool:
    return instruction.opcode in ("ld", "ldu") and _NOT_PLAIN.isdisjoint(instruction.qualifiers)


def handed_on(asm: InlineAsm) -> list[int]:
    """Which of the call's operands it may copy or store, and not only use as an address."""
    read = listing(asm)
    if not read.is_readable:
        return list(set(read.arguments.values()))
    data = (
        _key(name)
        for each in read.instructions
        for operand in each.operands
        if not operand.startswith("[")
        for name in _REGISTER.findall(operand)
    )
    return [read.arguments[key] for key in data if isinstance(key, int) and key in read.arguments]


def _key(name: str) -> int | str:
    return name if (number := placeholder(name)) is None else number


class AsmRegisters:
    """Of one call. `argument` gives its operands, and `symbol` the address of a variable."""

    def __init__(
        self,
        algebra: Algebra,
        asm: InlineAsm,
        tag: Hashable,
        turns: Sequence[Term],
        argument: Callable[[int], Term],
        symbol: Callable[[str], Term | None],
    ) -> None:
        self.listing = listing(asm)
        self._algebra, self._tag, self._turns = algebra, tag, turns
        self._argument, self._symbol = argument, symbol
        self._known: dict[tuple[int | str, int], Term] = {}
        self._depth = 0

    def _unknown(self, tag: Hashable, spread: int = BY_THREAD, *args: Term) -> Term:
        data = Unknown((self._tag, tag), -(2**63), 2**63 - 1, spread, frozenset([FOREIGN]))
        return self._algebra.unknown(data, [*self._turns, *args])

    def output(self, number: int) -> Term:
        if not self.listing.is_readable:
            return self._unknown(number)
        return self.value(f"${number}", len(self.listing.instructions))

    def condition(self, text: str, before: int) -> Term:
        is_zero = self._algebra.is_zero(self.value(text.removeprefix("!"), before))
        return is_zero if text.startswith("!") else self._algebra.negate(is_zero)

    def guard(self, index: int) -> Term:
        """When that instruction runs."""
        text, algebra = self.listing.instructions[index].guard, self._algebra
        guards = [self.condition(text, index)] if text else []
        if self.listing.branches:
            guards.append(algebra.is_zero(self._unknown(("reached", index))))
        return algebra.connect("all", guards)

    def address(self, text: str, before: int) -> Term:
        if not (match := _ADDRESS.fullmatch(text)):
            return self._unknown((text, before))
        parts = [self.value(part.replace(" ", ""), before) for part in match.groups() if part]
        return self._algebra.combine((part, 1) for part in parts)

    def value(self, text: str, before: int) -> Term:
        """Of an operand, just before the instruction with that index."""
        if (number := integer(text)) is not None:
            return self._algebra.constant(number)
        key = _key(text)
        writers = self.listing.writers.get(key, [])
        is_ambiguous = self.listing.branches or key in self.listing.shadowed
        if writers and (is_ambiguous or self._depth > _LONGEST_CHAIN):
            return self._unknown((key, before))
        if earlier := [index for index in writers if index < before]:
            if (key, earlier[-1]) not in self._known:
                self._depth += 1
                self._known[key, earlier[-1]] = self._written(text, earlier[-1])
                self._depth -= 1
            return self._known[key, earlier[-1]]
        if isinstance(key, int):
            index = self.listing.arguments.get(key)
            return self._unknown(key) if index is None else self._argument(index)
        special = text[0] == "%" and arithmetic.special_register(self._algebra, text[1:])
        return special or self._symbol(text) or self._unknown((key, before))

    def _written(self, text: str, index: int) -> Term:
        instruction = self.listing.instructions[index]
        is_whole = _key(instruction.operands[0]) == _key(text)
        result = (is_whole and self._exact(index)) or self._inexact(text, index)
        if not instruction.guard:
            return result
        return self._algebra.select(self.guard(index), result, self.value(text, index))

    def _exact(self, index: int) -> Term | None:
        algebra = self._algebra
        opcode, qualifiers, (_, *operands), _, _ = self.listing.instructions[index]
        if not qualifiers or not (kind := _INTEGER_TYPE.fullmatch(qualifiers[-1])):
            return None
        if opcode not in ("mov", "cvta", "cvt", "setp", "mad", "shr", *_BINARY):
            return None
        if "{" in "".join(operands):
            return None
        bits, options = int(kind[1]), qualifiers[:-1]
        values = [algebra.wrap(self.value(each, index), bits) for each in operands]
        if opcode in ("mov", "cvta") and len(values) == 1:
            return values[0]
        if opcode == "cvt" and len(options) == 1 and (to := _INTEGER_TYPE.fullmatch(options[0])):
            source = values[0] if kind[0][0] == "s" else algebra.unsigned(values[0], bits)
            return algebra.wrap(source, int(to[1])) if int(to[1]) >= 32 else None
        is_signed = kind[0][0] == "s"
        if opcode in ("mul", "mad") and options in (("lo",), ("wide",)) and len(values) > 1:
            if options == ("wide",) and not is_signed:
                values = [algebra.unsigned(each, bits) for each in values]
            terms = [algebra.multiply(*values[:2]), *(self.value(t, index) for t in operands[2:])]
            total = algebra.combine((term, 1) for term in terms)
            return algebra.wrap(total, bits * (2 if options == ("wide",) else 1))
        if len(values) != 2:
            return None
        if opcode == "setp" and options in (("eq",), ("ne",)):
            return arithmetic.compare(algebra, options[0], bits, *values)
        if opcode == "setp" and options in (("lt",), ("le",), ("gt",), ("ge",)):
            sign = "s" if is_signed else "u"
            return arithmetic.compare(algebra, sign + options[0], bits, *values)
        if opcode in ("shl", "shr"):  # The count is a u32, whatever the type.
            values[1] = self.value(operands[1], index)
            if not 0 <= values[1].lo <= values[1].hi < 1 << 31:
                return None
        if opcode == "shr":
            opcode = "ashr" if is_signed else "lshr"
        elif opcode not in _BINARY:
            return None
        return None if options else arithmetic.binary(algebra, opcode, (), bits, *values)

    def _inexact(self, text: str, index: int) -> Term:
        algebra, tag = self._algebra, (text, index)
        opcode, qualifiers, (_, *operands), _, _ = self.listing.instructions[index]
        if opcode == "mapa":
            data = Unknown((self._tag, tag), 0, 2**63 - 1, UNIFORM, frozenset([REMOTE]))
            return algebra.unknown(data, [self.value(each, index) for each in operands])
        if opcode in _ARITHMETIC:
            names = (name for each in operands for name in re.findall(r"[^\s,{}!-]+", each))
            args = [algebra.zero if n[0].isdigit() else self.value(n, index) for n in names]
            return algebra.unknown(Unknown((self._tag, tag), -(2**63), 2**63 - 1, UNIFORM), args)
        if _is_plain_load(self.listing.instructions[index]) and operands:
            return self._unknown(tag, UNIFORM, self.address(operands[0], index))
        has_mask = len(operands) > (2 if opcode in ("bar", "barrier") else 1)
        mask = self.value(operands[-1], index) if has_mask else None
        return self._unknown(tag, arithmetic.spread_of_collective((opcode, *qualifiers), mask))
