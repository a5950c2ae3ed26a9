"""The registers of a wgmma: nothing may touch them until its wait, and a fence must come before it.

A move only renames a register, as compilers do around asm and loops, so the new name is pending.
Sets of registers are integers, like sets of threads.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from nvsync.ptx import model
from nvsync.ptx.flow import Op, Routine, closure, flatten, register_names
from nvsync.simulator.events import Actor, Note
from nvsync.simulator.forking import Forked
from nvsync.simulator.instructions.fragments import shape_of
from nvsync.simulator.operands import Decoder, Execute
from nvsync.simulator.problems import Problem
from nvsync.simulator.state import Cta, Strand

_UNCOMMITTED = -1
_WAIT = "commit it, and use wgmma.wait_group with a count that covers its group, first"


class _PendingProduct(NamedTuple):
    actor: Actor
    shape: list[int]
    sums: int  # under all their names
    left: int
    renamed: int = 0  # the names that its sums have left behind
    age: int = _UNCOMMITTED  # how many groups have been committed since its own


class _InFlight(NamedTuple):
    products: tuple[_PendingProduct, ...] = ()
    is_fenced: bool = False
    # Since the last fence: what has been written and read, and the sums of each shape.
    written: int = 0
    read: int = 0
    chains: tuple[tuple[list[int], int], ...] = ()


class _InFlightByThreads(Forked):
    """The state of each set of threads in one CTA."""

    def __init__(self, cta: Cta) -> None:
        self.parts = {cta.threads: _InFlight()}
        self.last: dict[int, Actor] = {}  # to touch each set of registers


def watched(d: Decoder, run: Execute) -> Execute:
    """Any instruction, so that it is checked if it names a register that a wgmma may hold."""
    if not d.program.traits.uses_warpgroups or d.opcode == "wgmma":
        return run
    numbers = _numbers(d)
    reads, writes = (_set_of(numbers, slots) for slots in (d.op.reads, d.op.writes))
    if not reads | writes:
        return run
    change = _rename if _is_move(d.op) else _touch

    def run_watched(strand: Strand) -> Op | None:
        _update(strand, lambda state, bits: change(strand, bits, state, reads, writes))
        return run(strand)

    return run_watched


def follower(d: Decoder) -> Callable[[Strand], None]:
    """What one of wgmma's own instructions does to the registers."""
    if d.has("mma_async"):
        numbers, slots, shape = _numbers(d), d.op.routine.slots, shape_of(d)
        sums, left = (
            _set_of(numbers, (slots[name] for name in register_names([x])))
            * isinstance(x, model.Vector)
            for x in d.operands[:2]
        )

        def issue(strand: Strand) -> None:
            def change(state: _InFlight, bits: int) -> _InFlight:
                actor = strand.actor(strand.lanes.only(bits))
                return _issue(strand, state, _PendingProduct(actor, shape, sums, left))

            _update(strand, change)

        return issue
    allowed = d.immediate(d.operands[0]) if d.has("wait_group") else 0

    def fence(state: _InFlight, _: int) -> _InFlight:
        return _InFlight(state.products, is_fenced=True)

    def commit(state: _InFlight, _: int) -> _InFlight:
        return state._replace(products=tuple(x._replace(age=x.age + 1) for x in state.products))

    def wait(state: _InFlight, _: int) -> _InFlight:
        return state._replace(products=tuple(x for x in state.products if x.age < allowed))

    change = fence if d.has("fence") else commit if d.has("commit_group") else wait
    return lambda strand: _update(strand, change)


def _update(strand: Strand, change: Callable[[_InFlight, int], _InFlight]) -> None:
    by_threads, bits = strand.cta.part(_InFlightByThreads), strand.lanes.bits
    parts = by_threads.parts
    if bits in parts:
        parts[bits] = change(parts[bits], bits)
        return
    changed = [
        (own & bits, change(state, own & bits)) for own, state in parts.items() if own & bits
    ]
    by_threads.parts = parts = {own & ~bits: state for own, state in parts.items() if own & ~bits}
    for own, state in changed:
        alike = [other for other, theirs in parts.items() if other & bits and theirs == state]
        for other in alike:
            del parts[other]
        parts[own + sum(alike)] = state


def _touch(strand: Strand, bits: int, state: _InFlight, reads: int, writes: int) -> _InFlight:
    products, is_fenced, written, read, chains = state
    for product in products:
        if touched := (reads | writes & ~product.renamed) & (product.sums | product.left):
            _report(strand, bits, product, touched, "read" if touched & reads else "written")
    if products and writes:
        products = tuple(x._replace(sums=x.sums & ~writes) for x in products)
    strand.cta.part(_InFlightByThreads).last[reads | writes] = strand.actor()
    return _InFlight(products, is_fenced, written | writes, read | reads, chains)


def _rename(strand: Strand, bits: int, state: _InFlight, source: int, target: int) -> _InFlight:
    products, is_fenced, written, read, chains = state
    is_pending = any(source & product.sums for product in products)
    kept = []
    for product in products:
        actor, shape, sums, left, renamed, age = product
        if touched := target & (left | (0 if is_pending else sums & ~renamed)):
            _report(strand, bits, product, touched, "written")
        if source & sums:
            sums, renamed = sums | target, (renamed | source) & ~target
        else:
            sums &= ~target
        kept.append(_PendingProduct(actor, shape, sums, left, renamed, age))
    written = written | target if source & written else written & ~target
    if source & written:
        strand.cta.part(_InFlightByThreads).last[target] = strand.actor()
    return _InFlight(tuple(kept), is_fenced, written, read & ~target, chains)


def _issue(strand: Strand, state: _InFlight, new: _PendingProduct) -> _InFlight:
    bits, kept = new.actor.lanes.bits, []
    for old in state.products:
        unchained = new.left | (0 if old.shape == new.shape else new.sums)
        if touched := old.sums & unchained | old.left & new.sums:
            _report(strand, bits, old, touched, "used by another product")
        if old.sums & ~new.sums or old.left & ~new.left:
            kept.append(old._replace(sums=old.sums & ~new.sums, left=old.left & ~new.left))
    unfenced = (state.written | state.read) & (new.sums | new.left)
    for shape, sums in state.chains:
        unfenced |= sums & (new.left | (0 if shape == new.shape else new.sums))
    if unfenced or not state.is_fenced:
        _warn_of_fence(strand, bits, unfenced if state.is_fenced else 0)
    chains = state.chains + ((new.shape, new.sums),) * ((new.shape, new.sums) not in state.chains)
    return state._replace(products=(*kept, new), chains=chains)


def _report(strand: Strand, bits: int, product: _PendingProduct, touched: int, how: str) -> None:
    what = "an accumulator" if touched & product.sums else "a fragment of A"
    state = "is not committed" if product.age == _UNCOMMITTED else "may still run"
    cta, message = strand.cta, f"{what} is {how} while its wgmma {state}"
    parties = [strand.party("touching it", bits), cta.party(product.actor, "multiplying", bits)]
    cta.world.emit(Note(Problem("pending-register", message, _WAIT, parties)))


def _warn_of_fence(strand: Strand, bits: int, registers: int) -> None:
    cta, message = strand.cta, "no wgmma.fence comes before the warpgroup's first product"
    if registers:
        message = "no wgmma.fence lies between a product and the last use of its registers"
    users = [
        actor
        for held, actor in strand.cta.part(_InFlightByThreads).last.items()
        if held & registers
    ][-1:]
    parties = [strand.party("multiplying", bits), *(cta.party(x, "using one") for x in users)]
    cure = "put wgmma.fence before it, after the last write or read of its accumulator and A"
    cta.world.emit(Note(Problem("missing-wgmma-fence", message, cure, parties)))


def _numbers(d: Decoder) -> dict[int, int]:
    """One for each slot that a product holds or that moves connect with one, in all functions."""
    routine = d.op.routine
    if __name__ not in routine.facts:
        first = sum(len(each.facts.get(__name__, ())) for each in d.program.routines)
        routine.facts[__name__] = {slot: at for at, slot in enumerate(_held(routine), first)}
    found: dict[int, int] = routine.facts[__name__]
    return found


def _held(routine: Routine) -> set[int]:
    products = (op.instruction for op in routine.ops if "mma_async" in op.instruction.qualifiers)
    vectors = [x for each in products for x in each.operands[:2] if isinstance(x, model.Vector)]
    joined: dict[int, list[int]] = {}
    for op in filter(_is_move, routine.ops if vectors else ()):
        for slot in (*op.reads, *op.writes):
            joined.setdefault(slot, []).extend((*op.reads, *op.writes))
    slots = (routine.slots[name] for name in register_names(vectors))
    return closure(slots, lambda slot: joined.get(slot, ()))


def _is_move(op: Op) -> bool:
    instruction = op.instruction
    return (
        instruction.opcode == "mov"
        and not instruction.guard
        and all(isinstance(x, model.Register) for x in flatten(instruction.operands[1:]))
    )


def _set_of(numbers: dict[int, int], slots: Iterable[int]) -> int:
    return sum({1 << numbers[slot] for slot in slots if slot in numbers})
