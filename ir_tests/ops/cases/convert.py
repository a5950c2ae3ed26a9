from llvmlite import ir

from ir_tests.ops.cases import case
from nvsync import convert
from nvsync.ops.operands import I8, I16
from nvsync.ops.packing import vector

BYTES = ir.VectorType(I8, 4)
COUNTS = (1, 2, 4, 8)


@case(pure=True)
def f32_to_bf16(b, arg):
    values = arg.f32, vector(b, [arg.f32, arg.g32])
    return [convert.f32_to_bf16(b, x, satfinite=clamp) for x in values for clamp in (False, True)]


@case("sm_75", pure=True)
def f32_to_bf16_by_integers(b, arg):
    return convert.f32_to_bf16(b, arg.f32), convert.f32_to_bf16(b, arg.g32, satfinite=True)


@case(pure=True)
def bf16_to_f32(b, arg):
    return [convert.bf16_to_f32(b, x) for x in (arg.i16, b.bitcast(arg.i32, ir.VectorType(I16, 2)))]


@case(pure=True)
def s8_to_f32(b, arg):
    return convert.s8_to_f32(b, arg.i8), convert.s8_to_f32(b, b.bitcast(arg.i32, BYTES))


@case(pure=True)
def s8_to_bf16(b, arg):
    return convert.s8_to_bf16(b, arg.i8), convert.s8_to_bf16(b, b.bitcast(arg.i32, BYTES))


@case("sm_80", pure=True)
def s8_to_bf16_through_f32(b, arg):
    return convert.s8_to_bf16(b, arg.i8)


@case(pure=True)
def s4_to_bf16(b, arg):
    return [convert.s4_to_bf16(b, arg.i32, count) for count in COUNTS]


@case(pure=True)
def shuffled_s4_to_bf16(b, arg):
    return convert.s4_to_bf16(b, arg.i32, 8, shuffled=True)


@case("sm_100a", pure=True)
def through_s2f6(b, arg):
    return [
        convert.s8_to_bf16(b, b.bitcast(arg.i32, BYTES), s2f6=True),
        convert.s4_to_bf16(b, arg.i16, 4, shuffled=True, s2f6=True),
    ]


@case(pure=True)
def s4_to_s8(b, arg):
    return convert.s4_to_s8(b, b.bitcast(arg.i32, BYTES))


@case("sm_100f", pure=True)
def e2m1_to_f16(b, arg):
    return [convert.e2m1_to_f16(b, arg.i32, count) for count in COUNTS]


@case(pure=True)
def e2m1_to_f16_by_table(b, arg):
    return convert.e2m1_to_f16(b, arg.i16, 4)
