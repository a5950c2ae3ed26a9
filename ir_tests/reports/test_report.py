"""What a report covers, waives, names and quotes."""

import json
import os
import subprocess
import sys
from inspect import signature
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import nvsync
from nvsync.reports import source_name
from nvsync_cli import reporting
from nvsync_cli.main import main

HEADER = ".version 8.0\n.target sm_90\n.address_size 64\n"
RACE = "ld.param.u64 a, [k_param_0]; st.global.u32 [a], t;"


def kernel(body, before="", name="k"):
    return f"""{HEADER}{before}
.entry {name}(.param .u64 k_param_0, .param .u32 k_param_1) .reqntid 64 {{
.reg .pred p; .reg .b64 a; .reg .b32 t, v;
{body.replace("START", "mov.u32 t, %tid.x;")}
ret; }}
"""


def race_at(file, line=2):
    return kernel(f".loc 1 {line} 0\nSTART {RACE}", f'.file 1 "{file}"')


def run(*arguments):
    return CliRunner().invoke(main, ["check", *arguments], catch_exceptions=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("waiver", "verdict"),
    [
        ("data-race", "verified"),
        ("data-race@k.cu", "verified"),
        ("data-race@src/k.cu:2", "verified"),
        ("data-race@./src/k.cu:2:7", "verified"),
        ("data-race@k.cu:3", "failed"),
        ("data-race@rc/k.cu", "failed"),
        ("deadlock", "failed"),
    ],
)
def test_a_waiver_covers_its_code_file_and_line(waiver, verdict):
    report = nvsync.check(race_at("src/k.cu"), ignore=[waiver])
    is_waived = verdict == "verified"
    assert (report.verdict, report.to_dict()["ignored_count"]) == (verdict, is_waived)
    assert ("1 finding ignored" in str(report)) == is_waived
    assert not report.every_schedule


@pytest.mark.parametrize("waiver", ["data-rase", "step-limit", "data-race@", "", 3])
def test_a_bad_waiver(waiver):
    with pytest.raises(nvsync.InputError, match="cannot ignore"):
        nvsync.check(race_at("k.cu"), ignore=waiver)


def test_what_follows_an_ignored_stop_is_not_verified():
    report = nvsync.check(kernel(f"START trap; {RACE}"), ignore="trap")
    assert (report.verdict, report.findings[0].code) == ("undecided", "ignored-stop")


def test_lines_that_never_ran_are_listed():
    helper = '.file 1 "k.cu"\n.func helper() {\n.loc 1 20 0\nbar.sync 0; ret; }'
    body = """START ld.param.u64 a, [k_param_0];
.loc 1 3 0
ld.global.u32 v, [a]; setp.ne.u32 p, v, 0;
.loc 1 4 0
@p st.global.u32 [a], t;
@!p bra done;
.loc 1 3 0
ld.global.u32 v, [a + 4];
call helper;
done:"""
    report = nvsync.check(kernel(body, helper))
    assert report.ok
    assert "never ran:\n  k.cu:4: store\n  k.cu:20: barrier\n" in str(report)
    assert [site["location"]["line"] for site in report.to_dict()["never_ran"]] == [4, 20]
    assert "k.cu:20: barrier" in report.to_html()


def test_a_stack_leads_through_inlined_and_real_calls_to_the_kernel():
    helper = """.file 1 "k.cu"\n.file 2 "lib/include/lib.h"
.func helper() {
.loc 2 30 0
.loc 2 7 0, function_name f, inlined_at 2 30 0
trap; }"""
    body = ".loc 1 9 0\n.loc 1 4 0, function_name g, inlined_at 1 9 0\ncall helper;"
    (site,) = nvsync.check(kernel(body, helper)).errors[0].sites
    assert [frame.line for frame in site.stack] == [7, 30, 4, 9]
    assert str(site.location) == "k.cu:4"
    assert site.render().endswith("called from k.cu:4\n    called from k.cu:9")


def test_faults_within_a_library_keep_their_own_lines():
    body = """.loc 1 100 0
START ld.param.u64 a, [k_param_0];
.loc 2 5 0, function_name f, inlined_at 1 100 0
st.global.u32 [a], t;
.loc 2 6 0, function_name f, inlined_at 1 100 0
st.global.u32 [a + 4], t;"""
    files = '.file 1 "x/include/device_kernel.h"\n.file 2 "x/include/mma.h"'
    places = [str(error.location) for error in nvsync.check(kernel(body, files)).errors]
    assert places == ["x/include/mma.h:5", "x/include/mma.h:6"]


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("plain", "plain"),
        ("_Z4scanPfi", "scan"),
        ("_ZN2ns4scanIfLi128EEEvPT_", "ns::scan<float, 128>"),
        ("_ZN3app6reduceB2v2B3abcE5ArrayIfLi1EE", "app::reduce"),
        ("_Z4hugeI1A" + "".join(f"1BIS{n}_S{n}_E" for n in range(99)) + "Evv", "huge<...>"),
        ("_Zbroken", "_Zbroken"),
    ],
    ids=range(6),
)
def test_source_names(symbol, name):
    assert source_name(symbol) == name


def test_a_kernel_is_chosen_by_either_spelling():
    floats, ints = "_ZN2ns4scanIfEEvPT_i", "_ZN2ns4scanIiEEvPT_i"
    text = kernel("", name=floats) + kernel("", name=ints).removeprefix(HEADER)
    for spelling in (
        floats,
        "ns::scan<float>",
        "scan< float >",
        "void ns::scan<float>(float*, int)",
    ):
        report = nvsync.check(text, kernel=spelling)
        assert (report.kernel, report.to_dict()["source_name"]) == (floats, "ns::scan<float>")
    assert str(report).startswith("ns::scan<float>: verified")
    for spelling in ("scan", "other", None):
        with pytest.raises(nvsync.InputError, match="one of ns::scan<float>, ns::scan<int>"):
            nvsync.check(text, kernel=spelling)


@pytest.mark.parametrize(
    "header",
    [
        "__global__ void k(int *out, int racy) {",
        "__global__ void __launch_bounds__(64)\nk(Pair<int, 2>*out, // a, b\n int racy=f(1,2)) {",
    ],
)
def test_parameters_take_their_names_from_the_source(header):
    Path("k.cu").write_text(f"{header}\n}}\n")
    body = ".loc 1 1 0\nSTART ld.param.u32 v, [k_param_1]; setp.eq.u32 p, v, 0; @p ret;" + RACE
    text = kernel(body, '.file 1 "k.cu"')
    assert [nvsync.check(text, args={"racy": n}).ok for n in (0, 1)] == [True, False]
    assert nvsync.check(text, args={"k_param_1": 0}).ok
    with pytest.raises(nvsync.InputError, match="one of out, racy"):
        nvsync.check(text, args={"other": 0})


@pytest.mark.parametrize("name", ["notes.env", "id_rsa", ".secret.py", "link.cu"])
def test_only_source_files_are_quoted(name):
    Path(name.replace("link.cu", "passwords")).write_text("first\nsecret\n")
    Path("link.cu").symlink_to("passwords")
    assert nvsync.check(race_at(name)).errors[0].sites[0].source is None


@pytest.mark.parametrize(
    "data",
    [
        b"// ok\nout[0] = t;\n// caf\xe9\n",
        b"# coding: hex\nout[0] = t;",
        b"\xef\xbb\xbf//\x0c\r\n\tout[0] = t;\r\n",
    ],
)
def test_a_source_file_as_people_save_it(data):
    Path("k.cu").write_bytes(data)
    assert nvsync.check(race_at("k.cu")).errors[0].sites[0].source == "out[0] = t;"


def test_no_control_character_gets_through():
    Path("a\x1b[2J.cu").write_bytes(b"\nx = 1; // \x1b[2J \x07 \xc2\x9b \xff\n")
    report = nvsync.check(race_at("a\\033[2J.cu"))
    assert report.errors[0].sites[0].source.startswith("x = 1; // \\x1b[2J")
    for text in (str(report), report.to_html(), json.dumps(report.to_dict())):
        assert text.replace("\n", "").isprintable()


def test_the_page_never_replaces_an_input():
    Path("kernel.txt").write_text(race_at("k.cu"))
    Path("page.html").hardlink_to("kernel.txt")
    for page in ("kernel.txt", "page.html", "k.cu"):
        assert run("kernel.txt", "--html", page).exit_code == 2
    assert Path("kernel.txt").read_text() == race_at("k.cu")


def test_an_endless_loop_shows_progress_and_ends_at_the_timeout(monkeypatch):
    monkeypatch.setattr(reporting, "_PROGRESS_SECONDS", 0.1)
    loop = "ld.param.u64 a, [k_param_0]; L: bar.sync 0; sub.u64 a, a, 1; setp.ne.u64 p, a, 0;"
    Path("k.ptx").write_text(kernel(f"{loop} @p bra L;"))
    result = run("k.ptx", "--timeout", "1.5", "--max-steps", "1000000000", "--json")
    assert (result.exit_code, json.loads(result.stdout)["findings"][0]["code"]) == (3, "time-limit")
    assert " steps\n" in result.stderr


def test_a_huge_number_is_bad_input():
    Path("k.ptx").write_text(kernel(""))
    assert run("k.ptx", "--arg", "1=0x" + "f" * 5000).exit_code == 2


def test_the_block_defaults_to_its_bound():
    assert nvsync.check(kernel("").replace("reqntid", "maxntid")).block == (64, 1, 1)


def test_check_and_simulate_take_the_same_options():
    check, simulate = (signature(verb).parameters for verb in (nvsync.check, nvsync.simulate))
    assert simulate.keys() == check.keys()
    body = "ld.param.u64 a, [k_param_0]; ld.param.u32 v, [k_param_1]; red.global.add.u32 [a], v;"
    out, options = np.zeros(1, np.int32), {"args": {"k_param_1": 3}, "cooperative": True}
    options |= {"shared": None, "schedules": 2, "ignore": "same-value-store", "search": False}
    assert nvsync.check(kernel(body), out, **options).ok
    nvsync.simulate(kernel(body), out, timeout=60, **options)
    assert out[0] == 64 * 3
    with pytest.raises(nvsync.InputError, match="parameter 0 of k is not given"):
        nvsync.simulate(kernel(body), **options)
    with pytest.raises(nvsync.InputError, match="search with check"):
        nvsync.simulate(kernel(body), out, 3, search=True)
    for verb in (nvsync.check, nvsync.simulate):
        with pytest.raises(nvsync.InputError, match="all its 2 CTAs"):
            verb(kernel(body), out, grid=2, resident=1, **options)


@pytest.mark.parametrize("verb", [nvsync.check, nvsync.simulate])
def test_the_limits_of_a_launch_are_those_of_the_binary_s_gpu(verb):
    text = ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry k() .reqntid 32 { ret; }"
    verb(nvsync.compile(text, "sm_90"), cluster=2, shared=200_000)
    with pytest.raises(nvsync.InputError, match="cluster"):
        verb(nvsync.compile(text, "sm_80"), cluster=2)


class Tensor:
    """Of another library."""

    def __init__(self, array):
        self.shape, self.dtype = array.shape, array.dtype
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("wrap", [lambda array: array, Tensor])
def test_check_and_simulate_take_the_same_tables_and_structs(wrap):
    text = """.version 8.0\n.target sm_90\n.address_size 64
    .entry k(.param .u64 table, .param .align 8 .b8 pair[16], .param .align 64 .b8 map[128]) {
        .reg .b64 a; .reg .b32 v;
        ld.param.u64 a, [table]; ld.u64 a, [a]; st.u32 [a], 5;
        ld.param.u64 a, [pair]; ld.param.u32 v, [pair+8]; st.u32 [a], v;
    }"""
    first, second = np.zeros(1, np.int32), np.zeros(1, np.int32)
    tiles = nvsync.TensorMap(wrap(np.zeros((8, 8), np.float32)), box=(8, 8))
    args = [wrap(first)], (wrap(second), np.int32(6)), tiles
    assert nvsync.check(text, *args, block=1).ok
    nvsync.simulate(text, *args, block=1)
    assert (first[0], second[0]) == (5, 6)


def test_a_usage_error_keeps_its_exit_code_when_stderr_is_closed():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "nvsync_cli", "check", "--bogus"]
    assert subprocess.run(command, stderr=writer, check=False).returncode == 2
    os.close(writer)
