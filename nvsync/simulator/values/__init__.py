"""The instructions whose results depend on their operands alone, as functions of lane arrays."""

from __future__ import annotations

from functools import lru_cache

from nvsync.simulator.values import bits, comparisons, conversions, floats, integers
from nvsync.simulator.values.formats import FORMATS
from nvsync.simulator.values.spelling import Spelling, UnmodelledError, ValueOp

__all__ = ["ValueOp", "value_op"]

_ANY_TYPE = {**bits.BUILDERS, **comparisons.BUILDERS, "cvt": conversions.convert}


@lru_cache(maxsize=4096)
def value_op(opcode: str, sources: int, results: int) -> ValueOp | None:
    """The meaning of `opcode`, such as "mad.lo.s32", with that many flattened operands.

    It is None unless the instruction, its types and every one of its modifiers are modelled.
    """
    spelling = Spelling(opcode, sources, results)
    is_float = any(name.removesuffix("x2") in FORMATS for name in spelling.types)
    by_type = floats.BUILDERS if is_float else integers.BUILDERS
    build = _ANY_TYPE.get(spelling.name) or by_type.get(spelling.name)
    if build is None:
        return None
    try:
        op = build(spelling)
    except UnmodelledError:
        return None
    counts = len(op.inputs) - op.carry_in, len(op.outputs) - op.carry_out
    return op if counts == (sources, results) and not spelling.unused else None
