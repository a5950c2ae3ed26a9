"""Keeps the ordering and scope of atomic instructions where LLVM 22 would lose them, or abort.

LLVM prints a bare `atom`, which is relaxed and GPU-wide, for every `atomicrmw` that PTX has.
Those become inline asm. The others become compare-and-swap loops, which do keep both.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from nvsync.passes.effects import CLOBBER, LOSSY_IF_REMOTE
from nvsync.passes.flow import Flow
from nvsync.passes.outline import Function, Outline, Range, word
from nvsync.passes.program import Program, error
from nvsync.target import Target, needs

_ORDERING = r"(?:unordered|monotonic|acquire|release|acq_rel|seq_cst)\b"
_REST = rf"""(?P<operands>(?:[^%@a-z=]++|[%@](?:[-\w$.]++|"[^"]*+")
        |(?!syncscope\b|atomic|cmpxchg|fence|{_ORDERING})[a-z]\w*+)*+)
    (?:syncscope\s*+\(\s*+(?P<scope>"[^"]*+")\s*+\)\s*+)?
    (?P<ordering>{_ORDERING}(?:\s++{_ORDERING})?)
    (?:\s*+,\s*+align\s++(?P<align>[0-9]{{1,10}}))?"""
_PATTERNS = {
    keyword: word(keyword, r"\s" + re.sub(r"\s", "", _REST))
    for keyword in ("atomicrmw", "atomic", "cmpxchg", "fence")  # `atomic` follows load and store
}
_OPERATION = re.compile(r"\s*(volatile\s+)?(\w+)")
# Of an opaque pointer, or before the last star of a typed one.
_ADDRESS_SPACE = re.compile(
    r"\s*+(?:ptr\b|[^*]*?(?:\*[^*]*?)*?(?=(?:addrspace\(\d\)\s*)?\*\s*(?!addrspace\()[%@a-z]))"
    r"\s*+(?:addrspace\((\d++)\))?"
)
_VALUE_TYPE = re.compile(
    r"\s*+(?:volatile\s++)?(?:(<[^<>]*+>)|(\w++(?:\s*+(?:addrspace\(\d++\)|\*))*+))"
)

_SCOPES = {"": "sys", "device": "gpu", "cluster": "cluster", "block": "cta", "singlethread": "cta"}
_MEANT = {"gpu": "device", "agent": "device", "cta": "block", "workgroup": "block"}
_SPACES = {"0": "", "1": ".global", "3": ".shared", "7": ".shared::cluster"}
_SEMANTICS = {"monotonic": "relaxed", "seq_cst": "acquire"}  # the latter after a `fence.sc`
_RELEASING = ("release", "acq_rel", "seq_cst")
_ACQUIRING = ("acquire", "acq_rel", "seq_cst")

# Each type's width and asm constraint.
_TYPES = {
    "i8": (8, "h"),
    "i16": (16, "h"),
    "i32": (32, "r"),
    "i64": (64, "l"),
    "ptr": (64, "l"),
    "half": (16, "h"),
    "bfloat": (16, "h"),
    "float": (32, "f"),
    "double": (64, "d"),
    "i128": (128, "q"),
}
_INTEGER_OPERATIONS = {
    "add": "add.u",
    "sub": "add.u",
    "and": "and.b",
    "or": "or.b",
    "xor": "xor.b",
    "max": "max.s",
    "min": "min.s",
    "umax": "max.u",
    "umin": "min.u",
}
# The `atom` for an operation and type, and the oldest SM on which LLVM selects it.
_ATOMS = {
    **{
        (operation, f"i{bits}"): (f"{atom}{bits}", 50)
        for operation, atom in _INTEGER_OPERATIONS.items()
        for bits in (32, 64)
    },
    **{(op, kind): (f"{op}.b32", 50) for op in ("and", "or", "xor") for kind in ("i8", "i16")},
    **{
        ("xchg", kind): (f"exch.b{bits}", 50)
        for kind, (bits, _) in _TYPES.items()
        if 16 < bits < 128
    },
    ("uinc_wrap", "i32"): ("inc.u32", 50),
    ("udec_wrap", "i32"): ("dec.u32", 50),
    ("fadd", "float"): ("add.f32", 50),
    ("fadd", "double"): ("add.f64", 60),
    ("fadd", "half"): ("add.noftz.f16", 70),
    ("fadd", "bfloat"): ("add.noftz.bf16", 90),
}


class Atomic(NamedTuple):
    function: Function
    keyword: str
    match: re.Match[str]
    scope: str  # as IR spells it
    orderings: list[str]  # a cmpxchg has two
    operands: list[Range]
    type: str  # of the value, as it is written; empty for a vector and for a fence

    @property
    def kind(self) -> str:
        """The key in `_TYPES`."""
        return "ptr" if self.type.endswith(("*", ")")) else self.type

    @property
    def is_ordered(self) -> bool:
        return any(ordering in _RELEASING + _ACQUIRING for ordering in self.orderings)


def find_atomics(module: Outline) -> list[Atomic]:
    return [
        _read_atomic(function, keyword, match)
        for keyword, pattern in _PATTERNS.items()
        if keyword in module.code
        for function, match in module.find(pattern)
    ]


def _read_atomic(function: Function, keyword: str, match: re.Match[str]) -> Atomic:
    module = function.module
    scope = module.name_at(*match.span("scope")) if match["scope"] else ""
    operands = module.items(*match.span("operands"))[0]
    value = operands and _VALUE_TYPE.match(module.code, *operands[0 if keyword == "atomic" else -1])
    value_type = " ".join((value[2] or "").split()) if value else ""
    orderings = match["ordering"].split()
    return Atomic(function, keyword, match, scope, orderings, operands, value_type)


def keep_atomics(program: Program, flow: Flow, atomics: list[Atomic]) -> None:
    on_stack = _on_stack(program, flow, atomics)
    pinned = set()
    for atomic in atomics:
        _check(program, atomic)
        function, match = atomic.function, atomic.match
        is_rmw = atomic.keyword == "atomicrmw"
        # PTX has no `atom` for the stack, and only LLVM can tell whether this one is there.
        may_be_local = (function, match.start()) in on_stack
        fenced = atomic.is_ordered and (may_be_local or _is_beyond_llvm(atomic, program.target))
        if fenced:
            _add_fences(atomic)
        if not (is_rmw and not may_be_local and _rewrite_as_asm(program, atomic)):
            _leave_to_llvm(atomic, fenced, volatile=is_rmw and not may_be_local)
        if atomic.is_ordered and not function.is_kernel and function not in pinned:
            # LLVM infers that such a function touches only what its arguments point to, and
            # then moves its callers' accesses across it.
            pinned.add(function)
            _pin(function)


def _check(program: Program, atomic: Atomic) -> None:
    module, match = atomic.function.module, atomic.match
    if atomic.scope not in _SCOPES:
        meant = _MEANT.get(atomic.scope)
        cure = 'use "block", "cluster" or "device", or no syncscope for the whole system'
        message = f"NVPTX has no syncscope {atomic.scope!r}"
        raise error(module, match.start(), message, f'write "{meant}"' if meant else cure)
    if atomic.scope == "cluster":
        program.require(needs(90, 78), 'syncscope("cluster")', module, match.start())
    if atomic.kind == "i128":
        version = 83 if atomic.scope else 84
        program.require(needs(90, version), "a 128-bit atomic", module, match.start())
    size = _TYPES.get(atomic.kind, (0, ""))[0] // 8
    if int(match["align"] or size) < size:
        message = f"an atomic access of {size} bytes is only aligned to {match['align']}"
        raise error(module, match.start(), message, f"align the address to {size}, and say so")


def _is_beyond_llvm(atomic: Atomic, target: Target) -> bool:
    """Whether LLVM aborts on the instruction's ordering, or drops it."""
    is_wide = atomic.kind == "i128" and atomic.orderings == ["seq_cst"]
    return atomic.keyword != "fence" and (target.sm < 70 or is_wide)


def _on_stack(program: Program, flow: Flow, atomics: list[Atomic]) -> set[tuple[Function, int]]:
    """The `atomicrmw`s whose address may come from an alloca."""
    if not any(atomic.keyword == "atomicrmw" for atomic in atomics):
        return set()
    uses = flow.final_uses((f, name) for f in program.definitions for name in f.allocas)
    return {
        (use.function, use.instruction.at)
        for _, use in uses
        if use.instruction.opcode == "atomicrmw" and use.operand == 0
    }


def _add_fences(atomic: Atomic) -> None:
    module = atomic.function.module
    instruction = atomic.function.instruction_at(atomic.match.start())
    if not instruction:
        return
    scope = "block" if atomic.scope == "singlethread" else atomic.scope
    fence = f' fence syncscope("{scope}") '
    if any(ordering in _RELEASING for ordering in atomic.orderings):
        ordering = "seq_cst" if "seq_cst" in atomic.orderings else "release"
        module.insert(instruction.start, f"{fence}{ordering} ")
    if instruction.opcode != "store" and any(o in _ACQUIRING for o in atomic.orderings):
        module.insert(instruction.end, f"{fence}acquire ")


def _leave_to_llvm(atomic: Atomic, fenced: bool, *, volatile: bool) -> None:
    """Gives the instruction a form that LLVM compiles faithfully."""
    module, match = atomic.function.module, atomic.match
    if atomic.scope == "singlethread":  # PTX has no scope narrower than a CTA
        module.replace(*match.span("scope"), '"block"')
    if fenced:
        module.replace(*match.span("ordering"), " ".join("monotonic" for _ in atomic.orderings))
    if volatile and not match["operands"].lstrip().startswith("volatile"):
        # Otherwise some constants turn it into an exchange or an `or`, which loses both again.
        module.insert(match.start("operands"), "volatile ")


def _pin(function: Function) -> None:
    if function.instructions:
        function.module.insert(function.instructions[0].start, CLOBBER)


def _rewrite_as_asm(program: Program, atomic: Atomic) -> bool:
    module, match, sm = atomic.function.module, atomic.match, program.target.sm
    operation = _OPERATION.match(module.code, *match.span("operands"))
    if not operation or len(atomic.operands) != 2 or len(atomic.orderings) != 1:
        return False
    address = _ADDRESS_SPACE.match(module.code, operation.end(), atomic.operands[0][1])
    space = _SPACES.get(address[1] or "0") if address else None
    kind = atomic.kind
    atom, oldest = _ATOMS.get((operation[2], kind), ("", 0))
    ordering, scope = atomic.orderings[0], _SCOPES[atomic.scope]
    is_bare = sm < 60 or (scope == "gpu" and (sm < 70 or ordering == "monotonic"))
    may_be_remote = space == ".shared::cluster" or (space == "" and program.maps_addresses)
    is_lossy = may_be_remote and bool(LOSSY_IF_REMOTE.search(f".{atom}"))
    if not atom or sm < oldest or space is None or ordering == "unordered":
        return False
    if is_bare and not is_lossy:
        return False
    constraint = _TYPES[kind][1]
    if kind == "half":
        program.require(needs(70, 63), "atomicrmw fadd half", module, match.start())
    semantics = f".{_SEMANTICS.get(ordering, ordering)}" if sm >= 70 else ""
    text = _atom_text(f"atom{semantics}.{scope}{space}.{atom}", operation[2], kind)
    if is_lossy:
        text = _swap_loop(atom, semantics, scope, space)
    if ordering == "seq_cst" and sm >= 70:
        text = f"fence.sc.{scope}; {text}"
    constraints = f"={constraint},l,{constraint},~{{memory}}"
    call = f'call {atomic.type} asm sideeffect "{text}", "{constraints}"('
    module.replace(match.start(), operation.end(), call)
    module.replace(match.end("operands"), match.end(), ")")
    # On a call it would speak of all that the call orders, and not only of the address.
    atomic.function.drop_alias_metadata(match.start())
    return True


def _swap_loop(operation: str, semantics: str, scope: str, space: str) -> str:
    """A 64-bit compare-and-swap loop. A generic address that turns out global skips it."""
    atom = f"atom{semantics}.{scope}{space}"
    shortcut = f"isspacep.global %go, $1; @%go {atom}.{operation} %old, [$1], $2; @%go bra done; "
    return (
        f"{{ .reg .pred %go; .reg .b64 %old, %new, %seen; {'' if space else shortcut}"
        f"ld.relaxed.{scope}{space}.b64 %seen, [$1]; again: mov.b64 %old, %seen;"
        f" {operation} %new, %old, $2; {atom}.cas.b64 %seen, [$1], %old, %new;"
        " setp.ne.b64 %go, %seen, %old; @%go bra again; done: mov.b64 $0, %old; }"
    )


def _atom_text(atom: str, operation: str, kind: str) -> str:
    if operation == "sub":
        bits = _TYPES[kind][0]
        return f"{{ .reg .s{bits} %minus; neg.s{bits} %minus, $2; {atom} $0, [$1], %minus; }}"
    if kind not in ("i8", "i16"):
        return f"{atom} $0, [$1], $2;"
    # Works on the word that holds the value, with the operation's identity in its other bytes.
    mask = (1 << _TYPES[kind][0]) - 1
    invert = "not.b32 %bits, %bits; " if operation == "and" else ""
    return (
        "{ .reg .b64 %word; .reg .b32 %shift, %bits; and.b64 %word, $1, -4;"
        " cvt.u32.u64 %shift, $1; and.b32 %shift, %shift, 3; shl.b32 %shift, %shift, 3;"
        f" cvt.u32.u16 %bits, $2; {invert}and.b32 %bits, %bits, {mask};"
        f" shl.b32 %bits, %bits, %shift; {invert}{atom} %bits, [%word], %bits;"
        " shr.u32 %bits, %bits, %shift; cvt.u16.u32 $0, %bits; }"
    )
