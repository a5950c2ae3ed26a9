"""A kernel's printf and assert. ir_tests/hosts/cuda holds more formats to a GPU's output."""

import numpy as np

import nvsync
from ir_tests.checker.snippets import assembled, check

DECLARED = """.extern .func (.param .b32 n) vprintf(.param .b64 a, .param .b64 b);
.extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d,
                           .param .b64 e);"""
PRINT = """{ .local .align 8 .b32 values[4]; .param .b64 a; .param .b64 b; .param .b32 n;
st.local.u32 [values], cta; st.local.u32 [values+4], t;
cvta.global.u64 d, text; cvta.local.u64 e, values; st.param.b64 [a], d; st.param.b64 [b], e;
call (n), vprintf, (a, b); }"""


def with_text(text):
    return f"{DECLARED}\n.global .b8 text[{len(text) + 1}] = {{{', '.join(map(str, text))}}};"


def test_each_thread_prints_once_and_an_unset_value_is_a_question_mark(capsys):
    binary = assembled(PRINT, outside=with_text(b"%d.%02d %d %n\n"))
    nvsync.simulate(binary, np.zeros(1, np.uint32), None, None, grid=2, block=2)
    assert capsys.readouterr().out.splitlines() == [
        f"{cta}.0{thread} ? %n" for cta in (0, 1) for thread in (0, 1)
    ]


def test_a_failed_assertion_is_quoted():
    body = """@!second bra END; cvta.global.u64 d, text;
    { .param .b64 a; .param .b32 c; st.param.b64 [a], d; st.param.b32 [c], 7;
      call __assertfail, (a, a, c, a, a); }"""
    (finding,) = check(body, outside=with_text(b"n < 1"), grid=3).findings
    assert (finding.code, finding.message) == ("trap", "the assertion `n < 1` fails")
