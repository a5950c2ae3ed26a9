"""A kernel's attributes and occupancy. Its handle is the address of its stub on the host."""

from __future__ import annotations

from math import prod

from cuda.bindings import runtime

from nvsync.hosts.cuda import hardware
from nvsync.hosts.cuda.call import Call, Refusal
from nvsync.hosts.cuda.calls.modules import library_of
from nvsync.hosts.cuda.modelling import Int32, models
from nvsync.hosts.cuda.state import CudaKernel
from nvsync.launches.shared_memory import static_bytes
from nvsync.ptx.model import Function
from nvsync.sessions import Library
from nvsync.sessions.parameters import parameter_offsets
from nvsync.target import MAX_THREADS

_REGISTERS = 32  # PTX does not tell, and so few never limit the occupancy
_SYSTEM_WIDE = {"sys", "volatile", "wt"}
_ATTRIBUTES = runtime.cudaFuncAttribute


def kernel_at(call: Call, stub: int, device: int | None = None) -> CudaKernel:
    process = call.process
    key = stub, call.thread.device if device is None else device
    if key not in process.kernels:
        if not (symbol := process.registry.kernels.get(stub)):
            call.misuse("InvalidDeviceFunction", f"{call.name} is given no __global__ function")
        library, name = library_of(call, symbol.fatbin), call.wire.string(symbol.name)
        if not (function := library.kernels.get(name)):
            message = f"the program has no PTX of {name} for {call.driver.arch}"
            cure = "give each source file a `-gencode arch=compute_XX,code=compute_XX`"
            call.misuse("InvalidDeviceFunction", message, cure, "unmodelled")
        static = static_bytes(function, library.modules)
        most = max(hardware.DEFAULT_SHARED_BYTES - static, 0)
        cluster = function.reqnctapercluster or (0, 0, 0)
        process.kernels[key] = CudaKernel(
            library, function, static, most, _can_signal_host(library, function), cluster=cluster
        )
    return process.kernels[key]


def _can_signal_host(library: Library, kernel: Function) -> bool:
    functions = (f for module in library.modules for f in module.functions.values())
    code = (each for f in functions if f is kernel or not f.is_kernel for each in f.instructions)
    return any(not _SYSTEM_WIDE.isdisjoint(instruction.qualifiers) for instruction in code)


def most_threads(kernel: CudaKernel) -> int:
    bound = kernel.function.reqntid or kernel.function.maxntid
    return min(prod(bound), MAX_THREADS) if bound else MAX_THREADS


def occupancy(call: Call, kernel: CudaKernel, threads: int, shared: int) -> int:
    """The CTAs that one multiprocessor holds."""
    if threads < 1:
        raise Refusal("InvalidValue")
    if threads > most_threads(kernel) or shared > kernel.most_dynamic_shared:
        return 0
    multiprocessor = hardware.Multiprocessor.of(call.driver.arch)
    return multiprocessor.occupancy(threads, kernel.static_shared + shared, _REGISTERS)


@models("__cudaGetKernel", "cudaGetKernel", "cudaGetFuncBySymbol")
def handle_of(call: Call, out: int, stub: int) -> None:
    if stub not in call.process.registry.kernels:
        raise Refusal("InvalidDeviceFunction")
    call.give("Q", out, stub)


@models("cudaFuncGetName")
def name_of(call: Call, out: int, stub: int) -> None:
    call.give("Q", out, call.constant(kernel_at(call, stub).function.name.encode()))


@models("cudaFuncGetParamInfo")
def parameter(call: Call, stub: int, index: int, offset: int, size: int) -> None:
    kernel = kernel_at(call, stub)
    if index >= len(kernel.function.parameters):
        raise Refusal("InvalidValue")
    call.give("Q", offset, parameter_offsets(kernel.function)[index])
    if size:
        call.give("Q", size, kernel.function.parameters[index].size)


@models("cudaFuncGetAttributes")
def attributes(call: Call, out: int, stub: int) -> None:
    kernel = kernel_at(call, stub)
    function, modules = kernel.function, kernel.library.modules
    constant = sum(v.size for m in modules for v in m.variables.values() if v.space == "const")
    local = sum(v.size for v in function.variables.values() if v.space == "local")
    ptx_sm = int("".join(filter(str.isdigit, modules[0].target)))
    call.give(
        "3Q13i68x",
        out,
        *(kernel.static_shared, constant, local),
        *(most_threads(kernel), _REGISTERS, ptx_sm, call.driver.arch.sm, 0),
        *(kernel.most_dynamic_shared, kernel.carveout),
        *(bool(function.explicitcluster), *kernel.cluster, 0, kernel.allows_large_clusters),
    )


@models("cudaFuncSetAttribute", "cudaKernelSetAttributeForDevice")
def set_attribute(call: Call, stub: int, which: Int32, value: Int32, device: Int32) -> None:
    kernel = kernel_at(call, stub, call.checked_device(device) if "Device" in call.name else None)
    axis = which - _ATTRIBUTES.cudaFuncAttributeRequiredClusterWidth
    if which == _ATTRIBUTES.cudaFuncAttributeMaxDynamicSharedMemorySize:
        if not 0 <= value <= call.driver.arch.shared_bytes - kernel.static_shared:
            raise Refusal("InvalidValue")
        kernel.most_dynamic_shared = value
    elif which == _ATTRIBUTES.cudaFuncAttributePreferredSharedMemoryCarveout:
        kernel.carveout = value
    elif which == _ATTRIBUTES.cudaFuncAttributeNonPortableClusterSizeAllowed:
        kernel.allows_large_clusters = bool(value)
    elif 0 <= axis < 3:
        kernel.cluster = (*kernel.cluster[:axis], value, *kernel.cluster[axis + 1 :])
    elif which != _ATTRIBUTES.cudaFuncAttributeClusterSchedulingPolicyPreference:
        call.unmodelled(f"the attribute {which} of {call.name}")


@models("cudaFuncSetCacheConfig", "cudaFuncSetSharedMemConfig")
def set_preference(call: Call, stub: int) -> None:
    kernel_at(call, stub)


@models(
    "cudaOccupancyMaxActiveBlocksPerMultiprocessor",
    "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
)
def active_ctas(call: Call, out: int, stub: int, threads: Int32, shared: int) -> None:
    call.give("i", out, occupancy(call, kernel_at(call, stub), threads, shared))


@models("cudaOccupancyAvailableDynamicSMemPerBlock")
def available_shared(call: Call, out: int, stub: int, ctas: Int32, threads: Int32) -> None:
    kernel, sm = kernel_at(call, stub), hardware.Multiprocessor.of(call.driver.arch)
    if not 0 < ctas <= occupancy(call, kernel, threads, 0):
        raise Refusal("InvalidValue")
    share = sm.shared_bytes // ctas // 128 * 128 - sm.reserved_shared_bytes - kernel.static_shared
    call.give("Q", out, min(share, kernel.most_dynamic_shared))
