"""The program's fatbins, with their kernels and variables. Each is read when it is first used."""

from __future__ import annotations

from nvsync.errors import InputError
from nvsync.hosts.cuda import fatbin
from nvsync.hosts.cuda.allocations import Allocation
from nvsync.hosts.cuda.call import Call
from nvsync.hosts.cuda.calls.memory import allocate
from nvsync.hosts.cuda.modelling import models
from nvsync.hosts.cuda.state import CudaSymbol
from nvsync.sessions import Library

_LINKED = 2  # the version of a wrapper that lists the units of an `-rdc` program


@models("__cudaRegisterFatBinary", gives_error=False)
def register_fatbin(call: Call, wrapper: int) -> int:
    """Its handle is its address. A library that is loaded later may take that over."""
    _forget(call, wrapper)
    return wrapper


@models("__cudaRegisterFatBinaryEnd", "__cudaUnregisterFatBinary")
def keep_registered(call: Call) -> None:
    """Queued launches may yet need the code, and the program's destructors may launch more."""


def _forget(call: Call, wrapper: int) -> None:
    process = call.process
    if library := process.libraries.pop(wrapper, None):
        process.kernels = {at: k for at, k in process.kernels.items() if k.library is not library}


@models("__cudaRegisterFunction")
def register_kernel(call: Call, wrapper: int, stub: int, _: int, name: int) -> None:
    call.process.registry.kernels[stub] = CudaSymbol(wrapper, name)


@models("__cudaRegisterVar")
def register_variable(call: Call, wrapper: int, shadow: int, _: int, name: int) -> None:
    call.process.registry.variables[shadow] = CudaSymbol(wrapper, name)


@models("__cudaRegisterManagedVar")
def register_managed(call: Call, wrapper: int, pointer: int, _: int, name: int) -> None:
    call.process.registry.managed[pointer] = CudaSymbol(wrapper, name)


@models("__cudaInitModule", gives_error=False)
def init_module(call: Call, wrapper: int) -> int:
    library_of(call, wrapper)
    return 1


def library_of(call: Call, wrapper: int) -> Library:
    process = call.process
    if wrapper not in process.libraries:
        library = process.libraries[wrapper] = call.driver.load(_texts(call, wrapper))
        for pointer, symbol in process.registry.managed.items():
            if symbol.fatbin == wrapper:
                call.give("Q", pointer, _share(call, library, call.wire.string(symbol.name)))
    return process.libraries[wrapper]


def _texts(call: Call, wrapper: int) -> dict[str, str]:
    version, container, units = call.wire.get("4xiQQ", wrapper)
    containers = [] if version == _LINKED else [container]
    while version == _LINKED and (unit := call.wire.get("Q", units + 8 * len(containers))[0]):
        containers.append(unit)
    chosen, refusals = [], []
    for address in containers:
        _, header, size = call.wire.get(fatbin.HEADER.format, address)
        found = [*fatbin.entries(call.wire.read(address, header + size))]
        try:
            chosen.append(fatbin.best_ptx(found, call.driver.arch))
        except InputError as refusal:  # A call into such a unit is named when a kernel makes it.
            refusals.append(refusal)
    if not chosen:
        message = f"the program has a module that cannot be checked: {refusals[0].message}"
        call.misuse("NoKernelImageForDevice", message, refusals[0].cure, "unmodelled")
    return {f"<ptx{f' unit {n}' if n else ''}>": entry.text() for n, entry in enumerate(chosen)}


def _share(call: Call, library: Library, name: str) -> int:
    """A `__managed__` variable is one for the host and all devices."""
    initial = call.driver.variable(library, name)
    shared = allocate(call, initial.size, "managed", 0, name=initial.region.name)
    shared.data[:] = initial.data
    library.share(name, shared.buffer)
    call.driver.free(initial)
    call.process.managed_variables.add(shared.buffer.base)
    return shared.buffer.base


def variable_at(call: Call, shadow: int) -> Allocation:
    """On the current device."""
    process, device = call.process, call.thread.device
    if shadow not in process.managed_variables:
        if not (symbol := process.registry.variables.get(shadow)):
            message = (
                f"{call.name} is given a symbol that is no __device__ or __constant__ variable"
            )
            call.misuse(
                "InvalidSymbol", message, "pass the variable itself, not its address or name"
            )
        name = call.wire.string(symbol.name)
        buffer = call.driver.variable(library_of(call, symbol.fatbin), name, device)
        if not process.allocations.starting_at(shadow := buffer.base):
            process.allocations.add(Allocation(buffer, buffer.data, "variable", device))
    found = process.allocations.starting_at(shadow)
    assert found
    return found


@models("cudaGetSymbolAddress")
def symbol_address(call: Call, out: int, shadow: int) -> None:
    call.give("Q", out, variable_at(call, shadow).buffer.base)


@models("cudaGetSymbolSize")
def symbol_size(call: Call, out: int, shadow: int) -> None:
    call.give("Q", out, len(variable_at(call, shadow).data))
