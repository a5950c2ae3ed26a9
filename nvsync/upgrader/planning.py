"""The upgrader: finds the barriers of a module, and plans the edits that give them one dialect."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

from nvsync.errors import InputError
from nvsync.target import Dialect
from nvsync.upgrader.barrier_calls import Rewriter
from nvsync.upgrader.barrier_names import ASM, SPELLINGS, BarrierName, belongs
from nvsync.upgrader.lexer import Edit, Lexer, apply_edits
from nvsync.upgrader.quoting import unquote
from nvsync.upgrader.spans import (
    STATEMENTS,
    CallSpans,
    FunctionSpans,
    keyword,
    owner,
    parse_function,
)

# Any name with an escape may turn out to be a barrier's.
_SYMBOL = re.compile(
    r'@(?:llvm\.nvvm\.bar[-\w$.]*+|"(?:llvm\.nvvm\.bar|[^"\\]*+\\)[^"]*+")', re.ASCII
)
_BARRIER_ASM = r'asm(?<![-\w$.%@!]asm)(?=[a-z\s]{0,80}+"[^"]{0,200}?bar)'
_NEAR = 400
_RUN_LINES = 1 << 16  # they stand at the top of a test
_OPERAND = re.compile(r'([%!#])((?<=%)(?:[-\w$.]++|"[^"]*+")|\d++)', re.ASCII)
# A line, and how the next one that is not a comment begins.
_PLAIN_LINE = re.compile(rf"(.{{,{2 * _NEAR}}}+)\n(?:\s++|;[^\r\n]*+)*+(%|\w*+)", re.ASCII)
_CALLEE_FOLLOWS = ("call void ", "call i32 ", "call i1 ")


class Planned(NamedTuple):
    """An edit, and the names before and after it. None stands for an absent declaration."""

    start: int
    end: int
    text: str
    kind: str  # call or declaration
    old: str | None
    new: str | None


_NO_EDIT = Planned(0, 0, "", "call", None, None)


def upgrade_text(text: str, file: str = "<text>") -> str:
    """The text with LLVM 22's names, and every statement on the line where it was."""
    return apply_edits(text, upgrade_edits(text, file))


def upgrade_edits(text: str, file: str) -> list[Edit]:
    if not any(old.legacy for old in map(_spelling, _SYMBOL.findall(text)) if old):
        return []
    return [
        (start, end, new + "\n" * (text.count("\n", start, end) - new.count("\n")))
        for start, end, new, *_ in plan(Lexer(text, file), "llvm22", keep_lines=True)
    ]


def plan_file(lexer: Lexer, dialect: Dialect, asm: bool) -> list[Planned]:
    """In a test for `split-file`, each part is a module with declarations of its own."""
    if "split-file" not in lexer.text[:_RUN_LINES]:
        return plan(lexer, dialect, asm=asm)
    starts = [match.start() for match in lexer.find(re.compile(r"(?m)^;--- "))]
    edits = []
    for start, end in pairwise([0, *starts, len(lexer.text)]):
        part = Lexer(lexer.text[start:end], lexer.file, lexer.line(start))
        planned = plan(part, dialect, asm=asm)
        edits += [edit._replace(start=start + edit.start, end=start + edit.end) for edit in planned]
    return edits


def plan(
    lexer: Lexer, dialect: Dialect, *, asm: bool = False, keep_lines: bool = False
) -> list[Planned]:
    """The edits that spell every barrier as `dialect` does, in the order of the text."""
    planner = _Planner(Rewriter(lexer, dialect, keep_lines))
    edits = list(planner.calls())
    if asm:
        edits += planner.asm_calls()
    edits += planner.declarations(edits)
    edits.sort(key=itemgetter(0, 1))
    for edit, following in pairwise(edits):
        if edit.end > following.start:
            location = lexer.locate(edit.start)
            raise InputError("this statement is cut short by the next one", location=location)
    return edits


@lru_cache(maxsize=256)
def _spelling(symbol: str) -> BarrierName | None:
    return SPELLINGS.get(unquote(symbol))


class _Planner:
    def __init__(self, rewriter: Rewriter) -> None:
        self.rewriter = rewriter
        self.lexer = rewriter.lexer
        self.declared: list[FunctionSpans] = []
        self.in_metadata: dict[int, str] = {}  # the names that metadata refers to, by offset

    def calls(self) -> Iterator[Planned]:
        """Visits every mention of a barrier, noting those that are not calls."""
        lexer, dialect = self.lexer, self.rewriter.dialect
        current = {name for name, s in SPELLINGS.items() if not s.legacy and belongs(s, dialect)}
        number = self.rewriter.first_free_number()
        for match in lexer.find(_SYMBOL):
            old, offset = _spelling(match[0]), match.start()
            if not old:
                continue
            is_current = old.name in current
            if is_current and lexer.text.endswith(_CALLEE_FOLLOWS, 0, offset):
                continue
            edit = self._plain_call(offset, number) or self._use(offset, old, is_current, number)
            if edit and edit is not _NO_EDIT:
                yield edit
                number += old.barrier.reduces

    def asm_calls(self) -> Iterator[Planned]:
        for match in self.lexer.find(re.compile(_BARRIER_ASM)):
            call = owner(self.lexer, match.start())
            if isinstance(call, CallSpans) and (rewrite := self.rewriter.asm(call)):
                yield Planned(*rewrite[:3], "call", ASM, rewrite.name)

    def declarations(self, calls: list[Planned]) -> Iterator[Planned]:
        """Each name that goes is replaced by one that its calls now need, or else removed."""
        renames = dict.fromkeys((call.old, call.new) for call in calls if call.new != ASM)
        missing = dict.fromkeys(new for _, new in renames)
        for function in self.declared:
            if function.name in missing:
                self.rewriter.check(function, SPELLINGS[function.name])
                del missing[function.name]
        pinned = set(self.in_metadata.values())
        anchor = None
        for function in self.declared:
            old = SPELLINGS[function.name]
            successors = [new for name, new in renames if name == old.name and new in missing]
            if belongs(old, self.rewriter.dialect) or old.name in pinned:
                anchor = function
            elif successors and (new := successors[0]):
                del missing[new]
                anchor = function
                rewrite = self.rewriter.declaration(function, old, SPELLINGS[new])
                yield Planned(*rewrite[:3], "declaration", old.name, new)
            else:
                yield Planned(*self._removal(function), "declaration", old.name, None)
        if missing:
            yield from self._declare([SPELLINGS[name] for name in missing if name], anchor)

    def _use(self, offset: int, old: BarrierName, is_current: bool, number: int) -> Planned | None:
        use = owner(self.lexer, offset)
        if isinstance(use, FunctionSpans):
            self.declared.append(use)
        if is_current:
            return None
        if isinstance(use, CallSpans):
            rewrite = self.rewriter.call(use, old, str(number))
            return rewrite and Planned(*rewrite[:3], "call", old.name, rewrite.name)
        if use:
            self.rewriter.check(use, old)
        elif self._is_in_metadata(offset):
            self.in_metadata[offset] = old.name
        else:
            raise InputError(
                f"the address of {old.name} is taken, but an intrinsic can only be called",
                location=self.lexer.locate(offset),
                cure="call it directly, or take the address of a function that calls it",
            )
        return None

    def _is_in_metadata(self, offset: int) -> bool:
        after = ""
        for token in self.lexer.tokens_before(offset):
            if (token.text, after) == ("!", "{") or token.start in self.in_metadata:
                return True
            if token.text in ("=", "}") or (token.text in STATEMENTS and token.text != "bitcast"):
                break
            after = token.text
        return False

    def _plain_call(self, offset: int, number: int) -> Planned | None:
        """Rewrites a call that has a line to itself like earlier ones of the same skeleton.

        This is only a shortcut, several times faster than parsing. None leaves it to the parser.
        """
        text = self.lexer.text
        start = text.rfind("\n", offset - _NEAR if offset > _NEAR else 0, offset) + 1
        line = _PLAIN_LINE.match(text, start) if start else None
        if not line or not (line[2] == "%" or line[2] in STATEMENTS):
            return None  # the call may go on in the next line
        template, operands = _line_template(
            line[1], self.rewriter.dialect, self.rewriter.keep_lines
        )
        if not template or template is _NO_EDIT:
            return template
        head, tail, body, kind, old, new = template
        edit = start + head, line.end(1) - tail, body.format(number, *operands), kind, old, new
        return tuple.__new__(Planned, edit)

    def _removal(self, function: FunctionSpans) -> Edit:
        """Removes a declaration, and its line if it has that to itself."""
        text, comments = self.lexer.text, self.rewriter.comments(function.start, function.end)
        start = function.start
        while text[start - 1 : start] in (" ", "\t"):
            start -= 1
        rest = re.compile(r"[ \t]*+(?:\r\n?|\n|\Z)").match(text, function.end)
        if rest and not comments and (start == self.lexer.origin or text[start - 1] in "\r\n"):
            return start, rest.end(), ""
        return function.start, function.end, comments

    def _declare(
        self, spellings: list[BarrierName], anchor: FunctionSpans | None
    ) -> Iterator[Planned]:
        """New declarations go after `anchor`, the last other declaration, or the whole text."""
        lexer, text = self.lexer, self.lexer.text
        if not anchor:
            taken = {function.start for function in self.declared}
            others = [m.start() for m in lexer.find(keyword("declare")) if m.start() not in taken]
            anchor = parse_function(lexer, others[-1]) if others else None
        offset = anchor.end if anchor else len(text)
        line_break = self.rewriter.line_break(offset)
        if anchor and self.rewriter.keep_lines:
            before, after = " ", ""
        elif anchor:
            comment = re.compile(r"[ \t]*+;[^\r\n]*+").match(text, offset)
            offset = comment.end() if comment else offset
            before, after = line_break, ""
        else:
            before, after = ("", line_break) if text.endswith("\n") else (line_break, "")
        for new in spellings:
            line = f"{before}declare {new.result} @{new.name}{new.signature}{after}"
            yield Planned(offset, offset, line, "declaration", None, new.name)


@lru_cache(maxsize=1024)
def _line_template(
    line: str, dialect: Dialect, keep_lines: bool
) -> tuple[Planned | None, list[str]]:
    """A line's template, and the operands to fill it with."""
    if "nvsync.vote" in line or "nvsync.pred" in line:
        return None, []  # a conversion beside the call may have to be undone
    skeleton = _OPERAND.split(line)
    operands = skeleton[2::3]
    del skeleton[2::3]
    return _template(tuple(skeleton), dialect, keep_lines), operands


@lru_cache(maxsize=1024)
def _template(skeleton: tuple[str, ...], dialect: Dialect, keep_lines: bool) -> Planned | None:
    """The rewrite of a line that is `skeleton` with an operand after each sigil, for `str.format`.

    It comes from rewriting a sample line. Its `end` counts back from the end of the line.
    """
    line = "".join(
        f"{part}{index // 2 + 1}" if index % 2 else part for index, part in enumerate(skeleton)
    )
    lexer = Lexer(f"{line}\n")
    symbols = list(lexer.find(_SYMBOL))
    if len(symbols) != 1 or any(mark in line for mark in ("{", "}", ";", "/*")):
        return None
    old = _spelling(symbols[0][0])
    try:
        call = owner(lexer, symbols[0].start())
        if not (
            old and isinstance(call, CallSpans) and line.strip() == line[call.start : call.end]
        ):
            return None
        rewrite = Rewriter(lexer, dialect, keep_lines).call(call, old, "{0}")
    except InputError:
        return None
    if not rewrite:
        return _NO_EDIT
    # The statement may have begun on the line before, with a result or a `musttail` to edit.
    if rewrite.name == ASM or (old.barrier.reduces and not call.result):
        return None
    body = re.sub(r"(?<=[%!#])\d+", r"{\g<0>}", rewrite.text)
    return Planned(call.start, len(line) - call.end, body, "call", old.name, rewrite.name)
