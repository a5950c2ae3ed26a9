"""Keeps the ordering and scope of atomic instructions where LLVM 22 would lose them, or abort.

LLVM prints a bare `atom`, which is relaxed and GPU-wide, for every `atomicrmw` that PTX has.
Those become inline asm. The others become compare-and-swap loops, which do keep both.
"""

from __future__ import annotations

from nvsync.ir import InlineAsm, IrInstruction
from nvsync.ir.phrases import typed
from nvsync.ir.types import CLUSTER, GENERIC, GLOBAL, LOCAL, SHARED
from nvsync.passes.aliasing import drop_alias_metadata
from nvsync.passes.effects import CLOBBER, LOSSY_IF_REMOTE
from nvsync.passes.flow import Flow, allocas
from nvsync.passes.program import IrProgram, error
from nvsync.passes.stack_atomics import ONLY_RIGHT_ON_STACK
from nvsync.target import Target, needs

_WORDS = ("atomicrmw ", "cmpxchg ", " fence ", " atomic ")
_SCOPES = {"": "sys", "device": "gpu", "cluster": "cluster", "block": "cta", "singlethread": "cta"}
_MEANT = {"gpu": "device", "agent": "device", "cta": "block", "workgroup": "block"}
_SPACES = {GENERIC: "", GLOBAL: ".global", SHARED: ".shared", CLUSTER: ".shared::cluster"}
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


def find_atomics(program: IrProgram) -> list[IrInstruction]:
    """The fences too. Not what LLVM makes of its old intrinsics: those promise no ordering."""
    return [
        each
        for function in program.definitions
        if any(word in function.text for word in _WORDS)
        for each in function.instructions
        if (each.opcode in ("atomicrmw", "cmpxchg", "fence") and not each.is_expansion)
        or (each.opcode in ("load", "store") and " atomic " in each.text and each.orderings)
    ]


def is_ordered(atomic: IrInstruction) -> bool:
    return any(ordering in _RELEASING + _ACQUIRING for ordering in atomic.orderings)


def _type_name(atomic: IrInstruction) -> str:
    """The key in `_TYPES`."""
    kind = atomic.element_type
    return "" if not kind else "ptr" if kind.kind == "ptr" else kind.text


def check_atomic(program: IrProgram, atomic: IrInstruction) -> None:
    if atomic.scope not in _SCOPES:
        meant = _MEANT.get(atomic.scope)
        cure = 'use "block", "cluster" or "device", or no syncscope for the whole system'
        message = f"NVPTX has no syncscope {atomic.scope!r}"
        raise error(atomic, message, f'write "{meant}"' if meant else cure)
    if atomic.scope == "cluster":
        program.require(needs(90, 78), 'syncscope("cluster")', atomic)
    if _type_name(atomic) == "i128":
        program.require(needs(90, 83 if atomic.scope else 84), "a 128-bit atomic", atomic)
    size = _TYPES.get(_type_name(atomic), (0, ""))[0] // 8
    if (atomic.alignment or size) < size:
        message = f"an atomic access of {size} bytes is only aligned to {atomic.alignment}"
        raise error(atomic, message, f"align the address to {size}, and say so")


def keep_atomics(program: IrProgram, flow: Flow | None, atomics: list[IrInstruction]) -> None:
    """Without a `flow`, none of them is on the stack."""
    on_stack = _on_stack(program, flow, atomics) if flow else set()
    # LLVM infers that a helper touches only what its arguments point to, and then moves its
    # callers' accesses across it.
    helpers = dict.fromkeys(
        a.function for a in atomics if is_ordered(a) and not a.function.is_kernel
    )
    entries = [helper.instructions[0] for helper in helpers]
    for atomic in atomics:
        # PTX has no `atom` for the stack, and only LLVM can tell whether this one is there.
        may_be_local = atomic in on_stack
        needs_asm = atomic.opcode == "atomicrmw" and not may_be_local
        fenced = is_ordered(atomic) and (may_be_local or _is_beyond_llvm(atomic, program.target))
        if fenced:
            _add_fences(atomic)
        if may_be_local and _SCOPES[atomic.scope] == "sys":
            mark = atomic.function.module.add_node("!{}")
            atomic.set_metadata(atomic.metadata | {ONLY_RIGHT_ON_STACK: mark})
        if not (needs_asm and _rewrite_as_asm(program, atomic)):
            _leave_to_llvm(atomic, fenced, volatile=needs_asm)
    for entry in entries:
        entry.insert_before(CLOBBER)


def _is_beyond_llvm(atomic: IrInstruction, target: Target) -> bool:
    """Whether LLVM aborts on the instruction's ordering, or drops it."""
    is_wide = _type_name(atomic) == "i128" and list(atomic.orderings) == ["seq_cst"]
    return atomic.opcode != "fence" and (target.sm < 70 or is_wide)


def _on_stack(program: IrProgram, flow: Flow, atomics: list[IrInstruction]) -> set[IrInstruction]:
    """The `atomicrmw`s whose address may come from an alloca."""
    updates = {
        a
        for a in atomics
        if a.opcode == "atomicrmw" and a.operand_types[0].space in (GENERIC, LOCAL)
    }
    roots = (root for f in (program.definitions if updates else ()) for root in allocas(f))
    return updates & {user for _, (user, operand) in flow.final_uses(roots) if operand == 0}


def _syncscope(atomic: IrInstruction) -> str:
    scope = "block" if atomic.scope == "singlethread" else atomic.scope  # PTX has none narrower
    return f'syncscope("{scope}")'


def _add_fences(atomic: IrInstruction) -> None:
    fence = f"fence {_syncscope(atomic)}"
    if any(ordering in _RELEASING for ordering in atomic.orderings):
        atomic.insert_before(f"{fence} {'seq_cst' if 'seq_cst' in atomic.orderings else 'release'}")
    if atomic.opcode != "store" and any(ordering in _ACQUIRING for ordering in atomic.orderings):
        atomic.insert_after(f"{fence} acquire")


def _leave_to_llvm(atomic: IrInstruction, fenced: bool, *, volatile: bool) -> None:
    """Gives the instruction a form that LLVM compiles faithfully."""
    if not (fenced or volatile or atomic.scope == "singlethread"):
        return
    # Otherwise some constants turn it into an exchange or an `or`, which loses both again.
    flags = ["volatile"] * (volatile and "volatile" not in atomic.flags) + list(atomic.flags)
    operands = [str(atomic.type)] * (atomic.opcode == "load") + list(map(typed, atomic.operands))
    orderings = ("monotonic" if fenced else ordering for ordering in atomic.orderings)
    words = (atomic.opcode, *flags, ", ".join(operands), _syncscope(atomic), *orderings)
    alignment = f", align {atomic.alignment}" if atomic.alignment else ""
    atomic.rewrite(" ".join(filter(None, words)) + alignment)


def _rewrite_as_asm(program: IrProgram, atomic: IrInstruction) -> bool:
    sm, operation, kind = program.target.sm, atomic.flags[-1], _type_name(atomic)
    space = _SPACES.get(atomic.operand_types[0].space or GENERIC)
    atom, oldest = _ATOMS.get((operation, kind), ("", 0))
    ordering, scope = atomic.orderings[0], _SCOPES[atomic.scope]
    is_bare = sm < 60 or (scope == "gpu" and (sm < 70 or ordering == "monotonic"))
    may_be_remote = space == ".shared::cluster" or (space == "" and program.maps_addresses)
    is_lossy = may_be_remote and bool(LOSSY_IF_REMOTE.search(f".{atom}"))
    if not atom or sm < oldest or space is None or (is_bare and not is_lossy):
        return False
    constraint = _TYPES[kind][1]
    if kind == "half":
        program.require(needs(70, 63), "atomicrmw fadd half", atomic)
    semantics = f".{_SEMANTICS.get(ordering, ordering)}" if sm >= 70 else ""
    text = _atom_text(f"atom{semantics}.{scope}{space}.{atom}", operation, kind)
    if is_lossy:
        text = _swap_loop(atom, semantics, scope, space)
    if ordering == "seq_cst" and sm >= 70:
        text = f"fence.sc.{scope}; {text}"
    asm = InlineAsm(("sideeffect",), text, f"={constraint},l,{constraint},~{{memory}}")
    atomic.rewrite(f"call {atomic.type} {asm}({', '.join(map(typed, atomic.operands))})")
    # On a call it would speak of all that the call orders, and not only of the address.
    drop_alias_metadata(atomic)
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
