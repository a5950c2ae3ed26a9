"""Turns an operation's record into a call: its intrinsic where the dialect has it, else asm."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops.inline_asm import AsmOperand, AsmResult, call_asm, list_results, mark_convergent
from nvsync.ops.operands import I32, VOID, Bool, known_integer, predicate
from nvsync.ops.records import FieldValue, Form, OpRecord, fill
from nvsync.ops.settings import settings_of
from nvsync.target import DIALECTS, Needs, lacking

_AGE = {dialect: index for index, dialect in enumerate(DIALECTS)}


def emit(
    b: ir.IRBuilder,
    op: OpRecord,
    /,
    *operands: AsmOperand,
    result: AsmResult = None,
    inout: Sequence[ir.Value] = (),
    pred: Bool | None = None,
    intrinsic_operands: Sequence[ir.Value] | None = None,
    name: str = "",
    **fields: FieldValue,
) -> Any:
    """Emits the form of `op` that `fields` select, if the target has it. Results are as `asm`'s.

    The intrinsic takes the same operands as the PTX, unless `intrinsic_operands` are given.
    With `pred` the instruction runs only where that holds, and its results are undefined elsewhere.
    """
    form = op.form(fields)
    settings = settings_of(b.module)
    settings.dialect_in_use = True
    if settings.target and settings.target not in form.needs.targets:
        require(b, form.needs, form.opcode)
    if form.intrinsic and op.since and pred is None and _AGE[settings.dialect] >= _AGE[op.since]:
        if op.convergent:
            mark_convergent(b.function)
        arguments = operands if intrinsic_operands is None else intrinsic_operands
        return call_intrinsic(b, form.intrinsic, arguments, result, name)

    # ptxas counts barriers and checks ranges only where it sees an immediate.
    inputs = [*(map(_immediate_or_register, operands) if op.takes_immediates else operands)]
    text = f"{form.instruction};"
    if pred is not None:
        text = f"@${len(list_results(result)) + len(inout) + len(inputs)} {text}"
        inputs.append(predicate(b, pred))
    if op.before or op.after:
        text = f"{fill(op.before, fields)} {text} {fill(op.after, fields)}".strip()
    effects = (op.effect != "pure", op.effect == "memory", op.convergent)
    return call_asm(b, text, inputs, result, inout, *effects, name)


def available(b: ir.IRBuilder, needs: Needs) -> bool:
    """Whether to emit the native form: the target has it, or the module has no target."""
    target = settings_of(b.module).target
    return target is None or needs.allows(target)


def require(b: ir.IRBuilder, needs: Needs, what: str) -> None:
    target = settings_of(b.module).target
    if target and not needs.allows(target):
        raise lacking(what, needs, target)


def gated(b: ir.IRBuilder, op: OpRecord, /, **fields: FieldValue) -> Form:
    """The form, if the target has it: for an instruction that goes into a longer asm text."""
    form = op.form(fields)
    require(b, form.needs, form.opcode)
    return form


def call_intrinsic(
    b: ir.IRBuilder,
    intrinsic: str,
    arguments: Sequence[ir.Value],
    result: AsmResult = None,
    name: str = "",
) -> Any:
    """Calls the intrinsic with this full name, which is declared on first use."""
    several = isinstance(result, (list, tuple))
    returned = ir.LiteralStructType(result) if several else VOID if result is None else result
    module = b.module
    function = module.globals.get(intrinsic)
    if function is None:
        signature = ir.FunctionType(returned, [_opaque(value.type) for value in arguments])
        function = ir.Function(module, signature, intrinsic)
    signature = getattr(function, "ftype", None)
    types = tuple([value.type for value in arguments])
    if not (signature and signature.args == types and signature.return_type == returned):
        arguments = _fit_declaration(b, function, returned, arguments)
    call = b.call(function, arguments, name)
    return tuple(b.extract_value(call, i) for i in range(len(returned))) if several else call


def _fit_declaration(
    b: ir.IRBuilder, declared: ir.GlobalValue, returned: ir.Type, arguments: Sequence[ir.Value]
) -> list[ir.Value]:
    """The host's own declaration may have other pointee types, but no other difference."""
    needed = ir.FunctionType(_opaque(returned), [_opaque(value.type) for value in arguments])
    if getattr(declared, "ftype", None) != needed:
        raise BuilderError(
            f"the module declares {declared.name} with another type than {needed}",
            cure="correct or remove that declaration",
        )
    return [b.bitcast(*pair) for pair in zip(arguments, declared.ftype.args, strict=True)]


def _opaque(typ: ir.Type) -> ir.Type:
    return ir.PointerType(addrspace=typ.addrspace) if isinstance(typ, ir.PointerType) else typ


def _immediate_or_register(operand: AsmOperand) -> AsmOperand:
    number = known_integer(operand) if getattr(operand, "type", None) is I32 else None
    return operand if number is None else number
