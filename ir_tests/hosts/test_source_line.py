"""A compiler's own users see their own lines."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import nvsync
from ir_tests.kernels import finish, start_kernel
from ir_tests.support import ROOT


def test_errors_and_line_tables_name_the_stated_line():
    (b,) = start_kernel()
    nvsync.record_lines(b)
    with nvsync.source_line("outer.dsl", 3):
        with nvsync.source_line('in"ner.dsl', 70), pytest.raises(nvsync.BuilderError) as inner:
            nvsync.barrier.sync(b, 16)
        nvsync.barrier.sync(b, 5)
    with pytest.raises(nvsync.BuilderError) as after:
        nvsync.barrier.sync(b, 16)
    assert str(inner.value.location) == 'in"ner.dsl:70'
    assert after.value.location.file == __file__
    ptx = finish(b).ptx
    assert "outer.dsl" in ptx
    assert ptx.partition("bar.sync")[0].rpartition(".loc")[2].split()[1] == "3"


@pytest.mark.parametrize("place", [("a.dsl", 0), ("a.dsl", "1"), (None, 1)])
def test_a_wrong_place_is_refused(place):
    with pytest.raises(nvsync.BuilderError, match="a file name"), nvsync.source_line(*place):
        pass


def test_the_example_jit_names_the_lines_of_the_decorated_function():
    example = runpy.run_path(str(ROOT / "examples" / "mini_jit.py"))
    (race,) = example["racy_reverse"].check(np.zeros(128, np.float32)).findings
    lines = Path(race.location.file).read_text().splitlines()
    assert sorted(lines[site.location.line - 1].strip() for site in race.sites) == [
        "tile[thread()] = x[thread()]",
        "x[thread()] = tile[127 - thread()]",
    ]
