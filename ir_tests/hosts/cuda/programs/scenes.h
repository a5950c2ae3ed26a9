// A program is a set of scenes, and its arguments name those to play.
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

inline std::map<std::string, void (*)()> scenes;

#define SCENE(name)                                                  \
    void scene_##name();                                             \
    static bool has_##name = scenes[#name] = scene_##name;           \
    void scene_##name()

#define OK(...)                                                                  \
    if (auto result = (__VA_ARGS__)) {                                           \
        printf("line %d: %s\n", __LINE__, cudaGetErrorName((cudaError_t)result)); \
        exit(9);                                                                 \
    }

#define SHOW(what, ...) printf("%s: %s\n", what, cudaGetErrorName((cudaError_t)(__VA_ARGS__)))

inline int *zeros(int count) {
    int *data;
    OK(cudaMalloc(&data, count * sizeof(int)));
    OK(cudaMemset(data, 0, count * sizeof(int)));
    OK(cudaDeviceSynchronize());
    return data;
}

inline long sum(const int *data, int count) {
    std::vector<int> copy(count);
    OK(cudaMemcpy(copy.data(), data, count * sizeof(int), cudaMemcpyDefault));
    long total = 0;
    for (int value : copy) total += value;
    return total;
}

inline cudaStream_t new_stream() {
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

template <typename... Parameters, typename... Arguments>
cudaError_t launch_with(cudaLaunchAttribute attribute, void (*kernel)(Parameters...), int grid,
                        cudaStream_t stream, Arguments... arguments) {
    cudaLaunchConfig_t config = {dim3(grid), dim3(32), 0, stream, &attribute, 1};
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

inline cudaLaunchAttribute flag(cudaLaunchAttributeID id) {
    cudaLaunchAttribute attribute = {id};
    attribute.val.cooperative = 1;  // each flag is the first int of the union
    return attribute;
}

inline cudaLaunchAttribute cluster_of(unsigned ctas) {
    cudaLaunchAttribute attribute = {cudaLaunchAttributeClusterDimension};
    attribute.val.clusterDim = {ctas, 1, 1};
    return attribute;
}

__device__ inline int rank() { return blockIdx.x * blockDim.x + threadIdx.x; }

int main(int count, char **names) {
    for (int at = 1; at < count; at++) scenes.at(names[at])();
}
