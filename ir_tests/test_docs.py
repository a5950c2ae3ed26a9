"""The docs' code runs, their links lead somewhere, and the generated pages are current."""

import os
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig

import pytest

import nvsync
from ir_tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
NOT_CODE = {"text", "yaml", "toml", "json", "diff", "llvm", "ptx"}
# These set up the very environment that the tests run in.
SET_UP = re.compile(r"^(make|pip|git clone|cd|source) .*\n", re.MULTILINE)


def page_id(page):
    return page.relative_to(ROOT).as_posix()


def script_of(page):
    """One program for the page, in which each line of Python keeps its line number."""
    text, lines = page.read_text(encoding="utf-8"), []
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        assert language in {"python", "sh", *NOT_CODE}, f"a block is marked {language!r}"
        lines += [""] * (text.count("\n", 0, block.start(2)) - len(lines))
        if language == "python":
            lines += code.splitlines()
        elif language == "sh" and (commands := SET_UP.sub("", code)).strip():
            shell = ["bash", "-euo", "pipefail", "-c", commands]
            lines.append(f"__import__('subprocess').run({shell!r}, check=True)")
    return "\n".join(lines)


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page).strip()], ids=page_id)
def test_code_blocks_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(script_of(page), encoding="utf-8")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    done = subprocess.run(
        [sys.executable, script],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    broken = []
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{file}#{anchor}")
    assert broken == []


def test_generated_pages_are_current():
    for name, text in runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]().items():
        assert (ROOT / "docs" / name).read_text(encoding="utf-8") == text, "run make reference"


def test_every_lazy_name_is_public_and_loads():
    lazy = " ".join([*nvsync._HOMES.values(), *nvsync._MODULES.values()]).split()
    assert sorted(lazy) == sorted(nvsync.__all__) == dir(nvsync)
    assert all(getattr(nvsync, name) for name in nvsync.__all__)
