"""What loads, stores and atomics share: the address, the ordering and the asm statements.

Their text depends only on the options, the type and the target, so it is planned once and cached.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops.inline_asm import AsmOperand, call_asm
from nvsync.ops.operands import (
    I64,
    Bool,
    Datum,
    Int,
    Space,
    cast_pointer,
    exact,
    known_integer,
    origin_space,
    pointer,
    predicate,
    space_of,
)
from nvsync.ops.packing import from_words, named, to_words
from nvsync.ops.records import FieldValue, OpRecord
from nvsync.ops.settings import get_target
from nvsync.target import CLUSTERS, Needs, Target, lacking, needs

ScopeName = Literal["cta", "cluster", "gpu", "sys"]

_MEMORY_MODEL = needs(70)
CACHE_HINTS = needs(80, 74)
HINTED = {"L2::cache_hint": CACHE_HINTS}
_MEMBAR = {"cta": "membar.cta;", "gpu": "membar.gl;", "sys": "membar.sys;"}


def qualifiers(*orderings: str) -> dict[str, Needs]:
    """What the scopes, the state spaces and these orderings need."""
    return {
        **dict.fromkeys(("relaxed", *orderings), _MEMORY_MODEL),
        **dict.fromkeys(("cluster", "shared::cluster"), CLUSTERS),
        "shared::cta": needs(50, 78),
    }


def locate(b: ir.IRBuilder, address: ir.Value) -> tuple[ir.Value, Space]:
    """The address in the narrowest state space that it visibly points into, and that space."""
    space = space_of(address, "the address")
    if space in ("global", "shared"):
        return address, space
    address = pointer(b, address, "the address", "generic", "global", "shared", "shared::cluster")
    space = origin_space(address)
    return cast_pointer(b, address, space), space


def pointee(address: ir.Value, cure: str) -> ir.Type:
    if address.type.is_opaque:
        raise BuilderError("an opaque pointer does not tell the type of the access", cure=cure)
    return address.type.pointee


def data(value: Datum, what: str, address: ir.Value) -> ir.Value:
    """An ir.Value as it is, or a Python number as the type that `address` points to."""
    if isinstance(value, ir.Value):
        return value
    return exact(value, what, pointee(address, f"give {what} a type, as in ir.IntType(32)(1)"))


class MemoryOperand(NamedTuple):
    """Where and how memory is accessed, and whether with a `cache_hint` and a `pred`."""

    target: Target | None
    space: Space
    sem: str
    scope: str | None
    hinted: bool
    guarded: bool

    def has(self, needed: Needs) -> bool:
        return self.target is None or needed.allows(self.target)

    def require(self, needed: Needs, what: str) -> None:
        if self.target and not needed.allows(self.target):
            raise lacking(what, needed, self.target)

    def refuse_in_shared(self, *options: str) -> None:
        if self.space.startswith("shared") and options:
            raise BuilderError(
                f"{options[0]} applies to global memory, but the address is in {self.space} memory",
                cure=f"leave out {options[0]}",
            )

    def spell(self, op: OpRecord, guard: str = "", /, **fields: FieldValue) -> str:
        """The PTX of one instruction. Before sm_70 its ordering is spelled with `membar`."""
        before = after = ""
        sem, scope = None if self.sem == "weak" else self.sem, self.scope
        if scope == "cluster" and not self.has(CLUSTERS):
            scope = "gpu"
        if scope and not self.has(_MEMORY_MODEL):
            before = _MEMBAR[scope] if sem in ("release", "acq_rel") else ""
            after = _MEMBAR[scope] if sem in ("acquire", "acq_rel") else ""
            if op.ptx.startswith(("ld", "st")):
                sem, scope = "volatile", None
            else:  # an atomic that names no scope has the GPU's
                sem, scope = None, "sys" if scope == "sys" else None
        space = None if self.space == "generic" else self.space
        form = op.form({"sem": sem, "scope": scope, "space": space, **fields})
        self.require(form.needs, form.opcode)
        return f"{before} {guard}{form.instruction}; {after}".strip()


def access_of(
    b: ir.IRBuilder,
    space: Space,
    sem: str,
    scope: str | None,
    cache_hint: Int | None = None,
    pred: Bool | None = None,
) -> MemoryOperand:
    return MemoryOperand(
        get_target(b.module), space, sem, scope, cache_hint is not None, pred is not None
    )


class AccessPlan(NamedTuple):
    """An access as a statement for each piece of `length` words."""

    texts: tuple[str, ...]
    word: ir.IntType
    length: int
    hinted: bool

    def emit(
        self,
        b: ir.IRBuilder,
        address: ir.Value,
        values: Sequence[ir.Value],
        cache_hint: Int | None,
        pred: Bool | None,
        result: ir.Type | None = None,
        name: str = "",
    ) -> ir.Value:
        """Returns what was loaded or, with no `result` type, the last call."""
        texts, word, count, hinted = self
        last = []
        if cache_hint is not None:
            last += [exact(cache_hint, "cache_hint", I64)] * hinted
        if pred is not None:
            last.append(predicate(b, pred))
        split = [to_words(b, value, word.width) for value in values]
        results = None if result is None else [word] * count
        outcomes: list[ir.Value] = []
        for index, text in enumerate(texts):
            operands = [address]
            for words in split:
                operands += map(_immediate_if_known, words[index * count : (index + 1) * count])
            outcome = call_asm(b, text, operands + last, results, convergent=False)
            outcomes += outcome if results else [outcome]
        return outcomes[-1] if result is None else named(from_words(b, outcomes, result), name)


def _immediate_if_known(word: ir.Value) -> AsmOperand:
    known = isinstance(word, ir.Constant) and word.type.width >= 32
    number = known_integer(word) if known else None
    return word if number is None else number


class AccessAsm:
    """The PTX names of the operands that `AccessPlan.emit` passes, for a piece of `count` words.

    A word of 128 bits crosses as two halves, since libNVVM's asm takes no wider operand.
    """

    def __init__(
        self, access: MemoryOperand, bits: int, count: int, *, loads: bool, values: int
    ) -> None:
        self._halves = bits == 128
        self._bits, self._count = (64, 2) if self._halves else (bits, count)
        self._operands = (f"${number}" for number in itertools.count())
        self._before: list[str] = []
        self._after: list[str] = []
        self._hinted = access.hinted and access.has(CACHE_HINTS)
        self.result = self._piece("loaded", is_result=True) if loads else ""
        self.address = next(self._operands)
        self.values = [self._piece(f"wide{index}") for index in range(values)]
        self.fields: dict[str, FieldValue] = {
            "result": self.result,
            "vector": f"v{count}" if count > 1 else None,
            "hint": "L2::cache_hint" if self._hinted else None,
            "policy": f", {next(self._operands)}" if self._hinted else None,
        }
        self.pred = next(self._operands) if access.guarded else None
        self.guard = f"@{self.pred} " if self.pred else ""

    def plan(self, bits: int, lines: Callable[[str], list[str]]) -> AccessPlan:
        """Covers a value of `bits`, with `lines(address)` for each piece."""
        offsets = range(0, bits // 8, self._bits * self._count // 8)
        addresses = [f"{self.address}+{offset}" if offset else self.address for offset in offsets]
        texts = ("\n\t".join([*self._before, *lines(at), *self._after]) for at in addresses)
        return AccessPlan(tuple(texts), ir.IntType(self._bits), self._count, self._hinted)

    def _piece(self, register: str, *, is_result: bool = False) -> str:
        words = ", ".join(itertools.islice(self._operands, self._count))
        words = f"{{{words}}}" if self._count > 1 else words
        if not self._halves:
            return words
        self._before.append(f".reg .b128 {register};")
        if is_result:
            self._after.append(f"mov.b128 {words}, {register};")
        else:
            self._before.append(f"mov.b128 {register}, {words};")
        return register
