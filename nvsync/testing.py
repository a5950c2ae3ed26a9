"""The pytest plugin: golden PTX files and synchronization checks for a compiler's own tests."""

from __future__ import annotations

import difflib
import re
import zlib
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

import nvsync

if TYPE_CHECKING:
    from nvsync.source import SourceLike

__all__ = ["GoldenPTX", "assert_verified", "normalize_ptx"]

_NOISE = re.compile(
    r'("[^"\n]*")|//[^\n]*|/\*.*?(?:\*/|\Z)|^[ \t]*\.(?:loc|file)\b[^\n]*'
    r"|^[ \t]*\.section\s+\.debug\w*\s*\{[^}]*\}",
    re.DOTALL | re.MULTILINE,
)
_REGISTER_BANK = re.compile(r"\.reg\s+(?:\.\w+\s*)+(%[A-Za-z_]+)<\d+>\s*;")
_LABEL = re.compile(r"(?<![\w$.:%])([A-Za-z_$][\w$]*)\s*:(?!:)")
_NAME = re.compile(r"(?<![\w$.%])[%A-Za-z_$][\w$]*")
_FUNCTION_START = re.compile(r"^(?=[^\n]*\.(?:entry|func)\b)", re.MULTILINE)
_LONGEST_NAME = 200


def normalize_ptx(ptx: str) -> str:
    """The PTX without comments and line tables, its registers and labels numbered by first use.

    The result still assembles, and normalizing it again changes nothing.
    """
    text = _NOISE.sub(lambda match: match[1] or "", ptx.removeprefix("\ufeff"))
    text = "".join(map(_renumber, _FUNCTION_START.split(text)))
    lines, depth = [], 0
    for line in filter(None, (" ".join(line.split()) for line in text.splitlines())):
        outdent = line.startswith(("}", ")")) or line.endswith(":")
        lines.append("    " * (depth - outdent) + line)
        depth += sum(map(line.count, "{(")) - sum(map(line.count, "})"))
    return "\n".join(lines) + "\n"


def _renumber(function: str) -> str:
    banks = dict.fromkeys(_REGISTER_BANK.findall(function), 0)
    labels = set(_LABEL.findall(function))
    mentions = Counter(_NAME.findall(function))
    unused = {name for name in labels if mentions[name] == 1}
    function = _LABEL.sub(lambda match: "" if match[1] in unused else match[0], function)
    renamed: dict[str, str] = {}
    label_count = 0
    for name in _NAME.findall(function):
        prefix = name.rstrip("0123456789")
        if name in renamed:
            continue
        if name in labels:
            label_count += 1
            renamed[name] = f"$L{label_count}"
        elif prefix in banks and prefix != name:
            banks[prefix] += 1
            renamed[name] = f"{prefix}{banks[prefix]}"
    function = _NAME.sub(lambda match: renamed.get(match[0], match[0]), function)

    def resize(bank: re.Match[str]) -> str:
        used = banks[bank[1]]
        return re.sub(r"<\d+>", f"<{used + 1}>", bank[0]) if used else ""

    return _REGISTER_BANK.sub(resize, function)


class GoldenPTX:
    """Compares PTX with a stored file. The `golden_ptx` fixture is one of these."""

    def __init__(self, directory: Path, name: str, *, update: bool = False) -> None:
        self._directory, self._name, self._update = directory, name, update
        self._unnamed_calls = 0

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
        actual = normalize_ptx(source.ptx)
        path = self._directory / f"{name or self._next_name()}.ptx"
        if self._update:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(actual, encoding="utf-8")
            return
        if not path.exists():
            pytest.fail(
                f"{path} does not exist: run pytest --update-golden-ptx, then read the file"
            )
        expected = normalize_ptx(path.read_text(encoding="utf-8", errors="replace"))
        if actual != expected:
            diff = difflib.unified_diff(
                expected.splitlines(), actual.splitlines(), str(path), "compiled", lineterm=""
            )
            advice = "If the change is intended, run pytest --update-golden-ptx."
            pytest.fail("\n".join([*diff, advice]))

    def _next_name(self) -> str:
        self._unnamed_calls += 1
        return self._name if self._unnamed_calls == 1 else f"{self._name}+{self._unnamed_calls}"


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
    configured = request.config.getini("golden_ptx_dir")
    directory = (
        request.config.rootpath / configured if configured else request.path.parent / "golden"
    )
    name = _file_name(request.path.stem + "::" + request.node.nodeid.partition("::")[2])
    return GoldenPTX(directory, name, update=request.config.getoption("--update-golden-ptx"))


def _file_name(test: str) -> str:
    """A checksum keeps apart the tests whose names a file's cannot hold in full."""
    whole = re.sub(r"::|\[", "-", test.removesuffix("]"))
    name = re.sub(r"[^\w.-]+", "-", whole, flags=re.ASCII)[:_LONGEST_NAME]
    return name if name == whole else f"{name}-{zlib.crc32(ascii(test).encode()):08x}"
