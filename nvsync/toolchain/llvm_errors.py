"""Turns what LLVM says, or its dying words, into errors at the user's own line."""

from __future__ import annotations

import re

from nvsync.errors import CompileError, InputError, Location, NvsyncError, NvsyncWarning
from nvsync.source import Source
from nvsync.target import Target
from nvsync.toolchain import pool
from nvsync.toolchain.complaints import crashed, defined_twice, find_targets, lacking, last_words
from nvsync.toolchain.job import Job
from nvsync.toolchain.requests import LLVM_VERSIONS, LlvmRequest, Rejected
from nvsync.toolchain.unit import Unit

_MATH = "sin|cos|tan|asin|acos|atan|atan2|sinh|cosh|tanh|exp|exp2|exp10|log|log2|log10|pow"


def from_rejection(rejection: Rejected, unit: Unit, job: Job) -> NvsyncError:
    if rejection.index == len(unit.texts):
        if wrong := re.fullmatch(r"(\w+) has the type (.*)", rejection.text):
            message = f"{wrong[1]} is declared with other types than libdevice's"
            return CompileError(message, location=unit.use(wrong[1]), cure=f"make it {wrong[2]}")
        name = job.libdevice.name if isinstance(job.libdevice, Source) else "libdevice"
        reason = rejection.text.strip().splitlines()[-1]
        return InputError(f"cannot link this as libdevice: {reason}", location=Location(name))
    if twice := re.search(r"named '(.*)': symbol multiply defined", rejection.text):
        return defined_twice(twice[1], unit.definitions(twice[1]) or [unit.whole(rejection.index)])
    location = unit.whole(rejection.index)
    return CompileError(
        f"cannot {rejection.stage} the module: {rejection.text.strip()}", location=location
    )


def from_crash(crash: pool.Crash, unit: Unit, request: LlvmRequest) -> NvsyncError:
    if not (reason := last_words(crash)):
        return crashed(crash, unit.whole())
    if intrinsic := re.match(r"Cannot select: intrinsic %(\S+)", reason):
        return _unavailable(intrinsic[1], _use_of_intrinsic(intrinsic[1], unit), unit, request)
    if reason.startswith("Cannot select"):
        return _no_instruction(crash.output, unit, request)
    location = _mentioned(reason, unit)
    if (working := _working_targets(request)) and unit.target not in working:
        return lacking(f"this code ({reason})", location, unit.target, working)
    return crashed(crash, location)


def warnings(printed: str, unit: Unit) -> list[NvsyncWarning]:
    """What LLVM printed on its way to success."""
    found = {
        (text, location): NvsyncWarning(f"LLVM: {text}", location=location)
        for said, location in (*unit.said, (printed, unit.whole()))
        for text in re.findall(r"warning: (.*?)(?: in <string>)?$", said, re.MULTILINE)
    }
    return list(found.values())


def survives(request: LlvmRequest) -> bool:
    return bool(pool.call("llvm.survives", request)[0])


def _working_targets(request: LlvmRequest) -> set[Target]:
    newest = request._replace(version=LLVM_VERSIONS[-1])
    return find_targets(lambda target: survives(newest._replace(arch=str(target))))


def _unavailable(what: str, location: Location, unit: Unit, request: LlvmRequest) -> NvsyncError:
    working = _working_targets(request)
    if working and unit.target not in working:
        return lacking(what, location, unit.target, working)
    return CompileError(f"LLVM cannot compile {what} for {unit.target}", location=location)


def _use_of_intrinsic(name: str, unit: Unit) -> Location:
    """LLVM names an overloaded intrinsic without its types."""
    overloads = sorted(n for n in unit.intrinsics if f"{n}.".startswith(f"{name}."))
    return unit.use(overloads[0] if overloads else name)


def _no_instruction(output: str, unit: Unit, request: LlvmRequest) -> NvsyncError:
    node = re.search(r"Cannot select: \w+: (\S+) = ([\w:]+)", output)
    result, operation = node.groups() if node else ("", "an operation")
    location = _place_of_node(output, unit, request)
    if re.fullmatch(f"f({_MATH})", operation):
        suffix = "" if result == "f64" else "f"
        return CompileError(
            f"PTX has no exact instruction for llvm.{operation[1:]}.{result}",
            location=location,
            cure=f"call __nv_{operation[1:]}{suffix}, which is linked from libdevice",
        )
    return _unavailable(f"{operation} of {result}", location, unit, request)


def _place_of_node(output: str, unit: Unit, request: LlvmRequest) -> Location:
    """With line tables, LLVM prints the source line of the node that it cannot select."""
    try:
        pool.call("llvm.generate", request._replace(texts=unit.with_lines().texts))
    except pool.Crash as crash:
        output = crash.output
    function = re.search(r"^In function: (.*)", output, re.MULTILINE)
    place = re.search(r"Cannot select: .*, (.+?):([1-9]\d*)(?::\d+)?(?: @\[.*)?\n", output)
    if place:
        return Location(place[1], int(place[2]), function=function[1] if function else None)
    return unit.definition(function[1]) if function else unit.whole()


def _mentioned(reason: str, unit: Unit) -> Location:
    """The first place that holds what the message quotes."""
    patterns = [r"\bfp128\b"] if "library call" in reason else []
    if attribute := re.search(r"attribute (\S+) in (\S+)", reason):
        patterns += [rf'"{re.escape(attribute[2])}"="[^"]*{re.escape(attribute[1])}']
    for match in re.finditer(r"""(['"])(.+?)\1""", reason):
        word = re.escape(match[2].partition(" ")[0] if "asm string" in reason else match[2])
        patterns += [rf'\basm\b.*",\s*"[^"]*\b{word}\b'] if "constraint" in reason else []
        patterns += [rf"\basm\b.*{word}.*\$"] if "asm string" in reason else []
        patterns += [rf'[@"]{word}(?![-\w$.])']
    return unit.first(*patterns) or unit.whole()
