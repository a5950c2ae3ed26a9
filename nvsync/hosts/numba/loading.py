"""Loads numba-cuda, before anything here uses it."""

from importlib import import_module
from importlib.util import find_spec

import numpy as np

from nvsync.errors import ToolchainError

if not find_spec("numba_cuda"):
    raise ToolchainError(
        "nvsync.hosts.numba needs numba-cuda", cure="install nvsync with its `numba` extra"
    )

# numba-cuda 0.30 looks up np.row_stack as it loads, and NumPy 2.5 has removed that alias.
if not hasattr(np, "row_stack"):
    vars(np)["row_stack"] = np.vstack
    try:
        import_module("numba.cuda.descriptor").cuda_target.typing_context.refresh()
    finally:
        del vars(np)["row_stack"]
