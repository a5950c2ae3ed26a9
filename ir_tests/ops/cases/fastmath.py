from llvmlite import ir

from ir_tests.ops.cases import case
from nvsync import fastmath
from nvsync.ops.operands import F32

PAIR = ir.VectorType(F32, 2)


def every_rounding(b, x, y):
    options = [{"rnd": rnd, "ftz": rnd == "rp"} for rnd in ("rn", "rz", "rm", "rp")]
    for option in options:
        x = fastmath.fma(b, x, y, y, **option)
    for option in (*options, {"rnd": None}):
        for function in (fastmath.add, fastmath.sub, fastmath.mul):
            x = function(b, x, y, **option)
    return x


@case(pure=True)
def scalar(b, arg):
    return every_rounding(b, arg.f32, arg.g32)


@case("sm_100", pure=True)
def packed(b, arg):
    return every_rounding(b, b.bitcast(arg.i64, PAIR), b.bitcast(arg.f64, PAIR))


@case(pure=True)
def packed_by_scalars(b, arg):
    return fastmath.fma(b, b.bitcast(arg.i64, PAIR), 2.0, b.bitcast(arg.f64, PAIR), rnd="rz")


@case(pure=True)
def min_and_max(b, arg):
    return [
        *(fastmath.min(b, arg.f32, arg.g32, nan=nan) for nan in (False, True)),
        *(fastmath.max(b, arg.f32, arg.g32, nan=nan) for nan in (False, True)),
        fastmath.max(b, arg.f16, 0.0),
        fastmath.min(b, arg.f64, 1.0, nan=True),
    ]


@case(pure=True)
def approximate(b, arg):
    functions = (fastmath.rcp, fastmath.ex2, fastmath.exp)
    return [function(b, arg.f32, ftz=ftz) for function in functions for ftz in (True, False)]


@case("sm_100", pure=True)
def packed_exp(b, arg):
    return fastmath.exp(b, b.bitcast(arg.i64, PAIR))


@case(pure=True)
def bits(b, arg):
    return [
        *(fastmath.popc(b, x) for x in (arg.i8, arg.i32, arg.i64)),
        fastmath.prmt(b, arg.i32, arg.j32, 0x8410),
        fastmath.prmt(b, arg.i32, 0, arg.j32),
        fastmath.log2(b, arg.i32),
    ]
