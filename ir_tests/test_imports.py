"""Who may import whom, who may touch llvmlite's private parts, and that type names differ."""

import ast
import re
from collections import defaultdict
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import llvmlite
import pytest

from ir_tests.support import ROOT


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


SOURCES = {module_name(p): p for top in ("nvsync", "cli") for p in (ROOT / top).rglob("*.py")}


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("ir_tests", "bench"),
        ("examples", "bench|ir_tests"),
        ("nvsync", "bench|ir_tests|examples|nvsync_cli"),
    ],
)
def test_imports_run_one_way(folder, forbidden):
    """By pattern, so that the scripts within tests count too."""
    statement = re.compile(rf"^\s*(?:from|import) (?:{forbidden})\b", re.MULTILINE)
    paths = [*(ROOT / folder).rglob("*.py")]
    assert paths and not [path for path in paths if statement.search(path.read_text("utf-8"))]


@cache
def tree(path):
    return ast.parse(path.read_bytes())


def statements(node, annotations):
    """Those within functions too. With `annotations`, also those that only a type checker runs."""
    for child in ast.iter_child_nodes(node):
        is_hidden = isinstance(child, ast.If) and getattr(child.test, "id", "") == "TYPE_CHECKING"
        if not isinstance(child, ast.expr) and (annotations or not is_hidden):
            yield child
            yield from statements(child, annotations)


def imports_of(module, *, annotations):
    path, found = SOURCES[module], set()
    for node in statements(tree(path), annotations):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            package = path.relative_to(ROOT).parts[: -node.level]
            home = ".".join(filter(None, (*package, node.module)))
            inner = (f"{home}.{alias.name}" for alias in node.names)
            found |= {name if name in SOURCES else home for name in inner}
    return found & SOURCES.keys()


def room_of(module):
    return module.removeprefix("nvsync.").partition(".")[0]


def layout():
    """Each room of docs/architecture.md, in its order, with the rooms that it lists as imports."""
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    rows = re.findall(r"(?m)^\| (.*) \| .* \|(.*)\|$", page.split("## ")[1])[1:]
    name = re.compile(r"`(\w+)")
    return {room: name.findall(used) for rooms, used in rows for room in name.findall(rooms)}


def test_imports_follow_the_documented_layout():
    rooms = layout()
    order = [*rooms]
    modules = SOURCES.keys() - {"nvsync"}  # which only loads the public names, lazily
    assert {*map(room_of, modules)} == {*order}
    # The first rows are open to all rooms, and the rooms from `api` on may use all before them.
    ground, verbs = order.index("ptx"), order.index("api")
    wrong = []
    for module in modules:
        own = order.index(room_of(module))
        for used in imports_of(module, annotations=True) - {"nvsync"}:
            other = order.index(room_of(used))
            is_open = other < ground or own >= verbs or order[other] in rooms[order[own]]
            if other > own or (other < own and not is_open):
                wrong.append(f"{module} imports {used}")
    assert wrong == []


def test_no_modules_import_each_other():
    """Annotations are left out: an instruction may name the function that holds it."""
    TopologicalSorter({each: imports_of(each, annotations=False) for each in SOURCES}).prepare()


def type_name(node):
    """Of a class or a type alias."""
    if isinstance(node, ast.AnnAssign) and getattr(node.annotation, "id", "") == "TypeAlias":
        return node.target.id
    return node.name if isinstance(node, ast.ClassDef) else ""


def test_no_type_name_is_defined_twice():
    homes = defaultdict(list)
    for module, path in SOURCES.items():
        for name in filter(None, map(type_name, statements(tree(path), annotations=True))):
            homes[name.lstrip("_")].append(module)
    assert {"Report", "Clock"} <= homes.keys()
    assert {name: found for name, found in homes.items() if found[1:]} == {}


def attributes(path):
    return [n for n in ast.walk(tree(path)) if isinstance(n, ast.Attribute)]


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
