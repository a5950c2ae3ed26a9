from ir_tests.ops.cases import case
from nvsync import copy, shared, tcgen05
from nvsync.ops.operands import I8, I32

ARCH = "sm_100a"
SHAPES = ("32x32b", "16x64b", "16x128b", "16x256b")


@case(ARCH, block=128)
def alloc(b, arg):
    with tcgen05.alloc(b, 512, warp=3) as whole:
        pass
    with (
        tcgen05.alloc(b, 256) as half,
        tcgen05.alloc(b, 128),
        tcgen05.alloc(b, 64),
        tcgen05.alloc(b, 32, relinquish=True),
    ):
        return whole, half


@case(ARCH, block=128, cluster=2)
def pair(b, arg):
    with tcgen05.alloc(b, 256, cta_group=2) as address:
        copy.tensor_load(b, arg.shared, arg.tensor_map, [0], mbarrier=arg.mbarrier, cta_group=2)
        tcgen05.cp(b, address, arg.i64, cta_group=2)
        tcgen05.mma(b, address, arg.i64, arg.i64, "f16", m=256, n=256, cta_group=2)
        tcgen05.commit(b, arg.mbarrier, multicast=0b11, cta_group=2)


@case(ARCH)
def descriptors(b, arg):
    tile = shared.array(b, I8, 1024, align=1024)
    swizzled = [tcgen05.descriptor(b, tile, each) for each in ("32B", "64B", "128B")]
    tcgen05.cp(b, arg.i32, tcgen05.descriptor(b, arg.generic, "none", leading=128, stride=256))
    return swizzled


@case(ARCH, orders_memory=True)
def floats(b, arg):
    pairs = [("f16", "f16"), ("bf16", "bf16"), ("tf32", "tf32"), ("e4m3", "e5m2"), ("e5m2", "e4m3")]
    for left, right in pairs:
        tcgen05.mma(b, arg.i32, arg.i64, arg.i64, left, m=128, n=256, right_type=right, sums="f32")


@case(ARCH, orders_memory=True)
def options(b, arg):
    transposed = {"transpose_left": True, "transpose_right": True}
    tcgen05.mma(b, arg.i32, arg.i64, arg.i64, "f16", m=64, n=8, sums="f16", **transposed)
    predicated = {"accumulate": arg.flag, "pred": arg.flag}
    tcgen05.mma(b, arg.i32, arg.j32, arg.i64, "bf16", m=128, n=16, negate=True, **predicated)


@case(ARCH, orders_memory=True)
def integers(b, arg):
    operands = (arg.i32, arg.i64, arg.i64)
    tcgen05.mma(b, *operands, "s8", m=128, n=32, right_type="u8", accumulate=False)
    tcgen05.mma(b, *operands, "u8", m=128, n=32, right_type="s8", sums="s32", satfinite=True)


@case(ARCH, orders_memory=True)
def cp_and_commit(b, arg):
    tcgen05.cp(b, arg.i32, arg.i64)
    tcgen05.cp(b, arg.i32, arg.i64, columns=4, pred=arg.flag)
    tcgen05.commit(b, arg.mbarrier)
    tcgen05.commit(b, arg.generic, multicast=arg.i16, pred=arg.flag)


@case(ARCH, orders_memory=True)
def ld(b, arg):
    loaded = [tcgen05.ld(b, arg.i32, 4, shape=shape)[-1] for shape in SHAPES]
    loaded += tcgen05.ld(b, arg.i32, 1, I32, shape="16x64b", lane=16, pack=True)
    tcgen05.wait(b, "ld")
    return loaded


@case(ARCH, orders_memory=True)
def st(b, arg):
    for shape in SHAPES:
        tcgen05.st(b, arg.i32, [arg.j32, arg.f32] * 2, shape=shape)
    tcgen05.st(b, arg.i32, [arg.j32], shape="16x64b", lane=16, unpack=True)
    tcgen05.wait(b, "st")


@case(ARCH, orders_memory=True)
def fences(b, arg):
    tcgen05.fence(b, "before_thread_sync")
    tcgen05.fence(b, "after_thread_sync")


@case(ARCH)
def layouts(b, arg):
    found = [tcgen05.layout(b, 4, shape=shape)[-1] for shape in SHAPES]
    half = {"shape": "16x256b", "lane": 16}
    return found, tcgen05.layout(b, 4, m=64, **half)[-1], tcgen05.ld(b, arg.i32, 4, **half)[-1]
