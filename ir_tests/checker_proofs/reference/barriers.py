"""Named barriers, the cluster barrier and mbarriers."""

from dataclasses import dataclass, field
from functools import reduce
from operator import or_

from ir_tests.checker_proofs.reference.ordering import CLUSTER, CTA, GPU, HarmError, merge


@dataclass(eq=False)
class Phase:
    members: list  # the threads whose warps could take part
    count: int | None  # None stands for all that are alive
    warps: set = field(default_factory=set)
    messages: dict = field(default_factory=dict)
    has_ended: bool = False


def _settle(machine, key, phase):
    if phase.has_ended:
        return
    if phase.count is None:
        phase.has_ended = all(t.is_done or t.warp in phase.warps for t in phase.members)
    else:
        phase.has_ended = 32 * len(phase.warps) == phase.count
    if phase.has_ended:
        del machine.barriers[key]
        machine.wake(phase)


def _arrive_as_warp(step, key, members, count, *, releases, aligned):
    machine, thread = step.machine, step.thread

    def arrive(lanes):
        phase = machine.barriers.setdefault(key, Phase(members, count))
        if aligned and len({lane.line for lane in lanes}) > 1:
            raise step.misuse("is reached by a split warp")
        if phase.count != count:
            raise step.misuse("disagrees on the barrier's count")
        if thread.warp in phase.warps:
            raise step.misuse("arrives twice in one phase")
        phase.warps.add(thread.warp)
        for lane in lanes:
            merge(phase.messages, lane.send(CLUSTER, releases=releases))
        _settle(machine, key, phase)
        return phase

    return machine.meet(thread, (key, thread.warp), machine.lanes(thread), arrive)


def _await(step, key, phase):
    while not phase.has_ended:
        yield [phase, "a warp exits"]
        _settle(step.machine, key, phase)
    step.thread.receive(phase.messages, CLUSTER, acquires=True)


def named(step, *, aligned):
    key, count = (step.thread.cta, "barrier", step[0]), step[1] if step.operands[1:] else None
    members = step.machine.threads[step.thread.cta]
    phase = yield from _arrive_as_warp(step, key, members, count, releases=True, aligned=aligned)
    if step.has("sync"):
        yield from _await(step, key, phase)


def cluster(step):
    machine, thread, key = step.machine, step.thread, ("cluster", step.thread.cluster)
    phase, thread.cluster_phase = thread.cluster_phase, None
    if step.has("arrive") == (phase is not None):
        raise step.misuse("does not alternate between arrive and wait")
    if step.has("wait"):
        yield from _await(step, key, phase)
        return
    members = [t for cta in machine.threads for t in cta if t.cluster == thread.cluster]
    thread.cluster_phase = yield from _arrive_as_warp(
        step, key, members, None, releases=not step.has("relaxed"), aligned=step.has("aligned")
    )


def join(lanes):
    knows = reduce(or_, (lane.knows for lane in lanes))
    for lane in lanes:
        lane.knows = knows


@dataclass(eq=False)
class Mbarrier:
    expected: int
    pending: int
    bytes: int = 0
    phase: int = 0
    messages: dict = field(default_factory=dict)
    completed: dict = field(default_factory=dict)  # the messages of the phases that have ended

    def update(self, machine, agent, messages, *, arrivals=0, bytes=0):
        merge(self.messages, messages)
        self.bytes += bytes
        self.pending -= arrivals
        if self.pending < 0:
            raise HarmError("misuse", f"line {agent.line} makes one arrival too many")
        if self.pending == self.bytes == 0:
            self.pending, self.completed = self.expected, dict(self.messages)
            self.phase += 1
            machine.wake(self)


def find(machine, agent, place):
    """Each use counts as a read of what `mbarrier.init` wrote."""
    machine.read(agent, place, 8, GPU)
    if place not in machine.mbarriers:
        raise HarmError("misuse", f"line {agent.line} uses an mbarrier before its init")
    return machine.mbarriers[place]


def mbarrier(step):
    machine, thread, operands = step.machine, step.thread, step.operands
    scope, is_relaxed = step.scope(CTA), step.has("relaxed")
    if step.has("init"):
        machine.history.inits |= machine.write(thread, step.place(0), bytes(8))
        machine.mbarriers[step.place(0)] = Mbarrier(step[1], step[1])
    elif step.has("try_wait"):
        bar = find(machine, thread, step.place(1))
        step.watch(bar)
        passes = step[2] % 2 != bar.phase % 2 if step.has("parity") else step[2] < bar.phase
        if passes:
            thread.receive(bar.completed, scope, acquires=not is_relaxed)
        step.set(operands[0], passes)
    elif step.has("arrive"):
        bar, amount = find(machine, thread, step.place(1)), step[2] if operands[2:] else 1
        step.set(operands[0], bar.phase)
        change = {"arrivals": 1, "bytes": amount} if step.has("expect_tx") else {"arrivals": amount}
        bar.update(machine, thread, thread.send(scope, releases=not is_relaxed), **change)
    else:
        assert step.words[0] == "expect_tx"
        find(machine, thread, step.place(0)).update(machine, thread, {}, bytes=step[1])
