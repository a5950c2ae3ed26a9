"""What the run tests of mbarriers, clusters, fences and copies share. Every wait is bounded."""

from contextlib import contextmanager

import numpy as np
import pytest

import nvsync
from ir_tests.kernels import start_kernel
from ir_tests.readers import compile_with
from nvsync import barrier, cluster, fence, mbarrier, shared, sreg
from nvsync.ops.operands import I32, I64, cast_pointer
from nvsync.ops.settings import settings_of

INTS = I32.as_pointer(1)
HOPPER = "sm_90a"
DIALECTS = pytest.mark.parametrize("dialect", ["llvm22", "libnvvm"])


def start(*parameters, arch=HOPPER, **options):
    b, *arguments = start_kernel(*parameters, arch=arch, **options)
    nvsync.watchdog.enable(b.module)
    return b, *arguments


def build(b):
    """The PTX for the module's own target, by libNVVM if in its dialect, assembled for Hopper."""
    b.ret_void()
    arch = nvsync.get_target(b.module)
    if settings_of(b.module).dialect == "libnvvm":
        return nvsync.compile(compile_with("libnvvm", str(b.module), arch), HOPPER)
    return nvsync.compile(nvsync.compile(b.module, arch, assemble=False).ptx, HOPPER)


def generic(b, pointer):
    """A generic pointer whose origin neither the builders nor LLVM can see."""
    cast = cast_pointer(b, pointer, "generic")
    return nvsync.asm(b, "mov.u64 $0, $1;", cast, result=cast.type)


def as_is(b, pointer):
    return pointer


ADDRESSING = pytest.mark.parametrize("view", [as_is, generic])


def at(b, pointer, index, offset=0):
    index = I32(index) if isinstance(index, int) else index
    return b.gep(pointer, [b.add(index, I32(offset)) if offset else index])


def equals(b, value, number):
    return b.icmp_unsigned("==", value, I32(number))


def is_first(b):
    return equals(b, sreg.tid(b), 0)


def grid_thread(b):
    return b.add(b.mul(sreg.ctaid(b), sreg.ntid(b)), sreg.tid(b))


def next_rank(b):
    return b.urem(b.add(sreg.cluster_ctarank(b), I32(1)), sreg.cluster_nctarank(b))


def cta_mbarrier(b, count):
    bar = shared.array(b, I64, name="full")
    mbarrier.init(b, bar, count, pred=is_first(b))
    barrier.sync(b)
    return bar


def cluster_mbarrier(b, count):
    """An mbarrier that is ready for other CTAs and for bulk copies."""
    bar = shared.array(b, I64, name="full")
    mbarrier.init(b, bar, count, pred=is_first(b))
    fence.mbarrier_init(b)
    cluster.sync(b, sem="relaxed")
    return bar


@contextmanager
def counting(b, end):
    """A loop that runs at least once, whose index the body gets."""
    before, loop = b.block, b.append_basic_block("loop")
    b.branch(loop)
    b.position_at_end(loop)
    index = b.phi(I32)
    yield index
    following, after = b.add(index, I32(1)), b.append_basic_block("after")
    index.add_incoming(I32(0), before)
    index.add_incoming(following, b.block)
    b.cbranch(b.icmp_unsigned("<", following, end), loop, after)
    b.position_at_end(after)


class Table:
    """Named results, a row for each, with a column for each thread of the grid."""

    def __init__(self, b, out, threads):
        self.b, self.out, self.threads, self.expected = b, out, threads, {}

    def expect(self, name, value, expected):
        b, row = self.b, len(self.expected)
        assert name not in self.expected
        b.store(b.zext(value, I32), at(b, self.out, grid_thread(b), row * self.threads))
        self.expected[name] = np.broadcast_to(expected, self.threads).astype(int).tolist()

    def check(self, run, *args, **options):
        result = np.full((len(self.expected), self.threads), -1, np.int32)
        run(build(self.b), result, *args, **options)
        assert dict(zip(self.expected, result.tolist(), strict=True)) == self.expected


def random_words(*shape):
    return np.random.default_rng(0).integers(1, 2**31, shape, np.int32)
