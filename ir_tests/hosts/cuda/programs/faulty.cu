// Tests find the lines that a finding must name by their comments. Only the scenes with
// "prints" comments are harmless on a GPU.
#include <cooperative_groups.h>
#include <signal.h>
#include <unistd.h>

#include <cassert>
#include <cuda/atomic>

#include "scenes.h"

__global__ void store(int *data) { data[rank()] = rank(); }
__global__ void load(int *data, int *out) { out[rank()] = data[rank()]; }

__global__ void reverse(int *data) {
    __shared__ int tile[64];
    tile[threadIdx.x] = threadIdx.x;             // reverse
    data[threadIdx.x] = tile[63 - threadIdx.x];  // reverse
}

SCENE(missing_barrier) { reverse<<<1, 64>>>(zeros(64)); }

SCENE(crash) {
    reverse<<<1, 64>>>(zeros(64));
    raise(SIGSEGV);
}

SCENE(hang) {
    reverse<<<1, 64>>>(zeros(64));
    cudaDeviceSynchronize();
    printf("%d\n", getpid());
    fflush(stdout);
    pause();
}

SCENE(two_streams) {
    int *data = zeros(32), *out = zeros(32);
    store<<<1, 32, 0, new_stream()>>>(data);
    load<<<1, 32, 0, new_stream()>>>(data, out);
}

SCENE(one_query) {
    int *data = zeros(32), *out = zeros(32);
    cudaStream_t first = new_stream();
    store<<<1, 32, 0, first>>>(data);
    cudaStreamQuery(first);
    load<<<1, 32, 0, new_stream()>>>(data, out);
}

SCENE(callback) {
    int *data = zeros(32), *out = zeros(32);
    cudaStream_t first = new_stream();
    store<<<1, 32, 0, first>>>(data);
    cudaLaunchHostFunc(first, [](void *) {}, nullptr);
    load<<<1, 32, 0, new_stream()>>>(data, out);
}

SCENE(graph_without_edge) {
    int *data = zeros(32), *out = zeros(32);
    void *arguments[] = {&data, &out};
    cudaGraph_t graph;
    cudaGraphNode_t node;
    cudaGraphExec_t ready;
    OK(cudaGraphCreate(&graph, 0));
    for (void *kernel : {(void *)store, (void *)load}) {
        cudaKernelNodeParams parameters = {kernel, dim3(1), dim3(32), 0, arguments};
        OK(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &parameters));
    }
    OK(cudaGraphInstantiate(&ready, graph));
    OK(cudaGraphLaunch(ready, 0));
}

SCENE(early_copy) {
    int *data = zeros(32), host[32];
    store<<<1, 32, 0, new_stream()>>>(data);
    cudaMemcpy(host, data, sizeof host, cudaMemcpyDeviceToHost);  // early copy
}

__global__ void trigger_early(int *data) {
    cudaTriggerProgrammaticLaunchCompletion();
    data[rank()] = 1;  // after the trigger
}

SCENE(no_dependency_wait) {
    int *data = zeros(32), *out = zeros(32);
    trigger_early<<<1, 32>>>(data);
    launch_with(flag(cudaLaunchAttributeProgrammaticStreamSerialization), load, 1, 0, data, out);
}

__global__ void hand_over(int *data, int sends) {
    cuda::atomic_ref<int, cuda::thread_scope_device> ready(data[0]);
    if (sends) {
        data[1] = 7;
        ready.store(1, cuda::memory_order_release);
    } else {
        while (!ready.load(cuda::memory_order_acquire)) {}
        data[2] = data[1];
    }
}

SCENE(narrow_scope) {
    int *data = zeros(3);
    hand_over<<<1, 1>>>(data, 0);
    cudaSetDevice(1);
    cudaDeviceEnablePeerAccess(0, 0);
    hand_over<<<1, 1>>>(data, 1);
}

SCENE(never_sent) {
    hand_over<<<1, 1>>>(zeros(3), 0);
    OK(cudaDeviceSynchronize());
}

SCENE(no_peer_access) {
    int *data = zeros(32);
    cudaSetDevice(1);
    store<<<1, 32>>>(data);
}

SCENE(overrun) { store<<<2, 32>>>(zeros(60)); }

SCENE(use_after_free) {
    int *data = zeros(32);
    cudaFree(data);
    store<<<1, 32>>>(data);
}

SCENE(early_free) {
    int *data;
    cudaStream_t first = new_stream();
    cudaMallocAsync(&data, 128, first);
    store<<<1, 32, 0, first>>>(data);
    cudaFreeAsync(data, new_stream());  // early free
}

int *from_pool(cudaStream_t stream, size_t size = 128) {
    int *data;
    OK(cudaMallocAsync(&data, size, stream));  // from the pool
    return data;
}

SCENE(early_free_far_in) {
    cudaStream_t first = new_stream();
    int *data = from_pool(first, 8 << 20);
    OK(cudaDeviceSynchronize());
    store<<<1, 32, 0, first>>>(data + (1 << 20));
    cudaFreeAsync(data, new_stream());  // far free
}

SCENE(early_plain_free) {
    cudaStream_t first = new_stream();
    int *data = from_pool(first);
    OK(cudaDeviceSynchronize());
    store<<<1, 32, 0, first>>>(data);
    cudaFree(data);  // plain free
}

SCENE(early_use) { store<<<1, 32, 0, new_stream()>>>(from_pool(new_stream())); }

__global__ void if_overtaking(int *tickets, int *data) {
    if (atomicAdd(tickets, 1) < blockIdx.x) *data = 1;  // only if it overtakes
}

SCENE(rare_early_use) {
    int *tickets = zeros(1);
    if_overtaking<<<2, 1, 0, new_stream()>>>(tickets, from_pool(new_stream()));
}

SCENE(early_fill) {
    cudaMemset(from_pool(new_stream()), 0, 128);  // early fill
}

SCENE(free_before_allocation) {
    cudaFreeAsync(from_pool(new_stream()), new_stream());  // unordered free
}

SCENE(use_after_queued_free) {
    int *flag = zeros(3), *data = from_pool(0);
    hand_over<<<1, 1>>>(flag, 1);
    cudaFreeAsync(data, 0);  // queued free
    store<<<1, 32>>>(data);
}

SCENE(use_after_graph) {
    cudaStream_t stream = new_stream();
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    int *data = from_pool(stream);
    OK(cudaFreeAsync(data, stream));  // free in a graph
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&ready, graph));
    OK(cudaGraphLaunch(ready, stream));
    OK(cudaDeviceSynchronize());
    store<<<1, 32, 0, stream>>>(data);
}

SCENE(overlap_across_an_allocation) {
    int *data = zeros(32);
    trigger_early<<<1, 32>>>(data);
    int *out = from_pool(0);
    launch_with(flag(cudaLaunchAttributeProgrammaticStreamSerialization), load, 1, 0, data, out);
}

SCENE(pageable_argument) {
    int host[32];
    store<<<1, 32>>>(host);
}

__global__ void whole_grid() { cooperative_groups::this_grid().sync(); }

SCENE(not_cooperative) { whole_grid<<<2, 32>>>(); }

__global__ void expect(int value) { assert(value != threadIdx.x); }

SCENE(assertion) {
    expect<<<1, 32>>>(3);
    SHOW("wait", cudaDeviceSynchronize());  // prints wait: cudaErrorAssert
    int *data;
    SHOW("later", cudaMalloc(&data, 4));  // prints later: cudaErrorAssert
}

SCENE(refused) {
    int *data = zeros(32), host[64];
    store<<<1, 2048>>>(data);            // large block
    SHOW("block", cudaGetLastError());   // prints block: cudaErrorInvalidValue
    store<<<0, 32>>>(data);              // empty grid
    SHOW("grid", cudaGetLastError());    // prints grid: cudaErrorInvalidValue
    store<<<1, 32, 64 << 10>>>(data);    // no opt-in
    SHOW("shared", cudaGetLastError());  // prints shared: cudaErrorInvalidValue
    SHOW("uneven", launch_with(cluster_of(2), store, 3, 0, data));
    // prints uneven: cudaErrorInvalidClusterSize
    SHOW("large", launch_with(cluster_of(16), whole_grid, 16, 0));
    // prints large: cudaErrorInvalidClusterSize
    SHOW("resident", launch_with(flag(cudaLaunchAttributeCooperative), whole_grid, 100000, 0));
    // prints resident: cudaErrorCooperativeLaunchTooLarge
    SHOW("copy", cudaMemcpy(host, data, 256, cudaMemcpyDeviceToHost));  // long copy
    // prints copy: cudaErrorInvalidValue
    SHOW("symbol", cudaMemcpyToSymbol(host, host, 4));  // prints symbol: cudaErrorInvalidSymbol
    SHOW("inside", cudaFree(data + 1));                 // prints inside: cudaErrorInvalidValue
    SHOW("wrong", cudaFreeHost(data));                  // prints wrong: cudaErrorInvalidValue
}

SCENE(texture) {
    cudaArray_t array;
    cudaChannelFormatDesc format = {32, 0, 0, 0, cudaChannelFormatKindFloat};
    SHOW("array", cudaMallocArray(&array, &format, 16));  // texture
}

SCENE(driver_call) {
    int (*allocate)(void **, size_t);
    void *data;
    OK(cudaGetDriverEntryPointByVersion("cuMemAlloc", (void **)&allocate, 12000, 0));
    allocate(&data, 4);
}

SCENE(remote_launch) {
    launch_with(flag(cudaLaunchAttributeMemSyncDomain), store, 1, 0, zeros(32));
}

SCENE(remote_stream) {
    cudaLaunchAttribute remote = flag(cudaLaunchAttributeMemSyncDomain);
    cudaStreamSetAttribute(new_stream(), remote.id, &remote.val);
}

SCENE(own_status) {
    store<<<1, 32>>>(zeros(32));
    exit(42);
}

SCENE(host_reads_early) {
    int *data;
    cudaMallocManaged(&data, 128);
    store<<<1, 32>>>(data);
    printf("%d\n", data[9]);  // early load
}

SCENE(host_refills_early) {
    int *data = zeros(32), *pinned;
    cudaMallocHost(&pinned, 128);
    cudaMemcpyAsync(data, pinned, 128, cudaMemcpyHostToDevice, new_stream());  // late copy
    pinned[3] = 1;                                                             // early store
}

SCENE(crash_beside_a_guard) {
    int *data;
    cudaMallocManaged(&data, 128);
    store<<<1, 32>>>(data);
    *(volatile char *)"constant" = 0;
}
