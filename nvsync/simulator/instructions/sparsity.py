"""The metadata of sparse products, which says where the elements of A lie."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nvsync.ptx.model import Operand
from nvsync.simulator.dtypes import U32
from nvsync.simulator.instructions.fragments import shape_of
from nvsync.simulator.lanes import Array
from nvsync.simulator.operands import Decoder
from nvsync.simulator.problems import Fault
from nvsync.simulator.products import BITS
from nvsync.simulator.state import Strand


def metadata_check(d: Decoder, metadata: Operand, selector: Operand) -> Callable[[Strand], None]:
    """Some lanes of each four give the metadata, as `selector` says."""
    kind = [word for word in d.words if word in BITS][1]
    givers = shape_of(d)[2] * (8 if d.has("kind::f8f6f4", "kind::mxf8f6f4") else BITS[kind]) // 256
    givers, chosen = givers * (1 + (BITS[kind] <= 8)), d.immediate(selector)
    if not 0 <= chosen < 4 // givers:
        raise Fault("bad-operand", f"the sparsity selector must be below {4 // givers}")
    read, read_reasons = d.source(metadata, U32), d.reasons(metadata)

    def check(strand: Strand) -> None:
        gives = np.arange(strand.lanes.width) % 4 // givers == chosen
        wrong = is_invalid(read(strand), kind, is_ordered=d.has("sp::ordered_metadata"))
        if read_reasons(strand) is None and (bits := strand.lanes.where(wrong & gives)):
            warn_of_metadata(strand, bits)

    return check


def is_invalid(metadata: Array, kind: str, *, is_ordered: bool = False) -> Array:
    """Of each word, which holds eight indices of two positions each."""
    indices = metadata[..., None] >> np.arange(0, 32, 4, dtype=np.uint32) & 15
    high, low = np.divmod(indices, 4)
    wrong = low >= high if is_ordered else low == high
    return np.asarray((~np.isin(indices, (0b0100, 0b1110)) if kind == "tf32" else wrong).any(-1))


def warn_of_metadata(strand: Strand, bits: int) -> None:
    """No error, since the zeros of a buffer that is not given are invalid too."""
    message = "the sparsity metadata holds an index for which the product is undefined"
    cure = "give each four elements two different positions, the lower one first"
    strand.warn("sparse-metadata", message, cure, "multiplying", bits)
