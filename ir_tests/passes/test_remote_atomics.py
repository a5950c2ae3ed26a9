"""Atomics in another CTA's shared memory, some of which ptxas compiles to a load and a store."""

import numpy as np
import pytest

from ir_tests.passes.tools import TID, build, count, generate, kernel

SYNC = "call void @llvm.nvvm.barrier.cluster.arrive()\ncall void @llvm.nvvm.barrier.cluster.wait()"
CELL = "@cell = internal addrspace(3) global i64 undef, align 8\n"
REMOTE = {
    "ptr addrspace(7)": "@llvm.nvvm.mapa.shared.cluster(ptr addrspace(3) @cell, i32 0)",
    "ptr": "@llvm.nvvm.mapa(ptr addrspacecast (ptr addrspace(3) @cell to ptr), i32 0)",
}
REDUCTIONS = {
    "and": np.bitwise_and.reduce,
    "or": np.bitwise_or.reduce,
    "xor": np.bitwise_xor.reduce,
    "max": np.max,
    "min": np.min,
    "umax": lambda values: values.view(np.uint64).max().view(np.int64),
    "umin": lambda values: values.view(np.uint64).min().view(np.int64),
}


def reduction(operation, pointer):
    """64 threads of two CTAs combine `out[0:64]` into `out[64]` and into CTA 0's `out[65]`."""
    body = f"""{TID}
    %cta = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
    %base = shl i32 %cta, 5
    %g = add i32 %base, %t
    %own = getelementptr i64, ptr %out, i32 %g
    %value = load i64, ptr %own
    %direct = getelementptr i64, ptr %out, i32 64
    %copy = getelementptr i64, ptr %out, i32 65
    %is_first = icmp eq i32 %g, 0
    br i1 %is_first, label %set, label %combine
    set:
    store i64 %value, ptr addrspace(3) @cell
    br label %combine
    combine:
    {SYNC}
    %remote = call {pointer} {REMOTE[pointer]}
    atomicrmw {operation} {pointer} %remote, i64 %value syncscope("device") monotonic
    atomicrmw {operation} ptr %direct, i64 %value seq_cst
    {SYNC}
    br i1 %is_first, label %get, label %end
    get:
    %total = load i64, ptr addrspace(3) @cell
    store i64 %total, ptr %copy
    br label %end
    end:"""
    return CELL + kernel(body, "ptr %out", attributes='"nvvm.cluster_dim"="2"')


@pytest.mark.parametrize("pointer", REMOTE)
@pytest.mark.parametrize("operation", REDUCTIONS)
def test_no_update_is_lost(run, operation, pointer):
    binary = build(reduction(operation, pointer))
    assert count(binary.ptx, "atom.relaxed.gpu.shared::cluster.cas.b64") == (pointer != "ptr")
    assert count(binary.ptx, "atom.relaxed.gpu.cas.b64") == (pointer == "ptr")
    bits = np.random.default_rng(0).permutation(64).astype(np.uint64)
    values = (np.uint64(1) << bits).view(np.int64)
    values = ~values if operation == "and" else values
    out = np.array([*values, values[0], 0], np.int64)
    run(binary, out, grid=2, block=32)
    assert out[64:].tolist() == [REDUCTIONS[operation](np.append(values, values[0]))] * 2


def test_a_module_that_maps_no_address_keeps_its_atom():
    ptx = generate(kernel("atomicrmw xor ptr %p, i64 1 acq_rel", "ptr %p")).ptx
    assert ".cas." not in ptx


def test_pairs_of_halves_are_added_in_a_loop():
    body = "atomicrmw fadd ptr addrspace(7) %p, <2 x half> splat (half 1.0) monotonic"
    ptx = generate(kernel(body, "ptr addrspace(7) %p")).ptx
    assert count(ptx, "atom") == count(ptx, "atom.relaxed.sys.shared::cluster.cas.b32") == 1


@pytest.mark.parametrize(
    ("mnemonic", "is_lossy"),
    [
        ("red.shared::cluster.xor.b64", True),
        ("red.relaxed.cluster.shared::cluster.min.s64", True),
        ("red.shared::cluster.add.noftz.bf16x2", True),
        ("red.shared::cluster.add.u64", False),
        ("red.shared::cluster.xor.b32", False),
        ("red.shared::cta.xor.b64", False),
    ],
)
def test_asm_that_loses_updates_gets_a_warning(mnemonic, is_lossy):
    asm = f'call void asm sideeffect "{mnemonic} [$0], $1;", "r,n,~{{memory}}"(i32 0, i32 1)'
    found = [
        (w.location.line, "loses updates" in w.message) for w in generate(kernel(asm)).warnings
    ]
    assert found == [(2, True)] * is_lossy
