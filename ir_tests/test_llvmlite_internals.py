"""One module touches llvmlite's private parts."""

import ast
from pathlib import Path

import llvmlite

from ir_tests.support import ROOT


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
