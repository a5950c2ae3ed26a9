"""A kernel for each protocol that counts its own stale reads, and a weakened form of each.

In every round some threads write a payload that depends on the round, the protocol hands it over,
and others compare it, with random delays in between. `bench.protocols_stress` runs the kernels on
the GPU, and the tests give them to `nvsync.check`.
"""

import re
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
from llvmlite import ir

import nvsync
from nvsync import (
    atomic,
    cluster,
    collective,
    control,
    copy,
    flags,
    grid,
    named,
    pipeline,
    semaphore,
    shared,
    sreg,
    tiles,
)

I32, I64 = ir.IntType(32), ir.IntType(64)
INTS = I32.as_pointer(1)
THREADS, HALF = 256, 128
STAGES, TABLE_ROWS, TEAM = 3, 61, 3


class Kernel:
    """The kernel that is being built, with what all of them need."""

    def __init__(self, function, weak):
        self.state, self.data, self.table, self._tally, self.rounds = function.args
        self.b = b = ir.IRBuilder(function.append_basic_block())
        nvsync.record_lines(b)
        self.weak = weak
        self.thread, self.cta, self.ctas = sreg.tid(b), sreg.ctaid(b), sreg.nctaid(b)
        self._counts = [b.alloca(I32) for _ in ("errors", "comparisons")]
        self._random = b.alloca(I32)
        for count in self._counts:
            b.store(I32(0), count)
        b.store(b.mul(self.index(self.cta, 8, sreg.warp_index(b)), I32(0x61C88647)), self._random)

    def index(self, row, width, column):
        width = I32(width) if isinstance(width, int) else width
        return self.b.add(self.b.mul(row, width), column)

    def at(self, array, row, column, width=THREADS):
        return self.b.gep(array, [self.index(row, width, column)])

    def neighbour(self, distance):
        return self.b.urem(self.b.add(self.b.add(self.cta, self.ctas), I32(distance)), self.ctas)

    def payload(self, turn, writer):
        return self.index(turn, 1009, self.b.add(writer, I32(1)))

    def delay(self):
        """One time in four the warp sleeps, for up to about 256 ns."""
        b = self.b
        random = self.index(b.load(self._random), 1664525, I32(1013904223))
        b.store(random, self._random)
        with b.if_then(b.icmp_unsigned("<", random, I32(1 << 30))):
            control.nanosleep(b, b.lshr(random, I32(22)))

    def expect(self, value, wanted):
        b = self.b
        wrong = b.zext(b.icmp_unsigned("!=", value, wanted), I32)
        for count, step in zip(self._counts, (wrong, I32(1)), strict=True):
            b.store(b.add(b.load(count), step), count)

    @contextmanager
    def half(self, upper):
        """Runs the body in one half of the CTA, and gives the thread's rank in it."""
        with self.b.if_then(self.b.icmp_unsigned(">=" if upper else "<", self.thread, I32(HALF))):
            yield self.b.and_(self.thread, I32(HALF - 1))

    def finish(self):
        b = self.b
        for index, count in enumerate(self._counts):
            atomic.red(b, "add", b.gep(self._tally, [I32(index)]), b.zext(b.load(count), I64))
        b.ret_void()


@dataclass(frozen=True)
class Stress:
    name: str
    body: Callable
    weakening: str
    mutation: tuple[str, str] | None = None  # of the PTX; or the body reads `Kernel.weak`
    comparisons: Callable = lambda ctas: THREADS * ctas  # in each round
    cluster: int = 1
    oldest: str = "sm_50"

    def module(self, arch="sm_90a", *, dialect="llvm22", weak=False, watchdog=None):
        module = ir.Module()
        nvsync.set_target(module, arch, dialect=dialect)
        nvsync.watchdog.enable(module, watchdog)
        parameters = dict.fromkeys(("state", "data", "table"), INTS)
        parameters |= {"tally": I64.as_pointer(1), "rounds": I32}
        clusters = self.cluster if self.cluster > 1 else None
        function = nvsync.kernel(
            module, self.name, parameters, block=THREADS, min_ctas_per_sm=8, cluster=clusters
        )
        k = Kernel(function, weak)
        # An access to a CTA that is not running would end the process, not count as an error.
        contain = partial(cluster.sync, k.b, aligned=False) if weak and clusters else lambda: None
        contain()
        self.body(k)
        contain()
        k.finish()
        return module

    def compile(self, arch="sm_90a", *, weak=False, **options):
        module = self.module(arch, weak=weak, **options)
        if not (weak and self.mutation):
            return nvsync.compile(module, arch)
        ptx, found = re.subn(*self.mutation, nvsync.compile(module, arch, assemble=False).ptx)
        assert found, f"{self.name} has no {self.mutation[0]}"
        return nvsync.compile(ptx, arch)

    def arguments(self, ctas, rounds):
        state = np.zeros(grid.STATE_BYTES // 4 + 64 * ctas, np.int32)
        data = np.zeros(max(2 * THREADS * ctas, rounds), np.int32)
        table = np.arange(TABLE_ROWS * HALF, dtype=np.int32)
        return state, data, table, np.zeros(2, np.int64), rounds


def grid_barrier(k, split=False):
    b, everyone = k.b, grid.create(k.b, k.state)
    with tiles.each(b, k.rounds) as turn:
        plane = k.at(k.data, b.mul(b.and_(turn, I32(1)), k.ctas), I32(0))
        k.delay()
        b.store(k.payload(turn, k.thread), k.at(plane, k.cta, k.thread))
        if split:
            grid.arrive(b, everyone)
            k.delay()
            grid.wait(b, everyone)
        else:
            grid.sync(b, everyone)
        writer = b.xor(k.thread, I32(THREADS - 1))
        k.expect(b.load(k.at(plane, k.neighbour(1), writer)), k.payload(turn, writer))


def counting_flags(k):
    """A ring, in which each CTA counts what it has written and what it has read."""
    b, source = k.b, k.neighbour(1)
    with tiles.each(b, k.rounds) as turn:
        flags.wait_while_lt(b, k.state, k.index(k.cta, 64, I32(32)), turn, label="read")
        k.delay()
        b.store(k.payload(turn, k.thread), k.at(k.data, k.cta, k.thread))
        flags.arrive_inc(b, k.state, k.index(k.cta, 64, I32(0)))
        flags.wait_until_eq(
            b, k.state, k.index(source, 64, I32(0)), b.add(turn, I32(1)), label="written"
        )
        k.delay()
        writer = b.xor(k.thread, I32(THREADS - 1))
        k.expect(b.load(k.at(k.data, source, writer)), k.payload(turn, writer))
        flags.arrive_inc(b, k.state, k.index(source, 64, I32(32)))


def resetting_flags(k):
    """Half of each CTA raises a flag for either neighbour, who lowers it again."""
    b, group = k.b, named.Group("upper", first=HALF, count=HALF)
    with k.half(upper=True) as rank, tiles.each(b, k.rounds) as turn:
        odd, writer = b.and_(turn, I32(1)), b.xor(rank, I32(HALF - 1))
        k.delay()
        b.store(k.payload(turn, rank), k.at(k.data, k.cta, k.index(odd, HALF, rank)))
        flags.arrive_range_inc(b, k.state, k.index(k.cta, 64, b.mul(odd, I32(2))), 2, group=group)
        for side, source in enumerate((k.neighbour(-1), k.neighbour(1))):
            flag = k.index(source, 64, k.index(odd, 2, I32(side)))
            flags.wait_until_eq_reset(b, k.state, flag, group=group)
            value = b.load(k.at(k.data, source, k.index(odd, HALF, writer)))
            k.expect(value, k.payload(turn, writer))


def ordered_semaphore(k):
    """The CTAs of a team take turns to count up the same words."""
    b = k.b
    team, place = b.udiv(k.cta, I32(TEAM)), b.urem(k.cta, I32(TEAM))
    rest = b.sub(k.ctas, b.mul(team, I32(TEAM)))
    members = b.select(b.icmp_unsigned("<", rest, I32(TEAM)), rest, I32(TEAM))
    word = k.at(k.data, team, b.xor(k.thread, b.mul(place, I32(32))))
    lock = b.mul(team, I32(64))
    with tiles.each(b, k.rounds) as turn, semaphore.take_turn(b, k.state, lock, place, members):
        count = k.index(turn, members, place)
        k.expect(b.load(word), count)
        k.delay()
        b.store(b.add(count, I32(1)), word)


def named_barriers(k):
    b, slots = k.b, shared.array(k.b, I32, HALF)
    with k.half(upper=False) as rank, tiles.each(b, k.rounds) as turn:
        named.sync(b, "empty", count=THREADS)
        if k.weak:
            named.arrive(b, "full", count=THREADS)
        k.delay()
        b.store(k.payload(turn, rank), b.gep(slots, [rank]))
        if not k.weak:
            named.arrive(b, "full", count=THREADS)
    with k.half(upper=True) as rank, tiles.each(b, k.rounds) as turn:
        named.arrive(b, "empty", count=THREADS)
        named.sync(b, "full", count=THREADS)
        k.delay()
        k.expect(b.load(b.gep(slots, [rank])), k.payload(turn, rank))


def exchange(k, across_cluster):
    """Threads swap words within their warpgroup, or with the other CTA of their cluster."""
    b, slots = k.b, shared.array(k.b, I32, THREADS)
    sync = named.cluster_sync if across_cluster else named.warpgroup_sync
    writer = b.xor(k.thread, I32(HALF - 1))
    source = b.gep(slots, [writer])
    if across_cluster:
        source = cluster.mapa(b, source, b.xor(sreg.cluster_ctarank(b), I32(1)))
    with tiles.each(b, k.rounds) as turn:
        k.delay()
        b.store(k.payload(turn, k.thread), b.gep(slots, [k.thread]))
        sync(b)
        k.delay()
        k.expect(b.load(source), k.payload(turn, writer))
        if not k.weak:
            sync(b)


def stream(k, feed, across_cluster=False):
    """The lower half fills stages with rows of the table, and the upper half reads them.

    Across a cluster, each CTA fills half of the stage in both.
    """
    b, ring = k.b, shared.array(k.b, I32, STAGES * HALF, align=16)
    ranks = (0, 1) if across_cluster else ()
    pipe = pipeline.create(
        b,
        STAGES,
        producers=HALF,
        consumers=HALF,
        feed=feed,
        producer_ranks=ranks,
        consumer_ranks=ranks,
    )
    words = HALF // (len(ranks) or 1)
    first = b.mul(sreg.cluster_ctarank(b), I32(words)) if ranks else I32(0)
    with k.half(upper=False) as rank:
        with tiles.each(b, k.rounds) as turn, pipeline.produce(b, pipe) as stage:
            k.delay()
            column, row = b.add(first, rank), b.urem(turn, I32(TABLE_ROWS))
            with b.if_then(b.icmp_unsigned("<", rank, I32(1 if feed == "bulk" else words))):
                _fill(
                    b,
                    pipe,
                    k.at(ring, stage, column, HALF),
                    k.at(k.table, row, column, HALF),
                    words,
                )
        pipeline.tail(b, pipe)
    with k.half(upper=True) as rank, tiles.each(b, k.rounds) as turn:
        stage, column = pipeline.wait(b, pipe), b.xor(rank, I32(HALF - 1))
        early = k.weak and feed != "cp_async"
        if early:
            pipeline.release(b, pipe)
        for _ in range(2):
            k.delay()
        value = b.load(k.at(ring, stage, column, HALF))
        k.expect(value, k.index(b.urem(turn, I32(TABLE_ROWS)), HALF, column))
        if not early:
            pipeline.release(b, pipe)


def _fill(b, pipe, dst, src, words):
    if pipe.feed == "bulk":
        pipeline.bulk_load(b, pipe, dst, src, 4 * words)
    elif pipe.feed == "cp_async":
        copy.cp_async(b, dst, src, 4)
    else:
        for target in [cluster.mapa(b, dst, rank) for rank in pipe.consumer_ranks] or [dst]:
            b.store(b.load(src), target)


def collectives(k, ctas):
    b, threads = k.b, ctas * THREADS
    member = b.urem(k.index(k.cta, THREADS, k.thread), I32(threads))
    reduce = collective.cluster_reduce if ctas > 1 else collective.reduce
    with tiles.each(b, k.rounds) as turn:
        value, chosen = k.payload(turn, member), b.urem(b.mul(turn, I32(37)), I32(threads))
        k.delay()
        total = b.add(b.mul(k.payload(turn, I32(0)), I32(threads)), I32(sum(range(threads))))
        k.expect(reduce(b, "add", value), total)
        k.delay()
        thread = b.urem(chosen, I32(THREADS))
        if ctas > 1:
            rank = b.udiv(chosen, I32(THREADS))
            value = collective.cluster_broadcast(b, value, rank=rank, thread=thread)
        else:
            value = collective.broadcast(b, value, thread=thread)
        k.expect(value, k.payload(turn, chosen))


def persistent_tiles(k, scope):
    """A round is a tile, in which each warp sets a bit that must have been clear."""
    b = k.b
    with tiles.persistent(b, k.rounds, k.state, scope=scope) as tile:
        k.delay()
        rank = sreg.cluster_ctarank(b) if scope == "cluster" else I32(0)
        bit = b.shl(I32(1), k.index(rank, 8, sreg.warp_index(b)))
        with b.if_then(b.icmp_unsigned("==", sreg.laneid(b), I32(0))):
            k.expect(b.and_(atomic.atom(b, "or", b.gep(k.data, [tile]), bit), bit), I32(0))


_NO_ACQUIRE = "no acquire", (r"ld\.acquire", "ld.relaxed")
_RELAXED_SWAP = "a relaxed swap", (r"atom\.acquire", "atom.relaxed")
_NO_ARRIVAL = "copies not awaited", (r"cp\.async\.mbarrier\.arrive[^;]*;", "")
_NO_BARRIER = "no barriers", (r"\bbar(?:rier)?\.(?:sync|cluster\.\w+\.aligned)[^;]*;", "")
_NOT_ATOMIC = (
    "a load and a store for the atomic",
    (
        r"atom\S*\.inc\.u32\s+(\S+), (\[\S+\]), \S+;",
        r"{ .reg .b32 more; ld.global.cg.u32 \1, \2;"
        r" add.u32 more, \1, 1; st.global.cg.u32 \2, more; }",
    ),
)
_EARLY = "release before reading"
_HALF = {"comparisons": lambda ctas: HALF * ctas}
_TWICE = {"comparisons": lambda ctas: 2 * THREADS * ctas}
_PAIRS = {"cluster": 2, "oldest": "sm_90"}

STRESSES = [
    Stress("grid_sync", grid_barrier, *_NO_ACQUIRE),
    Stress("grid_split", partial(grid_barrier, split=True), *_NO_ACQUIRE),
    Stress("flags_counting", counting_flags, *_NO_ACQUIRE),
    Stress("flags_resetting", resetting_flags, *_RELAXED_SWAP),
    Stress("semaphore", ordered_semaphore, *_NO_ACQUIRE),
    Stress("named_barriers", named_barriers, "arrive before writing", **_HALF),
    Stress("warpgroup_sync", partial(exchange, across_cluster=False), "a barrier less"),
    Stress("cluster_sync", partial(exchange, across_cluster=True), "a barrier less", **_PAIRS),
    Stress("pipeline_threads", partial(stream, feed="threads"), _EARLY, oldest="sm_80", **_HALF),
    Stress(
        "pipeline_cp_async", partial(stream, feed="cp_async"), *_NO_ARRIVAL, oldest="sm_80", **_HALF
    ),
    Stress("pipeline_bulk", partial(stream, feed="bulk"), _EARLY, oldest="sm_90", **_HALF),
    *(
        Stress(
            f"pipeline_cluster_{feed}",
            partial(stream, feed=feed, across_cluster=True),
            _EARLY,
            **_HALF | _PAIRS,
        )
        for feed in ("threads", "bulk")
    ),
    Stress("collectives", partial(collectives, ctas=1), *_NO_BARRIER, **_TWICE),
    Stress("cluster_collectives", partial(collectives, ctas=2), *_NO_BARRIER, **_TWICE | _PAIRS),
    Stress("tiles", partial(persistent_tiles, scope="cta"), *_NOT_ATOMIC, lambda _: 8),
    Stress(
        "cluster_tiles",
        partial(persistent_tiles, scope="cluster"),
        *_NOT_ATOMIC,
        lambda _: 16,
        **_PAIRS,
    ),
]
