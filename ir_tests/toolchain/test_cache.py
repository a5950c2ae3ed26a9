import shutil
import subprocess
import sys
import time
import zlib
from functools import partial

import pytest

import nvsync
from ir_tests.support import ROOT
from ir_tests.toolchain.modules import compile_quietly, kernel, start_script, storing
from nvsync.toolchain import disk


def is_hit(cache, source, arch="sm_90", **options):
    hits = cache.hits
    compile_quietly(source, arch, cache=cache, **options)
    return cache.hits > hits


@pytest.fixture(params=["memory", "disk"])
def reopen(request, tmp_path):
    """Gives the same cache again. On disk, it has forgotten what it held in memory."""
    in_memory = nvsync.Cache()
    return lambda: in_memory if request.param == "memory" else nvsync.Cache(tmp_path)


def test_a_hit_equals_the_compile(reopen):
    text = kernel(attributes='"nvvm.maxnreg"="8"')
    first = compile_quietly(text, "sm_90", cache=reopen())
    cache = reopen()
    again = compile_quietly(text, "sm_90", cache=cache)
    assert (cache.hits, again, again.log, again.kernels) == (1, first, first.log, first.kernels)
    assert [vars(each) for each in again.warnings] == [vars(each) for each in first.warnings] != []


def test_every_input_and_option_is_in_the_key(reopen):
    assert not is_hit(reopen(), storing(1))
    assert not is_hit(reopen(), storing(2))
    assert not is_hit(reopen(), [storing(1), storing(1, "other")])
    assert not is_hit(reopen(), nvsync.Source("named.ll", storing(1).encode()))
    changes = {"arch": "sm_80", "opt_level": 2, "assemble": False, "libdevice": False}
    for name, value in {**changes, "lines": True, "whole_program": True}.items():
        assert not is_hit(reopen(), storing(1), **{name: value})
    assert is_hit(reopen(), storing(1))


def test_clear(reopen):
    is_hit(reopen(), storing(1))
    reopen().clear()
    assert not is_hit(reopen(), storing(1))


def test_the_default_is_on():
    assert nvsync.compile(storing(5), "sm_90") is nvsync.compile(storing(5), "sm_90")
    assert nvsync.compile(storing(5), "sm_90") is not nvsync.compile(
        storing(5), "sm_90", cache=False
    )


def test_a_changed_file_is_a_miss(tmp_path):
    for value in (111, 222):
        (tmp_path / "k.ll").write_text(storing(value))
        assert f"{value};" in nvsync.compile(tmp_path / "k.ll", "sm_90").ptx


def test_memory_keeps_what_was_used_last():
    cache = nvsync.Cache(memory_bytes=12_000)
    for number in range(10):
        is_hit(cache, storing(number), assemble=False)
        assert is_hit(cache, storing(0), assemble=False)
    assert is_hit(cache, storing(9), assemble=False)
    assert not is_hit(cache, storing(1), assemble=False)


class TestDisk:
    def test_is_bounded_and_spares_other_files(self, tmp_path):
        (tmp_path / "notes.txt").write_text("mine")
        cache = nvsync.Cache(tmp_path, memory_bytes=0, disk_bytes=20_000)
        for number in range(12):
            is_hit(cache, storing(number), assemble=False)
            time.sleep(0.011)  # a tick of the file system's clock
            assert is_hit(cache, storing(0), assemble=False)
        assert 2 <= len(list(tmp_path.glob("*.nvsync"))) <= 20_000 // 4096
        cache.clear()
        assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]

    def test_other_tools_are_a_miss(self, tmp_path, monkeypatch):
        is_hit(nvsync.Cache(tmp_path), storing(1))
        tools = disk._tools()
        assert nvsync.info().nvjitlink in tools
        assert nvsync.info().llvmlite in tools
        monkeypatch.setattr(disk, "_tools", lambda: f"later than {tools}")
        assert not is_hit(nvsync.Cache(tmp_path), storing(1))

    def test_damage_is_a_miss_and_is_mended(self, tmp_path):
        cache = nvsync.Cache(tmp_path, memory_bytes=0)
        is_hit(cache, storing(2))
        (other,) = tmp_path.iterdir()
        expected = nvsync.compile(storing(1), "sm_90", cache=cache)
        (entry,) = set(tmp_path.iterdir()) - {other}
        whole = entry.read_bytes()
        flipped = [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in (3, 40, 900, -2)]
        foreign = [other.read_bytes(), zlib.compress(b"[]"), zlib.compress(b"{}")]
        for damaged in (b"", whole[:-1], whole[:100], bytes(len(whole)), *flipped, *foreign):
            entry.write_bytes(damaged)
            hits = cache.hits
            assert nvsync.compile(storing(1), "sm_90", cache=cache) == expected
            assert cache.hits == hits
            assert is_hit(cache, storing(1))

    def test_a_folder_that_cannot_be_made(self, tmp_path):
        (tmp_path / "file").touch()
        for folder in (tmp_path / "file", "~no-such-user/cache", "a\0b"):
            with pytest.raises(nvsync.InputError, match="cannot make the cache's folder"):
                nvsync.Cache(folder)

    def test_a_change_of_our_own_code_is_a_miss(self, tmp_path):
        shutil.copytree(ROOT / "nvsync", tmp_path / "nvsync")
        host = f"""import nvsync
cache = nvsync.Cache("cache")
nvsync.compile({storing(1)!r}, "sm_90", cache=cache, assemble=False)
raise SystemExit(cache.hits)"""
        hits = partial(subprocess.call, [sys.executable, "-c", host], cwd=tmp_path)
        assert [hits(), hits()] == [0, 1]
        with (tmp_path / "nvsync/passes/__init__.py").open("a") as file:
            file.write("CHANGED = True\n")
        assert hits() == 0

    def test_a_folder_that_goes_away_costs_no_result(self, tmp_path):
        folder = tmp_path / "cache"
        cache = nvsync.Cache(folder, memory_bytes=0)
        shutil.rmtree(folder)
        assert [is_hit(cache, storing(1)) for _ in range(2)] == [False, True]
        shutil.rmtree(folder)
        folder.touch()
        with pytest.warns(nvsync.NvsyncWarning, match="cannot write to the cache"):
            assert nvsync.compile(storing(1), "sm_90", cache=cache).cubin

    def test_processes_that_share_it_and_are_killed(self, tmp_path):
        """The folder is too small for them, so they read, write and evict all the time."""
        script = """
            import random
            cache = nvsync.Cache(sys.argv[1], memory_bytes=0, disk_bytes=30_000)
            while True:
                number = random.randrange(100, 112)
                binary = nvsync.compile(storing(number), "sm_90", assemble=False, cache=cache)
                assert f"{number};" in binary.ptx
                if cache.hits + cache.misses == 60:
                    print(cache.hits > 0, flush=True)
        """
        processes = [start_script(script, tmp_path) for _ in range(3)]
        try:
            assert [process.stdout.readline() for process in processes] == ["True\n"] * 3
        finally:
            for process in processes:
                process.kill()
        assert [process.communicate()[1] for process in processes] == [""] * 3
        cache = nvsync.Cache(tmp_path)
        for number in range(100, 112):
            binary = nvsync.compile(storing(number), "sm_90", assemble=False, cache=cache)
            assert f"{number};" in binary.ptx
        assert cache.hits
