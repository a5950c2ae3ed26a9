"""Pairs for bench.overhead: warp operations, atomics, loads and stores, math and conversions."""

from dataclasses import replace

from llvmlite import ir

from bench.overhead import pair
from nvsync import atomic, convert, fastmath, memory, sreg, warp

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = ir.HalfType(), ir.FloatType(), ir.DoubleType()


def array(element, count=1):
    return (ir.VectorType(element, count) if count > 1 else element).as_pointer(1)


def own(b, pointer):
    """The address of this thread's element."""
    return b.gep(pointer, [b.zext(sreg.tid(b), I64)], inbounds=True)


@pair(
    """#include <cooperative_groups.h>
    #include <cooperative_groups/reduce.h>
    namespace cg = cooperative_groups;
    extern "C" __global__ void k(float* x, int* n) {
        auto tile = cg::tiled_partition<32>(cg::this_thread_block());
        x[threadIdx.x] = cg::reduce(tile, x[threadIdx.x], cg::plus<float>());
        n[threadIdx.x] = cg::reduce(tile, n[threadIdx.x], cg::greater<int>());
    }""",
    {"x": array(F32), "n": array(I32)},
)
def warp_reductions(b, x, n):
    for op, pointer in (("add", x), ("max", n)):
        b.store(warp.reduce(b, op, b.load(own(b, pointer))), own(b, pointer))


@pair(
    """#include <cuda/warp>
    extern "C" __global__ void k(double* x) {
        double sum = x[threadIdx.x];
        for (int distance = 1; distance < 32; distance *= 2) {
            auto below = cuda::device::warp_shuffle_up(sum, distance);
            if (below.pred) sum += below.data;
        }
        x[threadIdx.x] = sum;
    }""",
    {"x": array(F64)},
)
def warp_scan_of_doubles(b, x):
    total = b.load(own(b, x))
    for distance in (1, 2, 4, 8, 16):
        below, in_range = warp.shfl_checked(b, "up", total, distance)
        total = b.select(in_range, b.fadd(total, below), total)
    b.store(total, own(b, x))


@pair(
    """#include <cuda/atomic>
    #include <cuda/ptx>
    extern "C" __global__ void k(int* x, int* count) {
        int positive = __popc(__ballot_sync(~0u, x[threadIdx.x] > 0));
        if (cuda::ptx::elect_sync(~0u))
            cuda::atomic_ref<int, cuda::thread_scope_device>(*count)
                .fetch_add(positive, cuda::memory_order_relaxed);
    }""",
    {"x": array(I32), "count": array(I32)},
)
def ballot_and_elect(b, x, count):
    positive = b.icmp_signed(">", b.load(own(b, x)), I32(0))
    total = fastmath.popc(b, warp.vote(b, "ballot", positive))
    atomic.red(b, "add", count, total, pred=warp.elect(b))


@pair(
    """#include <cuda/atomic>
    #include <cuda/ptx>
    extern "C" __global__ void k(unsigned* keys, int* bins) {
        unsigned key = keys[threadIdx.x], peers = __match_any_sync(~0u, key);
        if ((peers & cuda::ptx::get_sreg_lanemask_lt()) == 0)
            cuda::atomic_ref<int, cuda::thread_scope_device>(bins[key])
                .fetch_add(__popc(peers), cuda::memory_order_relaxed);
    }""",
    {"keys": array(I32), "bins": array(I32)},
)
def histogram_by_match(b, keys, bins):
    key = b.load(own(b, keys))
    peers = warp.match(b, "any", key)
    with b.if_then(b.icmp_unsigned("==", b.and_(peers, sreg.lanemask(b, "lt")), I32(0))):
        atomic.red(b, "add", b.gep(bins, [b.zext(key, I64)]), fastmath.popc(b, peers))


@pair(
    """#include <cuda/atomic>
    using Flag = cuda::atomic_ref<int, cuda::thread_scope_device>;
    extern "C" __global__ void k(int* ready, int* done, int* x) {
        x[threadIdx.x] += Flag(*ready).load(cuda::memory_order_acquire);
        Flag(*done).store(1, cuda::memory_order_release);
    }""",
    {"ready": array(I32), "done": array(I32), "x": array(I32)},
)
def acquire_and_release(b, ready, done, x):
    seen = memory.ld(b, ready, sem="acquire")
    b.store(b.add(b.load(own(b, x)), seen), own(b, x))
    memory.st(b, done, 1, sem="release")


@pair(
    """#include <cuda/atomic>
    using Word = cuda::atomic_ref<long long, cuda::thread_scope_system>;
    extern "C" __global__ void k(long long* x, long long* out) {
        long long seen = Word(x[threadIdx.x]).fetch_max(7, cuda::memory_order_acq_rel);
        Word(x[threadIdx.x]).compare_exchange_strong(seen, 0, cuda::memory_order_acquire);
        out[threadIdx.x] = seen;
    }""",
    {"x": array(I64), "out": array(I64)},
)
def ordered_max_and_cas(b, x, out):
    seen = atomic.atom(b, "max", own(b, x), 7, sem="acq_rel", scope="sys")
    b.store(atomic.cas(b, own(b, x), seen, 0, sem="acquire", scope="sys"), own(b, out))


@pair(
    """#include <cuda/atomic>
    extern "C" __global__ void k(float* x, float* greatest) {
        cuda::atomic_ref<float, cuda::thread_scope_device>(*greatest)
            .fetch_max(x[threadIdx.x], cuda::memory_order_relaxed);
    }""",
    {"x": array(F32), "greatest": array(F32)},
)
def atomic_float_max(b, x, greatest):
    atomic.red(b, "max", greatest, b.load(own(b, x)))


@pair(
    """extern "C" __global__ void k(float4* x, float4* sums) {
        atomicAdd(&sums[threadIdx.x], __ldcs(&x[threadIdx.x]));
    }""",
    {"x": array(F32, 4), "sums": array(F32, 4)},
)
def streaming_vector_add(b, x, sums):
    atomic.red(b, "add", own(b, sums), memory.ld(b, own(b, x), cache="cs"))


@pair(
    """#include <cuda_bf16.h>
    extern "C" __global__ void k(float2* x, __nv_bfloat162* out) {
        float2 pair = x[threadIdx.x];
        out[threadIdx.x] = __floats2bfloat162_rn(__expf(pair.x), __expf(pair.y));
    }""",
    {"x": array(F32, 2), "out": array(I16, 2)},
)
def exp_to_bf16(b, x, out):
    powers = fastmath.exp(b, b.load(own(b, x)), ftz=False)
    b.store(convert.f32_to_bf16(b, powers), own(b, out))


@pair(
    """#include <cuda_bf16.h>
    struct __align__(16) Eight { __nv_bfloat16 item[8]; };
    extern "C" __global__ void k(int* packed, Eight* out) {
        int word = packed[threadIdx.x];
        Eight result;
        for (int i = 0; i < 8; i++) result.item[i] = __int2bfloat16_rn(word << 28 - 4 * i >> 28);
        out[threadIdx.x] = result;
    }""",
    {"packed": array(I32), "out": array(I16, 8)},
)
def int4_to_bf16(b, packed, out):
    b.store(convert.s4_to_bf16(b, b.load(own(b, packed)), 8), own(b, out))


@pair(
    """#include <cuda_bf16.h>
    struct __align__(8) Four { __nv_bfloat16 item[4]; };
    extern "C" __global__ void k(char4* x, Four* out) {
        char4 v = x[threadIdx.x];
        out[threadIdx.x] = {{__short2bfloat16_rn(v.x), __short2bfloat16_rn(v.y),
                             __short2bfloat16_rn(v.z), __short2bfloat16_rn(v.w)}};
    }""",
    {"x": array(I8, 4), "out": array(I16, 4)},
)
def int8_to_bf16(b, x, out):
    b.store(convert.s8_to_bf16(b, b.load(own(b, x))), own(b, out))


FP4 = """#include <cuda_fp4.h>
    struct __align__(16) Eight { __half2_raw pair[4]; };
    extern "C" __global__ void k(unsigned* packed, Eight* out) {
        unsigned word = packed[threadIdx.x];
        Eight result;
        for (int i = 0; i < 4; i++)
            result.pair[i] = __nv_cvt_fp4x2_to_halfraw2(word >> 8 * i, __NV_E2M1);
        out[threadIdx.x] = result;
    }"""


@pair(FP4, {"packed": array(I32), "out": array(F16, 8)}, arch="sm_100a")
def fp4_to_half(b, packed, out):
    b.store(convert.e2m1_to_f16(b, b.load(own(b, packed)), 8), own(b, out))


fp4_to_half_emulated = replace(fp4_to_half, arch="sm_90a")


@pair(
    """#include <cuda_fp16.h>
    extern "C" __global__ void k(__half2* x, __half2* sums, unsigned* count) {
        atomicAdd(&sums[threadIdx.x], __ldg(&x[threadIdx.x]));
        __stcg(&count[1 + threadIdx.x], atomicInc(count, 99));
    }""",
    {"x": array(F16, 2), "sums": array(F16, 2), "count": array(I32)},
)
def half_pairs_and_tickets(b, x, sums, count):
    atomic.red(b, "add", own(b, sums), memory.ld(b, own(b, x), nc=True))
    ticket = atomic.atom(b, "inc", count, 99)
    memory.st(b, own(b, b.gep(count, [I32(1)])), ticket, cache="cg")


@pair(
    """extern "C" __global__ void k(float2* x, float2* y) {
        y[threadIdx.x] = __ffma2_rz(x[threadIdx.x], x[threadIdx.x], y[threadIdx.x]);
    }""",
    {"x": array(F32, 2), "y": array(F32, 2)},
    arch="sm_100a",
)
def packed_fma(b, x, y):
    factor = b.load(own(b, x))
    b.store(fastmath.fma(b, factor, factor, b.load(own(b, y)), rnd="rz"), own(b, y))
