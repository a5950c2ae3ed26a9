"""Drops what no kernel reaches, before any other pass or the optimiser spends time on it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from nvsync.ir import IrFunction, IrModule, IrSymbol
from nvsync.ir.cfg import closure


def keep_kernels(modules: Sequence[IrModule], wanted: Collection[str]) -> set[IrSymbol]:
    """Keeps the kernels, the symbols named in `wanted`, and all that they reach.

    Returns the functions that nothing outside needs. A variable that stays keeps its linkage, as a
    host may look it up by name.
    """
    definitions: dict[str, list[IrSymbol]] = defaultdict(list)
    roots: list[IrSymbol] = []
    for module in modules:
        roots += module.mentioned_in_metadata
        for symbol in module.symbols.values():
            if symbol.is_definition and not symbol.is_local:
                definitions[symbol.name].append(symbol)
            is_kernel = isinstance(symbol, IrFunction) and symbol.is_kernel
            is_list = symbol.name.startswith("llvm.") and symbol.is_definition
            if is_kernel or is_list or symbol.name in wanted:
                roots.append(symbol)
                roots += symbol.mentions if is_list else ()

    def neighbours(symbol: IrSymbol) -> list[IrSymbol]:
        found = symbol.mentions + ([] if symbol.is_local else definitions[symbol.name])
        for word in _words_in_asm(symbol):
            found += (each for each in definitions[word] if not isinstance(each, IrFunction))
        return found

    reached = closure(roots, neighbours)
    for module in modules:
        module.remove({symbol for symbol in module.symbols.values() if symbol not in reached})
    visible = {symbol.name for symbol in roots}
    return {
        symbol
        for symbol in reached
        if isinstance(symbol, IrFunction)
        and symbol.name not in visible
        and definitions[symbol.name]
    }


def _words_in_asm(symbol: IrSymbol) -> list[str]:
    """Inline asm may name a variable."""
    if not isinstance(symbol, IrFunction) or " asm " not in symbol.text:
        return []
    templates = (call.asm.template for call in symbol.calls if call.asm)
    return re.findall(r"[\w$]++", " ".join(templates))
