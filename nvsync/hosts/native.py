"""Gives `nvsync.launch` and `nvsync.load` a simulated GPU, and turns on line tables."""

from __future__ import annotations

from functools import partialmethod
from typing import Any
from weakref import WeakValueDictionary

from nvsync.hosts.intercepting import process

# Those that come from modules which the program has built, by their `id`.
_own_binaries = WeakValueDictionary[int, Any]()


def patch_device(module: Any) -> None:
    module.gpu_available = lambda: True
    module.local_target = lambda: process().driver.arch


def patch_launching(module: Any) -> None:
    def open_backend(binary: Any, signature: Any) -> Any:
        from nvsync.hosts.simulated_kernel import SimulatedKernel

        return SimulatedKernel(binary, signature, is_own=id(binary) in _own_binaries)

    module.open_backend = open_backend


def patch_compiling(module: Any) -> None:
    compile_quietly = module.compile_quietly

    def compile_with_lines(source: Any, *args: Any, **options: Any) -> Any:
        from llvmlite import ir

        binary = compile_quietly(source, *args, **options | {"lines": True})
        parts = source if isinstance(source, list | tuple) else [source]
        if all(isinstance(part, ir.Module) for part in parts):
            _own_binaries[id(binary)] = binary
        return binary

    module.compile_quietly = compile_with_lines


def patch_settings(module: Any) -> None:
    module.Settings.__init__ = partialmethod(module.Settings.__init__, record_lines=True)
