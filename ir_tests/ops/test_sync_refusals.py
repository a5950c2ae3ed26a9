"""What the builders of mbarriers, clusters, fences, copies, wgmma and control refuse."""

import re
from types import SimpleNamespace

import pytest
from llvmlite import ir

import nvsync
from ir_tests.kernels import finish, start_kernel
from nvsync import cluster, control, copy, fence, mbarrier, shared, wgmma
from nvsync.ops.operands import F32, I8, I32, I64, cast_pointer


def start(arch="sm_90a", block=128):
    parameters = [I32.as_pointer(1), I32.as_pointer(), I64, copy.TENSOR_MAP]
    bounds = {"cluster": 2} if nvsync.Target.parse(arch).sm >= 90 else {}
    b, src, generic, n, tensor_map = start_kernel(*parameters, arch=arch, block=block, **bounds)
    v = SimpleNamespace(src=src, generic=generic, n=n, map=tensor_map, stack=b.alloca(I8, 128))
    v.bar, v.tile = shared.array(b, I64, name="full"), shared.array(b, I32, 64, align=128)
    v.words, v.float = shared.array(b, I32, 64, name="words"), F32(1)
    v.cast_global = cast_pointer(b, src, "generic")
    if bounds:
        v.peer_bar, v.peer_tile = cluster.mapa(b, v.bar, 1), cluster.mapa(b, v.tile, 1)
        v.peer_generic = b.gep(cluster.mapa(b, generic, 1), [I32(2)])
        v.no_token = mbarrier.arrive(b, v.peer_bar)
    return b, v


def load(b, v, size=16, **options):
    copy.bulk_load(b, options.pop("dst", v.tile), v.src, size, **{"mbarrier": v.bar} | options)


MISUSES = [
    ("count must be from 1 to 1048575, not 0", lambda b, v: mbarrier.init(b, v.bar, 0)),
    ("not 1048576", lambda b, v: mbarrier.init(b, v.bar, 2**20)),
    ("shared memory, not global memory", lambda b, v: mbarrier.init(b, v.src, 1)),
    ("shared memory, not global memory", lambda b, v: mbarrier.arrive(b, v.cast_global)),
    ("shared memory, not local memory", lambda b, v: mbarrier.inval(b, v.stack)),
    ("must be a pointer, not int 0", lambda b, v: mbarrier.inval(b, 0)),
    ("8 bytes, but 'words' is aligned to 4", lambda b, v: mbarrier.init(b, v.words, 1)),
    ("comes from cluster.mapa", lambda b, v: mbarrier.init(b, v.peer_bar, 1)),
    ("comes from cluster.mapa", lambda b, v: mbarrier.wait(b, v.peer_bar, parity=0)),
    ("comes from cluster.mapa", lambda b, v: mbarrier.test_wait(b, v.peer_generic, parity=0)),
    ("count must be from 1", lambda b, v: mbarrier.arrive(b, v.bar, count=0, rank=1)),
    ("rank must be from 0 to 1, not 2", lambda b, v: mbarrier.arrive(b, v.bar, rank=2)),
    ("excludes count", lambda b, v: mbarrier.arrive(b, v.bar, expect_tx=16, count=2)),
    ("excludes count", lambda b, v: mbarrier.arrive(b, v.bar, expect_tx=16, no_complete=True)),
    ("no_complete is only", lambda b, v: mbarrier.arrive(b, v.bar, no_complete=True, rank=1)),
    ("is only", lambda b, v: mbarrier.arrive(b, v.bar, no_complete=True, sem="relaxed")),
    ("is only", lambda b, v: mbarrier.arrive(b, v.bar, no_complete=True, scope="cluster")),
    ("sem cannot be 'acquire'", lambda b, v: mbarrier.arrive(b, v.bar, sem="acquire")),
    ("scope cannot be 'gpu'", lambda b, v: mbarrier.arrive(b, v.bar, scope="gpu")),
    ("expect_tx must be from 0", lambda b, v: mbarrier.arrive(b, v.bar, expect_tx=2**20)),
    ("bytes must be from 0", lambda b, v: mbarrier.complete_tx(b, v.bar, -16)),
    ("exactly one of parity and token", lambda b, v: mbarrier.wait(b, v.bar)),
    ("exactly one of", lambda b, v: mbarrier.try_wait(b, v.bar, parity=0, token=v.n)),
    ("parity must be from 0 to 1, not 2", lambda b, v: mbarrier.wait(b, v.bar, parity=2)),
    ("parity must be an integer", lambda b, v: mbarrier.wait(b, v.bar, parity=v.float)),
    ("sem cannot be 'release'", lambda b, v: mbarrier.wait(b, v.bar, parity=0, sem="release")),
    ("suspend_ns must be", lambda b, v: mbarrier.wait(b, v.bar, parity=0, suspend_ns=-1)),
    ("label must be a string", lambda b, v: mbarrier.wait(b, v.bar, parity=0, label=3)),
    ("remote arrival has no token", lambda b, v: mbarrier.wait(b, v.bar, token=v.no_token)),
    ("i64 that mbarrier.arrive returns", lambda b, v: mbarrier.pending_count(b, I64(0))),
    ("cannot be a kernel parameter", lambda b, v: mbarrier.test_wait(b, v.bar, token=v.n)),
    ("sem cannot be 'acquire'", lambda b, v: cluster.arrive(b, sem="acquire")),
    ("shared memory, not global memory", lambda b, v: cluster.mapa(b, v.src, 1)),
    ("rank must be from 0 to 1, not -1", lambda b, v: cluster.mapa(b, v.tile, -1)),
    ("response must be aligned to 16", lambda b, v: cluster.try_cancel(b, v.words, v.bar)),
    ("sem cannot be 'relaxed'", lambda b, v: fence.thread(b, sem="relaxed")),
    ("'cta', 'cluster', 'gpu', 'sys'", lambda b, v: fence.thread(b, scope="device")),
    ("space cannot be 'shared'", lambda b, v: fence.proxy_async(b, space="shared")),
    ("lies on the stack", lambda b, v: fence.proxy_tensormap_acquire(b, v.stack)),
    ("size cannot be 12", lambda b, v: copy.cp_async(b, v.tile, v.src, 12)),
    ("only 16 bytes, not 8", lambda b, v: copy.cp_async(b, v.tile, v.src, 8, cache="cg")),
    ("from 0 to 4, not 5", lambda b, v: copy.cp_async(b, v.tile, v.src, 4, src_size=5)),
    ("dst must point to shared memory", lambda b, v: copy.cp_async(b, v.src, v.tile, 4)),
    ("src must point to global memory", lambda b, v: copy.cp_async(b, v.tile, v.words, 4)),
    ("dst must be aligned to 16", lambda b, v: copy.cp_async(b, v.words, v.src, 16)),
    ("comes from cluster.mapa", lambda b, v: copy.cp_async(b, v.peer_tile, v.src, 4)),
    ("pending must be an integer constant", lambda b, v: copy.wait_group(b, v.n)),
    ("pending must be from 0", lambda b, v: copy.bulk_wait_group(b, -1)),
    ("copy.bulk_load: the size in bytes must be a multiple of 16", lambda b, v: load(b, v, 24)),
    ("dst must be aligned to 16", lambda b, v: load(b, v, dst=v.words)),
    ("must lie in the same CTA", lambda b, v: load(b, v, dst=v.peer_tile)),
    ("must lie in the same CTA", lambda b, v: load(b, v, mbarrier=v.peer_bar)),
    ("multicast chooses the CTAs", lambda b, v: load(b, v, multicast=3, rank=1)),
    ("mask must be from 1 to 3, not 4", lambda b, v: load(b, v, multicast=4)),
    ("mask must be from 1 to 3, not 0", lambda b, v: load(b, v, multicast=0)),
    ("cache_hint must be of type i64", lambda b, v: load(b, v, cache_hint="evict_first")),
    ("src must point to shared memory", lambda b, v: copy.bulk_store(b, v.tile, v.src, 16)),
    ("in another CTA", lambda b, v: copy.bulk_to_peer(b, v.tile, v.tile, 16, mbarrier=v.bar)),
    ("on the stack", lambda b, v: copy.tensor_load(b, v.tile, v.stack, [0], mbarrier=v.bar)),
    ("lies in shared memory", lambda b, v: copy.prefetch_tensor_map(b, v.tile)),
    ("aligned to 128", lambda b, v: copy.tensor_load(b, v.words, v.map, [0], mbarrier=v.bar)),
    ("list of 1 to 5 integers", lambda b, v: copy.tensor_store(b, v.map, [0] * 6, v.tile)),
    ("list of 1 to 5 integers", lambda b, v: copy.tensor_store(b, v.map, v.n, v.tile)),
    ("coordinate must be from 0", lambda b, v: copy.tensor_store(b, v.map, [v.n, -1], v.tile)),
    ("Accumulator, or a list of values", lambda b, v: wgmma.wait_group(b, 0, v.float)),
    ("one for each register", lambda b, v: wgmma.fence(b, [0.0])),
    ("multiple of 8 from 24 to 256, not 100", lambda b, v: control.setmaxnreg(b, "inc", 100)),
    ("from 24 to 256, not 16", lambda b, v: control.setmaxnreg(b, "dec", 16)),
    ("must be an integer constant", lambda b, v: control.setmaxnreg(b, "dec", v.n)),
    ("'wait', 'launch_dependents'", lambda b, v: control.griddepcontrol(b, "launch")),
    ("ns must be from 0", lambda b, v: control.nanosleep(b, 2**32)),
]
TOO_OLD = [
    ("sm_75", "sm_80", lambda b, v: mbarrier.wait(b, v.bar, parity=0)),
    ("sm_75", "sm_80", lambda b, v: mbarrier.arrive(b, v.bar, count=v.n)),
    ("sm_75", "sm_80", lambda b, v: copy.mbarrier_arrive(b, v.bar)),
    ("sm_80", "sm_90", lambda b, v: mbarrier.arrive(b, v.bar, expect_tx=16)),
    ("sm_80", "sm_90", lambda b, v: mbarrier.arrive(b, v.generic, rank=1)),
    ("sm_89", "sm_90", lambda b, v: cluster.sync(b)),
    ("sm_89", "sm_90", lambda b, v: load(b, v)),
    ("sm_90", "sm_90a, sm_100f, sm_110f or sm_120f", lambda b, v: control.setmaxnreg(b, "dec", 24)),
    ("sm_90a", "sm_100", lambda b, v: cluster.query_cancel(b, v.tile)),
    ("sm_100a", "sm_90a", lambda b, v: wgmma.fence(b, [v.float])),
    ("sm_120a", "sm_100f or sm_110f", lambda b, v: control.tcgen05_wait(b, "ld")),
]


def assert_refused(error, message, misuse, b, v):
    before = str(b.module)
    with pytest.raises(error, match=message) as caught:
        misuse(b, v)
    assert caught.value.location.file == __file__
    assert str(b.module) == before


@pytest.mark.parametrize(("message", "misuse"), MISUSES, ids=[message for message, _ in MISUSES])
def test_misuse_raises_at_the_call_and_leaves_the_module_untouched(message, misuse):
    assert_refused(nvsync.BuilderError, message, misuse, *start())


def test_before_sm_90_an_mbarriers_cluster_scope_is_the_ctas():
    def built(scope):
        b, v = start("sm_80")
        mbarrier.wait(b, v.bar, token=mbarrier.arrive(b, v.bar, count=2, scope=scope), scope=scope)
        return str(b.module)

    assert built("cluster") == built("cta")


@pytest.mark.parametrize(("arch", "needed", "call"), TOO_OLD)
def test_a_refusal_names_the_targets_that_would_do(arch, needed, call):
    assert_refused(nvsync.TargetError, f"needs {needed}, target is {arch}", call, *start(arch))


@pytest.mark.parametrize(
    "call",
    [
        lambda b, v: wgmma.fence(b),
        lambda b, v: wgmma.commit_group(b),
        lambda b, v: wgmma.wait_group(b, 0, []),
        lambda b, v: control.setmaxnreg(b, "dec", 24),
    ],
)
def test_a_block_smaller_than_a_warpgroup_is_refused(call):
    assert_refused(nvsync.BuilderError, "128 threads .* block has 96", call, *start(block=96))


def test_a_byval_tensor_map_needs_grid_constant():
    b, own = start_kernel(ir.ArrayType(I64, 16).as_pointer())
    own.attributes.add("byval")
    with pytest.raises(nvsync.BuilderError, match="byval parameter without grid_constant"):
        copy.prefetch_tensor_map(b, b.bitcast(own, I8.as_pointer()))


def test_compile_refuses_a_stack_tensor_map_that_the_builder_could_not_see():
    b, *_ = start_kernel()
    helper = ir.Function(b.module, ir.FunctionType(ir.VoidType(), [I8.as_pointer()]), "helper")
    inner = ir.IRBuilder(helper.append_basic_block())
    copy.tensor_store(inner, helper.args[0], [0], shared.array(inner, I32, 32, align=128))
    inner.ret_void()
    b.call(helper, [b.alloca(I8, 128)])
    with pytest.raises(nvsync.CompileError, match="read from the stack"):
        finish(b)


def test_an_offset_may_be_what_aligns_an_address():
    b, v = start()
    mbarrier.init(b, b.gep(v.words, [v.n]), 1)
    assert "mbarrier.init" in finish(b).ptx


@pytest.mark.parametrize("parity", [True, ir.IntType(1)(1), I64(1)], ids=str)
def test_a_parity_may_be_a_bool_or_any_integer(parity):
    b, v = start()
    mbarrier.test_wait(b, v.bar, parity=parity)
    assert re.search(r"test_wait.parity.*\], 1;", finish(b).ptx)


def test_an_arrival_in_asm_that_discards_its_token_gets_its_ptx_isa():
    b, *_ = start_kernel(arch="sm_80")
    nvsync.asm(b, "mbarrier.arrive.shared.b64 _, [$0];", shared.array(b, I64))
    assert ".version 7.1" in finish(b).ptx


@pytest.mark.parametrize(("scope", "level"), [("cta", "gl"), ("sys", "gl"), ("gpu", "cta")])
def test_membar_refuses_a_scope_and_a_level_that_differ(scope, level):
    with pytest.raises(nvsync.BuilderError, match="is not the level"):
        fence.membar(start()[0], scope=scope, level=level)
