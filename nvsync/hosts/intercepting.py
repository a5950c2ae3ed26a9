"""Turns a Python program's launches to simulated GPUs, by patching each host as it is imported.

Every Python that the program starts runs this, so it imports next to nothing until then.
"""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nvsync.hosts.process import PythonProcess
    from nvsync.sessions import Driver

FOLDER_VARIABLE, ATTACHED_FILE = "NVSYNC_RUN", "attached"
# These would run kernels as Python, where there is no PTX to check.
_INTERPRETER_SWITCHES = ("TRITON_INTERPRET", "NUMBA_ENABLE_CUDASIM")
# After each module, the function that patches it.
_PATCHES = {
    "nvsync.runtime.device": "native:patch_device",
    "nvsync.runtime.launching": "native:patch_launching",
    "nvsync.api.compiling": "native:patch_compiling",
    "nvsync.ops.settings": "native:patch_settings",
    "triton": "triton.patching:patch_triton",
    "triton.tools.tensor_descriptor": "triton.patching:patch_descriptors",
    "triton.experimental.gluon.nvidia.hopper": "triton.patching:patch_descriptors",
    "numba.cuda": "numba_runtime.patching:patch_numba",
}

_make_driver: Callable[[], Driver] | None = None


def intercept(make_driver: Callable[[], Driver]) -> None:
    """The driver is made when it is first needed. A later call replaces it."""
    global _make_driver
    is_first, _make_driver = _make_driver is None, make_driver
    process.cache_clear()
    if is_first:
        for switch in _INTERPRETER_SWITCHES:
            os.environ.pop(switch, None)
        sys.meta_path.insert(0, _Finder())
        for name in _PATCHES.keys() & sys.modules.keys():
            _patch(sys.modules[name])


@cache
def process() -> PythonProcess:
    from nvsync.hosts.process import PythonProcess

    assert _make_driver
    return PythonProcess(_make_driver())


def attach_to_run() -> None:
    folder = os.environ.get(FOLDER_VARIABLE, "")
    if not os.path.isdir(folder):  # noqa: PTH112
        return

    def make_driver() -> Driver:
        from pathlib import Path

        from nvsync.sessions import Run

        driver = Run(Path(folder)).driver()
        atexit.register(driver.finish)
        return driver

    intercept(make_driver)
    open(f"{folder}/{ATTACHED_FILE}", "a").close()  # noqa: PTH123


def _patch(module: ModuleType) -> None:
    home, function = _PATCHES[module.__name__].split(":")
    getattr(import_module(f"nvsync.hosts.{home}"), function)(module)


class _Finder:
    def __init__(self) -> None:
        self._asking: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _PATCHES or name in self._asking:
            return None
        self._asking.add(name)
        try:
            finders = (each for each in sys.meta_path if hasattr(each, "find_spec"))
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._asking.discard(name)
        if spec and spec.loader and spec.origin:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _patch(module)
