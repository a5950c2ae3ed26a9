"""Every atomic instruction keeps its ordering, its scope and its value."""

import random
from itertools import product

import numpy as np
import pytest

import nvsync
from ir_tests.passes.memory_model import (
    OPERATIONS,
    ORDERINGS,
    SCOPES,
    SPACES,
    WIDE_OPERATIONS,
    Access,
)
from ir_tests.passes.tools import TID, bare_ptx, build, count, generate, kernel, opcodes, refusal


def faults(accesses, sm, compile=build):
    accesses = [access for access in accesses if access.exists_on(sm)]
    text = "".join(access.kernel(f"k{n}") for n, access in enumerate(accesses))
    binary = compile(text, f"sm_{sm}")
    assert not binary.warnings
    found = opcodes(binary.ptx)
    verdicts = {access: access.fault(found[f"k{n}"], sm) for n, access in enumerate(accesses)}
    return {access: verdict for access, verdict in verdicts.items() if verdict}


@pytest.mark.parametrize(
    ("ordering", "scope", "verdict"),
    [
        ("release", "device", "no release"),
        ("acquire", "block", "no acquire"),
        ("seq_cst", "device", "no fence.sc"),
        ("monotonic", "", "too narrow a scope"),
    ],
)
def test_bare_llvm_loses_the_ordering_and_the_scope(ordering, scope, verdict):
    access = Access("add", "i32", ordering, scope, 1)
    assert access.fault(opcodes(bare_ptx(access.kernel("k")))["k"], 90) == verdict


@pytest.mark.parametrize("sm", [50, 60, 75, 90])
def test_every_operation_and_type_assembles_with_its_ordering(sm):
    choose = random.Random(sm).choice
    scopes = [scope for scope in SCOPES if sm >= 90 or scope != "cluster"]
    accesses = [
        Access(*operation, choose(ORDERINGS[1:]), choose(scopes), choose(SPACES[: 3 + (sm >= 90)]))
        for operation in OPERATIONS
    ]
    assert faults(accesses, sm) == {}


@pytest.mark.parametrize("sm", [60, 75, 90])
@pytest.mark.parametrize("operation", ["add", "nand", "cmpxchg", "load", "store"])
def test_every_ordering_scope_and_address_space(operation, sm):
    accesses = [Access(operation, "i32", *rest) for rest in product(ORDERINGS, SCOPES, SPACES)]
    assert faults(accesses, sm, generate) == {}


def test_128_bits():
    combinations = product(WIDE_OPERATIONS, ORDERINGS, ["", "block"])
    assert (
        faults([Access(*op, ordering, scope, 1) for op, ordering, scope in combinations], 90) == {}
    )


@pytest.mark.parametrize(
    ("operation", "value"),
    [("add", "0"), ("sub", "0"), ("or", "0"), ("or", "-1"), ("and", "0"), ("umin", "0")],
)
@pytest.mark.parametrize("type_", ["i16", "i32"])
def test_a_constant_that_the_optimiser_could_fold(operation, value, type_):
    assert (
        faults([Access(operation, type_, o, "", 1, value) for o in ORDERINGS], 90, generate) == {}
    )


@pytest.mark.parametrize(
    ("ordering", "scope", "expected"),
    [
        ("acq_rel", "device", ["atom.acq_rel.gpu.global.add.u32"]),
        ("release", "block", ["atom.release.cta.global.add.u32"]),
        ("acquire", "cluster", ["atom.acquire.cluster.global.add.u32"]),
        ("seq_cst", "", ["fence.sc.sys", "atom.acquire.sys.global.add.u32"]),
        ("monotonic", "device", ["atom.global.add.u32"]),
    ],
)
def test_the_ordering_is_no_stronger_than_asked(ordering, scope, expected):
    ptx = generate(Access("add", "i32", ordering, scope, 1).kernel("k")).ptx
    assert [o for o in opcodes(ptx)["k"] if o.startswith(("atom", "fence"))] == expected


@pytest.mark.parametrize(
    ("instruction", "parameter", "expected"),
    [
        ('%"a.1" = atomicrmw add i32* %"p", i32 1 acq_rel', "i32* %p", "sys.add.u32"),
        (
            "atomicrmw volatile add i32 addrspace(1)* %p, i32 1 acq_rel, align 4, !x !{}",
            "i32 addrspace(1)* %p",
            "sys.global.add.u32",
        ),
        (
            "atomicrmw xchg i8 addrspace(3)* addrspace(1)* %p, i8 addrspace(3)* null acq_rel",
            "i8 addrspace(3)* addrspace(1)* %p",
            "sys.global.exch.b64",
        ),
        (
            "atomicrmw add ptr addrspace(3) getelementptr inbounds ([4 x i32], ptr addrspace(3) @s,"
            ' i64 0, i64 1), i32 1 syncscope("block") acq_rel',
            "",
            "cta.shared.add.u32",
        ),
        (
            "atomicrmw add ptr addrspacecast (ptr addrspace(3) @s to ptr), i32 1 acq_rel",
            "",
            "sys.add.u32",
        ),
        (
            "atomicrmw add i32* addrspacecast (i32 addrspace(3)* getelementptr ([4 x i32],"
            " [4 x i32] addrspace(3)* @s, i64 0, i64 1) to i32*), i32 1 acq_rel",
            "",
            "sys.add.u32",
        ),
        (
            "atomicrmw add i32 addrspace(3)* bitcast ([4 x i32] addrspace(3)* @s to"
            " i32 addrspace(3)*), i32 1 acq_rel",
            "",
            "sys.shared.add.u32",
        ),
        (
            "atomicrmw ; release\n add ptr %acquire,\n i32 1\n acq_rel",
            "ptr %acquire",
            "sys.add.u32",
        ),
        ("atomicrmw xchg ptr %p, ptr null acq_rel", "ptr %p", "sys.exch.b64"),
        ("atomicrmw fadd ptr %p, float 1.0e+00 acq_rel", "ptr %p", "sys.add.f32"),
        ("atomicrmw fadd ptr %p, half 0xH3C00 acq_rel", "ptr %p", "sys.add.noftz.f16"),
        ("atomicrmw sub ptr %p, i64 -9223372036854775808 acq_rel", "ptr %p", "sys.add.u64"),
    ],
)
def test_spellings(instruction, parameter, expected):
    text = kernel(instruction, parameter) + "@s = addrspace(3) global [4 x i32] undef"
    assert f"atom.acq_rel.{expected}" in opcodes(build(text).ptx)["k"]


@pytest.mark.parametrize("operation", ["add", "nand", "load", "store"])
@pytest.mark.parametrize("space", [0, 5])
def test_an_atomic_on_the_stack_becomes_plain_accesses(operation, space):
    body = f"""%slots = alloca [8 x i32]
        store volatile i32 0, ptr %slots
        %slot = getelementptr i32, ptr %slots, i32 %v
        %p = {"addrspacecast" if space else "bitcast"} ptr %slot to ptr addrspace({space})
        {Access(operation, "i32", "seq_cst", "", space).instruction()}
        %first = load volatile i32, ptr %slots
        store i32 %first, ptr addrspace(1) %out"""
    ptx = build(kernel(body, "ptr addrspace(1) %out, i32 %v, i32 %expected")).ptx
    assert count(ptx, "atom") == 0


@pytest.mark.parametrize(
    "synchronization",
    [
        "fence acq_rel",
        "%x = load atomic i32, ptr %flag acquire, align 4",
        "%x = atomicrmw add ptr %flag, i32 1 acq_rel",
        "%x = atomicrmw nand ptr %flag, i32 1 acq_rel",
        "%x = cmpxchg ptr %flag, i32 0, i32 1 acq_rel acquire",
    ],
)
def test_no_value_is_carried_across_an_ordering_in_a_helper(synchronization):
    text = kernel(
        """store i32 1, ptr addrspace(3) @cell
        call void @helper(ptr %flag)
        %v = load i32, ptr addrspace(3) @cell
        store i32 %v, ptr addrspace(1) %out
        store i32 %n, ptr addrspace(3) @cell""",
        "ptr addrspace(1) %out, ptr %flag, i32 %n",
    )
    text += f"""@cell = internal addrspace(3) global i32 undef
        define internal void @helper(ptr %flag) noinline {{ {synchronization} ret void }}"""
    assert count(build(text).ptx, "ld.shared") == 1


@pytest.mark.parametrize(
    ("instruction", "arch", "words"),
    [
        ('fence syncscope("gpu") seq_cst', "sm_90", ["'gpu'", '"device"']),
        ('atomicrmw add ptr %p, i32 1 syncscope("cta") release', "sm_90", ["'cta'", '"block"']),
        ('store atomic i8 1, ptr %p syncscope("warp") release, align 1', "sm_90", ['"cluster"']),
        ('fence syncscope("cluster") acq_rel', "sm_80", ["needs sm_90, target is sm_80"]),
        ("atomicrmw xchg ptr %p, i128 1 monotonic", "sm_80", ["128-bit", "needs sm_90"]),
        ("atomicrmw add ptr %p, i32 1 acq_rel, align 2", "sm_90", ["aligned to 2", "4 bytes"]),
        ("%v = load atomic i64, ptr %p acquire, align 4", "sm_90", ["aligned to 4", "8 bytes"]),
        ("cmpxchg ptr addrspace(5) null, i32 0, i32 1 release monotonic", "sm_90", [".local"]),
    ],
)
def test_refusals(instruction, arch, words):
    error = refusal(kernel(instruction, "ptr %p"), arch)
    assert (error.location.line, error.location.function) == (2, "k")
    assert [word for word in words if word not in str(error)] == []


def unsigned(values):
    return values.view(f"u{values.itemsize}")


_INTEGER_RESULTS = {
    "xchg": lambda old, new: new,
    "add": np.add,
    "sub": np.subtract,
    "and": np.bitwise_and,
    "nand": lambda old, new: ~(old & new),
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "max": np.maximum,
    "min": np.minimum,
    "umax": lambda old, new: np.where(unsigned(old) > unsigned(new), old, new),
    "umin": lambda old, new: np.where(unsigned(old) < unsigned(new), old, new),
    "uinc_wrap": lambda old, new: np.where(unsigned(old) >= unsigned(new), 0, old + 1),
    "udec_wrap": lambda old, new: np.where(unsigned(old - 1) >= unsigned(new), new, old - 1),
}
_FLOAT_RESULTS = {
    "xchg": _INTEGER_RESULTS["xchg"],
    "fadd": np.add,
    "fsub": np.subtract,
    "fmax": np.maximum,
}
_DTYPES = {
    "half": "f2",
    "float": "f4",
    "double": "f8",
    **{f"i{8 * n}": f"i{n}" for n in (1, 2, 4, 8)},
}
_THREADS = 32


@pytest.mark.parametrize("type_", _DTYPES)
@pytest.mark.parametrize(("ordering", "scope"), [("acq_rel", "device"), ("seq_cst", "")])
def test_values(run, type_, ordering, scope):
    """Neighbours share a word, so an operation on 8 or 16 bits must leave the rest alone."""
    results = _INTEGER_RESULTS if type_.startswith("i") else _FLOAT_RESULTS
    body = [TID]
    for row, operation in enumerate(results):
        access = Access(operation, type_, ordering, scope, 1, f"%v{row}")
        body += [
            f"%i{row} = add i32 %t, {row * _THREADS}",
            f"%p{row} = getelementptr {type_}, ptr addrspace(1) %cells, i32 %i{row}",
            f"%q{row} = getelementptr {type_}, ptr addrspace(1) %values, i32 %i{row}",
            f"%v{row} = load {type_}, ptr addrspace(1) %q{row}",
            access.instruction(f"%p{row}").replace("%old", f"%old{row}"),
            f"store {type_} %old{row}, ptr addrspace(1) %q{row}",
        ]
    binary = build(kernel("\n".join(body), "ptr addrspace(1) %cells, ptr addrspace(1) %values"))
    numbers = np.random.default_rng(1).integers(-100, 100, (2, len(results), _THREADS))
    old, new = numbers.astype(_DTYPES[type_])
    cells, values = old.copy(), new.copy()
    run(binary, cells, values, grid=1, block=_THREADS)
    np.testing.assert_array_equal(values, old)
    expected = [result(old[row], new[row]) for row, result in enumerate(results.values())]
    np.testing.assert_array_equal(cells, expected)


def test_a_malformed_atomic_is_left_for_llvm_to_name():
    error = refusal(
        kernel("atomicrmw add ptr %p, i32 1 unordered", "ptr %p"), kind=nvsync.InputError
    )
    assert "atomicrmw cannot be unordered" in error.message


@pytest.mark.parametrize(
    ("on_atomic", "on_others"),
    [
        ("!tbaa !0", "!tbaa !1"),
        ("!noalias !5", "!alias.scope !5"),
        ("!alias.scope !5", "!noalias !5"),
    ],
)
def test_what_is_said_of_its_address_does_not_weaken_its_ordering(on_atomic, on_others):
    body = f"""store i32 1, ptr addrspace(3) %cell, {on_others}
        atomicrmw add ptr %p, i32 1 acq_rel, align 4, {on_atomic}
        %v = load i32, ptr addrspace(3) %cell, {on_others}
        store i32 %v, ptr %p"""
    nodes = """!0 = !{!2, !2, i64 0} !1 = !{!3, !3, i64 0}
        !2 = !{!"flag", !4, i64 0} !3 = !{!"cell", !4, i64 0} !4 = !{!"root"}
        !5 = !{!6} !6 = distinct !{!6, !7} !7 = distinct !{!7}"""
    binary = build(kernel(body, "ptr %p, ptr addrspace(3) %cell") + nodes)
    assert (count(binary.ptx, "ld.shared"), binary.warnings) == (1, ())
