"""Threads that store one value to one address: by construction, or only for these inputs."""

import pytest

from ir_tests.checker.snippets import codes

OWN, COMMON = "ld.global.u32 r, [own];", "ld.global.u32 r, [x];"
# Each makes v of r. With zeroed inputs all threads get the same.
FUNCTIONS = {
    "a magic number": "setp.eq.u32 p, r, 12345; selp.u32 v, 1, 0, p;",
    "a far threshold": "setp.gt.u32 p, r, 0xf0000000; selp.u32 v, 1, 0, p;",
    "not a number": "setp.nan.f32 p, r, r; selp.u32 v, 1, 0, p;",
    "a gather": "mad.wide.u32 d, r, 4, y; ld.global.u32 v, [d];",
    "a branch": "mov.u32 v, 0; setp.eq.u32 p, r, 0; @p bra JOIN; ld.global.u32 v, [y]; JOIN:",
    "a loop": """mov.u32 v, 0; L0: setp.eq.u32 p, r, 0; @p bra JOIN;
        add.u32 v, v, 3; shr.u32 r, r, 1; bra L0; JOIN:""",
    "a warp's vote": "setp.ne.u32 p, r, 0; vote.sync.any.pred p, p, -1; selp.u32 v, 1, 0, p;",
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(("load", "code"), [(OWN, "data-race"), (COMMON, "same-value-store")])
def test_a_function_of_each_thread_s_own_input_is_no_one_value(name, load, code):
    assert codes(f"{load} {FUNCTIONS[name]} st.global.u32 [flag], v;") == {code}


@pytest.mark.parametrize("name", ["a gather", "a branch"])
def test_a_reduction_makes_one_value_of_any(name):
    body = f"{OWN} {FUNCTIONS[name]} redux.sync.add.u32 v, v, -1; st.global.u32 [flag], v;"
    assert codes(body, block=32) == set()


def test_a_value_stays_one_on_its_way_through_global_memory():
    body = f"""{COMMON} mad.wide.u32 d, t, 4, y; st.global.u32 [d], r;
        @first ld.global.u32 r, [d]; st.global.u32 [flag], r;"""
    assert codes(body, block=32) == set()
