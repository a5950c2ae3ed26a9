"""Refuses a tensor map that the copy engine would look for on a thread's stack."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from nvsync.passes.flow import Flow, Value
from nvsync.passes.inline_asm import read_statement
from nvsync.passes.outline import Call, Function, word
from nvsync.passes.program import Program, error

_BYVAL = word("byval", r"\b")
# The argument that holds the map, after the destination and the mbarrier or after the source.
_INTRINSICS = {
    "llvm.nvvm.cp.async.bulk.tensor.g2s.": 2,
    "llvm.nvvm.cp.async.bulk.tensor.s2g.": 1,
    "llvm.nvvm.cp.async.bulk.tensor.reduce.": 1,
    "llvm.nvvm.cp.async.bulk.tensor.prefetch.": 0,
    "llvm.nvvm.prefetch.tensormap": 0,
    "llvm.nvvm.fence.proxy.tensormap_generic.acquire.": 0,
}


def check_tensor_maps(program: Program, flow: Flow) -> None:
    if not any("tensor" in module.text for module in program.modules):
        return
    if not any(map(_tensor_maps, program.calls())):
        return
    roots = dict(root for function in program.definitions for root in _on_stack(function))
    for root, use in flow.final_uses(roots):
        if use.call and use.operand in _tensor_maps(use.call):
            raise error(
                use.function.module,
                use.call.at,
                f"the tensor map %{root[1]} of {root[0].name} is {roots[root]}, so it would be read"
                " from the stack, which the copy engine cannot reach",
                "pass it to the kernel as a grid_constant parameter, and on by its address,"
                " or keep it in global or constant memory",
            )


def _tensor_maps(call: Call) -> Collection[int]:
    if call.asm:
        return read_statement(call.asm).tensor_maps
    return [index for name, index in _INTRINSICS.items() if (call.callee or "").startswith(name)]


def _on_stack(function: Function) -> Iterator[tuple[Value, str]]:
    module = function.module
    listed = function.annotations.get("grid_constant", "")
    listed = " ".join(module.node_items(listed[1:])) or listed
    constants = re.findall(r"i32\s+(\d+)", listed)
    parameters = zip(function.parameter_names, function.parameters, strict=True)
    for number, (name, (start, end)) in enumerate(parameters, 1):
        is_constant = str(number) in constants or '"nvvm.grid_constant"' in module.code[start:end]
        if _BYVAL.search(module.code, start, end) and not (function.is_kernel and is_constant):
            yield (function, name), "a byval parameter without grid_constant"
    for name in function.allocas:
        yield (function, name), "an alloca"
