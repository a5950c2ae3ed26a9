import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from llvmlite import ir

import nvsync
from ir_tests.kernels import finish, start_kernel
from ir_tests.toolchain.modules import run_script
from nvsync import barrier, copy, fence, shared, sreg
from nvsync.ops.kernel import TENSOR_MAP
from nvsync.ops.operands import F16, F32, F64, I8, I16, I32, I64

INTS = I32.as_pointer(1)


def global_index(b):
    return b.add(b.mul(sreg.cta_index(b), sreg.thread_count(b)), sreg.thread_index(b))


def add_kernel(**options):
    """out[i] = source[i] + step"""
    b, out, source, step = start_kernel(INTS, INTS, I32, **options)
    i = global_index(b)
    b.store(b.add(b.load(b.gep(source, [i])), step), b.gep(out, [i]))
    return finish(b)


@pytest.fixture(scope="module")
def add():
    return add_kernel(max_threads=256)


def test_three_dimensional_grid_and_block(run, add):
    source = np.arange(12 * 64, dtype=np.int32)
    out = np.zeros_like(source)
    run(add, out, source, -5, grid=(2, 3, 2), block=(8, 4, 2))
    np.testing.assert_array_equal(out, source - 5)


def test_scalars_of_every_kind_arrive(run):
    types = (I8, I16, I32, I64, F16, F32, F64)
    b, out, *scalars = start_kernel(I64.as_pointer(1), *types, block=1)
    for index, scalar in enumerate(scalars):
        b.store(scalar, b.bitcast(b.gep(out, [I32(index)]), scalar.type.as_pointer(1)))
    given = (np.int8(-3), 65535, -7, 2**63, np.float16(1.5), 0.1, 3)
    stored = np.zeros(len(types), np.uint64)
    run(finish(b), stored, *given)
    dtypes = ("i1", "u2", "i4", "u8", "f2", "f4", "f8")
    for word, dtype, value in zip(stored, dtypes, given, strict=True):
        assert np.frombuffer(word.tobytes(), dtype)[0] == np.dtype(dtype).type(value)


def test_a_struct_of_any_size_arrives_by_value(run):
    text = """.version 8.0\n.target sm_90\n.address_size 64
    .visible .entry k(.param .u8 a, .param .align 8 .b8 s[40], .param .u64 p) .reqntid 1 {
        .reg .b64 g, v; ld.param.u64 g, [p]; ld.param.u64 v, [s+32]; st.global.u64 [g], v; ret; }"""
    out = np.zeros(1, np.int64)
    run(nvsync.compile(text, "sm_90"), 1, np.arange(5).view("V40")[0], out)
    assert out[0] == 4


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8", "u8"])
def test_a_tensor_map_keeps_its_sign(run, dtype):
    text = """.version 8.0\n.target sm_90\n.address_size 64
    .visible .entry k(.param .align 64 .b8 m[128]) .reqntid 1 {
        .reg .b64 g; .reg .b32 r; .shared .align 128 .b32 tile[4];
        mov.u64 g, m; cvta.param.u64 g, g; mov.u32 r, -1;
        st.shared.v4.u32 [tile], {r, r, r, r}; fence.proxy.async;
        cp.reduce.async.bulk.tensor.1d.global.shared::cta.min.tile.bulk_group [g, {0}], [tile];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; ret; }"""
    array = np.full(16 // int(dtype[1]), 5, dtype)
    run(nvsync.compile(text, "sm_90"), nvsync.TensorMap(array, box=array.shape))
    assert (array == (-1 if dtype[0] == "i" else 5)).all()


def test_overlapping_host_arrays_stay_one_memory(run):
    b, whole, tail = start_kernel(INTS, INTS, block=1)
    b.store(I32(5), tail)
    b.store(b.load(b.gep(whole, [I32(4)])), whole)
    data = np.zeros(8, np.int32)
    run(finish(b), data, data[4:])
    assert data.tolist() == [5, 0, 0, 0, 5, 0, 0, 0]


def test_a_read_only_array_is_an_input(run, add):
    source = np.frombuffer(np.arange(32, dtype=np.int32).tobytes(), np.int32)
    out = np.zeros(32, np.int32)
    run(add, out, source, 1, block=32)
    np.testing.assert_array_equal(out, source + 1)


@pytest.mark.parametrize("fixed", [True, False])
@pytest.mark.parametrize("size", [2, 16])
def test_the_grid_counts_ctas_when_there_are_clusters(run, fixed, size):
    b, out = start_kernel(INTS, block=1, cluster=size if fixed else None)
    b.store(sreg.cluster_ctarank(b), b.gep(out, [sreg.ctaid(b)]))
    ranks = np.full(4 * size, -1, np.int32)
    run(finish(b), ranks, grid=3 * size, cluster=None if fixed else size)
    assert ranks.tolist() == [*range(size)] * 3 + [-1] * size


def test_dynamic_shared_memory_above_48_kib(run):
    b, out = start_kernel(INTS, block=64)
    size = 200 * 1024
    last = shared.dynamic(b, I32, offset=size - 256)
    t = sreg.tid(b)
    b.store(t, b.gep(last, [t]))
    barrier.sync(b)
    b.store(b.load(b.gep(last, [b.sub(I32(63), t)])), b.gep(out, [t]))
    result = np.zeros(64, np.int32)
    run(finish(b), result, shared=size)
    assert result.tolist() == [*range(63, -1, -1)]


ARRAY = np.zeros(64, np.int32)


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ((ARRAY, ARRAY), {}, r"takes 3 arguments \(pointer, pointer, u32\), not 2"),
        ((ARRAY, 4, 4), {}, "parameter 1 of k takes a pointer, not int"),
        (([1], ARRAY, 4), {}, "parameter 0 of k takes a pointer, not list"),
        ((ARRAY, ARRAY, ARRAY), {}, "parameter 2 of k takes an integer .* not ndarray"),
        ((ARRAY, ARRAY, 1.5), {}, "takes an integer .* not float"),
        ((ARRAY, ARRAY, 2**32), {}, "32-bit integer, which cannot hold 4294967296"),
        ((ARRAY.astype(object), ARRAY, 1), {}, "not of Python objects"),
        ((ARRAY, ARRAY, 1), {"block": None}, "no fixed block shape"),
        ((ARRAY, ARRAY, 1), {"block": 512}, "allows 256 threads in a block, not 512"),
        ((ARRAY, ARRAY, 1), {"block": (64, 64)}, "at most 1024 in all"),
        ((ARRAY, ARRAY, 1), {"grid": 0}, "must lie between 1 and"),
        ((ARRAY, ARRAY, 1), {"grid": 2.0}, "one to three integers"),
        ((ARRAY, ARRAY, 1), {"grid": 3, "cluster": 2}, "not a multiple of the cluster"),
        ((ARRAY, ARRAY, 1), {"kernel": "other"}, "no kernel 'other'\n.*one of k"),
    ],
)
def test_a_wrong_call_is_named_before_the_gpu_is_touched(add, args, options, message):
    with pytest.raises(nvsync.InputError, match=message):
        nvsync.launch(add, *args, **{"block": 32, **options})


def test_a_block_other_than_the_kernel_s_own_is_refused():
    with pytest.raises(nvsync.InputError, match=r"requires the block \(64, 1, 1\)"):
        nvsync.launch(add_kernel(block=64), ARRAY, ARRAY, 1, block=32)


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (np.zeros((8, 8), np.float32), {"box": (8,)}, "box must be 2 sizes"),
        (np.zeros((8, 8), np.float32), {"box": (8, 2)}, "rows of 8 bytes"),
        (np.zeros((8, 64), np.float32), {"box": (8, 16), "swizzle": "32B"}, "rows of 64 bytes"),
        (np.zeros((8, 7), np.float32), {"box": (8, 4)}, r"strides \(28, 4\)"),
        (np.zeros(8, np.float32), {"box": (8,), "fill": "one"}, "'zero', 'nan'"),
        ([1, 2], {"box": (2,)}, "needs an array"),
    ],
)
def test_a_tensor_map_that_the_hardware_cannot_hold_is_refused(array, options, message):
    with pytest.raises(nvsync.InputError, match=message):
        nvsync.TensorMap(array, **options)


def test_without_a_gpu_the_error_points_to_the_simulator(add):
    if nvsync.gpu_available():
        pytest.skip("there is a GPU")
    with pytest.raises(nvsync.LaunchError, match=r"nvsync\.simulate"):
        nvsync.launch(add, ARRAY, ARRAY, 1, block=32)


@pytest.mark.gpu
class TestOnTheGpu:
    def test_torch_tensors_on_a_torch_stream(self, add):
        torch = pytest.importorskip("torch")
        stream = torch.cuda.Stream()
        source = torch.arange(64, dtype=torch.int32, device="cuda")
        out, on_host = torch.zeros_like(source), torch.zeros(64, dtype=torch.int32)
        kernel = nvsync.load(add)
        kernel.launch(out, source, 1, block=64, stream=stream)
        kernel.launch(out, out, 2, block=64, stream=stream.cuda_stream, dependent=True)
        kernel.wait(stream=stream)
        kernel.launch(on_host, out, 3, block=64)
        assert on_host.tolist() == [*range(6, 70)]

    def test_cupy_arrays_raw_addresses_and_the_array_interface(self, add):
        cupy = pytest.importorskip("cupy")
        data = cupy.arange(64, dtype="int32")

        class InterfaceOnly:
            __cuda_array_interface__ = data.__cuda_array_interface__

        nvsync.launch(add, data, InterfaceOnly(), 1, block=64, stream=cupy.cuda.Stream())
        nvsync.launch(add, ctypes.c_void_p(data.data.ptr), data, 1, block=64)
        assert data.tolist() == [*range(2, 66)]

    @pytest.mark.parametrize("library", ["cupy", "torch"])
    def test_a_loaded_kernel_follows_its_tensor_map_s_array(self, library):
        arrays = pytest.importorskip(library)
        b, tiles = start_kernel(TENSOR_MAP, block=1)
        tile = shared.array(b, I32, 4, align=128)
        for index in range(4):
            b.store(I32(7), b.gep(tile, [I32(index)]))
        fence.proxy_async(b)
        copy.tensor_store(b, tiles, [0, 1], tile)
        copy.bulk_commit_group(b)
        copy.bulk_wait_group(b)
        kernel, options = nvsync.load(finish(b)), {"device": "cuda"} if library == "torch" else {}
        data = arrays.zeros(32, dtype=arrays.int32, **options)
        for width in (8, 16, 8):
            kernel.launch(nvsync.TensorMap(data.reshape(-1, width), box=(1, 4)))
        kernel.wait()
        assert data.tolist() == [0] * 8 + ([7] * 4 + [0] * 4) * 2 + [0] * 8

    @pytest.mark.parametrize("grid", [0, 3, (2, 65536), 2**31])
    def test_a_wrong_grid_is_named_after_a_right_one(self, add, grid):
        data, kernel = pytest.importorskip("cupy").zeros(64, "int32"), nvsync.load(add)
        kernel.launch(data, data, 1, grid=2, block=32, cluster=2)
        with pytest.raises(nvsync.InputError, match="the grid"):
            kernel.launch(data, data, 1, grid=grid, block=32, cluster=2)
        assert data.tolist() == [1] * 64

    def test_host_arrays_in_a_context_that_another_library_made_current(self):
        run_script(f"""
            import numpy as np
            from cuda.bindings import driver
            from {__name__} import add_kernel
            driver.cuInit(0)
            driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
            data = np.zeros(32, np.int32)
            nvsync.launch(add_kernel(), data, data, 5, block=32)
            assert (data == 5).all()
        """)

    def test_a_thread_with_no_context_launches(self, add):
        cupy = pytest.importorskip("cupy")
        kernel, data, on_host = nvsync.load(add), cupy.zeros(64, "int32"), np.zeros(64, np.int32)
        address = ctypes.c_void_p(data.data.ptr)
        for out in (address, on_host):
            with ThreadPoolExecutor(1) as thread:
                thread.submit(kernel.launch, out, address, 1, block=64).result()
        assert (on_host == 2).all()

    def test_the_cubin_loads_in_cupy(self, add, tmp_path):
        cupy = pytest.importorskip("cupy")
        (tmp_path / "k.cubin").write_bytes(add.cubin)
        data = cupy.arange(64, dtype="int32")
        kernel = cupy.RawModule(path=str(tmp_path / "k.cubin")).get_function("k")
        kernel((1,), (64,), (data, data, np.int32(9)))
        assert data.tolist() == [*range(9, 73)]

    def test_the_cubin_loads_in_cuda_bindings(self, add):
        from cuda.bindings import driver as cu

        from nvsync.runtime.device import call, current_device

        current_device()
        kernel = call(cu.cuModuleGetFunction, call(cu.cuModuleLoadData, add.cubin), b"k")
        data = np.arange(64, dtype=np.int32)
        memory = call(cu.cuMemAlloc, data.nbytes)
        call(cu.cuMemcpyHtoD, memory, data, data.nbytes)
        arguments = (int(memory), int(memory), 9), (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int)
        call(cu.cuLaunchKernel, kernel, 1, 1, 1, 64, 1, 1, 0, 0, arguments, 0)
        call(cu.cuMemcpyDtoH, data, memory, data.nbytes)
        assert data.tolist() == [*range(9, 73)]

    @pytest.mark.parametrize("cluster", [None, 2])
    def test_a_cooperative_grid_fits_exactly_up_to_the_named_size(self, add, cluster):
        kernel = nvsync.load(add)
        most = kernel.max_resident_ctas(block=256, cluster=cluster)
        data = np.zeros(256 * (most + 2), np.int32)
        options = {"block": 256, "cluster": cluster, "cooperative": True}
        kernel.launch(data, data, 1, grid=most, **options)
        assert data.sum() == 256 * most
        with pytest.raises(nvsync.LaunchError, match=f"at most {most} CTAs"):
            kernel.launch(data, data, 1, grid=most + 2, **options)

    def test_too_much_shared_memory_names_the_limit(self, add):
        with pytest.raises(nvsync.LaunchError, match=r"can have \d+ bytes of dynamic shared"):
            nvsync.launch(add, ARRAY, ARRAY, 1, block=32, shared=1 << 20)

    def test_code_for_another_gpu_names_the_right_target(self):
        with pytest.raises(nvsync.LaunchError, match="compile for sm_"):
            nvsync.load(add_kernel(arch="sm_87"))

    def test_kernels_of_one_binary_share_its_globals(self):
        b, _ = start_kernel(INTS, block=1, name="put")
        cell = ir.GlobalVariable(b.module, I32, "cell", 1)
        cell.initializer = I32(0)
        b.store(I32(42), cell)
        b.ret_void()
        get = nvsync.kernel(b.module, "get", [INTS], block=1)
        b = ir.IRBuilder(get.append_basic_block())
        b.store(b.load(cell), get.args[0])
        binary, out = finish(b), np.zeros(1, np.int32)
        put = nvsync.load(binary, kernel="put")
        put.launch(None)
        nvsync.launch(binary, out, kernel="get")
        assert out[0] == 42


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (np.zeros(32, ">i4"), {}, "little-endian"),
        (None, {"grid": True}, "one to three integers"),
        (None, {"grid": b"2"}, "one to three integers"),
        (None, {"shared": -1}, "a number of bytes"),
        (None, {"kernel": ["k"]}, "no kernel"),
    ],
)
def test_a_wrong_launch_is_refused_before_a_gpu_is_needed(array, options, message):
    b, _ = start_kernel(I32.as_pointer(1), block=32)
    with pytest.raises(nvsync.InputError, match=message):
        nvsync.launch(finish(b), array, **options)
