"""What LLVM's integer instructions and the special registers are as terms."""

from __future__ import annotations

from collections.abc import Sequence

from nvsync.ir import Type
from nvsync.placement.algebra import Algebra
from nvsync.placement.terms import BY_THREAD, BY_WARP, LARGEST, UNIFORM, Term, Unknown
from nvsync.placement.threads import WARP_SIZE

_LARGEST_I32 = 2**31 - 1
_UNIFORM_REGISTERS = (
    *("ctaid", "nctaid", "cluster", "nclusterid", "nsmid", "nwarpid"),
    *("dynamic_smem_size", "total_smem_size", "aggr_smem_size"),
)
_ORDERS = {"lt": (0, -1), "le": (0, 0), "gt": (1, -1), "ge": (1, 0)}


def bounds(kind: Type) -> tuple[int, int]:
    if kind.kind != "int":
        return (0, LARGEST) if kind.kind == "ptr" else (-LARGEST, LARGEST)
    return (0, 1) if kind.bits == 1 else (-(1 << kind.bits - 1), (1 << kind.bits - 1) - 1)


def binary(
    algebra: Algebra, opcode: str, flags: Sequence[str], bits: int, a: Term, b: Term
) -> Term | None:
    if bits == 1:
        if opcode in ("and", "or"):
            return algebra.connect("all" if opcode == "and" else "any", (a, b))
        return compare(algebra, "ne", 1, a, b) if opcode in ("xor", "add", "sub") else None
    if opcode == "add" or (opcode == "or" and "disjoint" in flags):
        exact = algebra.add(a, b)
    elif opcode == "sub":
        exact = algebra.subtract(a, b)
    elif opcode in ("mul", "shl"):
        exact = algebra.multiply(a, b if opcode == "mul" else algebra.pow2(b))
    elif opcode in ("and", "or", "xor"):
        return algebra.bitwise(opcode, a, b)
    elif opcode == "ashr":
        return algebra.shr(a, b)
    elif opcode == "lshr":
        return algebra.wrap(algebra.shr(algebra.unsigned(a, bits), b), bits)
    else:
        return _division(algebra, opcode, bits, a, b)
    return exact if "nsw" in flags or opcode == "or" else algebra.wrap(exact, bits)


def _division(algebra: Algebra, opcode: str, bits: int, a: Term, b: Term) -> Term | None:
    op = "quot" if opcode.endswith("div") else "rem"
    if opcode[0] == "u":
        result = algebra.divide(op, algebra.unsigned(a, bits), algebra.unsigned(b, bits))
        return algebra.wrap(result, bits)
    if b.lo < 0:
        return None
    upwards = algebra.divide(op, a, b)
    if a.lo >= 0:
        return upwards
    downwards = algebra.affine(algebra.divide(op, algebra.affine(a, -1), b), -1)
    return algebra.select(algebra.is_not_negative(a), upwards, downwards)


def compare(algebra: Algebra, predicate: str, bits: int, a: Term, b: Term) -> Term:
    """`bits` is 0 for pointers."""
    if predicate in ("eq", "ne"):
        is_equal = algebra.is_zero(algebra.subtract(a, b))
        return is_equal if predicate == "eq" else algebra.negate(is_equal)
    if predicate[0] == "u" and bits:
        a, b = algebra.unsigned(a, bits), algebra.unsigned(b, bits)
    elif bits == 1:
        a, b = b, a  # Signed, `true` is -1.
    is_swapped, margin = _ORDERS[predicate[1:]]
    return algebra.is_not_negative(algebra.subtract(*((a, b) if is_swapped else (b, a)), margin))


def cast(
    algebra: Algebra, opcode: str, flags: Sequence[str], source: Type, result: Type, x: Term
) -> Term | None:
    if not {source.kind, result.kind} <= {"int", "ptr"}:
        return None
    if opcode == "sext":
        return algebra.affine(x, -1) if source.bits == 1 else x
    if opcode == "zext" or (opcode == "inttoptr" and source.bits < 32):
        return x if "nneg" in flags else algebra.unsigned(x, source.bits)
    if result.kind == "ptr":
        return x
    truncated = algebra.wrap(x, result.bits)
    return algebra.negate(algebra.is_zero(truncated)) if result.bits == 1 else truncated


def select(algebra: Algebra, kind: Type, condition: Term, then: Term, otherwise: Term) -> Term:
    if kind.kind != "int" or kind.bits > 1:
        return algebra.select(condition, then, otherwise)
    if then is otherwise:
        return then
    if then.lo or otherwise.lo:
        reason = condition if then.lo else algebra.negate(condition)
        return algebra.connect("any", (reason, otherwise if then.lo else then))
    cases = ((condition, then), (algebra.negate(condition), otherwise))
    return algebra.connect("any", (algebra.connect("all", case) for case in cases))


def special_register(algebra: Algebra, name: str) -> Term | None:
    """`name` is as in PTX, without its `%`. None for one that may be anything, such as a clock."""
    register, _, axis = name.partition(".")
    if register in ("tid", "ntid") and axis in ("x", "y", "z"):
        return (algebra.tid if register == "tid" else algebra.ntid)("xyz".index(axis))
    if register == "warpsize":
        return algebra.constant(WARP_SIZE)
    if register == "laneid":
        if number := algebra.thread_number():
            return algebra.mod(number, WARP_SIZE)
        return algebra.unknown(Unknown(name, 0, WARP_SIZE - 1, BY_THREAD))
    if register.startswith(_UNIFORM_REGISTERS):
        return algebra.unknown(Unknown(name, int(register[0] == "n"), _LARGEST_I32, UNIFORM))
    return None


def spread_of_collective(words: Sequence[str], mask: Term | None) -> int:
    """Of the result of an operation that threads make together, given its name's parts."""
    if words[0] in ("bar", "barrier") and "red" in words:
        return BY_THREAD if mask else UNIFORM  # A count is the barrier's mask.
    is_whole_warp = mask is not None and mask.is_constant and mask.lo % 2**32 == 2**32 - 1
    return BY_WARP if is_whole_warp and words[0] in ("vote", "redux") else BY_THREAD
