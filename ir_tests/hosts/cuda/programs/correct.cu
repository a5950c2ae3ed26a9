// Each "prints" comment is a line of its scene's output, on a GPU and under nvsync.
#include <cooperative_groups.h>
#include <cuda.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cuda/atomic>
#include <thread>

#include "scenes.h"

namespace cg = cooperative_groups;

__global__ void count_up(int *data) { data[rank()] = rank(); }
__global__ void add(int *data, int amount) { data[rank()] += amount; }

SCENE(forked) {  // before any other, since a GPU cannot be used on both sides of a fork
    if (fork() == 0) {
        int *data = zeros(32);
        count_up<<<1, 32>>>(data);
        exit(sum(data, 32) - 490);
    }
    int status;
    wait(&status);
    printf("%d\n", WEXITSTATUS(status));  // prints 6
}

SCENE(memory) {
    int *a = zeros(64), *b = zeros(64), host[64];
    for (int i = 0; i < 64; i++) host[i] = i;
    OK(cudaMemcpy(a, host, sizeof host, cudaMemcpyHostToDevice));
    add<<<2, 32>>>(a, 1);
    OK(cudaMemcpy(b, a, sizeof host, cudaMemcpyDeviceToDevice));
    OK(cudaMemset(b + 63, 1, 2));
    printf("%ld\n", sum(b, 64));  // prints 2273
    cudaPointerAttributes inside, plain;
    OK(cudaPointerGetAttributes(&inside, a + 3));
    OK(cudaPointerGetAttributes(&plain, host));
    printf("%d %d %d\n", inside.type, inside.device, plain.type);  // prints 2 0 0
    OK(cudaFree(a));
    OK(cudaFree(nullptr));
    SHOW("too much", cudaMalloc(&a, 1ul << 50));  // prints too much: cudaErrorMemoryAllocation
    printf("%s\n", cudaGetErrorString(cudaGetLastError()));  // prints out of memory
    SHOW("then", cudaGetLastError());                        // prints then: cudaSuccess
}

SCENE(pitched) {
    int host[3][4] = {{1, 2, 3, 4}, {5, 6, 7, 8}, {9, 10, 11, 12}}, back[3][2], *rows;
    size_t pitch;
    OK(cudaMallocPitch(&rows, &pitch, 16, 3));
    OK(cudaMemcpy2D(rows, pitch, host, 16, 16, 3, cudaMemcpyHostToDevice));
    OK(cudaMemset2D(rows + 1, pitch, 0, 4, 2));
    OK(cudaMemcpy2D(back, 8, rows + 1, pitch, 8, 3, cudaMemcpyDeviceToHost));
    printf("%d %d %d %d\n", back[1][0], back[1][1], back[2][0], back[2][1]);  // prints 0 7 10 11
    cudaMemcpy3DParms copy = {};
    copy.srcPtr = {rows, pitch, 16, 3}, copy.srcPos = {8, 1, 0};
    copy.dstPtr = {back, 8, 8, 3}, copy.extent = {8, 2, 1}, copy.kind = cudaMemcpyDeviceToHost;
    OK(cudaMemcpy3D(&copy));
    printf("%d %d %d\n", back[0][0], back[0][1], back[1][1]);  // prints 7 8 12
}

SCENE(host_memory) {
    int *pinned, *managed, *mapped, *registered = (int *)calloc(32, sizeof(int));
    OK(cudaMallocHost(&pinned, 128));
    OK(cudaMallocManaged(&managed, 128));
    OK(cudaHostRegister(registered, 128, cudaHostRegisterMapped));
    OK(cudaHostGetDevicePointer(&mapped, registered, 0));
    for (int round = 0; round < 2; round++) {
        pinned[5] = managed[5] = registered[5] = 10 * round;
        for (int *data : {pinned, managed, mapped}) add<<<1, 32>>>(data, 3);
        OK(cudaDeviceSynchronize());
    }
    printf("%d %d %d %d\n", pinned[5], managed[5], registered[5], registered[6]);  // prints 13 13 13 6
    OK(cudaHostUnregister(registered));
    registered[5] = 100;
    OK(cudaMemcpy(managed, registered, 128, cudaMemcpyHostToDevice));
    printf("%d\n", managed[5]);  // prints 100
    OK(cudaFreeHost(pinned));
    OK(cudaFree(managed));
}

SCENE(host_beside_device) {
    int *pinned, *managed, *data = zeros(1024), ends[2];
    cudaStream_t stream = new_stream();
    OK(cudaMallocHost(&pinned, 8192));
    OK(cudaMallocManaged(&managed, 256));
    pinned[0] = 5;
    OK(cudaMemcpyAsync(data, pinned, 4096, cudaMemcpyHostToDevice, stream));
    count_up<<<1, 32, 0, stream>>>(managed);
    managed[40] = pinned[0];  // neither is what the device writes
    OK(pipe(ends) || write(ends[1], pinned, 4) != 4 || read(ends[0], pinned + 1024, 4) != 4);
    OK(cudaStreamSynchronize(stream));
    OK(write(ends[1], managed + 31, 4) != 4 || read(ends[0], pinned, 4) != 4);
    printf("%d %d %d\n", managed[40], pinned[1024], pinned[0]);  // prints 5 5 31
}

__constant__ int factor;
__device__ int table[4] = {1, 2, 3, 4};
__managed__ int total = 100;
__global__ void scale() { atomicAdd(&total, table[threadIdx.x] *= factor); }

SCENE(symbols) {
    int three = 3, last, *address;
    size_t size;
    total += 1;
    OK(cudaMemcpyToSymbol(factor, &three, 4));
    scale<<<1, 4>>>();
    OK(cudaMemcpyFromSymbol(&last, table, 4, 12));
    OK(cudaGetSymbolAddress((void **)&address, table));
    OK(cudaGetSymbolSize(&size, table));
    printf("%d %d %ld %zu\n", last, total, sum(address, 4), size);  // prints 12 131 30 16
}

SCENE(reset) {
    int value = 7;
    OK(cudaMemcpyToSymbol(table, &value, 4));
    OK(cudaDeviceReset());
    OK(cudaMemcpyFromSymbol(&value, table, 4));
    printf("%d\n", value);  // prints 1
}

SCENE(streams) {
    cudaStream_t one = new_stream(), two = new_stream(), blocking;
    cudaEvent_t start, done;
    int *data, *pinned;
    float time;
    OK(cudaEventCreate(&start));
    OK(cudaEventCreate(&done));
    OK(cudaMallocHost(&pinned, 256));
    OK(cudaEventRecord(start, one));
    OK(cudaMallocAsync(&data, 256, one));
    count_up<<<2, 32, 0, one>>>(data);
    OK(cudaEventRecord(done, one));
    OK(cudaStreamWaitEvent(two, done));
    add<<<2, 32, 0, two>>>(data, 1);
    OK(cudaMemcpyAsync(pinned, data, 256, cudaMemcpyDeviceToHost, two));
    OK(cudaFreeAsync(data, two));
    while (cudaStreamQuery(two) == cudaErrorNotReady) {}
    OK(cudaEventQuery(done));
    OK(cudaEventElapsedTime(&time, start, done));
    printf("%d %d\n", pinned[63], time > 0);  // prints 64 1
    OK(cudaStreamCreate(&blocking));
    data = zeros(32);
    for (cudaStream_t each : {blocking, cudaStreamLegacy, cudaStreamPerThread})
        add<<<1, 32, 0, each>>>(data, 1);
    OK(cudaStreamDestroy(blocking));
    printf("%ld\n", sum(data, 32));  // prints 96
}

SCENE(pool) {
    cudaStream_t one = new_stream(), two = new_stream(), blocking;
    cudaEvent_t event;
    int *out = zeros(32), *data;
    auto add_to_out = [&](cudaStream_t stream) {
        OK(cudaMemcpyAsync(data, out, 128, cudaMemcpyDeviceToDevice, stream));
        add<<<1, 32, 0, stream>>>(data, 1);
        OK(cudaMemcpyAsync(out, data, 128, cudaMemcpyDeviceToDevice, stream));
    };
    OK(cudaEventCreate(&event));
    OK(cudaMallocAsync(&data, 128, one));  // ordered by events
    OK(cudaEventRecord(event, one));
    OK(cudaStreamWaitEvent(two, event));
    add_to_out(two);
    OK(cudaEventRecord(event, two));
    OK(cudaStreamWaitEvent(one, event));
    OK(cudaFreeAsync(data, one));

    OK(cudaMallocAsync(&data, 128, one));  // by the host
    OK(cudaStreamSynchronize(one));
    add_to_out(two);
    OK(cudaStreamSynchronize(two));
    OK(cudaFree(data));

    OK(cudaStreamCreate(&blocking));
    OK(cudaMallocAsync(&data, 128, 0));  // by the legacy stream
    add_to_out(blocking);
    OK(cudaFreeAsync(data, 0));
    printf("%ld\n", sum(out, 1));  // prints 3

    cudaGraph_t graph;
    cudaGraphExec_t ready;
    OK(cudaStreamBeginCapture(one, cudaStreamCaptureModeGlobal));
    OK(cudaMallocAsync(&data, 128, one));  // by a graph, anew in each launch
    add_to_out(one);
    OK(cudaFreeAsync(data, one));
    OK(cudaStreamEndCapture(one, &graph));
    OK(cudaGraphInstantiate(&ready, graph));
    for (cudaStream_t each : {one, two, one}) OK(cudaGraphLaunch(ready, each));
    OK(cudaStreamSynchronize(one));
    printf("%ld\n", sum(out, 1));  // prints 6
}

SCENE(callback) {
    cudaStream_t stream = new_stream();
    int *pinned;
    OK(cudaMallocHost(&pinned, 128));
    count_up<<<1, 32, 0, stream>>>(pinned);
    OK(cudaLaunchHostFunc(stream, [](void *data) { usleep(50000), ((int *)data)[7] *= 10; }, pinned));
    add<<<1, 32, 0, stream>>>(pinned, 1);
    OK(cudaStreamSynchronize(stream));
    printf("%d\n", pinned[7]);  // prints 71
}

struct Job { char tag; double scale; int *out; };
__global__ void perform(short offset, Job job) {
    job.out[(blockIdx.z * 2 + threadIdx.z) * 2 + blockIdx.y] = job.tag * job.scale + offset;
}

__global__ void reverse_grid(int *data) {
    int mine = data[rank()];
    cg::this_grid().sync();
    data[gridDim.x * blockDim.x - 1 - rank()] = mine;
}

__global__ void swap_in_cluster(int *data) {
    __shared__ int tile[32];
    cg::cluster_group cluster = cg::this_cluster();
    tile[threadIdx.x] = data[rank()];
    cluster.sync();
    data[rank()] = cluster.map_shared_rank(tile, cluster.block_rank() ^ 1)[threadIdx.x];
    cluster.sync();
}

__global__ void produce(int *data) {
    cudaTriggerProgrammaticLaunchCompletion();
    data[rank()] = 5;
}

__global__ void consume(int *data) {
    cudaGridDependencySynchronize();
    data[rank()] *= 2;
}

SCENE(launches) {
    int *data = zeros(64);
    short offset = -1;
    Job job = {4, 1.5, data};
    void *arguments[] = {&offset, &job};
    OK(cudaLaunchKernel(perform, dim3(1, 2, 3), dim3(1, 1, 2), arguments));
    printf("%ld\n", sum(data, 64));  // prints 60
    count_up<<<2, 32>>>(data);
    arguments[0] = &data;
    OK(cudaLaunchCooperativeKernel(reverse_grid, 2, 32, arguments));
    printf("%ld\n", sum(data, 1));  // prints 63
    OK(launch_with(cluster_of(2), swap_in_cluster, 2, 0, data));
    printf("%ld\n", sum(data, 1));  // prints 31
    OK(launch_with(flag(cudaLaunchAttributeCooperative), reverse_grid, 2, 0, data));
    printf("%ld\n", sum(data, 1));  // prints 32
    produce<<<2, 32>>>(data);
    OK(launch_with(flag(cudaLaunchAttributeProgrammaticStreamSerialization), consume, 2, 0, data));
    printf("%ld\n", sum(data, 64));  // prints 640
}

__global__ void __launch_bounds__(256) use_shared(int *data, int last) {
    __shared__ int fixed[256];
    extern __shared__ int rest[];
    fixed[threadIdx.x] = rest[last - threadIdx.x] = threadIdx.x;
    __syncthreads();
    data[threadIdx.x] = fixed[255 - threadIdx.x] + rest[last - 255 + threadIdx.x];
}

SCENE(attributes) {
    cudaDeviceProp gpu;
    cudaFuncAttributes kernel;
    int optin, small, large, grid, block, *data = zeros(256);
    OK(cudaGetDeviceProperties(&gpu, 0));
    OK(cudaDeviceGetAttribute(&optin, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0));
    printf("%d.%d %d %d %d\n", gpu.major, gpu.minor, gpu.maxThreadsDim[2], gpu.warpSize, optin);
    // prints 9.0 64 32 232448
    OK(cudaFuncGetAttributes(&kernel, use_shared));
    printf("%zu %d %d %d\n", kernel.sharedSizeBytes, kernel.maxThreadsPerBlock,
           kernel.maxDynamicSharedSizeBytes, kernel.ptxVersion);  // prints 1024 256 48128 90
    OK(cudaFuncSetAttribute(use_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, 100000));
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&small, use_shared, 256, 1024));
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&large, use_shared, 256, 100000));
    OK(cudaOccupancyMaxPotentialBlockSize(&grid, &block, add));
    printf("%d %d %d %d\n", small, large, grid / gpu.multiProcessorCount, block);  // prints 8 2 2 1024
    use_shared<<<1, 256, 100000>>>(data, 24999);
    printf("%ld\n", sum(data, 256));              // prints 65280
    SHOW("device 99", cudaSetDevice(99));         // prints device 99: cudaErrorInvalidDevice
    SHOW("last", cudaGetLastError());             // prints last: cudaErrorInvalidDevice
}

__global__ void speak(int n, const char *word) {
    if (threadIdx.x < 2) printf("thread %d\n", threadIdx.x);
    __syncthreads();
    if (threadIdx.x) return;
    printf("%5d|%-4u|%#x|%lld|%c|%%|%s|%s\n", -n, n, 255, -(1ll << 40), 'z', "text", word);
    printf("%.2f|%e|%g|%hd|%*d|%.2s\n", n / 2.0f, 1e10, 0.5, (short)-2, 3, n, word);
}

SCENE(print) {
    char *word;
    OK(cudaMalloc(&word, 8));
    OK(cudaMemcpy(word, "given", 6, cudaMemcpyHostToDevice));
    printf("before\n");  // prints before
    speak<<<1, 32>>>(7, word);
    OK(cudaDeviceSynchronize());
    // prints thread 0
    // prints thread 1
    // prints    -7|7   |0xff|-1099511627776|z|%|text|given
    // prints 3.50|1.000000e+10|0.5|-2|  7|gi
    printf("after\n");  // prints after
}

__global__ void load_tile(const __grid_constant__ CUtensorMap map, int *out) {
    __shared__ alignas(128) int tile[32];
    __shared__ alignas(8) long barrier;
    unsigned at = __cvta_generic_to_shared(&barrier), to = __cvta_generic_to_shared(tile), done = 0;
    if (threadIdx.x == 0) {
        asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(at) : "memory");
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 128;" ::"r"(at) : "memory");
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {8, 5}], [%2];" ::"r"(to), "l"(&map), "r"(at) : "memory");
    }
    __syncthreads();
    for (int tries = 0; !done; tries++) {
        if (tries == 1 << 24) __trap();
        asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0;"
                     " selp.b32 %0, 1, 0, p;}" : "=r"(done) : "r"(at) : "memory");
    }
    out[threadIdx.x] = tile[threadIdx.x];
}

SCENE(tensor_map) {
    int *matrix = zeros(128), *out = zeros(32);
    decltype(cuTensorMapEncodeTiled) *encode;
    cudaDriverEntryPointQueryResult found;
    OK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void **)&encode, 12000, 0, &found));
    CUtensorMap map;
    cuuint64_t shape[] = {16, 8}, strides[] = {64};
    cuuint32_t box[] = {8, 4}, steps[] = {1, 1};
    OK(encode(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, matrix, shape, strides, box, steps, {}, {}, {}, {}));
    count_up<<<4, 32>>>(matrix);
    load_tile<<<1, 32>>>(map, out);
    printf("%d %ld %ld\n", found, sum(out, 1), sum(out, 32));  // prints 0 88 2580
}

SCENE(graphs) {
    cudaStream_t one = new_stream(), two = new_stream();
    cudaEvent_t event;
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    int *data = zeros(64);
    OK(cudaEventCreate(&event));
    OK(cudaStreamBeginCapture(one, cudaStreamCaptureModeGlobal));
    add<<<2, 32, 0, one>>>(data, 1);
    OK(cudaEventRecord(event, one));
    OK(cudaStreamWaitEvent(two, event));
    add<<<1, 32, 0, one>>>(data, 10);
    add<<<1, 32, 0, two>>>(data + 32, 100);
    OK(cudaEventRecord(event, two));
    OK(cudaStreamWaitEvent(one, event));
    add<<<2, 32, 0, one>>>(data, 1000);
    OK(cudaStreamEndCapture(one, &graph));
    printf("%ld\n", sum(data, 64));  // prints 0
    OK(cudaGraphInstantiate(&ready, graph));
    OK(cudaGraphLaunch(ready, one));
    OK(cudaGraphLaunch(ready, two));
    OK(cudaStreamSynchronize(two));
    printf("%ld %ld\n", sum(data, 1), sum(data + 63, 1));  // prints 2022 2202

    int amount = 2;
    void *arguments[] = {&data, &amount};
    cudaMemsetParams fill = {data, 0, 300, 4, 64, 1};
    cudaKernelNodeParams kernel = {(void *)add, dim3(2), dim3(32), 0, arguments};
    cudaGraphNode_t first, second;
    OK(cudaGraphCreate(&graph, 0));
    OK(cudaGraphAddKernelNode(&second, graph, nullptr, 0, &kernel));
    OK(cudaGraphAddMemsetNode(&first, graph, nullptr, 0, &fill));
    OK(cudaGraphAddDependencies(graph, &first, &second, nullptr, 1));
    OK(cudaGraphInstantiate(&ready, graph));
    OK(cudaGraphLaunch(ready, 0));
    printf("%ld\n", sum(data + 63, 1));  // prints 302
}

SCENE(threads) {
    long totals[3];
    std::vector<std::thread> workers;
    for (int n = 0; n < 3; n++)
        workers.emplace_back([n, &totals] {
            int *data = zeros(32);
            add<<<1, 32, 0, cudaStreamPerThread>>>(data, n);
            totals[n] = sum(data, 32);
        });
    for (auto &worker : workers) worker.join();
    printf("%ld %ld %ld\n", totals[0], totals[1], totals[2]);  // prints 0 32 64
}

__global__ void tell_host(int *data) {
    data[1] = 42;
    cuda::atomic_ref<int, cuda::thread_scope_system>(*data).store(1, cuda::memory_order_release);
}

SCENE(polling) {
    int *data;
    OK(cudaMallocHost(&data, 8));
    *data = 0;
    tell_host<<<1, 1>>>(data);
    while (!__atomic_load_n(data, __ATOMIC_ACQUIRE)) usleep(1000);
    printf("%d\n", data[1]);  // prints 42
}

// Each GPU writes into the other's inbox, and waits for the other's flag.
__global__ void exchange(int *mine, int *theirs, int value) {
    using Flag = cuda::atomic_ref<int, cuda::thread_scope_system>;
    theirs[1] = value;
    Flag(theirs[0]).store(1, cuda::memory_order_release);
    while (!Flag(mine[0]).load(cuda::memory_order_acquire)) {}
    mine[2] = mine[1] + value;
}

SCENE(two_gpus) {
    int *inbox[2];
    for (int n : {0, 1}) {
        OK(cudaSetDevice(n));
        OK(cudaDeviceEnablePeerAccess(1 - n, 0));
        inbox[n] = zeros(3);
    }
    auto run = [&](int n) {
        usleep(200000 * n);
        OK(cudaSetDevice(n));
        exchange<<<1, 1>>>(inbox[n], inbox[1 - n], 20 + n);
        OK(cudaDeviceSynchronize());
    };
    std::thread first(run, 0), second(run, 1);
    first.join(), second.join();
    OK(cudaMemcpyPeer(inbox[0], 0, inbox[1] + 2, 1, 4));
    printf("%ld\n", sum(inbox[0], 3));  // prints 103
}
