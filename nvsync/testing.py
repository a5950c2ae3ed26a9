"""The pytest plugin: golden PTX files and synchronization checks for a compiler's own tests."""

from __future__ import annotations

import difflib
import os
import re
import zlib
from functools import cache
from itertools import count, takewhile, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

import nvsync
from nvsync.ptx.normal_form import normalize_ptx

if TYPE_CHECKING:
    from nvsync.source import SourceLike

__all__ = ["GoldenPTX", "assert_verified", "normalize_ptx"]

_LONGEST_NAME = 200
_NAMESAKES = pytest.StashKey[dict[tuple[Path, str], list[str]]]()
_WRITTEN = pytest.StashKey[dict[Path, tuple[str, list[str]]]]()


class GoldenPTX:
    """Compares PTX with a stored file. The `golden_ptx` fixture is one of these."""

    def __init__(self, directory: Path, name: str, *, update: bool = False) -> None:
        self._directory, self._name, self._update = directory, name, update
        self._unnamed_calls = 0
        self._owners: _Owners | None = None

    def __call__(
        self,
        source: nvsync.Binary | SourceLike,
        arch: str | None = None,
        *,
        name: str | None = None,
        **compile_options: Any,
    ) -> None:
        """Compiles and assembles `source`, then fails with a diff unless `name`.ptx equals it."""
        __tracebackhide__ = True
        if not isinstance(source, nvsync.Binary):
            source = nvsync.compile(source, arch, **compile_options)
        elif compile_options or arch not in (None, source.arch):
            raise nvsync.InputError(
                f"the Binary is compiled already, for {source.arch}",
                cure="pass its source, or leave out the target and the options",
            )
        texts = [*map(normalize_ptx, (source.ptx, *source.extra_ptx))]
        stem = self._directory / (name or self._next_name())
        if self._owners and not name:
            stem = self._owners.stem(stem, texts, update=self._update)
        if self._update:
            if self._owners:
                self._owners.claim(stem, texts)
            _store(stem, texts)
            return
        stored = _stored(stem)
        if len(stored) < len(texts):
            missing = _path(stem, len(stored))
            pytest.fail(
                f"{missing} does not exist: run pytest --update-golden-ptx, then read the file"
            )
        diff: list[str] = []
        for index, (expected, actual) in enumerate(zip_longest(stored, texts, fillvalue="")):
            sides = expected.splitlines(), actual.splitlines()
            diff += difflib.unified_diff(*sides, str(_path(stem, index)), "compiled", lineterm="")
        if diff:
            advice = "If the change is intended, run pytest --update-golden-ptx."
            pytest.fail("\n".join([*diff, advice]))

    def _next_name(self) -> str:
        self._unnamed_calls += 1
        return self._name if self._unnamed_calls == 1 else f"{self._name}+{self._unnamed_calls}"


def _path(stem: Path, index: int) -> Path:
    """PTX that was linked in has a file of its own, so that each file still assembles."""
    return Path(f"{stem}@{index + 1}.ptx" if index else f"{stem}.ptx")


def _paths(stem: Path) -> list[Path]:
    return [*takewhile(Path.exists, (_path(stem, index) for index in count()))]


def _stored(stem: Path) -> list[str]:
    return [normalize_ptx(path.read_text("utf-8", "replace")) for path in _paths(stem)]


def _store(stem: Path, texts: list[str]) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    for path in _paths(stem)[len(texts) :]:
        path.unlink()
    for index, text in enumerate(texts):
        _path(stem, index).write_text(text, encoding="utf-8")


class _Owners:
    """Keeps a test from overwriting the file of another whose name gives the same file name."""

    def __init__(self, test: pytest.Item) -> None:
        self._test, self._config = test, test.config

    def stem(self, plain: Path, texts: list[str], *, update: bool) -> Path:
        """One test keeps the plain name, and the others add a checksum of their whole id."""

        def of(test_id: str) -> Path:
            return Path(f"{plain}~{zlib.crc32(ascii(test_id).encode()):08x}")

        own = of(self._test.nodeid)
        if _paths(own):
            return own
        if not update or _stored(plain) == texts:
            return plain
        return plain if all(_paths(of(rival)) for rival in self._rivals()) else own

    def claim(self, stem: Path, texts: list[str]) -> None:
        __tracebackhide__ = True
        written = self._config.stash.setdefault(_WRITTEN, {})
        owner, earlier = written.setdefault(stem, (self._test.nodeid, texts))
        if earlier != texts:
            pytest.fail(f"{owner} has just written other PTX to {stem}.ptx: use another name=")

    def _rivals(self) -> set[str]:
        rivals = set(self._config.stash.get(_NAMESAKES, {}).get(_place(self._test), ()))
        if self._config.getini("golden_ptx_dir"):  # also those that this run has not collected
            test = self._test.nodeid.partition("::")[2]
            function = test.partition("[")[0].rpartition("::")[2]
            root = self._config.rootpath
            for namesake in _files_named(self._test.path.name, root):
                if f"def {function}(" in namesake.read_text("utf-8", "replace"):
                    rivals.add(f"{namesake.relative_to(root)}::{test}")
        return rivals - {self._test.nodeid}


@cache
def _files_named(name: str, root: Path) -> list[Path]:
    found = []
    for folder, folders, files in os.walk(root):
        if "pyvenv.cfg" in files:
            folders.clear()
        folders[:] = [each for each in folders if not each.startswith(".")]
        found += [Path(folder, name)] * (name in files)
    return found


def assert_verified(
    source: nvsync.Binary | SourceLike, *, strict: bool = False, **check_options: Any
) -> nvsync.Report:
    """Fails with the findings unless `nvsync.check` verifies it. `strict` fails warnings too."""
    __tracebackhide__ = True
    report = nvsync.check(source, **check_options)
    if report.verdict != "verified" or (strict and report.findings):
        raise AssertionError(str(report))
    return report


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("nvsync").addoption(
        "--update-golden-ptx",
        action="store_true",
        help="rewrite golden PTX files instead of comparing",
    )
    parser.addini(
        "golden_ptx_dir", "folder of golden PTX files (default: golden/ beside each test)"
    )


@pytest.fixture
def golden_ptx(request: pytest.FixtureRequest) -> GoldenPTX:
    """Call it with a module, IR or a Binary. The file is named after the test."""
    update = request.config.getoption("--update-golden-ptx")
    golden = GoldenPTX(*_place(request.node), update=update)
    golden._owners = _Owners(request.node)
    return golden


def pytest_itemcollected(item: pytest.Item) -> None:
    if item.config.getoption("--update-golden-ptx"):
        item.config.stash.setdefault(_NAMESAKES, {}).setdefault(_place(item), []).append(
            item.nodeid
        )


def _place(test: pytest.Item) -> tuple[Path, str]:
    configured = test.config.getini("golden_ptx_dir")
    directory = test.config.rootpath / configured if configured else test.path.parent / "golden"
    return directory, _file_name(test.path.stem + "::" + test.nodeid.partition("::")[2])


def _file_name(test: str) -> str:
    """A checksum keeps apart the tests whose names a file's cannot hold in full."""
    whole = re.sub(r"::|\[", "-", test.removesuffix("]"))
    name = re.sub(r"[^\w.-]+", "-", whole, flags=re.ASCII)[:_LONGEST_NAME]
    return name if name == whole else f"{name}-{zlib.crc32(ascii(test).encode()):08x}"
