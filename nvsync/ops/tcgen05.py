"""Blackwell's tensor memory, and the asynchronous products that are summed in it.

Tensor memory has 128 lanes by 512 columns of 32 bits. An address is an i32, to which a number of
columns may be added. One thread starts a product or a copy, and `commit` tells an mbarrier when
it has finished. With `cta_group=2` an operation spans a pair: two CTAs whose ranks differ in bit 0.
See "TensorCore 5th Generation Family Instructions" in the PTX ISA.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from llvmlite import ir

from nvsync.errors import BuilderError, Location
from nvsync.llvmlite_internals import is_at_end
from nvsync.ops import barrier, cluster, control, matrix, shared, sreg
from nvsync.ops.addresses import cluster_address, most_cluster_ctas
from nvsync.ops.builder import emits
from nvsync.ops.bulk_copy import multicast_mask
from nvsync.ops.control import TENSOR_MEMORY
from nvsync.ops.emit import emit, require
from nvsync.ops.inline_asm import require_values
from nvsync.ops.lines import user_location
from nvsync.ops.matrix import Element, RowAndColumn, Sum, Swizzle, numbered
from nvsync.ops.mbarrier import ALIGN
from nvsync.ops.operands import (
    F32,
    I32,
    Bool,
    Int,
    bit_width,
    immediate,
    predicate,
    wrong_type,
)
from nvsync.ops.records import Fields, OpRecord
from nvsync.ops.settings import function_state, most_threads
from nvsync.target import needs

__all__ = ["alloc", "commit", "cp", "descriptor", "fence", "layout", "ld", "mma", "st", "wait"]

CtaGroup: TypeAlias = Literal[1, 2]
LaneShape: TypeAlias = Literal["32x32b", "16x64b", "16x128b", "16x256b"]

_COLUMNS = 512
_SWIZZLE_MODES = {"none": 0, "128B": 2, "64B": 4, "32B": 6}
_DESCRIPTOR_VERSION = 1 << 46
# Each type's kind of product, and its code in the instruction descriptor.
_KINDS = {
    "f16": ("f16", 0),
    "bf16": ("f16", 1),
    "tf32": ("tf32", 2),
    "e4m3": ("f8f6f4", 0),
    "e5m2": ("f8f6f4", 1),
    "u8": ("i8", 0),
    "s8": ("i8", 1),
}
_SUM_CODES = {"f16": 0, "f32": 1, "s32": 2}
_SHAPE_REGISTERS = {"32x32b": 1, "16x64b": 1, "16x128b": 2, "16x256b": 4}
_MOST_REGISTERS = 128


def _record(text: str, **options: Any) -> OpRecord:
    return OpRecord(f"tcgen05.{text}", TENSOR_MEMORY, **options)


_ALLOC = _record("alloc.cta_group::<group>.sync.aligned.shared::cta.b32 [$0], $1")
_DEALLOC = _record("dealloc.cta_group::<group>.sync.aligned.b32 $0, $1")
_RELINQUISH = _record("relinquish_alloc_permit.cta_group::<group>.sync.aligned")
_MMA = _record(
    "mma.cta_group::<group><.kind> [$0], <left>, $2, $3, $4",
    qualifiers={"kind::i8": needs("100a 110a", 86)},
)
_COMMIT = _record(
    "commit.cta_group::<group>.mbarrier::arrive::one.shared::cluster<.multicast>.b64 [$0]<mask>"
)
_CP = _record("cp.cta_group::<group>.<shape> [$0], $1")
_LD = _record("ld.sync.aligned.<shape>.x<times><.packing>.b32 <operands>")
_ST = _record("st.sync.aligned.<shape>.x<times><.packing>.b32 <operands>", takes_immediates=False)
_FENCES = {side: _record(f"fence::{side}") for side in ("before_thread_sync", "after_thread_sync")}


@dataclass
class _TensorMemoryUse:
    """What a function has done with tensor memory so far."""

    group: tuple[int, Location] | None = None
    held: list[int] = field(default_factory=list)  # the columns of each open `with`
    relinquished: Location | None = None


@emits(_ALLOC, _RELINQUISH, _DEALLOC)
def alloc(
    b: ir.IRBuilder,
    columns: Literal[32, 64, 128, 256, 512],
    *,
    cta_group: CtaGroup = 1,
    warp: int = 0,
    relinquish: bool = False,
) -> AbstractContextManager[ir.Value]:
    """`with alloc(b, columns) as address` holds tensor memory, whose contents start out undefined.

    All threads of the CTA, or for a pair of the cluster, enter and leave, at a barrier each time.
    One `warp` allocates and frees. Every access must have finished before the end of the block.
    `relinquish` promises that the CTA allocates nothing after this.
    """
    use = _note_use(b, cta_group)
    if use.relinquished:
        raise BuilderError(f"the allocation at {use.relinquished} promised to be the last")
    if use.held and (columns > use.held[-1] or columns + sum(use.held) > _COLUMNS):
        raise BuilderError(
            f"{columns} columns cannot be allocated while {sum(use.held)} are held",
            cure=f"allocate the largest first, and at most {_COLUMNS} in all",
        )
    threads = most_threads(b)
    if threads < barrier.WARP_SIZE:
        raise BuilderError(f"a whole warp must allocate, but the block has {threads} threads")
    warp = immediate(warp, "warp", 0, threads // barrier.WARP_SIZE - 1)
    acts = b.icmp_unsigned("==", sreg.warp_index(b), I32(warp))
    slot = shared.array(b, I32, name="tensor_memory")
    if cta_group == 2:  # the peer must have started
        cluster.sync(b, sem="relaxed", aligned=False)
    emit(b, _ALLOC, slot, columns, pred=acts, group=cta_group)
    if relinquish:
        emit(b, _RELINQUISH, pred=acts, group=cta_group)
        use.relinquished = user_location()
    _fenced_barrier(b, cta_group)
    address = b.load(slot)

    @contextmanager
    def holding() -> Iterator[ir.Value]:
        use.held.append(columns)
        try:
            yield address
        finally:
            use.held.pop()
        if b.block.is_terminated and is_at_end(b):
            raise BuilderError(
                "tcgen05.alloc: the block was left before its tensor memory was freed",
                location=user_location(),
                cure="return after the `with`",
            )
        _fenced_barrier(b, cta_group)
        emit(b, _DEALLOC, address, columns, pred=acts, group=cta_group)

    return holding()


@emits(_MMA)
def descriptor(
    b: ir.IRBuilder,
    pointer: ir.Value,
    swizzle: Swizzle,
    *,
    leading: int | None = None,
    stride: int | None = None,
    name: str = "",
) -> ir.Value:
    """Describes a shared matrix for `mma` or `cp` (i64). The arguments are `wgmma.descriptor`'s."""
    require(b, TENSOR_MEMORY, "tcgen05")
    mode = _SWIZZLE_MODES[swizzle] << 61 | _DESCRIPTOR_VERSION
    return matrix.shared_descriptor(b, pointer, swizzle, leading, stride, mode, name)


@emits(_MMA)
def mma(
    b: ir.IRBuilder,
    address: ir.Value,
    left: ir.Value,
    right: ir.Value,
    type: Element,
    *,
    m: Literal[64, 128, 256],
    n: int,
    sums: Sum | None = None,
    right_type: Element | None = None,
    accumulate: Bool = True,
    transpose_left: bool = False,
    transpose_right: bool = False,
    negate: bool = False,
    satfinite: bool = False,
    cta_group: CtaGroup = 1,
    pred: Bool | None = None,
) -> ir.Value:
    """Starts to add A B to the `m` x `n` sums at `address`, for 32 bytes of K. One thread does it.

    `right` is B's descriptor, and `left` A's or its address in tensor memory. `sums` defaults to
    "f32" or "s32", and each takes a column. The other options are `wgmma.mma_async`'s, and 8-bit
    types may be transposed too. In a pair `m` is 128 or 256, and each CTA holds half of A's rows,
    half of B's columns and the sums of its own rows.
    """
    _note_use(b, cta_group)
    sums = sums or ("s32" if type in ("s8", "u8") else "f32")
    right_type = matrix.check_types(type, right_type, sums, satfinite)
    if m not in (64 * cta_group, 128 * cta_group):
        raise BuilderError(
            f"with cta_group={cta_group}, m is {64 * cta_group} or {128 * cta_group}"
        )
    transposes_bytes = transpose_right and matrix.ELEMENT_BYTES[type] == 1
    step = (16 if transposes_bytes or (sums, cta_group) == ("s32", 2) else 8) * cta_group
    n = matrix.check_width(immediate(n, "n", step, 256, multiple_of=step), sums)
    in_tensor_memory = getattr(left, "type", None) == I32
    if transpose_left and in_tensor_memory:
        raise BuilderError("a matrix in tensor memory cannot be transposed")
    if (transpose_left or transpose_right) and type == "tf32":
        raise BuilderError("a transposed tf32 needs a swizzle that has no descriptor here")
    if negate and sums == "s32":
        raise BuilderError("negate is only for floats")
    kind, left_code = _KINDS[type]
    instruction = (
        satfinite << 3 | _SUM_CODES[sums] << 4 | left_code << 7 | _KINDS[right_type][1] << 10
        | negate << 13 | transpose_left << 15 | transpose_right << 16 | n >> 3 << 17 | m >> 4 << 24
    )  # fmt: skip
    return emit(
        b,
        _MMA,
        _address(address),
        _address(left) if in_tensor_memory else matrix.check_descriptor(left, "left", "tcgen05"),
        matrix.check_descriptor(right, "right", "tcgen05"),
        instruction,
        predicate(b, accumulate, "accumulate"),
        pred=pred,
        group=cta_group,
        kind=f"kind::{kind}",
        left="[$1]" if in_tensor_memory else "$1",
    )


@emits(_CP)
def cp(
    b: ir.IRBuilder,
    address: ir.Value,
    source: ir.Value,
    *,
    columns: Literal[4, 8] = 8,
    cta_group: CtaGroup = 1,
    pred: Bool | None = None,
) -> ir.Value:
    """Starts to copy 128 rows of `columns` words from the descriptor `source` to `address`.

    One thread does it. Its later `mma` may read them as A at once; anything else needs `commit`.
    """
    _note_use(b, cta_group)
    operands = (_address(address), matrix.check_descriptor(source, "source", "tcgen05"))
    return emit(b, _CP, *operands, pred=pred, group=cta_group, shape=f"128x{32 * columns}b")


@emits(_COMMIT)
def commit(
    b: ir.IRBuilder,
    mbarrier: ir.Value,
    *,
    multicast: Int | None = None,
    cta_group: CtaGroup = 1,
    pred: Bool | None = None,
) -> ir.Value:
    """Arrives once at `mbarrier` when this thread's earlier `mma` and `cp` have finished.

    `multicast` is a mask of ranks, in each of which it arrives instead.
    """
    _note_use(b, cta_group)
    operands = [cluster_address(b, mbarrier, "the mbarrier", ALIGN).value]
    spelling: Fields = {"multicast": None, "mask": ""}
    if multicast is not None:
        operands.append(multicast_mask(b, multicast))
        spelling = {"multicast": "multicast::cluster", "mask": ", $1"}
    return emit(b, _COMMIT, *operands, pred=pred, group=cta_group, **spelling)


@emits(_LD)
def ld(
    b: ir.IRBuilder,
    address: ir.Value,
    count: int,
    type: ir.Type = F32,
    *,
    shape: LaneShape = "32x32b",
    lane: Literal[0, 16] = 0,
    pack: bool = False,
) -> tuple[ir.Value, ...]:
    """Starts to load `count` registers of `type` from the columns at `address`, as `layout` says.

    A whole warp does it, in the 32 lanes that are its own; a shape of 16 starts at `lane` of those.
    The values may be used at once, but the columns may be overwritten only after `wait`. `pack`
    joins the low halves of two columns in each register.
    """
    if not isinstance(type, ir.Type) or bit_width(type) != 32:
        raise wrong_type("type", "a number or vector type of 32 bits", type)
    times = _repeats(count, shape, lane)
    count = times * _SHAPE_REGISTERS[shape]
    loaded: tuple[ir.Value, ...] = emit(
        b,
        _LD,
        _in_own_lanes(b, address, lane),
        result=[type] * count,
        shape=shape,
        times=times,
        packing="pack::16b" if pack else None,
        operands=f"{numbered(0, count)}, [${count}]",
    )
    return loaded


@emits(_ST)
def st(
    b: ir.IRBuilder,
    address: ir.Value,
    registers: Sequence[ir.Value],
    *,
    shape: LaneShape = "32x32b",
    lane: Literal[0, 16] = 0,
    unpack: bool = False,
) -> ir.Value:
    """The reverse of `ld`. It has finished after `wait`."""
    require_values(registers, "registers")
    times = _repeats(len(registers), shape, lane)
    return emit(
        b,
        _ST,
        _in_own_lanes(b, address, lane),
        *matrix.words(b, registers, "registers", len(registers)),
        shape=shape,
        times=times,
        packing="unpack::16b" if unpack else None,
        operands=f"[$0], {numbered(1, len(registers))}",
    )


@emits(*control.TCGEN05_WAITS.values())
def wait(b: ir.IRBuilder, access: Literal["ld", "st"]) -> ir.Value:
    """Waits for the warp's earlier `ld` or `st`."""
    return emit(b, control.TCGEN05_WAITS[access])


@emits(*_FENCES.values())
def fence(b: ir.IRBuilder, side: Literal["before_thread_sync", "after_thread_sync"]) -> ir.Value:
    """Ties accesses to tensor memory to a barrier or flag: before the signal, or after the wait.

    It finishes nothing, so `wait` or `commit` comes first. `commit` includes the fence before.
    """
    return emit(b, _FENCES[side])


@emits(_LD)
def layout(
    b: ir.IRBuilder,
    count: int,
    *,
    shape: LaneShape = "32x32b",
    lane: Literal[0, 16] = 0,
    m: Literal[64, 128] = 128,
) -> tuple[RowAndColumn, ...]:
    """The row and the column (i32) in a product's sums of each register of an `ld` or `st`.

    Columns count from its address. `m=128` also serves each CTA's half of a pair's 256 rows. With
    `m=64` a warp has 16 rows, so it needs a shape of 16 lanes.
    """
    require(b, TENSOR_MEMORY, "tcgen05")
    count = _repeats(count, shape, lane) * _SHAPE_REGISTERS[shape]
    if m == 64 and shape == "32x32b":
        raise BuilderError("with m=64 half of the lanes hold no row", cure='use shape="16x256b"')
    own = sreg.laneid(b)
    top = b.add(b.mul(_quarter(b), I32(m // 4)), I32(lane if m == 128 else 0))
    if shape == "16x256b":
        return matrix.sum_positions(b, own, 2 * count, top)
    row, column, offsets = own, I32(0), [(0, i) for i in range(count)]
    if shape == "16x128b":
        row, column = b.lshr(own, I32(2)), b.and_(own, I32(3))
        offsets = [(i % 2 * 8, i // 2 * 4) for i in range(count)]
    elif shape == "16x64b":
        row = b.add(b.lshr(own, I32(2)), b.shl(b.and_(own, I32(1)), I32(3)))
        column, offsets = b.and_(b.lshr(own, I32(1)), I32(1)), [(0, 2 * i) for i in range(count)]
    return matrix.positions(b, b.add(top, row), column, offsets)


def _note_use(b: ir.IRBuilder, cta_group: int) -> _TensorMemoryUse:
    """Refuses a `cta_group` that does not suit the cluster, or the function's earlier calls."""
    require(b, TENSOR_MEMORY, "tcgen05")
    if cta_group == 2 and most_cluster_ctas(b) % 2:
        raise BuilderError(f"a cluster of {most_cluster_ctas(b)} CTAs does not consist of pairs")
    use = function_state(b, _TensorMemoryUse)
    use.group = use.group or (cta_group, user_location())
    if use.group[0] != cta_group:
        raise BuilderError(
            f"a kernel has one cta_group, and the call at {use.group[1]} has {use.group[0]}",
            cure=f"pass cta_group={use.group[0]}",
        )
    return use


def _fenced_barrier(b: ir.IRBuilder, cta_group: int) -> None:
    """Unaligned, since a role that one thread plays may have just ended."""
    fence(b, "before_thread_sync")
    (cluster.sync if cta_group == 2 else barrier.sync)(b, aligned=False)
    fence(b, "after_thread_sync")


def _address(address: ir.Value) -> ir.Value:
    if getattr(address, "type", None) != I32 or isinstance(address, ir.Constant):
        raise wrong_type(
            "an address in tensor memory",
            "a run-time i32",
            address,
            cure="add a number of columns to what tcgen05.alloc gives",
        )
    return address


def _quarter(b: ir.IRBuilder) -> ir.Value:
    return b.and_(sreg.warp_index(b), I32(3))


def _in_own_lanes(b: ir.IRBuilder, address: ir.Value, lane: int) -> ir.Value:
    first = b.add(b.mul(_quarter(b), I32(barrier.WARP_SIZE)), I32(lane))
    return b.add(_address(address), b.shl(first, I32(16)))


def _repeats(count: int, shape: LaneShape, lane: int) -> int:
    each = _SHAPE_REGISTERS[shape]
    count = immediate(count, f"the number of registers for {shape}", each, _MOST_REGISTERS)
    if count & count - 1:
        raise BuilderError(f"the number of registers must be a power of two, not {count}")
    if lane and shape == "32x32b":
        raise BuilderError("32x32b covers all of a warp's lanes, so it starts at lane 0")
    return count // each
