"""What goes in, and what comes out."""

import pickle
import re
import subprocess

import llvmlite.binding as llvm
import pytest
from cuda.pathfinder import find_bitcode_lib, find_nvidia_binary_utility

import nvsync
from ir_tests.assembler import machine_code, ptxas_errors
from ir_tests.toolchain import bare
from ir_tests.toolchain.modules import PTX_HEADER, asm, calling, code_of, isa, kernel, storing
from ir_tests.toolchain.timed_kernels import KERNELS
from nvsync.toolchain import pool

HALF = "define float @half(float %x) {\n%y = fmul float %x, 0.5\nret float %y\n}\n"
TWICE_PTX = f"""{PTX_HEADER}.visible .func (.param .b32 y) twice(.param .b32 x)
{{ .reg .b32 r; ld.param.b32 r, [x]; shl.b32 r, r, 1; st.param.b32 [y], r; ret; }}
"""


class TestInputs:
    def test_every_form_gives_the_same_cubin(self, tmp_path):
        module = KERNELS["reduction"](1)
        text = str(module)
        bitcode = llvm.parse_assembly(text).as_bitcode()
        (tmp_path / "k.ll").write_text(text)
        (tmp_path / "k.bc").write_bytes(bitcode)
        forms = [text, text.encode(), bitcode, tmp_path / "k.ll", str(tmp_path / "k.bc"), [text]]
        expected = nvsync.compile(module, "sm_90a")
        for form in [*forms, expected.ptx]:
            assert nvsync.compile(form, "sm_90a").cubin == expected.cubin
        assert str(module) == text

    @pytest.mark.parametrize("kind", ["ir", "ptx"])
    @pytest.mark.parametrize(
        "save",
        [
            lambda text, comment: text.replace("\n", "\r\n").encode(),
            lambda text, comment: text.encode("utf-8-sig"),
            lambda text, comment: text.rstrip().encode(),
            lambda text, comment: f"{comment} größe\n{text}".encode(),
            lambda text, comment: f"{comment} größe\n{text}".encode("latin-1"),
        ],
        ids=["crlf", "bom", "no final newline", "utf-8", "latin-1"],
    )
    def test_as_people_save_them(self, kind, save):
        clean = nvsync.compile(storing(7), "sm_90")
        saved = save(storing(7), ";") if kind == "ir" else save(clean.ptx, "//")
        assert nvsync.compile(saved, "sm_90").cubin == clean.cubin

    def test_ir_with_no_triple_gets_ours(self):
        assert 'target triple = "nvptx64-nvidia-cuda"' in nvsync.compile(storing(1), "sm_80").ir

    def test_default_target(self, monkeypatch):
        module = KERNELS["reduction"](1)
        monkeypatch.setattr("nvsync.api.compiling.local_target", lambda: None)
        assert nvsync.compile(module).arch == "sm_90a"
        assert nvsync.compile(TWICE_PTX).arch == "sm_90"
        with pytest.raises(nvsync.TargetError, match="--arch sm_90a"):
            nvsync.compile(storing(1))
        monkeypatch.setattr("nvsync.api.compiling.local_target", lambda: nvsync.Target(86))
        assert nvsync.compile(storing(1)).arch == "sm_86"

    @pytest.mark.parametrize(
        ("source", "options", "words"),
        [
            ([], {}, "nothing to compile"),
            (" \n", {}, "is empty"),
            (PTX_HEADER + ".entry k() { .reg .b32 r<99999999999>; }", {}, ":4: .* ten million"),
            (3, {}, "cannot read"),
            ("missing.ll", {}, "missing.ll: cannot read the file"),
            (b"BC\xc0\xde1234", {}, "cannot read the bitcode"),
            (b"\x7fELF\0\0", {}, "a cubin or an object file"),
            (storing(1).encode("utf-16"), {}, "UTF-16 text"),
            ("#include <x>\n__global__ void k() {}", {}, "CUDA or C"),
            (storing(1), {"opt_level": 4}, "0, 1, 2 or 3"),
            (storing(1), {"cache": "folder"}, r"nvsync.Cache\(folder\)"),
            (storing(1), {"libdevice": 3}, "True, False or a path"),
        ],
        ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
    )
    def test_refused(self, source, options, words):
        with pytest.raises(nvsync.InputError, match=words):
            nvsync.compile(source, "sm_90", **options)


class TestLinking:
    def test_modules_are_optimised_together(self):
        binary = nvsync.compile([calling("half"), HALF], "sm_90")
        assert "call" not in binary.ptx
        assert "mul.rn.f32" in binary.ptx.partition(".entry k")[2].partition("}")[0]

    @pytest.mark.parametrize("whole_program", [False, True])
    def test_extra_ptx(self, whole_program):
        body = "%y = call i32 @twice(i32 %n)\nstore i32 %y, ptr addrspace(1) %p"
        inputs = [kernel(body, "declare i32 @twice(i32)"), TWICE_PTX]
        binary = nvsync.compile(inputs, "sm_90", whole_program=whole_program)
        assert binary.extra_ptx == (TWICE_PTX,)
        assert list(binary.kernels) == ["k"]
        assert ("twice" in code_of(binary.cubin)) != whole_program  # ptxas inlines it

    def test_libdevice_gives_only_what_is_called(self):
        binary = nvsync.compile(calling("__nv_expf"), "sm_90")
        assert "MUFU.EX2" in machine_code(binary.cubin)["k"]
        assert "__nv_" not in re.sub("//.*", "", binary.ptx)

    def test_libdevice_is_exact(self):
        assert "sqrt.rn.f32" in nvsync.compile(calling("__nv_sqrtf"), "sm_90").ptx

    def test_libdevice_by_path(self):
        own = nvsync.compile(calling("__nv_expf"), "sm_90", libdevice=find_bitcode_lib("device"))
        assert own.cubin == nvsync.compile(calling("__nv_expf"), "sm_90").cubin

    def test_what_is_not_libdevice(self, tmp_path):
        (tmp_path / "other.bc").write_text("hello")
        with pytest.raises(nvsync.InputError, match=r"other\.bc: cannot link this as libdevice"):
            nvsync.compile(calling("__nv_expf"), "sm_90", libdevice=tmp_path / "other.bc")


class TestResult:
    @pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_100", "sm_120"])
    @pytest.mark.parametrize("whole_program", [False, True])
    def test_kernels(self, arch, whole_program):
        shared = "@s = internal addrspace(3) global [100 x i32] undef"
        first = kernel("store volatile i32 %n, ptr addrspace(3) @s", shared, '"nvvm.reqntid"="8,4"')
        binary = nvsync.compile(first + storing(1, "other"), arch, whole_program=whole_program)
        k, other = binary.kernels.values()
        assert (k.name, k.shared_bytes, k.block, k.cluster) == ("k", 400, (8, 4, 1), None)
        assert (other.name, other.shared_bytes, other.block) == ("other", 0, None)
        assert [parameter.size for parameter in k.parameters] == [8, 4]

    def test_registers_are_those_that_the_disassembler_sees(self, tmp_path):
        binary = nvsync.compile(calling("__nv_sin", "double"), "sm_80")
        (tmp_path / "k.cubin").write_bytes(binary.cubin)
        command = [find_nvidia_binary_utility("nvdisasm"), tmp_path / "k.cubin"]
        counts = re.findall(r"SHI_REGISTERS=(\d+)", subprocess.check_output(command, text=True))
        assert binary.kernels["k"].registers == max(map(int, counts))

    @pytest.mark.parametrize(("arch", "align"), [("sm_80", 128), ("sm_90", 128), ("sm_90", 1024)])
    def test_dynamic_shared_memory_is_aligned(self, arch, align):
        """It starts where the static memory ends."""
        variables = (
            "@s = internal addrspace(3) global [12 x i32] undef\n"
            f"@d = external addrspace(3) global [0 x i8], align {align}"
        )
        static, dynamic = (f"store volatile i32 %n, ptr addrspace(3) @{name}\n" for name in "sd")
        text = kernel(static + dynamic, variables) + kernel(static, name="other")
        sizes = [each.shared_bytes for each in nvsync.compile(text, arch).kernels.values()]
        assert sizes == [align, 48]

    def test_pickles(self):
        binary = nvsync.compile(storing(1), "sm_90")
        assert binary.kernels
        copy = pickle.loads(pickle.dumps(binary))
        assert (copy, copy.kernels) == (binary, binary.kernels)

    def test_without_the_assembler(self):
        binary = nvsync.compile(storing(1), "sm_90", assemble=False)
        assert binary.ptx == nvsync.compile(storing(1), "sm_90").ptx
        assert binary.kernels["k"].registers is None
        with pytest.raises(nvsync.CompileError, match="assemble=False"):
            _ = binary.cubin

    def test_an_old_target_has_only_ptx(self):
        binary = nvsync.compile(storing(1), "sm_60")
        assert ".target sm_60" in binary.ptx
        with pytest.raises(nvsync.TargetError, match="a cubin needs sm_75"):
            _ = binary.cubin
        with pytest.raises(nvsync.CompileError, match="nonsense"):
            nvsync.compile(kernel(asm("nonsense;")), "sm_60")

    def test_opt_level(self):
        body = "%a = alloca i32\nstore i32 %n, ptr %a\n%v = load i32, ptr %a\n"
        text = kernel(f"{body}store i32 %v, ptr addrspace(1) %p")
        kept = ["alloca" in nvsync.compile(text, "sm_90", opt_level=n).ir for n in range(4)]
        assert kept == [True, False, False, False]

    @pytest.mark.parametrize("name", KERNELS)
    def test_the_assemblers_head_start_changes_no_byte(self, name):
        for step in (1, 2):
            binary = nvsync.compile(KERNELS[name](step), "sm_90a", cache=False)
            assert binary.cubin == bare.link(binary.ptx, "-verbose")


class TestLowestIsa:
    @pytest.mark.parametrize(
        ("body", "arch", "version"),
        [
            ("", "sm_75", "6.3"),
            ("", "sm_90", "7.8"),
            ("", "sm_100a", "8.6"),
            ("call void @llvm.nvvm.fence.proxy.async()", "sm_90", "8.0"),
            (asm("fence.proxy.async;"), "sm_90", "8.0"),
            # nvsync has no record of these two: LLVM and the assembler have to tell.
            (
                "call void @llvm.nvvm.discard.global.L2(ptr addrspace(1) %p, i64 128)",
                "sm_80",
                "7.4",
            ),
            (asm("{ .reg .b32 a; szext.wrap.s32 a, a, 8; }"), "sm_80", "7.6"),
        ],
    )
    def test_one_lower_would_not_do(self, body, arch, version):
        binary = nvsync.compile(kernel(body), arch)
        assert isa(binary) == version
        assert ptxas_errors(binary.ptx) == []
        lower = {"8.0": "7.8"}.get(version, f"{float(version) - 0.1:.1f}")
        with pytest.raises(nvsync.NvsyncError, match=r"[Vv]ersion"):
            nvsync.compile(binary.ptx.replace(f".version {version}", f".version {lower}"), arch)


class TestSetmaxnreg:
    TEXT = kernel(
        "call void @llvm.nvvm.setmaxnreg.dec.sync.aligned.u32(i32 40)\n"
        "store i32 1, ptr addrspace(1) %p",
        attributes='"nvvm.reqntid"="128" "nvvm.maxnreg"="64"',
    )

    def test_reaches_the_machine_code(self):
        binary = nvsync.compile(self.TEXT, "sm_90a")
        assert binary.warnings == ()
        assert any(each.startswith("USETMAXREG") for each in machine_code(binary.cubin)["k"])
        for source in (binary.ptx, [self.TEXT, TWICE_PTX]):
            assert (
                code_of(nvsync.compile(source, "sm_90a").cubin)["k"] == code_of(binary.cubin)["k"]
            )

    def test_is_loud_where_ptxas_cannot_join_the_inputs(self):
        text = self.TEXT.replace("%p\n", "@g\n") + "@g = external addrspace(1) global i32"
        inputs = [text, f"{PTX_HEADER}.visible .global .u32 g;"]
        with pytest.warns(nvsync.NvsyncWarning, match="(?s)DROPPED.*pass them as IR"):
            nvsync.compile(inputs, "sm_90a")
        with pytest.raises(nvsync.CompileError, match="pass them as IR"):
            nvsync.compile(inputs, "sm_90a", whole_program=True)

    @pytest.fixture
    def without_ptxas(self, monkeypatch):
        call = pool.call
        absent = "nvidia.assemble_whole"
        monkeypatch.setattr(pool, "call", lambda f, *a: (None, "") if f == absent else call(f, *a))

    def test_is_loud_without_ptxas(self, without_ptxas):
        with pytest.warns(nvsync.NvsyncWarning, match=r"(?s):2:.*DROPPED.*nvidia-cuda-nvcc"):
            binary = nvsync.compile(self.TEXT, "sm_90a", cache=False)
        assert not any("SETMAXREG" in each for each in machine_code(binary.cubin)["k"])

    def test_whole_program_is_refused_without_ptxas(self, without_ptxas):
        with pytest.raises(nvsync.ToolchainError, match=r"nvidia-cuda-nvcc"):
            nvsync.compile(storing(1), "sm_90", whole_program=True, cache=False)

    def test_is_loud_when_ptxas_ignores_it(self):
        unbounded = re.sub(r'"nvvm\.\w+"="\d+"', "", self.TEXT)
        with pytest.warns(nvsync.NvsyncWarning, match=r"(?s):2:.*setmaxnreg.*help"):
            nvsync.compile(unbounded, "sm_90a")


def test_the_assemblers_notes_are_warnings_on_a_cache_hit_too():
    for _ in range(2):
        with pytest.warns(nvsync.NvsyncWarning, match="in k: assembler: .*lower bound") as caught:
            binary = nvsync.compile(kernel(attributes='"nvvm.maxnreg"="8"'), "sm_90")
        assert [each.message for each in caught] == list(binary.warnings)
        assert caught[0].filename == __file__


@pytest.mark.parametrize("name", KERNELS)
def test_line_tables_leave_the_machine_code(name):
    plain = nvsync.compile(KERNELS[name](1), "sm_90a")
    located = nvsync.compile(KERNELS[name](1), "sm_90a", lines=True)
    assert (".loc\t" in located.ptx, ".loc\t" in plain.ptx) == (True, False)
    assert code_of(located.cubin) == code_of(plain.cubin) != {}
