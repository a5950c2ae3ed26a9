"""Loads and stores move the right bits, with every qualifier and in every state space."""

from itertools import product
from typing import get_args

import numpy as np
import pytest
from llvmlite import ir

from ir_tests.ops.threads import (
    SPACES,
    assert_same,
    in_threads,
    pointing_to,
    random_bits,
    thread_index,
)
from nvsync import memory
from nvsync.ops.operands import I8, I32, I64, I128

SCOPES = ("cta", "cluster", "gpu", "sys")
EVICTIONS = [{"evict": priority} for priority in get_args(memory.Eviction)]
SHAPES = [
    *((dtype,) for dtype in ("u1", "u2", "u4", "u8", "f2", "f4", "f8")),
    *(("u1", 2), ("u1", 16), ("f2", 2), ("f2", 8), ("f4", 2), ("f4", 4), ("f4", 8)),
    *(("u8", 2), ("f8", 4)),
]


def orderings(strongest):
    scoped = [{"sem": sem, "scope": scope} for sem in ("relaxed", strongest) for scope in SCOPES]
    return [{}, {"sem": "volatile"}, *scoped]


def loaded(b, cell, value, **options):
    cell = pointing_to(b, cell, value.type)
    b.store(value, cell)
    return memory.ld(b, cell, **options)


def stored(b, cell, value, **options):
    cell = pointing_to(b, cell, value.type)
    b.store(value.type(None), cell)
    memory.st(b, cell, value, **options)
    return b.load(cell)


def check_options(run, loads, stores, **target):
    """Each access gets a value of its own, so that a stale one shows."""
    accesses = [*product([loaded], loads), *product([stored], stores)]

    def body(b, x, cell):
        return {
            n: access(b, cell, b.add(x, I32(n)), **with_policy(b, options))
            for n, (access, options) in enumerate(accesses)
        }

    x = random_bits(np.uint32, 128)
    for n, result in in_threads(run, body, x, **target).items():
        assert_same(result, x + n, accesses[n])


def with_policy(b, options):
    if "cache_hint" not in options:
        return options
    return options | {"cache_hint": memory.createpolicy(b, **options["cache_hint"])}


@pytest.mark.parametrize(
    ("arch", "space"), [*product(["sm_90"], SPACES), ("sm_60", "global"), ("sm_100", "global")]
)
def test_every_type(run, arch, space):
    values = [random_bits(dtype, 128, *count, seed=n) for n, (dtype, *count) in enumerate(SHAPES)]

    def body(b, *rows):
        *rows, cell = rows
        accesses = product(enumerate(rows), (loaded, stored), ("weak", "relaxed"))
        return {(i, f, sem): f(b, cell, row, sem=sem) for (i, row), f, sem in accesses}

    for key, result in in_threads(run, body, *values, arch=arch, space=space).items():
        assert_same(result, values[key[0]], key)


@pytest.mark.parametrize("space", SPACES)
def test_pointers_and_i128(run, space):
    def body(b, x, cell):
        pointer = b.inttoptr(b.extract_element(x, I32(0)), I8.as_pointer(1))
        results = {}
        for access, ordered in ((loaded, "acquire"), (stored, "release")):
            for sem in ("weak", "volatile", "relaxed", ordered):
                results[access, sem] = b.bitcast(
                    access(b, cell, b.bitcast(x, I128), sem=sem), x.type
                )
            results[access, "pointer"] = b.ptrtoint(access(b, cell, pointer), I64)
        return results

    x = random_bits(np.uint64, 128, 2)
    for key, result in in_threads(run, body, x, space=space).items():
        assert_same(result, x[:, 0] if key[1] == "pointer" else x, key)


@pytest.mark.parametrize(
    ("arch", "space"), [*product(["sm_90"], SPACES), *product(["sm_80", "sm_60"], SPACES[:2])]
)
def test_every_ordering_and_cache_operator(run, arch, space):
    loads = orderings("acquire") + [{"cache": cache} for cache in ("ca", "cg", "cs", "lu", "cv")]
    stores = orderings("release") + [{"cache": cache} for cache in ("wb", "cg", "cs", "wt")]
    check_options(run, loads, stores, arch=arch, space=space)


@pytest.mark.parametrize("space", ["global", "generic to global"])
@pytest.mark.parametrize("arch", ["sm_90", "sm_75", "sm_60"])
def test_every_hint(run, arch, space):
    policies = [{"primary": f"evict_{name}"} for name in ("normal", "first", "last", "unchanged")]
    policies.append({"primary": "evict_last", "fraction": 0.5, "secondary": "evict_first"})
    common = [*EVICTIONS, *({"cache_hint": policy} for policy in policies)]
    common += [{"sem": "relaxed", "mmio": True}] * (arch != "sm_60")
    everything = {"sem": "acquire", "evict": "evict_last", "prefetch": 128, **common[5]}
    loads = [*common, *({"prefetch": size} for size in (64, 128, 256)), everything]
    check_options(run, loads, common, arch=arch, space=space)


@pytest.mark.parametrize("arch", ["sm_90", "sm_100"])
def test_l2_eviction_of_256_bits(run, arch):
    def body(b, x, cell):
        options = product((loaded, stored), get_args(memory.L2Eviction))
        return {(f, priority): f(b, cell, x, l2_evict=priority) for f, priority in options}

    x = random_bits(np.uint32, 64, 8)
    for key, result in in_threads(run, body, x, arch=arch, space="global").items():
        assert_same(result, x, key)


def test_a_policy_with_a_run_time_fraction(run):
    def body(b, x, fraction, cell):
        policy = memory.createpolicy(b, "evict_last", fraction=fraction)
        return {access: access(b, cell, x, cache_hint=policy) for access in (loaded, stored)}

    x, fraction = random_bits(np.uint32, 64), np.full(64, 0.25, np.float32)
    for key, result in in_threads(run, body, x, fraction, space="global").items():
        assert_same(result, x, key)


def test_non_coherent_loads(run):
    options = [{}, *({"cache": c} for c in ("ca", "cg", "cs")), *EVICTIONS, {"prefetch": 256}]

    def body(b, _):
        address = b.gep(b.function.args[2], [thread_index(b)])
        generic = b.inttoptr(b.ptrtoint(address, I64), I32.as_pointer())
        results = {n: memory.ld(b, address, nc=True, **o) for n, o in enumerate(options)}
        return results | {"generic": memory.ld(b, generic, nc=True)}

    x = random_bits(np.uint32, 64)
    for key, result in in_threads(run, body, x).items():
        assert_same(result, x, key)


@pytest.mark.parametrize("arch", ["sm_90", "sm_60"])
@pytest.mark.parametrize("dialect", ["llvm22", "libnvvm"])
def test_where_pred_is_false_the_address_is_not_touched(run, arch, dialect):
    def body(b, x, cell):
        odd, cell = b.trunc(x, ir.IntType(1)), pointing_to(b, cell, I32)
        address = b.select(odd, cell, cell.type(None))
        memory.st(b, address, x, sem="release", pred=odd)
        seen = memory.ld(b, address, sem="acquire", pred=odd)
        return {"loaded": b.select(odd, seen, I32(0)), "stored": b.load(cell)}

    x = random_bits(np.uint32, 64)
    for key, result in in_threads(run, body, x, arch=arch, dialect=dialect, space="global").items():
        assert_same(result, x * (x & 1), key)


@pytest.mark.parametrize("arch", ["sm_90", "sm_60"])
def test_a_load_that_acquires_a_release_sees_its_payload(run, arch):
    threads = 1024

    def body(b, x, cell):
        own = pointing_to(b, cell, I32)
        b.store(x, own)
        memory.st(b, b.gep(own, [I32(1)]), 1, sem="release")
        partner = b.xor(thread_index(b), I32(threads // 2))
        other = pointing_to(b, b.gep(b.function.args[0], [b.mul(partner, I32(32))]), I32)
        ready = memory.ld(b, b.gep(other, [I32(1)]), sem="acquire")
        with b.if_then(b.icmp_unsigned("==", ready, I32(0))):
            b.ret_void()
        return {"ready": ready, "payload": b.load(other)}

    x = random_bits(np.uint32, threads)
    got = in_threads(run, body, x, arch=arch, space="global")
    assert got["ready"].any()
    assert_same(got["payload"], x[np.arange(threads) ^ threads // 2] * got["ready"])
