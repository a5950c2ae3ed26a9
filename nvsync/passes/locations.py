"""From a place in the IR to the user's own source line."""

from __future__ import annotations

import os
import re

from nvsync.errors import Location
from nvsync.passes.outline import Outline
from nvsync.quoting import unquote
from nvsync.target import LINE_METADATA

_NODE = r"\s++(?:distinct\s++)?!(\d++|\w*+\s*+[({])"
DEBUG_LOCATION = re.compile(rf"!dbg{_NODE}")
MARKER = re.compile(rf"!{re.escape(LINE_METADATA)}{_NODE}")


def locate(module: Outline, offset: int) -> tuple[Location, Location]:
    """The best place to blame for `offset`, and its place in the IR. They may be the same."""
    function = module.function_at(offset)
    if not function or offset > function.body[1] or not function.is_definition:
        in_ir = module.lexer.locate(offset)
        return in_ir, in_ir
    in_ir = module.lexer.locate(offset, function.name)
    instruction = function.instruction_at(offset)
    if instruction:
        start, end = instruction[:2]
    else:
        start, end = function.start, function.body[0] if offset < function.body[0] else 0
    source = _debug_line(module, start, end) or marked_line(module, start, end)
    return (Location(*source, function.name) if source else in_ir), in_ir


def marked_line(module: Outline, start: int, end: int) -> tuple[str, int, None] | None:
    """The file and line of the marker in a range."""
    items = _attached(module, MARKER, start, end)
    line = _number(items[1].removeprefix("i32")) if len(items) == 2 else None
    return (unquote(items[0]), line, None) if line and items[0].startswith('!"') else None


def _debug_line(module: Outline, start: int, end: int) -> tuple[str, int, int | None] | None:
    fields = _fields(_attached(module, DEBUG_LOCATION, start, end))
    line = _number(fields.get("line", ""))
    scope = fields if "file" in fields else _referred(module, fields, "scope")
    file = _referred(module, scope, "file")
    if not line or "filename" not in file:
        return None
    directory = unquote(file.get("directory", ""))
    path = os.path.join(directory, unquote(file["filename"]))  # noqa: PTH118 - pathlib loads slowly
    return path.removeprefix("./"), line, _number(fields.get("column", ""))


def _attached(module: Outline, pattern: re.Pattern[str], start: int, end: int) -> list[str]:
    match = pattern.search(module.code, start, end)
    if not match:
        return []
    if match[1].isdigit():
        return module.node_items(match[1])
    return module.node_items_at(match.start(1), end)


def _fields(items: list[str]) -> dict[str, str]:
    return {key: value.strip() for key, _, value in (item.partition(":") for item in items)}


def _referred(module: Outline, fields: dict[str, str], key: str) -> dict[str, str]:
    return _fields(module.node_items(fields.get(key, "")[1:]))


def _number(text: str) -> int | None:
    """A line or column that is not 0."""
    return (int(text) or None) if re.fullmatch(r"\s*[0-9]{1,9}", text) else None
