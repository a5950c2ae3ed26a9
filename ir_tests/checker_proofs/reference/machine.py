"""Memory, threads and a random scheduler.

An agent is a generator. It yields the things that it waits for, or None where others may run.
"""

import heapq
import itertools
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from ir_tests.checker_proofs.reference.ordering import Agent, HarmError, History

GLOBAL_BASE, SHARED_WINDOW, RANK_STRIDE = 1 << 40, 1 << 32, 1 << 24
MAX_TURNS = 2_000_000


@dataclass(eq=False)
class Thread(Agent):
    tid: int = 0
    registers: dict = field(default_factory=dict)
    watched: dict = field(default_factory=dict)  # what it read in this turn of a loop
    groups: dict = field(default_factory=lambda: defaultdict(lambda: [[]]))  # the last is open
    cluster_phase: object = None


class Machine:
    def __init__(self, program, arguments, grid, block, seed):
        self.kernel, self.grid, self.block = program.kernel, grid, block
        self.cluster_size = (self.kernel.reqnctapercluster or (1,))[0]
        self.history, self.executed = History(), set()
        self.messages, self.barriers, self.mbarriers = {}, {}, {}
        self.versions = Counter()
        self._lay_out(program, arguments)
        self.threads = [
            [
                Thread(cta, cta // self.cluster_size, warp=(cta, tid // 32), tid=tid)
                for tid in range(block)
            ]
            for cta in range(grid)
        ]
        self._random = random.Random(seed)
        # Even seeds favour the same warps throughout; a run has all copies early, or all late.
        self._shuffles, self._copies_first = seed % 2 * 0.05, seed % 4 < 2
        self._priorities = defaultdict(self._random.random)
        self._ready, self._order, self._sleepers = [], itertools.count(), defaultdict(list)
        self._asleep, self._meetings = {}, {}

    def _lay_out(self, program, arguments):
        self.workspace = GLOBAL_BASE
        self.memory = {"global": bytearray(256)}
        self.symbols, self.parameters, end = {}, {}, 0
        for parameter, value in zip(self.kernel.parameters, arguments, strict=True):
            if isinstance(value, np.ndarray):
                self.parameters[parameter.name] = GLOBAL_BASE + len(self.memory["global"])
                self.memory["global"] += value.tobytes() + bytes(-value.nbytes % 256)
            else:
                self.parameters[parameter.name] = value
        for variable in (*self.kernel.variables.values(), *program.module.variables.values()):
            if variable.space == "shared":
                self.symbols[variable.name] = end = end + -end % variable.align
                end += variable.size or program.shared
        self.memory.update({cta: bytearray(b"\xa5" * end) for cta in range(self.grid)})

    def results(self, arguments):
        for start, value in zip(self.parameters.values(), arguments, strict=True):
            if isinstance(value, np.ndarray):
                data = self.memory["global"][start - GLOBAL_BASE :][: value.nbytes]
                value.flat = np.frombuffer(data, value.dtype)
        return arguments

    def place(self, agent, address):
        """The region, which is "global" or a CTA, and the offset."""
        if address >= GLOBAL_BASE:
            return "global", address - GLOBAL_BASE
        rank, offset = divmod(address % SHARED_WINDOW, RANK_STRIDE)
        return agent.cluster * self.cluster_size + rank - 1 if rank else agent.cta, offset

    def has_exited(self, cta):
        return all(thread.is_done for thread in self.threads[cta])

    def check(self, agent, place, size):
        region, offset = place
        if offset + size > len(self.memory[region]):
            raise HarmError("misuse", f"line {agent.line} is out of bounds")
        if region != "global" and self.has_exited(region):
            raise HarmError("misuse", f"line {agent.line} uses a CTA that has exited")

    def read(self, agent, place, size, scope=None, **options):
        self.check(agent, place, size)
        self.history.record(agent, place, size, scope, **options)
        return bytes(self.memory[place[0]][place[1] : place[1] + size])

    def write(self, agent, place, data, scope=None, **options):
        self.check(agent, place, len(data))
        bit = self.history.record(agent, place, len(data), scope, stored=data, **options)
        memory, span = self.memory[place[0]], slice(place[1], place[1] + len(data))
        if memory[span] != data:
            memory[span] = data
            self.wake(place)
        return bit

    def meet(self, thread, key, members, then):
        """Waits for the living `members`. The last calls `then` on all, and all get its result."""
        arrived, result = meeting = self._meetings.setdefault(key, (set(), []))
        arrived.add(thread)
        while self._meetings.get(key) is meeting:
            if all(member in arrived or member.is_done for member in members):
                del self._meetings[key]
                result.append(then([member for member in members if member in arrived]))
                self.wake(key)
            else:
                yield [key, ("exit", thread.warp)]
        return result[0]

    def start(self, agent, steps):
        if agent.warp is None:
            priority = self._priorities["line", agent.line] + self._random.random() / 8
            priority += -2 if self._copies_first else 9
        else:
            priority = 2 * self._priorities[agent.cta] + self._priorities[agent.warp]
            priority += self._priorities[agent] / 8
        heapq.heappush(self._ready, (priority, next(self._order), agent, steps))

    def wake(self, key):
        self.versions[key] += 1
        for agent in self._sleepers.pop(key, ()):
            if agent in self._asleep:
                self.start(agent, self._asleep.pop(agent))

    def run(self, run_thread):
        for thread in itertools.chain(*self.threads):
            self.start(thread, run_thread(self, thread))
        for _ in range(MAX_TURNS):
            if not self._ready:
                break
            *_, agent, steps = heapq.heappop(self._ready)
            self._resume(agent, steps)
        if self._ready or self._asleep:
            lines = sorted({agent.line for agent in self._asleep})
            raise HarmError("deadlock", f"threads wait for ever at lines {lines}")

    def _resume(self, agent, steps):
        for keys in steps:
            if keys is None:
                if self._random.random() < self._shuffles:
                    self._priorities.pop(self._random.choice((agent.cta, agent.warp)), None)
                self.start(agent, steps)
            else:
                self._asleep[agent] = steps
                for key in keys:
                    self._sleepers[key].append(agent)
            return
        agent.is_done = True
        self.wake(agent)
        if agent.warp is not None:
            self.wake(("exit", agent.warp))
            if all(lane.is_done for lane in self.lanes(agent)):
                self.wake("a warp exits")

    def lanes(self, thread):
        first = thread.tid // 32 * 32
        return self.threads[thread.cta][first : first + 32]
