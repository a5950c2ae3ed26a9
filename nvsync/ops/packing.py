"""Takes values apart into elements or register-sized words, and puts them together again."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from llvmlite import ir

from nvsync.ops.operands import I32, I64, bit_width, wrong_type


def typed(value: object, what: str) -> ir.Value:
    """An operand whose type nothing else determines, so that a Python number will not do."""
    if not isinstance(value, ir.Value):
        raise wrong_type(what, "an ir.Value", value, "give it a type, as in ir.IntType(32)(1)")
    return value


def size_in_bits(typ: ir.Type) -> int | None:
    """The size of a number, a vector of numbers or a pointer; None for any other type."""
    return 64 if isinstance(typ, ir.PointerType) else bit_width(typ)


def element_type(typ: ir.Type) -> ir.Type:
    return typ.element if isinstance(typ, ir.VectorType) else typ


def element_count(typ: ir.Type) -> int:
    return int(typ.count) if isinstance(typ, ir.VectorType) else 1


def shaped_like(typ: ir.Type, element: ir.Type) -> ir.Type:
    return ir.VectorType(element, typ.count) if isinstance(typ, ir.VectorType) else element


def elements(b: ir.IRBuilder, value: ir.Value) -> list[ir.Value]:
    if not isinstance(value.type, ir.VectorType):
        return [value]
    return [b.extract_element(value, I32(index)) for index in range(value.type.count)]


def vector(b: ir.IRBuilder, items: Sequence[ir.Value]) -> ir.Value:
    result = ir.VectorType(items[0].type, len(items))(ir.Undefined)
    for index, item in enumerate(items):
        result = b.insert_element(result, item, I32(index))
    return result


def elementwise(b: ir.IRBuilder, function: Callable[..., ir.Value], *values: ir.Value) -> ir.Value:
    """`function` of scalars, or of each element of vectors."""
    results = [function(*items) for items in zip(*(elements(b, v) for v in values), strict=True)]
    return vector(b, results) if isinstance(values[0].type, ir.VectorType) else results[0]


def to_words(b: ir.IRBuilder, value: ir.Value, bits: int) -> list[ir.Value]:
    """The value as integers of `bits` each, lowest first. The last is padded with zeros."""
    word = ir.IntType(bits)
    if value.type is word:
        return [value]
    if isinstance(value.type, ir.PointerType):
        value = b.ptrtoint(value, I64)
    size = bit_width(value.type) or 0
    count = -(-size // bits)
    if size % bits:
        value = b.zext(b.bitcast(value, ir.IntType(size)), ir.IntType(count * bits))
    return elements(b, b.bitcast(value, ir.VectorType(word, count) if count > 1 else word))


def from_words(b: ir.IRBuilder, words: Sequence[ir.Value], typ: ir.Type) -> ir.Value:
    """The inverse of `to_words`."""
    if len(words) == 1 and words[0].type is typ:
        return words[0]
    if isinstance(typ, ir.PointerType):
        return b.inttoptr(from_words(b, words, I64), typ)
    value = vector(b, words) if len(words) > 1 else words[0]
    size, padded = bit_width(typ), bit_width(value.type)
    if size != padded:
        value = b.trunc(b.bitcast(value, ir.IntType(padded)), ir.IntType(size))
    return b.bitcast(value, typ)


def named(value: ir.Value, name: str) -> ir.Value:
    """Names the last instruction of a builder that emits several."""
    if name:
        value.name = name
    return value
