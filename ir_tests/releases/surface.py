"""What the installed nvsync offers, as facts about each name.

At a release: python -m ir_tests.releases.surface > ir_tests/releases/VERSION.txt
"""

import dataclasses
import inspect
import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import click

import nvsync
from nvsync.ops.builder import literal_options
from nvsync_cli.main import main

CHECKOUT = Path(nvsync.__file__).parent.parent
CONSTRUCTED = {"Cache", "Source", "TensorMap", "named.Group", "testing.GoldenPTX"}
RACY = """define ptx_kernel void @k(ptr addrspace(1) %p) {
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  call void @llvm.nvvm.barrier0()
  store i32 %t, ptr addrspace(1) %p
  ret void
}
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare void @llvm.nvvm.barrier0()
; CHECK: llvm.nvvm.barrier0
"""
REPORTING = ("check k.ll --block 64", "upgrade --diff k.ll bad.ll", "info", "ops")


def arguments(function):
    """`0:b` is a position, `id=0` a default, `sem~'sc'` a choice, and `!b` must be given."""
    for index, parameter in enumerate(inspect.signature(function).parameters.values()):
        name = parameter.name
        if parameter.kind is parameter.VAR_POSITIONAL:
            yield f"{index}:*"
        elif parameter.kind is parameter.VAR_KEYWORD:
            if options := re.fullmatch(r"Unpack\[(\w+)\]", str(parameter.annotation)):
                yield from inspect.unwrap(function).__globals__[options[1]].__annotations__
        else:
            yield name if parameter.kind is parameter.KEYWORD_ONLY else f"{index}:{name}"
            yield (
                f"!{name}"
                if parameter.default is parameter.empty
                else f"{name}={parameter.default!r}"
            )
    if hasattr(function, "__wrapped__"):
        yield from (f"{name}~{v!r}" for _, name, valid in literal_options(function) for v in valid)


def names(path, value):
    if inspect.ismodule(value):
        public = getattr(value, "__all__", [name for name in vars(value) if name[0] != "_"])
        for name in public:
            yield from names(f"{path}.{name}".lstrip("."), getattr(value, name))
    elif path.startswith("hosts.") or not callable(value):
        yield path, [f"={value}"] if isinstance(value, int) else []
    elif inspect.isfunction(value):
        yield path, arguments(value)
    elif inspect.isclass(value):
        bases = [base for base in value.__mro__ if base.__module__.startswith("nvsync")]
        members = {name for base in bases for name in vars(base) if name[0] != "_"}
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        yield path, [f".{name}" for name in {*members, *(f.name for f in fields)} if name[0] != "_"]
        yield path, arguments(value) if path in CONSTRUCTED else ()
        if issubclass(value, BaseException):
            yield path, [f"<{c.__name__}" for c in value.__mro__[1:-3] if c.__name__[0] != "_"]
        for name in members:
            yield from (
                names(f"{path}.{name}", m) if inspect.isfunction(m := getattr(value, name)) else ()
            )


def flags():
    context = click.Context(main)
    for name in ("", *main.list_commands(context)):
        for parameter in (main.get_command(context, name) if name else main).params:
            if isinstance(parameter, click.Option):
                choices = getattr(parameter.type, "choices", ())
                facts = [*parameter.opts, *parameter.secondary_opts]
                yield f"command:{name}", facts + [f"{facts[0]}~{choice}" for choice in choices]


def keys(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from keys(item, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}{key}"
            yield from keys(item, f"{path}{key}.")


def json_keys():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.ll").write_text(RACY)
        Path(folder, "bad.ll").write_text('@llvm.nvvm.barrier0 "never closed')
        for line in REPORTING:
            command = [sys.executable, "-m", "nvsync_cli", *line.split(), "--json"]
            done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
            yield f"json:{line.split()[0]}", keys(json.loads(done.stdout))


def finding_codes():
    """Those of the manual's table that the source names too."""
    manual, source = (
        "".join(path.read_text("utf-8") for path in CHECKOUT.glob(pattern))
        for pattern in ("docs/*.md", "nvsync/**/*.py")
    )
    rows = re.findall(r"(?m)^\| `([\w-]+)` \| (error|warning|undecided) \| (\w+) \|", manual)
    return [(f"code:{code}", facts) for code, *facts in rows if f'"{code}"' in source]


def surface():
    found = defaultdict(set)
    modules = [(name, import_module(f"nvsync.{name}")) for name in ("testing", "hosts.numba")]
    offered = [pair for module in (("", nvsync), *modules) for pair in names(*module)]
    for name, facts in (*offered, *flags(), *json_keys(), *finding_codes()):
        found[name] |= {fact.replace(" ", "") for fact in facts}
    return found


if __name__ == "__main__":
    for name, facts in sorted(surface().items()):
        print(name, *sorted(facts))
