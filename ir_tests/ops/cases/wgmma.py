import nvsync
from ir_tests.ops.cases import case
from nvsync import wgmma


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
