"""What placement makes of asm, intrinsics, pointers, odd control flow and other ordering."""

import numpy as np
import pytest

import nvsync
from ir_tests.placement.counting import compiled
from ir_tests.placement.snippets import READ, SYNC, WRITE, asm, kernel, scopes, verdict, when

S = "ptr addrspace(3)"
KEEP = "store i32 %v, ptr %mine"
GENERIC = f"%g = addrspacecast {S} %other to ptr"
FIRST_WARP, SECOND_WARP = "icmp ult i32 %t, 32", "icmp uge i32 %t, 32"
DYNAMIC = "\n".join(f"@{name} = external addrspace(3) global [0 x i32]" for name in ("d", "e"))
PAIR = f"%w = shl i32 %t, 1\n%pair = getelementptr i32, {S} @a, i32 %w"

RACY = {
    "asm load": [WRITE, asm("ld.shared.b32 $0, [$1];", "%other", result="%v"), KEEP],
    "asm offset": [WRITE, asm("ld.shared.b32 $0, [ $1 + 128 ];", "%own", result="%v"), KEEP],
    "asm register": [
        WRITE,
        asm("{ .reg .b64 p; xor.b64 p, $1, 128; ld.shared.b32 $0, [p]; }", "%own", result="%v"),
        KEEP,
    ],
    "asm by name": [WRITE, asm("ld.shared.b32 $0, [a+4];", result="%v"), KEEP],
    "generic asm": [
        *(WRITE, GENERIC, asm("ld.b32 $0, [$1];", "ptr %g", result="%v"), KEEP),
    ],
    "a wide asm store": [
        PAIR,
        asm("st.shared.v2.b32 [$0], {1, 2};", "%pair"),
        f"%v = load i32, {S} getelementptr (i32, {S} @a, i32 127)",
        KEEP,
    ],
    "a used atomic": [
        f"%x = atomicrmw add {S} @a, i32 1 monotonic",
        f"%v = atomicrmw add {S} @a, i32 1 monotonic",
        KEEP,
    ],
    "memcpy": [
        WRITE,
        f"call void @llvm.memcpy.p0.p3.i32(ptr %mine, {S} %other, i32 4, i1 false)",
    ],
    "a pointer through memory": [
        f"%slot = getelementptr ptr, {S} @b, i32 %t",
        GENERIC,
        f"store volatile ptr %g, {S} %slot",
        WRITE,
        f"%h = load volatile ptr, {S} %slot",
        "%v = load i32, ptr %h",
        KEEP,
    ],
    "a table of pointers on the stack": [
        f"%table = alloca [2 x {S}]",
        f"store {S} %own, ptr %table",
        f"%second = getelementptr {S}, ptr %table, i32 1",
        f"store {S} %other, ptr %second",
        WRITE,
        "%i = and i32 %n, 1",
        f"%chosen = getelementptr {S}, ptr %table, i32 %i",
        f"%h = load {S}, ptr %chosen",
        f"%v = load i32, {S} %h",
        KEEP,
    ],
    "an index that wraps": [
        "%far = mul i32 %t, 134217728",
        "%low = lshr i32 %far, 27",
        f"%at = getelementptr i32, {S} @a, i32 %low",
        WRITE,
        f"%v = load i32, {S} %at",
        KEEP,
    ],
    "a narrow index": [
        "%sum = add i32 %t, 288",
        "%byte = trunc i32 %sum to i8",
        f"%at = getelementptr i32, {S} @a, i8 %byte",
        WRITE,
        f"%v = load i32, {S} %at",
        KEEP,
    ],
    "a cycle with two entries": [
        WRITE,
        "%c = icmp eq i32 %n, 0\nbr i1 %c, label %x, label %y",
        "x:\n%i = phi i32 [0, %entry], [%j, %y]\n%i1 = add i32 %i, 1\nbr label %y",
        "y:\n%j = phi i32 [0, %entry], [%i1, %x]\n%more = icmp slt i32 %j, %n",
        "br i1 %more, label %x, label %z\nz:",
        READ,
    ],
    "a switch": [
        "switch i32 %n, label %z [i32 1, label %x i32 3, label %x]\nx:",
        *(WRITE, READ, "br label %z\nz:"),
    ],
    "after a trap": [
        "%bad = icmp eq i32 %t, %n\n%worse = icmp slt i32 %n, 0\n%c = and i1 %bad, %worse",
        "br i1 %c, label %x, label %y\nx:\ncall void @llvm.trap()\nunreachable\ny:",
        *(WRITE, READ),
    ],
    "after a trap that returns": [
        "%bad = icmp eq i32 %t, %n\n%worse = icmp slt i32 %n, 0\n%c = and i1 %bad, %worse",
        "br i1 %c, label %x, label %y\nx:\ncall void @llvm.trap()\nret void\ny:",
        *(WRITE, READ),
    ],
    "a generic pointer from a shuffled number": [
        WRITE,
        "%number = call i32 @llvm.nvvm.shfl.sync.bfly.i32"
        f"(i32 -1, i32 ptrtoint ({S} @a to i32), i32 1, i32 31)",
        f"%start = inttoptr i32 %number to {S}\n%g = addrspacecast {S} %start to ptr",
        f"%at = getelementptr i32, ptr %g, i32 %u\n%v = load i32, ptr %at\n{KEEP}",
    ],
    "a register that an inner scope declares again": [
        WRITE,
        asm(
            "{ .reg .b64 p; mov.b64 p, $1; { .reg .b64 p; mov.b64 p, $2; }"
            " ld.shared.b32 $0, [p]; }",
            *("%other", "%own"),
            result="%v",
        ),
        KEEP,
    ],
    "an mbarrier in memory that held data": [
        WRITE,
        when("i", "icmp eq i32 %t, 32", asm("mbarrier.init.shared.b64 [$0], 64;", "%other")),
    ],
    "data in memory that held an mbarrier": [
        when(
            "i",
            "icmp eq i32 %t, 32",
            asm("mbarrier.init.shared.b64 [$0], 64; mbarrier.inval.shared.b64 [$0];", "%other"),
        ),
        WRITE,
    ],
    "a product in asm": [
        WRITE,
        asm(
            "{ .reg .b64 p; mad.wide.s32 p, $2, -4, $1; ld.shared.b32 $0, [p+252]; }",
            *("@a", "i32 %t"),
            result="%v",
            constraints="=r,l,r",
        ),
        KEEP,
    ],
    "under a vote of the CTA": [
        "%p = icmp eq i32 %t, 5",
        "%any = call i1 @llvm.nvvm.barrier.cta.red.or.aligned.all(i32 0, i1 %p)",
        when("x", "and i1 %any, true", WRITE, READ),
    ],
}


@pytest.mark.parametrize("name", RACY)
def test_a_race_is_seen_and_mended(name):
    text = kernel(*RACY[name])
    placed = nvsync.place_barriers(text)
    assert not placed.warnings
    assert "cta" in [each.scope for each in placed.added]
    assert verdict(placed.text) == "verified"
    if name != "a used atomic":  # whose results only depend on the order
        assert verdict(text) == "failed"


FREE = {
    "asm on its own element": [WRITE, asm("ld.shared.b32 $0, [$1];", "%own", result="%v"), KEEP],
    "asm on global memory": [WRITE, asm("st.global.b32 [$0], 1;", "ptr %mine"), WRITE],
    "arithmetic asm": [WRITE, asm("mad.lo.s32 $0, 2, 3, 4;", result="%v"), KEEP, WRITE],
    "a guard in asm": [
        "%p = icmp eq i32 %t, 0",
        asm("@$1 st.shared.b32 [$0], 1;", "@a", "i1 %p", constraints="l,b"),
        WRITE,
    ],
    "a reduction in asm and in IR": [
        asm("red.shared.add.u32 [$0], 1;", "%own"),
        f"%x = atomicrmw sub {S} %other, i32 1 monotonic",
    ],
    "its own element by a product in asm": [
        asm(
            "{ .reg .b32 i; .reg .b64 p; mul.lo.s32 i, $1, 2; shr.u32 i, i, 1;"
            " mad.wide.u32 p, i, 4, $0; st.shared.b32 [p], 1; }",
            *("@a", "i32 %t"),
            constraints="l,r",
        ),
        WRITE,
    ],
    "its own element by checked arithmetic": [
        "%checked = call {i32, i1} @llvm.smul.with.overflow.i32(i32 %t, i32 4)",
        f"%i = extractvalue {{i32, i1}} %checked, 0\n%at = getelementptr i8, {S} @a, i32 %i",
        *(WRITE, f"%v = load i32, {S} %at"),
    ],
    "atomics with a scope": [
        f"%x = call i32 @llvm.nvvm.atomic.add.gen.i.cta.i32.p3({S} %own, i32 1)",
        f"%y = atomicrmw add {S} %other, i32 1 monotonic",
    ],
    "a masked pointer": [WRITE, f"%p = call {S} @llvm.ptrmask.p3.i64({S} %other, i64 -16)"],
    "a barrier in asm": [WRITE, asm("bar.sync 0;"), READ],
    "a barrier that counts all": [WRITE, asm("barrier.sync 3, 64;"), READ],
    "a barrier reduction": [WRITE, "%x = call i32 @llvm.nvvm.barrier0.popc(i32 1)", READ],
    "a warp barrier": [
        *(WRITE, "call void @llvm.nvvm.bar.warp.sync(i32 -1)", "%w = xor i32 %t, 1"),
        f"%at = getelementptr i32, {S} @a, i32 %w\n%v = load i32, {S} %at",
    ],
    "a cluster barrier": [WRITE, asm("barrier.cluster.arrive; barrier.cluster.wait;"), READ],
    "a pointer from global memory": [WRITE, "%h = load ptr, ptr %out\nstore i32 1, ptr %h", WRITE],
}


@pytest.mark.parametrize("name", FREE)
def test_no_barrier_is_needed(name):
    placed = nvsync.place_barriers(
        kernel(*FREE[name], extra="declare i32 @llvm.nvvm.barrier0.popc(i32)")
    )
    assert (placed.added, placed.warnings, placed.left_alone) == ((), (), ())


@pytest.mark.parametrize("unread", [asm("frobnicate.b32;"), asm("call f;"), "call void @f()"])
def test_what_cannot_be_read_conflicts_with_everything(unread):
    text = kernel(WRITE, unread, f"%v = load i32, {S} @b", extra="declare void @f()")
    assert scopes(text) == ["cta", "cta"]


UNNAMED = {
    "a parameter": f"%g = addrspacecast {S} %given to ptr",
    "a number": f"%s = inttoptr i32 %n to {S}\n%g = addrspacecast {S} %s to ptr",
    "a constant": f"%g = bitcast ptr addrspacecast ({S} inttoptr (i32 1024 to {S}) to ptr) to ptr",
    "a stored constant": f"store i64 ptrtoint (ptr addrspacecast ({S} @a to ptr) to i64), ptr %out"
    "\n%i = load i64, ptr %out\n%g = inttoptr i64 %i to ptr",
    "one that asm stored": f"%s = addrspacecast {S} @a to ptr\n"
    + asm("st.b64 [$0], $1;", "ptr %out", "ptr %s")
    + "\n%g = load ptr, ptr %out",
    "one that asm copied and stored": f"%s = addrspacecast {S} @a to ptr\n"
    + asm("{ .reg .b64 r; mov.b64 r, $1; st.b64 [$0], r; }", "ptr %out", "ptr %s")
    + "\n%g = load ptr, ptr %out",
    "one that asm made a number": f"%s = addrspacecast {S} @a to ptr\n"
    '%i = call i64 asm "mov.b64 $0, $1;", "=l,l"(ptr %s)\n'
    "store i64 %i, ptr %out\n%g = load ptr, ptr %out",
    "a table": "%g = load ptr, ptr @table",
}


@pytest.mark.parametrize("name", UNNAMED)
def test_a_generic_pointer_to_shared_memory_need_not_come_from_a_variable(name):
    table = f"@table = private constant ptr addrspacecast ({S} @a to ptr)" * (name == "a table")
    body = WRITE, UNNAMED[name], "%at = getelementptr i32, ptr %g, i32 %u\n%v = load i32, ptr %at"
    text = kernel(*body, extra=table, parameters=f"ptr %out, i32 %n, {S} %given")
    assert scopes(text) == ["cta"]


@pytest.mark.parametrize(("index", "expected"), [("%t", []), ("%u", ["cta"])])
def test_a_shared_parameter_has_elements(index, expected):
    text = kernel(
        f"%x = getelementptr i32, {S} %given, i32 %t\nstore i32 1, {S} %x",
        f"%y = getelementptr i32, {S} %given, i32 {index}\n%v = load i32, {S} %y",
        parameters=f"ptr %out, {S} %given",
    )
    assert scopes(text) == expected


def test_dynamic_arrays_are_one_memory():
    write = f"%at = getelementptr i32, {S} @d, i32 %t\nstore i32 1, {S} %at"
    assert scopes(kernel(write, f"%v = load i32, {S} @e", extra=DYNAMIC)) == ["cta"]
    assert scopes(kernel(write, f"%v = load i32, {S} @a", extra=DYNAMIC)) == []


def test_a_pointer_that_may_be_remote_may_still_be_local():
    far = "ptr addrspace(7)"
    text = kernel(
        WRITE,
        f"%remote = call {far} @llvm.nvvm.mapa.shared.cluster({S} %other, i32 1)",
        f"%local = addrspacecast {S} %other to {far}\n%c = icmp eq i32 %n, 0",
        f"%p = select i1 %c, {far} %remote, {far} %local\n%v = load i32, {far} %p",
    )
    assert scopes(text) == ["cta"]


@pytest.mark.parametrize(
    "alloc",
    [
        asm("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [$0], 32;", "@a"),
        f"call void @llvm.nvvm.tcgen05.alloc.shared.cg1({S} @a, i32 32)",
    ],
)
def test_an_allocation_of_tensor_memory_writes_its_address(alloc):
    assert scopes(kernel(when("x", FIRST_WARP, alloc), f"%v = load i32, {S} @a")) == ["cta"]


def test_a_matrix_load_reads_for_the_whole_warp():
    row = f"%row = getelementptr [4 x i32], {S} @a, i32 %t\nstore i32 1, {S} %row"
    load = asm("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {$0}, [$1];", "%row", result="%v")
    assert scopes(kernel(row, load)) == ["warp"]


@pytest.mark.parametrize(
    "leave",
    [
        "br i1 %c, label %x, label %y\nx:\nret void\ny:",
        "br i1 %c, label %x, label %y\nx:\ncall void @llvm.nvvm.exit()\nunreachable\ny:",
        asm("@$0 exit;", "i1 %c", constraints="b"),
    ],
)
def test_no_barrier_follows_an_early_return(leave):
    placed = nvsync.place_barriers(kernel("%c = icmp sge i32 %t, %n", leave, WRITE, READ))
    assert not placed.added
    assert len(placed.warnings) == 1


@pytest.mark.parametrize(
    "value",
    [
        "load volatile i32, ptr %out",
        "atomicrmw add ptr %out, i32 1 monotonic",
        "load i32, ptr %mine",
        "call i32 @llvm.nvvm.read.ptx.sreg.clock()",
        "call i32 @llvm.nvvm.vote.ballot.sync(i32 -1, i1 true)",
        'call i32 asm "mov.u32 $0, %warpid;", "=r"()',
    ],
)
def test_no_barrier_stands_under_what_threads_may_disagree_on(value):
    placed = nvsync.place_barriers(
        kernel(f"%z = {value}", when("x", "icmp eq i32 %z, 0", WRITE, READ))
    )
    assert "cta" not in [each.scope for each in placed.added]
    assert placed.warnings


@pytest.mark.parametrize(
    ("arm", "is_uniform"),
    [
        (asm("ld.shared.b32 $0, [$1];", "%own", result="%x"), True),
        (asm("st.global.b32 [$0], 1;", "ptr %out"), False),
        ("store i32 1, ptr %out", False),
        ("%x = load atomic i32, ptr %mine acquire, align 4", False),
    ],
)
def test_a_value_that_some_threads_load_again_is_uniform_unless_it_may_change(arm, is_uniform):
    text = kernel(
        "%first = load i32, ptr %out",
        when("r", "icmp slt i32 %t, %n", arm, "%again = load i32, ptr %out"),
        "%z = phi i32 [%again, %r], [%first, %entry]",
        when("y", "icmp eq i32 %z, 0", WRITE, READ),
    )
    placed = nvsync.place_barriers(text)
    assert (len(placed.added), len(placed.warnings)) == ((1, 0) if is_uniform else (0, 1))


HELPER = f"""define internal i32 @swap({S} noalias %own, {S} %other) #0 {{
  store i32 1, {S} %own
  %v = load i32, {S} %other
  ret i32 %v
}}
attributes #0 = {{ noinline nosync memory(argmem: readwrite) }}"""
CALL = f"%v = call i32 @swap({S} %own, {S} %other) #0"


def test_a_function_that_gains_a_barrier_says_so_to_the_optimiser(recwarn):
    text = kernel(CALL, KEEP, extra=HELPER)
    placed = nvsync.place_barriers(text)
    assert f"@swap({S}  %own, {S} %other) convergent #1 {{" in placed.text
    assert "attributes #1 = { noinline }" in placed.text
    assert verdict(placed.text) == "verified"
    nvsync.compile(placed.text, "sm_90")
    assert not recwarn.list
    assert nvsync.compile(text, "sm_90", place_barriers=True).ptx.count("bar.sync") == 1


def swap(linkage):
    return f"""define {linkage} i32 @swap({S} %own, {S} %other) {{
        store i32 1, {S} %own  %v = load i32, {S} %other  ret i32 %v }}"""


DEAD_CALLER = f"""define linkonce_odr void @dead() {{
    call i32 @swap({S} null, {S} null)  ret void }}"""
COPIES = {  # the modules before the kernel's, its own copy, and those after
    "an earlier copy": ([swap("linkonce_odr")], "linkonce_odr", []),
    "a copy that is never linked": (
        ["@x = global i32 0", swap("linkonce_odr")],
        "linkonce_odr",
        [],
    ),
    "one that only dead code calls": (
        ["@x = global i32 0", swap("linkonce_odr") + DEAD_CALLER],
        "linkonce_odr",
        [],
    ),
    "a stronger copy": ([], "weak", [swap("")]),
    "the real definition": ([], "available_externally", [swap("")]),
}


@pytest.mark.parametrize("name", COPIES)
def test_the_copy_that_the_linker_keeps_gets_the_barrier(name):
    before, linkage, after = COPIES[name]
    main = kernel(CALL.removesuffix(" #0"), KEEP, extra=swap(linkage))
    binary = compiled([*before, main, *after], place_barriers=True)
    assert nvsync.check(binary, args=[np.zeros(64, np.int32), 3]).verdict == "verified"


@pytest.mark.parametrize("is_apart", [False, True])
def test_a_call_through_an_alias_is_followed(is_apart):
    call = CALL.removesuffix(" #0").replace("@swap", "@twin")
    library = f"{swap('')}\n@twin = alias i32 ({S}, {S}), ptr @swap"
    main = kernel(call, KEEP, extra=f"declare i32 @twin({S}, {S})" if is_apart else library)
    binary = compiled([main, library] if is_apart else main, place_barriers=True)
    assert verdict(binary.ir) == "verified"


def test_a_function_that_some_threads_call_alone_gets_no_barrier():
    alone = when("x", "icmp slt i32 %t, %n", CALL.replace("%v", "%w").replace("%other", "%own"))
    placed = nvsync.place_barriers(kernel(alone, CALL, extra=HELPER))
    assert all(each.location.function == "k" for each in placed.added)
    assert len(placed.warnings) == 1


def test_a_recursive_function_may_load_the_address_of_shared_memory():
    down = """@cell = global ptr null
    define i32 @down(i32 %i, i32 %depth) {
        %ends = icmp eq i32 %depth, 0  br i1 %ends, label %end, label %on
        on: %less = sub i32 %depth, 1  %w = call i32 @down(i32 %i, i32 %less)  ret i32 %w
        end: %g = load ptr, ptr @cell  %at = getelementptr i32, ptr %g, i32 %i
        %v = load i32, ptr %at  ret i32 %v }"""
    publish = f"store ptr addrspacecast ({S} @a to ptr), ptr @cell"
    text = kernel(publish, WRITE, "%v = call i32 @down(i32 %u, i32 2)", KEEP, extra=down)
    assert scopes(text) == ["cta"]


def test_a_recursive_function_is_not_followed():
    function = f"""define internal void @f({S} %p, i32 %n) {{
      store i32 %n, {S} %p
      {when("x", "icmp sgt i32 %n, 0", "%m = sub i32 %n, 1", f"call void @f({S} %p, i32 %m)")}
      ret void
    }}"""
    placed = nvsync.place_barriers(kernel(f"call void @f({S} %own, i32 %t)", READ, extra=function))
    assert [each.location.function for each in placed.added] == ["k"]
    assert placed.warnings


INIT = when("i", "icmp eq i32 %t, 0", asm("mbarrier.init.shared.b64 [$0], 64;", "@b"))
ARRIVE = asm("mbarrier.arrive.shared.b64 _, [$0];", "@b")
WAIT = asm("{ .reg .pred p; w: mbarrier.try_wait.parity.shared.b64 p, [$0], 0; @!p bra w; }", "@b")
PRODUCE = when("p", FIRST_WARP, WRITE, asm("bar.arrive 1, 64;"))
CONSUME = when("c", SECOND_WARP, asm("bar.sync 1, 64;"), READ)
COPY = asm("cp.async.ca.shared.global [$0], [$1], 4; cp.async.wait_all;", "%own", "ptr %mine")
GUARDED = {
    "mbarriers": [INIT, SYNC, WRITE, ARRIVE, WAIT, READ],
    "named barriers": [PRODUCE, CONSUME],
    "named barriers, the waiter first": [CONSUME, PRODUCE],
    "asynchronous operations": [COPY, SYNC, READ],
    "cluster barriers": [
        *(WRITE, asm("barrier.cluster.arrive;"), "store i32 0, ptr %mine"),
        *(asm("barrier.cluster.wait;"), READ),
    ],
}


@pytest.mark.parametrize("name", GUARDED)
def test_memory_that_the_kernel_guards_is_left_alone_and_named(name):
    text = kernel(*GUARDED[name])
    placed = nvsync.place_barriers(text)
    assert (placed.text, placed.warnings) == (text, ())
    assert [(each.memory, each.guarded_by) for each in placed.left_alone] == [
        ("a", name.split(",")[0])
    ]
    assert "a is left alone" in nvsync.compile(text, "sm_90", place_barriers=True).log
    assert verdict(text) == "verified"


def test_a_new_barrier_keeps_clear_of_ids_that_are_computed():
    named = asm("bar.sync $0, 32;", "i32 %warp", constraints="r")
    placed = nvsync.place_barriers(kernel(WRITE, READ, "%warp = lshr i32 %t, 5", named))
    assert [each.scope for each in placed.added] == ["cta"] and "(i32 15)" in placed.text
    assert verdict(placed.text) == "verified"


def test_an_mbarrier_is_initialised_before_it_is_used():
    placed = nvsync.place_barriers(kernel(INIT, WRITE, ARRIVE, WAIT, READ))
    assert [each.memory for each in placed.added] == ["b"]
    assert verdict(placed.text) == "verified"


def test_a_wait_does_not_excuse_what_it_does_not_order():
    assert scopes(kernel(INIT, SYNC, ARRIVE, WRITE, WAIT, READ)) == ["cta"]


def test_no_barrier_stands_between_a_wait_and_the_branch_that_ends_it():
    own, other = (f"getelementptr i32, {S} @b, i32 {index}" for index in ("%t", "%u"))
    wait = when("c", SECOND_WARP, asm("bar.sync 1, 64;"))
    read = when("p", FIRST_WARP, f"%v = load i32, {S} %y", KEEP, asm("bar.arrive 1, 64;"))
    text = kernel(f"%x = {own}\n%y = {other}\nstore i32 1, {S} %x", wait, read)
    assert verdict(nvsync.place_barriers(text).text) == "verified"


PUBLISH = when(
    "x", "icmp eq i32 %t, 0", "fence release", "store atomic i32 1, ptr %out monotonic, align 4"
)
THEIRS = "%theirs = getelementptr i32, ptr %out, i32 %u"
FETCH = "%x = call {i32, i32, i32, i32} @llvm.nvvm.tex.unified.1d.v4s32.s32(i64 1, i32 %u)"
GATHER = asm(
    "{ .reg .b32 a, b, c; tld4.r.2d.v4.s32.f32 {$0, a, b, c}, [$1, {0f00000000, 0f00000000}]; }",
    "i64 1",
    result="%v",
)
MAPPED = f"%far = call ptr addrspace(7) @llvm.nvvm.mapa.shared.cluster({S} @b, i32 1)"
SHARED_FLAG = f"store atomic i32 1, {S} @b release, align 4"
PRUNED = {
    "at the start and the end": ([SYNC, WRITE, SYNC], 2),
    "twice over": ([WRITE, SYNC, SYNC, READ], 1),
    "round an own element": ([WRITE, SYNC, f"%v = load i32, {S} %own"], 1),
    "in asm": ([WRITE, asm("bar.sync 0;"), WRITE], 1),
    "own global element": (["store i32 1, ptr %mine", SYNC, "%v = load i32, ptr %mine"], 1),
    "shared memory": ([WRITE, SYNC, READ], 0),
    "global memory": (["store i32 1, ptr %mine", SYNC, THEIRS, "%v = load i32, ptr %theirs"], 0),
    "inside a warp": (
        [
            WRITE,
            SYNC,
            f"%w = xor i32 %t, 1\n%at = getelementptr i32, {S} @a, i32 %w\nstore i32 1, {S} %at",
        ],
        0,
    ),
    "before a flag": (
        ["%at = getelementptr i32, ptr %mine, i32 1\nstore i32 1, ptr %at", SYNC, PUBLISH],
        0,
    ),
    "before a flag that the cluster sees": ([MAPPED, WRITE, SYNC, SHARED_FLAG], 0),
    "before a flag that no other CTA sees": ([WRITE, SYNC, SHARED_FLAG], 1),
    "after a texture fetch": ([FETCH, SYNC, "store i32 1, ptr %mine"], 0),
    "after a texture fetch in asm": ([GATHER, SYNC, "store i32 1, ptr %mine"], 0),
    "between a texture fetch and shared memory": ([FETCH, SYNC, WRITE], 1),
    "after a surface load": (
        [
            "%x = call i32 @llvm.nvvm.suld.1d.i32.trap(i64 1, i32 %u)",
            SYNC,
            "store i32 1, ptr %mine",
        ],
        0,
    ),
    "between changes of the register count": (
        [
            "call void @llvm.nvvm.setmaxnreg.dec.sync.aligned.u32(i32 40)",
            SYNC,
            asm("setmaxnreg.inc.sync.aligned.u32 80;"),
        ],
        0,
    ),
    "after a copy": ([COPY, SYNC, READ], 0),
    "before a clock": ([WRITE, SYNC, "%v = call i32 @llvm.nvvm.read.ptx.sreg.clock()"], 0),
    "a reduction": (["%x = call i1 @llvm.nvvm.barrier.cta.red.or.aligned.all(i32 0, i1 true)"], 0),
    "in a branch": ([when("x", FIRST_WARP, SYNC), when("y", SECOND_WARP, SYNC), SYNC], 0),
}


@pytest.mark.parametrize("name", PRUNED)
def test_pruning(name):
    body, count = PRUNED[name]
    text = kernel(*body)
    placed = nvsync.place_barriers(text, prune=True)
    assert (len(placed.removed), placed.added) == (count, ())
    gone = {each.line for each in placed.removed}
    assert placed.text.split("\n") == [
        x for n, x in enumerate(text.split("\n"), 1) if n not in gone
    ]


@pytest.mark.parametrize(("attribute", "count"), [("", 0), ("noalias", 1)])
def test_pruning_takes_two_parameters_for_one_array(attribute, count):
    body = "store i32 1, ptr %mine", SYNC, "%v = load i32, ptr %in"
    text = kernel(*body, parameters=f"ptr {attribute} %out, ptr {attribute} %in")
    assert len(nvsync.place_barriers(text, prune=True).removed) == count


def test_a_load_that_one_thread_makes_stays_in_its_branch():
    first = when("x", "icmp eq i32 %t, 0", f"%first = load i32, {S} @a")
    text = kernel(WRITE, first, "%v = phi i32 [%first, %x], [0, %entry]", KEEP)
    placed = nvsync.place_barriers(text)
    assert (placed.added, placed.changed) == ((), True)
    assert (verdict(text), verdict(placed.text)) == ("failed", "verified")
    assert verdict(nvsync.compile(text, "sm_90", place_barriers=True).ir) == "verified"
    assert not nvsync.place_barriers(placed.text).changed


def test_a_function_that_is_called_on_the_way_to_a_trap_gets_no_barrier():
    failing = f"br i1 %c, label %x, label %y\nx:\n{CALL.replace('%v', '%w')}"
    body = "%c = icmp sgt i32 %t, %n", failing, "call void @llvm.trap()\nunreachable\ny:", CALL
    placed = nvsync.place_barriers(kernel(*body, extra=HELPER))
    assert (placed.added, len(placed.warnings)) == ((), 1)
