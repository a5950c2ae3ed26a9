"""What the builders of the tensor cores refuse, and a loop that must not be serialized."""

import numpy as np
import pytest

import nvsync
from ir_tests.assembler import machine_code
from ir_tests.kernels import finish, start_kernel
from nvsync import mma, pipeline, shared, tcgen05, tiles, wgmma
from nvsync.ops.operands import F32, I8, I32, I64


def multiply(b, descriptor, sums=None, element="f16", **options):
    sums = wgmma.fence(b, sums or wgmma.accumulator(b, 8))
    wgmma.mma_async(b, sums, descriptor, descriptor, element, **options)
    return sums


def committed(b, descriptor):
    sums = multiply(b, descriptor)
    wgmma.commit_group(b)
    return sums


def read_then_multiply(b, descriptor):
    sums = committed(b, descriptor)
    wgmma.wait_group(b, 0, sums)
    wgmma.mma_async(b, sums, descriptor, descriptor, "f16")


def tile(b, align):
    return shared.array(b, I8, 1024, align=align)


HOPPER = {
    "has no values while": lambda b, d, w: b.fadd(committed(b, d), F32(1)),
    "wait_group\\(b, 0, accumulator\\) returns": lambda b, d, w: committed(b, d)[0],
    "an accumulator has no values": lambda b, d, w: [*committed(b, d)],
    r"refusals.py:\d+ is still pending": lambda b, d, w: wgmma.wait_group(b, 1, committed(b, d)),
    "is still pending": lambda b, d, w: wgmma.assign(b, committed(b, d), [0.0] * 4),
    "is in no group": lambda b, d, w: wgmma.wait_group(b, 0, multiply(b, d)),
    "since its last fence": lambda b, d, w: wgmma.mma_async(
        b, wgmma.accumulator(b, 8), d, d, "f16"
    ),
    "set or read since": lambda b, d, w: read_then_multiply(b, d),
    "n must be a multiple of 8": lambda b, d, w: wgmma.accumulator(b, 12),
    "above 32 must be a multiple of 16": lambda b, d, w: wgmma.accumulator(b, 40, "s32"),
    "summed in s32, not in f32": lambda b, d, w: multiply(b, d, element="s8"),
    "f16 cannot be multiplied by bf16": lambda b, d, w: multiply(b, d, right_type="bf16"),
    "e4m3 cannot be transposed": lambda b, d, w: multiply(b, d, None, "e4m3", transpose_right=True),
    "left must be a descriptor": lambda b, d, w: multiply(b, w),
    "aligned to 1024 bytes": lambda b, d, w: wgmma.descriptor(b, tile(b, 128), "128B"),
    "give the bytes between blocks": lambda b, d, w: wgmma.descriptor(b, tile(b, 16), "none"),
    "right must have 2 registers": lambda b, d, w: mma.sync(b, [0.0] * 4, [w] * 4, [w], "f16"),
    "must be 32 bits wide": lambda b, d, w: mma.stmatrix(b, tile(b, 16), [d]),
    "3 do not fill them": lambda b, d, w: mma.pack(b, [F32(1)] * 3, "f16"),
    "tcgen05 needs sm_100": lambda b, d, w: pipeline.create(
        b, 2, producers=1, consumers=1, drain="tcgen05"
    ),
}


def nested(b, outer, inner, **options):
    with tcgen05.alloc(b, outer, **options), tcgen05.alloc(b, inner):
        pass


def returns_inside(b):
    with tcgen05.alloc(b, 32):
        b.ret_void()


BLACKWELL = {
    "columns cannot be 48": lambda b, d, w: tcgen05.alloc(b, 48),
    "64 columns cannot be allocated while 32": lambda b, d, w: nested(b, 32, 64),
    "while 512 are held": lambda b, d, w: nested(b, 512, 32),
    "promised to be the last": lambda b, d, w: nested(b, 64, 32, relinquish=True),
    "a kernel has one cta_group": lambda b, d, w: nested(b, 64, 32, cta_group=2),
    "left before its tensor memory was freed": lambda b, d, w: returns_inside(b),
    "m is 64 or 128": lambda b, d, w: tcgen05.mma(b, w, d, d, "f16", m=256, n=64),
    "n must be a multiple of 16": lambda b, d, w: tcgen05.mma(
        b, w, d, d, "f16", m=256, n=24, cta_group=2
    ),
    "must be a run-time i32": lambda b, d, w: tcgen05.ld(b, 0, 4),
    "a power of two, not 3": lambda b, d, w: tcgen05.ld(b, w, 3),
    "half of the lanes hold no row": lambda b, d, w: tcgen05.layout(b, 8, m=64),
    "only whole warps read tensor memory": lambda b, d, w: pipeline.create(
        b, 2, producers=1, consumers=1, feed="tcgen05"
    ),
}


@pytest.mark.parametrize("message", HOPPER | BLACKWELL)
def test_misuse(message):
    arch = "sm_90a" if message in HOPPER else "sm_100a"
    b, descriptor, word = start_kernel(I64, I32, arch=arch, block=128, cluster=2)
    with pytest.raises(nvsync.BuilderError, match=message) as caught:
        (HOPPER | BLACKWELL)[message](b, descriptor, word)
    assert caught.value.location.file == __file__


def test_constant_fragments_are_assembled():
    b, out = start_kernel(I32.as_pointer(1), block=32)
    ones = [I32(0x01010101)] * 4
    mma.stmatrix(b, tile(b, 16), ones)
    b.store(mma.sync(b, [5] * 4, ones, ones[:2], "s8")[0], out)
    result = np.zeros(1, np.int32)
    nvsync.simulate(finish(b), result)
    assert result[0] == 5 + 32


def test_an_older_group_is_read_while_a_newer_one_is_pending():
    b, descriptor = start_kernel(I64, arch="sm_90a", block=128)
    older, newer = committed(b, descriptor), committed(b, descriptor)
    assert len(wgmma.wait_group(b, 1, older)) == 4
    with pytest.raises(nvsync.BuilderError, match=r"after wgmma.wait_group\(b, 0\)"):
        wgmma.wait_group(b, 1, newer)


@pytest.mark.parametrize("opt_level", [None, 1, 3])
@pytest.mark.parametrize("in_asm", [False, True])
def test_a_loop_that_may_not_run_keeps_its_products_in_flight(in_asm, opt_level):
    b, out, descriptor, count = start_kernel(F32.as_pointer(1), I64, I32, arch="sm_90a", block=128)
    sums, slots = wgmma.accumulator(b, 8), [b.alloca(F32) for _ in range(4)]
    for slot in slots:
        b.store(F32(0), slot)
    text = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {$0,$1,$2,$3}, $4, $4, 1, 1, 1, 0, 0;"
    with tiles.each(b, count):
        held = wgmma.fence(b, [*map(b.load, slots)] if in_asm else sums)
        for _ in range(4):
            if in_asm:
                held = nvsync.asm(b, text, descriptor, inout=held)
            else:
                wgmma.mma_async(b, sums, descriptor, descriptor, "f16")
        wgmma.commit_group(b)
        for slot, value in zip(
            slots, wgmma.wait_group(b, 1, held if in_asm else ()), strict=in_asm
        ):
            b.store(value, slot)
    for index, value in enumerate(
        wgmma.wait_group(b, 0, [*map(b.load, slots)] if in_asm else sums)
    ):
        b.store(value, b.gep(out, [I32(index)]))
    binary = finish(b, opt_level=opt_level)
    (code,) = machine_code(binary.cubin).values()
    assert not binary.warnings
    assert code.count("WARPGROUP.DEPBAR.LE") == code.count("HGMMA.64x8x16.F32") // 4 + 1
