from functools import partial

from llvmlite import ir

from ir_tests.ops.cases import case
from nvsync import atomic, cluster
from nvsync.ops.operands import I128
from nvsync.ops.packing import vector

SEMANTICS = ("relaxed", "acquire", "release", "acq_rel")
INTEGER_OPS = ("add", "min", "max", "and", "or", "xor")

ordering_case = partial(case, orders_memory=True)


def both(b, op, address, value, **options):
    atomic.red(b, op, address, value, **options)
    return atomic.atom(b, op, address, value, **options)


@ordering_case()
def i32(b, arg):
    return [both(b, op, arg.global_, arg.i32) for op in (*INTEGER_OPS, "inc", "dec")]


@ordering_case()
def i64(b, arg):
    return [both(b, op, arg.global_, arg.i64) for op in INTEGER_OPS]


@ordering_case()
def unsigned(b, arg):
    return [both(b, op, arg.global_, x, signed=False) for op, x in (("min", 7), ("max", arg.i64))]


@ordering_case()
def exch(b, arg):
    return [atomic.atom(b, "exch", arg.global_, x) for x in (arg.f32, arg.i64, arg.generic)]


@ordering_case()
def exch_16_bits(b, arg):
    return atomic.atom(b, "exch", arg.global_, arg.i16)


@ordering_case()
def exch_128_bits(b, arg):
    return atomic.atom(b, "exch", arg.global_, b.zext(arg.i64, I128))


@ordering_case()
def cas(b, arg):
    return atomic.cas(b, arg.global_, 0, arg.i32), atomic.cas(b, arg.shared, arg.f64, 1.0)


@ordering_case()
def cas_16_bits(b, arg):
    return atomic.cas(b, arg.global_, arg.i16, 1)


@ordering_case()
def cas_128_bits(b, arg):
    return atomic.cas(b, arg.global_, b.zext(arg.i64, I128), -1, scope="sys")


def every_ordering(b, address, scopes):
    results = []
    for sem, scope in zip(SEMANTICS, scopes, strict=True):
        results.append(atomic.atom(b, "xor", address, 1, sem=sem, scope=scope))
        results.append(atomic.cas(b, address, 0, 1, sem=sem, scope=scope))
        atomic.red(b, "xor", address, 1, sem="release", scope=scope)
    return results


@ordering_case()
def orderings(b, arg):
    return every_ordering(b, arg.global_, ("cta", "cluster", "gpu", "gpu"))


@ordering_case("sm_60")
def orderings_by_membar(b, arg):
    return every_ordering(b, arg.global_, ("gpu", "cluster", "gpu", "cta"))


@ordering_case()
def system_scope(b, arg):
    return every_ordering(b, arg.global_, ["sys"] * 4)


@ordering_case()
def spaces(b, arg):
    return [both(b, "add", address, arg.i32) for address in (arg.generic, arg.shared)]


@ordering_case()
def distributed_shared(b, arg):
    return both(b, "add", cluster.mapa(b, arg.shared, 1), arg.i32, scope="cluster")


@ordering_case()
def predicated_with_cache_hint(b, arg):
    return [
        both(b, "or", arg.global_, arg.i32, cache_hint=arg.i64, pred=arg.flag),
        atomic.cas(b, arg.global_, 0, 1, pred=arg.flag),
    ]


@ordering_case()
def float_add(b, arg):
    return both(b, "add", arg.global_, arg.f32), both(b, "add", arg.global_, arg.f64)


@ordering_case("sm_50")
def double_add_by_cas(b, arg):
    return atomic.atom(b, "add", arg.global_, arg.f64)


@ordering_case()
def half_add(b, arg):
    return [both(b, "add", arg.shared, x) for x in (arg.f16, vector(b, [arg.f16] * 2))]


@ordering_case()
def bf16_add(b, arg):
    return [both(b, "add", arg.shared, x, bf16=True) for x in (arg.i16, vector(b, [arg.i16] * 2))]


@ordering_case()
def pair_of_halves_at_a_generic_address(b, arg):
    return atomic.atom(b, "add", arg.generic, vector(b, [arg.f16] * 2), sem="acq_rel")


@ordering_case()
def xor_64_bits_at_a_generic_address(b, arg):
    return atomic.atom(b, "xor", arg.generic, arg.i64, scope="cluster")


@ordering_case("sm_75")
def bf16_add_by_cas(b, arg):
    return atomic.atom(b, "add", arg.global_, arg.i16, bf16=True)


@ordering_case()
def vector_add(b, arg):
    return [both(b, "add", arg.global_, vector(b, [arg.f32] * count)) for count in (2, 4)]


@ordering_case()
def vectors_of_halves(b, arg):
    return [
        both(b, op, arg.global_, vector(b, [x] * count), bf16=x is arg.i16)
        for op, x, count in (
            *(("add", arg.f16, 4), ("add", arg.i16, 8)),
            *(("min", arg.f16, 2), ("max", arg.i16, 4)),
        )
    ]


@ordering_case()
def vector_by_elements(b, arg):
    return atomic.atom(b, "add", arg.global_, b.bitcast(arg.i64, ir.VectorType(arg.i32.type, 2)))


@ordering_case()
def float_max(b, arg):
    return atomic.atom(b, "max", arg.global_, arg.f32)


@ordering_case()
def double_min(b, arg):
    atomic.red(b, "min", arg.shared, arg.f64, sem="release", scope="cta", pred=arg.flag)


@ordering_case()
def half_max(b, arg):
    return atomic.atom(b, "max", arg.global_, arg.f16, sem="acquire")
