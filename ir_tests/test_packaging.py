import tomllib

import nvsync
from ir_tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))


def test_the_wheel_lists_every_package():
    folders = {path.parent.relative_to(ROOT) for path in (ROOT / "nvsync").rglob("*.py")}
    packages = {".".join(folder.parts) for folder in folders} | {"nvsync_cli"}
    assert set(PROJECT["tool"]["setuptools"]["packages"]) == packages


def test_the_two_versions_agree():
    assert PROJECT["project"]["version"] == nvsync.__version__
