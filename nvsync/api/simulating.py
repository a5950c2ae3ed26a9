"""Runs a kernel on the CPU, with NumPy arrays for memory."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from math import prod
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nvsync.errors import InputError, LaunchError, NvsyncWarning
from nvsync.launches import Sizes, checked_arguments, checked_shared, choose_kernel, launch_shape
from nvsync.ptx.model import Function, Variable
from nvsync.ptx.module import read_module
from nvsync.simulator.arguments import Arguments, holds_address
from nvsync.simulator.events import Observer
from nvsync.simulator.instructions.table import first_run
from nvsync.simulator.machine import Launch, Machine
from nvsync.simulator.program import MAX_SHARED_BYTES, Program
from nvsync.simulator.schedule import Schedule
from nvsync.source import Source, read_source
from nvsync.target import Target
from nvsync.toolchain.binary import Binary
from nvsync.toolchain.job import is_ptx, text_of

if TYPE_CHECKING:
    from nvsync.source import SourceLike

__all__ = ["simulate"]

_DEFAULT_ARCH = "sm_90a"


class Compiled(NamedTuple):
    texts: dict[str, str]  # the PTX modules by name
    repairs: Sequence[NvsyncWarning] = ()
    ir: str = ""


def simulate(
    source: Binary | SourceLike,
    *args: Any,
    kernel: str | None = None,
    grid: Sizes | None = None,
    block: Sizes | None = None,
    cluster: Sizes | None = None,
    shared: int = 0,
    arch: str | Target | None = None,
    resident: int | None = None,
    max_steps: int = 100_000_000,
    cooperative: bool = False,
    dependent: bool = False,
    stream: Any = None,
) -> None:
    """Does what `launch` does, with no GPU. NumPy arrays change in place, and only on success.

    It runs one schedule and looks for no races: `check` does that. `resident` limits how many CTAs
    run at once. A step is one instruction, for all the threads that execute it together.
    `cooperative`, `dependent` and `stream` change nothing here.

    Raises:
        InputError: The source, the shape or an argument is bad.
        LaunchError: The kernel deadlocks, traps or misuses memory; or a value that the simulator
            cannot know reaches a branch, an address or an array.
    """

    def all_given(function: Function) -> Sequence[Any]:
        return [*map(_as_bits, function.parameters, checked_arguments(function, args))]

    texts, repairs, _ = ptx_of(source, arch)
    for repair in () if isinstance(source, Binary) else repairs:
        warnings.warn(repair, stacklevel=2)
    launch = prepare(texts, kernel, all_given, grid, block, cluster, shared, resident, max_steps)
    machine = Machine(launch, Observer(), Schedule())
    if problems := machine.run(stop_at_fault=True):
        raise problems[0].as_error()
    for buffer in launch.arguments.given(machine.buffers):
        if buffer.unknown is not None and buffer.unknown.any():
            offset = int(np.flatnonzero(buffer.unknown)[0])
            reason = launch.program.reasons[buffer.unknown[offset]]
            location = reason.op.location if reason.op else None
            raise LaunchError(f"{buffer.place(offset)} depends on {reason.text}", location=location)
    launch.arguments.copy_back(machine.buffers)


def ptx_of(source: Binary | SourceLike, arch: str | Target | None) -> Compiled:
    """IR is compiled with its lines."""
    arch = None if arch is None else Target.parse(arch)
    if not isinstance(source, Binary):
        read = read_source(source)
        if is_ptx(read):
            return Compiled({read.name: text_of(read)})
        return _texts(_compile(read, arch), f"<ptx of {read.name.strip('<>')}")
    return _texts(source, "<ptx")


def prepare(
    texts: dict[str, str],
    kernel: str | None,
    arguments_of: Callable[[Function], Sequence[Any]],
    grid: Sizes | None,
    block: Sizes | None,
    cluster: Sizes | None,
    shared: int,
    resident: int | None,
    max_steps: int,
) -> Launch:
    modules = [read_module(text, name=name) for name, text in texts.items()]
    function = choose_kernel(
        {n: k for module in modules for n, k in module.kernels.items()}, kernel
    )
    shape = launch_shape(function, grid, block, cluster, target=modules[0].target)
    require_integer("shared", shared, 0, MAX_SHARED_BYTES)
    checked_shared(function, shared, target=modules[0].target, modules=modules)
    require_integer("max_steps", max_steps, 1)
    if resident is not None:
        require_integer("resident", resident, prod(shape.cluster or ()))
    program = Program(modules, function, int(shared), first_run)
    return Launch(program, shape, Arguments(program, arguments_of(function)), resident, max_steps)


def require_integer(name: str, value: object, least: int, most: int | None = None) -> None:
    if not isinstance(value, Integral) or not least <= int(value) <= (most or int(value)):
        bounds = f"from {least} to {most}" if most else f"of at least {least}"
        raise InputError(f"{name} must be an integer {bounds}, not {value!r}")


def _as_bits(parameter: Variable, value: object) -> object:
    """The simulator takes bytes for a pointer as the memory that it points to."""
    is_address = isinstance(value, bytes) and holds_address(parameter)
    return int.from_bytes(value, "little") if is_address else value  # type: ignore[arg-type]


def _texts(binary: Binary, name: str) -> Compiled:
    others = {f"{name} {number}>": text for number, text in enumerate(binary.extra_ptx, 2)}
    return Compiled({f"{name}>": binary.ptx, **others}, binary.warnings, binary.ir)


def _compile(source: Source, arch: str | Target | None) -> Binary:
    from nvsync.api.compiling import _compile as compile_quietly
    from nvsync.toolchain.pipeline import own_target

    # The local GPU has no say, so that every machine gives the same verdict.
    return compile_quietly(source, arch or own_target([source]) or _DEFAULT_ARCH, lines=True)
