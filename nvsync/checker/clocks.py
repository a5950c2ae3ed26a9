"""Vector clocks, as trees that share all that is equal and never change.

Every event has a stamp from one counter. A clock has a *plane* for each order that it follows. A
plane holds the last stamp known of each thread: those of the holder's own cluster under `NEAR`, and
those of any cluster, by its key, in a trie under `FAR`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from functools import reduce
from itertools import count
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from nvsync.ptx.effects import Scope
from nvsync.simulator.forking import Forked
from nvsync.simulator.lanes import Array

Plane: TypeAlias = Hashable
Held = TypeVar("Held")

EXECUTED = "executed"  # in time, which a relaxed barrier orders too
VISIBLE = "visible"  # the memory model's causality order
# What only a shuffle, or only an arrival of too narrow a scope, has handed over.
SHUFFLED, NARROW = "shuffled", "narrow"
# What a proxy fence has made visible to another proxy.
ASYNC_GLOBAL, MAP_ACQUIRED = "async global", "map acquired"
INITS = ("inits", 0)  # what fence.mbarrier_init has released
TASKS = "tasks"  # not of threads: for each stream, the number of its last task that has ended
NEAR, FAR = "near", "far"

_DIGIT_BITS, _COVERS_KEPT = 4, 6
_FANOUT = 1 << _DIGIT_BITS
_serials = count()


def async_shared(rank: int) -> Plane:
    """A plane that is a pair, like this one, means nothing outside its cluster."""
    return "async shared", rank


def map_released(scope: Scope, rank: int) -> Plane:
    """What a tensor map's release at this scope has made ready for an acquire."""
    if scope > Scope.CLUSTER:
        return "map released"
    return "map released", rank if scope == Scope.CTA else -1


def shared_only(rank: int) -> Plane:
    """What a restricted fence has ordered, which is one CTA's shared memory."""
    return "shared only", rank


class Node:
    """Holds an array of stamps, or a dict of nodes. It remembers some nodes that add nothing."""

    __slots__ = ("content", "covers", "serial")

    def __init__(self, content: Any, earlier: Node | None = None) -> None:
        self.content, self.serial = content, next(_serials)
        self.covers: tuple[int, ...] = (earlier.serial,) if earlier else ()


Clock: TypeAlias = Node
NOTHING = Node({})


def join(first: Node | None, second: Node | None) -> Node:
    if first is None or first is second or first is NOTHING:
        return second or NOTHING
    if second is None or second is NOTHING or second.serial in first.covers:
        return first
    if first.serial in second.covers:
        return second
    own, other = first.content, second.content
    if type(own) is dict:
        both = _merged(own, other)
        kept = second if both == other else first if both == own else Node(both, second)
    else:
        if len(own) != len(other):
            own, other = widened(own, len(other)), widened(other, len(own))
        both = np.maximum(own, other)
        held = both.tobytes()
        is_second = held == other.tobytes()
        kept = second if is_second else first if held == own.tobytes() else Node(both, second)
    kept.covers = ((second if kept is first else first).serial, *kept.covers[:_COVERS_KEPT])
    return kept


def join_all(nodes: Iterable[Node | None]) -> Node:
    distinct = [node for node in dict.fromkeys(nodes) if node and node is not NOTHING]
    if len(distinct) < 3:
        return reduce(join, distinct) if distinct else NOTHING
    contents = [node.content for node in distinct]
    if type(contents[0]) is not dict:
        is_even = len({*map(len, contents)}) == 1
        return Node(reduce(np.maximum, contents)) if is_even else reduce(join, distinct)
    joined, made = {}, dict[tuple[Node | None, ...], Node]()
    for key in {key: None for content in contents for key in content}:
        parts = tuple([content.get(key) for content in contents])
        if parts not in made:  # tries are joined in pairs, which they remember
            made[parts] = reduce(join, parts, NOTHING) if key == FAR else join_all(parts)
        joined[key] = made[parts]
    return Node(joined)


def on(clock: Clock, *planes: Plane) -> Node:
    """All that is known on any of the planes, of which there is at least one."""
    held = clock.content
    known: Node = held.get(planes[0], NOTHING)
    for plane in planes[1:]:
        if plane in held:
            known = join(known, held[plane])
    return known


def of_planes(planes: Iterable[Plane], known: Node) -> Clock:
    return NOTHING if known is NOTHING else Node(dict.fromkeys(planes, known))


def near(known: Node) -> Array | None:
    node = known.content.get(NEAR)
    return None if node is None else node.content


def far(known: Node, key: int) -> Array | None:
    node = _leaf(known.content.get(FAR), key)
    return None if node is None else node.content


def with_near(known: Node, stamps: Array) -> Node:
    """`stamps` must be no earlier than those that it replaces."""
    return Node({**known.content, NEAR: Node(stamps, known.content.get(NEAR))}, known)


def has_ended(clock: Clock, stream: int, number: int) -> bool:
    last = on(clock, TASKS).content.get(stream)
    return last is not None and bool(last.content[0] >= number)


def ending(stream: int, number: int) -> Clock:
    return Node({TASKS: Node({stream: Node(np.array([number]))})})


def exported(clock: Clock, key: int) -> Clock:
    """As other clusters can read it."""

    def moved(known: Node) -> Node:
        own, trie = known.content.get(NEAR), known.content.get(FAR, NOTHING)
        return known if own is None else Node({FAR: _with_leaf(trie, key, own)})

    return _each_plane(clock, moved, moved)


def imported(clock: Clock, key: int) -> Clock:
    def moved(known: Node) -> Node:
        own = _leaf(known.content.get(FAR), key)
        return known if own is None else Node({**known.content, NEAR: own})

    def own_part(known: Node) -> Node:
        own = _leaf(known.content.get(FAR), key)
        return NOTHING if own is None else Node({NEAR: own})

    return _each_plane(clock, moved, own_part)


def widened(stamps: Array, length: int) -> Array:
    """A copy of at least this length."""
    if len(stamps) >= length:
        return stamps.copy()
    return np.concatenate([stamps, np.zeros(length - len(stamps), stamps.dtype)])


def _merged(own: dict[Any, Node], other: dict[Any, Node]) -> dict[Any, Node]:
    both = dict(other)
    last: tuple[Node | None, ...] = (None, None, None)  # planes are often one and the same
    for key, node in own.items():
        theirs = other.get(key)
        if theirs is not node:
            if node is not last[0] or theirs is not last[1]:
                last = node, theirs, join(node, theirs)
            both[key] = last[2] or node
    return both


def _each_plane(
    clock: Clock, change: Callable[[Node], Node], local: Callable[[Node], Node]
) -> Clock:
    done: dict[Node, Node] = {}
    planes = {}
    for plane, known in clock.content.items():
        if type(plane) is tuple:
            planes[plane] = local(known)
        else:
            planes[plane] = done.get(known) or done.setdefault(known, change(known))
    return Node({plane: known for plane, known in planes.items() if known is not NOTHING})


def _leaf(trie: Node | None, key: int) -> Node | None:
    while trie and key >= _FANOUT:
        first = _first_of_branch(key)
        trie, key = trie.content.get(first), key - first
    return trie and trie.content.get(key)


def _with_leaf(trie: Node, key: int, leaf: Node) -> Node:
    first = key if key < _FANOUT else _first_of_branch(key)
    old = trie.content.get(first)
    new = join(old, leaf) if key < _FANOUT else _with_leaf(old or NOTHING, key - first, leaf)
    return trie if new is old else Node({**trie.content, first: new}, trie)


def _first_of_branch(key: int) -> int:
    shift = (key.bit_length() - 1) // _DIGIT_BITS * _DIGIT_BITS
    return key >> shift << shift


class Partition(Forked, Generic[Held]):
    """A value for each of some threads, stored once for all that share it."""

    def __init__(self, *parts: tuple[int, Held]) -> None:
        self.parts = list(parts)

    def of(self, bits: int) -> list[tuple[int, Held]]:
        return [(held & bits, value) for held, value in self.parts if held & bits]

    def drop(self, bits: int) -> None:
        self.parts = [(held & ~bits, value) for held, value in self.parts if held & ~bits]

    def assign(self, parts: list[tuple[int, Held]]) -> None:
        kept = ~sum([bits for bits, _ in parts])
        by_value = {id(value): (held & kept, value) for held, value in self.parts if held & kept}
        for bits, value in parts:
            same = by_value.get(id(value))
            by_value[id(value)] = (bits | same[0] if same else bits), value
        self.parts = [*by_value.values()]

    def update(self, bits: int, change: Callable[[Held], Held]) -> None:
        changed = [
            (held & bits, new)
            for held, value in self.parts
            if held & bits and (new := change(value)) is not value
        ]
        if changed:
            self.assign(changed)
