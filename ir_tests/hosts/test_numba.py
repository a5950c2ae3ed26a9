"""The builders inside numba-cuda kernels, which libNVVM compiles."""

import inspect
import subprocess
import sys

import numpy as np
import pytest

import nvsync

cuda = pytest.importorskip("numba.cuda")
host = pytest.importorskip("nvsync.hosts.numba")
barrier, named, mbarrier, fence, warp = (
    host.barrier,
    host.named,
    host.mbarrier,
    host.fence,
    host.warp,
)
flags, semaphore, grid, pipeline, copy = (
    host.flags,
    host.semaphore,
    host.grid,
    host.pipeline,
    host.copy,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*(Grid size|Host array)")
LANES = np.arange(64, dtype=np.int32)
UPPER_WARP = named.Group("upper", count=32, first=32)


@pytest.fixture(autouse=True)
def bounded_waits(monkeypatch):
    monkeypatch.setenv("NVSYNC_WATCHDOG", "5")


@pytest.fixture(params=[pytest.param("gpu", marks=pytest.mark.gpu), "simulator"])
def run(request):
    def on_gpu(kernel, *args, grid=1):
        cuda.jit(kernel)[grid, 64](*args)

    def checked_and_simulated(kernel, *args, grid=1):
        report = host.check(kernel, *args, grid=grid, block=64)
        assert (report.verdict, report.findings) == ("verified", ()), str(report)
        host.simulate(kernel, *args, grid=grid, block=64)

    return on_gpu if request.param == "gpu" else checked_and_simulated


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(index for index, line in enumerate(lines) if text in line)


def test_named_barriers_elect_and_red(run):
    def kernel(out):
        tile, t = cuda.shared.array(32, np.int32), cuda.threadIdx.x
        if t < 32:
            tile[t] = t * t
            named.arrive("full", count=64)
        else:
            named.sync("full", count=64)
            out[t - 32] = tile[63 - t]
        out[32 + t] = barrier.red("popc", warp.elect(), id=1)

    out = np.zeros(96, np.int32)
    run(kernel, out)
    assert out.tolist() == [n * n for n in range(31, -1, -1)] + [2] * 64


def test_mbarriers_fences_and_copies(run):
    def kernel(source, out):
        bars, t = cuda.shared.array(2, np.int64), cuda.threadIdx.x
        tile = cuda.shared.array(64, np.int32, alignment=16)
        if t == 0:
            mbarrier.init(bars, 1)
            mbarrier.init(bars[1:], 64)
            fence.proxy_async()
        barrier.sync()
        if t == 0:
            mbarrier.arrive(bars, expect_tx=256)
            copy.bulk_load(tile, source, 256, mbarrier=bars)
        mbarrier.wait(bars, parity=0)
        tile[t] += 1
        mbarrier.wait(bars[1:], token=mbarrier.arrive(bars[1:]))
        out[t] = tile[63 - t]

    out = np.zeros(64, np.int32)
    run(kernel, LANES.copy(), out)
    np.testing.assert_array_equal(out, LANES[::-1] + 1)


def test_flags_over_a_group_and_the_semaphore(run):
    def kernel(data, words):
        t, cta = cuda.threadIdx.x, cuda.blockIdx.x
        if t >= 32:
            flags.wait_lt(words, 0, cta, group=UPPER_WARP)
            data[95 - t] = data[95 - t] * 10 + cta + 1
            flags.arrive_inc(words, 0, group=UPPER_WARP)
        semaphore.wait(words, 1, cta)
        if t < 32:
            data[t] = data[t] * 10 + 3 - cta
        semaphore.release(words, 1, cta + 1)

    data = np.zeros(64, np.int32)
    run(kernel, data, np.zeros(2, np.int32), grid=3)
    assert data.tolist() == [321] * 32 + [123] * 32


def test_the_grid_barrier_in_a_loop(run):
    def kernel(data, state):
        everyone, i = grid.create(state), cuda.grid(1)
        for _ in range(3):
            value = data[(i + 64) % len(data)]
            grid.sync(everyone)
            data[i] = value
            grid.arrive(everyone)
            grid.wait(everyone)

    data = np.arange(256, dtype=np.int32)
    run(kernel, data, np.zeros(grid.STATE_BYTES, np.uint8), grid=4)
    np.testing.assert_array_equal(data, np.roll(np.arange(256), -192))


@pytest.mark.gpu
def test_numba_refuses_a_grid_barrier_that_cannot_be_resident():
    @cuda.jit
    def kernel(state):
        grid.sync(grid.create(state))

    with pytest.raises(Exception, match="exceeds the limit"):
        kernel[100_000, 64](np.zeros(grid.STATE_BYTES, np.uint8))


@pytest.mark.parametrize("feed", ["threads", "cp_async"])
def test_the_pipeline(run, feed):
    by_copy = feed == "cp_async"

    def kernel(rows, out):
        ring, t = cuda.shared.array((2, 32), np.int32), cuda.threadIdx.x
        pipe = pipeline.create(2, producers=32, consumers=32, feed=feed)
        for row in range(len(rows)):
            if t < 32:
                stage = pipeline.acquire(pipe)
                if by_copy:
                    copy.cp_async(ring[stage, t:], rows[row, t:], 4)
                else:
                    ring[stage, t] = rows[row, t]
                pipeline.commit(pipe)
            else:
                out[t - 32] += ring[pipeline.wait(pipe), 63 - t]
                pipeline.release(pipe)

    rows, out = np.arange(7 * 32, dtype=np.int32).reshape(7, 32), np.zeros(32, np.int32)
    run(kernel, rows, out)
    np.testing.assert_array_equal(out, rows.sum(axis=0)[::-1])


def test_a_deadlock_is_named_at_the_kernels_line():
    def kernel():
        bar = cuda.shared.array(1, np.int64)
        mbarrier.init(bar, 65, pred=cuda.threadIdx.x == 0)
        barrier.sync()
        mbarrier.wait(bar, token=mbarrier.arrive(bar))

    (finding,) = host.check(kernel, block=64).errors
    assert (finding.kind, finding.location.line) == ("deadlock", line_of(kernel, "mbarrier.wait"))


@pytest.mark.parametrize(
    ("arch", "barrier_id", "culprit", "message"),
    [
        ("sm_90", 16, "barrier.sync", "from 0 to 15, not 16"),
        ("sm_80", 1, "fence.proxy_async", "needs sm_90, target is sm_80"),
    ],
)
def test_a_mistake_is_named_at_the_kernels_line(arch, barrier_id, culprit, message):
    def kernel():
        barrier.sync(barrier_id)
        fence.proxy_async()

    with pytest.raises(nvsync.BuilderError, match=message) as raised:
        host.check(kernel, block=64, arch=arch)
    location = raised.value.location
    assert location == nvsync.Location(__file__, line_of(kernel, culprit))


def test_an_array_in_the_wrong_memory_is_named_and_does_not_crash_libnvvm():
    def kernel():
        flags.arrive_inc(cuda.shared.array(1, np.int32), 0)

    (finding,) = host.check(kernel, block=64).errors
    assert (finding.code, finding.location.line) == ("wrong-space", line_of(kernel, "arrive_inc"))


def test_complex_numbers_and_tuples_are_passed_as_numba_does():
    def kernel(out, wide, narrow, pair):
        out[0] = wide.imag + narrow.real + pair[1]

    out = np.zeros(1)
    host.simulate(kernel, out, 1 + 2j, np.complex64(10 + 20j), (100, 200), block=1)
    assert out[0] == 212


def test_a_wrong_option_lists_the_right_ones():
    def kernel():
        fence.thread(scope="block")

    with pytest.raises(nvsync.BuilderError, match=r"(?s)scope cannot be 'block'.*'cta'") as raised:
        host.check(kernel, block=64)
    assert raised.value.location.line == line_of(kernel, "fence.thread")


def test_an_older_target_gets_the_equivalent():
    def kernel(out):
        out[cuda.threadIdx.x] = warp.elect()

    out = np.zeros(64, np.int32)
    host.simulate(kernel, out, block=64, arch="sm_75")
    assert out.reshape(2, 32).sum(axis=1).tolist() == [1, 1]


def test_a_names_id_is_an_immediate_that_avoids_later_constants():
    def kernel():
        named.sync("mine", count=64)
        barrier.sync(1)

    assert "barrier.sync.aligned 2, 64" in cuda.compile_ptx(kernel, (), cc=(9, 0))[0]


def test_a_name_in_a_device_function_is_refused():
    def helper():
        named.sync("pair", count=64)

    with pytest.raises(nvsync.BuilderError, match='inline="always"'):
        cuda.compile_ptx(helper, (), device=True, cc=(9, 0))


@pytest.mark.gpu
def test_names_avoid_the_constants_of_device_functions():
    @cuda.jit(device=True)
    def helper():
        barrier.sync(1, count=64)

    def kernel():
        named.sync("mine", count=64)
        helper()

    ptx, _ = cuda.compile_ptx(kernel, (), cc=(9, 0))
    assert "barrier.sync.aligned 2, 64" in ptx


def test_a_call_from_plain_python_is_refused():
    with pytest.raises(nvsync.BuilderError, match="inside a @cuda"):
        barrier.sync()


BESIDE_THE_CPU_JIT = """
import numba, nvsync
from llvmlite import binding

def cpu_sum():
    return numba.njit(lambda n: sum([i for i in range(n)]))(100)

triple = binding.get_process_triple()
assert cpu_sum() == 4950
import nvsync.hosts.numba
assert nvsync.compile("define ptx_kernel void @k() { ret void }", "sm_90").cubin
assert cpu_sum() == 4950 and binding.get_process_triple() == triple
assert nvsync.compile("define ptx_kernel void @j() { ret void }", "sm_90").cubin
"""


def test_numbas_cpu_jit_and_our_toolchain_share_a_process():
    done = subprocess.run(
        [sys.executable, "-c", BESIDE_THE_CPU_JIT], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")


def copying(rows, out, step):
    tile, bar = cuda.shared.array(8, np.float32, alignment=16), cuda.shared.array(1, np.int64)
    mbarrier.init(bar, 1)
    fence.mbarrier_init()
    mbarrier.arrive(bar, expect_tx=32)
    copy.bulk_load(tile, rows[::2, ::step], 32, mbarrier=bar)
    mbarrier.wait(bar, parity=0)
    out[0] = tile[7]


def flagging(words, out, step):
    flags.arrive_inc(words[0, ::step], 1)


@pytest.mark.parametrize(("kernel", "call"), [(copying, "bulk_load"), (flagging, "arrive_inc")])
def test_a_view_may_not_be_read_over_its_gaps(kernel, call):
    rows, out = np.zeros((4, 16), np.float32), np.zeros(1, np.float32)
    assert host.check(kernel, rows, out, 1, block=1).verdict == "verified"
    (error,) = host.check(kernel, rows, out, 2, block=1).errors
    assert (error.code, error.location.line) == ("trap", line_of(kernel, call))
