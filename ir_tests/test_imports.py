"""Who may import whom, and who may touch llvmlite's private parts."""

import ast
import re
from pathlib import Path

import llvmlite
import pytest

from ir_tests.support import ROOT


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("ir_tests", "bench"),
        ("examples", "bench|ir_tests"),
        ("nvsync", "bench|ir_tests|examples|nvsync_cli"),
        ("nvsync/ops", r"nvsync\.(protocols|runtime|api)"),
        ("nvsync/protocols", r"nvsync\.(runtime|api)"),
    ],
)
def test_imports_run_one_way(folder, forbidden):
    """By pattern, so that the scripts within tests count too."""
    statement = re.compile(rf"^\s*(?:from|import) (?:{forbidden})\b", re.MULTILINE)
    paths = [*(ROOT / folder).rglob("*.py")]
    assert paths and not [path for path in paths if statement.search(path.read_text("utf-8"))]


def attributes(path):
    return [n for n in ast.walk(ast.parse(path.read_bytes())) if isinstance(n, ast.Attribute)]


def is_own(attribute):
    return getattr(attribute.value, "id", None) in ("self", "cls")


def test_no_other_module_names_a_private_attribute_of_llvmlite():
    folder = Path(llvmlite.__file__).parent
    theirs = {a.attr for path in folder.glob("[ib]*/*.py") for a in attributes(path)}
    private = {name for name in theirs if name[0] == "_" and name[1] != "_"} | {"ffi"}
    users = set()
    for path in ROOT.glob("nvsync/**/*.py"):
        found = attributes(path)
        named = {a.attr for a in found if not is_own(a)} - {a.attr for a in found if is_own(a)}
        if "llvmlite" in path.read_text("utf-8") and named & (private - {"_replace", "_fields"}):
            users.add(path.name)
    assert users == {"llvmlite_internals.py"}
