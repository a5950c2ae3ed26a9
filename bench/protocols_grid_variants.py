"""The grid barriers that were tried. The PTX memory model justifies each.

In each, a counter's top byte is the epoch, and the arrivals of one round add up to one epoch.
They assume a 1-D grid of at least as many CTAs as counters.
"""

from dataclasses import dataclass

from llvmlite import ir

import nvsync
from nvsync import barrier, sreg
from nvsync.ops import spin
from nvsync.protocols.control_flow import variable

I32 = ir.IntType(32)
EPOCH = 1 << 24
ACQUIRES = {
    "every poll": "",
    "load": "ld.acquire.gpu.global.u32 seen, [$0];",
    "fence": "fence.acq_rel.gpu;",
    "one-way fence": "fence.acquire.gpu;",
}


@dataclass(frozen=True)
class Variant:
    # "kept" in a register, "reloaded" before each arrival, or "returned" by the arrival.
    epoch: str = "kept"
    acquire: str = "load"
    spread: int = 1  # counters that share the arrivals; a CTA polls them all
    copies: int = 1  # counters that share the polls; a CTA arrives on them all
    stride: int = 4224  # bytes between counters
    sleep: int = 0  # ns after a failed poll
    delay: int = 0  # cycles before the first poll
    nap: int = 0  # ns before the first poll
    cluster: int = 1  # CTAs that arrive as one
    relay: int = 0  # flags that the last to arrive sets, and the others poll

    def __str__(self):
        changed = [f"{k}={v}" for k, v in vars(self).items() if v != getattr(Variant, k)]
        return ", ".join(changed) or "red, kept epoch, relaxed polls, then an acquire load"

    def prepare(self, b, state):
        """Emits the set-up, and returns the function that emits one barrier."""
        lane, size = sreg.tid(b), I32(self.cluster)
        member, members = b.udiv(sreg.ctaid(b), size), b.udiv(sreg.nctaid(b), size)
        active = b.icmp_unsigned("==", b.urem(sreg.ctaid(b), size), I32(0))
        spread, copies = I32(self.spread), I32(self.copies)

        def counter(copy, share):
            return b.gep(state, [b.mul(b.add(b.mul(copy, spread), share), I32(self.stride // 4))])

        def lanes(count):
            return b.and_(active, b.icmp_unsigned("<", lane, I32(count)))

        share, copy = b.urem(member, spread), b.urem(b.udiv(member, spread), copies)
        others = b.udiv(b.sub(b.sub(members, I32(1)), share), spread)
        amount = b.select(b.icmp_unsigned("<", member, spread), b.sub(I32(EPOCH), others), I32(1))
        mine = counter(copy, share)
        arrival = counter(b.urem(lane, copies), share)
        polled = counter(copy, b.urem(lane, spread))
        if self.relay:
            polled = counter(I32(1), b.urem(member, I32(self.relay)))
        kept = variable(b, _next_epoch(b, _peek(b, mine, lanes(32))), "epoch")

        def sync():
            target = b.load(kept)
            b.store(b.add(target, I32(EPOCH)), kept)
            if self.epoch == "reloaded":
                old = _peek(b, mine, lanes(self.spread))
            self._meet(b)
            if self.epoch == "returned" or self.relay:
                text = "@$3 atom.release.gpu.global.add.u32 $0, [$1], $2;"
                old = nvsync.asm(b, text, arrival, amount, lanes(1), result=I32)
            else:
                text = "@$2 red.release.gpu.global.add.u32 [$0], $1;"
                nvsync.asm(b, text, arrival, amount, lanes(self.copies))
            if self.epoch != "kept":
                target = _next_epoch(b, old)
            if self.relay:
                last = b.and_(lanes(1), b.icmp_unsigned("==", b.add(old, amount), target))
                with b.if_then(last):
                    nvsync.asm(b, "fence.acq_rel.gpu;")
                    for flag in range(self.relay):
                        address = counter(I32(1), I32(flag))
                        nvsync.asm(b, "st.relaxed.gpu.global.u32 [$0], $1;", address, target)
            self._wait(b, polled, target, lanes(self.spread))
            self._meet(b)

        return sync

    def _meet(self, b):
        if self.cluster == 1:
            barrier.sync(b)
        else:
            nvsync.asm(b, "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;")

    def _wait(self, b, address, target, polls):
        order = "acquire" if self.acquire == "every poll" else "relaxed"
        load = f"ld.{order}.gpu.global.u32 seen, [$0];"
        poll = f"{load} sub.s32 seen, seen, $1; setp.ge.s32 done, seen, 0;"
        if self.nap:
            nvsync.asm(b, f"@$0 nanosleep.u32 {self.nap};", polls)
        if self.delay:
            nvsync.asm(b, f"@!$0 bra skip; {_idle(self.delay)} skip:", polls)
        spin.until(
            b,
            poll,
            address,
            target,
            kind="every CTA",
            label=str(self),
            pred=polls,
            pause=f"nanosleep.u32 {self.sleep};" if self.sleep else "",
            then=ACQUIRES[self.acquire],
        )


def _peek(b, address, pred):
    return nvsync.asm(b, "@$2 ld.relaxed.gpu.global.u32 $0, [$1];", address, pred, result=I32)


def _next_epoch(b, value):
    return b.add(b.and_(value, I32(-EPOCH)), I32(EPOCH))


def _idle(cycles):
    return (
        "{ .reg .pred more; .reg .b32 begun, now; mov.u32 begun, %clock;"
        " idle: mov.u32 now, %clock; sub.u32 now, now, begun;"
        f" setp.lt.u32 more, now, {cycles}; @more bra idle; }}"
    )


VARIANTS = [
    Variant(epoch="returned", acquire="every poll"),
    Variant(epoch="returned"),
    Variant(epoch="reloaded"),
    *(Variant(acquire=acquire) for acquire in ACQUIRES),
    Variant(cluster=2),
    Variant(spread=8, stride=128),
    Variant(spread=8),
    Variant(copies=8, stride=128),
    Variant(copies=8),
    Variant(relay=8),
    Variant(sleep=100),
    Variant(nap=64),
    Variant(delay=200),
    Variant(delay=800),
    Variant(copies=16, delay=400),
    Variant(spread=4, copies=4, delay=400),
]
