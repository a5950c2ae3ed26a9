"""`export="kernels"` on a model of PsyNeuLink's, against linking and internalising by hand.

pip install psyneulink && python -m bench.exports
"""

import time
import warnings

import llvmlite.binding as llvm
import psyneulink as pnl
from psyneulink.core.llvm import builder_context

import nvsync

ARCH = "sm_90"
ROUNDS = 3
MATH = {"sin": 1, "cos": 1, "log": 1, "exp": 1, "pow": 2}


def stroop_modules():
    """All that the host has built, and the kernel that runs the model."""
    color, word, task, hidden_color, hidden_word, response = (
        pnl.TransferMechanism(input_shapes=2, function=pnl.Logistic, integrator_mode=True)
        for _ in range(6)
    )
    drift = pnl.DriftDiffusionIntegrator(noise=0.5, threshold=1)
    decision = [pnl.LCAMechanism(input_shapes=2), pnl.DDM(function=drift, input_format=pnl.ARRAY)]
    model = pnl.Composition()
    model.add_linear_processing_pathway([color, hidden_color, response, *decision])
    model.add_linear_processing_pathway([word, hidden_word, response])
    for hidden in (hidden_color, hidden_word):
        model.add_linear_processing_pathway([task, hidden])
    inputs = {each: [[1, 0]] for each in (color, word, task)}
    model.run(inputs, execution_mode=pnl.ExecutionMode.LLVMRun)
    modules = sorted(builder_context._all_modules, key=lambda module: module.name)
    run = next(f for module in modules for f in module.functions if "wrap_run" in f.name)
    return [*map(str, modules), str(builder_context._gen_cuda_kernel_wrapper_module(run))]


def builtins():
    """The host compiles these with nvcc."""
    text = "define i64 @__pnl_builtin_get_printf_address() { ret i64 0 }\n"
    for name, count in MATH.items():
        rest = f"{name}({', '.join(f'double %x{n}' for n in range(count))})"
        text += f"declare double @__nv_{rest}\ndefine double @__pnl_builtin_{rest}"
        text += f" {{ %y = call double @__nv_{rest} ret double %y }}\n"
    return text


def by_hand(texts):
    linked, *others = map(llvm.parse_assembly, texts)
    for other in others:
        linked.link_in(other)
    for function in linked.functions:
        if not function.is_declaration and not function.name.endswith("_cuda_kernel"):
            function.linkage = "internal"
    return nvsync.compile(str(linked), ARCH, cache=False)


ROADS = {
    'export="kernels"': lambda texts: nvsync.compile(texts, ARCH, export="kernels", cache=False),
    "by hand": by_hand,
    'export="all"': lambda texts: nvsync.compile(texts, ARCH, cache=False),
}


def main():
    warnings.simplefilter("ignore")
    texts = [*stroop_modules(), builtins()]
    print(f"{len(texts)} modules, {sum(map(len, texts)) / 1e6:.1f} MB")
    seconds, sizes = {name: [] for name in ROADS}, {}
    for _ in range(ROUNDS):
        for name, road in ROADS.items():
            start = time.perf_counter()
            sizes[name] = len(road(texts).ptx)
            seconds[name].append(time.perf_counter() - start)
    for name, times in seconds.items():
        ratio = min(times) / min(seconds["by hand"])
        print(f"{name:18}{min(times):6.1f} s  {ratio:.2f} of by hand  {sizes[name]} bytes of PTX")


if __name__ == "__main__":
    main()
