"""The pre-flight of functions and variables: their names, attributes and address spaces."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from nvsync.ir import Constant, IrFunction, IrInstruction, IrModule, IrSymbol, IrVariable, Value
from nvsync.ir.cfg import closure
from nvsync.passes.initialisers import check_shared_value
from nvsync.passes.program import Culprit, IrProgram, error
from nvsync.ptx.syntax import RESERVED_NAMES, SYMBOL, integer
from nvsync.target import CLUSTERS, MAX_THREADS, needs

_DISCARDABLE = ("linkonce", "linkonce_odr", "available_externally")
_KEEPERS = ("llvm.used", "llvm.compiler.used")  # lists of what stays although nothing uses it
_SPECIFIC_SPACES = {1, 3, 4, 5, 7}

# LLVM drops each of these without a word where the target or the PTX ISA is too old.
_KERNEL_ATTRIBUTES = {
    "cluster_dim": CLUSTERS,
    "maxclusterrank": CLUSTERS,
    "blocksareclusters": needs(90, 90),
    "grid_constant": needs(70, 77),
}


def check_symbols(program: IrProgram, module: IrModule) -> None:
    for function in module.definitions:
        check_name(program, function, function)
        if function.is_kernel:
            _check_kernel(program, function)
    for variable in module.variables.values():
        _check_variable(program, variable)
    for culprit in _mentioning(module, "addrspacecast"):
        _check_casts(culprit)
    for culprit in _mentioning(module, "addrspace(7)"):
        if not isinstance(culprit, IrVariable):
            program.require(CLUSTERS, "shared::cluster memory", culprit)


def _mentioning(module: IrModule, word: str) -> Iterator[Culprit]:
    if word in module.text:
        yield from (variable for variable in module.variables.values() if word in variable.text)
        for function in (each for each in module.definitions if word in each.text):
            if word in function.header_text:
                yield function
            yield from (each for each in function.instructions if word in each.text)


def _check_variable(program: IrProgram, variable: IrVariable) -> None:
    name = variable.name
    if not name.startswith("llvm."):
        check_name(program, variable, variable)
    elif name == "llvm.global_ctors" and variable.value_type.count:
        message = "no launch runs the global constructors, so what they set stays unset"
        program.warn(variable, message, "use constant initialisers, or a kernel")
    if any(word.startswith("thread_local") for word in variable.keywords):
        message = f"'{name}' is thread_local, which NVPTX ignores: all threads would share it"
        raise error(variable, message, "use an alloca, or one element per thread")
    if "addrspace(3)" in variable.keywords:
        check_shared_value(program, variable)


def _check_casts(culprit: Culprit) -> None:
    if culprit.text.partition("addrspacecast")[2].count("addrspace(") < 2:
        return
    first = culprit.initialiser if isinstance(culprit, IrVariable) else culprit

    def parts(value: Value) -> Iterator[Value]:
        if isinstance(value, Constant | IrInstruction):
            yield from (each for each in value.operands if isinstance(each, Constant))

    for value in closure([first] if first else [], parts):
        if isinstance(value, Constant | IrInstruction) and value.opcode == "addrspacecast":
            source = value.operands[0]
            spaces = {source.type.space, value.type.space}
            is_literal = isinstance(source, Constant) and not source.opcode
            if spaces <= _SPECIFIC_SPACES and spaces != {3, 7} and not is_literal:
                raise error(
                    culprit,
                    f"an address in addrspace({source.type.space}) cannot be one in"
                    f" addrspace({value.type.space})",
                    "cast to a generic pointer, which reaches both",
                )


def _is_spellable(name: str) -> bool:
    return bool(SYMBOL.fullmatch(name)) and name not in RESERVED_NAMES


def check_name(program: IrProgram, symbol: IrSymbol, culprit: Culprit) -> None:
    name = symbol.name
    # What is discardable is mostly inlined. Otherwise the assembler names it, if it is ASCII.
    if _is_spellable(name) or (symbol.linkage in _DISCARDABLE and name.isascii()):
        return
    # LLVM numbers unnamed symbols and respells local ones, but leaves a leading digit.
    is_local = symbol.is_local or symbol in program.hidden
    if symbol.spelling[1:].isdigit() or (is_local and not name[:1].isdigit() and name != "_"):
        return
    spelling = "".join(c if c == "$" or (c.isascii() and c.isalnum()) else "_" for c in name)
    spelling = spelling if _is_spellable(spelling) else f"_{spelling}_"
    raise error(
        culprit,
        f"PTX cannot spell the symbol '{name}': a name holds only ASCII letters, digits, _ and $,"
        " does not start with a digit, and is not one of the assembler's own words",
        f"rename it, to {spelling} for example",
    )


def _check_kernel(program: IrProgram, kernel: IrFunction) -> None:
    if kernel.result.text != "void":
        cure = "make it return void, and store the result through a pointer"
        raise error(kernel, "a kernel cannot return a value", cure)
    sizes = (kernel.attribute("nvvm.reqntid") or "").split(",")
    if (threads := prod(integer(size.strip()) or 1 for size in sizes)) > MAX_THREADS:
        message = f"the kernel requires {threads} threads, and a block has at most {MAX_THREADS}"
        raise error(kernel, message, "lower its reqntid")  # Both tools would accept it.
    is_kept = any(name in kernel.module.variables for name in _KEEPERS)
    if (kernel.is_local or kernel.linkage in _DISCARDABLE) and not is_kept:
        message = "the kernel's linkage lets LLVM remove it, since nothing calls it"
        program.warn(kernel, message, "give it external or weak linkage")
    for attribute in (*(a for p in kernel.parameters for a in p.attributes), *kernel.attributes):
        key = attribute.partition("=")[0].strip('"').removeprefix("nvvm.")
        if key in _KERNEL_ATTRIBUTES:
            program.require(_KERNEL_ATTRIBUTES[key], key, kernel)
