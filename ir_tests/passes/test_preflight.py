"""What cannot become correct code is refused at its line, before LLVM can abort on it."""

import pytest
from llvmlite import ir

import nvsync
from ir_tests.assembler import ptxas_errors
from ir_tests.kernels import start_kernel
from ir_tests.passes.tools import TID, bare_ptx, build, count, generate, kernel, refusal

PARAMETERS = "ptr addrspace(1) %out, ptr addrspace(3) %bar, ptr %generic, i32 %n, i64 %wide"


def asm(template, constraints="", arguments="", result="void"):
    constraints = ",".join(filter(None, (constraints, "~{memory}")))
    return f'call {result} asm sideeffect "{template}", "{constraints}"({arguments}) convergent'


def intrinsic(call, result="void"):
    return f"call {result} @llvm.nvvm.{call}"


def assert_names(error, *words, line=2):
    place = error.location
    assert (place.file, place.line, place.function) == ("<text>", line, "k")
    assert [word for word in words if word not in str(error)] == []
    assert error.cure


@pytest.mark.parametrize(
    ("statement", "lacking", "oldest"),
    [
        (intrinsic("barrier.cluster.arrive()"), "sm_80", "sm_90"),
        (intrinsic("elect.sync(i32 -1)", "{i32, i1}"), "sm_89", "sm_90"),
        (intrinsic("mbarrier.init.shared(ptr addrspace(3) %bar, i32 1)"), "sm_75", "sm_80"),
        (intrinsic("redux.sync.add(i32 %n, i32 -1)", "i32"), "sm_75", "sm_80"),
        (intrinsic("read.ptx.sreg.cluster.ctarank()", "i32"), "sm_80", "sm_90"),
        (intrinsic("tcgen05.wait.ld()"), "sm_100", "sm_100f"),
        (asm("fence.proxy.async;"), "sm_80", "sm_90"),
        (asm("fence.acq_rel.cluster;"), "sm_80", "sm_90"),
        (asm("wgmma.fence.sync.aligned;"), "sm_100a", "sm_90a"),
        (asm("mov.u32 $0, %cluster_ctarank;", "=r", result="i32"), "sm_80", "sm_90"),
        (asm("{ .reg .pred p; setp.eq.u32 p, 0, 0; @p cp.async.wait_all; }"), "sm_75", "sm_80"),
        ("store i32 1, ptr addrspace(7) null", "sm_80", "sm_90"),
    ],
)
def test_an_operation_that_the_target_lacks(statement, lacking, oldest):
    text = kernel(statement, PARAMETERS)
    error = refusal(text, lacking, nvsync.TargetError)
    assert_names(error, f"needs {oldest}", f"target is {lacking}")
    assert build(text, oldest).cubin


def test_code_that_asks_for_the_architecture_may_hold_newer_operations():
    body = f"""%arch = call i32 @__nvvm_reflect(ptr @question)
        %new = icmp uge i32 %arch, 900
        br i1 %new, label %hopper, label %done
    hopper:
        {intrinsic("barrier.cluster.arrive()")}
        br label %done
    done:"""
    text = kernel(body) + '@question = private constant [12 x i8] c"__CUDA_ARCH\\00"\n'
    text += "declare i32 @__nvvm_reflect(ptr)"
    assert [count(build(text, arch).ptx, "barrier") for arch in ("sm_80", "sm_90")] == [0, 1]


@pytest.mark.parametrize(
    ("statement", "version"),
    [
        ("", "7.8"),
        (intrinsic("elect.sync(i32 -1)", "{i32, i1}"), "8.0"),
        (asm("fence.proxy.tensormap::generic.release.gpu;"), "8.3"),
        (asm("mbarrier.arrive.relaxed.cta.shared.b64 _, [$0];", "r", "i32 8"), "8.6"),
    ],
)
def test_the_ptx_version_is_the_lowest_that_assembles(statement, version):
    ptx = generate(kernel(statement)).ptx
    assert f".version {version}" in ptx
    assert ptxas_errors(ptx) == []
    before = {"7.8": "7.7", "8.0": "7.8", "8.3": "8.2", "8.6": "8.5"}[version]
    assert ptxas_errors(ptx.replace(f".version {version}", f".version {before}"))


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        (intrinsic("barrier.cta.sync.aligned.all(i32 16)"), "barrier id 16"),
        (intrinsic("barrier.cta.sync.all(i32 noundef -1)"), "barrier id -1"),
        (intrinsic("barrier.cta.sync.count(i32 1, i32 33)"), "thread count 33"),
        (intrinsic("barrier.cta.arrive.count(i32 %n, i32 0)"), "thread count 0"),
        (intrinsic("barrier.cta.red.or.count(i32 1, i32 2048, i1 true)", "i1"), "count 2048"),
        (intrinsic("barrier.n(i32 99)"), "barrier id 99"),
        (intrinsic("mbarrier.init.shared(ptr addrspace(3) %bar, i32 0)"), "arrival count 0"),
        (intrinsic("mbarrier.init(ptr %generic, i32 1048576)"), "arrival count 1048576"),
        (intrinsic("setmaxnreg.inc.sync.aligned.u32(i32 100)"), "register count 100"),
        (asm("bar.sync 0x10;"), "barrier id 16"),
        (asm("bar.sync $0, $1;", "r,n", "i32 %n, i32 48"), "thread count 48"),
        (asm("bar.red.popc.u32 $0, $1, 1;", "=r,r", "i32 17", "i32"), "barrier id 17"),
        (asm("mbarrier.init.shared.b64 [$0], 0;", "r", "i32 %n"), "arrival count 0"),
        (
            asm("mbarrier.expect_tx.shared.b64 [$0], $1;", "r,r", "i32 %n, i32 2097152"),
            "byte count",
        ),
        (intrinsic("barrier.cta.sync.aligned.all()"), "takes an i32 barrier id"),
        (intrinsic("barrier.cta.sync.count(i32 1, i64 32)"), "called with (i32, i64)"),
    ],
)
def test_a_constant_or_a_signature_that_cannot_be_right(statement, words):
    assert_names(refusal(kernel(statement, PARAMETERS), "sm_90a"), words)


@pytest.mark.parametrize(
    "statement",
    [
        intrinsic("barrier.cta.sync.count(i32 15, i32 1024)"),
        intrinsic("barrier.cta.arrive.count(i32 %n, i32 %n)"),
        intrinsic("mbarrier.init.shared(ptr addrspace(3) %bar, i32 1048575)"),
        asm("mbarrier.arrive.expect_tx.shared.b64 _, [$0], 0;", "r", "ptr addrspace(3) %bar"),
        asm("barrier.cluster.arrive; bar.warp.sync 0xffffffff;"),
        asm("{ .reg .pred p; bar.red.or.pred p, 1, 64, 1; }"),
        asm("{ again: nanosleep.u32 1; }") + "\n" + asm("{ again: nanosleep.u32 1; }"),
        asm("again${:uid}: nanosleep.u32 1;"),
        asm("{ .reg .b32 $$x; mov.b32 $$x, ${0}; }", "r", "i32 %n"),
        asm("add.s32 $0, $0, $2;", "=r,0,n", "i32 %n, i32 4", "i32"),
        asm("st.u8 [$0], $1;", "l,r", "ptr %generic, i16 1"),
    ],
)
def test_the_edges_of_what_is_right_compile(statement):
    assert not build(kernel(statement, PARAMETERS)).warnings


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        (asm("mov.b32 $x, 1;"), "stray '$' in asm, at '$x'"),
        (asm("nanosleep.u32 1; $"), "stray '$'"),
        (asm("nanosleep.u32 $1;", "r", "i32 %n"), "asm uses $1"),
        (asm("nanosleep.u32 $0;", "q2", "i32 %n"), "no asm constraint 'q2'"),
        (asm("add.s32 $0, $0, 1;", "+r", "i32 %n"), "write =r"),
        (asm("nanosleep.u32 $0;", "i", "i32 %n"), "takes a constant"),
        (asm("ld.u32 $0, [$1];", "=r,r", "ptr %generic", "i32"), "cuts a 64-bit address"),
        (asm("ld.u32 $0, [$1];", "=r,r", "i8 addrspace(1)* %out", "i32"), "cuts a 64-bit address"),
        (asm("WAIT: bra WAIT;"), "label 'WAIT'"),
    ],
)
def test_asm_that_llvm_aborts_on_or_miscompiles(statement, words):
    assert_names(refusal(kernel(statement, PARAMETERS)), words)


def test_an_integer_that_a_constraint_cuts_gets_a_warning():
    [warning] = build(kernel(asm("nanosleep.u32 $0;", "r", "i64 %wide"), PARAMETERS)).warnings
    assert_names(warning, "cuts an operand of type i64 down to 32 bits")


@pytest.mark.parametrize("name", ["k.1", "k-1", "1k", "scale<é>", "é", "a b", "_", "WARP_SZ"])
@pytest.mark.parametrize(
    "definition",
    ['define ptx_kernel void @"{}"() {{ ret void }}', '@"{}" = addrspace(1) global i32 0'],
)
def test_a_name_that_ptx_cannot_spell(definition, name):
    error = refusal("\n" + definition.format(name))
    assert error.location.line == 2
    assert f"'{name}'" in error.message
    suggested = error.cure.split()[3]
    assert suggested in build(definition.format(suggested)).ptx


@pytest.mark.parametrize(
    "declaration",
    [
        'declare void @"f.1"()\n' + kernel('call void @"f.1"()'),
        '@"f.1" = external addrspace(3) global [0 x i8]\n'
        + kernel('store i8 1, ptr addrspace(3) @"f.1"'),
    ],
)
def test_a_name_that_ptx_cannot_spell_in_a_declaration(declaration):
    with pytest.raises(nvsync.CompileError, match=r"cannot spell the symbol 'f\.1'"):
        generate(declaration)


def test_local_symbols_may_have_any_name():
    text = kernel('call void @"f.<é>"()\nstore volatile i8 1, ptr addrspace(3) @.s\ncall void @0()')
    text += """@.s = internal addrspace(3) global i8 undef
        define private void @0() noinline { fence seq_cst ret void }
        define internal void @"f.<é>"() noinline { fence acquire ret void }
        declare void @"never.called"()"""
    assert count(build(text).ptx, "call") == 2


def test_shared_memory_has_no_initial_value():
    text = kernel("store volatile i32 1, ptr addrspace(3) @s") + "@s = addrspace(3) global i32 "
    error = refusal(text + "7")
    assert (error.location.line, "'s' has an initial value" in error.message) == (5, True)
    assert ["not zeroed" in warning.message for warning in build(text + "0").warnings] == [True]
    assert not build(text + "undef").warnings
    assert refusal(text.removesuffix("i32 ") + "[2 x i32] [i32 7, i32 undef]").location.line == 5


def test_a_constant_operand_may_be_computed():
    body = "%id = add i32 1, 2\n" + asm("bar.sync $0;", "n", "i32 %id")
    assert "bar.sync 3;" in build(kernel(body)).ptx


@pytest.mark.parametrize(
    "callee",
    [
        "define fastcc void @f() { fence seq_cst ret void }",
        "define ptx_device void @f() { fence seq_cst ret void }",
        kernel("fence seq_cst", "", name="f"),
    ],
)
def test_a_call_by_the_wrong_convention_would_delete_the_kernels_code(callee):
    text = kernel("call void @f()") + callee
    assert count(bare_ptx(text), ("fence", "call")) == 0
    assert_names(refusal(text), "f has the calling convention", "called with ccc")


def test_a_kernel_returns_nothing():
    assert_names(refusal("define ptx_kernel i32 @k() { ret i32 1 }"), "cannot return", line=1)


@pytest.mark.parametrize("linkage", ["internal", "linkonce_odr"])
def test_a_kernel_that_llvm_removes_gets_a_warning(linkage):
    text = kernel("").replace("define", f"define {linkage}")
    binary = build(text)
    assert not binary.kernels
    assert_names(binary.warnings[0], "linkage", line=1)
    kept = build(text + '@llvm.used = appending global [1 x ptr] [ptr @k], section "llvm.metadata"')
    assert (list(kept.kernels), kept.warnings) == (["k"], ())


def test_byval_and_sret_without_a_type_as_libnvvm_reads_them():
    text = """%pair = type {i32, i64*}
        define internal void @f(%pair* noalias sret %to, %pair* byval align 8 %from) {
            %v = load %pair, %pair* %from
            store %pair %v, %pair* %to
            ret void }
    """
    body = "call void @f(%pair* sret %out, %pair* byval %byval)"
    text += kernel(body, "%pair* %out, {i32, i64*}* byval %byval")
    assert ".b8 k_param_1[16]" in build(text).ptx


@pytest.mark.parametrize(
    "text",
    [
        kernel("", attributes='"nvvm.cluster_dim"="2"'),
        kernel("", attributes="#0") + 'attributes #0 = { "nvvm.cluster_dim"="2,1,1" }',
        kernel("") + '!nvvm.annotations = !{!0}\n!0 = !{ptr @k, !"cluster_dim_x", i32 2}',
    ],
)
def test_a_cluster_shape_is_not_dropped_for_a_target_without_clusters(text):
    assert "cluster" not in bare_ptx(text, "sm_80")
    assert_names(refusal(text, "sm_80", nvsync.TargetError), "needs sm_90", line=1)
    assert ".reqnctapercluster 2" in build(text).ptx


@pytest.mark.parametrize(
    "header",
    [
        "",
        'target triple = ""\ntarget datalayout = ""',
        'target triple = "unknown-unknown-unknown"',
        'source_filename = "a.cu"\ntarget triple = "nvptx64-nvidia-gpulibs"',
        'target datalayout = "e-p:32:32-i64:32"',
        '; target triple = "x86_64"',
    ],
)
def test_the_triple_and_the_layout_become_ours(header):
    body = "%p = getelementptr {i32, i64}, ptr %base, i32 1\nstore i8 1, ptr %p"
    ptx = build(f"{header}\n{kernel(body, 'ptr %base')}").ptx
    assert ".address_size 64" in ptx
    assert "+16]" in ptx


@pytest.mark.parametrize(
    "triple", ["x86_64-pc-linux-gnu", "nvptx-nvidia-cuda", "amdgcn-amd-amdhsa"]
)
def test_a_module_for_another_machine(triple):
    error = refusal(f'\ntarget triple = "{triple}"\n{kernel("")}', kind=nvsync.TargetError)
    assert (error.location.line, triple in error.message) == (2, True)


def module_for(arch, name="k"):
    (b,) = start_kernel(arch=arch, name=name)
    b.ret_void()
    return b.module


def test_the_stored_target_must_run_on_the_one_compiled_for():
    assert build(module_for("sm_80"), "sm_90a").arch == "sm_90a"
    error = refusal(module_for("sm_90a"), "sm_100", nvsync.TargetError)
    assert "built for sm_90a, which does not run on sm_100" in error.message


def test_linked_modules_must_agree_on_their_target():
    assert set(build([module_for("sm_80", "a"), module_for("sm_90", "b")]).kernels) == {"a", "b"}
    modules = [module_for("sm_90a", "a"), module_for("sm_100a", "b")]
    assert "conflicting targets" in refusal(modules, "sm_100a", nvsync.TargetError).message


def test_an_error_names_the_python_line_of_a_recorded_module():
    module = ir.Module()
    nvsync.record_lines(module)
    b = ir.IRBuilder(nvsync.kernel(module, "k", []).append_basic_block())
    here = nvsync.ops.lines.user_location()
    nvsync.cluster.arrive(b)
    b.ret_void()
    place = refusal(module, "sm_80").location
    assert (place.file, place.line, place.function) == (__file__, here.line + 1, "k")


def test_an_upgrade_above_does_not_move_the_line():
    body = f"{TID}\n%all = call i32 @llvm.nvvm.barrier0.and(i32 %t)\n{asm('bar.sync 16;')}"
    assert_names(refusal(kernel(body)), "barrier id 16", line=4)
