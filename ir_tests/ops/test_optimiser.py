"""At -O3 no operation is dropped, merged, hoisted out of its loop or crossed by a shared access."""

import re
from collections import Counter

import pytest
from llvmlite import ir

import nvsync
from ir_tests.ops.cases import all_cases
from nvsync.ops.operands import I32, VOID

EFFECT = re.compile(
    r"(?<![\w.$])(?:bar|barrier|mbarrier|fence|membar|atom|red|cp|shfl|vote|match|redux|elect|wgmma"
    r"|tcgen05|ldmatrix|stmatrix|mma|setmaxnreg|griddepcontrol|clusterlaunchcontrol|nanosleep|prefetch|activemask"
    r"|(?:ld|st)\.(?:acquire|release|relaxed|volatile|mmio))\.[\w.:]+"
    r"|%(?:clock|globaltimer|warpid|smid|pm\d)\w*"
)
WITH_EFFECTS = [case for case in all_cases() if not case.pure]
ORDERING = [case for case in all_cases() if case.orders_memory]


def optimised(case, fill):
    """The PTX of a kernel that `fill` writes, given a function that calls the case in a helper."""
    module = ir.Module()
    nvsync.set_target(module, case.arch)
    b, arguments = case.start_kernel(module)
    helper = ir.Function(module, ir.FunctionType(VOID, b.function.ftype.args), "helper")
    helper.linkage = "internal"
    helper.attributes.add("alwaysinline")
    inner = ir.IRBuilder(helper.append_basic_block())
    case.emit(inner, dict(zip(arguments, helper.args, strict=True)))
    inner.ret_void()
    fill(b, lambda: b.call(helper, b.function.args))
    b.ret_void()
    return nvsync.compile(module, case.arch, opt_level=3, assemble=False).ptx


def repeat(b, times, body, hint):
    before, loop = b.block, b.append_basic_block("loop")
    b.branch(loop)
    b.position_at_end(loop)
    done = b.phi(I32)
    body()
    after = b.add(done, I32(1))
    done.add_incoming(I32(0), before)
    done.add_incoming(after, b.block)
    end = b.append_basic_block("end")
    branch = b.cbranch(b.icmp_unsigned("<", after, times), loop, end)
    # A loop's metadata node must refer to itself.
    node = b.module.add_metadata(["placeholder", [hint]])
    node.operands = (node, node.operands[1])
    branch.set_metadata("llvm.loop", node)
    b.position_at_end(end)


def effects(ptx):
    return Counter(EFFECT.findall(ptx))


def once(case):
    found = effects(optimised(case, lambda b, call: call()))
    if not found:
        pytest.skip("the case has no instruction that synchronizes or reads a changing value")
    return found


@pytest.mark.parametrize("case", WITH_EFFECTS, ids=lambda case: case.name)
def test_inlined_twice_and_unrolled_every_copy_stays(case):
    def fill(b, call):
        repeat(b, I32(3), lambda: (call(), call()), "llvm.loop.unroll.full")

    expected = Counter({opcode: 6 * count for opcode, count in once(case).items()})
    assert effects(optimised(case, fill)) == expected


@pytest.mark.parametrize("case", WITH_EFFECTS, ids=lambda case: case.name)
def test_stays_inside_its_loop(case):
    expected = once(case)
    ptx = optimised(
        case, lambda b, call: repeat(b, nvsync.sreg.nctaid(b), call, "llvm.loop.unroll.disable")
    )
    loop = re.search(r"^(\$L__BB\w+):.*bra(?:\.uni)?\s+\1;", ptx, re.DOTALL | re.MULTILINE)
    assert effects(loop[0]) == expected


@pytest.mark.parametrize("case", ORDERING, ids=lambda case: case.name)
def test_no_shared_access_crosses_it(case):
    def fill(b, call):
        probe = nvsync.shared.array(b, I32, name="probe")
        b.store(I32(1001), probe)
        call()
        b.store(b.add(b.load(probe), I32(1002)), probe)
        call()
        b.store(b.load(probe), b.bitcast(b.function.args[-1], I32.as_pointer(1)))

    stretches = re.split(r"\[probe\S*\]", optimised(case, fill))
    assert [effects(text) for text in stretches] == [{}, once(case), {}, once(case), {}]
