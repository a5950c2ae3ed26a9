"""The pre-flight of uses against definitions. LLVM links a mismatch, and the result is garbage."""

from __future__ import annotations

from collections.abc import Iterable

from nvsync.ir import IrFunction, IrInstruction, Type
from nvsync.passes.program import IrProgram, error
from nvsync.passes.symbols import check_name


def check_callee(program: IrProgram, call: IrInstruction, name: str) -> None:
    module = call.function.module
    if callee := program.definition(module, name):
        _check_convention(call, _convention(callee.keywords))
        _check_types(call, callee)
    elif declaration := module.functions.get(name):
        check_name(program, declaration, call)  # It reaches the PTX only if it is called.
        _check_types(call, declaration)
        if name.startswith("__nv_"):
            _check_convention(call, "ccc")


def check_address_spaces(program: IrProgram) -> None:
    """A variable that another module defines is declared in its space, or in the generic one."""
    if len(program.modules) == 1:
        return
    variables = [each for module in program.modules for each in module.variables.values()]
    defined = {each.name: each for each in variables if each.is_definition and not each.is_local}
    for variable in variables:
        if not variable.is_definition and (definition := defined.get(variable.name)):
            space, wanted = variable.type.space, definition.type.space or 1  # generic is global
            if space not in (0, wanted):
                raise error(
                    variable,
                    f"{variable.name} is declared in addrspace({space}), but"
                    f" {definition.module.name} defines it in addrspace({wanted})",
                    f"declare it in addrspace({wanted}), or rename one of them",
                )


def _check_convention(call: IrInstruction, wanted: str) -> None:
    # LLVM takes a call by another convention for unreachable, and deletes the code around it.
    if (used := _convention(call.flags)) != wanted:
        message = f"{call.callee} has the calling convention {wanted}, but is called with {used}"
        cure = "give both the same; to share a kernel's code, move it into a plain function"
        raise error(call, message, cure)


def _convention(keywords: Iterable[str]) -> str:
    found = (w for w in keywords if w.endswith("cc") or w.startswith(("cc", "ptx_", "spir_")))
    return next(found, "ccc")


def _check_types(call: IrInstruction, callee: IrFunction) -> None:
    used = [_portable_name(kind) for kind in (call.type, *call.operand_types)]
    wanted = [
        _portable_name(kind) for kind in (callee.result, *(p.type for p in callee.parameters))
    ]
    if callee.is_variadic:
        used[len(wanted) :] = ["..."]
        wanted.append("...")
    if used != wanted:
        found, expected = (f"{types[0]} ({', '.join(types[1:])})" for types in (used, wanted))
        verb = "defined" if callee.is_definition else "declared"
        message = f"{callee.name} is called as {found}, but {verb} as {expected}"
        raise error(call, f"{message} at {callee.ir_location}", "give both the same types")


def _portable_name(kind: Type) -> str:
    """The type, as far as it means the same in every module."""
    names = {"struct": "aggregate", "array": "aggregate", "vector": "vector"}
    return names.get(kind.kind, kind.text)
