"""Happens-before, kept as sets: what an agent `knows` is an integer with two bits per access.

The lower bit says that the access came before. The upper says that a proxy fence lies between.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

CTA, CLUSTER, GPU = range(3)


class HarmError(Exception):
    """Its arguments are the kind of harm and a description."""


@dataclass(eq=False)
class Agent:
    """A thread, or an asynchronous operation that one started."""

    cta: int
    cluster: int
    knows: int = 0
    line: int = 0
    is_done: bool = False
    warp: int | None = None
    fenced: dict = field(default_factory=dict)  # messages that a later strong write would send
    observed: dict = field(default_factory=dict)  # messages that a later fence would acquire

    def reach(self, cta, cluster):
        """The narrowest scope that holds this agent and that CTA."""
        return CTA if cta == self.cta else CLUSTER if cluster == self.cluster else GPU

    def message(self, scope, knows):
        return {(self.cta, self.cluster, scope): knows}

    def send(self, scope, *, releases):
        """What a strong write leaves for its readers."""
        messages = self.message(scope, self.knows) if releases else {}
        for (_, _, fenced_at), knows in self.fenced.items():
            merge(messages, self.message(min(scope, fenced_at), knows))
        return messages

    def receive(self, messages, scope, *, acquires):
        reached = {
            key: knows
            for key, knows in messages.items()
            if self.reach(*key[:2]) <= min(scope, key[2])
        }
        merge(self.observed, reached)
        for knows in reached.values() if acquires else ():
            self.knows |= knows


def merge(messages, more):
    for key, knows in more.items():
        messages[key] = messages.get(key, 0) | knows


class Access(NamedTuple):
    bit: int
    agent: Agent
    line: int
    scope: int | None  # None if it is weak
    is_async_proxy: bool
    stored: bytes | None


class History:
    """The accesses to each word that a later one could still race with."""

    def __init__(self):
        self.race = None
        self.writes_to = {"shared": 0, "global": 0}
        self.inits = 0
        self._bits = 0
        self._reads, self._writes = defaultdict(list), defaultdict(list)

    def record(self, agent, place, size, scope=None, *, stored=None, is_async_proxy=False):
        access = Access(self._bits, agent, agent.line, scope, is_async_proxy, stored)
        self._bits += 2
        region, offset = place
        for word in range(offset // 4, (offset + size + 3) // 4):
            reads, writes = self._reads[region, word], self._writes[region, word]
            if stored is None:
                self._unordered(writes, access)
                reads.append(access)
            else:
                reads[:] = self._unordered(reads, access)
                writes[:] = [*self._unordered(writes, access), access]
        agent.knows |= 1 << access.bit
        if stored is not None:
            self.writes_to["global" if region == "global" else "shared"] |= 1 << access.bit
        return 1 << access.bit

    def _unordered(self, earlier, access):
        unordered = []
        for other in earlier:
            needs_fence = access.is_async_proxy and not other.is_async_proxy and bool(other.stored)
            if not access.agent.knows >> other.bit + needs_fence & 1:
                unordered.append(other)
                if not (self.race or _may_overlap(other, access)):
                    self.race = f"lines {other.line} and {access.line}"
        return unordered


def _may_overlap(a, b):
    if a.scope is not None and b.scope is not None:
        return a.agent.reach(b.agent.cta, b.agent.cluster) <= min(a.scope, b.scope)
    same_warp = a.agent.warp is not None and a.agent.warp == b.agent.warp
    return same_warp and (a.line, a.stored) == (b.line, b.stored)
