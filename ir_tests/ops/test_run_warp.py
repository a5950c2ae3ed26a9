"""Warp operations against NumPy: native, as asm, and by the sequences for older targets."""

from functools import reduce
from itertools import product

import numpy as np
import pytest
from llvmlite import ir

from ir_tests.ops.threads import (
    assert_same,
    float_extreme,
    in_threads,
    random_bits,
    special_floats,
)
from nvsync import shared, sreg, warp
from nvsync.ops.operands import I8, I32, I64

THREADS = np.arange(256)
LANES = THREADS % 32
MODES = ("idx", "up", "down", "bfly")
UFUNCS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
# Each warp splits in two: the lanes of its pattern, and the rest.
PATTERNS = np.array([0xFFFFFFFF, 1, 1 << 31, 0xFFFF, 0x55555555, 0x00100400, 0x9E3779B9, 0x7F00F0])
PATTERNS = PATTERNS.repeat(32)
MASKS = np.where(PATTERNS >> LANES & 1, PATTERNS, ~PATTERNS).astype(np.uint32)


def on(*targets):
    options = [{"arch": "sm_90", "dialect": "libnvvm"}, *({"arch": arch} for arch in targets)]
    return pytest.mark.parametrize("target", options, ids=lambda o: "-".join(o.values()))


def members(thread, masks=MASKS):
    return [thread - thread % 32 + lane for lane in range(32) if masks[thread] >> lane & 1]


def over_members(function, values, masks=MASKS):
    return np.array([function(values[members(thread, masks)]) for thread in THREADS])


def ballot(holds):
    """`holds(thread)` is an array over all threads."""
    return [sum(1 << m % 32 for m in members(t) if holds(t)[m]) for t in THREADS]


@on("sm_90")
def test_sync_orders_shared_memory_and_activemask_has_the_caller(run, target):
    def body(b, x, mask):
        tile, t = shared.array(b, I32, 64), sreg.tid(b)
        b.store(x, b.gep(tile, [t]))
        warp.sync(b)
        neighbour = b.load(b.gep(tile, [b.xor(t, I32(31))]))
        active = warp.activemask(b)
        warp.sync(b, mask)
        return {"neighbour": neighbour, "active": active}

    x = random_bits(np.uint32, 256)
    got = in_threads(run, body, x, MASKS, **target)
    assert_same(got["neighbour"], x[THREADS ^ 31])
    assert_same(got["active"] >> LANES & 1, 1)


@on("sm_90", "sm_80")
def test_elect_chooses_one_lane_of_the_mask(run, target):
    def body(b, mask):
        return {"is": warp.elect(b, mask=mask), "lane": warp.elect_lane(b, mask=mask)}

    got = in_threads(run, body, MASKS, **target)
    assert_same(over_members(np.sum, got["is"]), 1)
    assert_same(got["lane"], over_members(np.sum, got["is"] * LANES))


@on("sm_90")
def test_vote(run, target):
    def body(b, x, mask):
        return {mode: warp.vote(b, mode, x, mask=mask) for mode in ("any", "all", "uni", "ballot")}

    x = np.where(THREADS < 128, LANES // 16, THREADS % 3).astype(np.int16)
    got = in_threads(run, body, x, MASKS, **target)
    assert_same(got["any"], over_members(np.any, x))
    assert_same(got["all"], over_members(np.all, x))
    assert_same(got["uni"], over_members(lambda group: group.all() or not group.any(), x))
    assert_same(got["ballot"], ballot(lambda _: x))


@on("sm_90", "sm_60")
def test_match(run, target):
    def body(b, mask, *values):
        modes = product(("any", "all"), enumerate(values))
        return {(mode, i): warp.match(b, mode, x, mask=mask) for mode, (i, x) in modes}

    keys = np.where(THREADS < 128, LANES // 16, THREADS % 3)
    wide = np.stack([np.ones(256), keys], 1)
    values = (keys.astype(np.uint8) << 6, np.float32([0.0, -0.0, np.nan])[keys], keys << 62, wide)
    got = in_threads(run, body, MASKS, *values, **target)
    same = ballot(lambda thread: keys == keys[thread])
    for (mode, index), result in got.items():
        assert_same(result, same if mode == "any" else MASKS * (same == MASKS), (mode, index))


def source_of(mode, lane, width):
    """The lane that each lane reads, and whether that is in range."""
    first = LANES - LANES % width
    source = {"idx": first + lane % width, "up": LANES - lane, "down": LANES + lane}
    source = source.get(mode, LANES ^ lane)
    in_range = source >= first if mode == "up" else source < first + width
    return THREADS - LANES + np.where(in_range, source, LANES), in_range


@on("sm_90")
def test_shfl_in_every_mode_and_width(run, target):
    lanes, widths = random_bits(np.uint8, 256) % 32, 1 << THREADS // 32 % 6

    def body(b, x, lane, width):
        results = {}
        for mode, (amount, segment) in product(MODES, [(3, 32), (5, 8), (None, None)]):
            operands = {"lane": amount or lane, "width": segment or width}
            results[mode, amount, segment, "plain"] = warp.shfl(b, mode, x, **operands)
            value, in_range = warp.shfl_checked(b, mode, x, **operands)
            results[mode, amount, segment, "checked"] = value
            results[mode, amount, segment, "in range"] = in_range
        return results

    x = random_bits(np.uint64, 256)
    for key, result in in_threads(run, body, x, lanes, widths, **target).items():
        mode, amount, segment, part = key
        source, in_range = source_of(mode, amount or lanes, segment or widths)
        assert_same(result, in_range if part == "in range" else x[source], key)


@on("sm_90")
def test_shfl_within_a_mask(run, target):
    def body(b, x, lane, mask):
        checked, _ = warp.shfl_checked(b, "idx", x, lane, mask=mask)
        return {"plain": warp.shfl(b, "idx", x, lane, mask=mask), "checked": checked}

    x, sources = random_bits(np.uint32, 256), over_members(np.max, THREADS)
    for key, result in in_threads(run, body, x, sources % 32, MASKS, **target).items():
        assert_same(result, x[sources], key)


@on("sm_90")
def test_shfl_of_every_type(run, target):
    values = [random_bits(dtype, 256) for dtype in ("u1", "u2", "f2", "f4", "f8")]
    values += [random_bits(dtype, 256, n) for dtype, n in (("u1", 2), ("f2", 2), ("f8", 4))]

    def body(b, word, *rows):
        def moved(value):
            return warp.shfl(b, "bfly", value, 9)

        nested = ir.LiteralStructType([I64, ir.ArrayType(I8, 2)])(ir.Undefined)
        nested = moved(b.insert_value(b.insert_value(nested, word, 0), rows[0], [1, 1]))
        return {
            **dict(enumerate(map(moved, rows))),
            "flag": moved(b.icmp_signed("<", word, I64(0))),
            "pointer": b.ptrtoint(moved(b.inttoptr(word, I8.as_pointer(1))), I64),
            "field": b.extract_value(nested, 0),
            "element": b.extract_value(nested, [1, 1]),
        }

    word = random_bits(np.uint64, 256, seed=1)
    expected = dict(enumerate(values))
    expected |= {"flag": word >> 63, "pointer": word, "field": word, "element": values[0]}
    for key, result in in_threads(run, body, word, *values, **target).items():
        assert_same(result, expected[key][THREADS ^ 9], key)


@on("sm_90", "sm_75")
@pytest.mark.parametrize("size", [1, 4, 8])
def test_redux_of_integers_under_any_mask(run, target, size):
    def body(b, x, mask):
        options = [*product(UFUNCS, [True]), ("min", False), ("max", False)]
        return {(op, s): warp.redux(b, op, x, mask=mask, signed=s) for op, s in options}

    x = random_bits(f"u{size}", 256)
    for (op, signed), result in in_threads(run, body, x, MASKS, **target).items():
        values = x.view(f"i{size}") if signed else x
        assert_same(result, over_members(UFUNCS[op].reduce, values), (op, signed))


@on("sm_90", "sm_75")
def test_exited_lanes_take_no_part(run, target):
    stays = PATTERNS >> LANES & 1 == 1

    def body(b, x, stay):
        with b.if_then(b.icmp_unsigned("==", stay, I8(0))):
            b.ret_void()
        return {"sum": warp.redux(b, "add", x), "elected": warp.elect(b)}

    x = random_bits(np.uint32, 256)
    got = in_threads(run, body, x, stays, **target)
    assert_same(got["sum"], over_members(np.sum, x, PATTERNS) * stays)
    assert_same(got["elected"].reshape(-1, 32).sum(1), 1)


@on("sm_90", "sm_75", "sm_100f")
def test_redux_of_floats(run, target):
    def body(b, x, mask):
        options = product(("min", "max"), (False, True), (False, True))
        return {(o, a, n): warp.redux(b, o, x, mask=mask, abs=a, nan=n) for o, a, n in options}

    choices = random_bits(np.uint8, 256) % 16
    choices[:32] &= 8  # only zeros
    choices[96:160] &= 13  # no NaN
    x = special_floats(np.float32)[choices]
    for key, result in in_threads(run, body, x, MASKS, **target).items():
        op, absolute, nan = key

        def extreme(group, op=op, nan=nan):
            best = reduce(lambda p, q: float_extreme(op, p, q), group)
            return np.nan if nan and np.isnan(group).any() else best

        assert_same(result, over_members(extreme, abs(x) if absolute else x), key)


@on("sm_90", "sm_75")
def test_reduce_over_groups_of_lanes(run, target):
    ufuncs = {**UFUNCS, "mul": np.multiply}
    integers = random_bits(np.uint32, 256) | 1
    halves = np.float16([-2, -1, 0.5, 1])[random_bits(np.uint8, 256) % 4]
    values = [integers.view(np.int32), integers, halves, halves.astype("f4"), halves.astype("f8")]
    options = [(0, op, 32) for op in ufuncs] + [(0, "add", n) for n in (1, 2, 4, 8, 16)]
    options += [
        (1, "min", 32),
        (1, "max", 8),
        *product((2, 3, 4), ("add", "mul", "min", "max"), [8]),
    ]

    def body(b, *rows):
        return {
            (i, op, n): warp.reduce(b, op, rows[i], lanes=n, signed=i == 0) for i, op, n in options
        }

    for (i, op, n), result in in_threads(run, body, *values, **target).items():
        assert_same(result, ufuncs[op].reduce(values[i].reshape(-1, n), 1).repeat(n), (i, op, n))


@on("sm_90")
def test_reduce_with_a_function_keeps_the_order_of_the_lanes(run, target):
    def append_digits(b, x, y):
        """A value is a number and the power of ten that it fills."""
        number, scale = (b.extract_element(x, I32(i)) for i in (0, 1))
        next_number, next_scale = (b.extract_element(y, I32(i)) for i in (0, 1))
        x = b.insert_element(x, b.add(b.mul(number, next_scale), next_number), I32(0))
        return b.insert_element(x, b.mul(scale, next_scale), I32(1))

    def body(b, x):
        total = warp.reduce(b, ir.IRBuilder.add, x, commutative=True)
        return {"joined": warp.reduce(b, append_digits, x, lanes=16), "total": total}

    digits = (random_bits(np.uint8, 256) % 10).astype(np.int64)
    got = in_threads(run, body, np.stack([digits, np.full(256, 10)], 1), **target)
    numbers = [int("".join(map(str, row))) for row in digits.reshape(-1, 16)]
    assert_same(got["joined"][:, 0], np.repeat(numbers, 16))
    assert_same(got["total"][:, 0], digits.reshape(-1, 32).sum(1).repeat(32))
