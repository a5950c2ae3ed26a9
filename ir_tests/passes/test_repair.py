"""Synchronization that the IR hides from the optimiser is repaired, with a warning."""

import pytest

from ir_tests.passes.tools import BARRIER, TID, bare_ptx, build, count, generate, kernel, opcodes

ASM_BARRIER = 'call void asm sideeffect "bar.sync 0;", "~{memory}"()'


def between_branches(statement):
    """LLVM threads the first branch through to the second, and so copies what lies between."""
    return kernel(
        f"""{TID}
        %lead = icmp eq i32 %t, 0
        br i1 %lead, label %put, label %meet
    put:
        store volatile i32 7, ptr addrspace(1) %out
        br label %meet
    meet:
        {statement}
        br i1 %lead, label %done, label %get
    get:
        store volatile i32 8, ptr addrspace(1) %out
        br label %done
    done:""",
        "ptr addrspace(1) %out, ptr %pointer",
    )


def across(statement):
    """A load that LLVM answers from the store before it, unless the statement is in its way."""
    return kernel(
        f"""store i32 1, ptr addrspace(3) %cell
        {statement}
        %v = load i32, ptr addrspace(3) %cell
        store i32 %v, ptr addrspace(1) %out""",
        "ptr addrspace(1) %out, ptr addrspace(3) %cell",
    )


def helper(name, statement, attributes="noinline", linkage="internal"):
    return f"define {linkage} void @{name}() {attributes} {{\n{statement}\nret void\n}}\n"


def messages(binary):
    return [f"{w.location.function}:{w.location.line}: {w.message}" for w in binary.warnings]


@pytest.mark.parametrize(
    "instruction",
    [
        "bar.sync 0;",
        "barrier.sync.aligned 1, 64;",
        "bar.arrive 1, 64;",
        "bar.warp.sync -1;",
        "barrier.cluster.arrive.aligned;",
        "{ .reg .pred p; bar.red.and.pred p, 0, 1; }",
        "{ .reg .b32 r; shfl.sync.idx.b32 r, 1, 0, 31, -1; }",
        "{ .reg .b32 r; activemask.b32 r; }",
        "// first\\0A\\09bar.sync 0;",
    ],
)
def test_collective_asm_is_not_copied_into_branches(instruction):
    text = between_branches(f'call void asm sideeffect "{instruction}", "~{{memory}}"()')
    collective = ("bar", "shfl", "activemask")
    assert count(bare_ptx(text), collective) == 2
    binary = build(text)
    assert count(binary.ptx, collective) == 1
    [message] = messages(binary)
    assert message.startswith("k:9: the asm '")
    assert "lacks convergent," in message


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize("barrier", [BARRIER, f"{ASM_BARRIER} convergent"])
def test_a_chain_of_helpers_is_made_convergent(barrier, depth):
    text = between_branches("call void @f0()")
    for n in range(depth):
        text += helper(f"f{n}", f"call void @f{n + 1}()" if n + 1 < depth else barrier)
    assert count(bare_ptx(text), "call") == 2
    binary = build(text)
    assert count(binary.ptx, "call") == 1
    assert [w.location.function for w in binary.warnings] == [f"f{n}" for n in range(depth)]


def test_helpers_that_call_each_other():
    text = between_branches("call void @a()")
    text += helper("a", "call void @b()") + helper("b", f"{BARRIER}\ncall void @a()\n{BARRIER}")
    binary = generate(text)
    assert count(binary.ptx, "call") == 1
    assert len(binary.warnings) == 2


def test_a_helper_in_another_module():
    caller = between_branches("call void @meet()") + "declare void @meet()"
    binary = build([caller, helper("meet", BARRIER, linkage="")])
    assert count(binary.ptx, "call") == 1
    assert "<text 2>" in [warning.location.file for warning in binary.warnings]


@pytest.mark.parametrize("callee", ["@elsewhere", "@free_slot", "@malloc_shared", "%pointer"])
def test_code_that_cannot_be_seen_is_assumed_to_synchronize(callee):
    text = between_branches(f"call void {callee}()") + f"declare void @{callee[1:]}()"
    assert count(bare_ptx(text), "call") == 2
    binary = generate(text)
    assert count(binary.ptx, "call") == 1
    assert not binary.warnings


@pytest.mark.parametrize(
    ("statement", "rest"),
    [
        (f"{ASM_BARRIER} convergent readnone", ""),
        (f"{ASM_BARRIER} #0", "attributes #0 = { convergent nounwind memory(none) }"),
        (f"{BARRIER} memory(inaccessiblemem: readwrite)", ""),
        ("call void @f() memory(read)", helper("f", BARRIER, "convergent noinline")),
        ("call void @f()", helper("f", BARRIER, "convergent noinline inaccessiblememonly")),
        ("call void @f()", helper("f", "fence seq_cst", "noinline memory(argmem: readwrite)")),
    ],
)
def test_a_false_claim_to_leave_memory_alone_is_dropped(statement, rest):
    text = across(statement) + rest
    assert count(bare_ptx(text), "ld.shared") == 0
    binary = build(text)
    assert count(binary.ptx, "ld.shared") == 1
    [message] = messages(binary)
    assert "is marked" in message


def test_others_that_share_the_attribute_group_keep_it():
    pure = '%a = call i32 asm "brev.b32 $0, 1;", "=r"() #0'
    text = across(f"{pure}\n{ASM_BARRIER} #0")
    ptx = build(text + "attributes #0 = { convergent nounwind willreturn memory(none) }").ptx
    assert opcodes(ptx)["k"] == [
        "st.shared.b32",
        "bar.sync",
        "ld.shared.b32",
        "st.global.b32",
        "ret",
    ]


def polling(poll):
    return kernel(
        f"""br label %poll
    poll:
        %seen = {poll}
        %set = icmp ne i32 %seen, 0
        br i1 %set, label %done, label %poll
    done:""",
        "ptr addrspace(1) %flag",
    )


def is_in_a_loop(ptx, opcode):
    before, after = ptx.split(opcode)
    labels = [line.split(":")[0] for line in before.splitlines() if line.startswith("$L__")]
    return any(f"{label};" in after for label in labels)


@pytest.mark.parametrize(
    ("instruction", "lacks"),
    [
        ("ld.acquire.gpu.global.u32 $0, [$1];", "sideeffect and a memory clobber"),
        ("ld.relaxed.gpu.global.u32 $0, [$1];", "sideeffect"),
        ("ld.volatile.global.u32 $0, [$1];", "sideeffect"),
        ("ld.global.cg.u32 $0, [$1];", "sideeffect"),
        ("atom.global.cas.b32 $0, [$1], 1, 0;", "sideeffect"),
        ("mov.u32 $0, %clock;", "sideeffect"),
    ],
)
@pytest.mark.parametrize("attributes", ["", "nounwind memory(none)"])
def test_a_poll_stays_in_its_loop(instruction, lacks, attributes):
    text = polling(f'call i32 asm "{instruction}", "=r,l"(ptr addrspace(1) %flag) {attributes}')
    opcode = instruction.split()[0]
    assert not is_in_a_loop(bare_ptx(text), opcode)
    binary = build(text)
    assert is_in_a_loop(binary.ptx, opcode)
    [message] = messages(binary)
    assert message.startswith(f"k:4: the asm '{opcode}' lacks {lacks}")


def test_two_relaxed_polls_of_an_mbarrier_are_not_merged():
    name = "llvm.nvvm.mbarrier.test.wait.parity.relaxed.scope.cta.space.cta"
    poll = f"call i1 @{name}(ptr addrspace(3) %bar, i32 0)"
    body = f"%a = {poll}\n%b = {poll}\n%both = xor i1 %a, %b\nstore i1 %both, ptr %out"
    text = kernel(body, "ptr %out, ptr addrspace(3) %bar")
    assert count(bare_ptx(text), "mbarrier.test_wait") == 1
    assert count(build(text).ptx, "mbarrier.test_wait") == 2


@pytest.mark.parametrize(
    "instruction",
    [
        "membar.gl;",
        "fence.acq_rel.gpu;",
        "fence.proxy.async;",
        "cp.async.wait_all;",
        "cp.async.bulk.wait_group.read 0;",
        "griddepcontrol.wait;",
        "mbarrier.arrive.shared.b64 _, [8];",
        "red.release.gpu.global.add.u32 [%rd1], 1;",
    ],
)
@pytest.mark.parametrize("clobbers", ["", "~{cc}"])
def test_ordering_asm_gets_its_memory_clobber(instruction, clobbers):
    binary = generate(across(f'call void asm sideeffect "{instruction}", "{clobbers}"()'))
    assert "~{memory}" in binary.ir
    [message] = messages(binary)
    assert "lacks a memory clobber," in message


@pytest.mark.parametrize(
    "intrinsic",
    [
        "barrier.cta.sync.aligned.all(i32 0)",
        "barrier.cta.sync.count(i32 1, i32 64)",
        "bar.warp.sync(i32 -1)",
        "barrier.cluster.wait()",
        "membar.gl()",
        "fence.proxy.async()",
        "cp.async.wait.all()",
        "cp.async.bulk.wait.group(i32 0)",
        "griddepcontrol.wait()",
    ],
)
@pytest.mark.parametrize("in_helper", [False, True])
def test_no_value_is_carried_across_an_ordering_intrinsic(intrinsic, in_helper):
    """Not even that of a variable whose every access LLVM can see."""
    call = f"call void @llvm.nvvm.{intrinsic}"
    statement = "call void @f()" if in_helper else call
    text = kernel(
        f"""store i32 %n, ptr addrspace(3) @cell
        {statement}
        %v = load i32, ptr addrspace(3) @cell
        store i32 %v, ptr %out""",
        "ptr %out, i32 %n",
    )
    text += (
        helper("f", call, "convergent noinline") + "@cell = internal addrspace(3) global i32 undef"
    )
    binary = generate(text)
    assert count(binary.ptx, "ld.shared") == 1
    assert not binary.warnings


@pytest.mark.parametrize(
    "statement",
    [
        f"{ASM_BARRIER} convergent",
        f"{ASM_BARRIER} #0",
        '%a = call i32 asm "add.s32 $0, 1, 2; // no bar.sync 0;", "=r"()',
        '%a = call i32 asm "mov.u32 $0, %laneid;", "=r"() memory(none)',
        '%a = call i32 asm "ld.global.nc.u32 $0, [$1];", "=r,l"(ptr addrspace(1) %out)',
        '%a = call i32 asm sideeffect "ld.global.u32 $0, [$1];", "=r,l"(ptr addrspace(1) %out)',
        '; call void asm "bar.sync 0;", ""()',
        "call void @plain()",
    ],
)
def test_sound_code_is_left_alone(statement):
    text = across(statement) + helper("plain", "") + "attributes #0 = { convergent nounwind }"
    binary = generate(text)
    assert not binary.warnings
    assert opcodes(binary.ptx) == opcodes(bare_ptx(text))


def test_one_warning_covers_the_same_fault_in_a_function():
    [message] = messages(generate(kernel("\n".join([ASM_BARRIER] * 50))))
    assert message.startswith("k:2:")
    assert "49 more" in message


@pytest.mark.parametrize(
    "header",
    [
        "void @f() unnamed_addr noinline",
        "void @f() local_unnamed_addr addrspace(0) #0 align 4",
        'void @"f"() "convergent"="no" #0 section "convergent"',
        "void @f(\n) ; convergent\n#0",
    ],
)
def test_headers_of_every_shape_are_repaired(header):
    text = between_branches("call void @f()") + f"define {header} {{ {BARRIER} ret void }}"
    binary = generate(text + " attributes #0 = { noinline }")
    assert count(binary.ptx, "call") == 1
    assert len(binary.warnings) == 1


def test_a_helper_behind_an_alias_or_a_cast():
    text = between_branches("call void @other()") + helper("f", BARRIER, linkage="")
    assert count(generate(text + "@other = internal alias void (), ptr @f").ptx, "call") == 1
    text = between_branches("call void bitcast (void ()* @f to void ()*)()") + helper("f", BARRIER)
    assert count(generate(text).ptx, "call") == 1


@pytest.mark.parametrize(
    "poll",
    [
        '%v = call i32 asm sideeffect "ld.relaxed.gpu.u32 $0, [$1];", "=r,l"(ptr %flag)',
        """%bar = addrspacecast ptr %flag to ptr addrspace(3)
        %done = call i1 @llvm.nvvm.mbarrier.try.wait.parity.relaxed.scope.cta.space.cta(
            ptr addrspace(3) %bar, i32 0)
        %v = zext i1 %done to i32""",
    ],
)
def test_two_calls_of_a_polling_helper_are_not_merged(poll):
    text = f"""define i32 @poll(ptr %flag) noinline nounwind willreturn memory(argmem: read) {{
        {poll}
        ret i32 %v }}
    """
    body = "%a = call i32 @poll(ptr %p)\n%b = call i32 @poll(ptr %p)\n%c = sub i32 %a, %b"
    text += kernel(f"{body}\nstore i32 %c, ptr %p", "ptr %p")
    assert count(bare_ptx(text), "call") == 0
    assert count(build(text).ptx, "call") == 2
