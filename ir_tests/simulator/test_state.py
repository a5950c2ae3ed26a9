"""What one instruction or run leaves behind must not change the meaning of another."""

import numpy as np
import pytest

import nvsync
from ir_tests.checker.snippets import assembled, codes, is_proved, kernel
from nvsync.launches import LaunchShape
from nvsync.ptx.module import read_module
from nvsync.simulator.machine import Limits, Machine
from nvsync.simulator.memory import Memory
from nvsync.simulator.program import Image, Program
from nvsync.simulator.tasks import Grid

SYNC, COUNT = "barrier.sync 0;", "barrier.red.popc.u32 v, 0, leader;"


def by_halves(first, second=None):
    """The halves of each warp execute an instruction each."""
    return f"setp.lt.u32 q, lane, 16; @q {first} @!q {second or first}"


@pytest.mark.parametrize("before", ["", SYNC, "barrier.red.or.pred p, 0, first;"])
def test_split_warps_do_the_barrier_operation_that_they_stand_at(before):
    body = f"mov.u32 v, 0; {before and by_halves(before)} {by_halves(COUNT)} {by_halves(SYNC)}"
    out = np.zeros(64, np.uint32)
    nvsync.simulate(assembled(f"{body} st.u32 [own], v;"), out, None, None, block=64)
    assert out.tolist() == [32] * 64


def test_the_lanes_of_a_warp_must_agree_on_a_barrier_operation():
    assert codes(by_halves(SYNC, COUNT)) == {"divergent"}


@pytest.mark.parametrize(
    "known_if_v_is_zero",
    [
        "add.u32 r, v, 1; and.b32 r, r, 1; div.u32 w, 1, r;",
        "ld.shared.u32 r, [slot]; selp.u32 w, 1, r, p;",
        "ld.shared.u32 w, [slot]; @p mov.u32 w, 1;",
        "ld.shared.u32 r, [slot]; setp.eq.u32 q, r, 0; or.pred q, q, p; selp.u32 w, 1, 0, q;",
    ],
)
def test_what_is_unknown_only_under_made_up_inputs_stops_nothing(known_if_v_is_zero):
    """The lanes store one loaded value, so the kernel runs again on other inputs."""
    body = f"""ld.u32 v, [x]; setp.eq.u32 p, v, 0; {known_if_v_is_zero}
        setp.eq.u32 q, w, 7; @q bra END; mad.wide.u32 d, t, 0, x; ld.u32 v, [d]; st.u32 [y], v;"""
    assert is_proved(body, block=32)


@pytest.mark.parametrize(("base", "expected"), [(0x1000, []), (0x1004, ["unmodelled"])])
def test_host_memory_that_starts_between_two_vectors_is_not_misread(base, expected):
    memory, address = Memory(), (0x60 << 40) + base
    memory.add("host", np.zeros(64, np.uint8), address=address)
    module = read_module(kernel("ld.v2.u32 {v, w}, [x];"), "k.ptx")
    program = Program(Image([module], memory), module.functions["k"])
    parameters = np.array([(address | 15) + 1, 0, 0], np.uint64).view(np.uint8)
    grid = Grid(program, LaunchShape((1, 1, 1), (1, 1, 1), None), parameters)
    assert [problem.code for problem in Machine(memory, [grid], Limits(100)).run()] == expected
