"""A warp's products, `mma` and `wmma`. The opaque fragments of `wmma` are laid out as `mma`'s."""

from __future__ import annotations

from nvsync.simulator import products
from nvsync.simulator.instructions.arithmetic import unknown_results
from nvsync.simulator.instructions.collective import collective
from nvsync.simulator.instructions.fragments import Fragment, lanes_and_elements, shape_of
from nvsync.simulator.instructions.sparsity import metadata_check
from nvsync.simulator.instructions.wmma import FragmentMove, check_fragment
from nvsync.simulator.operands import Decoder, Execute
from nvsync.simulator.products import BITS
from nvsync.simulator.state import Strand

_LAYOUTS = ("row", "col")


def mma(d: Decoder) -> Execute:
    is_sparse = d.has("sp", "sp::ordered_metadata")
    if is_sparse or d.has("block_scale"):
        check = metadata_check(d, d.operands[4], d.operands[5]) if is_sparse else lambda _: None
        forget = unknown_results(d)
        return collective(lambda strand: (check(strand), forget(strand)))
    m, n, k = shape_of(d)
    kinds = [word for word in d.words if word in BITS]
    if d.has("kind::f8f6f4"):
        kinds = [kind.replace("e2m1", "padded e2m1") for kind in kinds]
    kinds[1:1] = ["f16"] * (4 - len(kinds))  # wmma does not name halves
    result = Fragment(d, d.operands[0], kinds[0], (m, n), is_sums=True, is_result=True)
    left = Fragment(d, d.operands[1], kinds[1], (m, k))
    right = Fragment(d, d.operands[2], kinds[2], (n, k))
    addends = Fragment(d, d.operands[3], kinds[3], (m, n), is_sums=True)
    layouts = [word for word in d.words if word in _LAYOUTS]
    if d.opcode == "wmma":
        for at, (layout, kind) in enumerate(zip([*layouts, ""], kinds[1:], strict=True), 1):
            check_fragment(d, d.operands[at], kind, layout)
    elif (m, k, kinds[1]) == (8, 4, "f16"):
        _in_quad_pairs([left, right], layouts, [addends, result])
    xor, saturates = d.has("xor"), d.has("satfinite")

    def run(strand: Strand) -> None:
        product = products.multiplied(left.matrix(strand), right.matrix(strand), xor=xor)
        if addends.kind == result.kind:
            added = addends.elements(strand)
        else:
            added = result.dealt(addends.matrix(strand))
        total = products.summed(result.dealt(product), added, result.kind, saturates=saturates)
        result.registers.write(strand, total)

    return collective(run)


def wmma(d: Decoder) -> Execute:
    return mma(d) if d.has("mma") else FragmentMove(d).run


def _in_quad_pairs(factors: list[Fragment], layouts: list[str], sums: list[Fragment]) -> None:
    """`m8n8k4` of halves is four products, each by four lanes and the four that lie 16 on."""
    for fragment, layout, along_k in zip(factors, layouts, _LAYOUTS, strict=True):
        lane, i = lanes_and_elements(2, 2)
        row, k = (lane % 4, i) if layout == along_k else (i, lane % 4)
        fragment.shape = 4, 8, 4
        fragment.place((lane // 4 % 4 * 8 + lane // 16 * 4 + row) * 4 + k)
    for fragment in sums:
        lane, i = lanes_and_elements(fragment.registers.count, fragment.per_word)
        row, column = lane % 4, i
        if fragment.kind == "f32":
            row, column = (lane & 1) + (i & 2), (i & 5) + (lane & 2)
        fragment.shape = 4, 8, 8
        fragment.place((lane // 4 % 4 * 8 + lane // 16 * 4 + row) * 8 + column)
