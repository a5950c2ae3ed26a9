"""How a function's values depend on its inputs, beyond arithmetic."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from nvsync.ptx import idioms, model
from nvsync.ptx.flow import Op, Routine, closure

_FLOATS = {"f16": "<e", "f32": "<f", "f64": "<d"}
_TESTS = {"nan": "nan", "num": "nan", "notanumber": "nan", "number": "nan"}
_TESTS |= {"finite": "inf", "infinite": "inf"}


def compared_constants(routine: Routine) -> Iterator[bytes]:
    """Values on the rare side of each comparison of loaded data with a constant."""
    for op in _from_data(routine):
        instruction, words = op.instruction, op.instruction.qualifiers
        if instruction.opcode not in ("setp", "set", "testp"):
            continue
        kind = [word for word in words if word in model.TYPE_BYTES][-1]
        if kind in _FLOATS:
            yield from (struct.pack(_FLOATS[kind], float(_TESTS[x])) for x in words if x in _TESTS)
        size = model.TYPE_BYTES[kind]
        steps = (0,) if {"eq", "ne", "equ", "neu"}.intersection(words) else (-1, 1)
        for operand in instruction.operands[1:]:
            if isinstance(operand, model.Integer) and operand.value:
                value = operand.value
            elif isinstance(operand, model.Float) and operand.bits and operand.width == 8 * size:
                value = operand.bits
            else:
                continue  # other twins hold zeros
            yield from (((value + x) % (1 << 8 * size)).to_bytes(size, "little") for x in steps)


def skippable(branch: Op) -> set[int]:
    """The slots that a branch's nearer way writes, and that its further way goes on to read."""
    key, facts = (skippable, branch), branch.routine.facts
    if key not in facts:
        near, far = sorted(branch.successors, key=lambda op: op.rank)
        arm = closure([near], lambda op: (x for x in op.successors if x.rank < far.rank))
        facts[key] = {slot for op in arm for slot in op.writes} & branch.routine.live(far)
    found: set[int] = facts[key]
    return found


def follows_a_choice(op: Op) -> bool:
    """Whether it reads a value that a branch on loaded data has chosen."""
    key, routine = (follows_a_choice, op), op.routine
    if key not in routine.facts:
        sources = idioms.with_sources(routine, op.reads)
        routine.facts[key] = not _skippable_by_data(routine).isdisjoint(sources)
    return bool(routine.facts[key])


@idioms.per_routine
def _skippable_by_data(routine: Routine) -> set[int]:
    branches = (op for op in _from_data(routine) if op.instruction.opcode == "bra")
    return set[int]().union(*map(skippable, branches))


def _from_data(routine: Routine) -> list[Op]:
    return idioms.computed_from(routine, filter(_loads_data, routine.ops))


def _loads_data(op: Op) -> bool:
    return op.instruction.opcode in ("ld", "ldu") and "param" not in op.instruction.qualifiers
