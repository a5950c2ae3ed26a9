"""The reader against LLVM's own view of the same module."""

import llvmlite.binding as llvm
import pytest

import nvsync
from ir_tests.passes.test_robustness import SAMPLE
from ir_tests.support import shared_files
from nvsync.ir import IrFunction, IrModule
from nvsync.passes.respelling import DATA_LAYOUT
from nvsync.toolchain.reading import read

RARE = r"""
%"a b" = type <{ i8, [2 x %inner] }>
%inner = type { i24, <3 x half>, ptr addrspace(6), i128 }
@"v;\22" = addrspace(1) global %"a b" zeroinitializer
@text = constant [5 x i8] c"@f(\22\00"
@other = alias void (ptr, ...), ptr @"f(x)"
declare i32 @unwind(...)
define void @"f(x)"(ptr byval({ i32, i32 }) %0, ...) personality ptr @unwind {
  %pair = call { i32, i32 } asm "{ $0, !$1 }", "=r,=r,l"(ptr getelementptr (i8, ptr @text, i64 1))
  %"x y" = extractvalue { i32, i32 } %pair, 1
  %v = shufflevector <2 x i32> splat (i32 1), <2 x i32> <i32 1, i32 2>, <4 x i32> zeroinitializer
  %c = icmp samesign ult <4 x i32> %v, %v
  %g = getelementptr inbounds nuw %inner, ptr %0, <4 x i32> %v, i32 1
  %s = alloca { float, float }, i32 %"x y", align 16, addrspace(5)
  store { i32, i32 } { i32 1, i32 -2 }, ptr %0
  switch i32 %"x y", label %"a:b" [ i32 0, label %2 i32 1, label %2 ]
2:
  invoke void (ptr, ...) @other(ptr %0, double 1.0e+100) to label %"a:b" unwind label %pad
pad:
  %l = landingpad { ptr, i32 } cleanup
  resume { ptr, i32 } %l
"a:b":
  %p = phi fast float [ 0.0, %1 ], [ poison, %2 ]
  ret void
}"""
TEXTS = [pytest.param(RARE, id="rare"), pytest.param(SAMPLE, id="sample")]


def printed(source):
    data = source.encode() if isinstance(source, str) else source.read_bytes()
    return read(nvsync.Source("a.ll", data)).printed


@pytest.mark.parametrize("source", [*TEXTS, *shared_files("corpus/compilers/*.ll")])
def test_opcodes_types_and_operands(source):
    text = printed(source)
    module = IrModule(text)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as theirs:
        for function in theirs.functions:
            ours = module.functions[function.name]
            assert [p.type.text for p in ours.parameters] == [spelt(a) for a in function.arguments]
            wanted = [each for block in function.blocks for each in block.instructions]
            for mine, other in zip(ours.instructions, wanted, strict=True):
                assert (mine.opcode, mine.type.text) == (other.opcode, spelt(other))
                kinds = [spelt(each) for each in other.operands if spelt(each) != "label"]
                if mine.opcode not in ("switch", "shufflevector", "alloca"):  # LLVM counts others
                    assert [o.type.text for o in mine.operands] == kinds[
                        : len(kinds) - mine.is_call
                    ]
    assert str(module) == text


def spelt(value):
    return str(value.type).partition(" = type")[0]


@pytest.mark.parametrize("source", [*TEXTS, *shared_files("corpus/compilers/*.ll")])
def test_what_is_printed_again_means_the_same(source):
    text = printed(source)
    module = IrModule(text)
    for symbol in module.symbols.values():
        if isinstance(symbol, IrFunction):
            symbol.note_header_edit()
            for call in symbol.calls:
                call.rewrite_call()
    assert printed(str(module)) == text


def test_the_layout_of_types():
    text = printed(RARE)
    kind = IrModule(text).variables['v;"'].value_type
    layout = llvm.create_target_data(DATA_LAYOUT)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as theirs:
        outer = theirs.get_global_variable('v;"').global_value_type
        inner = theirs.get_struct_type("inner")
        assert kind.size == layout.get_abi_size(outer)
        offsets = tuple(layout.get_element_offset(inner, index) for index in range(4))
        assert kind.element(1).element(0).offsets == offsets


def test_a_type_that_is_nested_too_deep():
    module = IrModule(f"@g = external global {'[1 x ' * 200}i8{']' * 200}\n")
    with pytest.raises(nvsync.InputError, match="nested more than 100 deep"):
        _ = module.variables["g"].value_type
