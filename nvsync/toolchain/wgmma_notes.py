"""Explains the assembler's notes that `wgmma` products no longer overlap. They name no line."""

from __future__ import annotations

from collections.abc import Iterator

from nvsync.ir.cfg import closure
from nvsync.ptx.flow import register_names
from nvsync.ptx.model import Function, Instruction, Integer
from nvsync.toolchain.ptx_flow import successors

_MOST_GROUPS = 8  # that a wait may leave pending, as far as they are counted here
_WAIT_FIRST = "this line uses an accumulator whose product is pending: call wgmma.wait_group first"
_MAY_NOT_RUN = (
    "the accumulators are copied while a product is pending, as after a loop that may run no turn:"
    " use wgmma.accumulator in a loop of nvsync.tiles, or b.assume that the loop runs, or end each"
    " turn with wgmma.wait_group(b, 0)"
)
_CURES = {
    "call": "inline every function that is called between a product and its wait",
    "insufficient register": "use a smaller tile, or give these warps more registers",
    "input registers": "set the A fragment before wgmma.fence, and leave it until the wait",
    "accumulator registers": _MAY_NOT_RUN,
    "wait_group is injected": _WAIT_FIRST,
    "arrive is injected": "call wgmma.fence after the registers are set, before the product",
}
_IN_ORDER = "keep the order fence, products, commit_group, wait_group, on every path of a warpgroup"


def is_about_products(note: str) -> bool:
    return "wgmma" in note or "GMMA" in note


def explain(note: str, function: Function) -> tuple[Instruction | None, str]:
    """The instruction to blame, and the cure."""
    cure = next((cure for words, cure in _CURES.items() if words in note.split("'")[0]), _IN_ORDER)
    code = function.instructions
    products = [index for index, each in enumerate(code) if "mma_async" in each.qualifiers]
    if cure in (_MAY_NOT_RUN, _WAIT_FIRST):
        for early in _early_uses(function, products):
            if (not early.source or early.source.line) and early.opcode != "mov":
                return early, _WAIT_FIRST
    return (code[products[0]] if products else None), cure


def _early_uses(function: Function, products: list[int]) -> Iterator[Instruction]:
    """The other instructions that name an accumulator between its product and its wait."""
    code = function.instructions

    def following(state: tuple[int, int]) -> list[tuple[int, int]]:
        index, commits = state
        instruction = code[index]
        if instruction.mnemonic.startswith("wgmma.commit_group"):
            commits = min(commits + 1, _MOST_GROUPS)
        elif instruction.mnemonic.startswith("wgmma.wait_group"):
            left = instruction.operands[0]
            if isinstance(left, Integer) and commits > left.value:
                return []
        return [(each, commits) for each in successors(function, index)]

    starts: dict[frozenset[str], list[tuple[int, int]]] = {}
    for index in products:
        starts.setdefault(frozenset(register_names(code[index].operands[:1])), []).append(
            (index, 0)
        )
    for accumulators, states in starts.items():
        for index, _ in sorted(closure(states, following)):
            each = code[index]
            if each.opcode != "wgmma" and not accumulators.isdisjoint(
                register_names(each.operands)
            ):
                yield each
