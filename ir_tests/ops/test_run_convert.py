"""Conversions against tables from NumPy. On a GPU they take every one of the 2^32 input words."""

from functools import partial, reduce

import numpy as np
import pytest
from llvmlite import ir

import nvsync
from ir_tests.ops.threads import (
    assert_same,
    from_bf16,
    in_threads,
    random_bits,
    special_floats,
    to_bf16,
)
from nvsync import convert
from nvsync.ops.operands import F32, I8, I16, I32, bit_width
from nvsync.ops.packing import element_type, elements, vector

ARCHS = ["sm_90", "sm_80", "sm_75", "sm_60"]
S8 = np.arange(256).astype(np.int8)
S4 = np.r_[0:8, -8:0]
E2M1 = np.outer([1, -1], [0.0, 0.5, 1, 1.5, 2, 3, 4, 6]).ravel()
SHUFFLED = (0, 2, 1, 3, 4, 6, 5, 7)


def of_elements(function, element, count, mask=-1, **options):
    """`function` of the lowest `count` elements of a word."""

    def build(b, word):
        low = b.trunc(b.and_(word, I32(mask)), ir.IntType(element.width * count))
        return function(
            b, b.bitcast(low, ir.VectorType(element, count)) if count > 1 else low, **options
        )

    return build


def conversions():
    """By name: the builder call on a word, the result for each code, and the order of the codes."""
    found = {}
    for count in (1, 2, 4):
        order = range(count)
        for name, function, table, options in (
            ("s8_to_f32", convert.s8_to_f32, S8.astype(np.float32), {}),
            ("s8_to_bf16", convert.s8_to_bf16, to_bf16(S8), {}),
            ("s8_to_bf16 s2f6", convert.s8_to_bf16, to_bf16(S8), {"s2f6": True}),
            ("s4_to_s8", convert.s4_to_s8, np.tile(S4, 16).astype(np.int8), {"mask": 0x0F0F0F0F}),
        ):
            found[name, count] = of_elements(function, I8, count, **options), table, order
    for count in (1, 2):
        table = from_bf16(np.arange(1 << 16))
        found["bf16_to_f32", count] = (
            of_elements(convert.bf16_to_f32, I16, count),
            table,
            range(count),
        )
    for count in (1, 2, 4, 8):
        to_half = partial(convert.e2m1_to_f16, count=count)
        found["e2m1_to_f16", count] = to_half, E2M1.astype(np.float16), range(count)
        for shuffled in (False, True):
            order = SHUFFLED[:count] if shuffled and count > 2 else range(count)
            for s2f6 in (False, True):
                call = partial(convert.s4_to_bf16, count=count, shuffled=shuffled, s2f6=s2f6)
                found["s4_to_bf16", count, shuffled, s2f6] = call, to_bf16(S4), order
    return found


CONVERSIONS = conversions()


def bits_of(array):
    return array.view(f"u{array.itemsize}")


def code_width(table):
    return len(table).bit_length() - 1


def bf16_table(floats, satfinite):
    bits = to_bf16(floats)
    return bits - (satfinite & np.isinf(from_bf16(bits)))


@pytest.mark.parametrize("arch", [*ARCHS, "sm_100a"])
def test_every_byte_in_every_place(run, arch):
    def body(b, word):
        return {key: call(b, word) for key, (call, *_) in CONVERSIONS.items()}

    rng = np.random.default_rng(0)
    words = np.stack([rng.permutation(S8) for _ in range(4)], 1).view(np.uint32)[:, 0]
    for key, result in in_threads(run, body, words, arch=arch).items():
        _, table, order = CONVERSIONS[key]
        codes = words[:, None] >> np.array(order) * code_width(table) & len(table) - 1
        assert_same(bits_of(result).reshape(codes.shape), bits_of(table)[codes], key)


@pytest.mark.parametrize("arch", ["sm_90", "sm_75"])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_f32_to_bf16_rounds_ties_to_even_and_saturates(run, arch, count):
    def body(b, x):
        return {clamp: convert.f32_to_bf16(b, x, satfinite=clamp) for clamp in (False, True)}

    highs = np.r_[bits_of(special_floats(np.float32)) >> 16, random_bits(np.uint16, 48)]
    lows = np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xC000, 0xFFFE, 0xFFFF])
    x = (highs[:, None] << 16 | lows).view(np.float32).reshape(-1, *[count] * (count > 1))
    for clamp, result in in_threads(run, body, x, arch=arch).items():
        assert_same(result, bf16_table(x, clamp), clamp)


def count_over_all_words(wrong, table, arch):
    """In how many of the 2^32 words `wrong(b, word, look_up)` holds. A thread takes 2^16."""
    rows = np.zeros(max(len(table), 1 << 16), bits_of(table).dtype)
    rows[: len(table)] = bits_of(table)

    def body(b, high, _):
        before, loop, end = b.block, b.append_basic_block(), b.append_basic_block()
        b.branch(loop)
        b.position_at_end(loop)
        low, errors = b.phi(I32), b.phi(I32)
        word = b.or_(b.shl(high, I32(16)), low)
        bad = wrong(b, word, lambda index: b.load(b.gep(b.function.args[3], [index])))
        next_low, next_errors = b.add(low, I32(1)), b.add(errors, b.zext(bad, I32))
        for phi, value in ((low, next_low), (errors, next_errors)):
            phi.add_incoming(I32(0), before)
            phi.add_incoming(value, loop)
        b.cbranch(b.icmp_unsigned("<", next_low, I32(1 << 16)), loop, end)
        b.position_at_end(end)
        return {"errors": next_errors}

    highs = np.arange(1 << 16, dtype=np.uint32)
    return in_threads(nvsync.launch, body, highs, rows, arch=arch)["errors"].sum()


def differs(b, result, expected):
    typ = ir.IntType(bit_width(element_type(result.type)))
    pairs = zip(elements(b, result), expected, strict=True)
    return reduce(b.or_, [b.icmp_unsigned("!=", b.bitcast(x, typ), y) for x, y in pairs])


@pytest.mark.gpu
@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize(
    "key",
    [key for key, (_, t, order) in CONVERSIONS.items() if len(order) * code_width(t) == 32],
    ids=str,
)
def test_every_packed_word(arch, key):
    call, table, order = CONVERSIONS[key]

    def wrong(b, word, look_up):
        shifted = (b.lshr(word, I32(place * code_width(table))) for place in order)
        expected = [look_up(b.and_(x, I32(len(table) - 1))) for x in shifted]
        return differs(b, call(b, word), expected)

    assert count_over_all_words(wrong, table, arch) == 0


@pytest.mark.gpu
@pytest.mark.parametrize("arch", ["sm_90", "sm_75"])
@pytest.mark.parametrize("satfinite", [False, True])
def test_every_float(arch, satfinite):
    """Below bit 15 it only matters whether any bit is set, so the table has 2^18 entries."""

    def wrong(b, word, look_up):
        floats, expected = [], []
        for bits in (word, b.not_(word)):
            sticky = b.zext(b.icmp_unsigned("!=", b.and_(bits, I32(0x7FFF)), I32(0)), I32)
            expected.append(look_up(b.or_(b.shl(b.lshr(bits, I32(15)), I32(1)), sticky)))
            floats.append(b.bitcast(bits, F32))
        one, two = (
            convert.f32_to_bf16(b, x, satfinite=satfinite) for x in (floats[0], vector(b, floats))
        )
        return b.or_(differs(b, one, expected[:1]), differs(b, two, expected))

    floats = (np.arange(1 << 18, dtype=np.uint32) << 14).view(np.float32)
    assert count_over_all_words(wrong, bf16_table(floats, satfinite), arch) == 0


@pytest.mark.gpu
def test_the_sweep_over_all_words_counts_a_wrong_entry():
    def wrong(b, word, look_up):
        return differs(b, convert.s4_to_bf16(b, word, 1), [look_up(b.and_(word, I32(15)))])

    assert count_over_all_words(wrong, to_bf16(np.where(S4 == 3, 4, S4)), "sm_90") == 1 << 28
