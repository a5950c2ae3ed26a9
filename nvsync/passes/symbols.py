"""The pre-flight of functions and variables: their names, attributes and initial values."""

from __future__ import annotations

import re

from nvsync.passes.outline import NAME, Function, Outline, word
from nvsync.passes.program import Program, error
from nvsync.target import needs

_PTX_NAME = re.compile(r"(?!WARP_SZ$)(?:[A-Za-z][\w$]*|[_$][\w$]+)", re.ASCII)
_VARIABLE = re.compile(
    rf"@({NAME})\s*+=((?:\s*+(?!global\b|constant\b)\w++(?:\s*+\(\w++\))?)*+)\s*+(?:global|constant)\b"
)
_NEXT_ENTITY = re.compile(r"[@!]|\b(?:define|declare|attributes)\b|\Z")
_UNSET = re.compile(r"\b(?:undef|poison)\b")
_ZERO = re.compile(r"\s(?:zeroinitializer|null|false|0x?0*(?:\.0*(?:e\+0+)?)?)\s*(?:,|$)")
_DISCARDABLE = re.compile(r"\b(?:linkonce|linkonce_odr|available_externally)\b")
_LOCAL = re.compile(r"\b(?:internal|private)\b")
_SHARED = re.compile(r"addrspace\s*\(3\)")

# LLVM drops each of these without a word where the target or the PTX ISA is too old.
_CLUSTER = needs(90, 78)
_KERNEL_ATTRIBUTES = {
    "cluster_dim": _CLUSTER,
    "maxclusterrank": _CLUSTER,
    "cluster_max_blocks": _CLUSTER,
    "blocksareclusters": needs(90, 90),
    "grid_constant": needs(70, 77),
}
_ATTRIBUTE = re.compile(rf"""(?:"nvvm\.|\s)({"|".join(_KERNEL_ATTRIBUTES)})""")
_CLUSTER_POINTER = word("addrspace", r"\(7\)")


def check_symbols(program: Program, module: Outline) -> None:
    for function in module.definitions:
        _check_name(module, function.start, function.name, function.prefix)
    for match in _VARIABLE.finditer(module.code):
        name = module.name_at(*match.span(1))
        if not name.startswith("llvm."):
            _check_name(module, match.start(), name, match[2])
        if _SHARED.search(match[2]) and "extern" not in match[2]:
            _check_shared_value(program, module, name, match)
    if any(attribute in module.code for attribute in _KERNEL_ATTRIBUTES):
        for function in module.definitions:
            _check_kernel_attributes(program, function)
    if "addrspace(7)" in module.code:
        for _, match in module.find(_CLUSTER_POINTER):
            program.require(_CLUSTER, "shared::cluster memory", module, match.start())


def _check_name(module: Outline, offset: int, name: str, prefix: str) -> None:
    if _PTX_NAME.fullmatch(name) or _DISCARDABLE.search(prefix):
        return
    # LLVM numbers unnamed symbols and respells local ones, but leaves a leading digit.
    if name.isdigit() or (_LOCAL.search(prefix) and not name[:1].isdigit() and name != "_"):
        return
    spelling = re.sub(r"[^\w$]", "_", name, flags=re.ASCII)
    spelling = spelling if _PTX_NAME.fullmatch(spelling) else f"_{spelling}_"
    raise error(
        module,
        offset,
        f"PTX cannot spell the symbol '{name}': a name holds only ASCII letters, digits, _ and $,"
        " and does not start with a digit",
        f"rename it, to {spelling} for example",
    )


def _check_shared_value(
    program: Program, module: Outline, name: str, declaration: re.Match[str]
) -> None:
    end = _NEXT_ENTITY.search(module.code, declaration.end())
    assert end
    rest = module.code[declaration.end() : end.start()]
    if _UNSET.search(rest):
        return
    cure = "make its initialiser undef, and store the value in the kernel, before a barrier"
    message = f"the shared variable '{name}' has an initial value, but shared memory starts unset"
    if not _ZERO.search(rest):
        raise error(module, declaration.start(), message, cure)
    program.warn(module, declaration.start(), f"{message}: it is not zeroed", cure)


def _check_kernel_attributes(program: Program, function: Function) -> None:
    module = function.module
    parameters = (module.code[start:end] for start, end in function.parameters)
    spelt = " ".join((function.attributes, *function.annotations, *parameters))
    for match in _ATTRIBUTE.finditer(spelt):
        program.require(_KERNEL_ATTRIBUTES[match[1]], match[1], module, function.start)
