"""Tells the optimiser about synchronization that the IR hides from it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

from nvsync.passes.atomics import Atomic
from nvsync.passes.effects import (
    ACCESSES,
    CLOBBER,
    COLLECTIVE,
    HIDDEN,
    ORDERS,
    VOLATILE,
    intrinsic_effects,
)
from nvsync.passes.inline_asm import read_statement
from nvsync.passes.outline import Call, Function, Outline
from nvsync.passes.program import Program
from nvsync.upgrader import spans as parser
from nvsync.upgrader.lexer import Span

# Code that cannot be seen (extra PTX, a function pointer) is assumed to synchronize. The repairs
# for it are precautions and come with no warning, so it has a bit of its own.
UNSEEN = 1 << 8
_HARMLESS = re.compile(r"llvm\.|__nv_|__nvvm_|(?:vprintf|malloc|free|__assertfail)\Z")

_CONVERGENT = re.compile(r'convergent(?<![\w"-]convergent)\b')
_PURITY = re.compile(
    r'(?<![\w"-])(?:memory\s*\((?!\s*readwrite\s*\))[^()]*\)'
    r"|(?:readnone|readonly|writeonly|\w*memonly|nosync|speculatable)\b)"
)
_PURITY_HINTS = ("memory", "only", "readnone", "nosync", "speculatable")


class Synchronization:
    """The effects of every function and call, through any depth of calls and across modules."""

    def __init__(self, program: Program, atomics: Iterable[Atomic]) -> None:
        self._program = program
        self.effects = dict.fromkeys(program.definitions, 0)
        self.callers: dict[Function, list[Call]] = defaultdict(list)
        self.calls: list[tuple[Call, int]] = []  # those with any effect
        for atomic in atomics:
            self.effects[atomic.function] |= ORDERS * atomic.is_ordered
        for call in program.calls():
            if call.asm:
                effects = read_statement(call.asm).effects
                effects |= HIDDEN if effects & (VOLATILE | ACCESSES) else 0
            elif call.callee and call.callee.startswith("llvm."):
                effects = intrinsic_effects(call.callee)
            elif callee := program.definition(call.function.module, call.callee):
                self.callers[callee].append(call)
                continue
            else:
                effects = self.of_function(call.function.module, call.callee)
            if effects:
                self.effects[call.function] |= effects
                self.calls.append((call, effects))
        self._propagate()

    def _propagate(self) -> None:
        pending = list(self.callers)
        while pending:
            callee = pending.pop()
            for call in self.callers.get(callee, ()):
                if self.effects[callee] & ~self.effects[call.function]:
                    self.effects[call.function] |= self.effects[callee]
                    pending.append(call.function)
        for callee, calls in self.callers.items():
            self.calls += [(call, self.effects[callee]) for call in calls if self.effects[callee]]

    def of_function(self, module: Outline, name: str | None) -> int:
        if definition := self._program.definition(module, name):
            return self.effects[definition]
        return 0 if name and _HARMLESS.match(name) else UNSEEN


def repair(program: Program, synchronization: Synchronization) -> None:
    claims_purity = {
        module: any(hint in module.code for hint in _PURITY_HINTS) for module in program.modules
    }
    repaired: dict[tuple[Function, str, str], list[Call]] = defaultdict(list)
    for call, effects in synchronization.calls:
        faults = _repair_call(call, effects, claims_purity[call.function.module])
        if faults:
            name = f"the call to {call.callee}"
            if call.asm:
                name = f"the asm '{read_statement(call.asm).name}'"
            repaired[call.function, name, _listed(faults)].append(call)
    for (function, name, fault), calls in repaired.items():
        others = f", as in {len(calls) - 1} more such calls" if len(calls) > 1 else ""
        program.warn(
            function.module,
            calls[0].at,
            f"{name} {fault}, so LLVM could copy, move or drop it: repaired here{others}",
            "emit asm with nvsync.asm(), or give it sideeffect, ~{memory} and convergent",
        )
    for module in program.modules:
        for function in module.functions:
            if function.is_definition or not _HARMLESS.match(function.name):
                _repair_function(program, function, synchronization)


def _repair_call(call: Call, effects: int, claims_purity: bool) -> list[str]:
    """Returns what was wrong."""
    module = call.function.module
    statement = read_statement(call.asm) if call.asm else None
    # A call is as convergent as its callee, unless that is asm, a pointer or an alias.
    is_direct = call.callee and (call.callee in module.by_name or call.callee.startswith("llvm."))
    must_say = not is_direct and effects & (COLLECTIVE | UNSEEN)
    attributes = ""
    if must_say or claims_purity:
        attributes = module.attributes_at(module.items(call.arguments)[1])
    lacks = []
    if must_say and not _CONVERGENT.search(attributes):
        lacks.append("convergent")
    if statement:
        must_stay = effects & (VOLATILE if statement.clobbers_memory else VOLATILE | ACCESSES)
        if must_stay and not statement.has_side_effect:
            lacks.append("sideeffect")
        if effects & ORDERS and not statement.clobbers_memory:
            lacks.append("a memory clobber")
    claims = _PURITY.findall(attributes) if effects & (ORDERS | HIDDEN) else []
    is_poll = effects & HIDDEN and (call.callee or "").startswith("llvm.")
    if lacks or claims or is_poll:
        _edit_call(module, parser.parse_call(module.lexer, call.at), lacks, bool(is_poll))
    faults = [f"lacks {_listed(lacks)}"] if lacks and statement else []
    return faults + _marked(claims)


def _edit_call(module: Outline, call: parser.Call, lacks: list[str], is_poll: bool) -> None:
    if call.asm and "sideeffect" in lacks:
        module.insert(call.callee.start + len("asm"), " sideeffect")
    if call.asm and "a memory clobber" in lacks:
        comma = "," if len(call.asm.constraints.text) > 2 else ""
        module.insert(call.asm.constraints.end - 1, comma + "~{memory}")
    if "convergent" in lacks:
        module.insert(call.parentheses.end, " convergent ")
    _drop_purity(module, call.attributes)
    if is_poll:  # LLVM believes that a relaxed one only reads, and merges two into one.
        module.insert(call.start, CLOBBER)


def _repair_function(
    program: Program, function: Function, synchronization: Synchronization
) -> None:
    module = function.module
    effects = synchronization.of_function(module, function.name)
    is_called = function in synchronization.callers
    if not effects or (function.is_kernel and not is_called):
        return
    lacks = effects & (COLLECTIVE | UNSEEN) and not _CONVERGENT.search(function.attributes)
    claims = _PURITY.findall(function.attributes) if effects & (ORDERS | HIDDEN) else []
    if not lacks and not claims:
        return
    header = parser.parse_function(module.lexer, function.start)
    if lacks:
        first = [a for a in header.attributes if re.match(r"\w*unnamed_addr|addrspace", a.text)]
        module.insert((header.parentheses, *first)[-1].end, " convergent ")
    if claims:
        _drop_purity(module, header.attributes)
    faults = ["lacks convergent"] if lacks and effects & COLLECTIVE else []
    faults += _marked(claims)
    if faults and is_called:
        program.warn(
            module,
            function.start,
            f"the function synchronizes but {_listed(faults)}, so LLVM could copy or move a call"
            " to it: repaired here",
            "mark it and its callers convergent, and do not limit their memory effects",
        )


def _drop_purity(module: Outline, attributes: Iterable[Span]) -> None:
    for attribute in attributes:
        start, end = module.groups.get(attribute.text, attribute[2:])
        claims = list(_PURITY.finditer(module.code, start, end))
        if not claims:
            continue
        replacement = ""
        if attribute.text in module.groups:  # others share the group, so this one gets a copy
            cuts = [start, *(offset for claim in claims for offset in claim.span()), end]
            kept = "".join(module.text[a:b] for a, b in zip(cuts[::2], cuts[1::2], strict=True))
            replacement = f"#{module.fresh_number()}"
            module.additions.append(f"attributes {replacement} = {{ nounwind {kept} }}")
        module.replace(attribute.start, attribute.end, replacement)


def _marked(claims: list[str]) -> list[str]:
    return [f"is marked {''.join(claim.split()).replace(':', ': ')}" for claim in claims[:1]]


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))
