"""The synchronization layer for GPU JIT compilers.

Names load on first use, so that importing nvsync loads neither LLVM nor CUDA.
"""

from __future__ import annotations

from importlib import import_module

__version__ = "0.1.0"

_MODULES = {
    "nvsync.ops": "atomic barrier cluster control convert copy fence fastmath mbarrier memory"
    " shared sreg warp wgmma",
    "nvsync.protocols": "collective flags grid named pipeline semaphore tiles watchdog",
}
_NAMES = {
    "nvsync.errors": "BuilderError CompileError InputError LaunchError Location NvsyncError"
    " NvsyncWarning TargetError ToolchainError",
    "nvsync.target": "Target",
    "nvsync.source": "Source",
    "nvsync.tensor_map": "TensorMap",
    "nvsync.ops.settings": "get_target set_target",
    "nvsync.ops.lines": "record_lines",
    "nvsync.ops.inline_asm": "asm",
    "nvsync.ops.kernel": "kernel",
    "nvsync.api.operations": "Operation operations",
    "nvsync.api.upgrading": "Change Upgraded upgrade",
    "nvsync.api.compiling": "Binary Cache KernelInfo compile compile_many",
    "nvsync.api.targeting": "targets",
    "nvsync.api.environment": "Info info",
    "nvsync.api.checking": "Finding Report check",
    "nvsync.api.simulating": "simulate",
    "nvsync.runtime.device": "gpu_available local_target",
    "nvsync.runtime.launching": "LoadedKernel launch load",
}


def __getattr__(name: str) -> object:
    for package, names in _MODULES.items():
        if name in names.split():
            return globals().setdefault(name, import_module(f"{package}.{name}"))
    for module, names in _NAMES.items():
        if name in names.split():
            return globals().setdefault(name, getattr(import_module(module), name))
    raise AttributeError(f"module 'nvsync' has no attribute {name!r}")
