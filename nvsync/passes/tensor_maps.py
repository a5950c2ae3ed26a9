"""Refuses a tensor map that the copy engine would look for on a thread's stack."""

from __future__ import annotations

from collections.abc import Collection

from nvsync.ir import IrInstruction, IrParameter, IrVariable, Value
from nvsync.passes.flow import Flow, is_copied, on_stack
from nvsync.passes.inline_asm import read_statement
from nvsync.passes.program import IrProgram, error

# The argument that holds the map, after the destination and the mbarrier or after the source.
_INTRINSICS = {
    "llvm.nvvm.cp.async.bulk.tensor.g2s.": 2,
    "llvm.nvvm.cp.async.bulk.tensor.s2g.": 1,
    "llvm.nvvm.cp.async.bulk.tensor.reduce.": 1,
    "llvm.nvvm.cp.async.bulk.tensor.prefetch.": 0,
    "llvm.nvvm.prefetch.tensormap": 0,
    "llvm.nvvm.fence.proxy.tensormap_generic.acquire.": 0,
}
_CONVERSIONS = ("bitcast", "addrspacecast", "ptrtoint")


def may_misplace_map(program: IrProgram) -> bool:
    """A quick test: following every alloca takes far longer."""
    calls = program.calls() if program.mentions("tensor") else ()
    maps = (each for call in calls for n in _tensor_maps(call) for each in call.operands[n : n + 1])
    return not all(map(_is_plainly_elsewhere, maps))


def check_tensor_maps(program: IrProgram, flow: Flow) -> None:
    if not may_misplace_map(program):
        return
    roots = (root for function in program.definitions for root in on_stack(function))
    for root, (user, operand) in flow.final_uses(roots):
        if operand in _tensor_maps(user):
            is_parameter = isinstance(root, IrParameter)
            what = "a byval parameter without grid_constant" if is_parameter else "an alloca"
            raise error(
                user,
                f"the tensor map %{root.name} of {root.function.name} is {what}, so it would be"
                " read from the stack, which the copy engine cannot reach",
                "pass it to the kernel as a grid_constant parameter, and on by its address,"
                " or keep it in global or constant memory",
            )


def _is_plainly_elsewhere(address: Value) -> bool:
    for _ in _CONVERSIONS:  # A bound, since unreachable code may convert a value to itself.
        if isinstance(address, IrInstruction) and address.opcode in _CONVERSIONS:
            address = address.operands[0]
    if isinstance(address, IrParameter) and address.function.is_kernel:
        return not is_copied(address)
    return isinstance(address, IrVariable)


def _tensor_maps(call: IrInstruction) -> Collection[int]:
    if call.asm:
        return read_statement(call.asm).tensor_maps
    return [index for name, index in _INTRINSICS.items() if (call.callee or "").startswith(name)]
