from llvmlite import ir

from ir_tests.ops.cases import case
from nvsync import warp
from nvsync.ops.operands import F16, I8, I32

MODES = ("idx", "up", "down", "bfly")
INTEGER_OPS = ("add", "min", "max", "and", "or", "xor")


@case(orders_memory=True)
def sync(b, arg):
    warp.sync(b)
    warp.sync(b, 0xFF)
    warp.sync(b, arg.i32)


@case()
def activemask(b, arg):
    return warp.activemask(b)


@case()
def elect(b, arg):
    return warp.elect(b), warp.elect_lane(b, mask=arg.i32)


@case("sm_80")
def elect_by_ballot(b, arg):
    return warp.elect(b), warp.elect_lane(b, mask=arg.i32)


@case()
def vote(b, arg):
    votes = [warp.vote(b, mode, arg.flag) for mode in ("any", "all", "uni", "ballot")]
    return votes, warp.vote(b, "ballot", arg.i32, mask=arg.j32)


@case()
def match(b, arg):
    matches = [warp.match(b, mode, x) for mode in ("any", "all") for x in (arg.i32, arg.f64)]
    return matches, warp.match(b, "any", arg.i8, mask=arg.j32)


@case("sm_60")
def match_by_ballots(b, arg):
    return warp.match(b, "all", b.trunc(arg.i32, ir.IntType(2)))


@case()
def shfl(b, arg):
    return [warp.shfl(b, mode, arg.i32, 1, width=width) for mode in MODES for width in (32, 8)]


@case()
def shfl_checked(b, arg):
    return [warp.shfl_checked(b, mode, arg.f32, 2) for mode in MODES]


@case()
def shfl_run_time_operands(b, arg):
    return warp.shfl(b, "down", arg.f32, arg.i32, mask=arg.j32, width=arg.k32)


@case()
def shfl_of_every_width(b, arg):
    vectors = b.bitcast(arg.i32, ir.VectorType(I8, 4)), b.bitcast(arg.i64, ir.VectorType(F16, 4))
    values = (arg.flag, arg.i8, arg.f16, arg.f64, arg.generic, *vectors)
    return [warp.shfl(b, "bfly", value, 1) for value in values]


@case()
def shfl_of_a_struct(b, arg):
    pair = ir.LiteralStructType([arg.f64.type, I32])(ir.Undefined)
    pair = b.insert_value(b.insert_value(pair, arg.f64, 0), arg.i32, 1)
    return warp.shfl(b, "idx", pair, 0)


@case()
def redux(b, arg):
    return [
        *(warp.redux(b, op, arg.i32) for op in INTEGER_OPS),
        *(warp.redux(b, op, arg.i16, signed=False, mask=arg.j32) for op in ("min", "max")),
    ]


@case("sm_75")
def redux_by_shuffles(b, arg):
    return warp.redux(b, "add", arg.i32, mask=arg.j32)


@case("sm_100f")
def redux_f32(b, arg):
    return [
        warp.redux(b, "min", arg.f32),
        warp.redux(b, "max", arg.f32, abs=True, mask=arg.i32),
        warp.redux(b, "min", arg.f32, nan=True),
        warp.redux(b, "max", arg.f32, abs=True, nan=True),
    ]


@case()
def reduce(b, arg):
    return [
        warp.reduce(b, "add", arg.f32),
        warp.reduce(b, "max", arg.f32, lanes=4),
        warp.reduce(b, "min", arg.i64, lanes=2, signed=False),
        warp.reduce(b, "add", arg.i32),
    ]


@case()
def reduce_with_a_function(b, arg):
    return [
        warp.reduce(b, ir.IRBuilder.fmul, arg.f32, lanes=2, commutative=True),
        warp.reduce(b, lambda b, x, y: b.add(b.mul(x, I32(10)), y), arg.i32, lanes=2),
    ]
