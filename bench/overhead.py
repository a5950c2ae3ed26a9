"""Counts the machine instructions of small kernels, ours against the same in CUDA C++.

    python -m bench.overhead [NAME...] [--show]

The pairs are in bench/overhead_*.py. It needs no GPU, and exits with 1 if one of ours is longer.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from itertools import zip_longest
from pathlib import Path

from cuda.core import Program, ProgramOptions
from cuda.pathfinder import find_nvidia_header_directory
from llvmlite import ir

import nvsync
from ir_tests.assembler import machine_code


@dataclass(frozen=True)
class Pair:
    body: Callable
    cuda: str
    parameters: dict
    arch: str
    kernel_options: dict

    def ours(self):
        module = ir.Module()
        nvsync.set_target(module, self.arch)
        function = nvsync.kernel(module, "k", self.parameters, **self.kernel_options)
        b = ir.IRBuilder(function.append_basic_block())
        self.body(b, *function.args)
        b.ret_void()
        return nvsync.compile(module, self.arch).cubin

    def theirs(self):
        """Whole-program and without assertions, which gives the shortest code."""
        headers = [find_nvidia_header_directory(name) for name in ("cccl", "cudart")]
        options = ProgramOptions(
            arch=self.arch, std="c++17", include_path=headers, define_macro="NDEBUG"
        )
        return bytes(Program(self.cuda, "c++", options).compile("cubin").code)


def pair(cuda, parameters, arch="sm_90a", **kernel_options):
    """Makes a Pair of `body(b, *parameters)` and the CUDA C++ source of a kernel named k."""
    return lambda body: Pair(body, cuda, parameters, arch, kernel_options)


def all_pairs():
    paths = sorted(Path(__file__).parent.glob("overhead_*.py"))
    modules = [import_module(f"bench.{path.stem}") for path in paths]
    found = (item for module in modules for item in vars(module).items())
    return {name: value for name, value in found if isinstance(value, Pair)}


def main():
    pairs = all_pairs()
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(pairs))
    parser.add_argument("--show", action="store_true", help="print both kernels side by side")
    options = parser.parse_args()
    if unknown := set(options.names) - set(pairs):
        parser.error(f"no pair is named {', '.join(sorted(unknown))}")

    print("| Kernel | Target | nvsync | CUDA C++ | Ratio |\n|---|---|---:|---:|---:|")
    longer = []
    for name in options.names or pairs:
        chosen = pairs[name]
        ours, theirs = (machine_code(cubin)["k"] for cubin in (chosen.ours(), chosen.theirs()))
        counts = f"{len(ours)} | {len(theirs)} | {len(ours) / len(theirs):.2f}"
        print(f"| `{name}` | {chosen.arch} | {counts} |", flush=True)
        if options.show:
            for left, right in zip_longest(ours, theirs, fillvalue=""):
                print(f"    {left:44}{right}")
        if len(ours) > len(theirs):
            longer.append(name)
    print(f"\nLonger than CUDA C++: {', '.join(longer) or 'none'}")
    return int(bool(longer))


if __name__ == "__main__":
    # The pairs are instances of the class in bench.overhead, not of this copy in __main__.
    raise SystemExit(import_module("bench.overhead").main())
