import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import nvsync
from nvsync.launches import describe_launch, host_spans, write_back
from nvsync.ptx.module import read_module

STORE = "ld.param.u64 g, [p]; red.global.add.u32 [g], 1;"


def ptx(target="sm_90", directives=".reqntid 1", body=STORE, before=""):
    return f""".version 9.0\n.target {target}\n.address_size 64\n{before}
.entry k(.param .u64 p) {directives} {{ .reg .b64 g; {body} ret; }}"""


def describe(text, **options):
    return describe_launch([read_module(text)], [None], **options)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (ptx(directives=".reqntid 1 .maxclusterrank 2"), {"cluster": (2, 2)}, "allows 2 CTAs"),
        (ptx("sm_80"), {"cluster": 4}, "a cluster needs sm_90"),
        (ptx("sm_86"), {"shared": 99 * 1024 + 1}, "can have 101376 bytes"),
        (ptx(directives=".reqntid 32, 32, 2"), {}, "at most 1024 in all"),
        (ptx(directives=".reqntid 1 .reqnctapercluster 8, 4"), {}, "at most 16 in all"),
    ],
)
def test_what_cuda_would_not_launch_is_refused_by_every_verb(text, options, message):
    for verb in (describe, nvsync.check, lambda text, **o: nvsync.simulate(text, None, **o)):
        with pytest.raises(nvsync.InputError, match=message):
            verb(text, **options)


def test_static_shared_memory_counts_only_where_the_kernel_can_reach_it():
    before = """.shared .b8 callee_s[1000]; .shared .b8 unused[20000];
        .func f() { st.shared.u8 [callee_s+1], 0; ret; }"""
    text = ptx("sm_75", body=".shared .b8 own[24]; mov.u64 g, own; call f;", before=before)
    assert describe(text, shared=63 * 1024).shared == 63 * 1024
    with pytest.raises(nvsync.InputError, match="can have 64512 bytes"):
        describe(text, shared=63 * 1024 + 1)


def test_the_widest_block_is_the_kernel_s_bound():
    text = ptx(directives=".maxntid 64, 2")
    assert describe(text, widest_block=True).shape.block == (64, 2, 1)
    assert describe(text, widest_block=True, block=32).shape.block == (32, 1, 1)
    with pytest.raises(nvsync.InputError, match="no fixed block"):
        describe(text)


def test_the_grid_counts_ctas_where_blocks_are_clusters(run):
    text = ptx(directives=".reqntid 1 .reqnctapercluster 2 .blocksareclusters")
    ctas = np.zeros(1, np.int32)
    run(nvsync.compile(text, "sm_90"), ctas, grid=4)
    assert ctas[0] == 4


class Tensor:
    def __init__(self, data):
        self.data = data

    def __dlpack__(self, **options):
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.data.__dlpack_device__()


class OldTensor(Tensor):
    def __dlpack__(self, stream=None):
        return self.data.__dlpack__()


class TensorThatIgnoresTheVersion(Tensor):
    def __dlpack__(self, **_):
        return self.data.__dlpack__()


@pytest.mark.parametrize("kind", [Tensor, OldTensor, TensorThatIgnoresTheVersion])
def test_results_reach_a_dlpack_tensor_of_any_version(run, kind):
    data = np.array([6], np.int32)
    run(nvsync.compile(ptx(), "sm_90"), kind(data))
    assert data[0] == 7


def test_a_dlpack_tensor_that_says_it_is_read_only_stays_so():
    data = np.frombuffer(bytes(4), np.int32)
    (view,) = describe_launch([read_module(ptx())], [Tensor(data)]).arguments
    assert not view.flags.writeable


def test_only_a_view_s_own_elements_are_written_back():
    data = np.zeros(8, np.int16)
    assert host_spans([data[:3], data[2:4], data[6:]]) == [
        (data.ctypes.data + start, data.ctypes.data + end) for start, end in ((0, 8), (12, 16))
    ]
    write_back(data[::-2], np.arange(8, dtype=np.int16).view(np.uint8), 14)
    assert data.tolist() == [0, 1, 0, 3, 0, 5, 0, 7]


RAW = np.zeros(16, np.uint8)


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (np.zeros(64, np.int32), {"box": (4,), "fill": "nan"}, "int32 cannot be filled"),
        (RAW[:0], {"box": (16,)}, r"shape \(0,\)"),
        (as_strided(RAW, (2**32 + 1,), (1,)), {"box": (16,)}, "shape"),
        (as_strided(RAW, (2, 16), (2**40, 1)), {"box": (1, 16)}, "strides"),
        (np.zeros(8, np.complex128), {"box": (4,)}, "elements of 16 bytes"),
    ],
    ids=range(5),
)
def test_a_tensor_map_past_the_driver_s_limits_is_refused(array, options, message):
    with pytest.raises(nvsync.InputError, match=message):
        nvsync.TensorMap(array, **options)


def test_a_tensor_map_s_box_becomes_python_integers():
    box = nvsync.TensorMap(RAW, box=[np.int64(16)]).box
    assert box == (16,) and type(box[0]) is int


def test_what_is_no_array_is_named():
    with pytest.raises(nvsync.InputError, match="an array with a shape, not Tensor"):
        nvsync.TensorMap(Tensor(RAW), box=(16,))
    with pytest.raises(nvsync.InputError, match=r"an array or an integer \(.u64\), not bytearray"):
        describe_launch([read_module(ptx())], [bytearray(4)])
