"""The share of a compile that the checks and repairs take, and how their cost grows.

python -m bench.passes
"""

import time
from statistics import median

import nvsync
from ir_tests.toolchain.timed_kernels import KERNELS
from nvsync.toolchain.job import Job
from nvsync.toolchain.reading import read
from nvsync.toolchain.unit import Unit

TARGET = nvsync.Target.parse("sm_90a")
ROUNDS = 40
BARE_ASM = 'call void asm "bar.sync 0;", ""()'


def kernel(name, body):
    return f"define ptx_kernel void @{name}(ptr noalias %p) {{\n{body}\nret void\n}}\n"


def kernels_to_repair(n):
    return "".join(kernel(f"k{i}", f"store i32 1, ptr %p\n{BARE_ASM}") for i in range(n))


def kernels_on_one_chain_of_helpers(n):
    bodies = [*(f"call void @f{i + 1}(ptr %p)" for i in range(n)), BARE_ASM]
    helpers = (f"define void @f{i}(ptr %p) {{\n{b}\nret void\n}}\n" for i, b in enumerate(bodies))
    return "".join([*helpers, *(kernel(f"k{i}", "call void @f0(ptr %p)") for i in range(n))])


def marked_atomics_in_one_kernel(n):
    body = "".join(f"atomicrmw add ptr %p, i32 1 acq_rel, !nvsync.line !{i}\n" for i in range(n))
    return kernel("k", body) + "".join(f'!{i} = !{{!"k.py", i32 {i + 1}}}\n' for i in range(n))


def seconds_to_prepare(text):
    source = nvsync.Source("bench.ll", text.encode())
    job = Job((source,), TARGET, None, False, False, False, True)
    start = time.process_time()
    Unit([read(source)], job, lines=False)
    return time.process_time() - start


def main():
    print("| kernel | checks and repairs | whole compile | share |\n|---|---|---|---|")
    for name, build in KERNELS.items():
        passes, whole = [], []
        for step in range(1, ROUNDS):
            text, start = str(build(step)), time.perf_counter()
            passes.append(nvsync.compile(text, TARGET, cache=False).timings["prepare"])
            whole.append(time.perf_counter() - start)
        part, total = median(passes), median(whole)
        print(f"| {name} | {part * 1e3:.2f} ms | {total * 1e3:.1f} ms | {part / total:.1%} |")
    print("\n| module | 300 | 3,000 | ratio |\n|---|---|---|---|")
    for shape in (kernels_to_repair, kernels_on_one_chain_of_helpers, marked_atomics_in_one_kernel):
        small, large = (min(map(seconds_to_prepare, [shape(n)] * 3)) for n in (300, 3000))
        name = shape.__name__.replace("_", " ")
        print(f"| {name} | {small * 1e3:.0f} ms | {large * 1e3:.0f} ms | {large / small:.1f} |")


if __name__ == "__main__":
    main()
