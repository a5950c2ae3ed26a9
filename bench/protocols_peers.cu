// The CUDA C++ side of bench/protocols.py.
#include <cooperative_groups.h>
#include <cuda/barrier>

namespace cg = cooperative_groups;

extern "C" __global__ void __launch_bounds__(1024, 2)
grid_empty(unsigned*, unsigned*, unsigned rounds) {
  cg::grid_group grid = cg::this_grid();
  for (unsigned round = 0; round < rounds; ++round) grid.sync();
}

// Each round hands one word per thread to the next CTA, through alternating buffers.
extern "C" __global__ void __launch_bounds__(1024, 2)
grid_exchange(unsigned*, unsigned* data, unsigned rounds) {
  cg::grid_group grid = cg::this_grid();
  unsigned threads = gridDim.x * blockDim.x, me = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned other = (me + blockDim.x) % threads, value = 0;
  for (unsigned round = 0; round < rounds; ++round) {
    unsigned half = (round & 1) * threads;
    data[half + me] = value + 1;
    grid.sync();
    value = data[half + other];
  }
  data[2 * threads + me] = value;
}

using Barrier = cuda::barrier<cuda::thread_scope_block>;

// All threads arrive at one barrier and wait for it.
extern "C" __global__ void mbarrier_all(unsigned rounds) {
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ Barrier all;
  if (threadIdx.x == 0) init(&all, blockDim.x);
  __syncthreads();
  for (unsigned round = 0; round < rounds; ++round) all.arrive_and_wait();
}

// Two warps wake each other in turn.
extern "C" __global__ void mbarrier_ping_pong(unsigned rounds) {
  __shared__ Barrier ping, pong;
  if (threadIdx.x == 0) init(&ping, 32), init(&pong, 32);
  __syncthreads();
  if (threadIdx.x < 32) {
    for (unsigned round = 0; round < rounds; ++round) {
      (void)ping.arrive();
      pong.wait_parity(round & 1);
    }
  } else {
    for (unsigned round = 0; round < rounds; ++round) {
      ping.wait_parity(round & 1);
      (void)pong.arrive();
    }
  }
}

// The pipeline example's work with no synchronization at all.
extern "C" __global__ void stream(const float4* __restrict__ x, float4* __restrict__ y) {
  size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
  float4 v = x[i];
  y[i] = make_float4(2 * v.x + 1, 2 * v.y + 1, 2 * v.z + 1, 2 * v.w + 1);
}

extern "C" __global__ void jacobi_step(const float* __restrict__ u, float* __restrict__ v, int n) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x < 1 || y < 1 || x >= n - 1 || y >= n - 1) return;
  int i = y * n + x;
  v[i] = ((u[i - n] + u[i + n]) + (u[i - 1] + u[i + 1])) * 0.25f;
}
