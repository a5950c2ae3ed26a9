"""A kernel's parameters by the names that its source gives them.

PTX numbers them, but its first line of source is the kernel's header. A name is taken from there
only if the header's parameters match the PTX's one to one.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from contextlib import suppress

from nvsync.errors import InputError, Location
from nvsync.printable import printable
from nvsync.ptx.model import Function
from nvsync.reports.names import bare_name, source_name
from nvsync.reports.sites import inlined_stack
from nvsync.reports.sources import Sources
from nvsync.simulator.problems import count

_NUMBERED = re.compile(r".*_param_[0-9]+|[0-9]+")
_HEADER_LINES = 100
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_BRACKETED = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|<[^<>()]*>")
_DECLARATOR = re.compile(r"[\w*&][\s*&]+([A-Za-z_]\w*)\s*$")
_TYPE_WORDS = ("char", "const", "double", "int", "long", "short", "unsigned", "__restrict__")
_TRITON_SCRATCH_POINTERS = 2


def parameter_names(
    kernel: Function, sources: Sources, ir_names: Sequence[str] = ()
) -> list[str | None]:
    """From the IR, the PTX or the source file. None for one that has only a number."""
    own = [parameter.name for parameter in kernel.parameters]
    lists = [names for names in (ir_names, own) if len(names) == len(own)]
    found = [
        next((name for name in names if not _NUMBERED.fullmatch(name)), None)
        for names in zip(*lists, strict=True)
    ]
    if not any(found) and len(declared := _declared(kernel, sources)) == len(own):
        return declared
    return found


def parameter_index(kernel: Function, names: Sequence[str | None], key: object) -> int:
    """`key` is an index, one of `names`, or a name in the PTX."""
    own = [parameter.name for parameter in kernel.parameters]
    for spelling in (own, names):
        if isinstance(key, str) and key in spelling:
            return spelling.index(key)
    if isinstance(key, int) and 0 <= key < len(own):
        return key
    known = printable(", ".join(name or other for name, other in zip(names, own, strict=True)))
    raise InputError(
        f"{source_name(kernel.name)} has {count(len(own), 'parameter')}, and none is {key!r}",
        cure=f"use an index from 0, or one of {known}" if own else None,
    )


def _declared(kernel: Function, sources: Sources) -> list[str | None]:
    stacks = filter(None, map(inlined_stack, kernel.instructions))
    first = next(stacks, (Location(""),))[-1]
    if not first.line:
        return []
    lines, name = sources.lines(first.file), re.escape(bare_name(kernel.name))
    is_python = first.file.endswith(".py")
    # The first instruction may lie in the body, below the header.
    for start in range(min(first.line + 2, len(lines)))[:-_HEADER_LINES:-1]:
        opening = re.search(rf"\b{name}\s*\(", lines[start])
        marker = "def " if is_python else "__global__"
        header = "".join(lines[max(start - 3 * (not is_python), 0) : start + 1])
        if opening and (marker in header or start == first.line - 1):  # a macro may hide the marker
            rest = "\n".join([lines[start][opening.end() :], *lines[start + 1 :][:_HEADER_LINES]])
            return _triton_names(rest, kernel) if is_python else _cpp_names(rest)
    return []


def _cpp_names(rest: str) -> list[str | None]:
    """`rest` follows the opening parenthesis."""
    text, changes = _COMMENT.sub(" ", rest[: 1 << 14]).partition("{")[0], 1
    while changes:
        text, changes = _BRACKETED.subn(" ", text)
    matches = (
        _DECLARATOR.search(f"{each.partition('=')[0]} ".replace("*", "* ").replace("&", "& "))
        for each in text.partition(")")[0].split(",")
    )
    return [match[1] if match and match[1] not in _TYPE_WORDS else None for match in matches]


def _triton_names(rest: str, kernel: Function) -> list[str | None]:
    """Triton drops constants, appends its scratch pointers, and spreads out tensor descriptors."""
    scratch = kernel.parameters[-_TRITON_SCRATCH_POINTERS:]
    if not all(each.pointer for each in scratch) or any(p.is_array for p in kernel.parameters):
        return []
    for closing in re.finditer(r"\)\s*(?:->[^:]*)?:", rest[: 1 << 14]):
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            header = ast.parse(f"def _({rest[: closing.start()]}): pass").body[0]
            arguments = header.args.args if isinstance(header, ast.FunctionDef) else []
            kept = [each.arg for each in arguments if "constexpr" not in ast.unparse(each)]
            return [*kept, *[None] * _TRITON_SCRATCH_POINTERS]
    return []
