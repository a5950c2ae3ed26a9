"""Counts the machine instructions of small kernels, ours against the same in CUDA C++.

    python -m bench.overhead [NAME...] [--show]

The pairs are in bench/overhead_*.py. It needs no GPU. Ours are counted twice: as nvJitLink
assembles them, which is relocatably, and with `whole_program=True`, as NVRTC assembles the peer.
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

    def ours(self, whole_program):
        module = ir.Module()
        nvsync.set_target(module, self.arch)
        function = nvsync.kernel(module, "k", self.parameters, **self.kernel_options)
        b = ir.IRBuilder(function.append_basic_block())
        self.body(b, *function.args)
        b.ret_void()
        return nvsync.compile(module, self.arch, whole_program=whole_program).cubin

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
    parser.add_argument("--show", action="store_true", help="print the kernels side by side")
    options = parser.parse_args()
    if unknown := set(options.names) - set(pairs):
        parser.error(f"no pair is named {', '.join(sorted(unknown))}")

    print("| Kernel | Target | nvsync | nvsync, whole program | CUDA C++ |")
    print("|---|---|---:|---:|---:|")
    rows = []
    for name in options.names or pairs:
        chosen = pairs[name]
        cubins = (chosen.ours(False), chosen.ours(True), chosen.theirs())
        listings = [machine_code(cubin)["k"] for cubin in cubins]
        rows.append([len(listing) for listing in listings])
        print(f"| `{name}` | {chosen.arch} | {' | '.join(map(str, rows[-1]))} |", flush=True)
        if options.show:
            for line in zip_longest(*listings, fillvalue=""):
                print("    " + "".join(f"{mnemonic:40}" for mnemonic in line).rstrip())
    linked, whole = (sum(row[column] <= row[2] for row in rows) for column in (0, 1))
    print(f"\nNo longer than CUDA C++: {linked} of {len(rows)}, and {whole} as whole programs.")


if __name__ == "__main__":
    # The pairs are instances of the class in bench.overhead, not of this copy in __main__.
    import_module("bench.overhead").main()
