"""A phi of loads that all read one value, which LLVM leaves where one arm of a branch has asm.

Taken as it stands, such a phi would differ between the threads that took the arm and the others.
"""

from __future__ import annotations

from nvsync.ir import IrInstruction
from nvsync.ir.cfg import closure
from nvsync.placement.assembly import only_reads
from nvsync.placement.inlining import FlowNode, KernelGraph

_WRITES_OR_ORDERS = ("store", "atomicrmw", "cmpxchg", "fence")


def repeated_load(graph: KernelGraph, node: FlowNode, phi: IrInstruction) -> IrInstruction | None:
    """The load that the phi's other operands repeat, if nothing can be written between them."""
    loads = [v for v in phi.operands if isinstance(v, IrInstruction) and v.opcode == "load"]
    if len(loads) < len(phi.operands) or node.is_header or graph.tangled:
        return None
    if any(load.flags or load.pointer is not loads[0].pointer for load in loads):
        return None
    first = min(loads, key=lambda load: (node.frame.nodes[load].rank, load.position))
    home = node.frame.nodes[first]
    if home.rank < 0 or home.loop is not node.loop or not graph.cfg.dominates(home, node):
        return None
    between = closure(node.predecessors, lambda each: () if each is home else each.predecessors)
    later = home.instructions[home.instructions.index(first) :]
    later += (instruction for each in between - {home} for instruction in each.instructions)
    return first if all(map(_changes_nothing, later)) else None


def _changes_nothing(instruction: IrInstruction) -> bool:
    if instruction.is_call:
        return instruction.asm is not None and only_reads(instruction.asm)
    is_poll = instruction.opcode == "load" and instruction.flags
    return not (is_poll or instruction.opcode in _WRITES_OR_ORDERS)
