"""`nvsync.check` takes a compiled Triton kernel, and structs and tables as a session does."""

import importlib

import numpy as np
import pytest
from llvmlite import ir

import nvsync
from ir_tests.sessions.running import PROGRAMS


def test_a_table_of_pointers_is_given_and_named():
    module, pointer = ir.Module(), ir.IntType(32).as_pointer(1)
    kernel = nvsync.kernel(module, "k", {"peers": pointer.as_pointer(1)}, block=32)
    b = ir.IRBuilder(kernel.append_basic_block())
    b.store(nvsync.sreg.tid(b), b.gep(b.load(kernel.args[0]), [nvsync.sreg.tid(b)]))
    b.ret_void()
    assert nvsync.check(module, args=[[np.zeros(32, np.int32)]]).ok
    (error,) = nvsync.check(module, args={"peers": [np.zeros(31, np.int32)]}).errors
    assert error.code == "out-of-bounds" and "peers[0]" in error.message


@pytest.fixture
def compiled(monkeypatch):
    triton = pytest.importorskip("triton")
    monkeypatch.syspath_prepend(PROGRAMS)

    def compile_(name, signature, **constants):
        function = getattr(importlib.import_module("with_triton"), name)
        function = function.fn.fn if hasattr(function, "configs") else function
        signature |= dict.fromkeys(constants, "constexpr")
        source = triton.compiler.ASTSource(function, signature, constants)
        return triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 90, 32))

    return compile_


@pytest.mark.parametrize(("step", "verdict"), [(256, "verified"), (128, "failed")])
def test_triton_gives_the_block_shared_memory_and_names(compiled, step, verdict):
    signature = {"x": "*i32", "total": "*i32", "n": "i32"}
    kernel = compiled("add_up", signature, STEP=step, BLOCK=256, EVEN=True)
    report = nvsync.check(kernel, grid=2, args={"n": 512})
    assert (report.verdict, report.block) == (verdict, (128, 1, 1))
    (error,) = nvsync.check(kernel, np.zeros(8, np.int32), args={"n": 9}).errors
    assert "outside x," in error.message
    with pytest.raises(nvsync.InputError, match="name one of x, total, n"):
        nvsync.check(kernel, args={"m": 1})


def test_an_array_stands_for_a_triton_descriptor(compiled):
    kind = "tensordesc<fp16[32, 64]>"
    kernel = compiled("double_tiles", {"source": kind, "target": kind})
    source, target = np.ones((50, 96), np.float16), np.zeros((50, 96), np.float16)
    assert nvsync.check(kernel, source, target, grid=(2, 2)).ok and not target.any()
    nvsync.simulate(kernel, source, target, grid=(2, 2))
    assert (target == 2).all()
    with pytest.raises(nvsync.InputError, match="target is a tensor descriptor"):
        nvsync.check(kernel, source)
