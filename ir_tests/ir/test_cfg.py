"""Dominators and loops of random graphs, against their definitions."""

import random

import pytest

from nvsync.ir.cfg import Cfg, closure


def reached(edges, start, without):
    return closure([start], lambda a: [] if a == without else edges[a]) - {without}


@pytest.mark.parametrize("seed", range(30))
def test_random_graph(seed):
    rng, nodes = random.Random(seed), range(1, 10)
    edges = {a: list({min(a + 1, 10), rng.randint(2, 10)}) for a in nodes} | {10: []}
    cfg = Cfg(1, edges.__getitem__)
    for node in cfg.order:
        above = {a for a in cfg.order if node not in reached(edges, 1, a)}
        assert {a for a in cfg.order if cfg.dominates(a, node)} == above
        below = {a for a in cfg.order if a != node and 10 not in reached(edges, node, a)}
        nearest = [a for a in below if all(10 not in reached(edges, a, b) for b in below)]
        assert [cfg.post_dominator(node)] == (nearest or [None])
    back = {(a, b) for a in cfg.order for b in edges[a] if cfg.dominates(b, a)}
    assert {(latch, loop.header) for loop in cfg.loops for latch in loop.latches} == back
    forward = {a: [b for b in edges[a] if (a, b) not in back] for a in edges}
    assert cfg.is_reducible == all(a not in closure(forward[a], forward.get) for a in cfg.order)
