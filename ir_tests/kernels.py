"""A short way to start a kernel in a test."""

from llvmlite import ir

import nvsync


def start_kernel(*parameters, arch="sm_90", dialect="llvm22", name="k", **bounds):
    """A builder in the entry block of a new module's kernel, then the kernel's parameters."""
    module = ir.Module()
    nvsync.set_target(module, arch, dialect=dialect)
    function = nvsync.kernel(module, name, parameters, **bounds)
    return ir.IRBuilder(function.append_basic_block()), *function.args


def finish(b, arch=None, **options):
    b.ret_void()
    return nvsync.compile(b.module, arch or nvsync.get_target(b.module), **options)
