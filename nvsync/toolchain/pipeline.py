"""The stages of one compile, in order."""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter

from nvsync.errors import InputError, Location, NvsyncWarning
from nvsync.passes.header import stored_targets
from nvsync.ptx.text import huge_register_bank, stated_target, with_version
from nvsync.source import Source
from nvsync.target import OLDEST_CUBIN_SM, TARGET_METADATA, TARGETS, Target
from nvsync.toolchain import assembler_errors, assembler_warnings, assembling
from nvsync.toolchain.assembler_inputs import AssemblerInputs
from nvsync.toolchain.binary import Binary
from nvsync.toolchain.complaints import lacking
from nvsync.toolchain.generating import generate, let_llvm_start
from nvsync.toolchain.job import Job, is_ptx, text_of
from nvsync.toolchain.reading import read
from nvsync.toolchain.unit import Unit

_STORED = TARGET_METADATA.encode()


def own_target(sources: Sequence[Source]) -> Target | None:
    """The target that the modules store or, with none, that the PTX states."""
    storing = (s for s in sources if s.is_bitcode or (_STORED in s.data and not is_ptx(s)))
    stored = max(stored_targets([read(source).module() for source in storing]), default=None)
    stated = (stated_target(source.text) for source in sources if is_ptx(source))
    return stored or max((Target.parse(found.text) for found in stated if found), default=None)


def _read_ptx(source: Source, target: Target) -> str:
    text = text_of(source)
    found = stated_target(text)
    if found and (stated := TARGETS.get(found.text)) and not stated.runs_on(target):
        working = {each for each in TARGETS.values() if stated.runs_on(each)}
        raise lacking("this PTX", Location(source.name, found.line), target, working)
    if found := huge_register_bank(text):  # The assembler would allocate every one.
        message = "a .reg declares ten million registers or more"
        raise InputError(message, location=Location(source.name, found.line))
    return text


def build(job: Job) -> Binary:
    start = perf_counter()
    readings = [read(source) for source in job.sources if not is_ptx(source)]
    names = [source.name for source in job.sources if is_ptx(source)]
    texts = [_read_ptx(source, job.target) for source in job.sources if is_ptx(source)]
    if len(readings) == 1:
        let_llvm_start(readings[0], job)
    unit = Unit(readings, job, lines=job.lines) if readings else None
    timings = {"prepare": perf_counter() - start}
    ir, cubin, log = "", None, ""
    warnings: list[NvsyncWarning] = []
    if unit:
        _let_assembler_start(unit, job)
        unit, output, warnings = generate(unit, job)
        ir = output.ir
        names.insert(0, readings[0].name)
        texts.insert(0, output.ptx)
        timings |= output.timings
    inputs = AssemblerInputs(job, names, texts, unit)
    if job.assemble:
        start = perf_counter()
        cubin, log, notes = _assemble(inputs)
        warnings += notes
        timings["assemble"] = perf_counter() - start
    if "'setmaxnreg' ignored" not in log:
        warnings += assembler_warnings.starved_requests(inputs)
    if job.target.sm < OLDEST_CUBIN_SM:
        cubin = None
    ptx, *extra = texts
    log = unit.notes + log if unit else log
    return Binary(str(job.target), ir, ptx, tuple(extra), cubin, log, tuple(warnings), timings)


def _let_assembler_start(unit: Unit, job: Job) -> None:
    is_alone = len(job.sources) == len(unit.texts)
    if job.assemble and is_alone and not (job.whole_program or unit.setmaxnreg):
        assembling.expect(job.target, unit.program.ptx)


def _assemble(inputs: AssemblerInputs) -> tuple[bytes, str, list[NvsyncWarning]]:
    """Raises the version of the first text where asm that has no record needs a later ISA."""
    job, texts, unit = inputs.job, inputs.texts, inputs.unit
    attempt = assembling.attempt(texts, job.target, job)
    while unit and (asked := assembling.version_asked_for(attempt.errors) or 0) > inputs.version:
        inputs.version = asked
        texts[0] = with_version(texts[0], asked)
        attempt = assembling.attempt(texts, job.target, job)
    if attempt.cubin is None or attempt.errors:
        raise assembler_errors.error(inputs, attempt)
    if unit:
        _let_assembler_start(unit, job)  # The next compile is likely to be of the same kind.
    return attempt.cubin, attempt.log, assembler_warnings.warnings(inputs, attempt)
