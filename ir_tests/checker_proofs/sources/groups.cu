// Correct kernels on cooperative groups.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

namespace cg = cooperative_groups;

// The sum of 128 values.
extern "C" __global__ void group_reduce(const int *in, int *out) {
  __shared__ int sums[4];
  auto block = cg::this_thread_block();
  auto warp = cg::tiled_partition<32>(block);
  const int sum = cg::reduce(warp, in[block.thread_rank()], cg::plus<int>());
  if (warp.thread_rank() == 0) sums[warp.meta_group_rank()] = sum;
  block.sync();
  if (block.thread_rank() == 0) out[0] = sums[0] + sums[1] + sums[2] + sums[3];
}

// The inclusive sums of each run of 8 values, each run reversed.
extern "C" __global__ void group_scan(const int *in, int *out) {
  __shared__ int sums[128];
  auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  const int t = threadIdx.x;
  sums[t] = cg::inclusive_scan(tile, in[t]);
  tile.sync();
  out[t] = sums[t ^ 7];
}

// Reverses 128 values that the block copies together.
extern "C" __global__ void group_memcpy(const int *in, int *out) {
  __shared__ int tile[128];
  auto block = cg::this_thread_block();
  cg::memcpy_async(block, tile, in, sizeof tile);
  cg::wait(block);
  out[threadIdx.x] = tile[127 - threadIdx.x];
}

// The two CTAs of a cluster swap 64 values through distributed shared memory.
extern "C" __global__ void __cluster_dims__(2) cluster_swap(const int *in, int *out) {
  __shared__ int slots[64];
  auto cluster = cg::this_cluster();
  slots[threadIdx.x] = in[cluster.thread_rank()];
  cluster.sync();
  out[cluster.thread_rank()] = cluster.map_shared_rank(slots, cluster.block_rank() ^ 1)[threadIdx.x];
  cluster.sync();
}

// Reverses 256 values across four CTAs.
extern "C" __global__ void grid_reverse(const int *in, int *out, int *work) {
  auto grid = cg::this_grid();
  work[grid.thread_rank()] = in[grid.thread_rank()];
  grid.sync();
  out[grid.thread_rank()] = work[255 - grid.thread_rank()];
}
