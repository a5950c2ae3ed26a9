"""Reads what declares a module, a function or a variable."""

from __future__ import annotations

import math
import re
import struct
from dataclasses import dataclass, replace

from nvsync.errors import InputError, Location
from nvsync.ptx.constants import float_value, read_constant, read_integer
from nvsync.ptx.cursor import Cursor, is_name
from nvsync.ptx.model import TYPE_BYTES, Float, Function, Module, Relocation, Symbol, Variable
from nvsync.ptx.syntax import blank_comments, integer

MAX_TEXT_CHARACTERS = 256 << 20
MAX_VARIABLE_BYTES = 1 << 40
MAX_INITIALISED_BYTES = 256 << 20

LINKAGES = (".visible", ".extern", ".weak", ".common")
SPACES = (".global", ".shared", ".const", ".local", ".param", ".reg", ".tex")
_SHAPES = (".reqntid", ".maxntid", ".reqnctapercluster")
_COUNTS = (".maxnreg", ".minnctapersm", ".maxclusterrank")
_FLAGS = (".explicitcluster", ".blocksareclusters")
_IGNORED_COUNTS = (".maxnctapersm", ".abi_preserve", ".abi_preserve_control")
_VERSION = re.compile(r"([0-9]{1,2})\.([0-9])")


def open_module(text: str, name: str) -> tuple[Module, Cursor]:
    """Reads the directives that start every file."""
    if len(text) > MAX_TEXT_CHARACTERS:
        limit = f"the PTX is larger than {MAX_TEXT_CHARACTERS >> 20} MiB"
        raise InputError(limit, location=Location(name), cure="split the module")
    # NVRTC's output ends in a NUL, which many programs save with it.
    cursor = Cursor(blank_comments(text.removeprefix("\ufeff").rstrip("\0")), name)
    if not cursor.accept(".version"):
        raise cursor.unexpected("the `.version` that starts a PTX file")
    version = _VERSION.fullmatch(cursor.token)
    if version is None:
        raise cursor.unexpected("a PTX ISA version such as 8.6")
    cursor.take()
    cursor.expect(".target")
    target, *_ = cursor.separated(cursor.name)
    module = Module(name, int(version[1] + version[2]), target)
    if cursor.accept(".address_size"):
        if cursor.token not in ("32", "64"):
            raise cursor.unexpected("32 or 64")
        module.address_size = cursor.natural()
    return module, cursor


def read_header(cursor: Cursor, linkage: str = "") -> Function:
    """Reads from `.entry` or `.func` up to the body's brace, or a declaration's semicolon."""
    function = Function("", cursor.token == ".entry", cursor.line, linkage)
    cursor.take()
    _skip_attribute(cursor)
    function.results = _read_parameters(cursor)
    function.name = cursor.name()
    function.parameters = _read_parameters(cursor)
    while cursor.token.startswith("."):
        directive = cursor.token
        if directive in _SHAPES:
            cursor.take()
            shape = cursor.separated(cursor.natural)
            if len(shape) > 3:
                raise cursor.error(f"{directive} takes at most three numbers")
            setattr(function, directive[1:], (*shape, 1, 1)[:3])
        elif directive in _COUNTS + _IGNORED_COUNTS:
            cursor.take()
            count = cursor.natural()
            if directive in _COUNTS:
                setattr(function, directive[1:], count)
        elif directive in _FLAGS:
            setattr(function, cursor.take()[1:], True)
        elif not (cursor.accept(".noreturn") or skip_pragma(cursor)):
            break
    function.is_defined = cursor.token == "{"
    if cursor.token not in ("{", ";") and linkage != "extern":
        raise cursor.unexpected(f"the body of {function.name}")
    return function


def skip_pragma(cursor: Cursor) -> bool:
    if not cursor.accept(".pragma"):
        return False
    cursor.separated(cursor.string, ";")
    return True


def _skip_attribute(cursor: Cursor) -> bool:
    if not cursor.accept(".attribute"):
        return False
    cursor.expect("(")
    while not cursor.accept(")"):
        if not cursor.token:
            raise cursor.unexpected("')'")
        if cursor.take() == "(":
            cursor.skip_past(")")
    return True


def _read_parameters(cursor: Cursor) -> tuple[Variable, ...]:
    def parameter() -> Variable:
        if cursor.token not in (".param", ".reg"):
            raise cursor.unexpected("a parameter")
        return read_variable(cursor, read_kind(cursor), cursor.name())

    return tuple(cursor.separated(parameter, ")")) if cursor.accept("(") else ()


@dataclass
class Specifiers:
    """What stands before the names in a declaration."""

    space: str
    linkage: str = ""
    type: str = ""
    lanes: int = 1
    align: int = 0
    pointer: str | None = None


def read_kind(cursor: Cursor, linkage: str = "") -> Specifiers:
    kind = Specifiers(cursor.take()[1:], linkage)
    while cursor.token.startswith("."):
        word = cursor.token[1:]
        if word in TYPE_BYTES and not kind.type:
            kind.type = cursor.take()[1:]
        elif word in ("v2", "v4", "v8"):
            kind.lanes = int(cursor.take()[2:])
        elif cursor.accept(".align"):
            align = cursor.natural()
            if align.bit_count() != 1 or align > MAX_VARIABLE_BYTES:
                raise cursor.error(f"the alignment {align} is not a usable power of two")
            if kind.pointer is None:  # after `.ptr`, it is that of the memory pointed to
                kind.align = align
        elif cursor.accept(".ptr"):
            kind.pointer = cursor.take()[1:] if cursor.token in SPACES else "generic"
        elif not _skip_attribute(cursor):
            break
    if not kind.type:
        raise cursor.unexpected("a type")
    return kind


def read_variable(cursor: Cursor, kind: Specifiers, name: str) -> Variable:
    """Reads the dimensions and the initialiser that follow a name."""
    line, element = cursor.line, TYPE_BYTES[kind.type]
    shape: list[int] = []
    while cursor.accept("["):
        cursor.check_depth(len(shape))
        shape.append(0 if cursor.token == "]" else read_integer(cursor))
        cursor.expect("]")
    size = math.prod(shape) * kind.lanes * element
    if min(shape, default=0) < 0 or size > MAX_VARIABLE_BYTES:
        raise cursor.error(f"the size of {name} is not between 0 and 1 TiB")
    align = kind.align or element * kind.lanes
    variable = Variable(
        name, kind.space, kind.type, size, align, line, bool(shape), kind.linkage, kind.pointer
    )
    if not cursor.accept("="):
        return variable
    initialiser = _Initialiser(cursor, kind.type)
    end = initialiser.read([*shape, kind.lanes] if kind.lanes > 1 else shape, 0)
    data, relocations = bytes(initialiser.data), tuple(initialiser.relocations)
    cursor.initialised_bytes += len(data)
    return replace(variable, size=size or end, data=data, relocations=relocations)


class _Initialiser:
    def __init__(self, cursor: Cursor, element_type: str) -> None:
        self.cursor = cursor
        self.type = element_type
        self.size = TYPE_BYTES[element_type]
        self.data = bytearray()
        self.relocations: list[Relocation] = []

    def read(self, shape: list[int], offset: int) -> int:
        """Reads a value of `shape` to `offset`, and returns where its last item ends."""
        if not shape:
            self._element(offset)
            return offset + self.size
        stride = math.prod(shape[1:]) * self.size
        self.cursor.expect("{")
        count = 0
        while not self.cursor.accept("}"):
            if count:
                self.cursor.expect(",")
            if count == shape[0] != 0:
                raise self.cursor.error(f"more than {count} values in the initialiser")
            self.read(shape[1:], offset + count * stride)
            count += 1
        return offset + count * stride

    def _element(self, offset: int) -> None:
        cursor = self.cursor
        if cursor.initialised_bytes + offset >= MAX_INITIALISED_BYTES:
            raise cursor.error(f"the initialisers exceed {MAX_INITIALISED_BYTES >> 20} MiB in all")
        if is_name(cursor.token) and cursor.token != "WARP_SZ":
            self.relocations.append(Relocation(offset, self.size, self._address()))
            return
        constant = read_constant(cursor)
        if isinstance(constant, Float):
            bits = self._float_bits(constant)
        elif cursor.accept("("):  # `0xFF00(x)` is one byte of x
            shift = max(constant.value.bit_length() - 8, 0)
            if integer(cursor.token) is None:
                self.relocations.append(Relocation(offset, 1, self._address(), shift))
                bits = 0
            else:
                bits = read_integer(cursor) >> shift & 0xFF
            cursor.expect(")")
        else:
            bits = constant.value
        self.data += bytes(max(offset - len(self.data), 0))
        self.data += (bits % (1 << 8 * self.size)).to_bytes(self.size, "little")

    def _float_bits(self, constant: Float) -> int:
        if constant.width == 8 * self.size:
            return constant.bits
        try:
            data = struct.pack({4: "<f", 8: "<d"}[self.size], float_value(constant))
        except (KeyError, OverflowError):
            raise self.cursor.error(f"the constant does not fit .{self.type}") from None
        return int.from_bytes(data, "little")

    def _address(self) -> Symbol:
        cursor = self.cursor
        name = cursor.name()
        generic = name == "generic" and cursor.accept("(")
        if generic:
            name = cursor.name()
            cursor.expect(")")
        return Symbol(name, read_offset(cursor), generic)


def read_offset(cursor: Cursor) -> int:
    """The `+4`, `-4` or `+-4` after a name, or 0."""
    return read_integer(cursor) if cursor.token in ("+", "-") else 0
