"""Kernels from a few lines of PTX, which the assembler must accept."""

import re

import nvsync

# t, lane, warp and cta are indices. x, y and flag point at the three arguments, own at x[t], and
# slot at tile[t]. first, leader and second hold in thread 0, in warp 0 and in CTA 1.
_TEMPLATE = """\
.version 8.7
.target {arch}
.address_size 64
{outside}
.entry k(.param .u64 px, .param .u64 py, .param .u64 pflag{parameters}) {{
.reg .pred p, q, first, leader, second; .reg .b32 t, lane, warp, cta, slot, i, r, s, v, w;
.reg .b64 x, y, flag, own, d, e;
.shared .align 128 .b32 tile[256]; .shared .align 8 .b64 full; .shared .align 8 .b64 empty;
ld.param.u64 x, [px]; ld.param.u64 y, [py]; ld.param.u64 flag, [pflag];
mov.u32 t, %tid.x; mov.u32 cta, %ctaid.x; and.b32 lane, t, 31; shr.u32 warp, t, 5;
setp.eq.u32 first, t, 0; setp.eq.u32 leader, warp, 0; setp.eq.u32 second, cta, 1;
mov.u32 slot, tile; mad.lo.u32 slot, t, 4, slot; mad.wide.u32 own, t, 4, x;
{body}
END: ret;
}}
"""
_WAIT = re.compile(r"WAIT(\S*) (\w+), (\w+);")


def kernel(body, *, outside="", parameters="", arch="sm_90a"):
    """`WAIT{.sem.scope} barrier, parity;` stands for a loop on `mbarrier.try_wait.parity`."""
    loop = r"{ .reg .pred ok; L: mbarrier.try_wait.parity\1.shared.b64 ok, [\2], \3; @!ok bra L; }"
    body = _WAIT.sub(loop, body)
    return _TEMPLATE.format(body=body, outside=outside, parameters=parameters, arch=arch)


def assembled(body, **options):
    return nvsync.compile(kernel(body, **options), options.get("arch", "sm_90a"))


def check(body, *, block=64, outside="", parameters="", arch="sm_90a", **launch):
    binary = assembled(body, outside=outside, parameters=parameters, arch=arch)
    return nvsync.check(binary, block=block, **launch)


def codes(body, **options):
    return {finding.code for finding in check(body, **options).findings}


def is_proved(body, **options):
    report = check(body, **options)
    assert not report.findings, report
    return report.every_schedule
