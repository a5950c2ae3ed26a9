"""LLVM, from IR to PTX. Runs only in a worker."""

from __future__ import annotations

import mmap
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from time import perf_counter
from typing import Any, Literal

import llvmlite
import llvmlite.binding as llvm

from nvsync.errors import ToolchainError
from nvsync.ir import IrModule
from nvsync.llvmlite_internals import free_pass_manager, native_library_path
from nvsync.ptx.text import with_target
from nvsync.target import TRIPLE, Target
from nvsync.toolchain import plain
from nvsync.toolchain.requests import MOST_EXPECTED_BYTES, LlvmOutput, LlvmRequest, Rejected

if llvm.llvm_version_info < (22,):
    raise ToolchainError(
        f"llvmlite {llvmlite.__version__} holds LLVM {llvm.llvm_version_info[0]}, which turns the "
        "intrinsics that it lacks into external calls; compiling needs LLVM 22",
        cure="pip install 'llvmlite>=0.48'. The builders work with this llvmlite for a compiler "
        "of your own: see `dialect` in nvsync.set_target",
    )

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
# Unanswered, these two make libdevice approximate its divisions and square roots.
for _question in ("__CUDA_PREC_DIV", "__CUDA_PREC_SQRT"):
    llvm.set_option("nvsync", f"-nvvm-reflect-add={_question}=1")

_NAMES = re.compile(rb"not_intrinsic\0((?:llvm\.[\w.]++\0)++)")


def load() -> str:
    """The version. Asking for it ahead of time gets this module imported."""
    return ".".join(map(str, llvm.llvm_version_info))


def disassemble(bitcode: bytes) -> str:
    with llvm.create_context() as context, llvm.parse_bitcode(bitcode, context) as module:
        return str(module)


@dataclass
class _KeptModule:
    """The module that was printed last. Most need no repair, and come back as they are."""

    text: str
    resources: ExitStack
    module: Any
    promoted_for: str = ""  # the architecture, once its variables have left the stack
    is_plain: bool = False

    def is_ready_for(self, request: LlvmRequest) -> bool:
        return request.texts == (self.text,) and request.arch == self.promoted_for


_kept: list[_KeptModule] = []  # at most one


def reprint(text: str) -> tuple[str, str]:
    """The text as LLVM prints it, and the verifier's complaint."""
    while _kept:
        _kept.pop().resources.close()
    with ExitStack() as resources:
        context = resources.enter_context(llvm.create_context())
        module = resources.enter_context(_parse((text,), 0, context))
        printed = str(module)
        try:
            module.verify()
        except RuntimeError as error:
            return printed, str(error)
        if len(printed) < MOST_EXPECTED_BYTES:
            _kept.append(_KeptModule(printed, resources.pop_all(), module))
        return printed, ""


def reprint_broken(text: str) -> tuple[str, str]:
    """With debug info the parser verifies the module itself, and aborts."""
    llvm.set_option("nvsync", "-disable-auto-upgrade-debug-info=true")
    try:
        return reprint(text)
    finally:
        llvm.set_option("nvsync", "-disable-auto-upgrade-debug-info=false")


def expect(text: str, arch: str) -> None:
    """Begins on a module while the caller checks it."""
    if _kept and (kept := _kept[0]).text == text and not kept.promoted_for:
        target = Target.parse(arch)
        machine = _machine(target.llvm_name, target.oldest_ptx, 0)
        kept.is_plain, kept.promoted_for = _turns_out_plain(kept.module, machine, arch), arch


def generate(request: LlvmRequest) -> LlvmOutput:
    arch = Target.parse(request.arch).llvm_name
    machine = _machine(arch, request.version, _level(request))
    start = perf_counter()
    with ExitStack() as resources:
        if request.may_be_plain and _kept and _kept[0].is_ready_for(request):
            kept = _kept.pop()
            resources.push(kept.resources)
            module, is_plain, parsed = kept.module, kept.is_plain, start
        else:
            module, parsed = _link(request, resources), perf_counter()
            is_plain = request.may_be_plain and _turns_out_plain(module, machine, request.arch)
        _optimise(module, machine, None if is_plain else _level(request))
        ir = str(module)
        optimised = perf_counter()
        ptx = machine.emit_assembly(module)
    if arch != request.arch:  # LLVM lacks the chip, and has generated for its family
        ptx = with_target(ptx, Target.parse(request.arch))
    if "// callseq" in ptx:  # A machine goes on numbering calls, so the next PTX would differ.
        _machine.cache_clear()
    timings = {
        "parse": parsed - start,
        "optimise": optimised - parsed,
        "generate": perf_counter() - optimised,
    }
    return LlvmOutput(ir, ptx, timings)


def _link(request: LlvmRequest, resources: ExitStack) -> Any:
    context = resources.enter_context(llvm.create_context())
    module = resources.enter_context(_parse(request.texts, 0, context))
    for index in range(1, len(request.texts)):
        with _blame("link", index):
            module.link_in(_parse(request.texts, index, context))
    for function in module.functions if request.hidden else ():
        if function.name in request.hidden and not function.is_declaration:
            function.linkage = "internal"
    if request.libdevice is not None:
        with _blame("link", len(request.texts)):
            _link_libdevice(module, request.libdevice, context)
    return module


def survives(request: LlvmRequest) -> bool:
    """Whether `generate` succeeds. A fork dies in our place, and is much cheaper to replace."""
    child = os.fork()
    if not child:
        try:
            generate(request)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def intrinsic_names() -> list[str]:
    """The names in LLVM's table of intrinsics, which llvmlite has no function to list."""
    with (
        open(native_library_path(), "rb") as library,  # noqa: PTH123
        mmap.mmap(library.fileno(), 0, access=mmap.ACCESS_READ) as contents,
    ):
        start = contents.find(b"not_intrinsic\0llvm.")
        table = _NAMES.match(contents, start) if start >= 0 else None
        return table[1].decode().split("\0")[:-1] if table else []


@cache
def _machine(arch: str, version: int, level: int) -> Any:
    return llvm.Target.from_triple(TRIPLE).create_target_machine(arch, f"+ptx{version}", opt=level)


@contextmanager
def _blame(stage: Literal["parse", "link"], index: int) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise Rejected(stage, index, str(error)) from None


def _parse(texts: tuple[str, ...], index: int, context: Any) -> Any:
    with _blame("parse", index):
        return llvm.parse_assembly(texts[index], context)


def _level(request: LlvmRequest) -> int:
    return 3 if request.opt_level is None else request.opt_level


def _optimise(module: Any, machine: Any, level: int | None) -> None:
    """With no level, the short pipeline."""
    if level is None:
        for function in module.functions:
            if not function.is_declaration:
                with _pass_builder(machine, 1) as builder:
                    _run(builder.getFunctionPassManager(), function, builder)
    else:
        with _pass_builder(machine, level) as builder:
            _run(builder.getModulePassManager(), module, builder)


def _turns_out_plain(module: Any, machine: Any, arch: str) -> bool:
    with _pass_builder(machine, 0) as builder:
        manager = builder.getModulePassManager()  # which gives special registers their ranges
        manager.add_sroa_pass()
        manager.add_global_dead_code_eliminate_pass()
        _run(manager, module, builder)
    return plain.is_plain(IrModule(str(module)), Target.parse(arch).sm)


def _pass_builder(machine: Any, level: int) -> Any:
    return llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(level))


def _run(manager: Any, code: Any, builder: Any) -> None:
    manager.run(code, builder)
    free_pass_manager(manager)


def _link_libdevice(module: Any, libdevice: bytes, context: Any) -> None:
    missing = [function.name for function in module.functions if function.is_declaration]
    wanted = frozenset(name for name in missing if name.startswith("__nv_"))
    library = llvm.parse_bitcode(_excerpt(libdevice, wanted), context)
    for function in library.functions:
        if function.name in wanted:
            theirs = str(function.global_value_type)
            if theirs != str(module.get_function(function.name).global_value_type):
                name = function.name
                library.close()
                raise RuntimeError(f"{name} has the type {theirs}")
    library.triple, library.data_layout = module.triple, module.data_layout
    module.link_in(library)
    for function in map(module.get_function, wanted):
        if not function.is_declaration:
            function.linkage = "internal"


@lru_cache(maxsize=32)
def _excerpt(libdevice: bytes, wanted: frozenset[str]) -> bytes:
    """The wanted functions and what they use. Reading all of libdevice doubles a small compile."""
    with llvm.create_context() as context, llvm.parse_bitcode(libdevice, context) as library:
        for function in library.functions:
            if not function.is_declaration and function.name not in wanted:
                function.linkage = "internal"
        manager = llvm.create_new_module_pass_manager()
        manager.add_global_dead_code_eliminate_pass()
        with _pass_builder(_machine("sm_75", 63, 0), 0) as builder:
            _run(manager, library, builder)
        bitcode: bytes = library.as_bitcode()
        return bitcode
