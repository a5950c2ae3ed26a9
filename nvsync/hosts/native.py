"""Gives `nvsync.launch` and `nvsync.load` a simulated GPU, and what they compile its lines."""

from __future__ import annotations

from functools import partialmethod
from typing import Any

from nvsync.hosts.intercepting import process


def patch_device(module: Any) -> None:
    module.gpu_available = lambda: True
    module.local_target = lambda: process().driver.arch


def patch_launching(module: Any) -> None:
    def open_backend(*arguments: Any) -> Any:
        from nvsync.hosts.simulated_kernel import SimulatedKernel

        return SimulatedKernel(*arguments)

    module.open_backend = open_backend


def patch_compiling(module: Any) -> None:
    compile_ = module.compile_quietly
    module.compile_quietly = lambda *args, **options: compile_(*args, **options | {"lines": True})


def patch_settings(module: Any) -> None:
    module.Settings.__init__ = partialmethod(module.Settings.__init__, record_lines=True)
