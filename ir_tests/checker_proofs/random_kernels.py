"""Random kernels in which the six warps of a cluster hand buffers to each other.

Each handover picks a mechanism, and now and then a detail of it is wrong. Barriers are reused
without care, so that some kernels are wrong only in rare schedules.
"""

import random
from collections import Counter

import numpy as np

from ir_tests.checker_proofs.compilers import Program
from ir_tests.checker_proofs.subjects import Subject

CTAS, WARPS = 2, 3
MBARRIERS = 2  # of each count, in each CTA
_FRAME = """\
.version 9.0
.target sm_90a
.address_size 64
.entry k(.param .u64 values, .param .u64 out, .param .u64 work) .reqnctapercluster 2 {{
.reg .pred p, first; .reg .b32 t, lane, warp, v, a, b; .reg .b64 from, to, at;
.shared .align 128 .b8 slots[256];
.shared .align 8 .b8 bars[32];
mov.u32 t, %tid.x; mov.u32 lane, %laneid; setp.eq.u32 first, lane, 0;
mov.u32 v, %ctaid.x; shr.u32 warp, t, 5; mad.lo.u32 warp, v, 3, warp;
ld.param.u64 from, [values]; ld.param.u64 to, [work];
setp.eq.u32 p, t, 0;
@p mbarrier.init.shared.b64 [bars], 1; @p mbarrier.init.shared.b64 [bars+8], 1;
@p mbarrier.init.shared.b64 [bars+16], 32; @p mbarrier.init.shared.b64 [bars+24], 32;
barrier.cluster.arrive; barrier.cluster.wait;
{bodies}
barrier.cluster.arrive; barrier.cluster.wait;
ret;
}}
"""


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.code = [[] for _ in range(CTAS * WARPS)]
        self.uses = Counter()

    def usually(self, right, *wrong):
        return self.random.choice(wrong) if self.random.random() < 0.04 else right

    def emit(self, warp, *lines):
        self.code[warp] += filter(None, lines)

    def scope(self, giver, taker):
        least = "cta" if giver // WARPS == taker // WARPS else "cluster"
        return self.usually(self.random.choice((least, "cluster")), "cta")

    def touch(self, warp, buffer):
        """Each lane reads or writes one word of the buffer, which is (CTA or None, offset)."""
        cta, offset = buffer
        self.emit(warp, f"xor.b32 a, lane, {self.random.choice((0, 0, 1, 31))};")
        if cta is None:
            self.emit(warp, "mad.wide.u32 at, a, 4, to;")
            space, address = "global", f"[at+{offset}]"
        else:
            self.emit(warp, "mov.u32 b, slots; mad.lo.u32 a, a, 4, b;")
            self.emit(warp, f"mapa.shared::cluster.u32 a, a, {cta};")
            space, address = "shared::cluster", f"[a+{offset}]"
        access = f"ld.{space}.b32 v, {address};", f"st.{space}.b32 {address}, t;"
        self.emit(warp, self.random.choice(access))

    def by_named_barrier(self, giver, taker, buffer):
        barrier = self.random.randrange(1, 4)
        self.emit(giver, f"barrier.{self.random.choice(('arrive', 'sync'))} {barrier}, 64;")
        self.emit(taker, f"barrier.sync {barrier}, 64;")

    def by_cluster_barrier(self, giver, taker, buffer):
        for warp in range(CTAS * WARPS):
            self.emit(warp, f"barrier.cluster.arrive{self.usually('', '.relaxed')};")
            self.emit(warp, "barrier.cluster.wait;")

    def ordered(self, strong, scope):
        """An operation's own semantics, and the fence that goes with them."""
        fence = f"fence.{self.random.choice(('acq_rel', strong))}.{scope};"
        return self.usually(self.random.choice(((strong, ""), ("relaxed", fence))), ("relaxed", ""))

    def await_phase(self, taker, offset, scope):
        parity = self.usually(self.uses[taker // WARPS, offset] % 2, 0, 1)
        self.uses[taker // WARPS, offset] += 1
        semantics, fence = self.ordered("acquire", scope)
        wait = f"mbarrier.try_wait.parity.{semantics}.{scope}.shared.b64"
        self.emit(taker, f"{{ again: {wait} p, [bars+{offset}], {parity}; @!p bra again; }}", fence)

    def by_mbarrier(self, giver, taker, buffer):
        offset, scope = 8 * self.random.randrange(2 * MBARRIERS), self.scope(giver, taker)
        guard = "@first " if offset < 8 * MBARRIERS else ""
        semantics, fence = self.ordered("release", scope)
        self.emit(giver, guard and self.usually("bar.warp.sync -1;", ""), fence)
        self.emit(giver, f"mov.u32 b, bars; mapa.shared::cluster.u32 b, b, {taker // WARPS};")
        arrive = f"mbarrier.arrive.{semantics}.{scope}.shared::cluster.b64"
        self.emit(giver, f"{guard}{arrive} _, [b+{offset}];")
        self.await_phase(taker, offset, self.scope(giver, taker))

    def by_flag(self, giver, taker, buffer):
        flag, scope = f"[to+{1024 + 4 * giver}]", self.scope(giver, taker)
        self.uses[flag] += 1
        semantics, fence = self.ordered("release", scope)
        self.emit(giver, self.usually("bar.warp.sync -1;", ""), fence)
        self.emit(giver, f"@first red.{semantics}.{self.usually('gpu', scope)}.add.u32 {flag}, 1;")
        semantics, fence = self.ordered("acquire", self.scope(giver, taker))
        poll = f"ld.{semantics}.gpu.u32 v, {flag}; setp.lt.u32 p, v, {self.uses[flag]};"
        self.emit(taker, f"{{ again: {poll} @p bra again; }}", fence)

    def by_bulk_copy(self, giver, taker, buffer):
        offset = 8 * self.random.randrange(MBARRIERS)
        self.emit(giver, self.usually("fence.proxy.async;", ""), "bar.warp.sync -1;")
        self.emit(
            giver,
            f"@first mbarrier.arrive.expect_tx.shared.b64 _, [bars+{offset}], 128;",
            "@first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
            f" [slots+{buffer[1]}], [from], 128, [bars+{offset}];",
        )
        self.await_phase(taker, offset, "cta")

    def copy_in(self, warp, buffer):
        self.emit(
            warp,
            "bar.warp.sync -1; mov.u32 b, slots; mad.lo.u32 a, lane, 4, b;",
            f"cp.async.ca.shared.global [a+{buffer[1]}], [from], 4; cp.async.commit_group;",
            f"cp.async.wait_group {self.usually(0, 1)};",
        )

    def hand_over(self, giver, buffer):
        taker = self.random.choice([warp for warp in range(CTAS * WARPS) if warp != giver])
        ways = [self.by_mbarrier, self.by_mbarrier, self.by_flag, self.by_cluster_barrier]
        if giver // WARPS == taker // WARPS:
            ways += [self.by_named_barrier] * 3
            ways += [self.by_bulk_copy] * 3 * (buffer[0] == giver // WARPS)
        if buffer[0] == giver // WARPS and self.random.random() < 0.3:
            self.copy_in(giver, buffer)
        self.random.choice(ways)(giver, taker, buffer)
        if self.random.random() < 0.7:
            self.touch(taker, buffer)
        return taker

    def ptx(self):
        buffers = self.random.sample([(0, 0), (0, 128), (1, 0), (None, 0)], 2)
        holders = {buffer: self.random.randrange(CTAS * WARPS) for buffer in buffers}
        for buffer, holder in holders.items():
            self.touch(holder, buffer)
        for _ in range(self.random.randrange(2, 10)):
            buffer = self.random.choice(buffers)
            holders[buffer] = self.hand_over(holders[buffer], buffer)
        bodies = (
            "\n".join([f"setp.ne.u32 p, warp, {warp}; @p bra after{warp};", *code, f"after{warp}:"])
            for warp, code in enumerate(self.code)
        )
        return _FRAME.format(bodies="\n".join(bodies))


def random_kernel(seed):
    def make():
        return Program(_Writer(seed).ptx())

    return Subject(f"seed {seed}", "", make, np.zeros(1, np.int32), block=32 * WARPS, grid=CTAS)
