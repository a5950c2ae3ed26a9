"""The synchronization layer for GPU JIT compilers.

Names load on first use, so that importing nvsync loads neither LLVM nor CUDA.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from nvsync.fork_guard import guard_forks

__version__ = "0.1.0"

guard_forks()

__all__ = [  # noqa: RUF022
    # Builders and protocols
    "asm", "get_target", "kernel", "record_lines", "set_target", "source_line",
    "atomic", "barrier", "cluster", "control", "convert", "copy", "fastmath", "fence", "mbarrier",
    "memory", "mma", "shared", "sreg", "tcgen05", "warp", "wgmma",
    "collective", "flags", "grid", "named", "pipeline", "semaphore", "tiles", "watchdog",
    # Verbs
    "check", "compile", "compile_many", "gpu_available", "info", "launch", "load", "local_target",
    "operations", "place_barriers", "simulate", "targets", "upgrade",
    # What they take and return
    "Binary", "Cache", "Change", "Finding", "Info", "KernelInfo", "LoadedKernel", "Location",
    "Operation", "Report", "Source", "Target", "TensorMap", "Upgraded",
    "AddedBarrier", "LeftAlone", "Placed",
    "DeviceArray", "Session", "SessionReport",
    # Errors
    "BuilderError", "CompileError", "InputError", "LaunchError", "NvsyncError", "NvsyncWarning",
    "PlacementError", "TargetError", "ToolchainError",
]  # fmt: skip

_HOMES = {
    "api.checking": "Finding Report check",
    "api.compiling": "Binary Cache KernelInfo compile compile_many",
    "api.environment": "Info info",
    "api.operations": "Operation operations",
    "api.placing": "AddedBarrier LeftAlone Placed place_barriers",
    "api.session": "DeviceArray Session SessionReport",
    "api.simulating": "simulate",
    "api.targeting": "targets",
    "api.upgrading": "Change Upgraded upgrade",
    "errors": "BuilderError CompileError InputError LaunchError Location NvsyncError"
    " NvsyncWarning PlacementError TargetError ToolchainError",
    "ops.inline_asm": "asm",
    "ops.kernel": "kernel",
    "ops.lines": "record_lines source_line",
    "ops.settings": "get_target set_target",
    "runtime.device": "gpu_available local_target",
    "runtime.launching": "LoadedKernel launch load",
    "source": "Source",
    "target": "Target",
    "launches": "TensorMap",
}
_MODULES = {
    "ops": "atomic barrier cluster control convert copy fastmath fence mbarrier memory shared sreg"
    " warp mma wgmma tcgen05",
    "protocols": "collective flags grid named pipeline semaphore tiles",
    "api": "watchdog",
}

if TYPE_CHECKING:
    from nvsync.api import watchdog
    from nvsync.api.checking import Finding, Report, check
    from nvsync.api.compiling import Binary, Cache, KernelInfo, compile, compile_many
    from nvsync.api.environment import Info, info
    from nvsync.api.operations import Operation, operations
    from nvsync.api.placing import AddedBarrier, LeftAlone, Placed, place_barriers
    from nvsync.api.session import DeviceArray, Session, SessionReport
    from nvsync.api.simulating import simulate
    from nvsync.api.targeting import targets
    from nvsync.api.upgrading import Change, Upgraded, upgrade
    from nvsync.errors import (
        BuilderError,
        CompileError,
        InputError,
        LaunchError,
        Location,
        NvsyncError,
        NvsyncWarning,
        PlacementError,
        TargetError,
        ToolchainError,
    )
    from nvsync.launches import TensorMap
    from nvsync.ops import (
        atomic,
        barrier,
        cluster,
        control,
        convert,
        copy,
        fastmath,
        fence,
        mbarrier,
        memory,
        mma,
        shared,
        sreg,
        tcgen05,
        warp,
        wgmma,
    )
    from nvsync.ops.inline_asm import asm
    from nvsync.ops.kernel import kernel
    from nvsync.ops.lines import record_lines, source_line
    from nvsync.ops.settings import get_target, set_target
    from nvsync.protocols import (
        collective,
        flags,
        grid,
        named,
        pipeline,
        semaphore,
        tiles,
    )
    from nvsync.runtime.device import gpu_available, local_target
    from nvsync.runtime.launching import LoadedKernel, launch, load
    from nvsync.source import Source
    from nvsync.target import Target
else:  # hidden from type checkers, so that they still catch a misspelt name

    def __getattr__(name: str) -> object:
        for package, names in _MODULES.items():
            if name in names.split():
                return globals().setdefault(name, import_module(f"nvsync.{package}.{name}"))
        for home, names in _HOMES.items():
            if name in names.split():
                return globals().setdefault(name, getattr(import_module(f"nvsync.{home}"), name))
        raise AttributeError(f"module 'nvsync' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted(__all__)
