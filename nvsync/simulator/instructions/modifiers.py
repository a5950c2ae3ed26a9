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
# These have too many forms for one list, and read their own modifiers.
_EXEMPT = ("mma", "movmatrix", "tcgen05", "tensormap", "wgmma", "wmma")


def are_modelled(instruction: Instruction) -> bool:
    others = set(instruction.qualifiers) - _KNOWN
    return instruction.opcode in _EXEMPT or all(map(_PATTERN.fullmatch, others))
