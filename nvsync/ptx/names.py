"""Says what a name means inside a function's nested braces."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace

from nvsync.ptx.declarations import Specifiers
from nvsync.ptx.model import (
    TYPE_BYTES,
    Function,
    Module,
    Operand,
    Register,
    Sink,
    Special,
    Symbol,
    Variable,
    Vector,
)

_SPECIAL = re.compile(
    r"""%(?:
        (?:n?tid|n?ctaid|n?clusterid|cluster_n?ctaid)(?:\.[xyzw])?
      | laneid | n?warpid | n?smid | gridid | is_explicit_cluster | cluster_n?ctarank
      | lanemask_(?:eq|le|lt|ge|gt) | clock(?:_hi|64)? | globaltimer(?:_lo|_hi)?
      | pm[0-7](?:_64)? | envreg[0-9]{1,2} | (?:total|aggr|dynamic)_smem_size
      | reserved_smem_offset_\w+ | current_graph_exec
    )""",
    re.VERBOSE,
)
_VECTOR_ELEMENTS = {f".{name}": index % 4 for index, name in enumerate("xyzwrgba")}
_VIDEO_SELECTOR = re.compile(r"\.[bh][0-7]{1,4}")
_MAX_INDEX_DIGITS = 10


class Namespace:
    """One pair of braces. What it declares is visible in all of it, as labels must be."""

    def __init__(self, module: Module, function: Function, parent: Namespace | None = None) -> None:
        self.module = module
        self.function = function
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self._uses: Counter[str] = parent._uses if parent else Counter()
        self._parameters: dict[str, Variable] = parent._parameters if parent else {}
        self.names: dict[str, Operand] = {}
        self.registers: dict[str, Specifiers] = {}
        self.ranges: dict[str, tuple[Specifiers, int]] = {}  # `%r<8>`, which is never spelled out
        self.operands: dict[str, Operand] = {}  # by their text, since most texts recur

    def declares(self, name: str) -> bool:
        return name in self.names or name in self.registers

    def add_parameter(self, parameter: Variable) -> None:
        name = parameter.name
        self._uses[name] += 1
        self._parameters[name] = parameter
        if parameter.space == "reg":
            self.function.registers[name] = parameter.type
        self.names[name] = Register(name) if parameter.space == "reg" else Symbol(name)

    def add_variable(self, variable: Variable) -> None:
        unique = self._unique(variable.name)
        self.function.variables[unique] = replace(variable, name=unique)
        self.names[variable.name] = Symbol(unique)

    def resolve(self, name: str, element: str = "") -> Operand | None:
        """The meaning of `name`, or of `name.x` if `element` is ".x"."""
        namespace: Namespace | None = self
        while namespace is not None:
            operand = namespace.names.get(name) or namespace._first_use(name)
            if operand is not None:
                return _select(operand, element) if element else operand
            namespace = namespace.parent
        if _SPECIAL.fullmatch(name + element):
            return Special(name + element)
        if element:
            return None
        if name in self.module.variables or name in self.module.functions:
            return Symbol(name)
        return Sink() if name == "_" else None

    def element_bytes(self, name: str) -> int:
        variable = self.function.variables.get(name) or self._parameters.get(name)
        variable = variable or self.module.variables.get(name)
        return TYPE_BYTES[variable.type] if variable else 1

    def _unique(self, name: str) -> str:
        earlier = self._uses[name]
        self._uses[name] += 1
        is_global = name in self.module.variables or name in self.module.functions
        return f"{name}#{earlier + 1}" if earlier or is_global else name

    def _first_use(self, name: str) -> Operand | None:
        kind = self.registers.get(name) or self._range_kind(name)
        if kind is None:
            return None
        unique = self._unique(name)
        parts = [f"{unique}.{element}" for element in "xyzw4567"[: kind.lanes]]
        if kind.lanes == 1:
            self.function.registers[unique] = kind.type
            self.names[name] = Register(unique)
        else:
            self.function.registers.update(dict.fromkeys(parts, kind.type))
            self.names[name] = Vector(tuple(map(Register, parts)))
        return self.names[name]

    def _range_kind(self, name: str) -> Specifiers | None:
        stem = len(name.rstrip("0123456789"))
        for split in range(max(stem, len(name) - _MAX_INDEX_DIGITS), len(name)):
            kind, count = self.ranges.get(name[:split], (None, 0))
            if int(name[split:]) < count:
                return kind
        return None


def _select(operand: Operand, element: str) -> Operand | None:
    if isinstance(operand, Vector):
        index = _VECTOR_ELEMENTS.get(element, len(operand.items))
        return operand.items[index] if index < len(operand.items) else None
    # The selector of a video instruction is dropped: nothing here models those instructions.
    return operand if isinstance(operand, Register) and _VIDEO_SELECTOR.fullmatch(element) else None
