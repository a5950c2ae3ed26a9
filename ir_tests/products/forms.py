"""One product of each form, on registers and shared memory that are filled from global memory."""

import re
from dataclasses import dataclass

import numpy as np

import nvsync
from nvsync.simulator.products import BITS, numbers

_KERNEL = """.version 8.7
.target sm_90a
.address_size 64
.entry k(.param .u64 pa, .param .u64 pb, .param .u64 pc, .param .u64 pd) .reqntid 128 {{
.reg .b{width} a<32>, b<32>, c<32>, d<32>; .reg .b32 t, s; .reg .b64 x, y, z, out, e, f;
.shared .align 1024 .b8 tile[2048];
mov.u32 t, %tid.x; ld.param.u64 x, [pa]; ld.param.u64 y, [pb]; ld.param.u64 z, [pc];
ld.param.u64 out, [pd];
{body}
ret;
}}"""
_WORDS = 1 << 16  # of each operand, which is enough for 8 CTAs
GRID = 8
_SUMS = {"f16": "f2", "f32": "f4", "f64": "f8", "s32": "i4"}


def _vector(name, count):
    return "{" + ", ".join(f"{name}{i}" for i in range(count)) + "}"


@dataclass(frozen=True)
class Form:
    mnemonic: str

    @property
    def shape(self):
        return [*map(int, re.search(r"m(\d+)n(\d+)k(\d+)", self.mnemonic).groups())]

    @property
    def types(self):
        """Of D, A, B and C."""
        named = [word for word in self.mnemonic.split(".") if word in BITS]
        return [named[0], "f16", "f16", named[1]] if len(named) == 2 else [*named, named[0]][:4]

    def binary(self):
        family, width = self.mnemonic.split(".")[0], 64 if "f64" in self.types else 32
        body = "mov.u32 s, %ctaid.x; mad.lo.u32 s, s, 128, t;"
        body += "shr.u32 s, s, 5; mul.lo.u32 s, s, 32;" * (family == "wmma")
        body += "".join(f"mad.wide.u32 {p}, s, 256, {p};" for p in ("x", "y", "z", "out"))
        body += getattr(self, f"_{family}")(width)
        return nvsync.compile(_KERNEL.format(body=body, width=width), "sm_90a")

    def _counts(self, width, threads):
        m, n, k = self.shape
        sizes = zip((m * n, m * k, n * k, m * n), self.types, strict=True)
        return [size * BITS[kind] // width // threads for size, kind in sizes]

    def _moves(self, width, counts):
        def each(text, count):
            return "".join(text.format(i=i, at=i * width // 8, w=width) for i in range(count))

        loads = zip("abc", "xyz", counts[1:], strict=True)
        before = "".join(each(f"ld.b{{w}} {r}{{i}}, [{p}+{{at}}];", n) for r, p, n in loads)
        return before, each("st.b{w} [out+{at}], d{i};", counts[0])

    def _mma(self, width):
        counts = self._counts(width, 8 if self.shape == [8, 8, 4] and width == 32 else 32)
        before, after = self._moves(width, counts)
        return f"{before}{self.mnemonic} {', '.join(map(_vector, 'dabc', counts))};{after}"

    def _wmma(self, width):
        counts, shape = self._counts(width, 32), "m{}n{}k{}".format(*self.shape)
        counts[1:3] = (8, 8) if self.types[1] == "f16" else counts[1:3]
        d, a, b, c = map(_vector, "dabc", counts)
        first, second = re.findall("row|col", self.mnemonic)
        kinds, stride = self.types, max(32, self.shape[2])
        return f"""wmma.load.a.sync.aligned.{first}.{shape}.{kinds[1]} {a}, [x], {stride};
            wmma.load.b.sync.aligned.{second}.{shape}.{kinds[2]} {b}, [y], {stride};
            wmma.load.c.sync.aligned.{second}.{shape}.{kinds[3]} {c}, [z], 32;
            {self.mnemonic} {d}, {a}, {b}, {c};
            wmma.store.d.sync.aligned.{first}.{shape}.{kinds[0]} [out], {d}, 32;"""

    def _wgmma(self, width):
        counts = self._counts(width, 128)
        before, after = self._moves(width, [counts[0], 4, 4, counts[3]])
        options = {"f16": ", 1, -1, 0", "bf16": ", -1, 1, 1", "s8": "", "u8": "", "b1": ""}
        return f"""{before} mov.u32 s, tile; bfe.u32 b4, s, 4, 14; mad.lo.u32 s, t, 16, s;
            st.shared.v4.b32 [s], {_vector("b", 4)}; fence.proxy.async; bar.sync 0;
            cvt.u64.u32 e, b4; or.b64 e, e, 0x1000080000; wgmma.fence.sync.aligned;
            {self.mnemonic} {_vector("c", counts[0])}, {_vector("a", 4)}, e, 1
                {options.get(self.types[1], ", 1, 1")};
            wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
            {after.replace(", d", ", c")}"""

    def operands(self, make):
        """A, B and C, whose floats are the nearest to those that `make` gives."""
        return [_encoded(make, kind, seed) for seed, kind in enumerate(self.types[1:])]

    def result(self, run, binary, operands):
        out = np.zeros(_WORDS, np.uint32)
        run(binary, *operands, out, grid=GRID)
        return out.view(_SUMS[self.types[0]]).astype("f8")

    def magnitudes(self, operands):
        """The sum of the terms' absolute values, for each element of the result."""
        cleared = [
            each & np.uint32(sum((1 << BITS[k] - 1) - 1 << at for at in range(0, 32, BITS[k])))
            if k != "f64"
            else np.abs(each.view("f8"))
            for each, k in zip(operands, self.types[1:], strict=True)
        ]
        product = self.result(nvsync.simulate, self.binary(), [*cleared[:2], 0 * cleared[2]])
        addends = self.result(nvsync.simulate, self.binary(), [0 * cleared[0], *cleared[1:]])
        return np.abs(product) + addends


def _encoded(make, kind, seed):
    random, count = np.random.default_rng(seed), _WORDS * 32 // BITS[kind]
    if kind[0] in "su" or kind == "b1":
        return random.integers(0, 1 << 32, _WORDS, np.uint32)
    values = make(random, count)
    if kind in ("e4m3", "e5m2"):
        table = numbers(np.arange(120, dtype=np.uint8), kind)
        return (table.searchsorted(np.abs(values)) | (values < 0) << 7).astype("u1").view("u4")
    if kind == "bf16":
        return (values.astype("f4").view("u4") >> 16).astype("u2").view("u4")
    return values.astype(f"f{BITS[kind] // 8}").view("u4")


def small_integers(random, count):
    return random.integers(-3, 4, count).astype("f8")


def mixed_magnitudes(random, count):
    return random.normal(size=count) * 2.0 ** random.integers(-3, 3, count)


_MMA = """
m8n8k4.row.col.f32.f16.f16.f32 m8n8k4.col.row.f16.f16.f16.f16 m8n8k4.row.row.f32.f16.f16.f16
m16n8k8.row.col.f16.f16.f16.f16 m16n8k16.row.col.f32.f16.f16.f32 m16n8k16.row.col.f16.f16.f16.f16
m16n8k16.row.col.f32.bf16.bf16.f32 m16n8k4.row.col.f32.tf32.tf32.f32
m16n8k8.row.col.f32.tf32.tf32.f32 m16n8k32.row.col.f32.e4m3.e5m2.f32
m16n8k16.row.col.f16.e5m2.e4m3.f16 m8n8k4.row.col.f64.f64.f64.f64 m16n8k16.row.col.f64.f64.f64.f64
m8n8k16.row.col.s32.s8.u8.s32 m16n8k32.row.col.satfinite.s32.u8.s8.s32 m8n8k32.row.col.s32.s4.u4.s32
m16n8k64.row.col.s32.u4.s4.s32 m8n8k128.row.col.s32.b1.b1.s32.xor.popc
m16n8k256.row.col.s32.b1.b1.s32.and.popc"""
_WMMA = """row.col.m16n16k16.f32.f32 col.row.m8n32k16.f16.f16 row.row.m32n8k16.f32.f16
col.col.m16n16k16.f32.bf16.bf16.f32 row.col.m8n32k16.f32.bf16.bf16.f32
col.row.m16n16k8.f32.tf32.tf32.f32 row.row.m8n8k4.f64.f64.f64.f64 col.row.m32n8k16.s32.s8.s8.s32
row.col.m8n8k32.s32.u4.u4.s32"""
_WGMMA = """
m64n32k16.f32.f16.f16 m64n32k16.f16.f16.f16 m64n32k16.f32.bf16.bf16 m64n32k8.f32.tf32.tf32
m64n32k32.f32.e4m3.e4m3 m64n32k32.f32.e5m2.e4m3 m64n32k32.f16.e4m3.e5m2 m64n32k32.s32.s8.u8
m64n32k256.s32.b1.b1.and.popc"""
FORMS = [
    Form(f"{family}.sync.aligned.{rest}")
    for family, forms in (("mma", _MMA), ("wmma.mma", _WMMA), ("wgmma.mma_async", _WGMMA))
    for rest in forms.split()
]
