"""Checks and simulates a `@cuda.jit` kernel with no GPU."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.typing.typeof import typeof

import nvsync
from nvsync.ptx.signatures import read_signatures


def check(kernel: Any, *args: Any, arch: str = "sm_90", **options: Any) -> nvsync.Report:
    """`nvsync.check` on the kernel, compiled for these NumPy arrays and numbers."""
    return nvsync.check(_ptx(kernel, args, arch), args=_parameters(args), **options)


def simulate(kernel: Any, *args: Any, arch: str = "sm_90", **options: Any) -> None:
    """`nvsync.simulate` on the kernel. It changes the arrays in place."""
    nvsync.simulate(_ptx(kernel, args, arch), *_parameters(args), **options)


def _ptx(kernel: Any, args: Sequence[Any], arch: str) -> str:
    target = nvsync.Target.parse(arch)
    kept = getattr(kernel, "targetoptions", {})
    function = getattr(kernel, "py_func", kernel)
    ptx, _ = cuda.compile_ptx(
        function,
        tuple(map(typeof, args)),
        cc=(*divmod(target.sm, 10), *target.suffix),
        lineinfo=True,
        **{name: kept[name] for name in ("fastmath", "launch_bounds") if name in kept},
    )
    # Reports name the kernel, and numba's symbol for it runs to hundreds of characters.
    (symbol,) = read_signatures(ptx).kernels
    name = "py_" + re.sub(r"\W", "_", function.__name__, flags=re.ASCII)
    return str(ptx).replace(symbol, name)


def _parameters(args: Sequence[Any]) -> list[Any]:
    """Numba passes an array as its owner, parent, size, item size, data, shape and strides."""
    parameters: list[Any] = []
    for value in args:
        if isinstance(value, np.ndarray):
            parameters += [0, 0, value.size, value.itemsize, value, *value.shape, *value.strides]
        elif isinstance(value, complex | np.complexfloating):
            parameters += [value.real, value.imag]
        else:
            parameters += _parameters(value) if isinstance(value, tuple) else [value]
    return parameters
