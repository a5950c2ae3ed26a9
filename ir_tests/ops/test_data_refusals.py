"""What the warp, atomic, memory, fastmath and convert builders refuse, and how they say so."""

from itertools import product
from types import SimpleNamespace

import pytest
from llvmlite import ir

import nvsync
from ir_tests.assembler import ptxas_errors
from ir_tests.kernels import finish, start_kernel
from nvsync import atomic, convert, fastmath, memory, shared, warp
from nvsync.ops.operands import F16, F32, F64, I8, I16, I32, I64, I128

PARAMETERS = {
    "p": I32.as_pointer(1),
    "generic": I32.as_pointer(),
    "opaque": ir.PointerType(addrspace=1),
    "const": I32.as_pointer(4),
    "i8": I8,
    "i16": I16,
    "i32": I32,
    "i64": I64,
    "f32": F32,
    "f64": F64,
    "three": ir.VectorType(F32, 3),
}
MISUSES = {
    "the mask is empty": lambda b, v: warp.sync(b, 0),
    "the mask must be from": lambda b, v: warp.elect(b, mask=1 << 32),
    "mode cannot be 'xor'.*'bfly'": lambda b, v: warp.shfl(b, "xor", v.i32, 1),
    "the lane must be from 0 to 31": lambda b, v: warp.shfl(b, "down", v.i32, 32),
    "width must be 1, 2, 4, 8, 16 or 32": lambda b, v: warp.shfl(b, "up", v.i32, 1, width=12),
    "value must be an ir.Value": lambda b, v: warp.shfl(b, "idx", 7, 0),
    "must be a bool or an integer": lambda b, v: warp.vote(b, "any", v.f32),
    "a number, a pointer or a vector": lambda b, v: warp.match(b, "any", ir.ArrayType(I8, 2)(None)),
    "xor does not apply to the type float": lambda b, v: warp.redux(b, "xor", v.f32),
    "abs and nan apply to min and max": lambda b, v: warp.redux(b, "max", v.i32, abs=True),
    "lanes must be 1, 2, 4": lambda b, v: warp.reduce(b, "add", v.i32, lanes=3),
    "lanes must be an integer constant": lambda b, v: warp.reduce(b, "add", v.i32, lanes=v.i32),
    "op cannot be 'sum'.*'add'": lambda b, v: warp.reduce(b, "sum", v.i32),
    "result of op must be of type i32": lambda b, v: warp.reduce(b, lambda *_: v.f32, v.i32),
    "no atomic add of i8": lambda b, v: atomic.atom(b, "add", v.p, v.i8),
    "no atomic add of i16.*bf16": lambda b, v: atomic.atom(b, "add", v.p, v.i16),
    "no atomic and of float": lambda b, v: atomic.red(b, "and", v.p, v.f32),
    "no atomic inc of i64": lambda b, v: atomic.atom(b, "inc", v.p, v.i64),
    "no atomic add of <3 x float>": lambda b, v: atomic.atom(b, "add", v.p, v.three),
    "bf16 values travel as i16": lambda b, v: atomic.atom(b, "add", v.p, v.f32, bf16=True),
    "op cannot be 'exch'": lambda b, v: atomic.red(b, "exch", v.p, 1),
    "sem cannot be 'acquire'": lambda b, v: atomic.red(b, "add", v.p, 1, sem="acquire"),
    "scope cannot be 'device'.*'gpu'": lambda b, v: atomic.cas(b, v.p, 0, 1, scope="device"),
    "must be of type i32, not float 1.5": lambda b, v: atomic.atom(b, "add", v.p, 1.5),
    "opaque pointer.*give the value a type": lambda b, v: atomic.atom(b, "add", v.opaque, 1),
    "new must be of type i32": lambda b, v: atomic.cas(b, v.p, v.i32, v.i64),
    "new must be of 16, 32, 64 or 128 bits": lambda b, v: atomic.cas(b, v.p, v.i8, v.i8),
    "not local memory": lambda b, v: atomic.atom(b, "add", b.bitcast(v.local, v.generic.type), 1),
    "cache_hint applies to global": lambda b, v: atomic.red(b, "add", v.tile, 1, cache_hint=v.i64),
    "cache_hint must be of type i64": lambda b, v: atomic.red(b, "add", v.p, 1, cache_hint=v.i32),
    "the address must be a pointer": lambda b, v: memory.ld(b, v.i64),
    "not const memory": lambda b, v: memory.st(b, v.const, 1),
    "opaque pointer.*pass the type": lambda b, v: memory.ld(b, v.opaque),
    "typ must be an ir.Type": lambda b, v: memory.ld(b, v.p, "i32"),
    "no instruction moves the type <3 x float>": lambda b, v: memory.st(b, v.p, v.three),
    "sem cannot be 'release'": lambda b, v: memory.ld(b, v.p, sem="release"),
    "a weak access has no scope": lambda b, v: memory.ld(b, v.p, scope="gpu"),
    "cache cannot go with sem": lambda b, v: memory.ld(b, v.p, sem="acquire", cache="cg"),
    "evict applies to global": lambda b, v: memory.st(b, v.tile, 1, evict="evict_last"),
    "l2_evict needs .* 256 bits": lambda b, v: memory.ld(b, v.p, l2_evict="evict_last"),
    "mmio needs sem='relaxed'": lambda b, v: memory.ld(b, v.p, mmio=True),
    "mmio moves one word": lambda b, v: memory.ld(
        b, v.p, ir.VectorType(F32, 2), sem="relaxed", mmio=True
    ),
    "fraction must be above 0": lambda b, v: memory.createpolicy(b, "evict_last", fraction=0),
    "rnd cannot be None": lambda b, v: fastmath.fma(b, v.f32, 1.0, 1.0, rnd=None),
    "x must be float or a vector": lambda b, v: fastmath.ex2(b, v.f64),
    "y must be of type float": lambda b, v: fastmath.add(b, v.f32, v.three),
    "too large for half": lambda b, v: fastmath.max(b, b.bitcast(v.i16, F16), 1e6),
    "x must be an integer of up to 64": lambda b, v: fastmath.popc(b, v.f32),
    "selector must be from 0 to 65535": lambda b, v: fastmath.prmt(b, v.i32, 0, 0x10000),
    "x must be of type i32": lambda b, v: fastmath.log2(b, v.i64),
    "float or a vector of float": lambda b, v: convert.f32_to_bf16(b, v.f64),
    "i8 or a vector of i8": lambda b, v: convert.s8_to_f32(b, v.i32),
    "count cannot be 3": lambda b, v: convert.e2m1_to_f16(b, v.i32, 3),
    "an integer of 16 to 32 bits": lambda b, v: convert.s4_to_bf16(b, v.i8, 4),
}


def start(arch="sm_90"):
    b, *arguments = start_kernel(*PARAMETERS.values(), arch=arch)
    values = dict(zip(PARAMETERS, arguments, strict=True))
    return b, SimpleNamespace(**values, tile=shared.array(b, I32), local=b.alloca(I32))


@pytest.mark.parametrize("message", MISUSES)
def test_a_misuse_is_named_at_its_line(message):
    b, values = start()
    with pytest.raises(nvsync.BuilderError, match=f"(?s){message}") as caught:
        MISUSES[message](b, values)
    assert caught.value.location.line == MISUSES[message].__code__.co_firstlineno


def test_a_refusal_half_way_leaves_the_module_as_it_was():
    b, v = start()
    before = len(b.block.instructions), set(b.module.globals)
    with pytest.raises(nvsync.BuilderError):
        MISUSES["result of op must be of type i32"](b, v)
    assert (len(b.block.instructions), set(b.module.globals)) == before


@pytest.mark.parametrize(
    ("arch", "needed", "call"),
    [
        ("sm_80", "sm_90", lambda b, v: atomic.cas(b, v.p, I128(0), I128(1))),
        ("sm_89", "sm_90", lambda b, v: atomic.atom(b, "exch", v.p, I128(1))),
        ("sm_60", "sm_70", lambda b, v: atomic.atom(b, "max", v.p, F16(1))),
        ("sm_50", "sm_60", lambda b, v: atomic.red(b, "add", v.p, 1, scope="sys")),
        ("sm_60", "sm_70", lambda b, v: memory.ld(b, v.p, I128, sem="acquire")),
        ("sm_60", "sm_70", lambda b, v: memory.st(b, v.p, 1, sem="relaxed", mmio=True)),
    ],
)
def test_what_has_no_equivalent_names_the_target_that_would_do(arch, needed, call):
    with pytest.raises(nvsync.TargetError, match=f"needs {needed}, target is {arch}"):
        call(*start(arch))


def test_a_group_reduction_does_not_narrow_an_open_target():
    b, v = start(None)
    memory.st(b, v.p, warp.reduce(b, "max", v.f32))
    memory.st(b, v.p, warp.reduce(b, "add", v.i32))
    b.ret_void()
    assert "sm_50" in nvsync.targets(b.module)


def spelled(opcode, space, options):
    """The instruction as the PTX ISA's grammar has it, whether or not the mix is legal."""
    scope = "sys" if options["mmio"] else "gpu"
    ordering = {"weak": None, "volatile": "volatile"}.get(
        options["sem"], f"{options['sem']}.{scope}"
    )
    parts = [
        *(opcode, options["mmio"] and "mmio", ordering, space, options["cache"]),
        *(options.get("nc") and "nc", options["evict"] and "L1::evict_last"),
        *(options["cache_hint"] and "L2::cache_hint", options.get("prefetch") and "L2::64B", "b32"),
    ]
    operands = "r, [a]" if opcode == "ld" else "[a], r"
    return f"{'.'.join(filter(None, parts))} {operands}{', a' if options['cache_hint'] else ''};"


@pytest.mark.parametrize("space", ["global", "shared", None])
@pytest.mark.parametrize("opcode", ["ld", "st"])
def test_a_mix_of_qualifiers_is_refused_exactly_when_ptxas_refuses_it(opcode, space):
    choices = {"mmio": [False, True], "evict": [None, "evict_last"], "cache_hint": [None, 1]}
    if opcode == "ld":
        choices["sem"] = ["weak", "volatile", "relaxed", "acquire"]
        choices["cache"] = [None, "ca", "cg", "cs", "lu", "cv"]
        # On a generic pointer `nc` implies a cast, so the instruction is the global one.
        choices |= {"nc": [False, True][: 2 if space else 1], "prefetch": [None, 64]}
    else:
        choices["sem"] = ["weak", "volatile", "relaxed", "release"]
        choices["cache"] = [None, "wb", "cg", "cs", "wt"]
    mixes = [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]
    texts = [spelled(opcode, space, options) for options in mixes]

    b, p, generic = start_kernel(PARAMETERS["p"], PARAMETERS["generic"])
    address = {"global": p, "shared": shared.array(b, I32), None: generic}[space]
    refused = set()
    for text, options in zip(texts, mixes, strict=True):
        try:
            getattr(memory, opcode)(b, address, I32 if opcode == "ld" else 1, **options)
        except nvsync.BuilderError:
            refused.add(text)
    assert finish(b).cubin

    head = ".version 8.8 .target sm_90 .address_size 64 .entry k() { .reg .b64 a; .reg .b32 r;"
    errors = ptxas_errors("\n".join([head, *texts, "}"]))
    assert refused == {texts[line - 2] for line, _ in errors}
