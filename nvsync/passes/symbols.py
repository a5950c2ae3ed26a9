"""The pre-flight of functions and variables: their names, attributes and initial values."""

from __future__ import annotations

import re

from nvsync.passes.outline import NAME, Function, Outline, word
from nvsync.passes.program import Program, error
from nvsync.ptx.syntax import RESERVED_NAMES, SYMBOL
from nvsync.target import CLUSTERS, needs

_KIND = r"(?:global|constant|alias)\b"
VARIABLE = re.compile(rf"@({NAME})\s*+=((?:\s*+(?!{_KIND})\w++(?:\s*+\(\w++\))?)*+)\s*+{_KIND}")
_NEXT_ENTITY = re.compile(r"[@!]|\b(?:define|declare|attributes)\b|\Z")
# As the whole value, and not as one element.
_UNSET = re.compile(r"\b(?:undef|poison)\b(?!\s*+[]}>]|\s*+,\s*+(?!align|section|comdat|\Z))")
_ZERO = re.compile(r"\s(?:zeroinitializer|null|false|0x?0*(?:\.0*(?:e\+0+)?)?)\s*(?:,|$)")
_DISCARDABLE = re.compile(r"\b(?:linkonce|linkonce_odr|available_externally)\b")
_LOCAL = re.compile(r"\b(?:internal|private)\b")
_RETURNS_NOTHING = re.compile(r"\bvoid\s*\Z")

# LLVM drops each of these without a word where the target or the PTX ISA is too old.
_KERNEL_ATTRIBUTES = {
    "cluster_dim": CLUSTERS,
    "maxclusterrank": CLUSTERS,
    "cluster_max_blocks": CLUSTERS,
    "blocksareclusters": needs(90, 90),
    "grid_constant": needs(70, 77),
}
_ATTRIBUTE = re.compile(rf"""(?:"nvvm\.|\s)({"|".join(_KERNEL_ATTRIBUTES)})""")
_HAS_ELEMENTS = re.compile(r"\s*+\[\s*+[1-9]")
_IN_SPACE = r"\w++ addrspace\(([13457])\)\*?+(?!\*| addrspace)"
_CAST = word("addrspacecast", rf" \(?{_IN_SPACE} [%@]{NAME} to {_IN_SPACE}")
_CLUSTER_POINTER = word("addrspace", r"\(7\)")


def check_symbols(program: Program, module: Outline) -> None:
    for function in module.definitions:
        check_name(module, function.start, function.name, function.prefix)
        if function.is_kernel:
            _check_kernel(program, function)
    for match in VARIABLE.finditer(module.code):
        name = module.name_at(*match.span(1))
        if not name.startswith("llvm."):
            check_name(module, match.start(), name, match[2])
        elif name == "llvm.global_ctors" and _HAS_ELEMENTS.match(module.code, match.end()):
            message = "no launch runs the global constructors, so what they set stays unset"
            program.warn(module, match.start(), message, "use constant initialisers, or a kernel")
        if "thread_local" in match[2]:
            message = f"'{name}' is thread_local, which NVPTX ignores: all threads would share it"
            raise error(module, match.start(), message, "use an alloca, or one element per thread")
        if "addrspace(3)" in match[2] and "extern" not in match[2]:
            _check_shared_value(program, module, name, match)
    _check_casts(module)
    if "addrspace(7)" in module.code:
        for _, match in module.find(_CLUSTER_POINTER):
            program.require(CLUSTERS, "shared::cluster memory", module, match.start())


def _check_casts(module: Outline) -> None:
    for match in _CAST.finditer(module.code):
        if {match[1], match[2]} != {"3", "7"} and match[1] != match[2]:
            message = f"an address in addrspace({match[1]}) cannot be one in addrspace({match[2]})"
            cure = "cast to a generic pointer, which reaches both"
            raise error(module, match.start(), message, cure)


def _is_spellable(name: str) -> bool:
    return bool(SYMBOL.fullmatch(name)) and name not in RESERVED_NAMES


def check_name(module: Outline, offset: int, name: str, prefix: str) -> None:
    # What is discardable is mostly inlined. Otherwise the assembler names it, if it is ASCII.
    if _is_spellable(name) or (_DISCARDABLE.search(prefix) and name.isascii()):
        return
    # LLVM numbers unnamed symbols and respells local ones, but leaves a leading digit.
    if name.isdigit() or (_LOCAL.search(prefix) and not name[:1].isdigit() and name != "_"):
        return
    spelling = re.sub(r"[^\w$]", "_", name, flags=re.ASCII)
    spelling = spelling if _is_spellable(spelling) else f"_{spelling}_"
    raise error(
        module,
        offset,
        f"PTX cannot spell the symbol '{name}': a name holds only ASCII letters, digits, _ and $,"
        " does not start with a digit, and is not one of the assembler's own words",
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


def _check_kernel(program: Program, kernel: Function) -> None:
    module = kernel.module
    if not _RETURNS_NOTHING.search(kernel.prefix):
        cure = "make it return void, and store the result through a pointer"
        raise error(module, kernel.start, "a kernel cannot return a value", cure)
    if (kernel.is_local or _DISCARDABLE.search(kernel.prefix)) and not module.keeps_symbols:
        message = "the kernel's linkage lets LLVM remove it, since nothing calls it"
        program.warn(module, kernel.start, message, "give it external or weak linkage")
    header = module.code[kernel.start : kernel.header_end]
    for match in _ATTRIBUTE.finditer(" ".join((header, kernel.attributes, *kernel.annotations))):
        program.require(_KERNEL_ATTRIBUTES[match[1]], match[1], module, kernel.start)
