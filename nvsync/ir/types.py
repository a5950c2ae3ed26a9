"""Types, and their layout in a GPU's memory."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Literal, TypeAlias

TypeKind: TypeAlias = Literal["int", "float", "ptr", "vector", "array", "struct", "other"]

_FLOAT_BITS = {
    "half": 16,
    "bfloat": 16,
    "float": 32,
    "double": 64,
    "x86_fp80": 80,
    "fp128": 128,
    "ppc_fp128": 128,
}
_OTHERS = ("void", "label", "metadata", "token", "x86_amx")
GENERIC, GLOBAL, SHARED, LOCAL, CLUSTER = 0, 1, 3, 5, 7  # address spaces; LOCAL is the stack
_TENSOR_MEMORY = 6  # the one address space whose pointers have 32 bits
_WIDEST_ALIGNMENT = 32


@dataclass(frozen=True)
class Type:
    """Types are equal if they are spelt alike. `void`, `label` and `metadata` are "other"."""

    text: str
    kind: TypeKind = field(compare=False)
    bits: int = field(default=0, compare=False)  # of a scalar or a vector
    space: int | None = field(default=None, compare=False)  # of a pointer, or a vector of them
    count: int = field(default=0, compare=False)  # of a vector's or an array's elements
    # A struct's fields, or the one element type of a vector or an array.
    elements: tuple[Type, ...] = field(default=(), compare=False, repr=False)
    is_packed: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        return self.text

    @cached_property
    def alignment(self) -> int:
        if self.kind in ("array", "struct"):
            return 1 if self.is_packed else max((e.alignment for e in self.elements), default=1)
        natural = 1 << max(self.store_size - 1, 0).bit_length()
        return natural if self.kind == "vector" else min(natural, _WIDEST_ALIGNMENT)

    @cached_property
    def store_size(self) -> int:
        """The bytes that a load or a store touches."""
        if self.kind == "array":
            return self.count * self.elements[0].size
        if self.kind == "struct" and self.elements:
            return _round_up(self.offsets[-1] + self.elements[-1].size, self.alignment)
        return (self.bits + 7) // 8

    @cached_property
    def size(self) -> int:
        """The bytes from one element of an array to the next."""
        return _round_up(self.store_size, self.alignment)

    @cached_property
    def offsets(self) -> tuple[int, ...]:
        """Of a struct's fields, in bytes."""
        offsets, end = [], 0
        for element in self.elements:
            offsets.append(end if self.is_packed else _round_up(end, element.alignment))
            end = offsets[-1] + element.size
        return tuple(offsets)

    def element(self, index: int) -> Type:
        return self.elements[index if self.kind == "struct" else 0]


def _round_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


SCALARS: dict[str, Type] = {
    **{name: Type(name, "float", bits) for name, bits in _FLOAT_BITS.items()},
    **{name: Type(name, "other") for name in _OTHERS},
    **{f"i{bits}": Type(f"i{bits}", "int", bits) for bits in (1, 8, 16, 32, 64, 128)},
}
VOID, LABEL, METADATA, I1 = (SCALARS[name] for name in ("void", "label", "metadata", "i1"))


@cache
def pointer(space: int = 0) -> Type:
    text = f"ptr addrspace({space})" if space else "ptr"
    return Type(text, "ptr", 32 if space == _TENSOR_MEMORY else 64, space)


def vector(count: int, element: Type) -> Type:
    text = f"<{count} x {element}>"
    return Type(text, "vector", count * element.bits, element.space, count, (element,))


def array(count: int, element: Type) -> Type:
    return Type(f"[{count} x {element}]", "array", count=count, elements=(element,))


def struct(fields: list[Type], *, is_packed: bool = False) -> Type:
    text = f"{{ {', '.join(map(str, fields))} }}" if fields else "{}"
    text = f"<{text}>" if is_packed else text
    return Type(text, "struct", elements=tuple(fields), is_packed=is_packed)
