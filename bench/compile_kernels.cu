// The twins of ir_tests/toolchain/timed_kernels.py. The macro of a kernel's name selects it, and HEADERS selects
// libcu++ and cooperative groups in place of built-ins and inline PTX.

#ifdef REDUCTION
#ifdef HEADERS
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;
template <int lanes> __device__ float sum(float value) {
  return cg::reduce(cg::tiled_partition<lanes>(cg::this_thread_block()), value, cg::plus<float>());
}
#else
template <int lanes> __device__ float sum(float value) {
  for (int distance = lanes / 2; distance; distance /= 2)
    value += __shfl_xor_sync(~0u, value, distance);
  return value;
}
#endif
extern "C" __global__ __launch_bounds__(256) void reduction(float* x, float* out, int n) {
  __shared__ float partial[8];
  unsigned t = threadIdx.x;
  float total = 0;
  for (int i = blockIdx.x * 256 + t; i < n; i += gridDim.x * 256) total += x[i];
  total = sum<32>(total);
  if (t % 32 == 0) partial[t / 32] = total;
  __syncthreads();
  total = sum<8>(partial[t % 8]);
  if (t == 0) out[blockIdx.x] = total + STEP;
}
#endif

#ifdef PIPELINE
#ifdef HEADERS
#include <cuda/barrier>
using Barrier = cuda::barrier<cuda::thread_scope_block>;
#pragma nv_diag_suppress static_var_with_dynamic_init
#else
struct Barrier {
  unsigned long long state;
  __device__ unsigned address() { return __cvta_generic_to_shared(this); }
  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address()) : "memory");
  }
  __device__ void wait_parity(int parity) {
    asm volatile("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared.b64 p, [%0], %1;"
                 "@!p bra AGAIN; }" ::"r"(address()), "r"(parity) : "memory");
  }
};
__device__ void init(Barrier* barrier, int count) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier->address()), "r"(count) : "memory");
}
#endif
__device__ void arrive_as_warp(Barrier& barrier) {
  __syncwarp();
  if (threadIdx.x % 32 == 0) (void)barrier.arrive();
}
extern "C" __global__ __launch_bounds__(256) void pipeline(float* x, float* out, int n) {
  __shared__ float ring[4][128];
  __shared__ Barrier full[4], empty[4];
  unsigned lane = threadIdx.x % 128;
  if (threadIdx.x == 0)
    for (int stage = 0; stage < 4; ++stage) init(&full[stage], 4), init(&empty[stage], 4);
  __syncthreads();
  if (threadIdx.x < 128)
    for (int tile = 0; tile < n; ++tile) {
      empty[tile % 4].wait_parity(tile / 4 % 2 ^ 1);
      ring[tile % 4][lane] = x[tile * 128 + lane];
      arrive_as_warp(full[tile % 4]);
    }
  else
    for (int tile = 0; tile < n; ++tile) {
      full[tile % 4].wait_parity(tile / 4 % 2);
      out[tile * 128 + lane] = ring[tile % 4][lane] + STEP;
      arrive_as_warp(empty[tile % 4]);
    }
}
#endif

#ifdef GRID_BARRIER
#ifdef HEADERS
#include <cooperative_groups.h>
__device__ void sync_grid(int*, int) { cooperative_groups::this_grid().sync(); }
#else
__device__ void sync_grid(int* state, int arrivals) {
  __syncthreads();
  if (threadIdx.x == 0) {
    asm volatile("red.release.gpu.add.s32 [%0], 1;" ::"l"(state) : "memory");
    for (int seen = 0; seen < arrivals;)
      asm volatile("ld.acquire.gpu.s32 %0, [%1];" : "=r"(seen) : "l"(state) : "memory");
  }
  __syncthreads();
}
#endif
extern "C" __global__ __launch_bounds__(256) void grid_barrier(float* x, int* state, int n) {
  int size = gridDim.x * 256, own = blockIdx.x * 256 + threadIdx.x;
  int other = own + 256 < size ? own + 256 : threadIdx.x;
  for (int turn = 0; turn < n; ++turn) {
    int source = turn % 2 * size;
    x[size - source + own] = x[source + other] + STEP;
    sync_grid(state, (turn + 1) * gridDim.x);
  }
}
#endif

#ifdef MATMUL
#ifdef HEADERS
#include <cooperative_groups.h>
__device__ void sync_block() { cooperative_groups::this_thread_block().sync(); }
#else
__device__ void sync_block() { __syncthreads(); }
#endif
extern "C" __global__ __launch_bounds__(256) void matmul(float* x, float* out, int n) {
  __shared__ float left[16][16], right[16][16];
  int tx = threadIdx.x, ty = threadIdx.y;
  int row = blockIdx.y * 16 + ty, column = blockIdx.x * 16 + tx;
  float total = STEP;
  for (int first = 0; first < n; first += 16) {
    left[ty][tx] = x[row * n + first + tx];
    right[ty][tx] = x[(first + ty) * n + column];
    sync_block();
    for (int k = 0; k < 16; ++k) total += left[ty][k] * right[k][tx];
    sync_block();
  }
  out[row * n + column] = total;
}
#endif
