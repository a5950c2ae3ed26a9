"""Puts a plan's barriers into the text that the user wrote, and keeps the rest of it."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import takewhile

from nvsync.errors import InputError
from nvsync.ir import IrFunction, IrInstruction, IrModule, unquote
from nvsync.passes.effects import CLOBBER
from nvsync.passes.written import Written
from nvsync.placement.editing import WARP_BARRIER, denies_barriers
from nvsync.placement.plan import BarrierPlan
from nvsync.target import DIALECTS, LINE_METADATA, TARGET_METADATA, Dialect
from nvsync.upgrader.barrier_calls import Rewriter
from nvsync.upgrader.barrier_names import BarrierKind, spell
from nvsync.upgrader.lexer import Edit, Lexer, Span, apply_edits
from nvsync.upgrader.planning import upgrade_edits
from nvsync.upgrader.spans import SpanReader, keyword, parse_call, parse_function, result_and_tail

_BEFORE_ATTRIBUTES = ("unnamed_addr", "local_unnamed_addr", "addrspace")
_LINES = ("!dbg", f"!{LINE_METADATA}")


def dialect_of(module: IrModule, text: str, default: Dialect) -> Dialect:
    """The stored one, or else the one that its barriers show."""
    for items in map(module.node, module.node(f"!{TARGET_METADATA}")):
        for dialect in DIALECTS:
            if items[1:] and unquote(items[1]) == dialect:
                return dialect
    return "llvm22" if re.search(r'@"?llvm\.nvvm\.barrier\.cta\.', text) else default


class Rewriting:
    """`written` holds `text` as it was upgraded for LLVM to read."""

    def __init__(self, text: str, written: Written, dialect: Dialect) -> None:
        self._lexer = Lexer(text, written.lexer.file)
        self._written, self._dialect = written, dialect
        self._spacing = Rewriter(self._lexer, dialect, keep_lines=False)
        self._appended: dict[str, None] = {}
        self._upgraded: list[tuple[int, int, Edit]] = []  # with where each stands in `written`
        growth = 0
        for edit in sorted(upgrade_edits(text, written.lexer.file)):
            start, end, new = edit
            self._upgraded.append((start + growth, start + growth + len(new), edit))
            growth += len(new) - (end - start)

    def _original(self, offset: int) -> int:
        """From an offset in the upgraded text to one in the user's."""
        index = bisect_right(self._upgraded, offset, key=lambda each: each[0])
        if not index:
            return offset
        _, stop, (start, end, _) = self._upgraded[index - 1]
        return start if offset < stop else offset - stop + end

    def _opcode(self, instruction: IrInstruction) -> int:
        if not (offsets := self._written.opcodes(instruction.function)):
            raise InputError(
                "LLVM rewrites this function as it reads it, so its text cannot be edited",
                location=instruction.function.location,
                cure="place the barriers in what `opt -S` prints for it",
            )
        return self._original(offsets[instruction.position])

    def apply(self, plan: BarrierPlan) -> str:
        edits = [
            self._addition(each.before, each.is_wide, plan.barrier_id) for each in plan.additions
        ]
        edits += (self._insertion(load, CLOBBER) for load in plan.pinned)
        edits += map(self._removal, plan.removals)
        changed, calls = plan.synchronizing()
        for function in changed:
            edits += self._header(function)
        for call in calls:
            if any(map(denies_barriers, call.attributes)):
                edits += self._allow_barriers(
                    parse_call(self._lexer, self._opcode(call)).attributes
                )
        text = self._lexer.text
        line_break = self._spacing.line_break(0)
        ending = "".join(line + line_break for line in self._appended)
        if ending and not text.endswith(("\n", "\r")):
            ending = line_break + ending
        return apply_edits(text, edits) + ending

    def _addition(self, before: IrInstruction, is_wide: bool, number: int) -> Edit:
        name, parameters, arguments = WARP_BARRIER, "(i32)", "i32 -1"
        if is_wide:
            spelling = spell(
                BarrierKind("sync", aligned=True, counted=False), number, self._dialect
            )
            name, parameters = spelling.name, spelling.signature
            arguments = f"i32 {number}" * spelling.takes_id
        if name not in self._declared:
            self._appended[f"declare void @{name}{parameters}"] = None
        return self._insertion(before, f"call void @{name}({arguments})")

    def _insertion(self, before: IrInstruction, statement: str) -> Edit:
        opcode = self._opcode(before)
        start = min([opcode, *(s.start for s in result_and_tail(self._lexer, opcode) if s)])
        statement += self._lines(opcode, before) + self._spacing.separator(start, opcode)
        return start, start, statement

    def _lines(self, opcode: int, instruction: IrInstruction) -> str:
        """The source line of the statement there, which the barrier shares."""
        kinds = [kind for kind in _LINES if kind[1:] in instruction.metadata]
        if not kinds:
            return ""
        # LLVM prints one attachment of each kind, so the next of that kind is the statement's.
        cursor = SpanReader(self._lexer, opcode)
        while cursor.next.text not in (*kinds, ""):
            cursor.take()
        if not cursor.next.text:
            return ""
        attachment = cursor.attachment(cursor.next.start)
        return f", !{attachment.name} {attachment.value.text}"

    @cached_property
    def _declared(self) -> set[str]:
        found = self._lexer.find(keyword("declare"))
        return {parse_function(self._lexer, match.start()).name for match in found}

    def _removal(self, barrier: IrInstruction) -> Edit:
        lexer, text = self._lexer, self._lexer.text
        opcode = next(t for t in lexer.tokens(self._opcode(barrier)) if t.text == "call")
        call = parse_call(lexer, opcode.start)
        start, end = text.rfind("\n", 0, call.start) + 1, text.find("\n", call.end) + 1
        is_alone = end and not (text[start : call.start] + text[call.end : end]).strip()
        return (start, end, "") if is_alone else (call.start, call.end, "")

    def _header(self, function: IrFunction) -> Iterator[Edit]:
        """The optimiser must not copy a call to it into branches, or move an access across one."""
        start = self._written.start(function)
        assert start is not None
        header = parse_function(self._lexer, self._original(start))
        yield from self._allow_barriers(header.attributes)
        if function.is_kernel:
            return
        if "convergent" not in function.attributes:
            leading = takewhile(
                lambda each: each.text.startswith(_BEFORE_ATTRIBUTES), header.attributes
            )
            end = [header.parentheses, *leading][-1].end
            yield end, end, " convergent"
        for parameter in header.parameters:
            yield from ((a.start, a.end, "") for a in parameter.attributes if a.text == "noalias")

    def _allow_barriers(self, attributes: Iterable[Span]) -> Iterator[Edit]:
        for attribute in attributes:
            if denies_barriers(attribute.text):
                yield attribute.start, attribute.end, ""
            elif any(denies_barriers(each.text) for each in self._groups.get(attribute.text, ())):
                # Other functions may share the group, so it gets a copy.
                copy = f"#{int(attribute.text[1:]) + max(int(n[1:]) for n in self._groups) + 1}"
                kept = [e.text for e in self._groups[attribute.text] if not denies_barriers(e.text)]
                if kept:
                    self._appended[f"attributes {copy} = {{ {' '.join(kept)} }}"] = None
                yield attribute.start, attribute.end, copy if kept else ""

    @cached_property
    def _groups(self) -> dict[str, Sequence[Span]]:
        groups = {}
        for match in self._lexer.find(keyword("attributes")):
            cursor = SpanReader(self._lexer, match.end())
            name, _, _ = cursor.take(), cursor.take(), cursor.take()
            groups[name.text] = cursor.attributes()
        return dict(groups)
