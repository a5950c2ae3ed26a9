"""Puts arrays for Triton on the GPU if there is one. TENSORS=torch asks for CPU tensors."""

import os
from importlib.util import find_spec

import numpy as np

torch = __import__("torch") if find_spec("torch") else None
ON_GPU = bool(torch and torch.cuda.is_available())


def tensor(array):
    if ON_GPU or os.environ.get("TENSORS") == "torch":
        return torch.from_numpy(array).to("cuda" if ON_GPU else "cpu")
    return array


def host(tensor):
    return tensor if isinstance(tensor, np.ndarray) else tensor.cpu().numpy()


def address(tensor):
    return tensor.ctypes.data if isinstance(tensor, np.ndarray) else tensor.data_ptr()


def show(name, tensor, expected):
    np.testing.assert_array_equal(host(tensor), expected)
    print(name, host(tensor).astype(np.float64).sum())
