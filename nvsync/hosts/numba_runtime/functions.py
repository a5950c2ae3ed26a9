"""A numba-cuda kernel as PTX on the simulated GPU, in place of the cubin that numba would load."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from nvsync.hosts.intercepting import process
from nvsync.hosts.numba_runtime.calls import calls
from nvsync.launches import checked_shared, launch_shape
from nvsync.reports.names import bare_name
from nvsync.sessions.callers import caller
from nvsync.sessions.parameters import packed
from nvsync.target import MAX_THREADS

# NVIDIA ships `this_grid().sync()` as machine code only.
_GRID_SYNC = Path(__file__).with_name("grid_sync.ptx")


class LoadedFunction:
    """What numba asks of its function, its module and cuda.core's kernel."""

    initialized, handle = True, 0
    attributes = SimpleNamespace(max_threads_per_block=MAX_THREADS)
    attrs = SimpleNamespace(regs=32, const=0, local=0, shared=0, maxthreads=MAX_THREADS)

    def __init__(self, code: Any) -> None:
        self.name, self.module, self.kernel = code._entry_name, self, self
        self._short, texts = _short_name(self.name), {}
        for number, text in enumerate(_linked_ptx(code), 1):
            suffix = f" {number}" if number > 1 else ""
            texts[f"<ptx of {bare_name(self._short)}{suffix}>"] = text.replace(
                self.name, self._short
            )
        if code.needs_cudadevrt:
            texts[str(_GRID_SYNC)] = _GRID_SYNC.read_text()
        if code._setup_functions:
            process().unmodelled("the setup callback of linked code")
        self._library = process().driver.load(texts, is_own=True)

    def set_shared_memory_carveout(self, carveout: int) -> None:
        pass

    def get_global_symbol(self, name: str) -> tuple[Any, int]:
        from numba.cuda.cudadrv import driver

        symbol = name.replace(self.name, self._short)
        buffer = process().driver.variable(self._library, symbol, calls.device)
        pointer = driver.binding.CUdeviceptr(buffer.base)
        return driver.MemoryPointer(None, pointer, buffer.size), buffer.size

    def launch(self, stream: Any, config: Any, *args: Any) -> None:
        driver, library = process().driver, self._library
        kernel = library.kernels[self._short]
        parameters = (
            _bytes(value, p.size) for value, p in zip(args, kernel.parameters, strict=True)
        )
        driver.launch(
            library,
            kernel,
            launch_shape(kernel, config.grid, config.block, None),
            packed(kernel, parameters),
            shared=checked_shared(kernel, config.shmem_size or 0, target=driver.arch),
            stream=calls.stream(stream.handle),
            location=caller(),
        )
        driver.advance()


def _short_name(symbol: str) -> str:
    """Numba's symbol runs to hundreds of characters, and changes from run to run."""
    name = bare_name(symbol)
    return f"_Z{len(name)}{name}v"


def _bytes(value: Any, size: int) -> bytes:
    if isinstance(value, ctypes._SimpleCData):
        return bytes(value).ljust(size, b"\0")
    return (int(value or 0) & (1 << 8 * size) - 1).to_bytes(size, "little")


def _linked_ptx(code: Any) -> Iterator[str]:
    """A function that is linked as machine code stays undefined, so a call to it is undecided."""
    from numba.cuda.cudadrv.driver import _Linker

    yield from code.get_asm_strs()
    linker = _Linker(cc=code._ensure_cc(None), lto=False)
    for file in code._linking_files:
        linker.add_file_guess_ext(file)
    for linked in linker._object_codes:
        if linked.code_type == "ptx":
            text = linked.code
            yield (text if isinstance(text, str) else bytes(text).decode()).rstrip("\0")
