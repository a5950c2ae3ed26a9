"""Matrices of small integers in each element type, for the run tests of the tensor cores."""

import numpy as np
from llvmlite import ir

import nvsync
from ir_tests.ops.sync_kernels import at, is_first
from nvsync import barrier, copy, fence, mbarrier, shared
from nvsync.ops.operands import F16, F32, I8, I32, I64

BYTES = I8.as_pointer(1)
DEPTH = 128  # bytes of K, which take four products
SIZES = {"f16": 2, "bf16": 2, "tf32": 4, "e4m3": 1, "e5m2": 1, "s8": 1, "u8": 1}
SUMS = {"f32": (F32, np.float32), "f16": (F16, np.float16), "s32": (I32, np.int32)}
# The types of A, of B and of the sums.
TYPES = [
    *((each, each, "f32") for each in ("f16", "bf16", "tf32", "e4m3", "e5m2")),
    *(("f16", "f16", "f16"), ("e4m3", "e5m2", "f32"), ("e5m2", "e4m3", "f16")),
    *(("s8", "s8", "s32"), ("u8", "u8", "s32"), ("s8", "u8", "s32"), ("u8", "s8", "s32")),
]
SWIZZLES = {"none": 16, "32B": 32, "64B": 64, "128B": 128}


def random_matrix(rows, columns, element, seed=0):
    """Every type holds these exactly, and f16 their sums of products."""
    low, high = {"s8": (-128, 128), "u8": (0, 256)}.get(element, (-3, 4))
    return np.random.default_rng([rows, columns, seed]).integers(low, high, (rows, columns))


def encoded(matrix, element):
    """The bytes of each row."""
    matrix = np.ascontiguousarray(matrix)
    single, half = matrix.astype("f4").view("u4"), matrix.astype("f2").view("u2")
    scaled = (matrix / 256).astype("f2").view("u2")  # e4m3's exponent has a bias of 7, not 15
    forms = {
        "tf32": single,
        "bf16": (single >> 16).astype("u2"),
        "f16": half,
        "e5m2": (half >> 8).astype("u1"),
        "e4m3": (scaled >> 8 & 0x80 | scaled >> 7 & 0x7F).astype("u1"),
    }
    return forms.get(element, matrix.astype("u1")).view("u1")


def element_at(b, pointer, position, columns):
    row, column = position
    return at(b, pointer, b.add(b.mul(row, I32(columns)), column))


def store_all(b, pointer, positions, values, columns):
    for position, value in zip(positions, values, strict=True):
        b.store(value, element_at(b, pointer, position, columns))


def fragment(b, matrix, positions, element, row_bytes):
    """Registers that hold the elements at `positions` of a matrix of bytes in global memory."""
    size, registers = SIZES[element], [I32(0)] * (len(positions) * SIZES[element] // 4)
    elements = b.bitcast(matrix, ir.IntType(8 * size).as_pointer(1))
    for index, position in enumerate(positions):
        register, byte = divmod(index * size, 4)
        value = b.zext(b.load(element_at(b, elements, position, row_bytes // size)), I32)
        registers[register] = b.or_(registers[register], b.shl(value, I32(8 * byte)))
    return registers


class SharedMatrix:
    """A matrix with K along its rows, as tensor copies lay it out: in tiles as wide as the swizzle.

    A `transposed` one is stored with K down its columns.
    """

    def __init__(self, matrix, element, swizzle="128B", transposed=False):
        self.swizzle, self.transposed, self.width = swizzle, transposed, SWIZZLES[swizzle]
        self.bytes = encoded(matrix.T if transposed else matrix, element)
        self.rows, self.size = len(self.bytes), SIZES[element]
        self.map = nvsync.TensorMap(self.bytes, box=(self.rows, self.width), swizzle=swizzle)

    def load(self, b, tensor_map):
        self.tiles = shared.array(b, I8, self.bytes.size, align=1024)
        landed, first = shared.array(b, I64), is_first(b)
        mbarrier.init(b, landed, 1, pred=first)
        fence.proxy_async(b)
        barrier.sync(b)
        mbarrier.arrive(b, landed, expect_tx=self.bytes.size, pred=first)
        for column in range(0, self.bytes.shape[1], self.width):
            tile = at(b, self.tiles, column * self.rows)
            copy.tensor_load(b, tile, tensor_map, [column, 0], mbarrier=landed, pred=first)
        mbarrier.wait(b, landed, parity=0)

    def descriptor(self, b, family, step):
        """Of the `step`th 32 bytes of K."""
        tile, plain = self.rows * self.width, self.swizzle == "none"
        if self.transposed:
            start = 32 // self.size * step * self.width
            offsets = {"leading": 128, "stride": tile} if plain else {"leading": tile}
        else:
            start = 32 * step // self.width * tile + 32 * step % self.width
            offsets = {"leading": tile, "stride": 128} if plain else {}
        return family.descriptor(b, at(b, self.tiles, start), self.swizzle, **offsets)
