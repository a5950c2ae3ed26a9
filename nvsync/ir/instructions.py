"""One instruction: what it says, where it came from, and how to change it.

    opcode            operands                    also
    load              pointer                     element_type, alignment, orderings, scope
    store             value, pointer              the same
    atomicrmw         pointer, value              the operation is flags[-1]
    cmpxchg           pointer, expected, new      two orderings
    getelementptr     base, indices...            element_type
    alloca            a count, if any             element_type
    icmp, fcmp        left, right                 the predicate is flags[-1]
    phi               the values                  labels: the block of each
    br                the condition, if any       labels: if true, if false
    switch            the value, then each case   labels: the default, then each case's
    call, invoke      the arguments               callee, called, asm, attributes
    extractvalue      the aggregate               indices

Any other has its operands in the order of its text.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, cast

from nvsync.errors import Location
from nvsync.ir.operands import CALLS, InlineAsm, InstructionParts, read_parts
from nvsync.ir.phrases import typed
from nvsync.ir.tokens import NAME
from nvsync.ir.types import Type
from nvsync.ir.values import Value
from nvsync.upgrader.quoting import unquote

if TYPE_CHECKING:
    from nvsync.ir.functions import BasicBlock, IrFunction

_HEAD = re.compile(rf"(?:(%{NAME}) = )?(?:(?:tail|musttail|notail) )?(\w++)")
# Up to the callee there are only types and attributes, where no `(` follows a name.
_CALLEE = re.compile(
    rf'(?:[^"%@a]++|a(?!sm )|"[^"]*+"|%{NAME}(?!\())*+'
    rf'(?:(@{NAME})\(|asm ([^"]*+)("[^"]*+"), ("[^"]*+"))'
)
_POINTER_OPERAND = {"load": 0, "store": 1, "atomicrmw": 0, "cmpxchg": 0}


class IrInstruction(Value):
    """`position` counts the function's instructions as read. An added one has its anchor's."""

    records = ""  # the lines of debug records that stand before it
    is_expansion = False  # whether LLVM made it of a call to an old intrinsic
    callee: str | None = None  # the name of the symbol that it calls
    asm: InlineAsm | None = None

    def __init__(self, block: BasicBlock, text: str, position: int, printed_line: int) -> None:
        self.block = block
        self.position = position
        self.printed_line = printed_line
        self._set(text)

    def _set(self, text: str) -> None:
        head = _HEAD.match(text)
        assert head, text
        self.text = text
        self.spelling, self.opcode = head.groups("")  # no spelling if it has no result
        self._opcode_end = head.end()
        self.is_call = self.opcode in CALLS
        if self.is_call and (callee := _CALLEE.match(text, head.end())):
            if callee[1]:
                self.callee = unquote(callee[1])
            else:
                self.asm = _asm(callee[2], callee[3], callee[4])

    def __repr__(self) -> str:
        return f"<{self.text}>"

    @property
    def function(self) -> IrFunction:
        return self.block.function

    @property
    def _metadata_start(self) -> int:
        start = self.text.find(", !", self.text.rfind('"') + 1)
        return len(self.text) if start < 0 else start

    @cached_property
    def _parts(self) -> InstructionParts:
        function = self.block.function
        line = self.text[self._opcode_end : self._metadata_start]
        return read_parts(self.opcode, function.module.phrases(line, function.local_values))

    @property
    def type(self) -> Type:
        return self._parts.type

    @property
    def operands(self) -> Sequence[Value]:
        return self._parts.operands

    @property
    def operand_types(self) -> Sequence[Type]:
        """Of a call's or a memory access's operands, without parsing their own instructions."""
        return self._parts.operand_types

    @property
    def labels(self) -> Sequence[BasicBlock]:
        return cast("Sequence[BasicBlock]", self._parts.labels)

    @property
    def flags(self) -> Sequence[str]:
        """The words before the first type: `nsw`, `volatile`, `atomic`, `slt`, `fastcc`."""
        return self._parts.flags

    @property
    def pointer(self) -> Value:
        """The address of a load, a store or an atomic."""
        return self.operands[_POINTER_OPERAND[self.opcode]]

    @property
    def element_type(self) -> Type | None:
        """What is accessed, allocated or indexed."""
        parts = self._parts
        if parts.element_type or self.opcode not in _POINTER_OPERAND:
            return parts.element_type
        return parts.operand_types[self.opcode != "store"]

    @property
    def indices(self) -> Sequence[int]:
        return self._parts.indices

    @property
    def alignment(self) -> int | None:
        return self._parts.alignment

    @property
    def orderings(self) -> Sequence[str]:
        return self._parts.orderings

    @property
    def scope(self) -> str:
        """Empty for the whole system."""
        return self._parts.scope

    @property
    def called(self) -> Value | None:
        """The function, alias or pointer that it calls; None for asm."""
        called = self._parts.called
        return called if isinstance(called, Value) else None

    @property
    def attributes(self) -> Sequence[str]:
        """A call's own function attributes: `convergent`, `memory(none)`, `"key"="value"`."""
        group = self.text[: self._metadata_start].rpartition(")")[2].lstrip()
        if not group or (group[0] == "#" and group[1:].isdigit()):  # Most need no parsing.
            return self.function.module.group(group) if group else ()
        return self._parts.attributes

    @property
    def argument_attributes(self) -> Sequence[Sequence[str]]:
        return self._parts.argument_attributes

    @property
    def metadata(self) -> dict[str, str]:
        """Such as {"dbg": "!7"}. `IrModule.node` reads a node."""
        attachments = self.text[self._metadata_start :].split(", !")[1:]
        return {name: node for name, _, node in (each.partition(" ") for each in attachments)}

    @property
    def ir_location(self) -> Location:
        """Its place in the IR that the user gave."""
        return self.function.module.origin.of_instruction(self)

    @property
    def source_location(self) -> Location | None:
        """The line that its debug info or its line marker names."""
        return self.function.module.source_location(self.metadata, self.function.name)

    @property
    def location(self) -> Location:
        """The best place to blame."""
        return self.source_location or self.ir_location

    def rewrite(self, operation: str) -> None:
        """Replaces all from the opcode on. The result's name, and the metadata, stay."""
        result = f"{self.spelling} = " if self.spelling else ""
        self.callee = self.asm = None
        self._set(result + operation + self.text[self._metadata_start :])
        self.__dict__.pop("_parts", None)
        self.function.note_edit()

    def rewrite_call(
        self,
        *,
        asm: InlineAsm | None = None,
        attributes: Sequence[str] | None = None,
        argument_attributes: Sequence[Sequence[str]] | None = None,
    ) -> None:
        """Replaces the parts that are given."""
        parts = self._parts
        called = asm or parts.called
        assert called
        if argument_attributes is None:
            argument_attributes = parts.argument_attributes
        arguments = ", ".join(map(typed, parts.operands, argument_attributes))
        pieces = (
            self.text[: self._opcode_end].rpartition(" = ")[2],
            *parts.flags,
            parts.type.text,
            parts.signature,
            f"{called.spelling if isinstance(called, Value) else called}({arguments})",
            *(parts.attributes if attributes is None else attributes),
            parts.ending,
        )
        self.rewrite(" ".join(filter(None, pieces)))

    def set_metadata(self, metadata: dict[str, str]) -> None:
        attachments = "".join(f", !{name} {node}" for name, node in metadata.items())
        self.text = self.text[: self._metadata_start] + attachments
        self.function.note_edit()

    def insert_before(self, text: str) -> IrInstruction:
        """Adds an instruction that is blamed on this one's line. A result needs a name."""
        return self._insert(text, 0)

    def insert_after(self, text: str) -> IrInstruction:
        return self._insert(text, 1)

    def _insert(self, text: str, distance: int) -> IrInstruction:
        added = IrInstruction(self.block, text, self.position, self.printed_line)
        lines = {k: node for k, node in self.metadata.items() if k in ("dbg", "nvsync.line")}
        added.set_metadata(lines | added.metadata)
        instructions = self.block.instructions
        instructions.insert(instructions.index(self) + distance, added)
        if added.spelling:
            self.function.local_values[added.spelling] = added
        return added

    def remove(self) -> None:
        """Nothing may use its result."""
        instructions = self.block.instructions
        index = instructions.index(self)
        del instructions[index]
        instructions[index].records = self.records + instructions[index].records
        self.function.note_edit()


@lru_cache(maxsize=4096)
def _asm(flags: str, template: str, constraints: str) -> InlineAsm:
    return InlineAsm(tuple(flags.split()), unquote(template), unquote(constraints))
