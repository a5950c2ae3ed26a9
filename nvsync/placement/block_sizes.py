"""The blocks that a kernel may be launched with."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from math import prod

from nvsync.errors import InputError
from nvsync.ir import IrFunction, IrInstruction
from nvsync.placement import threads
from nvsync.placement.inlining import KernelGraph
from nvsync.placement.threads import BlockSizes, ThreadIds
from nvsync.target import MAX_THREADS

_AXIS = re.compile(r"\bn?tid\.([yz])\b")


def threads_of(graph: KernelGraph, block: BlockSizes | None) -> ThreadIds:
    kernel = graph.kernel
    required, most = (_sizes(kernel, f"nvvm.{name}") for name in ("reqntid", "maxntid"))
    if block and ((required and block != required) or (most and prod(block) > prod(most))):
        limit = (
            f"requires the block {required}" if required else f"allows {prod(most or ())} threads"
        )
        raise InputError(
            f"the kernel {limit}, so it cannot run with the block {block}",
            location=kernel.location,
            cure="leave the block out: each kernel then has its own",
        )
    if sizes := block or required:
        if prod(sizes) > MAX_THREADS:
            raise InputError(
                f"the kernel requires {prod(sizes)} threads, and a block has at most {MAX_THREADS}",
                location=kernel.location,
                cure="lower its reqntid",
            )
        return threads.of_block(sizes)
    axes = {axis for each in graph.functions for axis in _axes(each)}
    return threads.of_any_block(
        frozenset({0, *axes}), min(prod(most or [MAX_THREADS]), MAX_THREADS)
    )


def _sizes(kernel: IrFunction, attribute: str) -> BlockSizes | None:
    sizes = (kernel.attribute(attribute) or "").split(",")
    if not all(size.strip().isdigit() and int(size) for size in sizes):
        return None
    x, y, z = [*map(int, sizes), 1, 1][:3]
    return x, y, z


def _axes(function: IrFunction) -> Iterator[int]:
    """Those beyond x that it tells threads apart by."""
    for call in function.calls if _AXIS.search(function.text) else ():
        for axis in _AXIS.findall(call.text):
            if not call.spelling or _is_used(call, None):
                yield "xyz".index(axis)


def _is_used(value: IrInstruction, member: Sequence[int] | None, depth: int = 4) -> bool:
    """Whether the value, or that member of it, does more than go into an aggregate.

    numba gathers all three indices in a tuple, and picks one.
    """
    name = re.compile(rf"{re.escape(value.spelling)}(?![-\w$.])")
    for user in value.function.instructions:
        if user is value or value.spelling not in user.text or not name.search(user.text):
            continue
        if user.opcode == "insertvalue" and depth and (member is None or user.operands[0] is value):
            if _is_used(user, member or user.indices, depth - 1):
                return True
        elif user.opcode != "extractvalue" or not member or user.indices[0] == member[0]:
            return True
    return False
