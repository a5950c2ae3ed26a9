"""Atomics against NumPy: first each thread on a cell of its own, then all threads on one."""

from functools import reduce
from itertools import product

import numpy as np
import pytest
from llvmlite import ir

from ir_tests.ops.threads import (
    BLOCK,
    SPACES,
    assert_same,
    every_pair,
    float_extreme,
    flushed,
    from_bf16,
    in_threads,
    pointing_to,
    random_bits,
    special_floats,
    thread_index,
    to_bf16,
)
from nvsync import atomic, barrier, cluster, memory, sreg
from nvsync.ops.operands import I8, I32, I64, I128

SEMANTICS = ("relaxed", "acquire", "release", "acq_rel")
SCOPES = ("cta", "cluster", "gpu", "sys")
HOPPER = [("sm_90", space) for space in SPACES]
PLACES = [*HOPPER, ("sm_80", "global"), ("sm_75", "shared")]
OPERATIONS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "exch": lambda _, new: new,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "inc": lambda old, bound: np.where(old >= bound, 0, old + 1),
    "dec": lambda old, bound: np.where((old == 0) | (old > bound), bound, old - 1),
}


def update(b, cell, key, op, first, value, **options):
    """What `atom` returns, and what it and `red` leave in a cell that held `first`."""
    cell = pointing_to(b, cell, first.type)
    b.store(first, cell)
    results = {(key, "old"): atomic.atom(b, op, cell, value, **options)}
    results[key, "atom"] = b.load(cell)
    if op != "exch" and options.get("sem", "relaxed") in ("relaxed", "release"):
        b.store(first, cell)
        atomic.red(b, op, cell, value, **options)
        results[key, "red"] = b.load(cell)
    return results


def merged(dicts):
    return {key: value for entries in dicts for key, value in entries.items()}


def float_result(op, old, value):
    with np.errstate(all="ignore"):
        return old + value if op == "add" else float_extreme(op, old, value)


@pytest.mark.parametrize(("arch", "space"), [*HOPPER, ("sm_50", "global")])
@pytest.mark.parametrize("shape", [("u4",), ("u8",), ("u4", 2)], ids=str)
def test_integers(run, arch, space, shape):
    dtype, *count = shape
    first, value = (random_bits(dtype, 128, *count, seed=seed) for seed in (0, 1))
    first[:64] %= 3
    value[:32] %= 3
    ops = [op for op in OPERATIONS if dtype == "u4" or op not in ("inc", "dec")]
    options = [*product(ops, [False]), ("min", True), ("max", True)]

    def body(b, first, value, cell):
        return merged(update(b, cell, (o, s), o, first, value, signed=s) for o, s in options)

    for key, result in in_threads(run, body, first, value, arch=arch, space=space).items():
        (op, signed), part = key
        operands = (x.view(dtype.replace("u", "i")) if signed else x for x in (first, value))
        assert_same(result, first if part == "old" else OPERATIONS[op](*operands), key)


@pytest.mark.parametrize(("arch", "space"), [*PLACES, ("sm_50", "global")])
@pytest.mark.parametrize("kind", ["f2", "bf16", "f4", "f8"])
def test_floats_with_zeros_subnormals_infinities_and_nans(run, arch, space, kind):
    bf16 = kind == "bf16"
    dtype = np.dtype("f4" if bf16 else kind)
    size = 2 if bf16 else dtype.itemsize
    if arch == "sm_50" and size == 2:
        pytest.skip("16-bit atomics need sm_70")
    ordinary = np.random.default_rng(0).normal(size=(2, 256)).astype(dtype)
    first, value = np.concatenate([every_pair(special_floats(dtype)), ordinary], 1)
    if bf16:
        first, value = ((x.view(np.uint32) >> 16).astype(np.uint16) for x in (first, value))
    counts = [count for count in (1, 2, 4, 8) if count * size <= 16]

    def rows(array, count):
        return array if count == 1 else np.stack([np.roll(array, 37 * i) for i in range(count)], 1)

    def body(b, *values):
        *values, cell = values
        return merged(
            update(b, cell, (op, count), op, *values[2 * i : 2 * i + 2], bf16=bf16)
            for op, (i, count) in product(("add", "min", "max"), enumerate(counts))
        )

    inputs = [rows(array, count) for count in counts for array in (first, value)]
    for key, result in in_threads(run, body, *inputs, arch=arch, space=space).items():
        (op, count), part = key
        old, operand = (rows(from_bf16(x) if bf16 else x, count) for x in (first, value))
        if part == "old":
            expected = old
        elif kind == "f4" and op == "add" and "shared" not in space:
            expected = flushed(float_result(op, flushed(old), flushed(operand)))
        else:
            expected = float_result(op, old, operand)
        if bf16:
            result, expected = from_bf16(result), from_bf16(to_bf16(expected))
        assert_same(result, expected, key)


@pytest.mark.parametrize(("arch", "space"), PLACES)
def test_cas_and_exch_of_every_width(run, arch, space):
    shapes = [("u2",), ("f4",), ("u8",), ("u1", 4), *[("u8", 2)] * (arch == "sm_90")]
    firsts, news = ([random_bits(d, 128, *n, seed=seed) for d, *n in shapes] for seed in (0, 1))
    hit = random_bits(np.uint8, 128) & 1

    def body(b, hit, *values):
        *values, cell = values
        results = {}
        for i, (first, new) in enumerate(zip(values, values[len(shapes) :], strict=False)):
            results |= update(b, cell, (i, "exch"), "exch", first, new)
            typed = pointing_to(b, cell, first.type)
            b.store(first, typed)
            compare = b.select(b.icmp_unsigned("!=", hit, I8(0)), first, new)
            results[(i, "cas"), "old"] = atomic.cas(b, typed, compare, new)
            results[(i, "cas"), "atom"] = b.load(typed)
        return results

    for key, result in in_threads(run, body, hit, *firsts, *news, arch=arch, space=space).items():
        (i, op), part = key
        swapped = (part == "atom") & ((op == "exch") | (hit == 1))
        assert_same(result, np.where(swapped, news[i].T, firsts[i].T).T, key)


def test_pointers_and_i128_are_exchanged_whole(run):
    def body(b, first, new, cell):
        wide = update(b, cell, "i128", "exch", b.bitcast(first, I128), b.bitcast(new, I128))
        words = (b.extract_element(x, I32(0)) for x in (first, new))
        pointers = update(b, cell, "ptr", "exch", *(b.inttoptr(x, I8.as_pointer()) for x in words))
        results = {key: b.bitcast(value, first.type) for key, value in wide.items()}
        return results | {key: b.ptrtoint(value, I64) for key, value in pointers.items()}

    first, new = random_bits(np.uint64, 2, 64, 2)
    for (kind, part), result in in_threads(run, body, first, new, space="global").items():
        expected = first if part == "old" else new
        assert_same(result, expected if kind == "i128" else expected[:, 0], (kind, part))


@pytest.mark.parametrize("arch", ["sm_90", "sm_80", "sm_60"])
def test_every_ordering_scope_hint_and_predicate(run, arch):
    def body(b, first, value, active, cell):
        results, policy = {}, memory.createpolicy(b, "evict_last")
        for sem, scope in product(SEMANTICS, SCOPES):
            options = {"sem": sem, "scope": scope, "pred": active}
            for op in ("add", "max"):
                key = (op, sem, scope)
                results |= update(b, cell, key, op, first, value, cache_hint=policy, **options)
            key, typed = ("cas", sem, scope), pointing_to(b, cell, first.type)
            b.store(first, typed)
            results[key, "old"] = atomic.cas(b, typed, first, value, **options)
            results[key, "atom"] = b.load(typed)
        # Where the predicate is false there is no old value to store.
        on = b.icmp_unsigned("!=", active, I8(0))
        return {k: b.select(on, x, first) if k[1] == "old" else x for k, x in results.items()}

    first, value = np.random.default_rng(0).normal(size=(2, 64)).astype(np.float32)
    active = random_bits(np.uint8, 64) & 1
    new = {"add": first + value, "max": np.maximum(first, value), "cas": value}
    got = in_threads(run, body, first, value, active, arch=arch, space="global")
    for key, result in got.items():
        assert_same(
            result, first if key[1] == "old" else np.where(active, new[key[0][0]], first), key
        )


def contests():
    """Each operation on each type, with values from which a lost update shows."""
    rng = np.random.default_rng(0)
    steps, ranks = rng.integers(1, 3, (128, 2)), rng.permutation(128) - 50
    bits = 1 << np.arange(128) % 31
    on_integers = {"add": steps[:, 0], "and": ~bits, "or": bits, "xor": ranks, "exch": ranks}
    found = [(op, x.astype(t)) for op, x in on_integers.items() for t in ("u4", "u8")]
    found += [("exch", ranks.astype("u2")), ("exch", random_bits("u8", 128, 2))]
    found += [(op, np.full(128, 50, "u4")) for op in ("inc", "dec")]
    for op, dtype in product(("min", "max"), ("u4", "u8", "i4", "i8", "f2", "f4", "f8")):
        found.append((op, ranks.astype(dtype)))
    for x in (steps[:, 0], steps):
        found += [("add", x.astype(t)) for t in ("f2", "f4", "f8")] + [("add", to_bf16(x))]
    return found


@pytest.mark.parametrize("space", SPACES)
def test_contending_updates_form_one_chain(run, space):
    """Each thread must find what another left, within a CTA and from both CTAs of a cluster."""
    threads, sync = (128, cluster.sync) if "cluster" in space else (64, barrier.sync)
    cases = [(op, x[:threads], op == "add" and x.dtype == np.uint16) for op, x in contests()]

    def body(b, *rows):
        *rows, cell = rows
        results, first = {}, b.icmp_unsigned("==", thread_index(b), I32(0))
        for n, ((op, x, bf16), row) in enumerate(zip(cases, rows, strict=True)):
            for name in ["atom"] if op == "exch" else ["atom", "red"]:
                memory.st(b, cell, row, pred=first)
                sync(b)
                old = getattr(atomic, name)(b, op, cell, row, signed=x.dtype.kind == "i", bf16=bf16)
                results.setdefault((n, "old"), old)
                sync(b)
                results[n, name] = memory.ld(b, cell, row.type)
                sync(b)
        return results

    got = in_threads(run, body, *(x for _, x, _ in cases), space=space, together=True)
    broken = []
    for n, (op, x, bf16) in enumerate(cases):
        old, last = got[n, "old"].view(x.dtype), got[n, "atom"][:1].view(x.dtype)
        new = to_bf16(from_bf16(old) + from_bf16(x)) if bf16 else OPERATIONS[op](old, x)
        found, left = np.concatenate([old, last]), np.concatenate([new, x[:1]])
        if (np.sort(found, 0) != np.sort(left, 0)).any():
            broken.append(f"atom.{op} {x.dtype}{x.shape[1:]}")
        if op != "exch" and (got[n, "red"] != got[n, "atom"]).any():
            broken.append(f"red.{op} {x.dtype}{x.shape[1:]}")
    assert not broken, ", ".join(broken)


def finish_together(b, counter, threads):
    """An i1 that holds in the last thread to come, which then sees what all others did."""
    ticket = atomic.atom(b, "add", counter, 1, sem="acq_rel")
    return ticket, b.icmp_unsigned("==", ticket, I32(threads - 1))


def common_cell(b, index, typ):
    return pointing_to(b, b.gep(b.function.args[0], [I32(16 * index)]), typ)


@pytest.mark.parametrize("arch", ["sm_90", "sm_75", "sm_50"])
def test_no_update_is_lost_when_all_threads_contend(run, arch):
    threads = 256
    negative = -np.random.default_rng(0).permutation(np.arange(1.0, threads + 1))
    values = [np.where(np.arange(threads) % 5, negative, np.nan).astype(t) for t in ("f4", "f8")]
    options = [(0, "max", np.nan), (0, "min", -np.nan), (1, "max", np.nan), (1, "min", -np.nan)]
    values.append(np.ones(threads))
    options.append((2, "add", 0.0))
    if arch != "sm_50":
        values += [values[0].astype("f2"), np.ones(threads, "f2"), to_bf16(np.ones(threads))]
        options += [(3, "max", np.nan), (4, "add", 0.0), (5, "add", 0)]

    def body(b, *rows):
        cells = [common_cell(b, n + 1, rows[i].type) for n, (i, *_) in enumerate(options)]
        for cell, (i, op, start) in zip(cells, options, strict=True):
            if np.isnan(start):  # replaces the cell's first 0 by a NaN that outranks every number
                bits = np.array(start, values[i].dtype).view(f"u{values[i].itemsize}")
                atomic.cas(b, pointing_to(b, cell, ir.IntType(8 * bits.itemsize)), 0, int(bits))
            atomic.red(b, op, cell, rows[i], bf16=i == 5)
        ticket, _ = finish_together(b, common_cell(b, 0, I32), threads)
        totals = [memory.ld(b, cell, sem="relaxed") for cell in cells]
        return {"ticket": ticket, **dict(enumerate(totals))}

    got = in_threads(run, body, *values, arch=arch)
    assert_same(np.sort(got["ticket"]), np.arange(threads))
    for n, (i, op, _) in enumerate(options):
        total = got[n][got["ticket"].argmax()][None]
        expected = threads if op == "add" else reduce(getattr(np, f"f{op}"), values[i])
        assert_same(from_bf16(total) if i == 5 else total, expected, (i, op))


@pytest.mark.parametrize("arch", ["sm_90", "sm_60"])
def test_the_last_cta_to_acquire_sees_what_all_released(run, arch):
    def body(b, x):
        slots = common_cell(b, 1, I32)
        b.store(x, b.gep(slots, [thread_index(b)]))
        barrier.sync(b)
        ticket, last = finish_together(b, common_cell(b, 0, I32), 8 * BLOCK)
        with b.if_then(b.not_(barrier.red(b, "or", last))):
            b.ret_void()
        column = [b.load(b.gep(slots, [b.add(sreg.tid(b), I32(n * BLOCK))])) for n in range(8)]
        return {"ticket": ticket, "sum": reduce(b.add, column)}

    x = random_bits(np.uint32, 8 * BLOCK)
    got = in_threads(run, body, x, arch=arch)
    assert_same(got["sum"].reshape(8, -1)[got["ticket"].argmax() // BLOCK], x.reshape(8, -1).sum(0))
