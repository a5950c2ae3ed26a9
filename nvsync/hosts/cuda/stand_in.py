"""Compiles the stand-in on first use, with a function for every name in CUDA's two interfaces."""

from __future__ import annotations

import contextlib
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import uuid
from collections.abc import Collection
from pathlib import Path

from cuda.bindings import driver, runtime

from nvsync.errors import ToolchainError
from nvsync.hosts.cuda.executable import SONAME

# The spellings of a function under `--default-stream per-thread`.
PER_THREAD = ("_ptsz", "_ptds")
FAULT = "nvsyncFault"  # what the library sends for a load or store that a guard has caught
_VERSIONS = ("", "_v2", "_v3", "_v4")
# What libcudart and libcuda export, and cuda-python does not bind.
_UNBOUND = """
    __cudaGetProcAddress __cudaRegisterHostVar __cudaRegisterUnifiedTable cuGetExportTable
    cudaGLMapBufferObject cudaGLMapBufferObjectAsync cudaGLRegisterBufferObject
    cudaGLSetBufferObjectMapFlags cudaGLSetGLDevice cudaGLUnmapBufferObject
    cudaGLUnmapBufferObjectAsync cudaGLUnregisterBufferObject cudaSetValidDevices
    cudaGraphAddMemcpyNodeFromSymbol cudaGraphAddMemcpyNodeToSymbol
    cudaGraphExecMemcpyNodeSetParamsFromSymbol cudaGraphExecMemcpyNodeSetParamsToSymbol
    cudaGraphMemcpyNodeSetParamsFromSymbol cudaGraphMemcpyNodeSetParamsToSymbol
"""


def install(folder: Path, modelled: Collection[str]) -> Path:
    """Puts the library into `folder`, under the runtime's name and the driver's."""
    sources = {
        "forwarder.c": Path(__file__).with_name("forwarder.c").read_text(),
        "exports.h": _exports(modelled),
        "versions": f"{SONAME} {{ global: cu*; __cuda*; local: *; }};\n",
    }
    key = hashlib.sha256(repr((sources, platform.machine(), platform.libc_ver())).encode())
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    kept = Path(cache, "nvsync", f"cudart-{key.hexdigest()[:32]}.so").expanduser()
    library = folder / SONAME
    try:
        shutil.copy(kept, library)
    except OSError:
        _compile(folder, sources)
        with contextlib.suppress(OSError):  # With no home to write to, each run compiles.
            kept.parent.mkdir(parents=True, exist_ok=True)
            Path(shutil.copy(library, kept.with_suffix(f".{uuid.uuid4().hex}"))).replace(kept)
    (folder / "libcuda.so.1").symlink_to(SONAME)
    return library


def _exports(modelled: Collection[str]) -> str:
    function = type(runtime.cudaMalloc)
    bound = (
        name
        for module in (runtime, driver)
        for name, value in vars(module).items()
        if name.startswith("cu") and isinstance(value, function)
    )
    lines = {}
    names = {*bound, *_UNBOUND.split(), *modelled} - {FAULT}
    for name in sorted(names):  # a name before its versions
        for version in _VERSIONS[: 1 if "cuda" in name else None]:
            for spelling in (name + version + stream for stream in ("", *PER_THREAD)):
                if name in modelled:
                    lines[spelling] = f"MODELLED({spelling})\n"
                elif spelling == name:
                    lines[spelling] = f"UNMODELLED({name})\n"
                else:
                    lines[spelling] = f"ALIAS({spelling}, {name})\n"
    return "".join(lines.values())


def _compile(folder: Path, sources: dict[str, str]) -> None:
    for name, text in sources.items():
        (folder / name).write_text(text)
    compiler = shlex.split(os.environ.get("CC") or "cc")
    linking = f"-Wl,-soname,{SONAME},--version-script,versions"
    flags = ["-shared", "-fPIC", "-pthread", linking, "-o", SONAME, "forwarder.c", "-ldl"]
    try:
        subprocess.run([*compiler, *flags], cwd=folder, check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        why = error.strerror if isinstance(error, OSError) else error.stderr.strip()
        raise ToolchainError(
            f"{compiler[0]} cannot compile the stand-in for the CUDA runtime: {why}",
            cure="install gcc, or name a C compiler in CC",
        ) from None
