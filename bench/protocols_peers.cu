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
