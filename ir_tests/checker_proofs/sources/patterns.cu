// Correct kernels on named barriers, fences, mbarriers and bulk copies.
#include <cuda/atomic>
#include <cuda/ptx>

namespace ptx = cuda::ptx;
using Barrier = cuda::std::uint64_t;
using Flag = cuda::atomic_ref<int, cuda::thread_scope_device>;

#define SYNC(id, count) asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(count) : "memory")
#define ARRIVE(id, count) asm volatile("bar.arrive %0, %1;" ::"r"(id), "n"(count) : "memory")
#define WAIT(scope, bar, parity)                                                             \
  asm volatile("{ .reg .pred done;\n"                                                        \
               "again: mbarrier.try_wait.parity" scope ".shared::cta.b64 done, [%0], %1;\n"  \
               "@!done bra again; }" ::"r"(unsigned(__cvta_generic_to_shared(bar))),         \
               "r"(parity) : "memory")
#define EXPECT(bar, bytes) \
  ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, bar, bytes)
#define LOAD(to, from, bytes, bar) \
  ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, to, from, bytes, bar)

template <class T> __device__ T *in_peer(T *own) {
  return static_cast<T *>(__cluster_map_shared_rank(own, __clusterRelativeBlockRank() ^ 1));
}

// Each pair of warps swaps its values on a barrier of its own, then each warp reverses them.
extern "C" __global__ void named_pairs(const int *in, int *out) {
  __shared__ int slots[128];
  const int t = threadIdx.x;
  slots[t] = in[t];
  SYNC(1 + t / 64, 64);
  const int value = slots[t ^ 32];
  SYNC(1 + t / 64, 64);
  slots[t] = value;
  __syncwarp();
  out[t] = slots[t ^ 31];
}

// Warp 2 feeds four tiles through two stages; warps 0 and 1 sum them reversed.
extern "C" __global__ void named_ring(const int *in, int *out) {
  __shared__ int stages[2][64];
  const int t = threadIdx.x;
  int sum = 0;
#pragma unroll
  for (int tile = 0; tile < 4; ++tile) {
    const int stage = tile % 2;
    if (t >= 64) {
      if (tile >= 2) SYNC(3 + stage, 96);
      stages[stage][t - 64] = in[64 * tile + t - 64];
      stages[stage][t - 32] = in[64 * tile + t - 32];
      ARRIVE(1 + stage, 96);
    } else {
      SYNC(1 + stage, 96);
      sum += stages[stage][63 - t];
      if (tile < 2) ARRIVE(3 + stage, 96);
    }
  }
  if (t < 64) out[t] = sum;
}

// The last of three CTAs to finish sums the rows of all, reversed.
extern "C" __global__ void last_block(const int *in, int *out, int *work) {
  __shared__ int is_last;
  const int t = threadIdx.x, g = 64 * blockIdx.x + t;
  work[g] = in[g];
  __syncthreads();
  if (t == 0) {
    __threadfence();
    is_last = atomicAdd(&work[192], 1) == 2;
    __threadfence();
  }
  __syncthreads();
  if (is_last) out[t] = work[63 - t] + work[127 - t] + work[191 - t];
}

// Three CTAs add their rows to the output under a lock.
extern "C" __global__ void spin_lock(const int *in, int *out, int *lock) {
  const int t = threadIdx.x;
  if (t == 0) {
    while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence();
  }
  __syncthreads();
  out[t] += in[64 * blockIdx.x + t];
  __syncthreads();
  if (t == 0) {
    __threadfence();
    atomicExch(lock, 0);
  }
}

// The same sum in a fixed order, on a relaxed flag between fences.
extern "C" __global__ void fenced_chain(const int *in, int *out, int *work) {
  const int t = threadIdx.x;
  Flag turn(*work);
  if (t == 0) {
    while (turn.load(cuda::memory_order_relaxed) != blockIdx.x) {}
    cuda::atomic_thread_fence(cuda::memory_order_acq_rel, cuda::thread_scope_device);
  }
  __syncthreads();
  out[t] += in[64 * blockIdx.x + t];
  __syncthreads();
  if (t == 0) {
    cuda::atomic_thread_fence(cuda::memory_order_acq_rel, cuda::thread_scope_device);
    turn.store(blockIdx.x + 1, cuda::memory_order_relaxed);
  }
}

// Reverses each of two rows in one buffer, from which a bulk copy takes it.
extern "C" __global__ void bulk_store(const int *in, int *out) {
  __shared__ alignas(16) int tile[64];
  const int t = threadIdx.x;
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    if (row) __syncthreads();
    tile[63 - t] = in[64 * row + t];
    ptx::fence_proxy_async(ptx::space_shared);
    __syncthreads();
    if (t == 0) {
      ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, out + 64 * row, tile, 256);
      ptx::cp_async_bulk_commit_group();
      ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
    }
  }
}

// Sums three reversed tiles, each of which comes in two copies of unequal size.
extern "C" __global__ void split_loads(const int *in, int *out) {
  __shared__ alignas(16) int tile[64];
  __shared__ Barrier full;
  const int t = threadIdx.x;
  if (t == 0) ptx::mbarrier_init(&full, 1);
  int sum = 0;
#pragma unroll
  for (int row = 0; row < 3; ++row) {
    __syncthreads();
    if (t == 0) {
      EXPECT(&full, 256);
      LOAD(tile, in + 64 * row, 192, &full);
      LOAD(tile + 48, in + 64 * row + 48, 64, &full);
    }
    WAIT("", &full, row % 2);
    sum += tile[63 - t];
  }
  out[t] = sum;
}

// Two CTAs swap 64 values: each writes into the other's memory, and arrives there.
extern "C" __global__ void __cluster_dims__(2) cluster_mailbox(const int *in, int *out) {
  __shared__ int slots[64];
  __shared__ Barrier full;
  const int t = threadIdx.x, g = 64 * blockIdx.x + t;
  if (t == 0) {
    ptx::mbarrier_init(&full, 64);
    ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
  }
  ptx::barrier_cluster_arrive(ptx::sem_relaxed);
  ptx::barrier_cluster_wait();
  in_peer(slots)[t] = in[g];
  ptx::mbarrier_arrive(ptx::sem_release, ptx::scope_cluster, ptx::space_cluster, in_peer(&full));
  WAIT(".acquire.cluster", &full, 0);
  out[g] = slots[t];
}

// The same swap, by a bulk copy from one shared memory to the other.
extern "C" __global__ void __cluster_dims__(2) peer_copy(const int *in, int *out) {
  __shared__ alignas(16) int sent[64], received[64];
  __shared__ Barrier full;
  const int t = threadIdx.x, g = 64 * blockIdx.x + t;
  if (t == 0) ptx::mbarrier_init(&full, 1);
  sent[t] = in[g];
  ptx::fence_proxy_async(ptx::space_shared);
  ptx::barrier_cluster_arrive();
  ptx::barrier_cluster_wait();
  if (t == 0) {
    EXPECT(&full, 256);
    ptx::cp_async_bulk(
        ptx::space_cluster, ptx::space_shared, in_peer(received), sent, 256, in_peer(&full));
  }
  WAIT("", &full, 0);
  out[g] = received[t];
  ptx::barrier_cluster_arrive();
  ptx::barrier_cluster_wait();
}
