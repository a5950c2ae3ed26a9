"""Tells a plain module, for which a short pipeline does as well as -O3, and sooner.

LLVM's code generator and NVIDIA's assembler optimise too. What only -O3 does is to inline, unroll,
vectorise, narrow divisions and reason about the whole module. A plain module offers none of that.
A wrong verdict can cost speed, never correctness; in doubt, a module is not plain.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

_LONGEST_BODY = 600  # lines; a longer kernel has more to gain, and the search below stays short
_WORK_IN_SOURCE = ("noalias", "define internal", "llvm.mem", "llvm.assume", " switch ")
_WORK = re.compile(
    r"""\ =\ (?:
        (?:alloca|sdiv|srem|shufflevector)\b
        | (?:udiv|urem)\ (?!i32)
        | (?:f?add|f?sub|f?mul)\ [a-z\ ]*?(?:half|bfloat|i8|i16|<)
        | (?:internal|private)\ (?![\w\ ]*addrspace\(3\))
    )""",
    re.VERBOSE,
)
_FLOAT_MATH = re.compile(r" = f(?:add|sub|mul) |@llvm\.fm")
_PAIRED_FLOATS_SM = 100
_BODY = re.compile(r"\ndefine (.*)\{\n((?:[^}\n].*\n|\n)*+)")
_NAME = r'([-\w$.]+|"[^"]*")'
_LABEL = re.compile(rf"\n{_NAME}:")
_LOCAL = re.compile(f"%{_NAME}")
_SUCCESSOR = re.compile(f"label %{_NAME}")
_DEFINITION = re.compile(rf"\n  %{_NAME} = (.*)")
_PHI = re.compile(rf"\n  %{_NAME} = phi ")
_CONSTANT_STEP = re.compile(rf" = (?:add|sub|getelementptr) .*%{_NAME}, (?:i\d+ )?-?\d")
_CONDITION = re.compile(r"\n  br i1 ([^,]*)")
_COLLECTIVE = re.compile(r"@llvm\.nvvm\.(?:bar|shfl|vote|match|redux|elect)")


def may_be_plain(source: str) -> bool:
    """A first look, at text that LLVM has not seen."""
    code = source.partition("\n!")[0]  # Line tables must not sway the verdict.
    return not any(words in code for words in _WORK_IN_SOURCE)


def is_plain(ir: str, sm: int) -> bool:
    """`ir` is as LLVM prints it, after its variables have left the stack."""
    if _WORK.search(ir) or (sm >= _PAIRED_FLOATS_SM and _FLOAT_MATH.search(ir)):
        return False
    return all(_is_plain_kernel(header, body) for header, body in _BODY.findall(ir))


def _is_plain_kernel(header: str, body: str) -> bool:
    if "ptx_kernel " not in header or body.count("\n") - body.count("#dbg_") > _LONGEST_BODY:
        return False
    entry, *parts = _LABEL.split(f"\n{body}")
    blocks = dict(zip(parts[::2], parts[1::2], strict=True))
    if entry:  # It has no label.
        blocks = {"": entry, **blocks}
    successors = {label: _SUCCESSOR.findall(text) for label, text in blocks.items()}
    loops = _loops(next(iter(blocks)), successors)
    if sum(map(len, loops)) > len(set().union(*loops)):  # They are nested.
        return False
    definitions = dict(_DEFINITION.findall(body)) if loops else {}

    def depends_on_data(test: str) -> bool:
        values = _closure(_LOCAL.findall(test), lambda v: _LOCAL.findall(definitions.get(v, "")))
        texts = (definitions.get(value, "") for value in values)
        is_read = any(text.startswith("load ") or " asm " in text for text in texts)
        return is_read or not values.isdisjoint(_LOCAL.findall(header))

    for loop in loops:
        text = "".join(blocks[label] for label in loop)
        exits = "".join(blocks[label] for label in loop if not loop.issuperset(successors[label]))
        if not all(map(depends_on_data, _CONDITION.findall(exits))):
            return False  # The number of turns may be known.
        is_counted = not set(_PHI.findall(text)).isdisjoint(_CONSTANT_STEP.findall(text))
        if is_counted and not _COLLECTIVE.search(text):
            return False  # LLVM unrolls such a loop for any number of turns.
    return True


def _loops(entry: str, successors: dict[str, list[str]]) -> list[set[str]]:
    """The blocks of the loop that each back edge closes."""
    predecessors: dict[str, list[str]] = {label: [] for label in successors}
    for label, targets in successors.items():
        for successor in targets:
            predecessors[successor].append(label)
    loops, seen = [], {entry}
    path = {entry: iter(successors[entry])}
    while path:
        label = next(reversed(path))
        target = next(path[label], None)
        if target is None:
            path.popitem()
        elif target in path:
            loops.append(_closure([label], {**predecessors, target: []}.__getitem__))
        elif target not in seen:
            seen.add(target)
            path[target] = iter(successors[target])
    return loops


def _closure(start: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    found, pending = set(), list(start)
    while pending:
        if (item := pending.pop()) not in found:
            found.add(item)
            pending += neighbours(item)
    return found
