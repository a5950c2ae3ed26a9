"""Each kernel is correct unless FAULTY, and then fails for some launches only."""

import triton
import triton.language as tl


@triton.jit
def total_of_programs(values, total, n, FAULTY: tl.constexpr):
    offsets = tl.program_id(0) * 256 + tl.arange(0, 256)
    if tl.program_id(0) * 256 < n:
        part = tl.sum(tl.load(values + offsets, mask=offsets < n, other=0))
        if FAULTY:
            tl.store(total, tl.load(total) + part)
        else:
            tl.atomic_add(total, part)


@triton.jit
def mask_off_by_one(values, out, columns, FAULTY: tl.constexpr):
    lanes = tl.arange(0, 128)
    offsets = tl.program_id(0) * columns + lanes
    inside = lanes < columns + FAULTY
    tl.store(out + offsets, tl.load(values + offsets, mask=inside) + lanes, mask=inside)


@triton.jit
def scratch_reused(values, scratch, out, steps, FAULTY: tl.constexpr):
    lanes = tl.arange(0, 128)
    total = tl.zeros((128,), tl.int32)
    for step in range(steps):
        tl.store(scratch + lanes, tl.load(values + step * 128 + lanes))
        tl.debug_barrier()
        total += tl.load(scratch + 127 - lanes)
        if not FAULTY or step % 4 != 3:
            tl.debug_barrier()
    tl.store(out + lanes, total)


@triton.jit
def lock_of_another_group(values, sums, locks, FAULTY: tl.constexpr):
    program, lanes = tl.program_id(0), tl.arange(0, 128)
    lock = locks + (program % 8 if FAULTY else program % 4)
    row = sums + program % 4 * 128 + lanes
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.debug_barrier()
    tl.store(row, tl.load(row) + tl.load(values + program * 128 + lanes))
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@triton.jit
def padding_token(tokens, out, FAULTY: tl.constexpr):
    lanes = tl.arange(0, 128)
    token = tl.load(tokens + lanes)
    place = tl.where(token == 50256, 128, lanes) if FAULTY else lanes
    tl.store(out + place, lanes, mask=token >= 0)
