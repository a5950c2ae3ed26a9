"""What the reader makes of PTX. Types and state spaces are spelled without their dot."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

from nvsync.errors import Location

TYPE_BYTES: dict[str, int] = {
    **{f"{kind}{bits}": bits // 8 for kind in "bus" for bits in (8, 16, 32, 64)},
    "f16": 2,
    "bf16": 2,
    "f16x2": 4,
    "bf16x2": 4,
    "tf32": 4,
    "f32": 4,
    "f32x2": 8,
    "f64": 8,
    "b128": 16,
    "pred": 1,
    "texref": 8,
    "samplerref": 8,
    "surfref": 8,
}


@dataclass(frozen=True, slots=True)
class Register:
    """A register. One that shadows or repeats a name in a nested scope is called `name#N`."""

    name: str
    negated: bool = False


@dataclass(frozen=True, slots=True)
class Special:
    """A special register, such as `%tid.x`."""

    name: str


@dataclass(frozen=True, slots=True)
class Integer:
    """A constant in the range -2**63 to 2**64 - 1, to be cut to the instruction's width."""

    value: int


@dataclass(frozen=True, slots=True)
class Float:
    """The bits of a constant: `0f…` has width 32, `0d…` and decimals have width 64."""

    bits: int
    width: int


@dataclass(frozen=True, slots=True)
class Symbol:
    """The address of a variable, parameter or function, plus an offset in bytes."""

    name: str
    offset: int = 0
    generic: bool = False  # `generic(name)`, in an initialiser


@dataclass(frozen=True, slots=True)
class Label:
    """A branch target: the index of the instruction after it, which may be one past the last."""

    name: str
    index: int


@dataclass(frozen=True, slots=True)
class Address:
    """`[base + offset]`. Tensor and texture instructions list more operands, kept in `extra`."""

    base: Operand | None
    offset: int = 0
    extra: tuple[Operand, ...] = ()


@dataclass(frozen=True, slots=True)
class Vector:
    """`{a, b}`, a call's `(a, b)`, or the labels that a `.branchtargets` list names."""

    items: tuple[Operand, ...]


@dataclass(frozen=True, slots=True)
class Pair:
    """The two results `first|second`."""

    first: Operand
    second: Operand


@dataclass(frozen=True, slots=True)
class Sink:
    """`_`, a result that is thrown away."""


Operand: TypeAlias = (
    Register | Special | Integer | Float | Symbol | Label | Address | Vector | Pair | Sink
)


@dataclass(frozen=True, slots=True)
class SourceLine:
    """A `.loc`, and the call that it was inlined into. Line 0 means that it has no line."""

    file: str
    line: int
    column: int
    inlined_at: SourceLine | None = None


@dataclass(slots=True)
class Instruction:
    """`@guard opcode.qualifiers operands;`

    A call always has the operands (results, callee, arguments), the first and last as Vectors.
    """

    opcode: str
    qualifiers: tuple[str, ...]
    operands: tuple[Operand, ...]
    guard: Register | None
    line: int  # in the PTX text
    source: SourceLine | None  # the last `.loc` before it in its function

    @property
    def mnemonic(self) -> str:
        return ".".join((self.opcode, *self.qualifiers))


@dataclass(frozen=True, slots=True)
class Variable:
    """A variable or parameter. `size` counts bytes, and is 0 for an array of unstated length."""

    name: str
    space: str
    type: str
    size: int
    align: int
    line: int
    is_array: bool = False
    linkage: str = ""  # "visible", "extern", "weak" or "common"
    pointer: str | None = None  # a parameter's `.ptr` space, "generic" if it names none
    data: bytes = b""  # the initial bytes; those past its end are zero
    relocations: tuple[Relocation, ...] = ()


@dataclass(frozen=True, slots=True)
class Relocation:
    """In an initialiser, `size` bytes at `offset` hold `symbol`'s address >> `shift`."""

    offset: int
    size: int
    symbol: Symbol
    shift: int = 0


@dataclass(slots=True)
class Function:
    """A kernel or function. Shapes have three entries. A signature alone has no instructions."""

    name: str
    is_kernel: bool
    line: int
    linkage: str = ""
    parameters: tuple[Variable, ...] = ()
    results: tuple[Variable, ...] = ()
    reqntid: tuple[int, int, int] | None = None
    maxntid: tuple[int, int, int] | None = None
    reqnctapercluster: tuple[int, int, int] | None = None
    explicitcluster: bool = False
    blocksareclusters: bool = False
    maxnreg: int | None = None
    minnctapersm: int | None = None
    maxclusterrank: int | None = None
    is_defined: bool = False
    instructions: list[Instruction] = field(default_factory=list)
    registers: dict[str, str] = field(default_factory=dict)  # the type of each one that is used
    variables: dict[str, Variable] = field(default_factory=dict)  # declared in the body


@dataclass(slots=True)
class Module:
    """One PTX file. `version` 86 stands for ISA 8.6."""

    name: str
    version: int = 0
    target: str = ""
    address_size: int = 32
    variables: dict[str, Variable] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)
    files: dict[int, str] = field(default_factory=dict)

    @property
    def kernels(self) -> dict[str, Function]:
        return {n: f for n, f in self.functions.items() if f.is_kernel and f.is_defined}

    def location(self, instruction: Instruction) -> Location:
        """Where `instruction` stands in the PTX text."""
        return Location(self.name, instruction.line)
