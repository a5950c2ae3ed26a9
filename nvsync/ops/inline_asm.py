"""Inline PTX that the optimiser cannot drop, move, duplicate into branches or clash with."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops.builder import builder
from nvsync.ops.operands import (
    F32,
    F64,
    I1,
    I8,
    I16,
    I32,
    I64,
    VOID,
    bit_width,
    describe,
    exact,
    wrong_type,
)
from nvsync.ops.records import needs_of_instruction
from nvsync.ops.settings import settings_of
from nvsync.ptx.asm import may_declare_a_name, read_asm
from nvsync.ptx.syntax import blank_comments
from nvsync.target import Needs, lacking

__all__ = ["asm"]

AsmResult: TypeAlias = ir.Type | Sequence[ir.Type] | None
AsmOperand: TypeAlias = ir.Value | int

_DOLLAR = re.compile(r"\$(?:(\d+)|\{(\d+)\}|(\$|\{:uid\}))?")
_WIDENED_PREDICATE = "P"  # not LLVM's: an i1 that crosses into the asm as an i32
_INTEGER_CONSTRAINTS = {16: "h", 32: "r", 64: "l", 128: "q"}
_SHORT_ADDRESS_SPACES = (3, 7)  # a shared address is a 32-bit offset


class LateConstant(ir.Value):  # type: ignore[misc]
    """An integer that is only known when the module is printed. Asm takes it as an immediate."""


@builder
def asm(
    b: ir.IRBuilder,
    text: str,
    *operands: AsmOperand,
    result: AsmResult = None,
    inout: Sequence[ir.Value] = (),
    side_effects: bool = True,
    memory: bool = True,
    convergent: bool = True,
    name: str = "",
) -> ir.Value | tuple[ir.Value, ...]:
    """Emits any PTX, with constraints derived from the types.

    `$0`, `$1`... (or `${0}`) number the results, then the `inout` values, then the operands; any
    other `$` is text. A Python int is an immediate, an i1 a predicate, a shared pointer a 32-bit
    address, and an i8 sits in a 16-bit register. Labels and registers that the text declares are
    private to each copy of it. A result may be written before an operand is read.

    One `result` type gives one value. A sequence of them, or any `inout`, gives a tuple: the
    results, then the new `inout` values. Switch `side_effects`, `memory` (the clobber) or
    `convergent` off only for an instruction that does not synchronize.
    """
    if not isinstance(text, str):
        raise _not_ptx(text)
    if type(inout) is not tuple or inout:
        require_values(inout, "inout")
    target = settings_of(b.module).target
    instructions = _needs_of_text(text)
    for mnemonic, needs in instructions:
        if target and needs and not needs.allows(target):
            raise lacking(mnemonic, needs, target)
    effects = (side_effects, memory, convergent)
    return call_asm(b, text, operands, result, inout, *effects, name, len(instructions) > 1)


def call_asm(
    b: ir.IRBuilder,
    text: str,
    operands: Sequence[AsmOperand],
    result: AsmResult = None,
    inout: Sequence[ir.Value] = (),
    side_effects: bool = True,
    memory: bool = True,
    convergent: bool = True,
    name: str = "",
    writes_early: bool = False,
    whole: ir.Type | None = None,
) -> ir.Value | tuple[ir.Value, ...]:
    """`asm` for other builders, which have checked their own arguments.

    Unless it `writes_early`, the text reads all operands before it writes a result, since LLVM may
    give both one register. With `whole` the results stay together, in a struct of that type.
    """
    function = b.function
    settings = settings_of(function.parent)
    settings.dialect_in_use = True
    plain = settings.dialect == "libnvvm"
    output_types = list_results(result)
    results = len(output_types)
    tied = []
    for value in inout:
        output_types.append(value.type)
        tied.append(_to_register(b, value, plain)[0])
    registers, arguments, letters = [], [], ""
    for typ in output_types:
        register, letter = _register(typ, plain)
        registers.append(register)
        letters += letter
    for operand in operands:
        argument, letter = _to_register(b, operand, plain)
        arguments.append(argument)
        letters += letter
    arguments += tied

    outputs = len(registers)
    returned = ir.LiteralStructType(registers) if outputs > 1 else (*registers, VOID)[0]
    returned = returned if whole is None else whole
    signature = ir.FunctionType(returned, [value.type for value in arguments])
    template, constraints = _spelling(text, letters, results, outputs, memory, writes_early)
    callee = ir.InlineAsm(signature, template, constraints, side_effects)
    call = b.call(callee, arguments, name, attrs=["convergent"] * convergent)
    if convergent:
        mark_convergent(function)

    several = isinstance(result, (list, tuple))
    if whole is not None:
        return call
    if not outputs:
        return () if several else call
    if outputs == 1:
        value = _from_register(b, call, output_types[0])
        return (value,) if several or inout else value
    raw = [b.extract_value(call, index) for index in range(outputs)]
    return tuple(_from_register(b, *pair) for pair in zip(raw, output_types, strict=True))


def require_values(values: Sequence[ir.Value], what: str) -> None:
    if not isinstance(values, list | tuple) or not all(isinstance(v, ir.Value) for v in values):
        raise wrong_type(what, "a list of values, one for each register", values)


def mark_convergent(function: ir.Function) -> None:
    if "convergent" not in function.attributes:
        function.attributes.add("convergent")


def list_results(result: AsmResult) -> list[ir.Type]:
    if isinstance(result, (list, tuple)):
        return [*result]
    return [] if result is None or isinstance(result, ir.VoidType) else [result]


@lru_cache(maxsize=4096)
def _needs_of_text(text: str) -> tuple[tuple[str, Needs | None], ...]:
    """Each instruction, with what it needs if it has a record."""
    if not blank_comments(text).isascii() or "\0" in text:
        raise _not_ptx(text)
    return tuple(
        (each.mnemonic, needs_of_instruction(f"{each.mnemonic} {', '.join(each.operands)}"))
        for each in read_asm(text).instructions
    )


def _not_ptx(text: object) -> BuilderError:
    return BuilderError(f"the text must be a string of ASCII PTX, not {describe(text)}")


@lru_cache(maxsize=4096)
def _spelling(
    text: str, letters: str, results: int, outputs: int, memory: bool, writes_early: bool
) -> tuple[str, str]:
    """The asm's template and its constraints."""
    kinds = letters.replace(_WIDENED_PREDICATE, "r")
    written = "=&" if writes_early else "="
    constraints = [written + letter for letter in kinds[:outputs]] + [*kinds[outputs:]]
    constraints += map(str, range(results, outputs))
    if memory:
        constraints.append("~{memory}")
    return _template(text, letters, results, outputs), ",".join(constraints)


def _template(text: str, letters: str, results: int, outputs: int) -> str:
    """The text as it stands between the quotes of LLVM's `asm`, given each operand's constraint."""

    def dollar(match: re.Match[str]) -> str:
        digits = match[1] or match[2]
        if digits is None:
            return match[0] if match[3] else "$$"
        if len(digits) > 6 or int(digits) >= len(letters):
            raise BuilderError(
                f"the text uses {match[0]}, but there are {len(letters)} results and operands",
                cure="number the results from $0, then the operands",
            )
        return f"nvsync_p{int(digits)}" if letters[int(digits)] == _WIDENED_PREDICATE else match[0]

    code = _DOLLAR.sub(dollar, _with_harmless_comments(text))
    for index, letter in enumerate(letters):
        if letter == _WIDENED_PREDICATE:
            load = f" setp.ne.u32 nvsync_p{index}, ${index}, 0;" if index >= results else ""
            store = f"\n\tselp.u32 ${index}, 1, 0, nvsync_p{index};" if index < outputs else ""
            code = f".reg .pred nvsync_p{index};{load}\n\t{code}{store}"
    if may_declare_a_name(code):
        code = f"{{\n\t{code}\n\t}}"
    return re.sub(r'[^ -~]|["\\]', lambda match: f"\\{ord(match[0]):02X}", code)


def _with_harmless_comments(text: str) -> str:
    """ptxas rejects non-ASCII even in a comment, and LLVM would expand a `$` there."""
    code = blank_comments(text)
    return re.sub(r"[^\n -#%-~]", lambda odd: "?" if code[odd.start()] == " " else odd[0], text)


def _register(typ: ir.Type, plain: bool) -> tuple[ir.Type, str]:
    """The type that carries `typ` in a register, and its constraint.

    `plain` is for libNVVM, whose asm takes neither pointers nor predicates.
    """
    if typ is I32:
        return I32, "r"
    if isinstance(typ, ir.PointerType):
        return (
            (I32, "r") if typ.addrspace in _SHORT_ADDRESS_SPACES else (I64 if plain else typ, "l")
        )
    if isinstance(typ, ir.FloatType):
        return F32, "f"
    if isinstance(typ, ir.DoubleType):
        return F64, "d"
    if typ is I8:
        return I16, "h"
    if typ is I1:
        return (I32, _WIDENED_PREDICATE) if plain else (I1, "b")
    bits = bit_width(typ)
    if bits not in _INTEGER_CONSTRAINTS:
        raise BuilderError(
            f"no PTX register holds the type {typ}",
            cure="use a pointer, i1, i8, or a number or vector of 16, 32, 64 or 128 bits",
        )
    if plain and bits == 128:
        raise BuilderError(
            "libNVVM's asm takes no 128-bit operand",
            cure="pass two i64, and join them with mov.b128 in the text",
        )
    return ir.IntType(bits), _INTEGER_CONSTRAINTS[bits]


def _to_register(b: ir.IRBuilder, value: AsmOperand, plain: bool) -> tuple[ir.Value, str]:
    if isinstance(value, bool):
        value = I1(value)
    elif isinstance(value, float):
        raise BuilderError(
            f"the width of the operand {value} is unknown",
            cure=f"write ir.FloatType()({value}) or ir.DoubleType()({value})",
        )
    elif not isinstance(value, ir.Value):
        return exact(value, "an operand that is not an ir.Value", I64), "n"
    typ = value.type
    register, letter = _register(typ, plain)
    if register is typ:
        return value, "n" if isinstance(value, LateConstant) else letter
    if isinstance(typ, ir.PointerType):
        return b.ptrtoint(value, register), letter
    return (b.zext if isinstance(typ, ir.IntType) else b.bitcast)(value, register), letter


def _from_register(b: ir.IRBuilder, value: ir.Value, typ: ir.Type) -> ir.Value:
    if value.type is typ:
        return value
    if isinstance(typ, ir.PointerType):
        return b.inttoptr(value, typ)
    return b.trunc(value, typ) if isinstance(typ, ir.IntType) else b.bitcast(value, typ)
