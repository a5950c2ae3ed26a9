"""A tiled product of two square matrices of a given size. It prints the launch's seconds."""

import sys
import time

import torch
import triton
import triton.language as tl


@triton.jit
def multiply(a, b, c, size):
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    columns, k = tl.program_id(1) * 64 + tl.arange(0, 64), tl.arange(0, 32)
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, size, 32):
        left = tl.load(a + rows * size + start + k)
        total = tl.dot(left, tl.load(b + (start + k[:, None]) * size + columns), total)
    tl.store(c + rows * size + columns, total)


size = int(sys.argv[1])
a, b = torch.rand((2, size, size), dtype=torch.float16)
c = torch.empty((size, size))
multiply.warmup(a, b, c, size, grid=(1,))
start = time.process_time()
multiply[size // 64, size // 64](a, b, c, size)
print(time.process_time() - start)
torch.testing.assert_close(c, a.float() @ b.float(), rtol=1e-3, atol=1e-3)
