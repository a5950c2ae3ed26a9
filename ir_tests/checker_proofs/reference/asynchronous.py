"""Copies and matrix instructions, each of which runs as an agent of its own."""

from functools import reduce
from operator import and_

from ir_tests.checker_proofs.reference import barriers
from ir_tests.checker_proofs.reference.ordering import GPU, Agent


def _start(step, work, group=None):
    """`work(agent)` runs whenever the scheduler likes."""
    thread = step.thread
    agent = Agent(thread.cta, thread.cluster, thread.knows, thread.line)

    def steps():
        yield from work(agent) or ()

    step.machine.start(agent, steps())
    if group:
        thread.groups[group][-1].append(agent)
    return agent


def _await(agent, operations):
    for operation in operations:
        while not operation.is_done:
            yield [operation]
        agent.knows |= operation.knows


def _groups(step, kind):
    groups = step.thread.groups[kind]
    if step.has("commit_group"):
        groups.append([])
    while step.has("wait_group") and len(groups) - 1 > step[0]:
        yield from _await(step.thread, groups.pop(0))


def copy(step):
    if step.has("commit_group", "wait_group"):
        return _groups(step, "bulk" if step.has("bulk") else "copy")
    if step.has("bulk"):
        return _bulk(step)
    return _arrive_after_copies(step) if step.has("mbarrier") else _small(step)


def _small(step):
    machine, to, source, size = step.machine, step.place(0), step.place(1), step[2]
    given = step[3] if step.operands[3:] else size

    def work(agent):
        if machine.has_exited(agent.cta):
            return  # unlike a bulk copy, it ends with its threads
        data = machine.read(agent, source, given) if given else b""
        machine.write(agent, to, data.ljust(size, b"\0"))

    _start(step, work, "copy")


def _arrive_after_copies(step):
    machine, bar = step.machine, barriers.find(step.machine, step.thread, step.place(0))
    copies = [each for group in step.thread.groups["copy"] for each in group]
    bar.pending += 1

    def work(agent):
        agent.knows = 0  # it tells of the copies, and releases nothing else
        yield from _await(agent, copies)
        bar.update(machine, agent, agent.message(GPU, agent.knows), arrivals=1)

    _start(step, work)


def _bulk(step):
    machine, to, source, size = step.machine, step.place(0), step.place(1), step[2]
    bar = None if step.has("bulk_group") else step.place(3)
    regions = [to[0]]
    if step.has("multicast::cluster"):
        first = step.thread.cluster * machine.cluster_size
        regions = [first + rank for rank in range(16) if step[4] >> rank & 1]
    for region in regions:

        def work(agent, region=region):
            before = agent.knows
            data = machine.read(agent, source, size, is_async_proxy=True)
            machine.write(agent, (region, to[1]), data, is_async_proxy=True)
            if bar:
                # The bytes are announced where they land, so a wait of any scope sees them.
                messages = {(region, agent.cluster, GPU): agent.knows ^ before}
                target = barriers.find(machine, agent, (region, bar[1]))
                target.update(machine, agent, messages, bytes=-size)

        _start(step, work, None if bar else "bulk")


def wgmma(step):
    """A multiplication is one operation of its warpgroup. Only B's first 16 bytes count as read."""
    if not step.has("mma_async"):
        return _groups(step, "wgmma")
    machine, thread = step.machine, step.thread
    place, first = (thread.cta, (step[2] & 0x3FFF) << 4), thread.tid // 128 * 128

    def issue(threads):
        def work(agent):
            agent.knows = known_to_all
            machine.read(agent, place, 16, is_async_proxy=True)

        known_to_all = reduce(and_, (each.knows for each in threads))
        operation = _start(step, work)
        for each in threads:
            each.groups["wgmma"][-1].append(operation)

    warpgroup = machine.threads[thread.cta][first : first + 128]
    return machine.meet(thread, ("wgmma", thread.cta, first), warpgroup, issue)
