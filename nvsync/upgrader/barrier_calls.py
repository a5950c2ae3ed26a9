"""Rewrites one barrier call or declaration, touching only the tokens that have to change."""

from __future__ import annotations

import re
from collections import Counter
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from nvsync.errors import InputError
from nvsync.target import Dialect
from nvsync.upgrader.barrier_asm import read_asm, write_asm
from nvsync.upgrader.barrier_names import ASM, BarrierName, belongs, spell, takes
from nvsync.upgrader.lexer import LOCAL, Edit, Lexer, Span, apply_edits, integer
from nvsync.upgrader.quoting import unquote
from nvsync.upgrader.spans import CallSpans, FunctionSpans, keyword

# Inserted values have names, as an unnamed one would shift every later number.
_TEMPORARY = r"nvsync\.(?:pred|vote)\d{1,18}\b"
_CONVERSION = rf"(?:icmp ne i32|zext i1) (?P<value>{LOCAL})(?:, 0| to i32)(?:, !dbg !\d++)?+"
_CONVERSION_BEFORE = rf"(?P<result>{LOCAL}) = {_CONVERSION}\s++\Z"
_CONVERSION_AFTER = rf"\s++(?:(?P<result>{LOCAL}) = )?{_CONVERSION}(?!\s*+,)"
_NEARBY = 1000  # how far to look for the edge of a line or the instruction before


class Rewrite(NamedTuple):
    start: int
    end: int
    text: str
    name: str  # the new spelling's


class Rewriter:
    """Rewrites for one text. With `keep_lines`, new instructions share their call's line."""

    def __init__(self, lexer: Lexer, dialect: Dialect, keep_lines: bool) -> None:
        self.lexer = lexer
        self.dialect: Dialect = dialect
        self.keep_lines = keep_lines

    @cached_property
    def temporaries(self) -> Counter[str]:
        """How often each value that an earlier run inserted is mentioned."""
        return Counter(f"%{name}" for name in re.findall(_TEMPORARY, self.lexer.text))

    @cached_property
    def _aliases(self) -> dict[str, str]:
        """What each `%name = type i32` stands for. LLVM wants one defined before it is used."""
        lexer, found = self.lexer, dict[str, str]()
        for match in lexer.find(keyword("type")):
            names = [token.text for token in islice(lexer.tokens_before(match.start()), 2)]
            kind = lexer.token(match.end())
            if names[:1] == ["="] and lexer.token(kind.end).text not in ("*", "(", "addrspace"):
                known = found.get(unquote(kind.text), "") if kind.kind == "local" else kind.text
                found[unquote(names[-1])] = known
        return found

    def _type(self, kind: Span) -> str:
        return (kind.kind == "local" and self._aliases.get(unquote(kind.text))) or kind.text

    def first_free_number(self) -> int:
        return 1 + max((int(name[len("%nvsync.pred") :]) for name in self.temporaries), default=0)

    def call(self, call: CallSpans, old: BarrierName, number: str) -> Rewrite | None:
        """The call in the dialect's spelling, or None if it has that already."""
        self.check(call, old)
        values = [argument.value.text for argument in call.arguments]
        if not old.takes_id:
            values.insert(0, "0")
        barrier_id = integer(values[0])
        if belongs(old, self.dialect) and takes(old, barrier_id):
            return None
        new = spell(old.barrier, barrier_id, self.dialect)
        edits: list[Edit] = []
        if old.barrier.reduces and old.parameters[-1] != new.parameters[-1]:
            values[-1], edits = self._convert_predicate(call, new, f"%nvsync.pred{number}")
        if new.name == ASM:
            edits += self._as_asm(call, write_asm(new, values))
        else:
            edits += self._as_intrinsic(call, old, new, values)
        if old.result != new.result:
            edits += self._convert_result(call, new, f"%nvsync.vote{number}")
        if (
            call.tail
            and call.tail.text == "musttail"
            and (new.name == ASM or old.result != new.result)
        ):
            edits.append(_replace(call.tail, "tail"))
        return self._merge(call, edits, new)

    def asm(self, call: CallSpans) -> Rewrite | None:
        """The intrinsic for a call of inline asm, if it is a barrier that the dialect has."""
        if not (call.asm and (found := read_asm(call))):
            return None
        barrier, values = found
        new = spell(barrier, integer(values[0]), self.dialect)
        if new.name == ASM:
            return None
        arguments = ", ".join(f"i32 {value}" for value in values[not new.takes_id :])
        edits = [(call.callee.start, call.parentheses.end, f"@{new.name}({arguments})")]
        if call.signature:
            edits.append(_replace(call.signature, new.signature))
        # Asm without side effects may be marked as not touching memory; a barrier must not be.
        is_volatile = any(flag.text == "sideeffect" for flag in call.asm.flags)
        edits += [
            self._remove(a) for a in call.attributes if a.text == "convergent" or not is_volatile
        ]
        return self._merge(call, edits, new)

    def declaration(self, function: FunctionSpans, old: BarrierName, new: BarrierName) -> Rewrite:
        edits = [_rename(function.symbol, new)]
        if old.parameters != new.parameters:
            edits.append(_replace(function.parentheses, new.signature))
        if old.result != new.result:
            edits += self._retype(function, new)
        return self._merge(function, edits, new)

    def check(self, use: CallSpans | FunctionSpans, old: BarrierName) -> None:
        """Raises unless `use` is a plain call or a declaration, with the intrinsic's types."""
        if isinstance(use, CallSpans):
            symbol, arguments, signature = use.callee, use.arguments, use.signature
            verb, has_values = "called", all(argument.value.text for argument in arguments)
        else:
            symbol, arguments, signature = use.symbol, use.parameters, use.parentheses
            verb, has_values = "declared", True
        types = [self._type(argument.type) for argument in arguments]
        if signature and "..." in (
            t.text for t in self.lexer.tokens(signature.start, signature.end)
        ):
            types.append("...")
        if use.opcode.text not in ("call", "declare"):
            mistake = f"cannot be used with '{use.opcode.text}'"
            cure = "a barrier is only declared, and called with a plain 'call'"
        elif (self._type(use.type), *types) != (old.result, *old.parameters):
            mistake = f"is {verb} as {use.type.text} ({', '.join(types)})"
            cure = f"its type is {old.result} {old.signature}"
        elif not has_values:
            mistake, cure = "has an argument without a value", "write a value after each type"
        else:
            return
        location = self.lexer.locate(symbol.start)
        raise InputError(f"{old.name} {mistake}", location=location, cure=cure)

    def separator(self, start: int, end: int) -> str:
        """What to put between the statement in this range and a new one beside it."""
        before = self.lexer.text[max(0, start - _NEARBY) : start]
        stripped = before.rstrip(" \t")
        if self.keep_lines or stripped[-1:] not in ("", "\n", "\r"):
            return " "
        return self.line_break(end) + before[len(stripped) :]

    def line_break(self, offset: int) -> str:
        """The kind of line end in use at `offset`."""
        text = self.lexer.text
        for start in (offset, max(0, offset - _NEARBY), 0):
            if match := re.search(r"\r?\n|\r", text[start : start + _NEARBY + 1]):
                return match[0]
        return "\n"

    def comments(self, start: int, end: int) -> str:
        """The comments among tokens that are about to go, which stay in their place."""
        return "".join(
            f" {comment}{self.line_break(start) if comment.startswith(';') else ''}"
            for comment in self.lexer.comments(start, end)
        )

    def _as_asm(self, call: CallSpans, asm: str) -> list[Edit]:
        edits = [(call.callee.start, call.parentheses.end, asm)]
        return [*edits, self._remove(call.signature)] if call.signature else edits

    def _as_intrinsic(
        self, call: CallSpans, old: BarrierName, new: BarrierName, values: list[str]
    ) -> list[Edit]:
        edits = [_rename(call.callee, new)]
        if old.parameters == new.parameters:
            return edits
        if call.signature:
            edits.append(_replace(call.signature, new.signature))
        inside = call.parentheses.start + 1
        if new.takes_id:
            edits.append((inside, inside, "i32 0, " if call.arguments else "i32 0"))
        else:
            first, *rest = call.arguments
            edits.append((first.type.start, rest[0].type.start if rest else first.value.end, ""))
        if new.barrier.reduces:
            predicate = call.arguments[-1]
            edits.append(_replace(predicate.type, new.parameters[-1]))
            edits += [self._remove(a) for a in predicate.attributes if a.text != "noundef"]
            edits.append(_replace(predicate.value, values[-1]))
        return edits

    def _convert_predicate(
        self, call: CallSpans, new: BarrierName, name: str
    ) -> tuple[str, list[Edit]]:
        """The predicate in its other type, and the edit that makes it."""
        value, wanted = call.arguments[-1].value.text, new.parameters[-1]
        if value in ("undef", "poison"):
            return value, []
        if (constant := integer(value)) is not None:
            return {"i1": ("false", "true"), "i32": ("0", "1")}[wanted][constant != 0], []
        if self.temporaries[value] == 2:  # undo an earlier run, rather than convert twice
            start = self.lexer.text.rfind(value, max(0, call.start - _NEARBY), call.start)
            match = re.compile(_CONVERSION_BEFORE).match(self.lexer.text, start, call.start)
            if start >= 0 and match:
                return match["value"], [(start, call.start, "")]
        line = f"{name} = {_conversion(value, wanted, call)}{self.separator(call.start, call.end)}"
        return name, [(call.start, call.start, line)]

    def _convert_result(self, call: CallSpans, new: BarrierName, name: str) -> list[Edit]:
        """The call gets a new name, and a conversion after it takes over the old one."""
        edits = self._retype(call, new)
        edits += [(item.start, item.end, "") for item in call.metadata if item.name == "range"]
        if call.result and self.temporaries[call.result.text] == 2:
            match = re.compile(_CONVERSION_AFTER).match(self.lexer.text, call.end)
            if match and match["value"] == call.result.text:
                head = (call.start, (call.tail or call.opcode).start, _assignment(match["result"]))
                return [*edits, head, (call.end, match.end(), "")]
        assignment = _assignment(call.result and call.result.text)
        line = (
            self.separator(call.start, call.end)
            + assignment
            + _conversion(name, self._type(call.type), call)
        )
        head = (
            _replace(call.result, name) if call.result else (call.start, call.start, f"{name} = ")
        )
        return [*edits, head, (call.end, call.end, line)]

    def _retype(self, use: CallSpans | FunctionSpans, new: BarrierName) -> list[Edit]:
        ranges = (attribute for attribute in use.prefix if attribute.text.startswith("range"))
        return [*map(self._remove, ranges), _replace(use.type, new.result)]

    def _remove(self, span: Span) -> Edit:
        return (span.start - (self.lexer.text[span.start - 1] == " "), span.end, "")

    def _merge(
        self, use: CallSpans | FunctionSpans, edits: list[Edit], new: BarrierName
    ) -> Rewrite:
        start = min(use.start, *(edit[0] for edit in edits))
        end = max(use.end, *(edit[1] for edit in edits))
        shifted = [
            (first - start, last - start, text + self.comments(first, last))
            for first, last, text in edits
        ]
        return Rewrite(start, end, apply_edits(self.lexer.text[start:end], shifted), new.name)


def _replace(span: Span, text: str) -> Edit:
    return (span.start, span.end, text)


def _rename(symbol: Span, new: BarrierName) -> Edit:
    return _replace(symbol, f'@"{new.name}"' if symbol.text.endswith('"') else f"@{new.name}")


def _assignment(name: str | None) -> str:
    return f"{name} = " if name else ""


def _conversion(value: str, wanted: str, call: CallSpans) -> str:
    instruction = f"icmp ne i32 {value}, 0" if wanted == "i1" else f"zext i1 {value} to i32"
    locations = (f", !dbg {item.value.text}" for item in call.metadata if item.name == "dbg")
    return instruction + "".join(locations)
