"""What an instruction descriptor of `tcgen05.mma` says, and where that puts the matrices."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nvsync.simulator.lanes import WARP, Array
from nvsync.simulator.problems import Fault, unmodelled

_SMALL = {0: "e4m3", 1: "e5m2", 3: "e2m3", 4: "e3m2", 5: "padded e2m1"}
# For each kind, the codes of the factors' types and of the sums'.
_TYPES = {
    "tf32": ({2: "tf32"}, {1: "f32"}),
    "f16": ({0: "f16", 1: "bf16"}, {0: "f16", 1: "f32"}),
    "f8f6f4": (_SMALL, {0: "f16", 1: "f32"}),
    "i8": ({0: "u8", 1: "s8"}, {2: "s32"}),
    "mxf8f6f4": (_SMALL, {}),
    "mxf4": ({1: "e2m1"}, {}),
    "mxf4nvf4": ({1: "e2m1"}, {}),
}


class Variant(NamedTuple):
    """What the instruction itself says."""

    kind: str
    ctas: int
    is_sparse: bool
    is_stationary: bool  # .ws


class ProductForm(NamedTuple):
    """`lanes` has each CTA's rows. Where fewer rows share out N, it has them once for each part."""

    m: int
    n: int
    types: tuple[str, str, str]  # of A, B and D
    transposed: tuple[int, int]
    sign: int
    saturates: bool
    lanes: Array
    selector: int
    scale_type: str
    scale_bytes: tuple[int, int]  # where in a cell those of A and of B begin

    @property
    def fills_lanes(self) -> bool:
        return self.lanes.size == 4 * WARP


@lru_cache(maxsize=256)
def form_of(descriptor: int, variant: Variant) -> ProductForm:
    def field(at: int, bits: int = 1) -> int:
        return descriptor >> at & (1 << bits) - 1

    def require(holds: object, what: str) -> None:
        if not holds:
            message = f"the instruction descriptor {descriptor:#010x} {what}"
            raise Fault("bad-operand", f"{message}, which is undefined for this tcgen05.mma")

    (kind, ctas, is_sparse, is_stationary), (factors, sums) = variant, _TYPES[variant.kind]
    if field(6) or (field(31) or field(3) if not sums else field(23) or field(29)):
        raise unmodelled(f"the instruction descriptor {descriptor:#010x}")
    m, n = 16 * field(24, 5), 8 * field(17, 6)
    left, right = (factors.get(field(at, 3), "") for at in (7, 10))
    total = sums.get(field(4, 2), "") if sums else "f32"
    require(left and right and total, "names types of another kind")
    require(total != "f16" or "bf16" not in (left, right), "sums bf16 in f16")
    require(field(2) == is_sparse, f"says that A is {'sparse' if field(2) else 'dense'}")
    require(kind != "i8" or not field(13, 2), "negates integers")
    require(left != "e2m1" or not field(15, 2), "transposes elements of four bits")
    step = 8 * ctas * (2 if field(16) and kind not in ("f16", "tf32") else 1)
    step = 16 * ctas if kind == "i8" and (n > 32 or ctas == 2) else step
    heights = (64 * ctas, 128 * ctas) if sums else (128, 128 * ctas)
    fits = m in heights and 0 < n <= 256 and not n % step
    if is_stationary:
        fits = m in (32, 64, 128) and n in (64, 128, 256)[: 3 - is_sparse]
    require(fits, f"has the shape {m} x {n}")
    row = np.arange(m // ctas)
    if len(row) == 2 * WARP and not is_stationary and (ctas == 1 or is_sparse):
        lanes = (row // 16 * WARP + row % 16)[None]
    else:
        lanes = np.arange(4 * WARP).reshape(-1, len(row))
    return ProductForm(
        m,
        n,
        (left, right, total),
        (field(15), field(16)),
        -1 if field(13) != field(14) else 1,
        bool(field(3)),
        lanes,
        field(0, 2),
        "ue8m0" if field(23) else "e4m3",
        (field(29, 2), field(4, 2)),
    )
