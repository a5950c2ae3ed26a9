"""Runs one thread."""

from functools import lru_cache

import numpy as np

from ir_tests.checker_proofs.reference import asynchronous, barriers
from ir_tests.checker_proofs.reference.machine import SHARED_WINDOW
from ir_tests.checker_proofs.reference.ordering import GPU, merge
from ir_tests.checker_proofs.reference.step import Step, flatten
from nvsync.simulator.values import value_op


def run_thread(machine, thread):
    code, index, last_turn = machine.kernel.instructions, 0, None
    while True:
        instruction = code[index]
        step, opcode = Step(machine, thread, instruction), instruction.opcode
        index, thread.line = index + 1, instruction.line
        if instruction.guard and not step.value(instruction.guard):
            continue
        machine.executed.add(instruction.line)
        if opcode == "ret":
            return
        if opcode == "bra":
            if instruction.operands[0].index < index:
                turn, watched, thread.watched = (
                    (index, *thread.registers.values()),
                    thread.watched,
                    {},
                )
                is_idle = all(machine.versions[key] == seen for key, seen in watched.items())
                yield list(watched) if turn == last_turn and is_idle else None
                last_turn = turn
            index = instruction.operands[0].index
        elif opcode in _SYNCHRONIZING:
            yield None
            yield from _SYNCHRONIZING[opcode](step) or ()
        elif opcode in _PLAIN:
            _PLAIN[opcode](step)
        else:
            results = list(flatten(instruction.operands[:1]))
            sources = tuple(map(step.value, flatten(instruction.operands[1:])))
            values = _compute(instruction.mnemonic, sources, len(results))
            for result, value in zip(results, values, strict=True):
                step.set(result, value)


@lru_cache(maxsize=1 << 17)
def _compute(mnemonic, sources, results):
    op = value_op(mnemonic, len(sources), results)
    assert op, f"the reference does not know {mnemonic}"
    lanes = (np.array([source], np.uint64) for source in sources)
    inputs = (
        each.astype(f"u{dtype.itemsize}").view(dtype)
        for each, dtype in zip(lanes, op.inputs, strict=True)
    )
    outputs = op.compute(*inputs)
    return [
        int((each.view(f"u{each.itemsize}") if each.dtype.kind == "f" else each)[0])
        for each in (outputs if results > 1 else [outputs])
    ]


def _move(step):
    results, sources = list(flatten(step.operands[:1])), list(flatten(step.operands[1:]))
    width = 1 if step.has("pred") else int(step.words[-1][1:])
    value = sum(step.value(part) << i * width // len(sources) for i, part in enumerate(sources))
    for i, result in enumerate(results):
        step.set(result, value >> i * width // len(results))


def _convert_address(step):
    shift = 0 if step.has("global") else -SHARED_WINDOW if step.has("to") else SHARED_WINDOW
    step.set(step.operands[0], step[1] + shift)


def _strength(step):
    return step.scope(None) if step.has("relaxed", "acquire", "release") else None


def _load(step):
    machine, thread, results = step.machine, step.thread, list(flatten(step.operands[:1]))
    if step.has("param"):
        step.set(results[0], machine.parameters[step.operands[1].base.name])
        return
    place, scope = step.place(1), _strength(step)
    assert step.words[-1].endswith("32")
    step.watch(place)
    if scope is not None:
        thread.receive(machine.messages.get(place, {}), scope, acquires=step.has("acquire"))
    data = machine.read(thread, place, 4 * len(results), scope)
    for result, word in zip(results, np.frombuffer(data, np.uint32), strict=True):
        step.set(result, word)


def _store(step):
    machine, thread, place, scope = step.machine, step.thread, step.place(0), _strength(step)
    assert step.words[-1].endswith("32")
    words = [step.value(source) & 0xFFFFFFFF for source in flatten(step.operands[1:])]
    machine.write(thread, place, np.array(words, np.uint32).tobytes(), scope)
    sent = {} if scope is None else thread.send(scope, releases=step.has("release"))
    machine.messages[place] = sent


def _atomic(step, address):
    machine, thread, place, scope = step.machine, step.thread, step.place(address), step.scope(GPU)
    messages = machine.messages.setdefault(place, {})
    if address:  # a reduction reads nothing that a fence could acquire
        thread.receive(messages, scope, acquires=step.has("acquire", "acq_rel"))
    old = int.from_bytes(machine.read(thread, place, 4, scope), "little")
    if not step.has("cas") or old == step[2]:
        assert step.has("add", "cas", "exch")
        new = (step[-1] + old * step.has("add")) & 0xFFFFFFFF
        machine.write(thread, place, new.to_bytes(4, "little"), scope)
        merge(messages, thread.send(scope, releases=step.has("release", "acq_rel")))
    step.watch(place)
    if address:
        step.set(step.operands[0], old)


def _fence(step):
    thread, history, scope = step.thread, step.machine.history, step.scope(None)
    if step.has("proxy"):
        named = [space for space in history.writes_to if space in "".join(step.words)]
        for space in named or history.writes_to:
            thread.knows |= (thread.knows & history.writes_to[space]) << 1
    elif step.has("mbarrier_init"):
        merge(thread.fenced, thread.message(scope, thread.knows & history.inits))
    else:  # one that is restricted to shared memory counts in full
        if not step.has("release"):
            thread.receive(dict(thread.observed), scope, acquires=True)
        if not step.has("acquire"):
            merge(thread.fenced, thread.message(scope, thread.knows))


def _with_lanes(step, mask, then):
    thread, mask = step.thread, mask & 0xFFFFFFFF
    members = [lane for lane in step.machine.lanes(thread) if mask >> lane.tid % 32 & 1]
    return step.machine.meet(thread, (thread.warp, step.words, mask), members, then)


def _exchange(step):
    """The first source operand of every lane in the mask."""
    name = step.operands[1].name
    return _with_lanes(step, step[-1], lambda lanes: {t.tid % 32: t.registers[name] for t in lanes})


def _shuffle(step):
    values, lane = (yield from _exchange(step)), step.thread.tid % 32
    segment = step[3] >> 8 & 31
    bound = lane & segment | step[3] & 31 & ~segment
    assert step.has("up", "bfly")
    source = lane - step[2] if step.has("up") else lane ^ step[2]
    is_inside = source >= bound if step.has("up") else source <= bound
    outcome = values[source if is_inside else lane], is_inside
    for result, value in zip(flatten(step.operands[:1]), outcome, strict=False):
        step.set(result, value)


def _reduce(step):
    assert step.has("add")
    step.set(step.operands[0], sum((yield from _exchange(step)).values()))


def _barrier(step, aligned):
    if step.has("warp"):
        return _with_lanes(step, step[0], barriers.join)
    return barriers.cluster(step) if step.has("cluster") else barriers.named(step, aligned=aligned)


def _load_matrices(step):
    assert step.has("x4")
    step.machine.read(step.thread, step.place(1), 16)


_PLAIN = {
    "mov": _move,
    "cvta": _convert_address,
    "mapa": lambda step: step.set(step.operands[0], step.mapped(step[1], step[2])),
    "ld": _load,
    "st": _store,
    "ldmatrix": _load_matrices,
    "mma": lambda step: None,
    "nanosleep": lambda step: None,
    "fence": _fence,
    "membar": _fence,
}
_SYNCHRONIZING = {
    "atom": lambda step: _atomic(step, 1),
    "red": lambda step: _atomic(step, 0),
    "shfl": _shuffle,
    "redux": _reduce,
    "bar": lambda step: _barrier(step, aligned=True),
    "barrier": lambda step: _barrier(step, step.has("aligned")),
    "mbarrier": barriers.mbarrier,
    "cp": asynchronous.copy,
    "wgmma": asynchronous.wgmma,
}
