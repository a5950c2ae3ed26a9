"""The tools and the GPU that nvsync finds here, and whether they fit together."""

from __future__ import annotations

import platform
from dataclasses import dataclass

import llvmlite

import nvsync
from nvsync.errors import NvsyncWarning, ToolchainError
from nvsync.runtime import device
from nvsync.target import OLDEST_CUBIN_SM, TARGETS, Target
from nvsync.toolchain import pool

__all__ = ["Info", "info"]


@dataclass(frozen=True)
class Info:
    """Versions as text, or None for what is missing. `libdevice` is a path.

    `driver` is the CUDA version that the driver supports, and `arch` the default target for `gpu`.
    `targets` can become cubins here, and `ptx_targets` only PTX. Each of `problems` has a `cure`.
    """

    nvsync: str
    python: str
    llvmlite: str
    llvm: str | None
    nvjitlink: str | None
    ptxas: str | None
    libdevice: str | None
    driver: str | None
    gpu: str | None
    arch: str | None
    targets: tuple[str, ...]
    ptx_targets: tuple[str, ...]
    problems: tuple[NvsyncWarning, ...]


def info() -> Info:
    """Looks at this machine. A missing GPU or optional tool is no problem; a mismatch is."""
    pool.warm("nvidia")
    problems: list[NvsyncWarning] = []
    llvm = _version("llvm", problems)
    nvjitlink = _version("nvidia", problems)
    ptxas, libdevice = pool.call("nvidia.extras")[0] if nvjitlink else (None, None)
    archs = list(TARGETS) if llvm else []
    targets = pool.call("nvidia.accepted", archs)[0] if nvjitlink else []
    driver = _driver()
    gpu = _gpu_name() if device.gpu_available() else None
    target = device.local_target()
    if llvm and nvjitlink:
        problems += _mismatches(nvjitlink, ptxas, driver, gpu, target, targets)
    return Info(
        nvsync=nvsync.__version__,
        python=platform.python_version(),
        llvmlite=llvmlite.__version__,
        llvm=llvm,
        nvjitlink=nvjitlink,
        ptxas=ptxas,
        libdevice=libdevice,
        driver=driver,
        gpu=gpu,
        arch=str(target) if target else None,
        targets=tuple(targets),
        ptx_targets=tuple(arch for arch in archs if arch not in targets),
        problems=tuple(problems),
    )


def _version(tool: str, problems: list[NvsyncWarning]) -> str | None:
    try:
        return str(pool.call(f"{tool}.load")[0])
    except ToolchainError as error:
        problems.append(NvsyncWarning(error.message, cure=error.cure))
        return None


def _driver() -> str | None:
    from cuda.bindings import driver

    try:
        version = driver.cuDriverGetVersion()[1]
    except RuntimeError:  # no driver library
        return None
    return f"{version // 1000}.{version % 1000 // 10}" if version else None


def _gpu_name() -> str:
    from cuda.bindings import driver

    no_context, current = driver.cuCtxGetDevice()
    name: bytes = device.call(driver.cuDeviceGetName, 256, 0 if no_context else current)
    return name.partition(b"\0")[0].decode()


def _major(version: str) -> str:
    return version.partition(".")[0]


def _mismatches(
    nvjitlink: str,
    ptxas: str | None,
    driver: str | None,
    gpu: str | None,
    target: Target | None,
    targets: list[str],
) -> list[NvsyncWarning]:
    found = []
    if driver and int(_major(driver)) < int(_major(nvjitlink)):
        message = f"the driver supports CUDA {driver}: it cannot load cubins of CUDA {nvjitlink}"
        found.append((message, "install driver 580 or later, or give the driver `binary.ptx`"))
    if ptxas and _major(ptxas) != _major(nvjitlink):
        message = f"ptxas {ptxas} is not of the same CUDA as nvJitLink {nvjitlink}"
        found.append((message, "pip install 'nvidia-cuda-nvcc<14'"))
    if gpu and not target:
        found.append((f"nvsync has no target for the {gpu}", "pip install --upgrade nvsync"))
    elif target and target.sm < OLDEST_CUBIN_SM:
        message = f"the {gpu} is {target}, and a cubin needs sm_{OLDEST_CUBIN_SM}"
        found.append((message, "give the driver `binary.ptx`, which it compiles as it loads"))
    elif target and str(target) not in targets:
        message = f"nvJitLink {nvjitlink} does not know the {gpu}, which is {target}"
        found.append((message, "pip install --upgrade nvidia-nvjitlink"))
    return [NvsyncWarning(message, cure=cure) for message, cure in found]
