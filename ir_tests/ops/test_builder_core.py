"""What all builders share: errors at the call, declarations, targets, kernels, asm and lines."""

import copy
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
from llvmlite import ir

import nvsync
from ir_tests.kernels import finish, start_kernel
from ir_tests.readers import compile_with
from nvsync import barrier, shared, sreg
from nvsync.ops.operands import F16, F32, F64, I1, I8, I32, I64, I128, VOID, pointer
from nvsync.target import TARGETS, needs

INTS = I32.as_pointer(1)


def here():
    return sys._getframe(1).f_lineno


MISUSES = {
    "id must be from 0 to 15, not 16": lambda b, n: barrier.sync(b, 16),
    "id must be from 0 to 15, not -1": lambda b, n: barrier.sync(b, I32(-1)),
    "not 4294967296": lambda b, n: barrier.sync(b, I64(2**32)),
    "multiple of 32 from 32 to 1024, not 33": lambda b, n: barrier.sync(b, n, count=33),
    "multiple of 32 from 32 to 1024, not 0": lambda b, n: barrier.arrive(b, n, count=0),
    "exceeds the block of 100 threads": lambda b, n: barrier.red(b, "or", n, count=160),
    "not a value of type float": lambda b, n: barrier.sync(b, n, count=F32(64)),
    "not float 1.0": lambda b, n: barrier.sync(b, 1.0),
    "not bool True": lambda b, n: barrier.sync(b, True),
    "not a value of type i1": lambda b, n: barrier.sync(b, ir.Constant(I1, ir.Undefined)),
    "must be a bool or an integer": lambda b, n: barrier.red(b, "and", "yes", id=n),
    "'popc', 'and', 'or'": lambda b, n: barrier.red(b, "xor", n),
    "aligned cannot be 'no'": lambda b, n: barrier.sync(b, aligned="no"),
    "'x', 'y', 'z'": lambda b, n: sreg.tid(b, "w"),
    "needs sm_90, target is sm_80": lambda b, n: sreg.clusterid(b),
    "power of two": lambda b, n: shared.array(b, I32, 4, align=24),
    "align must be from 8": lambda b, n: shared.array(b, F64, 4, align=4),
    "count must be an integer constant": lambda b, n: shared.array(b, I32, n),
    "has a size": lambda b, n: shared.array(b, int, 4),
    "offset must be a multiple of 8": lambda b, n: shared.dynamic(b, F64, offset=4),
    r"uses \$2, but there are 2": lambda b, n: nvsync.asm(b, "x $2;", I8(1), n),
    "width of the operand 1.5": lambda b, n: nvsync.asm(b, "x $0;", 1.5),
    "no PTX register holds": lambda b, n: nvsync.asm(b, "x $0;", result=ir.IntType(24)),
    "inout must be a list": lambda b, n: nvsync.asm(b, "x $0;", inout=n),
    "name must be a string": lambda b, n: sreg.tid(b, name=None),
    "aligned cannot be a run-time i64": lambda b, n: barrier.sync(b, aligned=n),
    "1024, not 0$": lambda b, n: barrier.sync(b, count=I32(None)),
    r"or a function op\(b, x, y\), not builtin": lambda b, n: nvsync.warp.reduce(b, max, n),
    r"or a function op\(b, x, y\), not method": lambda b, n: nvsync.warp.reduce(b, b.add, n),
    "is a null pointer": lambda b, n: nvsync.atomic.cas(b, F16.as_pointer(3)(None), 0, 1),
    "ASCII": lambda b, n: nvsync.asm(b, "bar.sync\u00a00;"),
    "elect.sync needs sm_90": lambda b, n: nvsync.asm(b, "elect.sync _|$0, -1;", result=I1),
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuse_raises_at_the_call_and_leaves_the_module_untouched(message):
    b, n = start_kernel(I64, arch="sm_80", block=100)
    nvsync.record_lines(b)
    before = str(b.module)
    misuse = MISUSES[message]
    with pytest.raises(nvsync.BuilderError, match=message) as caught:
        misuse(b, n)
    assert caught.value.location == nvsync.Location(
        __file__, misuse.__code__.co_firstlineno, None, "k"
    )
    assert str(b.module) == before
    barrier.sync(b, np.int64(1), count=128)  # a partial warp counts as a whole one
    assert re.search(r"bar.sync\s+1, 128", finish(b).ptx)


def test_an_option_that_equals_a_listed_one_is_spelled_as_that():
    script = """if True:
        import nvsync
        from llvmlite import ir
        b = ir.IRBuilder(nvsync.kernel(ir.Module(), "k").append_basic_block())
        print(*(nvsync.barrier.sync(b, aligned=a).callee.name for a in (1, True, 0, False)))"""
    names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    aligned, unaligned = (f"llvm.nvvm.barrier.cta.sync{part}.all" for part in (".aligned", ""))
    assert names == [aligned, aligned, unaligned, unaligned]


def test_nothing_can_follow_the_end_of_a_block():
    (b,) = start_kernel()
    end = b.ret_void()
    with pytest.raises(nvsync.BuilderError, match="already ended, with ret void"):
        barrier.sync(b)
    b.position_before(end)
    barrier.sync(b)
    assert nvsync.compile(b.module, "sm_90").ptx.count("bar.sync") == 1


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_its_own_way(clone):
    b = ir.IRBuilder(
        ir.Function(
            ir.Module(), ir.FunctionType(VOID, [nvsync.copy.TENSOR_MAP]), "k"
        ).append_basic_block()
    )
    nvsync.record_lines(b)
    nvsync.named.sync(b, "first")
    before, twin = str(b.module), clone(b)
    nvsync.kernel(twin.function)
    line = here()
    barrier.sync(twin, 1)
    nvsync.copy.prefetch_tensor_map(twin, twin.function.args[0])
    ptx = finish(twin, "sm_90").ptx
    assert re.findall(r"bar.sync\s+(\d+)", ptx) == ["2", "1"]
    assert located(ptx, "prefetch") == (__file__, line + 2)
    assert "k_param_0[128]" in ptx
    assert str(b.module) == before


@pytest.mark.parametrize(
    "text", ['a"b\\22', "a\nb", "$0 größe", "\0", "\udc80", "é" * 3000], ids=len
)
def test_any_text_serves_as_a_name_a_label_and_a_file(text):
    module = ir.Module()
    nvsync.watchdog.enable(module)
    kernel = nvsync.kernel(module, "k", {text: INTS}, block=1)
    b, (out,) = ir.IRBuilder(kernel.append_basic_block()), kernel.args
    nvsync.record_lines(b)
    with nvsync.source_line(text, 3):
        nvsync.flags.wait_eq(b, out, 0, sreg.tid(b, name=text), label=text)
        b.store(sreg.tid(b, name=text), b.gep(out, [I32(1)]))
    assert nvsync.check(finish(b, "sm_90")).verdict == "verified"


def test_errors_keep_their_place_and_cure_through_pickle():
    error = nvsync.TargetError("cause", location=nvsync.Location("f.py", 3), cure="cure")
    assert str(pickle.loads(pickle.dumps(error))) == "f.py:3: cause\n  help: cure"


def test_something_other_than_a_builder_is_named():
    with pytest.raises(nvsync.BuilderError, match=r"must be an ir\.IRBuilder"):
        barrier.sync(ir.Module())


def test_each_intrinsic_is_declared_once_and_the_host_s_declaration_is_reused():
    (b,) = start_kernel()
    ir.Function(b.module, ir.FunctionType(I32, []), "llvm.nvvm.read.ptx.sreg.tid.x")
    for _ in range(2):
        barrier.sync(b, sreg.tid(b))
    assert re.findall(r'declare.*@"llvm.nvvm.(.*)"\(', str(b.module)) == [
        "read.ptx.sreg.tid.x",
        "barrier.cta.sync.aligned.all",
    ]


def test_a_wrong_declaration_of_the_host_is_named():
    (b,) = start_kernel()
    ir.Function(b.module, ir.FunctionType(VOID, []), "llvm.nvvm.barrier.cta.sync.aligned.all")
    with pytest.raises(nvsync.BuilderError, match=r"another type than void \(i32\)"):
        barrier.sync(b)


def test_pointers_are_cast_only_where_that_is_sound():
    b, generic, in_global = start_kernel(ir.PointerType(), INTS)
    assert pointer(b, generic, "p", "shared").type.addrspace == 3
    assert pointer(b, in_global, "p", "generic").type.addrspace == 0
    disguised = b.gep(b.addrspacecast(in_global, I32.as_pointer()), [I32(1)])
    for wrong, space in ((in_global, "global"), (disguised, "global"), (b.alloca(I32), "local")):
        with pytest.raises(nvsync.BuilderError, match=f"shared memory, not {space} memory"):
            pointer(b, wrong, "p", "shared", "generic")


@pytest.mark.parametrize("opaque", ["0", "1"])
def test_a_host_s_own_module_with_typed_or_opaque_pointers(opaque, monkeypatch):
    script = """if True:
        import nvsync
        from llvmlite import ir
        i32, module = ir.IntType(32), ir.Module()
        f = ir.Function(module, ir.FunctionType(ir.VoidType(), [ir.PointerType(addrspace=1)]), "k")
        b = ir.IRBuilder(f.append_basic_block())
        tile, t = nvsync.shared.array(b, i32, 64), nvsync.sreg.tid(b)
        b.store(t, b.gep(tile, [t], source_etype=i32))
        nvsync.barrier.sync(b)
        b.store(b.load(tile, typ=i32), nvsync.shared.dynamic(b, i32, offset=t))
        b.ret_void()
        nvsync.kernel(f, max_threads=64)
        print(module, nvsync.compile(module, "sm_80").ptx)"""
    monkeypatch.setenv("LLVMLITE_ENABLE_IR_LAYER_TYPED_POINTERS", "0" if opaque == "1" else "1")
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert ("addrspace(3)*" in printed) == (opaque == "0")
    assert re.search(r"\.entry k.*\.maxntid 64.*st.shared.*bar.sync.*ld.shared", printed, re.DOTALL)


def test_importing_and_building_load_neither_llvm_nor_cuda():
    script = "import sys, nvsync; nvsync.operations(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not [name for name in loaded if name.startswith(("llvmlite.binding", "cuda", "numpy"))]


class TestTargets:
    @pytest.mark.parametrize(
        ("arch", "runs_on"),
        [
            ("90a", "90a"),
            ("100f", "100a 100f 103a 103f 107a 107f"),
            ("103f", "103a 103f 107a 107f"),
            ("120", "120 120a 120f 121 121a 121f"),
        ],
    )
    def test_suffixes(self, arch, runs_on):
        assert needs(arch).targets == {TARGETS[f"sm_{name}"] for name in runs_on.split()}

    def test_a_second_different_target_is_refused(self):
        (b,) = start_kernel(arch="sm_80")
        nvsync.set_target(b.module, "sm_80")
        with pytest.raises(nvsync.TargetError, match="already sm_80"):
            nvsync.set_target(b.module, "sm_90")

    def test_a_dialect_cannot_change_under_emitted_calls(self):
        module = ir.Module()
        barrier.sync(ir.IRBuilder(nvsync.kernel(module, "k").append_basic_block()))
        with pytest.raises(nvsync.BuilderError, match="before the first builder"):
            nvsync.set_target(module, "sm_90", dialect="libnvvm")

    @pytest.mark.parametrize(("arch", "dialect"), [("sm_91", "llvm22"), ("sm_90", "llvm7")])
    def test_unknown_names_list_the_known(self, arch, dialect):
        with pytest.raises(nvsync.BuilderError, match="use one of"):
            nvsync.set_target(ir.Module(), arch, dialect=dialect)


class TestKernel:
    def test_bounds_reach_the_ptx(self):
        (b,) = start_kernel(block=(8, 4), cluster=(2, 1, 2), min_ctas_per_sm=3, max_registers=40)
        ptx = finish(b).ptx
        for line in (
            "reqntid 8, 4, 1",
            "reqnctapercluster 2, 1, 2",
            "minnctapersm 3",
            "maxnreg 40",
        ):
            assert f".{line}\n" in ptx

    @pytest.mark.parametrize(
        ("name", "options", "message"),
        [
            ("k.1", {}, "cannot spell"),
            ("kernel_é", {}, "cannot spell"),
            ("A7", {}, "reserves the name"),
            ("k", {"parameters": I32}, "must be a list of types"),
            ("k", {"parameters": {1: I32}}, "name must be a string"),
            ("k", {"parameters": [ir.LabelType()]}, "that a value can have"),
            ("taken", {}, "already has"),
            ("k", {"block": (32, 33)}, "larger than 1024"),
            ("k", {"block": 0}, "block.x must be from 1"),
            ("k", {"block": 32, "max_threads": 64}, "leave out max_threads"),
            ("k", {"cluster": 2}, "needs sm_90, target is sm_80"),
            ("k", {"parameters": [int]}, "must be an ir.Type"),
        ],
    )
    def test_misuse(self, name, options, message):
        (b,) = start_kernel(arch="sm_80", name="taken")
        before = str(b.module)
        with pytest.raises(nvsync.BuilderError, match=message):
            nvsync.kernel(b.module, name, **options)
        assert str(b.module) == before

    def test_parameters_may_come_from_a_generator(self):
        assert len(nvsync.kernel(ir.Module(), "k", (I32 for _ in "ab")).args) == 2

    def test_a_block_that_earlier_barriers_exceed_is_refused(self):
        function = ir.Function(ir.Module(), ir.FunctionType(VOID, []), "k")
        barrier.sync(ir.IRBuilder(function.append_basic_block()), 1, count=128)
        with pytest.raises(nvsync.BuilderError, match="count 128 exceeds the block of 64"):
            nvsync.kernel(function, block=64)
        assert nvsync.kernel(function, block=128) is function

    def test_a_function_with_a_result_cannot_be_one(self):
        with pytest.raises(nvsync.BuilderError, match="must return void"):
            nvsync.kernel(ir.Function(ir.Module(), ir.FunctionType(I32, []), "f"))


def test_any_name_of_a_shared_array_assembles():
    b, out = start_kernel(I32.as_pointer(3).as_pointer(1))
    nvsync.watchdog.enable(b.module)
    names = ['a"\n; b', "größe", "1", "", "k", "k", "%r1", "WARP_SZ", "function_name", "k_param_0"]
    for index, name in enumerate([*names, "nvsync_watchdog"]):
        b.store(shared.array(b, I32, 4, name=name), b.gep(out, [I32(index)]))
    nvsync.flags.wait_eq(b, out, 0)
    assert finish(b).kernels["k"].shared_bytes >= 11 * 16


class TestAsm:
    def test_labels_and_registers_survive_copies(self):
        b, out = start_kernel(INTS)
        text = ".reg .pred p; $L_spin: ld.volatile.u32 $0, [$1]; setp.eq.u32 p, $0, 0;"
        for _ in range(2):
            nvsync.asm(b, text + " @p bra $L_spin; // end", out, result=I32)
        assert finish(b).ptx.count("@p bra $L_spin;") == 2

    def test_a_shared_variable_survives_copies(self):
        (b,) = start_kernel()
        for _ in range(2):
            nvsync.asm(b, ".shared .b32 x; st.volatile.shared.b32 [x], 1;")
        assert finish(b).kernels["k"].shared_bytes == 8

    @pytest.mark.parametrize("dialect", ["llvm22", "llvm21", "llvm20", "libnvvm"])
    def test_a_result_may_be_written_before_an_operand_is_read(self, dialect):
        b, out, turns = start_kernel(INTS, I32, dialect=dialect, block=1)
        total = b.alloca(I32)
        b.store(b.load(out), total)
        with nvsync.tiles.each(b, turns):
            text = "mov.u32 $0, 1; add.u32 $0, $0, $1;"
            b.store(nvsync.asm(b, text, b.load(total), result=I32), total)
        x = b.load(total)
        b.store(*nvsync.asm(b, "add.u32 $0, $0, 1; add.u32 $0, $0, $1;", x, inout=[x]), out)
        b.ret_void()
        ptx = compile_with(dialect, str(b.module), "sm_90")
        result = np.int32([10])
        nvsync.simulate(ptx, result, 5)
        assert result == 15 + 1 + 15

    def test_a_barrier_is_not_copied_into_branches(self):
        b, out = start_kernel(INTS)
        leads = b.icmp_unsigned("==", sreg.tid(b), I32(0))
        with b.if_then(leads):
            b.store(I32(1), out)
        nvsync.asm(b, "bar.sync 0;")
        with b.if_then(leads):
            b.store(I32(2), out)
        binary = finish(b)
        assert (binary.ptx.count("bar.sync"), binary.warnings) == (1, ())

    def test_pure_asm_is_merged(self):
        b, out, x = start_kernel(INTS, I32)
        pure = {"side_effects": False, "memory": False, "convergent": False}
        b.store(
            b.add(*(nvsync.asm(b, "brev.b32 $0, $1;", x, result=I32, **pure) for _ in "ab")), out
        )
        assert finish(b).ptx.count("brev") == 1

    def test_libnvvm_s_lack_of_wide_operands_is_named(self):
        (b,) = start_kernel(dialect="libnvvm")
        with pytest.raises(nvsync.BuilderError, match="two i64"):
            nvsync.asm(b, "x $0;", I128(0))


def located(ptx, instruction):
    """The file and line of the `.loc` in force at the first such instruction."""
    number, line = re.findall(r"\.loc\s+(\d+) (\d+)", ptx[: ptx.index(instruction)])[-1]
    return re.search(rf'\.file\s+{number} "(.*)"', ptx)[1], int(line)


class TestLines:
    def test_builders_and_plain_instructions_reach_the_ptx(self):
        b, out = start_kernel(INTS)
        nvsync.record_lines(b.module)
        line = here()
        barrier.sync(b)
        b.store(I32(1), out)
        ptx = finish(b).ptx
        assert located(ptx, "bar.sync") == (__file__, line + 1)
        assert located(ptx, "st.global") == (__file__, line + 2)

    def test_nothing_is_recorded_unless_asked(self):
        (b,) = start_kernel()
        barrier.sync(b)
        assert ".loc" not in finish(b).ptx

    def test_the_host_s_debug_info_survives(self):
        b, out = start_kernel(INTS)
        info = b.module.add_debug_info
        file = info("DIFile", {"filename": "host.c", "directory": ""})
        fields = {"language": ir.DIToken("DW_LANG_C"), "emissionKind": ir.DIToken("FullDebug")}
        unit = info("DICompileUnit", {"file": file, **fields}, is_distinct=True)
        signature = info("DISubroutineType", {"types": []})
        fields = {"name": "k", "file": file, "line": 1, "unit": unit, "type": signature}
        scope = info("DISubprogram", fields, is_distinct=True)
        b.module.add_named_metadata("llvm.dbg.cu", unit)
        b.module.add_named_metadata("llvm.module.flags", [I32(2), "Debug Info Version", I32(3)])
        b.function.set_metadata("dbg", scope)
        b.debug_metadata = info("DILocation", {"line": 77, "scope": scope})
        nvsync.record_lines(b)
        line = here()
        barrier.sync(b)
        b.store(I32(1), out)
        ptx = finish(b).ptx
        assert located(ptx, "bar.sync") == (__file__, line + 1)
        assert located(ptx, "st.global") == ("host.c", 77)


def test_a_target_equals_its_name():
    target = nvsync.Target.parse("sm_90a")
    assert target in {"sm_90a"} and "sm_90a" in {target}
    assert target == nvsync.Target(90, "a") != "sm_90"
