"""The modifiers that instructions with effects honour, or may ignore. No other is passed over."""

from __future__ import annotations

import re

from nvsync.ptx.model import TYPE_BYTES, Instruction

_WORDS = """
global shared shared::cta shared::cluster local const param param::entry param::func to uni idx
weak relaxed acquire release acq_rel sc volatile mmio cta cluster gpu gl sys
ca cg cs lu cv wb wt nc unified noftz
add and or xor min max inc dec exch cas popc abs NaN up down bfly all any ballot
sync aligned arrive red wait warp launch_dependents
init inval arrive_drop expect_tx complete_tx test_wait try_wait pending_count parity noComplete
sync_restrict::shared::cta sync_restrict::shared::cluster async::generic
proxy async alias tensormap::generic mbarrier_init
bulk tensor tile reduce prefetch commit_group wait_group wait_all read bulk_group mbarrier noinc
mbarrier::complete_tx::bytes multicast::cluster multicast::cluster::all cta_group::1
cta_group::2 try_cancel query_cancel is_canceled get_first_ctaid
get_first_ctaid::x get_first_ctaid::y get_first_ctaid::z
m8n8 m16n16 m8n16 m16n8 b8x16 b6x16_p32 b4x16_p64 trans L2
"""
_KNOWN = frozenset((*_WORDS.split(), *TYPE_BYTES))
_PATTERN = re.compile(r"L[12]::\w+|[vx][1248]|[1-5]d")
_PRODUCT = re.compile(
    r"sync|aligned|m\d+n\d+k\d+|row|col|[su](4|8|32)|b1|b?f16|t?f32|f64|e\dm\d|ue\dm\d|r[nzmp]"
    r"|satfinite|and|xor|popc|sp(::ordered_metadata)?|kind::(f8f6f4|mxf8f6f4|mxf4|mxf4nvf4)"
    r"|block_scale|scale_vec::[124]X|mma(_async)?|fence|(commit|wait)_group"
    r"|load|store|[abcd]|global|shared(::cta)?"
)
_TENSOR_MAP = re.compile(
    r"replace|tile|global|shared(::cta)?|b1024|b32|b64|global_(address|dim|stride)|box_dim|rank"
    r"|element_stride|elemtype|interleave_layout|swizzle_(mode|atomicity)|fill_mode"
    r"|cp_fenceproxy|tensormap::generic|release|cta|cluster|gpu|sys|sync|aligned"
)
_TCGEN05 = re.compile(
    r"sync|aligned|b32|b64|cta_group::[12]|shared(::cta|::cluster)?|down"
    r"|mbarrier::arrive::one|multicast::cluster"
    r"|(16x(64|128|256)|32x32)b|16x32bx2|x\d+|(un)?pack::16b|red|min|max|abs|NaN|[fus]32"
    r"|(128x(128|256)|4x256|(32|64)x128)b|warpx(2::02_13|2::01_23|4)|b8x16|b6x16_p32|b4x16_p64"
    r"|sp|ws|kind::(f16|tf32|f8f6f4|i8|mxf8f6f4|mxf4|mxf4nvf4)|block_scale|scale_vec::[124]X"
    r"|block(16|32)|collector::(a|b[0-3])::(fill|use|lastuse|discard)"
)
_PRODUCTS = ("mma", "wgmma", "wmma")


def are_modelled(instruction: Instruction) -> bool:
    opcode, words = instruction.opcode, instruction.qualifiers
    if opcode == "tcgen05":  # whose first word names the instruction
        return all(map(_TCGEN05.fullmatch, words[1:]))
    if opcode == "tensormap":
        return all(map(_TENSOR_MAP.fullmatch, words))
    if opcode in _PRODUCTS:
        return all(map(_PRODUCT.fullmatch, words))
    return all(map(_PATTERN.fullmatch, set(words) - _KNOWN))
