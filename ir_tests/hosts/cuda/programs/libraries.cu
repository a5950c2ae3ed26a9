// Each "prints" comment is a line of its scene's output, on a GPU and under nvsync.
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/sequence.h>

#include <cub/device/device_scan.cuh>

#include "scenes.h"

const int COUNT = 8000;  // several tiles, so that the scan looks back

SCENE(cub_scan) {
    std::vector<int> ones(COUNT, 1);
    int *data = zeros(COUNT), *sums = zeros(COUNT);
    OK(cudaMemcpy(data, ones.data(), COUNT * sizeof(int), cudaMemcpyHostToDevice));
    size_t bytes;
    OK(cub::DeviceScan::InclusiveSum(nullptr, bytes, data, sums, COUNT));
    OK(cub::DeviceScan::InclusiveSum(zeros(bytes), bytes, data, sums, COUNT));
    printf("%ld\n", sum(sums, COUNT));  // prints 32004000
}

SCENE(thrust_reduce) {
    thrust::device_vector<int> values(COUNT);
    thrust::sequence(values.begin(), values.end());
    printf("%d\n", thrust::reduce(values.begin(), values.end()));  // prints 31996000
}
