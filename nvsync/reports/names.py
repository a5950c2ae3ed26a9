"""Kernels by the names that their sources give them."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Sequence
from functools import lru_cache

from nvsync.errors import InputError
from nvsync.launches import choose_kernel
from nvsync.ptx.model import Function, Module

_WIDEST_NAME = 100
# Each back-reference can double the demangled text, so a short symbol could fill all memory.
_BACK_REFERENCE, _MOST_BACK_REFERENCES = re.compile(r"[ST][0-9A-Z]*_"), 24
_ABI_TAG = re.compile(r"\[abi:[^\]]*\]")
_PART = re.compile(r"L?([1-9][0-9]{0,3})")


def source_name(symbol: str) -> str:
    """Such as `ns::scan<float, 128>`. Template arguments that are too long to read are left out."""
    name = _without_signature(_demangled(symbol))
    if name and len(name) <= _WIDEST_NAME:
        return name
    path, is_template = _path(symbol)
    return "::".join(path) + "<...>" * is_template if path else symbol


def bare_name(symbol: str) -> str:
    """With no namespace and no template arguments."""
    return (_path(symbol)[0] or [symbol])[-1]


def find_kernel(modules: Sequence[Module], name: str | None) -> Function:
    """By its name in the PTX, or by as much of its source name as tells it from the others."""
    kernels = {symbol: k for module in modules for symbol, k in module.kernels.items()}
    if not isinstance(name, str) or name in kernels:
        return choose_kernel(_told_apart(kernels) if name is None else kernels, name)
    wanted = "".join(name.split())
    matches = {symbol: k for symbol, k in kernels.items() if wanted in _spellings(symbol)}
    exact = [k for symbol, k in matches.items() if wanted == "".join(source_name(symbol).split())]
    if len(exact) == 1 or len(matches) == 1:
        return (exact or [*matches.values()])[0]
    if matches:
        raise InputError(
            f"several kernels are called {name!r}",
            cure=f"name one of {', '.join(_told_apart(matches))}",
        )
    return choose_kernel(_told_apart(kernels), name)  # its error lists them


def _told_apart(kernels: dict[str, Function]) -> dict[str, Function]:
    """By the shortest kind of name that differs for all of them."""
    for spell in (source_name, _demangled):
        spelled = {spell(symbol) or symbol: kernel for symbol, kernel in kernels.items()}
        if len(spelled) == len(kernels):
            return spelled
    return kernels


def _spellings(symbol: str) -> set[str]:
    full, path = _demangled(symbol), _path(symbol)[0]
    names = {full, full.removeprefix("void "), _without_signature(full), source_name(symbol)}
    names.add("::".join(path))
    names |= {name[max(name.find(part), 0) :] for name in names for part in path}
    return {"".join(name.split()) for name in names if name}


@lru_cache(maxsize=1024)
def _demangled(symbol: str) -> str:
    """Empty if it is no C++ name, or one that is too large."""
    if not symbol.startswith("_Z") or len(_BACK_REFERENCE.findall(symbol)) > _MOST_BACK_REFERENCES:
        return ""
    runtime = ctypes.CDLL("libstdc++.so.6")  # llvmlite needs it too
    demangle = runtime["__cxa_demangle"]
    demangle.restype = ctypes.c_void_p
    address = demangle(symbol.encode("ascii", "replace"), None, None, None)
    if not address:
        return ""
    text = ctypes.string_at(address).decode("ascii", "replace")
    runtime.free(ctypes.c_void_p(address))
    return _ABI_TAG.sub("", text)


def _without_signature(full: str) -> str:
    depth = 0
    for at in reversed(range(len(full) if full.endswith(")") else 0)):
        depth += (full[at] == ")") - (full[at] == "(")
        if not depth:
            return full[:at].removeprefix("void ")
    return full


def _path(symbol: str) -> tuple[list[str], bool]:
    """The namespaces and the name that a C++ symbol opens with, and whether `<` follows them."""
    is_nested, parts = symbol.startswith("_ZN"), list[str]()
    at = 2 + is_nested
    while (
        symbol.startswith("_Z") and (is_nested or not parts) and (size := _PART.match(symbol, at))
    ):
        at = size.end() + int(size[1])
        parts.append(symbol[size.end() : at])
    return parts, symbol[at : at + 1] == "I"
