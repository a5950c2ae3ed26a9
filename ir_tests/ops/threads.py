"""Runs a function of IR values in one thread for each row of some NumPy arrays."""

import numpy as np
import pytest
from llvmlite import ir

import nvsync
from ir_tests.kernels import finish, start_kernel
from nvsync import cluster, shared, sreg
from nvsync.ops.operands import F16, F32, F64, I1, I8, I32, bit_width

BLOCK = 64
SLOT = 32  # bytes, the most that one value has
BYTES = I8.as_pointer(1)
SPACES = ["global", "shared", "shared::cluster"]
SPACES += [f"generic to {space}" for space in SPACES]
FLOATS = {"float16": F16, "float32": F32, "float64": F64}


def random_bits(dtype, *shape, seed=0):
    size = np.prod(shape) * np.dtype(dtype).itemsize
    return np.random.default_rng(seed).integers(0, 256, size, np.uint8).view(dtype).reshape(shape)


def special_floats(dtype):
    """Sixteen values: zeros, subnormals, extremes, infinities and NaNs, in both signs."""
    limits = np.finfo(dtype)
    positive = [0, limits.smallest_subnormal, limits.tiny, 1, 2.5, limits.max, np.inf, np.nan]
    return np.concatenate([np.array(positive, dtype), -np.array(positive, dtype)])


def every_pair(values):
    return values.repeat(len(values)), np.tile(values, len(values))


def float_extreme(op, x, y):
    """As PTX has it: one NaN gives the other operand, and -0 is below +0."""
    zero = np.where(np.signbit(x) == (op == "min"), x, y)
    return np.where(x == y, zero, getattr(np, f"f{op}")(x, y))


def flushed(x):
    return np.where(abs(x) < np.finfo(x.dtype).tiny, np.copysign(0, x), x).astype(x.dtype)


def from_bf16(bits):
    return (bits.astype(np.uint32) << 16).view(np.float32)


def to_bf16(x):
    """Rounds to eight significant bits in float64 arithmetic, ties to even."""
    with np.errstate(all="ignore"):
        x = x.astype(np.float64)
        unit = 2.0 ** (np.maximum(np.frexp(x)[1], -125) - 8)
        rounded = (np.rint(x / unit) * unit).astype(np.float32)
    return np.where(np.isnan(x), 0x7FFF, rounded.view(np.uint32) >> 16).astype(np.uint16)


def assert_same(actual, expected, what=""):
    """The same bits, except that any NaN will do for a NaN."""
    expected = np.broadcast_to(expected, actual.shape).astype(actual.dtype)
    np.testing.assert_array_equal(actual, expected, str(what))
    if actual.dtype.kind == "f":
        signs = (np.signbit(x[~np.isnan(x)]) for x in (actual, expected))
        np.testing.assert_array_equal(*signs, f"signs of {what}")


def thread_index(b):
    return b.add(b.mul(sreg.ctaid(b), I32(BLOCK)), sreg.tid(b))


def _cell(b, space, together):
    """An address in one of SPACES. In a cluster it lies in the other CTA or, together, in CTA 0."""
    if "shared" in space:
        base, index = shared.array(b, I8, BLOCK * SLOT, align=SLOT), sreg.tid(b)
    else:
        base, index = b.function.args[0], thread_index(b)
    slot = base if together else b.gep(base, [b.mul(index, I32(SLOT))])
    if "cluster" in space:
        cluster.sync(b)
        slot = cluster.mapa(b, slot, 0 if together else b.xor(sreg.cluster_ctarank(b), I32(1)))
    return _hidden_generic(b, slot) if "generic" in space else slot


def _hidden_generic(b, address):
    """A generic pointer whose origin the builders cannot see."""
    generic = b.addrspacecast(address, I8.as_pointer())
    return b.inttoptr(b.ptrtoint(generic, ir.IntType(64)), generic.type)


def pointing_to(b, address, typ):
    return b.bitcast(address, typ.as_pointer(address.type.addrspace))


def in_threads(run, body, *inputs, arch="sm_90", dialect="llvm22", space=None, together=False):
    """The arrays of the values in the dict that `body(b, *rows)` returns. Integers are unsigned.

    A row of a 2-D array is a vector. With `space`, `body` also gets the address of a cell,
    which is the thread's own unless `together`.
    Code for an older `arch` is assembled for sm_90; Blackwell's is only simulated.
    """
    blackwell = nvsync.Target.parse(arch).sm >= 100
    if blackwell and run is nvsync.launch:
        pytest.skip("the tests run on sm_90")
    threads = len(inputs[0])
    bounds = {"block": BLOCK, **({"cluster": 2} if "cluster" in str(space) else {})}
    parameters = [BYTES, BYTES, *(_row_type(array).as_pointer(1) for array in inputs)]
    b, _, out, *pointers = start_kernel(*parameters, arch=arch, dialect=dialect, **bounds)
    index = thread_index(b)
    rows = [b.load(b.gep(pointer, [index])) for pointer in pointers]
    values = body(b, *rows, *([_cell(b, space, together)] if space else []))
    for number, value in enumerate(values.values()):
        slot = b.gep(out, [b.mul(b.add(index, I32(number * threads)), I32(SLOT))])
        stored = b.zext(value, I8) if value.type == I1 else value
        b.store(stored, pointing_to(b, slot, stored.type))
    if "cluster" in bounds:
        cluster.sync(b)
    binary = finish(b, assemble=False)
    results = np.zeros((len(values), threads, SLOT), np.uint8)
    arrays = (np.zeros((threads, SLOT), np.uint8), results, *map(np.ascontiguousarray, inputs))
    runnable = binary if blackwell else nvsync.compile(binary.ptx, "sm_90")
    run(runnable, *arrays, grid=threads // BLOCK)
    return {key: _decode(raw, values[key].type) for key, raw in zip(values, results, strict=True)}


def _row_type(array):
    element = FLOATS.get(array.dtype.name) or ir.IntType(8 * array.itemsize)
    return ir.VectorType(element, array.shape[1]) if array.ndim == 2 else element


def _decode(raw, typ):
    element = getattr(typ, "element", typ)
    kind = "u" if isinstance(element, ir.IntType) else "f"
    items = raw.view(f"{kind}{max(bit_width(element) // 8, 1)}")
    return items[:, : typ.count] if element is not typ else items[:, 0]
