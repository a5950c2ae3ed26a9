"""Respells the floating-point constants of LLVM 23, which Triton prints and LLVM 22 cannot read.

They are `f0x` with the value's bits, `+inf`, `+qnan`, `+nan(0x1)`, and decimals that the type only
approximates.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from math import frexp

from nvsync.upgrader.lexer import Edit, Lexer

# The bits of each type's exponent and fraction.
_FORMATS = {"half": (5, 10), "bfloat": (8, 7), "float": (8, 23), "double": (11, 52)}
_TYPE_OR_LITERAL = re.compile(
    rf"""(?<![-\w$.%@!"])(?:(?P<type>{"|".join(_FORMATS)}|fp128)
      | f0x[0-9A-Fa-f]{{4,16}}
      | [-+](?:inf|qnan|s?nan\(0x[0-9A-Fa-f]{{1,13}}\))
      | -?\d\.\d{{1,20}}e[-+]\d\d
    )(?![-\w$.:])""",
    re.ASCII | re.VERBOSE,
)


def float_edits(lexer: Lexer) -> Iterator[Edit]:
    kind = ""  # a literal has the floating-point type that was named last
    for match in lexer.find(_TYPE_OR_LITERAL):
        if match["type"]:
            kind = match["type"]
        elif kind in _FORMATS and (bits := _bits(match[0], *_FORMATS[kind])) is not None:
            width = 1 + sum(_FORMATS[kind])
            yield *match.span(), f"bitcast (i{width} {bits} to {kind})"


@lru_cache(maxsize=1024)
def _bits(literal: str, exponent: int, fraction: int) -> int | None:
    """None where LLVM 22 is the judge: it reads the literal, or no version does."""
    if literal.startswith("f0x"):
        return int(literal[3:], 16) if 4 * len(literal[3:]) == 1 + exponent + fraction else None
    sign = literal.startswith("-") << exponent + fraction
    magnitude = literal.lstrip("+-")
    infinity = (1 << exponent) - 1 << fraction
    if magnitude[0].isdigit():
        rounded = _rounded(magnitude, exponent, fraction)
        return sign | rounded if rounded and rounded < infinity else None
    name, _, payload = magnitude.removesuffix(")").partition("(")
    quiet = 1 << fraction - 1
    return sign | infinity | quiet * (name in ("nan", "qnan")) | int(payload or "0", 16) % quiet


def _rounded(decimal: str, exponent: int, fraction: int) -> int | None:
    """The bits of the nearest value, or None if that is the double which LLVM 22 would read."""
    least = 2 - (1 << exponent - 1)
    power = max(frexp(float(decimal))[1] - 1, least)
    if (float(decimal) * 2.0 ** (fraction - power)).is_integer():
        return None
    from fractions import Fraction  # going through a double would round twice

    return (power - least << fraction) + round(
        Fraction(decimal) * Fraction(2) ** (fraction - power)
    )
