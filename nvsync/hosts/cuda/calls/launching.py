"""Every form of kernel launch."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from math import prod
from mmap import PAGESIZE

from cuda.bindings import runtime

from nvsync.errors import InputError
from nvsync.hosts.cuda.call import Call, Refusal
from nvsync.hosts.cuda.calls.kernels import kernel_at, occupancy
from nvsync.hosts.cuda.hardware import MOST_MULTIPROCESSORS
from nvsync.hosts.cuda.modelling import models
from nvsync.hosts.cuda.state import CudaKernel, Work
from nvsync.launches import LaunchShape, launch_shape
from nvsync.reports import source_name
from nvsync.sessions import MULTIPROCESSORS, Stream
from nvsync.sessions.parameters import packed
from nvsync.target import MAX_CLUSTER_CTAS, PORTABLE_CLUSTER_CTAS

_ATTRIBUTE_BYTES = 72
_MOST_ATTRIBUTES = 64
_NAMES = {
    int(each): each.name.removeprefix("cudaLaunchAttribute")
    for each in runtime.cudaLaunchAttributeID
}
_AFFECT_ONLY_SPEED = (
    "Ignore",
    "AccessPolicyWindow",
    "SynchronizationPolicy",
    "ClusterSchedulingPolicyPreference",
    "Priority",
    "PreferredSharedMemoryCarveout",
    "NvlinkUtilCentricScheduling",
    "PreferredClusterDimension",  # a GPU too may use only the plain one
)


@dataclass
class LaunchConfiguration:
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared: int
    stream: int = 0
    cluster: tuple[int, ...] | None = None
    is_cooperative: bool = False
    is_dependent: bool = False


def _dim3(xy: int, z: int) -> tuple[int, int, int]:
    """Passed by value, it takes two words."""
    return xy % 2**32, xy >> 32, z % 2**32


@models("__cudaPushCallConfiguration")
def push(call: Call) -> None:
    call.thread.configurations.append(call.words)


@models("__cudaPopCallConfiguration")
def pop(call: Call, grid: int, block: int, shared: int, stream: int) -> None:
    if not call.thread.configurations:
        call.misuse("MissingConfiguration", "a kernel is called without <<<...>>>")
    words = call.thread.configurations.pop()
    call.give("3I", grid, *_dim3(*words[:2]))
    call.give("3I", block, *_dim3(*words[2:4]))
    call.give("Q", shared, words[4])
    call.give("Q", stream, words[5])


@models("__cudaLaunchKernel", "cudaLaunchKernel", "cudaLaunchCooperativeKernel")
def launch(call: Call, stub: int) -> None:
    words = call.words
    arguments, shared, stream = words[5:8]
    how = LaunchConfiguration(_dim3(*words[1:3]), _dim3(*words[3:5]), shared, stream)
    how.is_cooperative = "Cooperative" in call.name
    _submit(call, stub, how, arguments)


@models("cudaLaunchKernelExC")
def launch_with_attributes(call: Call, configuration: int, stub: int, arguments: int) -> None:
    _submit(call, stub, _read_configuration(call, configuration), arguments)


@models("cudaOccupancyMaxActiveClusters")
def active_clusters(call: Call, out: int, stub: int, configuration: int) -> None:
    kernel, how = kernel_at(call, stub), _read_configuration(call, configuration)
    ctas = prod(how.cluster or kernel.cluster)
    if not 0 < ctas <= _largest_cluster(kernel):
        raise Refusal("InvalidClusterSize")
    resident = MULTIPROCESSORS * occupancy(call, kernel, prod(how.block), how.shared)
    call.give("i", out, max(resident // ctas, bool(resident)))


@models("cudaOccupancyMaxPotentialClusterSize")
def potential_cluster(call: Call, out: int, stub: int) -> None:
    kernel = kernel_at(call, stub)
    call.give("i", out, prod(kernel.cluster) or _largest_cluster(kernel))


def _largest_cluster(kernel: CudaKernel) -> int:
    most = MAX_CLUSTER_CTAS if kernel.allows_large_clusters else PORTABLE_CLUSTER_CTAS
    return min(most, kernel.function.maxclusterrank or most)


def _read_configuration(call: Call, address: int) -> LaunchConfiguration:
    *sizes, shared, stream, attributes, count = call.wire.get("6I3QI", address)
    how = LaunchConfiguration(tuple(sizes[:3]), tuple(sizes[3:]), shared, stream)
    if count > _MOST_ATTRIBUTES or (count and not attributes):
        message = f"the launch's configuration has {count:,} attributes at {attributes:#x}"
        call.misuse("InvalidValue", message, "start from `cudaLaunchConfig_t config = {}`")
    for at in range(count):
        number, *value = call.wire.get("I4x3I", attributes + at * _ATTRIBUTE_BYTES)
        name = _NAMES.get(number)
        if name == "ClusterDimension":
            how.cluster = tuple(value) if any(value) else None
        elif name == "Cooperative":
            how.is_cooperative = bool(value[0])
        elif name == "ProgrammaticStreamSerialization":
            how.is_dependent = bool(value[0])
        else:
            require_harmless(call, number, value[0])
    return how


def require_harmless(call: Call, attribute: int, value: int) -> None:
    """Of a launch or a stream. Kernels in different memory domains are as far apart as GPUs."""
    name = _NAMES.get(attribute, f" {attribute}")
    is_default_domain = name == "MemSyncDomain" and not value
    if name not in _AFFECT_ONLY_SPEED and not is_default_domain:
        call.unmodelled(f"cudaLaunchAttribute{name}")


def _submit(call: Call, stub: int, how: LaunchConfiguration, arguments: int) -> None:
    stream = call.stream(how.stream)
    if stream.queue.device != call.thread.device:
        message = (
            f"a kernel is launched on a stream of device {stream.queue.device}"
            f" while device {call.thread.device} is current"
        )
        call.misuse("InvalidResourceHandle", message, "call cudaSetDevice first")
    call.submit(stream, launch_work(call, stub, how, arguments))


def launch_work(call: Call, stub: int, how: LaunchConfiguration, arguments: int) -> Work:
    """The arguments are read now."""
    kernel = kernel_at(call, stub)
    shape, location = _checked_shape(call, kernel, how), call.location
    sizes = [parameter.size for parameter in kernel.function.parameters]
    pointers = call.wire.get(f"{len(sizes)}Q", arguments)
    parameters = packed(kernel.function, map(call.wire.read, pointers, sizes))

    def work(call: Call, queue: Stream) -> None:
        call.driver.launch(
            kernel.library,
            kernel.function,
            shape,
            parameters,
            shared=how.shared,
            stream=queue,
            dependent=how.is_dependent,
            cooperative=how.is_cooperative,
            location=location,
        )
        call.process.guards.host_may_be_ordered |= kernel.can_signal_host
        if call.process.allocations.of_host:
            words = struct.unpack_from(f"{len(parameters) // 8}Q", parameters)
            for address in {*words, *call.process.managed_variables}:
                call.guard(queue, address, PAGESIZE)  # how far it goes from there is not known

    return work


def _checked_shape(call: Call, kernel: CudaKernel, how: LaunchConfiguration) -> LaunchShape:
    """A launch that a GPU refuses does nothing, which a program easily overlooks."""
    name, cluster = source_name(kernel.function.name), how.cluster
    refused = f"a GPU refuses this launch of {name}"
    if not cluster and all(kernel.cluster):
        cluster = kernel.cluster
    if cluster and prod(cluster) == 1 and call.driver.arch.sm < 90:
        cluster = None
    try:
        shape = launch_shape(kernel.function, how.grid, how.block, cluster, target=call.driver.arch)
    except InputError as cause:
        why = cause.message.replace(kernel.function.name, "it")
        result = "InvalidClusterSize" if "cluster" in why else "InvalidValue"
        call.misuse(result, f"{refused}: {why}", cause.cure)
    if how.shared > kernel.most_dynamic_shared:
        call.misuse(
            "InvalidValue",
            f"{refused}: it may have {kernel.most_dynamic_shared:,} bytes of dynamic shared memory,"
            f" not {how.shared:,}",
            "raise cudaFuncAttributeMaxDynamicSharedMemorySize with cudaFuncSetAttribute;"
            f" {call.driver.arch} allows {call.driver.arch.shared_bytes - kernel.static_shared:,}",
        )
    if shape.cluster and prod(shape.cluster) > _largest_cluster(kernel):
        call.misuse(
            "InvalidClusterSize",
            f"{refused}: a cluster of {prod(shape.cluster)} CTAs is not portable",
            "set cudaFuncAttributeNonPortableClusterSizeAllowed with cudaFuncSetAttribute",
        )
    if how.is_cooperative:
        # A grid of a fixed size may be meant for a GPU that is larger than ours.
        each = occupancy(call, kernel, prod(shape.block), how.shared)
        if prod(shape.grid) > each * MOST_MULTIPROCESSORS:
            call.misuse(
                "CooperativeLaunchTooLarge",
                f"{refused}: no GPU holds its {prod(shape.grid):,} CTAs at once",
                "size the grid by cudaOccupancyMaxActiveBlocksPerMultiprocessor",
            )
    return shape
