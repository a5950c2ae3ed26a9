"""Tells a plain module, for which a short pipeline does as well as -O3, and sooner.

LLVM's code generator and NVIDIA's assembler optimise too. What only -O3 does is to inline, unroll,
vectorise, narrow divisions and reason about the whole module. A plain module offers none of that.
A wrong verdict can cost speed, never correctness; in doubt, a module is not plain.
"""

from __future__ import annotations

from itertools import pairwise

from nvsync.ir import (
    BasicBlock,
    Cfg,
    Constant,
    IrFunction,
    IrInstruction,
    IrModule,
    IrParameter,
    Loop,
    Value,
)

_LONGEST_BODY = 600  # lines; a longer kernel has more to gain, and the search below stays short
_WORK_IN_SOURCE = ("noalias", "define internal", "llvm.mem", "llvm.assume", " switch ")
_WORK = frozenset(["alloca", "sdiv", "srem", "shufflevector"])
_DIVISIONS = frozenset(["udiv", "urem"])
_FLOAT_MATH = frozenset(["fadd", "fsub", "fmul"])
_MATH = _FLOAT_MATH | {"add", "sub", "mul"}
_SUSPECTS = _WORK | _DIVISIONS | _MATH
_NARROW = (" half ", " bfloat ", " i8 ", " i16 ", " <")  # in the text: its operands need no parsing
_PAIRED_FLOATS_SM = 100
_COLLECTIVE = tuple(f"llvm.nvvm.{n}" for n in ("bar", "shfl", "vote", "match", "redux", "elect"))


def may_be_plain(module: IrModule) -> bool:
    """A first look, before LLVM has moved the variables off the stack."""
    for symbol in module.symbols.values():
        text = str(symbol)
        if symbol.name.startswith("llvm.") and " noalias" in text:  # LLVM adds it to some
            text = symbol.name + module.origin.header(symbol)
        if any(words in text for words in _WORK_IN_SOURCE):
            return False
    return True


def is_plain(module: IrModule, sm: int) -> bool:
    pairs_floats = sm >= _PAIRED_FLOATS_SM
    if any(v.is_local and "addrspace(3)" not in v.keywords for v in module.variables.values()):
        return False
    if pairs_floats and any(name.startswith("llvm.fm") for name in module.functions):
        return False
    return all(_is_plain_kernel(function, pairs_floats) for function in module.definitions)


def _is_plain_kernel(function: IrFunction, pairs_floats: bool) -> bool:
    length = function.text.count("\n") - 1 - function.text.count("#dbg_")
    if not function.is_kernel or length > _LONGEST_BODY:
        return False
    suspects = [each for each in function.instructions if each.opcode in _SUSPECTS]
    if any(_offers_work(instruction, pairs_floats) for instruction in suspects):
        return False
    cfg = Cfg(function.blocks[0], lambda block: block.successors)
    return cfg.is_reducible and all(map(_is_plain_loop, cfg.loops))


def _offers_work(instruction: IrInstruction, pairs_floats: bool) -> bool:
    opcode = instruction.opcode
    if opcode in _DIVISIONS:
        return bool(instruction.flags) or instruction.type.text != "i32"
    if opcode in _MATH:
        is_narrow = any(map(instruction.text.__contains__, _NARROW))
        return is_narrow or (pairs_floats and opcode in _FLOAT_MATH)
    return opcode in _WORK


def _is_plain_loop(loop: Loop[BasicBlock]) -> bool:
    if loop.parent or len(loop.latches) > 1:
        return False
    exits = (block for block in loop.blocks if not loop.blocks.issuperset(block.successors))
    tests = (test for block in exits for test in block.terminator.operands)
    if not all(map(_depends_on_data, tests)):
        return False  # The number of turns may be known.
    body = [instruction for block in loop.blocks for instruction in block.instructions]
    if any((instruction.callee or "").startswith(_COLLECTIVE) for instruction in body):
        return True
    # LLVM unrolls a counted loop for any number of turns.
    return not any(_is_counted(instruction, loop) for instruction in body)


def _depends_on_data(test: Value) -> bool:
    seen, pending = {test}, [test]
    for value in pending:  # It grows. The nearest come first, so that few lines are parsed.
        if isinstance(value, IrParameter):
            return True
        if isinstance(value, IrInstruction):
            if value.opcode == "load" or value.asm:
                return True
            pending += (each for each in value.operands if each not in seen)
            seen.update(value.operands)
    return False


def _is_counted(step: IrInstruction, loop: Loop[BasicBlock]) -> bool:
    """Whether it adds a constant to one of the loop's phi nodes."""
    return step.opcode in ("add", "sub", "getelementptr") and any(
        isinstance(counter, IrInstruction)
        and counter.opcode == "phi"
        and counter.block in loop.blocks
        and isinstance(stride, Constant)
        for counter, stride in pairwise(step.operands)
    )
