"""What a function's code shows before it runs: wait loops, CAS loops, and what steers it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import Literal, TypeAlias, TypeVar

from nvsync.ptx import model
from nvsync.ptx.flow import (
    LATCH,
    LEAVING,
    Block,
    Op,
    Routine,
    closure,
    needed_before,
    register_names,
    split_operands,
)
from nvsync.ptx.model import Operand

Constants: TypeAlias = frozenset[tuple[int, bytes]]  # of slots
# Gives the results of an instruction whose sources are all constant, as far as they are known.
Evaluate: TypeAlias = Callable[[Op, dict[int, bytes]], dict[int, bytes]]
Result = TypeVar("Result")

_PURE_NAMES = """abs add addc and bfe bfi bfind bmsk brev clz cnot copysign cos cvt cvta div dp2a
dp4a ex2 fma fns getctarank isspacep lg2 lop3 mad mad24 madc mapa max min mov mul mul24 neg not or
popc prmt rcp rem rsqrt sad selp set setp shf shl shr sin slct sqrt sub subc szext tanh testp xor"""
PURE = frozenset(_PURE_NAMES.split())
TIMERS = {
    "%clock": 0, "%clock64": 0, "%clock_hi": 32,
    "%globaltimer": 0, "%globaltimer_lo": 0, "%globaltimer_hi": 32,
}  # fmt: skip
_IDLE = PURE | {"bra", "nanosleep", LATCH}
_STRONG = frozenset(("relaxed", "acquire", "release", "volatile", "mmio", "cg", "cv"))
_BEFORE_CAS = ("ld", "fence", "membar")
_ZEROS = (model.Integer(0), model.Float(0, 32), model.Float(0, 64))
_KEPT_BY_ZERO = frozenset(("add", "or", "xor"))
_LONGEST_WALK = 2000
_DEEPEST_EXPRESSION = 6


def per_routine(find: Callable[[Routine], Result]) -> Callable[[Routine], Result]:
    @wraps(find)
    def cached(routine: Routine) -> Result:
        if find not in routine.facts:
            routine.facts[find] = find(routine)
        found: Result = routine.facts[find]
        return found

    return cached


def is_test(op: Op) -> bool:
    words = op.instruction.qualifiers
    return op.instruction.opcode == "mbarrier" and words[0] in ("test_wait", "try_wait")


def result_is_used(op: Op) -> bool:
    return not _readers(op.routine).keys().isdisjoint(op.writes)


@per_routine
def steering(routine: Routine) -> set[int]:
    """The slots that can affect more than the values of weak stores: not a count of spins."""
    sinks = [op for op in routine.ops if op.instruction.opcode not in PURE]
    return with_sources(routine, (slot for op in sinks for slot in _less_stored_data(op)))


def steers(op: Op) -> bool:
    return not steering(op.routine).isdisjoint(op.writes)


def decides_a_branch(op: Op) -> bool:
    """Whether its result reaches a guard through registers, as that of a poll does."""
    return not _deciding(op.routine).isdisjoint(op.writes)


def is_poll(op: Op) -> bool:
    return op.in_loop and decides_a_branch(op)


def only_reads(op: Op) -> bool:
    """Whether it is a load, or an atomic that stands for one, such as `atomicAdd(p, 0)`."""
    opcode, words = op.instruction.opcode, op.instruction.qualifiers
    if opcode != "atom":
        return opcode == "ld"
    operands = op.instruction.operands[2:4]
    given = [_expression(op.routine, x) for x in operands]
    if "cas" in words:  # two copies of a register may have been taken at different times
        compared = given if isinstance(given[0], model.Integer) else operands
        return compared[0] == compared[1]
    return given[0] in _ZEROS and not _KEPT_BY_ZERO.isdisjoint(words)


def only_waits(latch: Op) -> bool:
    """Whether a lap of this loop leaves nothing behind that steers the next."""
    routine = latch.routine
    if latch not in routine.facts:
        written = {slot for block in latch.block.loop for op in block.ops for slot in op.writes}
        routine.facts[latch] = written.isdisjoint(routine.live(latch) & steering(routine))
    return bool(routine.facts[latch])


def only_looks(latch: Op) -> bool:
    """Whether a loop that only waits does nothing but load, too."""
    opcodes = (op.instruction.opcode for block in latch.block.loop for op in block.ops)
    return only_waits(latch) and all(opcode in _IDLE or opcode in _BEFORE_CAS for opcode in opcodes)


def can_give_up(poll: Op) -> bool:
    """Whether a count of laps, or a clock, can lead out of a poll's loop other than to a trap."""
    return "goes on" in _timeouts(poll)


def has_watchdog(poll: Op) -> bool:
    """Whether a count of laps, or a clock, ends a poll's loop only in a trap."""
    return _timeouts(poll) == {"traps"}


def is_counted(latch: Op, polls: Iterable[Op]) -> bool:
    """Whether a counter leads out of this loop and on, whatever these polls find."""
    routine, loop = latch.routine, latch.block.loop
    sources = partial(_sources_within, loop)

    def counts(op: Op) -> bool:
        return op.instruction.opcode in ("add", "sub") and op in closure(sources(op), sources)

    ways_on = routine.returning - loop - {latch.block}
    exits = (block.ops[-1] for block in loop if not ways_on.isdisjoint(block.successors))
    conditions, looks = (closure([branch], sources) for branch in exits), set(polls)
    return any(looks.isdisjoint(ops) and any(map(counts, ops)) for ops in conditions)


def _sources_within(loop: set[Block], op: Op) -> Iterable[Op]:
    writers = _writers(op.routine)
    return (w for slot in op.reads for w in writers.get(slot, ()) if w.block in loop)


def _timeouts(poll: Op) -> set[Literal["goes on", "traps"]]:
    """What a thread does after each way out of a poll's loop that laps or a clock decide."""
    routine = poll.routine
    found: set[Literal["goes on", "traps"]] = set()
    latches = [block for block in routine.blocks if poll.block in block.loop]
    if not latches:
        return found
    latch = min(latches, key=lambda block: len(block.loop))

    def sources(op: Op) -> Iterable[Op]:
        return _sources_within(latch.loop, op) if op is not poll else ()

    def is_timer(op: Op) -> bool:
        return _reads_timer(op) or op in closure(sources(op), sources)

    for branch in (block.ops[-1] for block in latch.loop):
        exits = {op.block for op in branch.successors} - latch.loop - {latch}
        opcode = branch.instruction.opcode
        if (exits or opcode in (*LEAVING, "trap")) and any(
            map(is_timer, closure([branch], sources))
        ):
            found.add("goes on" if exits & routine.returning or opcode in LEAVING else "traps")
    return found


def independent_of(load: Op) -> set[Op]:
    """What follows a load and needs its result in no operand, guard or branch before it."""
    reached, dependent = set(), set()
    unvisited = [(load.next, frozenset(load.writes))]
    seen = set(unvisited)
    while unvisited and len(seen) < _LONGEST_WALK:
        op, derived = unvisited.pop()
        reached.add(op)
        if derived.isdisjoint(op.reads):
            derived = derived.difference(() if op.instruction.guard else op.writes)
        else:
            dependent.add(op)
            derived = derived.union(op.writes)
            if op.targets or op.instruction.opcode in LEAVING:
                dependent |= closure(op.successors, lambda each: each.successors)
                continue
        new = {(successor, derived) for successor in op.successors} - seen
        seen |= new
        unvisited += new
    return set() if unvisited else reached - dependent


def is_staged(load: Op) -> bool:
    """Whether a load's result always goes to shared memory, and a barrier comes before any signal.

    A GPU then has the value before another thread can hear of it, though the ISA does not say so.
    """
    facts, key = load.routine.facts, ("staged", load)
    if key not in facts:
        facts[key] = _is_staged(load)
    return bool(facts[key])


def _is_staged(load: Op) -> bool:
    unvisited = [(load.next, frozenset(load.writes))]
    seen = set(unvisited)
    while unvisited and len(seen) < _LONGEST_WALK:
        op, pending = unvisited.pop()
        instruction, words = op.instruction, op.instruction.qualifiers
        is_weak_store = instruction.opcode == "st" and _STRONG.isdisjoint(words)
        if instruction.opcode in ("bar", "barrier") and not (pending or instruction.guard):
            continue
        is_silent = is_weak_store or instruction.opcode in (*_IDLE, "ld")
        if not (is_silent and pending.isdisjoint(op.writes)):
            return False
        if is_weak_store and "shared" in words and not instruction.guard:
            pending = pending.difference(op.reads)
        new = {(successor, pending) for successor in op.successors} - seen
        seen |= new
        unvisited += new
    return not unvisited


def wait_loop(test: Op, evaluate: Evaluate) -> set[Op] | None:
    """The idle instructions of the loop around an mbarrier test, if it does nothing but wait.

    Such a loop ends in one state however often the test fails, so it can block instead. A way out
    that can only trap, as a watchdog's, does not count.
    """
    facts = test.routine.facts
    if test not in facts:
        facts[test] = _wait_loop(evaluate, test)
    found: set[Op] | None = facts[test]
    return found


def time_matters(routine: Routine, evaluate: Evaluate) -> bool:
    """Whether the clocks that a function reads decide more than how a wait loop idles."""
    facts = routine.facts
    if "time" not in facts:
        timed = set(computed_from(routine, filter(_reads_timer, routine.ops)))
        tests = filter(is_test, routine.ops)
        idle = set().union(*(wait_loop(op, evaluate) or () for op in tests))
        facts["time"] = any(
            op.instruction.opcode not in (*PURE, "nanosleep") and op.block in routine.returning
            for op in timed - idle
        )
    return bool(facts["time"])


def computed_from(routine: Routine, origins: Iterable[Op]) -> list[Op]:
    """These instructions, and all that read their results or what arithmetic makes of them."""
    readers, first = _readers(routine), set(origins)

    def users(op: Op) -> Iterable[Op]:
        slots = op.writes if op in first or op.instruction.opcode in PURE else ()
        return (reader for slot in slots for reader in readers.get(slot, ()))

    return sorted(closure(first, users), key=lambda op: op.rank)


def seeded_cas(load: Op) -> Op | None:
    """The CAS that a load's value goes to on every path, and nowhere else on the way."""
    if not _has_cas(load.routine):
        return None
    address, cas = _expression(load.routine, load.instruction.operands[1]), None
    unvisited = [(load.next, frozenset(load.writes))]
    seen = set(unvisited)
    while unvisited:
        op, derived = unvisited.pop()
        instruction, uses = op.instruction, not derived.isdisjoint(op.reads)
        if "cas" in instruction.qualifiers and uses:
            expected = instruction.operands[2]
            is_seeded = (
                isinstance(expected, model.Register) and op.routine.slots[expected.name] in derived
            )
            if not (
                is_seeded
                and op.in_loop
                and not _outlasts_loop(op, derived)
                and _expression(op.routine, instruction.operands[1]) == address
            ):
                return None
            cas = op
            continue
        if instruction.opcode not in _IDLE and (uses or instruction.opcode not in _BEFORE_CAS):
            return None
        derived = (
            derived.union(op.writes)
            if uses
            else derived.difference(() if instruction.guard else op.writes)
        )
        new = {(successor, derived) for successor in op.successors} - seen
        seen |= new
        unvisited += new
        if len(seen) > _LONGEST_WALK:
            return None
    return cas


def _outlasts_loop(inside: Op, slots: Iterable[int]) -> bool:
    """Whether one of the slots keeps its value through a loop, and is read after it."""
    routine = inside.routine
    for latch in (block for block in routine.blocks if inside.block in block.loop):
        kept = set(slots) - {x for block in latch.loop for op in block.ops for x in op.writes}
        exits = {x for block in latch.loop for x in block.successors} - latch.loop - {latch}
        if any(not kept.isdisjoint(routine.live(block.ops[0])) for block in exits):
            return True
    return False


def _wait_loop(evaluate: Evaluate, first: Op) -> set[Op] | None:
    routine = first.routine
    tests, idle = [first], _failures(evaluate, first)
    if idle is None:
        return None
    tests += (op for op in idle if is_test(op) and op is not first)
    tries_again = any(op.instruction.opcode == LATCH for op in idle) or len(tests) > 1
    if not tries_again or len({_awaited(test) for test in tests}) > 1:
        return None
    paths = [_success(evaluate, test) for test in tests]
    shared = set(paths[0]).intersection(*paths)
    if any(path[-1] is not paths[0][-1] for path in paths):
        return None
    changed = {slot for op in idle if not is_test(op) for slot in op.writes}
    for test, (*path, end) in zip(tests, paths, strict=True):
        needed = set(routine.live(end))
        if any(op not in shared and not needed.isdisjoint(op.writes) for op in path):
            return None
        if not changed.isdisjoint(needed_before([test, *path], needed) - set(test.reads)):
            return None
    return idle


def _failures(evaluate: Evaluate, first: Op) -> set[Op] | None:
    """All that can run while tests fail, or None if some of it does more than idle."""
    known = {first: Constants()}
    unvisited = [first]
    while unvisited:
        op = unvisited.pop()
        if is_test(op):
            successors, after = [op.next], _outcome(op, known[op], False)
        elif op.instruction.opcode in _IDLE and len(known) < _LONGEST_WALK:
            successors, after = _step(evaluate, op, known[op])
        else:
            return None
        for successor in successors:
            agreed = known.get(successor, after) & after
            if successor.block in op.routine.returning and known.get(successor) != agreed:
                known[successor] = agreed
                unvisited.append(successor)
    return set(known)


def _success(evaluate: Evaluate, test: Op) -> list[Op]:
    """The path that is sure once a test passes, up to the first instruction that does anything."""
    path, known = [test.next], _outcome(test, Constants(), True)
    while path[-1].instruction.opcode in _IDLE and len(path) < _LONGEST_WALK:
        successors, known = _step(evaluate, path[-1], known)
        if len(successors) > 1:
            break
        path += successors
    return path


def _outcome(test: Op, known: Constants, passed: bool) -> Constants:
    others = (item for item in known if item[0] not in test.writes)
    return frozenset((*others, *((slot, bytes([passed])) for slot in test.writes[:1])))


def _step(evaluate: Evaluate, op: Op, known: Constants) -> tuple[list[Op], Constants]:
    """Where an idle instruction can lead, and the constants after it."""
    values, guard = dict(known), op.instruction.guard
    if op.targets and guard and op.reads[0] in values:
        taken = any(values[op.reads[0]]) != guard.negated
        return [op.targets[0] if taken else op.next], known
    plain = (model.Register, model.Integer, model.Float)
    is_constant = not guard and all(slot in values for slot in op.reads)
    is_constant &= all(isinstance(x, plain) for x in split_operands(op.instruction)[1])
    after = {slot: value for slot, value in values.items() if slot not in op.writes}
    if is_constant and op.writes:
        after |= evaluate(op, values)
    return list(op.successors), frozenset(after.items())


def _awaited(test: Op) -> object:
    operands = [_expression(test.routine, x) for x in test.instruction.operands[1:3]]
    return *operands, *(word in test.instruction.qualifiers for word in ("relaxed", "cluster"))


def _expression(routine: Routine, operand: Operand | None, depth: int = 0) -> object:
    """Equal for operands that are computed in the same way."""
    if isinstance(operand, model.Address):
        return _expression(routine, operand.base), operand.offset
    if not isinstance(operand, model.Register) or depth == _DEEPEST_EXPRESSION:
        return operand
    writers = _writers(routine).get(routine.slots[operand.name], [])
    if len(writers) != 1 or len(writers[0].writes) != 1 or _reads_timer(writers[0]):
        return operand
    instruction = writers[0].instruction
    if instruction.opcode not in PURE or instruction.guard:
        return operand
    sources = [_expression(routine, x, depth + 1) for x in instruction.operands[1:]]
    return sources[0] if instruction.opcode in ("mov", "cvta") else (instruction.mnemonic, *sources)


def _reads_timer(op: Op) -> bool:
    return any(isinstance(x, model.Special) and x.name in TIMERS for x in op.instruction.operands)


def _less_stored_data(op: Op) -> Iterable[int]:
    """The slots that it reads, but for the values of a weak store to global memory."""
    instruction, words = op.instruction, op.instruction.qualifiers
    if instruction.opcode != "st" or "global" not in words or not _STRONG.isdisjoint(words):
        return op.reads
    names = register_names([instruction.operands[0], instruction.guard])
    return [op.routine.slots[name] for name in names]


@per_routine
def _writers(routine: Routine) -> dict[int, list[Op]]:
    writers: dict[int, list[Op]] = {}
    for op in routine.ops:
        for slot in op.writes:
            writers.setdefault(slot, []).append(op)
    return writers


@per_routine
def _deciding(routine: Routine) -> set[int]:
    guards = (op.instruction.guard for op in routine.ops)
    return with_sources(routine, (routine.slots[guard.name] for guard in guards if guard))


def with_sources(routine: Routine, slots: Iterable[int]) -> set[int]:
    """These slots, and all that they are computed from."""
    writers = _writers(routine)
    return closure(slots, lambda slot: (read for op in writers.get(slot, ()) for read in op.reads))


@per_routine
def _readers(routine: Routine) -> dict[int, list[Op]]:
    readers: dict[int, list[Op]] = {}
    for op in routine.ops:
        for slot in op.reads:
            readers.setdefault(slot, []).append(op)
    return readers


@per_routine
def _has_cas(routine: Routine) -> bool:
    return any("cas" in op.instruction.qualifiers for op in routine.ops)
