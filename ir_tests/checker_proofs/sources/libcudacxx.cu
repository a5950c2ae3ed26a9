// Correct kernels on libcu++'s barriers, pipelines, atomics and PTX wrappers.
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda/ptx>
#pragma nv_diag_suppress static_var_with_dynamic_init

using Barrier = cuda::barrier<cuda::thread_scope_block>;
using Flag = cuda::atomic_ref<int, cuda::thread_scope_device>;
namespace ptx = cuda::ptx;

// Three times, every thread takes the value of the thread 32 above it.
extern "C" __global__ void barrier_rotate(const int *in, int *out) {
  __shared__ Barrier barrier;
  __shared__ int slots[128];
  const int t = threadIdx.x;
  if (t == 0) init(&barrier, 128);
  __syncthreads();
  int value = in[t];
  for (int round = 0; round < 3; ++round) {
    slots[t] = value;
    barrier.arrive_and_wait();
    value = slots[(t + 32) % 128];
    barrier.wait(barrier.arrive());
  }
  out[t] = value;
}

// Reverses 128 values that one bulk copy brings in.
extern "C" __global__ void barrier_memcpy(const int *in, int *out) {
  __shared__ Barrier barrier;
  __shared__ alignas(16) int tile[128];
  const int t = threadIdx.x;
  if (t == 0) {
    init(&barrier, 128);
    ptx::fence_proxy_async(ptx::space_shared);
  }
  __syncthreads();
  if (t == 0) cuda::memcpy_async(tile, in, cuda::aligned_size_t<16>(sizeof tile), barrier);
  barrier.arrive_and_wait();
  out[t] = tile[127 - t];
}

// Sums four reversed tiles of 64 through two cp.async stages.
extern "C" __global__ void pipeline_sum(const int *in, int *out) {
  __shared__ int stages[2][64];
  const int t = threadIdx.x;
  auto pipeline = cuda::make_pipeline();
  int sum = 0;
  for (int tile = 0, fetched = 0; tile < 4; ++tile) {
    for (; fetched < 4 && fetched < tile + 2; ++fetched) {
      pipeline.producer_acquire();
      cuda::memcpy_async(&stages[fetched % 2][t], in + 64 * fetched + t, sizeof(int), pipeline);
      pipeline.producer_commit();
    }
    pipeline.consumer_wait();
    __syncthreads();
    sum += stages[tile % 2][63 - t];
    __syncthreads();
    pipeline.consumer_release();
  }
  out[t] = sum;
}

// CTA 0 publishes 64 values through a flag, and CTA 1 reverses them.
extern "C" __global__ void atomic_handoff(const int *in, int *out, int *work) {
  const int t = threadIdx.x;
  Flag flag(work[64]);
  if (blockIdx.x == 0) {
    work[t] = in[t];
    __syncthreads();
    if (t == 0) flag.store(1, cuda::memory_order_release);
  } else {
    if (t == 0) while (flag.load(cuda::memory_order_acquire) == 0) {}
    __syncthreads();
    out[t] = work[63 - t];
  }
}

// Thread 64 feeds six tiles through two stages of bulk copies; threads 0-63 sum them reversed.
extern "C" __global__ void bulk_pipeline(const int *in, int *out) {
  __shared__ alignas(16) int stages[2][64];
  __shared__ cuda::std::uint64_t full[2], empty[2];
  const int t = threadIdx.x;
  if (t == 0) {
    for (int stage = 0; stage < 2; ++stage) {
      ptx::mbarrier_init(&full[stage], 1);
      ptx::mbarrier_init(&empty[stage], 64);
    }
    ptx::fence_proxy_async(ptx::space_shared);
  }
  __syncthreads();
  int sum = 0;
#pragma unroll 1
  for (int tile = 0; tile < 6; ++tile) {
    const int stage = tile % 2, parity = tile / 2 % 2;
    if (t == 64) {
      while (!ptx::mbarrier_try_wait_parity(&empty[stage], parity ^ 1)) {}
      ptx::mbarrier_arrive_expect_tx(
          ptx::sem_release, ptx::scope_cta, ptx::space_shared, &full[stage], 256);
      ptx::cp_async_bulk(
          ptx::space_cluster, ptx::space_global, stages[stage], in + 64 * tile, 256, &full[stage]);
    } else if (t < 64) {
      while (!ptx::mbarrier_try_wait_parity(&full[stage], parity)) {}
      sum += stages[stage][63 - t];
      ptx::mbarrier_arrive(&empty[stage]);
    }
  }
  if (t < 64) out[t] = sum;
}
