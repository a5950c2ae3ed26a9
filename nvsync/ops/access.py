"""What loads, stores and atomics share: the address, the ordering and the asm statement."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops.emit import available, gated
from nvsync.ops.inline_asm import Operand, call_asm
from nvsync.ops.operands import (
    I32,
    I64,
    Bool,
    Float,
    Int,
    Space,
    cast_pointer,
    exact,
    known_integer,
    origin_space,
    pointer,
    predicate,
)
from nvsync.ops.records import FieldValue, Op
from nvsync.target import needs

Scope = Literal["cta", "cluster", "gpu", "sys"]

_MEMORY_MODEL = needs(70)
CACHE_HINTS = needs(80, 74)
_CLUSTERS = needs(90, 78)
QUALIFIERS = {
    **dict.fromkeys(("relaxed", "acquire", "release", "acq_rel"), _MEMORY_MODEL),
    **dict.fromkeys(("cluster", "shared::cluster"), _CLUSTERS),
    "shared::cta": needs(50, 78),
    "L2::cache_hint": CACHE_HINTS,
    "b128.sys": needs(70, 84),
}
_MEMBAR = {"cta": "membar.cta;", "gpu": "membar.gl;", "sys": "membar.sys;"}


def locate(b: ir.IRBuilder, address: ir.Value) -> tuple[ir.Value, Space]:
    """The address in the narrowest state space that it visibly points into, and that space."""
    address = pointer(b, address, "the address", "generic", "global", "shared", "shared::cluster")
    space = origin_space(address)
    return cast_pointer(b, address, space), space


def pointee(address: ir.Value, cure: str) -> ir.Type:
    if address.type.is_opaque:
        raise BuilderError("an opaque pointer does not tell the type of the access", cure=cure)
    return address.type.pointee


def data(value: Float, what: str, address: ir.Value) -> ir.Value:
    """An ir.Value as it is, or a Python number as the type that `address` points to."""
    if isinstance(value, ir.Value):
        return value
    return exact(value, what, pointee(address, f"give {what} a type, as in ir.IntType(32)(1)"))


def refuse_in_shared(space: Space, *options: str) -> None:
    for option in options:
        if space.startswith("shared"):
            raise BuilderError(
                f"{option} applies to global memory, but the address is in {space} memory",
                cure=f"leave out {option}",
            )


def ordered(
    b: ir.IRBuilder,
    op: Op,
    space: Space,
    sem: str,
    scope: str | None,
    guard: str = "",
    /,
    **fields: FieldValue,
) -> str:
    """The PTX of one access. Before sm_70 its ordering is spelled with `membar`."""
    before = after = ""
    spelled = None if sem == "weak" else sem
    if scope == "cluster" and not available(b, _CLUSTERS):
        scope = "gpu"
    if scope and not available(b, _MEMORY_MODEL):
        before = _MEMBAR[scope] if sem in ("release", "acq_rel") else ""
        after = _MEMBAR[scope] if sem in ("acquire", "acq_rel") else ""
        if op.ptx.startswith(("ld", "st")):
            spelled, scope = "volatile", None
        else:  # an atomic that names no scope has the GPU's
            spelled, scope = None, "sys" if scope == "sys" else None
    window = None if space == "generic" else space
    form = gated(b, op, sem=spelled, scope=scope, space=window, **fields)
    return f"{before} {guard}{form.instruction}; {after}".strip()


class Statement:
    """One asm statement. Each method takes in operands and returns their PTX; results go first."""

    def __init__(self, b: ir.IRBuilder) -> None:
        self.b = b
        self._results: list[ir.Type] = []
        self._operands: list[Operand] = []
        self._before: list[str] = []
        self._after: list[str] = []

    def results(self, word: ir.IntType, count: int = 1, *, b128: bool = False) -> str:
        self._results = [word] * count
        text = _listed([f"${index}" for index in range(count)])
        if not b128:
            return text
        self._before.append(".reg .b128 loaded;")
        self._after.append(f"mov.b128 {text}, loaded;")
        return "loaded"

    def operand(self, value: ir.Value) -> str:
        number = known_integer(value) if value.type in (I32, I64) else None
        self._operands.append(value if number is None else number)
        return f"${len(self._results) + len(self._operands) - 1}"

    def words(self, words: Sequence[ir.Value], *, b128: bool = False) -> str:
        text = _listed([self.operand(word) for word in words])
        if not b128:
            return text
        # libNVVM's asm takes no 128-bit operand, so the halves are joined here.
        register = f"wide{len(self._operands)}"
        self._before += [f".reg .b128 {register};", f"mov.b128 {register}, {text};"]
        return register

    def address(self, address: ir.Value, offset: int = 0) -> str:
        return self.operand(address) + (f"+{offset}" if offset else "")

    def policy(self, cache_hint: Int | None) -> dict[str, FieldValue]:
        """The fields `hint` and `policy`. A target without cache hints does without."""
        policy = None if cache_hint is None else exact(cache_hint, "cache_hint", I64)
        if policy is None or not available(self.b, CACHE_HINTS):
            return {"hint": None, "policy": None}
        return {"hint": "L2::cache_hint", "policy": f", {self.operand(policy)}"}

    def guard(self, pred: Bool | None, *, negated: bool = False) -> str:
        if pred is None:
            return ""
        return f"@{'!' * negated}{self.operand(predicate(self.b, pred))} "

    def emit(self, *lines: str) -> list[ir.Value]:
        """Returns the results or, if there are none, the call."""
        text = "\n\t".join([*self._before, *lines, *self._after])
        result = self._results or None
        values = call_asm(self.b, text, self._operands, result, convergent=False)
        return [*values] if result else [values]


def _listed(registers: list[str]) -> str:
    return f"{{{', '.join(registers)}}}" if len(registers) > 1 else registers[0]
