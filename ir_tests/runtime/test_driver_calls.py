"""What a launch hands to the driver, which is replaced here so that no GPU is needed."""

import ctypes
import gc
import weakref
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from cuda.bindings import driver

import nvsync
from nvsync.launches import checked_arguments
from nvsync.ops import watchdog_record
from nvsync.ptx.signatures import read_signatures
from nvsync.runtime import device, gpu_kernel, launching, watchdog
from nvsync.runtime.shortcuts import Shortcuts

OK = driver.CUresult.CUDA_SUCCESS


def ptx(parameters="", directives=""):
    return f""".version 9.0\n.target sm_90\n.address_size 64
.visible .entry k({parameters}) .reqntid 32 {directives} {{ ret; }}"""


class OnGpu:
    """An array at address 4096, as a producer with no stream describes it."""

    def __init__(self, host):
        self.shape, self.strides, self.dtype = host.shape, host.strides, host.dtype

    @property
    def __cuda_array_interface__(self):
        return {"version": 3, "data": (4096, False), "shape": self.shape, "typestr": self.dtype.str}


@pytest.fixture
def gpu(monkeypatch):
    """Records each launch and each tensor map."""
    seen = SimpleNamespace(launches=[], maps=[], sizes=(), record=None)

    class Library:
        def __init__(self, *_):
            self.code, self.watchdog = Mock(), seen.record
            self.code.get_kernel.return_value.handle = 1
            seen.library = weakref.ref(self)

    def launch(config, _, table, extra):
        pointers = (ctypes.c_void_p * len(seen.sizes)).from_address(table)
        seen.launches.append((config, [*map(ctypes.string_at, pointers, seen.sizes)]))
        return (OK,)

    def encode(*fields):
        seen.maps.append(fields)
        return OK, driver.CUtensorMap()

    card = Mock(compute_capability=(9, 0))
    monkeypatch.setattr(gpu_kernel, "current_device", lambda: card)
    monkeypatch.setattr(gpu_kernel, "ensure_context", Mock())
    monkeypatch.setattr(gpu_kernel, "_LoadedCubin", Library)
    monkeypatch.setattr(driver, "cuLaunchKernelEx", launch)
    monkeypatch.setattr(driver, "cuTensorMapEncodeTiled", encode)
    monkeypatch.setattr(driver, "cuStreamSynchronize", lambda _: (OK,))
    return seen


def compiled(*parts):
    return nvsync.compile(ptx(*parts), "sm_90")


def test_arguments_and_options_reach_the_driver(gpu):
    gpu.sizes = 1, 8, 4
    kernel = nvsync.load(compiled(".param .u8 a, .param .u64 b, .param .f32 c"))
    for byte in (-1, 255):  # by the shortcut, then the long way
        kernel.launch(byte, None, 1.5, grid=(4, 3), cluster=(2, 1), dependent=True, stream=9)
    for config, values in gpu.launches:
        assert values == [b"\xff", bytes(8), np.float32(1.5).tobytes()]
        assert (config.gridDimX, config.gridDimY, config.blockDimX) == (4, 3, 32)
        cluster, dependent = config.attrs
        assert (cluster.value.clusterDim.x, cluster.value.clusterDim.z) == (2, 1)
        assert dependent.value.programmaticStreamSerializationAllowed == 1
        assert (int(config.hStream), config.numAttrs, len(gpu.launches)) == (9, 2, 2)
    with pytest.raises(nvsync.InputError, match="cannot hold 256"):
        kernel.launch(256, None, 1.5)


def test_each_launch_has_its_own_grid(gpu):
    kernel = nvsync.load(compiled())
    for grid in ((4, 3, 2), 5, (6, 7), np.int64(8), [9, 2], None):
        kernel.launch(grid=grid)
        config, _ = gpu.launches[-1]
        sizes = config.gridDimX, config.gridDimY, config.gridDimZ
        assert sizes == (*np.ravel(grid or 1), 1, 1)[:3]
    for grid in (2.0, (1, 1, 1, 1), (), -1, (2, 1.5)):
        with pytest.raises(nvsync.InputError, match="the grid"):
            kernel.launch(grid=grid)


def test_where_blocks_are_clusters_the_driver_is_given_clusters(gpu):
    nvsync.launch(compiled("", ".reqnctapercluster 2 .blocksareclusters"), grid=6)
    assert gpu.launches[0][0].gridDimX == 3


def test_a_cluster_follows_the_machine_code_and_not_the_ptx(gpu):
    older = ptx().replace("sm_90", "sm_80")
    nvsync.launch(nvsync.compile(older, "sm_90"), cluster=2)
    assert gpu.launches[0][0].attrs[0].value.clusterDim.x == 2
    with pytest.raises(nvsync.LaunchError, match="code for sm_80 does not run on this"):
        nvsync.launch(nvsync.compile(older, "sm_80"))  # so no GPU with clusters could be given one


VALUES = [
    *(0, -1, True, 200, 2**31, -(2**31) - 1, 2**63, 2**64, 2**60 + 2**36 + 1, np.uint8(255)),
    *(np.int64(-5), 0.1, 1e39, float("inf"), np.float16(2), np.float32(0.1), np.float64(1e300)),
    *(None, ctypes.c_void_p(8), "1", np.zeros(1)),
]


@pytest.mark.parametrize("typ", ["u8", "s16", "b16", "u32", "b32", "f32", "u64", "f64", "u64 .ptr"])
def test_a_shortcut_gives_what_the_long_way_does_or_declines(typ):
    kernel = read_signatures(ptx(f".param .{typ} p")).kernels["k"]
    shortcuts, taken = Shortcuts(*kernel.parameters), 0
    for value in VALUES:
        try:
            quick = shortcuts[type(value)](value, 1)
        except Exception:
            continue
        taken += 1
        assert (quick,) == checked_arguments(kernel, [value])
    assert taken >= 2


@pytest.mark.parametrize(
    ("dtype", "element"), [("i4", "INT32"), ("u4", "UINT32"), ("i2", "UINT16"), ("f2", "FLOAT16")]
)
def test_a_tensor_map_is_encoded_once_with_its_type_and_innermost_axis_first(gpu, dtype, element):
    kernel = nvsync.load(compiled(".param .align 64 .b8 m[128]"))
    array = np.zeros((3, 5, 16), dtype)
    for _ in range(2):
        kernel.launch(nvsync.TensorMap(OnGpu(array), box=(np.int64(1), 2, 8), swizzle="32B"))
    ((kind, rank, address, shape, strides, box, *_, swizzle, _, _),) = gpu.maps
    assert kind.name.endswith(f"_{element}") and swizzle.name.endswith("_32B")
    assert (rank, address, [*map(int, shape)], [*map(int, box)]) == (3, 4096, [16, 5, 3], [8, 2, 1])
    assert [*map(int, strides[:2])] == [array.strides[1], array.strides[0]]


def test_an_unheard_trap_is_reported_and_nothing_is_torn_down(gpu, monkeypatch):
    """Unloading a library waits for its kernel, which here never ends."""
    gpu.record = watchdog.Record()
    wait = watchdog_record.describe_wait(nvsync.Location("k.py", 3), "full", "its phase", 1, [])
    entry = watchdog_record.THREAD.pack(1, *[0] * 9) + wait
    gpu.record._memory[64 : 64 + len(entry)] = entry
    monkeypatch.setattr(driver, "cuStreamQuery", lambda _: (driver.CUresult.CUDA_ERROR_NOT_READY,))
    monkeypatch.setattr(watchdog, "_TRAP_SECONDS", 0.01)
    with pytest.raises(nvsync.watchdog.WatchdogError, match=r"k\.py:3.* on full for its phase"):
        nvsync.launch(compiled())
    gc.collect()
    assert gpu.library() is not None


def test_the_backend_is_the_only_way_to_the_gpu(monkeypatch):
    backend = Mock(**{"queue_at_once.return_value": False})
    monkeypatch.setattr(launching, "open_backend", lambda *_: backend)
    binary = compiled(".param .u32 n")
    nvsync.launch(binary, 7, grid=2)
    nvsync.load(binary).launch(7, grid=2)
    records = [call.args[0] for call in backend.queue.call_args_list]
    assert [(r.shape.grid, r.arguments) for r in records] == [((2, 1, 1), (b"\7\0\0\0",))] * 2


@pytest.mark.parametrize(("capability", "target"), [((10, 7), "sm_107a"), ((13, 0), None)])
def test_the_local_target_of_a_newer_gpu(monkeypatch, capability, target):
    monkeypatch.setattr(device, "gpu_available", lambda: True)
    monkeypatch.setattr(device, "call", Mock(side_effect=capability))
    monkeypatch.setattr(driver, "cuCtxGetDevice", lambda: (0, 0))
    assert nvsync.local_target() == target
