"""Two things that Triton 3.6 emits break the ISA's rules, and get a warning instead of an error."""

import numpy as np
import pytest

import nvsync


def codes(body, block):
    ptx = f""".version 8.3
    .target sm_90a
    .address_size 64
    .shared .align 1024 .b8 tile[2048];
    .visible .entry k(.param .u64 data) {{
    .reg .b64 %p, %d; .reg .b32 %t, %s; .reg .f32 %f<4>; .reg .pred %q;
    ld.param.u64 %p, [data]; mov.u32 %t, %tid.x; mov.u32 %s, tile;
    {body}
    ret; }}"""
    report = nvsync.check(ptx, np.zeros(2048, np.uint8), block=block)
    assert report.ok, report
    return {finding.code for finding in report.findings}


@pytest.mark.parametrize("fence", ["", "fence.proxy.async.shared::cta;"])
def test_a_product_of_what_cp_async_wrote(fence):
    body = f"""shr.u32 %s, %s, 4; cvt.u64.u32 %d, %s; mov.u32 %s, tile; mad.lo.u32 %s, %t, 16, %s;
    cp.async.cg.shared.global [%s], [%p], 16; cp.async.wait_all; {fence} bar.sync 0;
    wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{%f0, %f1, %f2, %f3}}, %d, %d, 0, 1, 1, 0, 0;
    wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""
    assert codes(body, 128) == (set() if fence else {"copy-without-fence"})


@pytest.mark.parametrize("barrier", ["", "bar.warp.sync -1;"])
def test_a_warp_publishes_the_map_that_one_lane_edited(barrier):
    body = f"""mad.lo.u32 %s, %t, 4, %s; st.shared.u32 [%s], 0; bar.warp.sync -1;
    setp.eq.u32 %q, %t, 0; @%q tensormap.replace.tile.rank.shared::cta.b1024.b32 [tile], 1;
    {barrier}
    tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned
        [%p], [tile], 128;"""
    assert codes(body, 32) == (set() if barrier else {"shuffle-hand-over"})
