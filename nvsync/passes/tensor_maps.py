"""Refuses a tensor map that the copy engine would look for on a thread's stack."""

from __future__ import annotations

from collections.abc import Collection

from nvsync.ir import Instruction, Parameter
from nvsync.passes.flow import Flow, on_stack
from nvsync.passes.inline_asm import read_statement
from nvsync.passes.program import Program, error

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
    if not program.mentions("tensor") or not any(map(_tensor_maps, program.calls())):
        return
    roots = (root for function in program.definitions for root in on_stack(function))
    for root, (user, operand) in flow.final_uses(roots):
        if operand in _tensor_maps(user):
            is_parameter = isinstance(root, Parameter)
            what = "a byval parameter without grid_constant" if is_parameter else "an alloca"
            raise error(
                user,
                f"the tensor map %{root.name} of {root.function.name} is {what}, so it would be"
                " read from the stack, which the copy engine cannot reach",
                "pass it to the kernel as a grid_constant parameter, and on by its address,"
                " or keep it in global or constant memory",
            )


def _tensor_maps(call: Instruction) -> Collection[int]:
    if call.asm:
        return read_statement(call.asm).tensor_maps
    return [index for name, index in _INTRINSICS.items() if (call.callee or "").startswith(name)]
