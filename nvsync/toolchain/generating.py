"""From prepared IR to PTX, in the lowest PTX ISA that LLVM accepts for it."""

from __future__ import annotations

from bisect import bisect_left
from typing import NamedTuple

from nvsync.errors import CompileError, NvsyncWarning
from nvsync.ir import IrModule
from nvsync.ir.module import LineTables
from nvsync.passes.flow import Flow
from nvsync.passes.initialisers import misprinted
from nvsync.passes.program import IrProgram
from nvsync.passes.stack_atomics import may_update_stack, updates_stack
from nvsync.passes.tensor_maps import check_tensor_maps, may_misplace_map
from nvsync.ptx.text import external_functions, with_version
from nvsync.target import LINE_METADATA
from nvsync.toolchain import complaints, llvm_errors, pool
from nvsync.toolchain.job import Job
from nvsync.toolchain.libdevice import libdevice_of
from nvsync.toolchain.plain import may_be_plain
from nvsync.toolchain.reading import Reading
from nvsync.toolchain.requests import (
    LLVM_VERSIONS,
    MOST_EXPECTED_BYTES,
    LlvmOutput,
    LlvmRequest,
    Rejected,
)
from nvsync.toolchain.unit import Unit

_MOST_LEARNED = 1024
# Line tables get edited. The others are not plain, or can make LLVM abort.
_NEVER_EXPECTED = (f"!{LINE_METADATA}", "!dbg", "define internal", "@__nv", "reflect")

# The versions that aborts have taught us, by target and set of intrinsics.
_learned: dict[tuple[str, frozenset[str]], int] = {}


class Generated(NamedTuple):
    unit: Unit  # the one that was given, or that with its stack guarded
    output: LlvmOutput
    warnings: list[NvsyncWarning]


def let_llvm_start(reading: Reading, job: Job) -> None:
    """Only where the passes are likely to change nothing, and LLVM is done as soon as they are."""
    text = reading.printed
    is_small = len(text) < MOST_EXPECTED_BYTES and not reading.complaint
    is_default = job.opt_level is None and not (job.lines or job.place_barriers)
    if is_small and is_default and not any(words in text for words in _NEVER_EXPECTED):
        pool.post("llvm.expect", text, str(job.target))


def generate(unit: Unit, job: Job) -> Generated:
    request = _request(unit, job)
    may_need_guards = not unit.guards_stack and may_update_stack(unit.program)
    miswritten = {v.name: error for module in unit.modules for v, error in misprinted(module)}
    try:
        output, printed = _generate_in_lowest_version(unit, request)
    except Rejected as rejection:
        raise llvm_errors.from_rejection(rejection, unit, job) from None
    except pool.Crash as crash:
        if may_need_guards:
            return generate(unit.with_stack_guards(), job)
        if miswritten and "Assertion" in crash.output:
            raise next(iter(miswritten.values())) from None
        raise llvm_errors.from_crash(crash, unit, request) from None
    except UnicodeError:
        raise CompileError("inline asm is not UTF-8", location=unit.whole()) from None
    # Only the optimised module shows what stays on the stack, and which variables are left.
    if may_need_guards and updates_stack(
        _optimised(output, unit), infers_spaces=job.opt_level != 0
    ):
        return generate(unit.with_stack_guards(), job)
    if may_misplace_map(unit.program):
        _check_tensor_maps(_optimised(output, unit), unit, job)
    if miswritten:
        for variable, error in misprinted(IrModule(output.ir)):
            raise miswritten.get(variable.name, error)
    for name in external_functions(output.ptx):
        if name.startswith("llvm."):
            raise complaints.unknown_intrinsic(name, unit.use(name))
        if name.startswith("__nv_") and not job.assemble and len(job.sources) == len(unit.texts):
            raise complaints.undefined(name, unit.use(name), job)
    if (needed := unit.program.ptx) > LLVM_VERSIONS[-1]:
        output = output._replace(ptx=with_version(output.ptx, needed))
    return Generated(unit, output, [*unit.program.warnings, *llvm_errors.warnings(printed, unit)])


def _optimised(output: LlvmOutput, unit: Unit) -> IrProgram:
    return IrProgram([IrModule(output.ir, unit.modules[0].name, LineTables())], unit.target)


def _check_tensor_maps(optimised: IrProgram, unit: Unit, job: Job) -> None:
    """A map whose address went through memory is used directly by now."""
    try:
        check_tensor_maps(optimised, Flow(optimised))
    except CompileError:
        if not unit.has_lines:
            generate(unit.with_lines(), job)  # which raises the same at the user's line
        raise


def _request(unit: Unit, job: Job) -> LlvmRequest:
    source = libdevice_of(job) if unit.calls_libdevice else None
    arch, libdevice = str(job.target), source.data if source else None
    learned = _learned.get((arch, unit.intrinsics), 0)
    version = max(learned, min(unit.program.ptx, LLVM_VERSIONS[-1]))
    hidden = frozenset(symbol.name for symbol in unit.program.hidden)
    is_default = job.opt_level is None and libdevice is None and not hidden
    looks_plain = is_default and all(map(may_be_plain, unit.modules))
    return LlvmRequest(unit.texts, libdevice, arch, version, job.opt_level, looks_plain, hidden)


def _generate_in_lowest_version(unit: Unit, request: LlvmRequest) -> tuple[LlvmOutput, str]:
    """An intrinsic that has no record may need a later ISA. LLVM says so only by aborting."""
    try:
        return pool.call("llvm.generate", request)
    except pool.Crash as crash:
        later = [request._replace(version=v) for v in LLVM_VERSIONS if v > request.version]
        if not (later and llvm_errors.survives(later[-1])):
            raise
        request = later[bisect_left(later[:-1], True, key=llvm_errors.survives)]
        if "Cannot select: intrinsic" in crash.output and len(_learned) < _MOST_LEARNED:
            _learned[request.arch, unit.intrinsics] = request.version
    return pool.call("llvm.generate", request)
