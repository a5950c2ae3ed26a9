"""CTA barriers, special registers and inline asm, against NumPy."""

from typing import get_args

import numpy as np
import pytest
from llvmlite import ir

import nvsync
from ir_tests.kernels import finish, start_kernel
from nvsync import barrier, shared, sreg
from nvsync.ops.operands import F16, F32, I1, I8, I32, I64

INTS = I32.as_pointer(1)
DIALECTS = pytest.mark.parametrize("dialect", ["llvm22", "libnvvm"])


def store_row(b, out, row, values):
    for column, value in enumerate(values):
        slot = b.add(b.mul(row, I32(len(values))), I32(column))
        narrow = b.trunc if value.type is I64 else b.zext
        b.store(narrow(value, I32), b.gep(out, [slot]))


@DIALECTS
@pytest.mark.parametrize("aligned", [True, False])
def test_sync_and_arrive_pass_values_between_warps(run, dialect, aligned):
    b, out, first_id, pair = start_kernel(INTS, I32, I64, block=128, dialect=dialect)
    tile, t = shared.array(b, I32, 128), sreg.tid(b)
    b.store(t, b.gep(tile, [t]))
    barrier.sync(b, 15, aligned=aligned)
    mirrored = b.load(b.gep(tile, [b.sub(I32(127), t)]))
    barrier.sync(b, first_id, aligned=aligned)
    b.store(mirrored, b.gep(tile, [t]))
    own_id = b.add(first_id, b.add(I32(1), b.lshr(t, I32(6))))
    with b.if_else(b.icmp_unsigned("==", b.and_(t, I32(32)), I32(0))) as (producer, consumer):
        with producer:
            barrier.arrive(b, own_id, count=64, aligned=aligned)
        with consumer:
            barrier.sync(b, own_id, count=pair, aligned=aligned)
            b.store(b.load(b.gep(tile, [b.xor(t, I32(32))])), b.gep(out, [t]))
    result, threads = np.full(128, -1, np.int32), np.arange(128)
    run(finish(b), result, 3, 64)
    np.testing.assert_array_equal(result, np.where(threads & 32, 127 - (threads ^ 32), -1))


@DIALECTS
@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("group", [None, 64])
def test_red(run, dialect, aligned, group):
    b, out, source = start_kernel(INTS, INTS, block=128, dialect=dialect)
    i = b.add(b.mul(sreg.ctaid(b), I32(128)), sreg.tid(b))
    value = b.load(b.gep(source, [i]))
    options = {"id": b.lshr(sreg.tid(b), I32(6)), "count": group} if group else {}
    ops = ("popc", "and", "or")
    store_row(b, out, i, [barrier.red(b, op, value, aligned=aligned, **options) for op in ops])
    data = np.concatenate([np.arange(128) % 3, [1] * 128, [0] * 191, [1] * 65]).astype(np.int32) * 2
    result = np.zeros((512, 3), np.int32)
    run(finish(b), result, data, grid=4)
    groups = data.reshape(-1, group or 128)
    expected = np.stack([np.count_nonzero(groups, 1), groups.all(1), groups.any(1)], 1)
    np.testing.assert_array_equal(result, expected.repeat(group or 128, 0))


@DIALECTS
def test_index_registers(run, dialect):
    b, out = start_kernel(INTS, dialect=dialect)
    grid, block, cluster = np.array([4, 3, 2]), np.array([8, 4, 2]), np.array([2, 1, 2])
    cta, thread = np.divmod(np.arange(24 * 64), 64)
    cta_xyz = np.stack(np.unravel_index(cta, grid, order="F"), 1)
    lane = thread % 32
    vectors = {
        sreg.tid: np.stack(np.unravel_index(thread, block, order="F"), 1),
        sreg.ntid: block,
        sreg.ctaid: cta_xyz,
        sreg.nctaid: grid,
        sreg.clusterid: cta_xyz // cluster,
        sreg.nclusterid: grid // cluster,
        sreg.cluster_ctaid: cta_xyz % cluster,
        sreg.cluster_nctaid: cluster,
    }
    columns = [(read(b, a), v[..., i]) for read, v in vectors.items() for i, a in enumerate("xyz")]
    below, own = (1 << lane) - 1, 1 << lane
    masks = {"eq": own, "lt": below, "le": below | own, "gt": ~(below | own), "ge": ~below}
    columns += [(sreg.lanemask(b, lanes), mask) for lanes, mask in masks.items()]
    columns += [
        (sreg.laneid(b), lane),
        (sreg.warp_index(b), thread // 32),
        (sreg.cta_count(b), 24),
        (sreg.cluster_ctarank(b), np.ravel_multi_index((cta_xyz % cluster).T, cluster, order="F")),
        (sreg.cluster_nctarank(b), 4),
        (sreg.read(b, "is_explicit_cluster"), 1),
        (sreg.read(b, "dynamic_smem_size"), 256),
    ]
    row = b.add(b.mul(sreg.cta_index(b), sreg.thread_count(b)), sreg.thread_index(b))
    store_row(b, out, row, [value for value, _ in columns])
    result = np.zeros((24 * 64, len(columns)), np.int32)
    run(finish(b), result, grid=(4, 3, 2), block=(8, 4, 2), cluster=(2, 1, 2), shared=256)
    expected = np.stack([np.broadcast_to(value, cta.shape) for _, value in columns], 1)
    np.testing.assert_array_equal(result, expected.astype(np.int32))


@pytest.mark.gpu
def test_hardware_registers():
    b, out = start_kernel(I64.as_pointer(1), block=1)
    values = {"clock before": sreg.clock64(b), "time before": sreg.globaltimer(b)}
    nvsync.asm(b, "nanosleep.u32 1000000;")
    values |= {name: sreg.read(b, name) for name in get_args(sreg.RegisterName)}
    values |= {"envreg": sreg.envreg(b, 1), "clock64": sreg.clock64(b), "time": sreg.globaltimer(b)}
    for index, value in enumerate(values.values()):
        b.store(b.zext(value, I64), b.gep(out, [I32(index)]))
    result = np.zeros(len(values), np.int64)
    nvsync.launch(finish(b), result, shared=4096)
    read = dict(zip(values, result.tolist(), strict=True))
    assert read["clock before"] < read["clock64"]
    assert read["time before"] < read["time"] < read["time before"] + 10**9
    assert (
        read["time before"] <= read["globaltimer_hi"] << 32 | read["globaltimer_lo"] <= read["time"]
    )
    assert read["smid"] < read["nsmid"]
    assert read["warpid"] < read["nwarpid"]
    assert 4096 == read["dynamic_smem_size"] <= read["total_smem_size"] <= read["aggr_smem_size"]
    assert read["reserved_smem_offset_begin"] <= read["reserved_smem_offset_end"]
    assert read["current_graph_exec"] == 0


@DIALECTS
def test_asm_carries_every_kind_of_operand(run, dialect):
    b, out = start_kernel(INTS, block=32, dialect=dialect)
    t, tile = sreg.tid(b), shared.array(b, I32, 32)
    odd = b.trunc(t, I1)
    even, byte, slot, total = nvsync.asm(
        b,
        """not.pred $0, $4;  // Übertrag, costs $5 "each"
           add.u16 $1, $5, $6;
           mad.lo.u32 $2, $8, 4, $7;
           .reg .pred more;
           again: add.u32 $3, $3, 10;
           setp.lt.u32 more, $3, 40;
           @more bra again;""",
        *(odd, b.trunc(t, I8), 250, tile, t),
        result=[I1, I8, tile.type],
        inout=[t],
    )
    b.store(t, slot)
    pair = ir.VectorType(F16, 2)
    halves = nvsync.asm(b, "cvt.rn.f16x2.f32 $0, $1, $1;", b.uitofp(t, F32), result=pair)
    high = b.fptoui(b.extract_element(halves, I32(1)), I32)
    store_row(b, out, t, [even, byte, b.load(b.gep(tile, [t])), total, high])
    result, lane = np.zeros((32, 5), np.int32), np.arange(32)
    run(finish(b), result)
    expected = [1 - lane % 2, (lane + 250) % 256, lane, 40 + lane % 10, lane]
    np.testing.assert_array_equal(result, np.stack(expected, 1))
