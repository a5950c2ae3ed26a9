"""Correct kernels that use tensor cores: how to make and launch each, and its result by NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module

import numpy as np

import nvsync
from ir_tests.checker_proofs.compilers import Program
from ir_tests.ops.matrices import encoded, random_matrix
from ir_tests.products.compiling import Tiled, compiled

_SIZES = ["i32"] * 3
_HALVES = ["*fp16"] * 3


@dataclass(frozen=True)
class Subject:
    """`make` gives the program, its launch, and the arguments from the arrays and the scalars."""

    name: str
    make: Callable
    inputs: tuple
    expected: np.ndarray
    tolerance: float = 0

    @cached_property
    def _made(self):
        return self.make()

    @property
    def program(self):
        return self._made[0]

    @cached_property
    def warnings(self):
        return {finding.code for finding in self.check().findings}

    def launch(self):
        """The output, the arguments and the options."""
        (_, options, arguments), out = self._made, np.zeros_like(self.expected)
        return out, arguments(*self.inputs, out), options

    def check(self, program=None, **more):
        _, arguments, options = self.launch()
        return nvsync.check((program or self.program).ptx, args=arguments, **options, **more)

    def error(self, program=None):
        out, arguments, options = self.launch()
        nvsync.simulate((program or self.program).ptx, *arguments, **options)
        return np.abs(out.astype("f8") - self.expected).max()


def _triton(kernel, sm, types, grid, scalars, **options):
    def make():
        result = compiled(kernel, sm, types, **options)

        def arguments(*arrays):
            given, maps = [], iter(result.maps)
            for kind, value in zip(types, (*arrays, *scalars), strict=True):
                if isinstance(kind, Tiled):
                    box, swizzle = next(maps)
                    description = nvsync.TensorMap(value, box=box, swizzle=swizzle)
                    given += [description, *value.shape, value.shape[1], 1]
                else:
                    given.append(value)
            spare = len(program.kernel.parameters) - len(given)
            return given + [np.zeros(4096, np.uint8) for _ in range(spare)]

        program = Program(result.ptx, result.shared)
        launch = {"grid": grid * result.cluster, "block": result.block, "shared": result.shared}
        return program, launch, arguments

    return make


def _factors(m, n, k):
    a, b = random_matrix(m, k, "f16"), random_matrix(n, k, "f16", 1)
    return a, b, a @ b.T


def product(name, kernel, sm, types, grid, sizes=(256, 128, 320), **options):
    a, b, c = _factors(*sizes)
    kind = {"*bf16": "bf16", "*fp32": "tf32", "*fp8e4nv": "e4m3", "*i8": "s8"}.get(types[0], "f16")
    a, b = (a.T, b.T) if kernel == "turned" else (a, b)
    inputs = tuple(x.astype("f2", "C") if kind == "f16" else encoded(x, kind) for x in (a, b))
    make = _triton(kernel, sm, [*types, *_SIZES], grid, sizes, **options)
    return Subject(f"{name}_sm{sm}", make, inputs, c.astype("f2"))


def _attention(name, kernel, sm, types, **options):
    q, k, v = np.random.default_rng(0).normal(size=(3, 256, 64)).astype("f2")
    shares = np.exp2(q.astype("f8") @ k.T / 4)
    expected = (shares @ v / shares.sum(1, keepdims=True)).astype("f2")
    make = _triton(kernel, sm, [*types, "i32"], 2, [256], **options)
    return Subject(f"{name}_sm{sm}", make, (q, k, v), expected, tolerance=4e-3)


def _scaled(kind, packing):
    k, random = 256, np.random.default_rng(0)
    a, b, _ = _factors(128, 128, k * packing)
    scales = random.integers(125, 130, (2, 128, k * packing // 32), np.uint8)
    left, right = (
        x * 2.0 ** (s.repeat(32, 1) - 127.0) for x, s in zip((a, b), scales, strict=True)
    )
    nibbles = [np.array([0, 2, 4, 5], "u1")[np.abs(x)] | (x < 0).astype("u1") << 3 for x in (a, b)]
    packed = [x[:, ::2] | x[:, 1::2] << 4 for x in nibbles]
    inputs = packed if packing == 2 else [encoded(x, kind) for x in (a, b)]
    types = [*["*u8" if packing == 2 else "*fp8e4nv"] * 2, "*fp32", "*u8", "*u8", "i32"]
    make = _triton("scaled", 100, types, 1, [*scales, k], KIND=kind, PACKING=packing)
    return Subject(f"scaled_{kind}_sm100", make, tuple(inputs), (left @ right.T).astype("f4"))


def example(name, sizes, grid):
    def make():
        module = import_module(f"examples.{name}")
        shared = getattr(module, "SHARED_BYTES", None) or sum(module.SIZES)
        program = Program(nvsync.compile(module.build(), assemble=False).ptx, shared)
        return program, {"grid": grid, "shared": shared}, module.arguments

    a, b, c = _factors(*sizes)
    return Subject(name, make, (a.astype("f2"), b.astype("f2")), c.astype("f2"))


def _all():
    square, narrow = {"M": 128, "N": 128, "K": 64}, {"M": 64, "N": 64, "K": 64}
    tiles = [Tiled(128, 64), Tiled(128, 64), Tiled(128, 128)]
    small = [Tiled(128, 64), Tiled(64, 64), Tiled(128, 64)]
    heads = [Tiled(128, 64), Tiled(64, 64), Tiled(64, 64), Tiled(128, 64)]
    for sm in (80, 90, 100):
        yield product("pointers", "pointers", sm, _HALVES, 2, **square)
        yield _attention("attention", "attention", sm, ["*fp16"] * 4, M=128, N=64)
        for kind in ("bf16", "fp32", "i8", *["fp8e4nv"] * (sm > 80)):
            types = [f"*{kind}", f"*{kind}", "*fp16"]
            yield product(kind, "pointers", sm, types, 2, (128, 64, 192), **narrow)
    for sm, suffix in ((90, ""), (100, ""), (100, "_ws")):
        choice = {"SPECIALISES": bool(suffix)}
        yield product(f"tma{suffix}", "tma", sm, tiles, 2, **choice)
        yield product(f"persistent{suffix}", "persistent", sm, small, 2, (256, 192, 256), **choice)
        yield _attention(f"attention_tma{suffix}", "attention_tma", sm, heads, **choice)
    for sm in (90, 100):
        yield product("own_maps_ws", "own_maps", sm, _HALVES, 2)
        yield _attention("attention_own_maps_ws", "attention_own_maps", sm, ["*fp16"] * 4)
        wide = [Tiled(256, 64), Tiled(128, 64), Tiled(256, 128)]
        yield product("cluster", "tma", sm, wide, 1, SPECIALISES=False, num_ctas=2)
    for sm, kind in (
        (90, "fp16"),
        (100, "fp16"),
        (100, "fp32"),
        (100, "fp8e4nv"),
        (120, "fp8e4nv"),
    ):
        types = [f"*{kind}", f"*{kind}", "*fp16"]
        yield product(f"turned_{kind}", "turned", sm, types, 2, (128, 64, 128))
    yield from (_scaled("e4m3", 1), _scaled("e2m1", 2))
    yield product("gluon", "gluon_ampere", 80, _HALVES, 2, (128, 64, 160))
    yield product("gluon", "gluon_hopper", 90, small, 2, (256, 192, 192))
    layout = {"block": (128, 64), "col_stride": 1}
    yield product("gluon", "gluon_blackwell", 100, small, 1, (256, 192, 192), LAYOUT=layout)
    for rows in (128, 64):
        halves = [Tiled(2 * rows, 64, (1, 0)), Tiled(64, 64, (1, 0)), Tiled(2 * rows, 64, (1, 0))]
        paired = layout | {"block": (rows, 64), "cga_layout": [[1, 0]], "two_ctas": True}
        options = {"sizes": (256, 256, 192), "LAYOUT": paired, "num_ctas": 2}
        yield product(f"gluon_pair_{2 * rows}", "gluon_blackwell", 100, halves, 1, **options)
    yield example("gemm", (256, 264, 200), 2)
    yield example("gemm_blackwell", (256, 520, 136), 2)


SUBJECTS = {subject.name: subject for subject in _all()}
