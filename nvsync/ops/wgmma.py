"""A warpgroup's asynchronous matrix products, D += A B, of 64 rows and 32 bytes of K each.

All 128 threads make the same calls: `fence`, each `mma_async`, `commit_group`, `wait_group`. See
"Asynchronous Warpgroup Level Matrix Multiply-Accumulate" in the PTX ISA.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops import matrix, sreg
from nvsync.ops.accumulator import Accumulator, groups_of
from nvsync.ops.builder import emits
from nvsync.ops.emit import emit, gated, require
from nvsync.ops.inline_asm import AsmOperand, call_asm, require_values
from nvsync.ops.lines import user_location
from nvsync.ops.matrix import Element, RowAndColumn, Sum, Swizzle
from nvsync.ops.operands import I32, Bool, exact, immediate, known_integer, predicate, wrong_type
from nvsync.ops.packing import elements, vector
from nvsync.ops.records import Fields, OpRecord
from nvsync.ops.settings import most_threads
from nvsync.target import WARPGROUP, needs

__all__ = [
    "Accumulator",
    "accumulator",
    "assign",
    "commit_group",
    "descriptor",
    "fence",
    "layout",
    "mma_async",
    "wait_group",
]

Accumulators: TypeAlias = Accumulator | Sequence[Accumulator | ir.Value]
LeftMatrix: TypeAlias = ir.Value | Sequence[ir.Value]

MAX_PENDING = (1 << 31) - 1
_HOPPER = needs("90a", 80)
_SWIZZLE_MODES = {"none": 0, "128B": 1, "64B": 2, "32B": 3}


def _record(verb: str, operand: str = "") -> OpRecord:
    opcode = f"wgmma.{verb}.sync.aligned"
    return OpRecord(opcode + operand, _HOPPER, intrinsic=opcode, since=None)


_FENCE = _record("fence")
_COMMIT_GROUP = _record("commit_group")
_WAIT_GROUP = _record("wait_group", " $0")
_MMA_ASYNC = OpRecord(
    "wgmma.mma_async.sync.aligned.m64n<n>k<k><.satfinite>.<sums>.<left>.<right> <operands>",
    _HOPPER,
    qualifiers={"s8.u8": needs("90a", 84)},
)


@emits(_MMA_ASYNC)
def descriptor(
    b: ir.IRBuilder,
    pointer: ir.Value,
    swizzle: Swizzle,
    *,
    leading: int | None = None,
    stride: int | None = None,
    name: str = "",
) -> ir.Value:
    """Describes a shared matrix (i64). `pointer` is where it would start if it were not swizzled.

    The defaults fit a tile from a tensor copy whose rows are as long as its `swizzle`. `stride` is
    the bytes from one 8 rows to the next. A transposed matrix that is wider than one tile needs
    `leading`, the bytes from tile to tile. With no swizzle both are needed: the bytes between
    blocks of 8 x 16 bytes, `leading` along K and `stride` along M or N.
    """
    require(b, _HOPPER, "wgmma")
    mode = _SWIZZLE_MODES[swizzle] << 62
    return matrix.shared_descriptor(b, pointer, swizzle, leading, stride, mode, name)


@emits(_MMA_ASYNC)
def accumulator(b: ir.IRBuilder, n: int, sums: Sum = "f32") -> Accumulator:
    """64 x `n` sums, zero each time that the kernel passes here. `n` is 8 to 256, in eights."""
    require(b, _HOPPER, "wgmma")
    result = Accumulator(b, matrix.check_width(n, sums), sums)
    # Set in asm, they are set once. As constants they would be set again on the path around a loop
    # that may not run, for which the assembler serializes every product.
    zeros = " ".join(f"mov.b32 ${index}, 0;" for index in range(result._count))
    result._set(b, zeros, ())
    return result


@emits(_MMA_ASYNC)
def assign(b: ir.IRBuilder, accumulator: Accumulator, values: Sequence[ir.Value]) -> None:
    """Replaces the thread's sums, in the order of `layout`. No product may be pending on them."""
    _checked(accumulator)._require_finished(b, groups_of(b).finished)
    if not isinstance(values, list | tuple) or len(values) != accumulator.n // 2:
        raise wrong_type("values", f"a list of {accumulator.n // 2} values", values)
    register = matrix.SUM_REGISTERS[accumulator.sums]
    values = [exact(each, "each value", getattr(register, "element", register)) for each in values]
    if accumulator.sums == "f16":
        values = [b.bitcast(vector(b, values[i : i + 2]), I32) for i in range(0, len(values), 2)]
    accumulator._set(b, "", values)
    accumulator._fenced = False


@emits(_FENCE)
def fence(b: ir.IRBuilder, accumulators: Accumulators = ()) -> Any:
    """Orders the thread's accesses to `accumulators` and A fragments before the next product.

    Needed before the first one, and after any other access to its registers. Returns them: LLVM
    may move the computation of a plain value below the fence, but not that of the one returned.
    Shared memory that threads wrote needs `fence.proxy_async` instead.
    """
    require_warpgroup(b)
    listed = _listed(accumulators)
    plain = iter(tie(b, _plain(listed), "accumulators"))
    ready = tuple(each if isinstance(each, Accumulator) else next(plain) for each in listed)
    emit(b, _FENCE)
    for each in listed:
        if isinstance(each, Accumulator):
            each._fenced = True
    return ready[0] if isinstance(accumulators, Accumulator) else ready


@emits(_MMA_ASYNC)
def mma_async(
    b: ir.IRBuilder,
    accumulator: Accumulator,
    left: LeftMatrix | Sequence[LeftMatrix],
    right: ir.Value | Sequence[ir.Value],
    type: Element,
    *,
    right_type: Element | None = None,
    accumulate: Bool = True,
    transpose_left: bool = False,
    transpose_right: bool = False,
    negate: bool = False,
    satfinite: bool = False,
) -> None:
    """Starts to add A B to the accumulator, or to replace it where `accumulate` is false.

    `right` is B's descriptor. `left` is A's, or four registers that hold each warp's 16 rows as
    `mma.layout` says. A matrix in shared memory has K along its rows; one of 16-bit floats may be
    transposed. `negate` subtracts a product of floats, and `satfinite` clamps a sum of integers.

    With a list of descriptors for `right`, and a list as long for `left`, it starts a product for
    each, and `accumulate` is the first one's. That compiles much faster than a call for each.
    """
    require_warpgroup(b)
    right_type = matrix.check_types(type, right_type, _checked(accumulator).sums, satfinite)
    lefts, rights = (left, right) if isinstance(right, list | tuple) else ([left], [right])
    if not (isinstance(lefts, list | tuple) and len(lefts) == len(rights) > 0):
        raise BuilderError("left and right must list the same number of products, at least one")
    size = matrix.ELEMENT_BYTES[type]
    in_registers = any(isinstance(each, list | tuple) for each in lefts)
    if (transpose_left or transpose_right) and size != 2:
        raise BuilderError(f"a matrix of {type} cannot be transposed", cure="store it along K")
    if transpose_left and in_registers:
        raise BuilderError("registers cannot be transposed", cure="use mma.ldmatrix(trans=True)")
    if negate and accumulator.sums == "s32":
        raise BuilderError("negate is only for floats")
    if not accumulator._fenced:
        raise BuilderError(
            "the accumulator was set or read since its last fence",
            cure="call wgmma.fence(b, accumulator) first",
        )

    modifiers = [] if accumulator.sums == "s32" else ["-1" if negate else "1", "1"]
    if size == 2:
        modifiers += [str(int(each)) for each in (transpose_left, transpose_right)[in_registers:]]
    fields: Fields = {"n": accumulator.n, "k": 32 // size, "sums": accumulator.sums}
    fields |= {"satfinite": satfinite, "left": type, "right": right_type, "operands": ""}
    opcode = gated(b, _MMA_ASYNC, **fields).opcode
    adds, count = predicate(b, accumulate, "accumulate"), accumulator._count
    operands: list[AsmOperand] = [adds if (known := known_integer(adds)) is None else known]
    lines: list[str] = []
    for first, second in zip(lefts, rights, strict=True):
        start = count + len(operands)
        if in_registers:
            operands += matrix.words(b, first, "left", 4)
        else:
            operands.append(matrix.check_descriptor(first, "left", "wgmma"))
        spelled = [
            matrix.numbered(0, count),
            matrix.numbered(start, 4) if in_registers else f"${start}",
        ]
        spelled += [f"${count + len(operands)}", "1" if lines else f"${count}", *modifiers]
        operands.append(matrix.check_descriptor(second, "right", "wgmma"))
        lines.append(f"{opcode} {', '.join(spelled)};")
    accumulator._set(b, "\n\t".join(lines), accumulator._load(b), *operands)
    accumulator._group, accumulator._issued_at = groups_of(b).committed + 1, user_location()


@emits(_COMMIT_GROUP)
def commit_group(b: ir.IRBuilder) -> ir.Value:
    """Puts the warpgroup's uncommitted products into a new group."""
    require_warpgroup(b)
    call = emit(b, _COMMIT_GROUP)
    groups_of(b).committed += 1
    return call


@emits(_WAIT_GROUP)
def wait_group(b: ir.IRBuilder, pending: int, accumulators: Accumulators = ()) -> tuple[Any, ...]:
    """Waits until at most the newest `pending` groups are unfinished.

    Returns the values of an `Accumulator`, in the order of `layout`, and refuses one that the wait
    does not cover. For a list it returns a tuple with an entry for each: the values, or for a plain
    value its copy, no use of which LLVM can move above the wait.
    """
    require_warpgroup(b)
    pending, listed = immediate(pending, "pending", 0, MAX_PENDING), _listed(accumulators)
    groups = groups_of(b)
    finished = max(groups.finished, groups.committed - pending)
    waited = [each for each in listed if isinstance(each, Accumulator)]
    for each in waited:
        each._require_finished(b, finished)
    emit(b, _WAIT_GROUP, pending)
    plain = iter(tie(b, _plain(listed), "accumulators"))
    ready = tuple(_read(b, x) if isinstance(x, Accumulator) else next(plain) for x in listed)
    groups.finished = finished
    for each in waited:
        each._fenced = False
    return ready[0] if isinstance(accumulators, Accumulator) else ready


@emits(_MMA_ASYNC)
def layout(b: ir.IRBuilder, n: int) -> tuple[RowAndColumn, ...]:
    """The row and the column (i32) of each of the thread's values in a 64 x `n` accumulator."""
    require(b, _HOPPER, "wgmma")
    n, thread = matrix.check_width(n, "f32"), sreg.thread_index(b)
    top = b.and_(b.lshr(thread, I32(1)), I32(48))
    return matrix.sum_positions(b, b.and_(thread, I32(31)), n, top)


def _checked(accumulator: Accumulator) -> Accumulator:
    if not isinstance(accumulator, Accumulator):
        raise wrong_type("accumulator", "what wgmma.accumulator returned", accumulator)
    return accumulator


def _listed(accumulators: Accumulators) -> Sequence[Accumulator | ir.Value]:
    if isinstance(accumulators, Accumulator):
        return [accumulators]
    if not isinstance(accumulators, list | tuple):
        raise wrong_type("accumulators", "an Accumulator, or a list of values", accumulators)
    return accumulators


def _plain(listed: Sequence[Accumulator | ir.Value]) -> list[ir.Value]:
    return [each for each in listed if not isinstance(each, Accumulator)]


def _read(b: ir.IRBuilder, accumulator: Accumulator) -> tuple[ir.Value, ...]:
    registers = accumulator._parts(b, accumulator._set(b, "", accumulator._load(b)))  # see `tie`
    if accumulator.sums != "f16":
        return tuple(registers)
    pairs = (b.bitcast(each, matrix.SUM_REGISTERS["f16"]) for each in registers)
    return tuple(half for pair in pairs for half in elements(b, pair))


def require_warpgroup(b: ir.IRBuilder) -> None:
    threads = most_threads(b)
    if threads < WARPGROUP:
        raise BuilderError(
            f"all {WARPGROUP} threads of a warpgroup must take part, but the block has {threads}",
            cure="enlarge the block",
        )


def tie(b: ir.IRBuilder, values: Sequence[ir.Value], what: str) -> tuple[ir.Value, ...]:
    """The same values, computed before this point and used only after it.

    The asm is empty and apart from the wait: LLVM may copy a tied register just ahead of its asm,
    and a copy ahead of the wait would read an unfinished result.
    """
    require_values(values, what)
    return tuple(call_asm(b, "", (), inout=values, convergent=False)) if values else ()
