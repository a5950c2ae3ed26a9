import nvsync
from ir_tests.ops.cases import case
from nvsync import mma, shared, wgmma
from nvsync.ops.operands import I8


@case(orders_memory=True)
def groups(b, arg):
    wgmma.fence(b)
    wgmma.commit_group(b)
    wgmma.wait_group(b, 1, [])
    wgmma.wait_group(b, 0, [])


@case(orders_memory=True)
def accumulators(b, arg):
    tile = wgmma.fence(b, [arg.f32, arg.g32, arg.f32, arg.g32])
    multiply = (
        "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {$0, $1, $2, $3}, $4, $4, 1, 1, 1, 0, 0;"
    )
    tile = nvsync.asm(b, multiply, arg.i64, inout=tile)
    wgmma.commit_group(b)
    return [b.fadd(value, value) for value in wgmma.wait_group(b, 0, tile)]


@case()
def descriptors(b, arg):
    tile = shared.array(b, I8, 1024, align=1024)
    swizzled = [wgmma.descriptor(b, tile, each) for each in ("32B", "64B", "128B")]
    plain = wgmma.descriptor(b, arg.generic, "none", leading=128, stride=256)
    return swizzled, product(b, "f32", plain, plain, "f16")


def product(b, sums, left, right, element, **options):
    accumulator = wgmma.fence(b, wgmma.accumulator(b, 8, sums))
    wgmma.mma_async(b, accumulator, left, right, element, **options)
    wgmma.commit_group(b)
    values = wgmma.wait_group(b, 0, accumulator)
    return (mma.pack(b, values, "f16") if sums == "f16" else values)[-1]


@case(orders_memory=True)
def floats(b, arg):
    pairs = [("f16", "f16"), ("bf16", "bf16"), ("tf32", "tf32"), ("e4m3", "e5m2"), ("e5m2", "e4m3")]
    return [product(b, "f32", arg.i64, arg.i64, left, right_type=right) for left, right in pairs]


@case(orders_memory=True)
def options(b, arg):
    return (
        product(b, "f16", arg.i64, arg.i64, "f16", transpose_left=True, accumulate=False),
        product(b, "f32", [arg.i32] * 4, arg.i64, "bf16", transpose_right=True, negate=True),
        product(b, "s32", [arg.i64] * 2, [arg.i64] * 2, "s8", satfinite=True, accumulate=arg.flag),
    )


@case(orders_memory=True)
def mixed_signs(b, arg):
    pairs = [("s8", "u8"), ("u8", "s8")]
    return [product(b, "s32", arg.i64, arg.i64, left, right_type=right) for left, right in pairs]


@case(orders_memory=True)
def assign_and_layout(b, arg):
    sums = wgmma.accumulator(b, 8)
    wgmma.assign(b, sums, [arg.f32, arg.g32, 0.0, 1.0])
    wgmma.mma_async(b, wgmma.fence(b, sums), arg.i64, arg.i64, "f16")
    wgmma.commit_group(b)
    return wgmma.wait_group(b, 0, sums), wgmma.layout(b, 8)
