"""Makes PTX from Triton and Gluon kernels, with no GPU."""

import atexit
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from typing import NamedTuple


class Tiled(NamedTuple):
    """A tensor descriptor of halves. Gluon must be told along which axis a pair splits it."""

    rows: int
    columns: int
    split: tuple = ()


class Compiled(NamedTuple):
    ptx: str
    block: int
    cluster: int
    shared: int
    maps: list  # the box and the swizzle that each descriptor needs


def compiled(name, sm, types, **options):
    """In another process, since Triton lists its leaks on stderr when Python exits."""
    return _worker().submit(_compile, name, sm, types, options).result()


@cache
def _worker():
    pool = ProcessPoolExecutor(1, get_context("spawn"))
    atexit.register(pool.shutdown)
    return pool


def _compile(name, sm, types, options):
    """Options in capitals are the kernel's constants. Other arguments are multiples of 16."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.backends.nvidia.compiler import CUDABackend
    from triton.experimental.gluon import GluonASTSource
    from triton.experimental.gluon.language.nvidia.blackwell import TensorMemoryLayout

    from ir_tests.products import gluon_kernels, triton_kernels

    CUDABackend.make_cubin = lambda *_: b"unused"  # which would take most of the time
    options["enable_fp_fusion"] = True
    is_gluon = name.startswith("gluon")
    kernel = getattr(gluon_kernels if is_gluon else triton_kernels, name)
    constants = {key: options.pop(key) for key in [*options] if key.isupper()}
    if "LAYOUT" in constants:
        constants["LAYOUT"] = TensorMemoryLayout(**constants["LAYOUT"])
    kinds = [_descriptor(x, is_gluon) if isinstance(x, Tiled) else x for x in types]
    signature = dict(zip(kernel.arg_names, kinds + ["constexpr"] * len(constants), strict=True))
    aligned = {(at,): [["tt.divisibility", 16]] for at, x in enumerate(types) if isinstance(x, str)}
    source = GluonASTSource if is_gluon else triton.compiler.ASTSource
    result = triton.compile(
        source(kernel, signature, constants, aligned), GPUTarget("cuda", sm, 32), options
    )
    facts, swizzles = result.metadata, ("none", "32B", "64B", "128B")
    maps = [(tuple(x["block_size"]), swizzles[x["swizzle"]]) for x in facts.tensordesc_meta or ()]
    return Compiled(result.asm["ptx"], 32 * facts.num_warps, facts.num_ctas, facts.shared, maps)


def _descriptor(tile, is_gluon):
    from triton.experimental.gluon.language import NVMMASharedLayout, float16

    shape = [tile.rows, tile.columns]
    split = [[*tile.split]] if tile.split else None
    layout = NVMMASharedLayout.get_default_for(shape, float16, cga_layout=split)
    return f"tensordesc<fp16{shape}{f',{layout!r}' * is_gluon}>"
