"""The correct kernels that `bench.check` times. The third parameter, if any, is the job's size."""

from llvmlite import ir

import nvsync
from ir_tests.toolchain import timed_kernels
from ir_tests.toolchain.timed_kernels import F32, FLOATS, I32, loop, start

STAGES, PRODUCERS, CONSUMERS, SIDE = 4, 128, 256, 8

OPENCL_MATMUL = f"""
kernel void matmul(global const float *x, global float *out, int n) {{
    local float left[{SIDE}][{SIDE}], right[{SIDE}][{SIDE}];
    int tx = get_local_id(0), ty = get_local_id(1);
    int row = get_global_id(1), column = get_global_id(0);
    float total = 0;
    for (int first = 0; first < n; first += {SIDE}) {{
        left[ty][tx] = x[row * n + first + tx];
        right[ty][tx] = x[(first + ty) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < {SIDE}; k++) total += left[ty][k] * right[k][tx];
        barrier(CLK_LOCAL_MEM_FENCE);
    }}
    out[row * n + column] = total;
}}
"""

_FIRST_THREAD = """.version 8.0
.target sm_90
.address_size 64
.entry k(.param .u64 cells) .reqntid 32 {{
.reg .pred p; .reg .b32 cta, v; .reg .b64 a;
mov.u32 v, %tid.x; setp.ne.u32 p, v, 0; @p ret;
ld.param.u64 a, [cells]; mov.u32 cta, %ctaid.x;
{}
ret;
}}
"""

# One thread of each CTA adds to a plain counter under one spin lock.
LOCK = _FIRST_THREAD.format("""
TAKE: atom.acquire.gpu.global.cas.b32 v, [a], 0, 1; setp.ne.u32 p, v, 0; @p bra TAKE;
ld.global.u32 v, [a+4]; add.u32 v, v, 1; st.global.u32 [a+4], v;
st.release.gpu.global.u32 [a], 0;
""")

# Each CTA waits for the flag of the one before it, and passes its value on.
FLAG_CHAIN = _FIRST_THREAD.format("""
mad.wide.u32 a, cta, 8, a; setp.eq.u32 p, cta, 0; @p bra PASS;
WAIT: ld.acquire.gpu.global.u32 v, [a+-8]; setp.eq.u32 p, v, 0; @p bra WAIT;
ld.global.u32 v, [a+-4];
PASS: st.global.u32 [a+4], v; st.release.gpu.global.u32 [a], 1;
""")


def matmul():
    """The twin of OPENCL_MATMUL."""
    return timed_kernels.matmul(0, SIDE, align=None)


def scale():
    """out[:n] = 2 * x[:n], in strides of the grid."""
    sreg, block = nvsync.sreg, I32(256)
    b, x, out, n = start(None, "scale", {"x": FLOATS, "out": FLOATS, "n": I32}, 256)
    first = b.add(b.mul(sreg.ctaid(b), block), sreg.tid(b))
    with loop(b, first, n, b.mul(sreg.nctaid(b), block)) as i:
        b.store(b.fmul(b.load(b.gep(x, [i])), F32(2)), b.gep(out, [i]))
    b.ret_void()
    return b.module


def tree_reduction():
    """Sums 256 values by halves, with a barrier after each of the eight steps."""
    b, x, out, _ = start(None, "reduction", {"x": FLOATS, "out": FLOATS, "n": I32}, 256)
    sums, t = nvsync.shared.array(b, F32, 256), nvsync.sreg.tid(b)
    own = b.gep(sums, [t])
    b.store(b.load(b.gep(x, [t])), own)
    for half in (I32(128 >> step) for step in range(8)):
        nvsync.barrier.sync(b)
        with b.if_then(b.icmp_unsigned("<", t, half)):
            b.store(b.fadd(b.load(own), b.load(b.gep(own, [half]))), own)
    with b.if_then(b.icmp_unsigned("==", t, I32(0))):
        b.store(b.load(sums), out)
    b.ret_void()
    return b.module


def pipeline(arrival):
    """One thread feeds n tiles by bulk copies to 256 others. Each arrives, or one for each warp."""
    mbarrier, parameters = nvsync.mbarrier, {"x": FLOATS, "out": FLOATS, "n": I32}
    b, x, out, n = start(None, "pipeline", parameters, PRODUCERS + CONSUMERS)
    ring = nvsync.shared.array(b, F32, STAGES * CONSUMERS, align=128)
    full, empty = (nvsync.shared.array(b, ir.IntType(64), STAGES) for _ in range(2))
    t, total = nvsync.sreg.tid(b), b.alloca(F32)
    with b.if_then(b.icmp_unsigned("==", t, I32(0))):
        for stage in map(I32, range(STAGES)):
            mbarrier.init(b, b.gep(full, [stage]), 1)
            mbarrier.init(b, b.gep(empty, [stage]), CONSUMERS // (32 if arrival == "warp" else 1))
        nvsync.fence.proxy_async(b)
    nvsync.barrier.sync(b)

    def place(tile):
        stage = b.urem(tile, I32(STAGES))
        parity = b.and_(b.udiv(tile, I32(STAGES)), I32(1))
        data = b.gep(ring, [b.mul(stage, I32(CONSUMERS))])
        return data, b.gep(full, [stage]), b.gep(empty, [stage]), parity

    with b.if_then(b.icmp_unsigned("==", t, I32(0))), loop(b, I32(0), n, I32(1)) as tile:
        data, filled, freed, parity = place(tile)
        mbarrier.wait(b, freed, parity=b.xor(parity, I32(1)))
        mbarrier.arrive(b, filled, expect_tx=4 * CONSUMERS)
        source = b.gep(x, [b.mul(tile, I32(CONSUMERS))])
        nvsync.copy.bulk_load(b, data, source, 4 * CONSUMERS, mbarrier=filled)
    with b.if_then(b.icmp_unsigned(">=", t, I32(PRODUCERS))):
        own = b.sub(t, I32(PRODUCERS))
        b.store(F32(0), total)
        with loop(b, I32(0), n, I32(1)) as tile:
            data, filled, freed, parity = place(tile)
            mbarrier.wait(b, filled, parity=parity)
            b.store(b.fadd(b.load(total), b.load(b.gep(data, [own]))), total)
            if arrival == "warp":
                nvsync.warp.sync(b)
            leads = b.icmp_unsigned("==", b.and_(t, I32(31)), I32(0))
            mbarrier.arrive(b, freed, pred=leads if arrival == "warp" else None)
        b.store(b.load(total), b.gep(out, [own]))
    b.ret_void()
    return b.module
