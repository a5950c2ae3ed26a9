"""Pairs for bench.overhead: mbarriers, clusters, fences, copies and control.

Most peers use `cuda::ptx`, libcu++'s thinnest layer, which is the hardest to match.
"""

from llvmlite import ir

from bench.overhead import pair
from nvsync import barrier, cluster, control, copy, fence, mbarrier, memory, shared, sreg

I32, I64 = ir.IntType(32), ir.IntType(64)
INTS = I32.as_pointer(1)
PRELUDE = """#include <cooperative_groups.h>
    #include <cuda/atomic>
    #include <cuda/barrier>
    #include <cuda/ptx>
    #include <cuda_pipeline_primitives.h>
    namespace cg = cooperative_groups;
    using namespace cuda::ptx;
    struct alignas(64) TensorMap { char bytes[128]; };
    #define KERNEL extern "C" __global__ void
    #define T threadIdx.x
"""


def own(b, pointer, flip=0):
    """The address of this thread's element, or of the element `tid ^ flip`."""
    return b.gep(pointer, [b.zext(b.xor(sreg.tid(b), I32(flip)), I64)], inbounds=True)


def first_thread(b):
    return b.if_then(b.icmp_unsigned("==", sreg.tid(b), I32(0)))


def tile_and_mbarrier(b, count, *fences):
    tile, full = shared.array(b, I32, 128, align=128), shared.array(b, I64)
    with first_thread(b):
        mbarrier.init(b, full, count)
        for order in fences:
            order(b)
    return tile, full


@pair(
    PRELUDE
    + """KERNEL k(int* x) {
        __shared__ alignas(128) int tile[128];
        #pragma nv_diag_suppress static_var_with_dynamic_init
        __shared__ cuda::barrier<cuda::thread_scope_block> full;
        if (T == 0) init(&full, 128);
        __syncthreads();
        tile[T] = x[T];
        full.wait(full.arrive());
        x[T] = tile[T ^ 127];
    }""",
    {"x": INTS},
)
def cuda_barrier_by_token(b, x):
    tile, full = tile_and_mbarrier(b, 128)
    barrier.sync(b)
    b.store(b.load(own(b, x)), own(b, tile))
    mbarrier.wait(b, full, token=mbarrier.arrive(b, full))
    b.store(b.load(own(b, tile, 127)), own(b, x))


def exchange_by_parity(b, x):
    tile, full = tile_and_mbarrier(b, 128)
    barrier.sync(b)
    b.store(b.load(own(b, x)), own(b, tile))
    mbarrier.arrive(b, full)
    mbarrier.wait(b, full, parity=0)
    b.store(b.load(own(b, tile, 127)), own(b, x))


BY_PARITY = """KERNEL k(int* x) {
        __shared__ alignas(128) int tile[128];
        __shared__ cuda::std::uint64_t full;
        if (T == 0) mbarrier_init(&full, 128);
        __syncthreads();
        tile[T] = x[T];
        mbarrier_arrive(&full);
        while (!mbarrier_%s_wait_parity(&full, 0)) {}
        x[T] = tile[T ^ 127];
    }"""
mbarrier_try_wait = pair(PRELUDE + BY_PARITY % "try", {"x": INTS})(exchange_by_parity)
mbarrier_test_wait = pair(PRELUDE + BY_PARITY % "test", {"x": INTS}, "sm_80")(exchange_by_parity)


@pair(
    PRELUDE
    + """KERNEL __cluster_dims__(2) k(int* x) {
        __shared__ int tile[128];
        auto cluster = cg::this_cluster();
        tile[T] = x[T];
        cluster.sync();
        x[T] = *cluster.map_shared_rank(&tile[T], cluster.block_rank() ^ 1);
        cluster.sync();
    }""",
    {"x": INTS},
    cluster=2,
)
def distributed_shared_memory(b, x):
    slot = own(b, shared.array(b, I32, 128))
    b.store(b.load(own(b, x)), slot)
    cluster.sync(b)
    b.store(b.load(cluster.mapa(b, slot, b.xor(sreg.cluster_ctarank(b), I32(1)))), own(b, x))
    cluster.sync(b)


@pair(
    PRELUDE
    + """KERNEL __cluster_dims__(2) k(int* x) {
        __shared__ cuda::std::uint64_t full;
        if (T == 0) {
            mbarrier_init(&full, 128);
            fence_mbarrier_init(sem_release, scope_cluster);
        }
        barrier_cluster_arrive(sem_relaxed);
        barrier_cluster_wait();
        auto peer = cg::this_cluster().map_shared_rank(&full, get_sreg_cluster_ctarank() ^ 1);
        mbarrier_arrive(sem_release, scope_cluster, space_cluster, peer);
        while (!mbarrier_try_wait_parity(sem_acquire, scope_cluster, &full, 0)) {}
        x[T] = 1;
    }""",
    {"x": INTS},
    cluster=2,
)
def remote_arrival(b, x):
    _, full = tile_and_mbarrier(b, 128, fence.mbarrier_init)
    cluster.sync(b, sem="relaxed", aligned=False)
    mbarrier.arrive(b, full, rank=b.xor(sreg.cluster_ctarank(b), I32(1)))
    mbarrier.wait(b, full, parity=0, scope="cluster")
    b.store(I32(1), own(b, x))


@pair(
    PRELUDE
    + """KERNEL k(int* x, int* flag) {
        x[T] = 1;
        cuda::atomic_thread_fence(cuda::memory_order_acq_rel, cuda::thread_scope_device);
        cuda::atomic_ref<int, cuda::thread_scope_device> ready(*flag);
        ready.store(1, cuda::memory_order_relaxed);
    }""",
    {"x": INTS, "flag": INTS},
)
def fence_and_flag(b, x, flag):
    b.store(I32(1), own(b, x))
    fence.thread(b)
    memory.st(b, flag, I32(1), sem="relaxed")


@pair(
    PRELUDE
    + """KERNEL k(int* x) {
        __shared__ int tile[128];
        __pipeline_memcpy_async(&tile[T], &x[T], 4);
        __pipeline_commit();
        __pipeline_wait_prior(0);
        __syncthreads();
        x[T] = tile[T ^ 127];
    }""",
    {"x": INTS},
    "sm_80",
)
def cp_async(b, x):
    tile = shared.array(b, I32, 128)
    copy.cp_async(b, own(b, tile), own(b, x), 4)
    copy.commit_group(b)
    copy.wait_group(b)
    barrier.sync(b)
    b.store(b.load(own(b, tile, 127)), own(b, x))


# Loads a tile, adds 1 to each element and stores it.
ROUND_TRIP = """KERNEL k(%s) {
        __shared__ alignas(128) int tile[128];
        __shared__ cuda::std::uint64_t full;
        if (T == 0) {
            mbarrier_init(&full, 1);
            fence_mbarrier_init(sem_release, scope_cluster);
            mbarrier_arrive_expect_tx(sem_release, scope_cta, space_shared, &full, 512);
            %s;
        }
        __syncthreads();
        while (!mbarrier_try_wait_parity(&full, 0)) {}
        tile[T] += 1;
        fence_proxy_async(space_shared);
        __syncthreads();
        if (T == 0) {
            %s;
            cp_async_bulk_commit_group();
            cp_async_bulk_wait_group_read(n32_t<0>());
        }
    }"""


def round_trip(b, load, store):
    tile, full = shared.array(b, I32, 128, align=128), shared.array(b, I64)
    with first_thread(b):
        mbarrier.init(b, full, 1)
        fence.mbarrier_init(b)
        mbarrier.arrive(b, full, expect_tx=512)
        load(tile, full)
    barrier.sync(b)
    mbarrier.wait(b, full, parity=0)
    b.store(b.add(b.load(own(b, tile)), I32(1)), own(b, tile))
    fence.proxy_async(b, space="shared::cta")
    barrier.sync(b)
    with first_thread(b):
        store(tile)
        copy.bulk_commit_group(b)
        copy.bulk_wait_group(b, read=True)


@pair(
    PRELUDE
    + ROUND_TRIP
    % (
        "int* x",
        "cp_async_bulk(space_shared, space_global, tile, x, 512, &full)",
        "cp_async_bulk(space_global, space_shared, x, tile, 512)",
    ),
    {"x": INTS},
)
def bulk_copies(b, x):
    round_trip(
        b,
        lambda tile, full: copy.bulk_load(b, tile, x, 512, mbarrier=full),
        lambda tile: copy.bulk_store(b, x, tile, 512),
    )


@pair(
    PRELUDE
    + ROUND_TRIP
    % (
        "const __grid_constant__ TensorMap map, int x, int y",
        "cp_async_bulk_tensor(space_shared, space_global, tile, &map, {x, y}, &full)",
        "cp_async_bulk_tensor(space_global, space_shared, &map, {x, y}, tile)",
    ),
    {"map": copy.TENSOR_MAP, "x": I32, "y": I32},
)
def tensor_copies(b, tensor_map, *corner):
    round_trip(
        b,
        lambda tile, full: copy.tensor_load(b, tile, tensor_map, corner, mbarrier=full),
        lambda tile: copy.tensor_store(b, tensor_map, corner, tile),
    )


@pair(
    PRELUDE
    + """KERNEL k(int* x) {
        __shared__ uint4 response;
        __shared__ cuda::std::uint64_t full;
        if (T == 0) {
            mbarrier_init(&full, 1);
            mbarrier_arrive_expect_tx(sem_release, scope_cta, space_shared, &full, 16);
            clusterlaunchcontrol_try_cancel(&response, &full);
        }
        __syncthreads();
        while (!mbarrier_try_wait_parity(&full, 0)) {}
        uint4 answer = response;
        int next = -1;
        if (clusterlaunchcontrol_query_cancel_is_canceled(answer))
            next = clusterlaunchcontrol_query_cancel_get_first_ctaid_x<int>(answer);
        fence_proxy_async(space_shared);
        x[T] = next;
    }""",
    {"x": INTS},
    "sm_100",
)
def launch_control(b, x):
    response, full = shared.array(b, I32, 4, align=16), shared.array(b, I64)
    with first_thread(b):
        mbarrier.init(b, full, 1)
        mbarrier.arrive(b, full, expect_tx=16)
        cluster.try_cancel(b, response, full)
    barrier.sync(b)
    mbarrier.wait(b, full, parity=0)
    b.store(cluster.query_cancel(b, response).x, own(b, x))


@pair(
    PRELUDE
    + """KERNEL k(int* x) {
        asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
        __nanosleep(100);
        asm volatile("griddepcontrol.wait;" ::: "memory");
        x[T] += 1;
    }""",
    {"x": INTS},
)
def dependent_launch(b, x):
    control.griddepcontrol(b, "launch_dependents")
    control.nanosleep(b, 100)
    control.griddepcontrol(b, "wait")
    b.store(b.add(b.load(own(b, x)), I32(1)), own(b, x))
