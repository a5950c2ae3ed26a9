"""Reads `CODE[@FILE[:LINE]]`, by which a user ignores a finding."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from os.path import abspath, normpath

from nvsync.errors import InputError, Location
from nvsync.simulator.codes import CLASSES

# A report's column may be pasted with its line.
_WAIVER = re.compile(r"([^@]*)(?:@(.+?)(?::([0-9]{1,9})(?::[0-9]+)?)?)?", re.DOTALL)


@dataclass(frozen=True)
class Waiver:
    code: str
    file: str | None
    line: int | None

    def covers(self, code: str, places: Iterable[Location]) -> bool:
        return code == self.code and (not self.file or any(map(self._names, places)))

    def _names(self, place: Location) -> bool:
        """The file may be given by any number of its last parts."""
        own, full = normpath(self.file or ""), abspath(place.file)  # noqa: PTH100
        is_file = full == abspath(own) or full.endswith(f"/{own}")  # noqa: PTH100
        return is_file and self.line in (None, place.line)


def read_waivers(texts: str | Iterable[str]) -> tuple[Waiver, ...]:
    is_several = isinstance(texts, Iterable) and not isinstance(texts, str)
    return tuple(map(_read_waiver, texts if is_several else [texts]))


def _read_waiver(text: object) -> Waiver:
    match = _WAIVER.fullmatch(text) if isinstance(text, str) else None
    if not match:
        raise InputError(
            f"cannot ignore {text!r:.80}", cure="write CODE, CODE@FILE or CODE@FILE:LINE"
        )
    code, file, line = match.groups()
    codes = [name for name, (_, severity, _) in CLASSES.items() if severity != "undecided"]
    if code not in CLASSES:
        similar = get_close_matches(code[:80], codes) or codes
        raise InputError(
            f"cannot ignore {code!r:.80}, as no finding has that code",
            cure=f"use one of {', '.join(similar)}",
        )
    if code not in codes:
        raise InputError(
            f"cannot ignore {code}: it means that a part of the kernel was not checked",
            cure="follow that finding's help",
        )
    return Waiver(code, file, int(line) if line else None)
