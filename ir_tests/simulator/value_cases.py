"""Value instructions to run on the GPU and in the simulator, and the kernel that runs them.

In a case, `=type` is a result, a bare type is a source that takes edge and random values, and
`<a|b>` multiplies the case by its alternatives. `T` is the type that the line is made for.
"""

import itertools
import re

import numpy as np

LANES = 2048
ROWS = 5  # of different inputs for each type

INTS = "u16 s16 u32 s32 u64 s64"
LONG = "u32 s32 u64 s64"
BITS = "b16 b32 b64"
RND = "<.rn|.rz|.rm|.rp>"
RNI = "<.rni|.rzi|.rmi|.rpi>"
ORDERS = "eq|ne|lt|le|gt|ge"
FLOAT_ORDERS = f"<{ORDERS}|equ|neu|ltu|leu|gtu|geu|num|nan>"
HALVES = "f16 f16x2"
BRAINS = "bf16 bf16x2"

_FAMILIES = {
    "integers": [
        (INTS, "<add|sub|min|max|mul.lo|mul.hi>.T =T, T, T"),
        (INTS, "<mad.lo|mad.hi|sad>.T =T, T, T, T"),
        (INTS, "<div|rem>.T =T, T, nonzero_T"),
        ("s16 s32 s64", "<abs|neg>.T =T, T"),
        ("u16 s16", "mul.wide.T =u32, T, T"),
        ("u32 s32", "mul.wide.T =u64, T, T"),
        ("u16 s16", "mad.wide.T =u32, T, T, u32"),
        ("u32 s32", "mad.wide.T =u64, T, T, u64"),
        ("u32 s32", "mul24.<lo|hi>.T =T, T, T"),
        ("u32 s32", "mad24.<lo|hi>.T =T, T, T, T"),
        ("s32", "<add.sat|sub.sat|min.relu|max.relu>.T =T, T, T"),
        ("s32", "<mad|mad24>.hi.sat.T =T, T, T, T"),
        ("u32", "<add.u16x2|add.s16x2|min.u16x2|max.s16x2|min.relu.s16x2> =T, T, T"),
        ("u32 s32", "<dp4a|dp2a.lo|dp2a.hi>.T.<u32|s32> =T, T, T, T"),
        (LONG, "add.cc.T =T, T, T; addc.cc.T =T, T, T; addc.T =T, T, T"),
        (LONG, "sub.cc.T =T, T, T; subc.cc.T =T, T, T; subc.T =T, T, T"),
        (LONG, "add.cc.T =T, T, T; addc.cc.T =T, T, -1; addc.T =T, 0, 0"),
        (LONG, "sub.cc.T =T, T, T; subc.cc.T =T, 0, 0; subc.T =T, 0, 0"),
        (
            LONG,
            "mad.<lo|hi>.cc.T =T, T, T, T; madc.<lo|hi>.cc.T =T, T, T, T; madc.hi.T =T, T, T, 0",
        ),
        ("u32 u64", "sub.cc.T =T, T, T; addc.T =T, 0, 0"),
        ("u32 u64", "add.cc.T =T, T, T; subc.T =T, 0, 0"),
    ],
    "bits": [
        (f"{BITS} pred", "<and|or|xor>.T =T, T, T"),
        (f"{BITS} pred", "not.T =T, T"),
        (BITS, "cnot.T =T, T"),
        (BITS, "shl.T =T, T, <count|u32>"),
        (f"{BITS} {INTS}", "shr.T =T, T, <count|u32>"),
        ("b32", "lop3.T =T, T, T, T, <0x00|0x1A|0x80|0x96|0xCA|0xE8|0xEA|0xFE>"),
        ("b32", "lop3.<and|or>.T =T|=pred, T, T, T, 0x40, pred"),
        ("b32", "shf.<l|r>.<clamp|wrap>.T =T, T, T, count"),
        ("b32", "bmsk.<clamp|wrap>.T =T, count, count"),
        ("u32 s32", "szext.<clamp|wrap>.T =T, T, count"),
        ("b32 b64", "<popc|clz>.T =u32, T"),
        ("b32 b64", "brev.T =T, T"),
        (LONG, "bfind<|.shiftamt>.T =u32, T"),
        ("b32", "fns.T =T, T, lane, offset"),
        (LONG, "bfe.T =T, T, count, count"),
        ("b32 b64", "bfi.T =T, T, T, count, count"),
        ("b32", "prmt.T<|.f4e|.b4e|.rc8|.ecl|.ecr|.rc16> =T, T, T, T"),
    ],
    "comparisons": [
        (INTS, f"setp.<{ORDERS}>.T =pred, T, T"),
        ("u16 u32 u64", "setp.<lo|ls|hi|hs>.T =pred, T, T"),
        (BITS, "setp.<eq|ne>.T =pred|=pred, T, T"),
        ("s32 f32", "setp.lt.<and|or|xor>.T =pred|=pred, T, T, <pred|!pred>"),
        ("f16 bf16 f32 f64", f"setp.{FLOAT_ORDERS}.T =pred, T, T"),
        ("f16 f32", "setp.<eq|lt|gtu>.ftz.T =pred, T, T"),
        ("f16x2 bf16x2", "setp.<lt|neu>.T =pred|=pred, T, T"),
        ("f16x2 bf16x2", "setp.ge.xor.T =pred|=pred, T, T, pred"),
        ("u32 s32 f32", "set.lt.T.s32 =T, s32, s32"),
        ("u32 s32 f32 f16 bf16", "set.geu.and.T.f32 =T, f32, f32, pred"),
        ("f16 u16 u32", "set.le<|.ftz>.T.f16 =T, f16, f16"),
        ("f16x2 bf16x2", "set.<gt|equ>.<T|u32>.T =u32, T, T"),
        (f"{BITS} s32 f32 f64", "selp.T =T, T, T, pred"),
        ("b16 u32 f32 s64", "slct.T.s32 =T, T, T, s32"),
        ("u32 f64", "slct<|.ftz>.T.f32 =T, T, T, f32"),
        ("f32 f64", "testp.<finite|infinite|number|notanumber|normal|subnormal>.T =pred, T"),
    ],
    "floats": [
        ("f32", "<add|sub|mul><|.rn|.rz|.rm|.rp><|.ftz><|.sat>.T =T, T, T"),
        ("f32", f"fma{RND}<|.ftz><|.sat>.T =T, T, T, T"),
        ("f32", f"div{RND}<|.ftz>.T =T, T, T"),
        ("f32", f"<rcp|sqrt>{RND}<|.ftz>.T =T, T"),
        ("f64", f"<add|sub|mul|div>{RND}.T =T, T, T"),
        ("f64", f"fma{RND}.T =T, T, T, T"),
        ("f64", f"<rcp|sqrt>{RND}.T =T, T"),
        ("f32 f64", "mad.rn.T =T, T, T, T"),
        ("f32 f64", "copysign.T =T, T, T"),
        (HALVES, "<add|sub|mul>.rn<|.ftz><|.sat>.T =T, T, T"),
        (HALVES, "fma.rn<|.ftz><|.sat|.relu>.T =T, T, T, T"),
        (BRAINS, "<add|sub|mul>.rn.T =T, T, T"),
        (BRAINS, "fma.rn<|.relu>.T =T, T, T, T"),
        (f"f32 {HALVES}", "<abs|neg><|.ftz>.T =T, T"),
        (f"f64 {BRAINS}", "<abs|neg>.T =T, T"),
        (f"f32 {HALVES}", "<min|max><|.ftz><|.NaN><|.xorsign.abs>.T =T, T, T"),
        (BRAINS, "<min|max><|.NaN><|.xorsign.abs>.T =T, T, T"),
        ("f64", "<min|max>.T =T, T, T"),
    ],
    "integer conversions": [
        (f"u8 s8 {INTS}", f"cvt.T.{source} =T, {source}") for source in f"u8 s8 {INTS}".split()
    ]
    + [
        ("u8 s8 u16 s16 u32", "cvt.sat.T.s32 =T, s32"),
        ("u8 s16 s32 u32 s64", "cvt.sat.T.u64 =T, u64"),
        ("u64", "cvt.sat.T.s16 =T, s16"),
        ("u16 s16", "cvt.pack.sat.T.s32 =u32, s32, s32"),
        ("u2 s2 u4 s4 u8 s8", "cvt.pack.sat.T.s32.b32 =u32, offset, s32, b32"),
        (f"u8 s8 {INTS}", f"cvt{RNI}.T.f32 =T, f32"),
        (INTS, f"cvt{RNI}.T.f64 =T, f64"),
        (INTS, "cvt.<rni|rzi>.T.f16 =T, f16"),
        (INTS, "cvt.<rmi|rzi>.T.bf16 =T, bf16"),
        ("s32 u64", "cvt.<rmi|rpi>.ftz.sat.T.f32 =T, f32"),
        (f"u8 s8 {INTS}", f"cvt{RND}.f32.T =f32, T"),
        (LONG, f"cvt{RND}.f64.T =f64, T"),
        (f"s8 {INTS}", f"cvt{RND}.f16.T =f16, T"),
        (INTS, f"cvt{RND}.bf16.T =bf16, T"),
        ("f16 f32", "cvt.rn.sat.T.s32 =T, offset"),
    ],
    "float conversions": [
        ("f16 bf16 f32 f64", f"cvt{RNI}.T.T =T, T"),
        ("f32", "cvt<.ftz|.sat|.ftz.sat|.rpi.ftz>.T.T =T, T"),
        ("f16 f64", "cvt.sat.T.T =T, T"),
        ("f16 bf16 f32", f"cvt{RND}.T.f64 =T, f64"),
        ("f32", f"cvt{RND}<.ftz|.sat>.T.f64 =T, f64"),
        ("f16 bf16", f"cvt{RND}<|.ftz>.T.f32 =T, f32"),
        ("f16 bf16", "cvt<|.ftz>.f32.T =f32, T"),
        ("f16 bf16 f32", "cvt.f64.T =f64, T"),
        ("f32", "cvt.ftz.f64.T =f64, T"),
        ("f16", "cvt.rn.bf16.T =bf16, T"),
        ("bf16", "cvt.rn.f16.T =f16, T"),
        ("f16 bf16", "cvt.<rn|rz><.relu|.satfinite|.relu.satfinite>.T.f32 =T, f32"),
        ("f16x2 bf16x2", "cvt.<rn|rz><|.relu><|.satfinite>.T.f32 =T, f32, f32"),
        ("tf32", "cvt.<rna|rna.satfinite|rn|rz|rn.relu>.T.f32 =T, f32"),
        ("e4m3x2 e5m2x2", "cvt.rn.satfinite<|.relu>.T.f32 =b16, f32, f32"),
        ("e4m3x2 e5m2x2", "cvt.rn.satfinite<|.relu>.T.f16x2 =b16, f16x2"),
        ("e4m3x2 e5m2x2", "cvt.rn<|.relu>.f16x2.T =f16x2, b16"),
    ],
}
# Each float type's width, its number of fraction bits and its number of elements.
_FLOATS = {
    "f16": (16, 10, 1),
    "f16x2": (16, 10, 2),
    "bf16": (16, 7, 1),
    "bf16x2": (16, 7, 2),
    "tf32": (32, 23, 1),
    "f32": (32, 23, 1),
    "f64": (64, 52, 1),
}
_RANGES = {"pred": (0, 2), "lane": (0, 32), "count": (0, 70), "offset": (-12, 12)}
_OPERAND = re.compile(r"(?<=[ |!])(=?)([a-z]\w+)(?=[,;|]|$)")


def _expand(pattern):
    parts = re.split(r"<(.*?)>", pattern)
    choices = [part.split("|") if index % 2 else [part] for index, part in enumerate(parts)]
    return map("".join, itertools.product(*choices))


FAMILIES = {
    family: [
        case
        for types, pattern in lines
        for name in types.split()
        for case in _expand(pattern.replace("T", name))
    ]
    for family, lines in _FAMILIES.items()
}


def _width(name):
    if name in _FLOATS:
        return _FLOATS[name][0] * _FLOATS[name][2]
    return 32 if name in _RANGES else int(re.search(r"\d+", name)[0])


def _float_edges(width, fraction):
    one, unit = (1 << width - fraction - 2) - 1 << fraction, 1 << fraction
    infinity = (1 << width - 1) - unit
    edges = [0, 1, unit - 1, unit, unit + 1, one - 1, one, one + 1, one - unit, one + unit // 2]
    edges += [one + unit + unit // 4, infinity - unit, infinity - 1, infinity, infinity + unit // 2]
    return edges + [edge | 1 << width - 1 for edge in edges]


def _inputs(name):
    """ROWS rows: every pair of edge values, then random ones. RandomState's stream is frozen."""
    random = np.random.RandomState(sum(name.encode()))
    if name in _RANGES:
        return random.randint(*_RANGES[name], (ROWS, LANES), np.int64).view(np.uint64)
    width, fraction, count = _FLOATS.get(name, (_width(name), 0, 1))
    noise = random.randint(0, 1 << width, (ROWS, LANES), np.uint64)
    shifts = random.randint(0, fraction or width, (ROWS, LANES), np.uint64)
    top = 1 << width - 1
    if fraction:
        edges = _float_edges(width, fraction)
        # Numbers of like size and few digits cancel and tie.
        spread = min(66, 1 << width - fraction - 2) - 2
        exponents = random.randint(-spread, spread, LANES) + random.randint(-1, 2, (ROWS, LANES))
        near = (exponents + (top >> fraction + 1)).astype(np.uint64) << fraction
        modest = (near | noise & (top | (1 << fraction) - 1)) >> shifts << shifts
    else:
        edges = [0, 1, 2, 3, 127, 128, 255, top >> 1, top - 1, top, top + 1]
        edges += [-edge % (1 << width) for edge in (1, 2, 3, 128, 129)]
        modest = noise >> shifts
    rows = np.where(np.arange(LANES) % 4 == 0, noise, modest)
    edges = np.array(edges, np.uint64)
    rows[:, : edges.size**2] = random.choice(edges, (ROWS, edges.size**2))
    rows[:2, : edges.size**2] = np.repeat(edges, edges.size), np.tile(edges, edges.size)
    if name.startswith("nonzero"):
        rows[rows == 0] = 7
    return rows | np.roll(rows, 517, axis=1) << width if count == 2 else rows


class Sweep:
    """A kernel in which each lane runs every case. It reads `inputs` and writes a row a result."""

    def __init__(self, cases):
        self._pools = {}
        self.results = []  # the case and the type of each row of output
        body = "\n".join(map(self._scope, cases))
        self.inputs = np.stack([_inputs(name) for name in self._pools])
        self.ptx = f"""
            .version 8.3
            .target sm_90
            .address_size 64
            .visible .entry sweep(.param .u64 inputs, .param .u64 outputs) {{
                .reg .b32 t, c; .reg .b64 from, to;
                mov.u32 t, %tid.x; mov.u32 c, %ctaid.x; mad.lo.u32 t, c, 1024, t;
                ld.param.u64 from, [inputs]; mad.wide.u32 from, t, 8, from;
                ld.param.u64 to, [outputs]; mad.wide.u32 to, t, 8, to;
                {body}
                ret;
            }}"""

    def _scope(self, case):
        before, after, sources = [], [], itertools.count()

        def operand(match):
            is_result, name = match.groups()
            register, width = f"v{match.start()}", _width(name)
            if is_result:
                address = f"[to+{8 * LANES * len(self.results)}]"
                self.results.append((case, name))
            else:
                row = self._pools.setdefault(name, len(self._pools)) * ROWS + next(sources) % ROWS
                address = f"[from+{8 * LANES * row}]"
            if name == "pred":
                before.append(f".reg .pred {register};")
                write = f"selp.b32 c, 1, 0, {register}; st.global.b32 {address}, c;"
                read = f"ld.global.b32 c, {address}; setp.ne.b32 {register}, c, 0;"
            else:
                before.append(f".reg .b{max(width, 16)} {register};")
                write = f"st.global.b{width} {address}, {register};"
                read = f"ld.global.b{width} {register}, {address};"
            (after if is_result else before).append(write if is_result else read)
            return register

        instructions = _OPERAND.sub(operand, case)
        return f"{{ {' '.join(before)} {instructions}; {' '.join(after)} }}"

    def outputs(self):
        return np.zeros((len(self.results), LANES), np.uint64)


def without_nan_payloads(row, name):
    """The ISA leaves the bits of most NaN results open."""
    if name in _FLOATS:
        width, fraction, count = _FLOATS[name]
        magnitude = (1 << width - 1) - 1
        for shift in range(0, width * count, width):
            is_nan = row >> shift & magnitude > magnitude >> fraction << fraction
            row = np.where(is_nan, row | (1 << width) - 1 << shift, row)
    return row
