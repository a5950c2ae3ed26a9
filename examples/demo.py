"""The whole road: build a kernel, upgrade a legacy file, compile, run and check both."""

from pathlib import Path

import numpy as np
from llvmlite import ir

import nvsync
from nvsync import barrier, shared, sreg

I32 = ir.IntType(32)
LEGACY = Path(__file__).with_name("legacy.ll")


def build(*, forget_the_barrier=False):
    module = ir.Module()
    kernel = nvsync.kernel(module, "reverse", {"data": I32.as_pointer(1)}, block=128)
    b = ir.IRBuilder(kernel.append_basic_block())
    nvsync.record_lines(b)
    tile, thread = shared.array(b, I32, 128, name="tile"), sreg.tid(b)
    own = b.gep(kernel.args[0], [thread])
    b.store(b.load(own), b.gep(tile, [thread]))
    if not forget_the_barrier:
        barrier.sync(b)
    b.store(b.load(b.gep(tile, [b.sub(I32(127), thread)])), own)
    b.ret_void()
    return module


def describe(binary):
    (kernel,) = binary.kernels.values()
    print(
        f"{kernel.name}: a cubin of {len(binary.cubin)} bytes for {binary.arch},"
        f" {kernel.registers} registers, {kernel.shared_bytes} bytes of shared memory"
    )


def main():
    gpu = nvsync.local_target()
    arch = gpu or "sm_90a"
    run, where = (nvsync.launch, "the GPU") if gpu else (nvsync.simulate, "the simulator (no GPU)")

    print("== A kernel from the builders")
    binary = nvsync.compile(build(), arch)
    describe(binary)
    data = np.arange(128, dtype=np.int32)
    run(binary, data)
    np.testing.assert_array_equal(data, np.arange(128)[::-1])
    print(f"The result is right on {where}.")
    print(nvsync.check(binary))

    print(f"\n== {LEGACY.name}, upgraded")
    upgraded = nvsync.upgrade(LEGACY)
    for change in upgraded.changes:
        print(f"line {change.line}: {change.kind} {change.old} -> {change.new}")
    binary = nvsync.compile(upgraded.text, arch)
    describe(binary)
    data, odd_count = np.arange(64, dtype=np.int32), np.zeros(1, np.int32)
    run(binary, data, odd_count, block=64)
    np.testing.assert_array_equal(data, np.arange(64) ^ 32)
    np.testing.assert_array_equal(odd_count, [32])
    print(f"The result is right on {where}.")

    print("\n== The first kernel again, with its barrier left out on purpose")
    print(nvsync.check(build(forget_the_barrier=True), arch=arch))


if __name__ == "__main__":
    main()
