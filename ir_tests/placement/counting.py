"""Strips a module's barriers, and counts those that a run executes."""

import re
import warnings

import nvsync

_PLAIN = re.compile(
    r'^.*call void @"?llvm\.nvvm\.barrier(?:0"?\(\)|\.cta\.sync\.aligned\.all"?\(i32 0\)).*\n', re.M
)
_ANY = re.compile(r"^.*call .*@llvm\.nvvm\.(?:barrier\.cta\.|bar\.warp\.sync).*$", re.M)
COUNTER = 4096  # the element of the output that receives the count


def stripped(text):
    return _PLAIN.sub("", text)


def compiled(source, **options):
    with warnings.catch_warnings(action="ignore", category=nvsync.NvsyncWarning):
        return nvsync.compile(source, "sm_90", **{"assemble": False, **options})


def counting(source):
    """A binary in which the barriers of all threads are summed, in the second parameter's array.

    The element COUNTER gets them all, and the next those of the whole CTA.
    """
    text = compiled(source, opt_level=0).ir

    def add(index):
        return f"\n  %n{next(names)} = atomicrmw add ptr @executed{index}, i32 1 monotonic"

    def report(match):
        lines = []
        for index in range(2):
            n = next(names)
            lines += [
                f"%n{n} = atomicrmw add ptr @executed{index}, i32 0 monotonic",
                f"%at{n} = getelementptr i32, {pointer} {name}, i32 {COUNTER + index}",
                f"%old{n} = atomicrmw max {pointer} %at{n}, i32 %n{n} monotonic",
            ]
        return "\n".join([*lines, match[0]])

    names = iter(range(10**6))
    text = _ANY.sub(lambda call: call[0] + add(0) + ("" if "warp" in call[0] else add(1)), text)
    kernel = re.search(r"define [^\n]*ptx_kernel [^\n]*\n.*?\n}", text, re.S)
    pointer, name = re.findall(r"(ptr(?: addrspace\(1\))?) [^%]*(%[\w.]+)", kernel[0])[1]
    body = re.sub(r"ret void", report, re.sub(r" (?:writeonly|readonly)", "", kernel[0]))
    counters = "".join(f"\n@executed{index} = global i32 0" for index in range(2))
    return compiled(text.replace(kernel[0], body) + counters, opt_level=0)
