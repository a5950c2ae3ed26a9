"""The registers that wgmma's products are summed in, and what may be done with them when.

The state follows the order in which the builders are called, not the kernel's control flow.
`nvsync.check` follows that.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import NoReturn

from llvmlite import ir

from nvsync.errors import BuilderError, Location
from nvsync.ops.inline_asm import AsmOperand, call_asm
from nvsync.ops.lines import user_location
from nvsync.ops.matrix import SUM_REGISTERS, Sum
from nvsync.ops.operands import I32
from nvsync.ops.settings import function_state
from nvsync.ops.stack import slot


@dataclass
class GroupCounts:
    """How many groups a function has committed, and how many of those it has waited for."""

    committed: int = 0
    finished: int = 0


def groups_of(b: ir.IRBuilder) -> GroupCounts:
    return function_state(b, GroupCounts)


class Accumulator:
    """The 64 x `n` sums of a warpgroup, on which products may be pending. It is no `ir.Value`.

    Only `wgmma.wait_group` gives its values. It is a variable, so a loop needs no phi node.
    """

    def __init__(self, b: ir.IRBuilder, n: int, sums: Sum) -> None:
        self.n, self.sums = n, sums
        self._count = n // (4 if sums == "f16" else 2)
        self._register = I32 if sums == "f16" else SUM_REGISTERS[sums]
        self._struct = _named_struct(b.module, self._register, self._count)
        self._slot = slot(b, self._struct, "sums")
        self._fenced = False
        self._group = 0  # of its last product, counted from 1
        self._issued_at: Location | None = None

    def _load(self, b: ir.IRBuilder) -> list[ir.Value]:
        if self._slot.function is not b.function:
            raise BuilderError(
                f"the accumulator belongs to the function {self._slot.function.name}",
                cure="wait for it there, and pass its values",
            )
        return self._parts(b, b.load(self._slot, typ=self._struct))

    def _parts(self, b: ir.IRBuilder, whole: ir.Value) -> list[ir.Value]:
        return [b.extract_value(whole, index) for index in range(self._count)]

    def _set(
        self, b: ir.IRBuilder, text: str, before: Sequence[ir.Value], *operands: AsmOperand
    ) -> ir.Value:
        """Keeps what the asm `text` leaves in the registers, which it numbers from `$0`."""
        results = () if before else [self._register] * self._count
        whole = call_asm(
            b, text, operands, results, before, convergent=bool(operands), whole=self._struct
        )
        b.store(whole, self._slot)
        return whole

    def _require_finished(self, b: ir.IRBuilder, finished: int) -> None:
        """The first `finished` groups must include that of its last product."""
        if self._group <= finished:
            return
        newer = groups_of(b).committed - self._group
        if newer < 0:
            raise BuilderError(
                f"the product at {self._issued_at} is in no group, so no wait covers it",
                cure="call wgmma.commit_group first",
            )
        raise BuilderError(
            f"the product at {self._issued_at} is still pending",
            cure=f"use its accumulator only after wgmma.wait_group(b, {newer})",
        )

    def _refuse(self, *_: object) -> NoReturn:
        raise BuilderError(
            "an accumulator has no values while a product may be pending",
            location=user_location(),
            cure="use those that wgmma.wait_group(b, 0, accumulator) returns",
        )

    __iter__ = __getitem__ = _refuse
    type = property(_refuse, doc="Refuses, since an accumulator is no operand.")


def _named_struct(module: ir.Module, register: ir.Type, count: int) -> ir.Type:
    """Each `extractvalue` spells its struct's type, so unnamed it makes a kernel ten times as long.

    Modules share one context, and print all its types. So this one gets a layer of its own.
    """
    if not isinstance(module.context.identified_types, ChainMap):
        module.context = copy(module.context)
        module.context.identified_types = ChainMap({}, module.context.identified_types)
    name = f"nvsync.sums.{count}.{register}"
    if name not in module.context.identified_types:
        struct = ir.IdentifiedStructType(module.context, name)
        struct.set_body(*[register] * count)
        module.context.identified_types[name] = struct
    return module.context.identified_types[name]
