"""The pre-flight of uses against definitions. LLVM links a mismatch, and the result is garbage."""

from __future__ import annotations

import re
from functools import lru_cache

from nvsync.errors import InputError
from nvsync.passes.outline import NAME, Call, Function, Outline, Range
from nvsync.passes.program import Program, error
from nvsync.passes.symbols import VARIABLE, check_name
from nvsync.upgrader.lexer import Lexer
from nvsync.upgrader.spans import Cursor

_CONVENTION = re.compile(r'(?<![\w%@."])(?:(?:fast|cold|tail)cc|ptx_kernel|ptx_device|cc ?\d+)\b')
_NUMBERED_CONVENTIONS = {"cc0": "ccc", "cc8": "fastcc", "cc71": "ptx_kernel", "cc72": "ptx_device"}
_VALUE_NAME = re.compile(rf"(?<=\S)\s++%{NAME}\s*+\Z")
_POINTER = re.compile(r"(addrspace\([1-9]\d*+\))?\s*+\*?\Z")
_SPACE = re.compile(r"addrspace\((\d++)\)")


def check_callee(program: Program, call: Call, name: str) -> None:
    module = call.function.module
    if callee := program.definition(module, name):
        _check_convention(call, "ptx_kernel" if callee.is_kernel else _convention(callee.prefix))
        _check_types(program, call, callee)
    elif declaration := module.by_name.get(name):
        check_name(module, call.at, name, "")  # It reaches the PTX only if it is called.
        _check_types(program, call, declaration)
        if name.startswith("__nv_"):
            _check_convention(call, "ccc")


def check_address_spaces(program: Program) -> None:
    """A variable that another module defines is declared in its space, or in the generic one."""
    if len(program.modules) == 1:
        return
    defined, declared = {}, []
    for module in program.modules:
        for match in VARIABLE.finditer(module.code):
            name, space = module.name_at(*match.span(1)), "".join(_SPACE.findall(match[2]))
            if "extern" in match[2]:
                declared.append((name, space, module, match.start()))
            elif "internal" not in match[2] and "private" not in match[2]:
                defined[name] = (space.lstrip("0") or "1", module)  # a generic one is global
    for name, space, module, offset in declared:
        wanted, owner = defined.get(name, (space, module))
        if space not in ("", "0", wanted):
            message = f"{name} is declared in addrspace({space}), but {owner.name} defines it in"
            cure = f"declare it in addrspace({wanted}), or rename one of them"
            raise error(module, offset, f"{message} addrspace({wanted})", cure)


def _check_convention(call: Call, wanted: str) -> None:
    # LLVM takes a call by another convention for unreachable, and deletes the code around it.
    module = call.function.module
    used = _convention(module.code[call.at : call.arguments])
    if used != wanted:
        message = f"{call.callee} has the calling convention {wanted}, but is called with {used}"
        cure = "give both the same; to share a kernel's code, move it into a plain function"
        raise error(module, call.at, message, cure)


def _convention(prefix: str) -> str:
    match = _CONVENTION.search(prefix)
    spelling = match[0].replace(" ", "") if match else "ccc"
    return _NUMBERED_CONVENTIONS.get(spelling, spelling)


def _check_types(program: Program, call: Call, callee: Function) -> None:
    module = call.function.module
    result = module.code[call.at + len("call") : call.arguments]
    used = _signature(module, result, module.items(call.arguments)[0])
    if callee not in program.signatures:
        types = _signature(callee.module, callee.prefix, callee.parameters)
        program.signatures[callee] = types if all(types) else []
    if not (wanted := program.signatures[callee]):
        return
    if wanted[-1] == "...":
        used[len(wanted) - 1 :] = ["..."]
    if used != wanted and all(used):
        found, expected = (f"{types[0]} ({', '.join(types[1:])})" for types in (used, wanted))
        place = callee.module.lexer.locate(callee.start)
        verb = "defined" if callee.is_definition else "declared"
        message = f"{callee.name} is called as {found}, but {verb} as {expected} at {place}"
        raise error(module, call.at, message, "give both the same types")


def _signature(module: Outline, result: str, items: list[Range]) -> list[str]:
    operands = (_VALUE_NAME.sub("", module.code[start:end]) for start, end in items)
    return [_type(text) for text in (result, *operands)]


@lru_cache(maxsize=4096)
def _type(text: str) -> str:
    """The first type in the text, as far as it means the same in every module; empty if none."""
    if text.strip() == "...":
        return "..."
    cursor = Cursor(Lexer(text), 0)
    try:
        cursor.attributes()
        spelling = " ".join(cursor.type().text.split())
    except InputError:
        return ""
    if spelling.startswith("ptr") or spelling.endswith("*"):
        pointer = _POINTER.search(spelling)
        return f"ptr {pointer[1]}" if pointer and pointer[1] else "ptr"
    if spelling.replace(" ", "").startswith(("%", "{", "<{", "[")):
        return "aggregate"
    if spelling.startswith("<"):
        return "vector"
    return spelling
