from functools import partial
from typing import get_args

from llvmlite import ir

from ir_tests.ops.cases import case
from nvsync import cluster, memory
from nvsync.ops.operands import F16, F32, F64, I8, I16, I32, I64, I128

SCOPES = ("cta", "cluster", "gpu", "sys")

ordering_case = partial(case, orders_memory=True)


def copy(b, address, typ=None, **options):
    memory.st(b, address, memory.ld(b, address, typ, **options), **options)


def every_ordering(b, address):
    copy(b, address)
    copy(b, address, sem="volatile")
    copy(b, address, sem="relaxed")
    for scope in SCOPES:
        seen = memory.ld(b, address, sem="acquire", scope=scope)
        memory.st(b, address, seen, sem="release", scope=scope)


@ordering_case()
def orderings(b, arg):
    every_ordering(b, arg.global_)


@ordering_case("sm_60")
def orderings_by_membar(b, arg):
    every_ordering(b, arg.global_)


@ordering_case()
def spaces(b, arg):
    for address in (arg.generic, arg.shared):
        copy(b, address, sem="relaxed", scope="cta")


@ordering_case()
def distributed_shared(b, arg):
    copy(b, cluster.mapa(b, arg.shared, 1), sem="relaxed", scope="cluster")


@ordering_case()
def scalars(b, arg):
    for typ in (I8, I16, F16, F32, I64, F64, I8.as_pointer(), I128):
        copy(b, arg.global_, typ)


@ordering_case()
def vectors(b, arg):
    for element, count in ((I8, 4), (F32, 2), (F32, 4), (F16, 8), (F64, 2)):
        copy(b, arg.global_, ir.VectorType(element, count))


@ordering_case()
def ordered_128_bits(b, arg):
    copy(b, arg.global_, I128, sem="relaxed")


@ordering_case("sm_100")
def vectors_of_256_bits(b, arg):
    copy(b, arg.global_, ir.VectorType(F32, 8))
    for priority in get_args(memory.L2Eviction):
        copy(b, arg.global_, ir.VectorType(I64, 4), l2_evict=priority)


@ordering_case()
def vectors_in_two_halves(b, arg):
    copy(b, arg.shared, ir.VectorType(I32, 8))


@ordering_case()
def cache_operators(b, arg):
    for cache in ("wb", "cg", "cs", "wt"):
        memory.st(b, arg.global_, 1, cache=cache)
    return [memory.ld(b, arg.global_, cache=cache) for cache in ("ca", "cg", "cs", "lu", "cv")]


@ordering_case()
def non_coherent(b, arg):
    return [
        memory.ld(b, arg.generic, nc=True),
        memory.ld(b, arg.global_, nc=True, cache="cs"),
        memory.ld(b, arg.global_, nc=True, evict="no_allocate", prefetch=128),
    ]


@ordering_case()
def eviction(b, arg):
    for priority in get_args(memory.Eviction):
        copy(b, arg.global_, evict=priority)
    copy(b, arg.generic, sem="relaxed", evict="evict_last")


@ordering_case()
def prefetch(b, arg):
    return [memory.ld(b, arg.global_, prefetch=size) for size in (64, 128, 256)]


@ordering_case()
def mmio(b, arg):
    copy(b, arg.global_, sem="relaxed", mmio=True)


@ordering_case()
def predicated_with_cache_hint(b, arg):
    copy(b, arg.global_, cache_hint=arg.i64, pred=arg.flag)


@case(pure=True)
def createpolicy(b, arg):
    return [
        *(memory.createpolicy(b, f"evict_{p}") for p in ("normal", "first", "unchanged")),
        memory.createpolicy(b, "evict_last", fraction=0.5, secondary="evict_first"),
        memory.createpolicy(b, "evict_last", fraction=arg.f32),
    ]
