"""Which threads run each node, and in which turn of each loop.

This is the half of `Values` that follows control flow. Both work on demand, so what steers no
branch and no address is never parsed.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

from nvsync.ir import Type, Value
from nvsync.ir.types import I1
from nvsync.placement import arithmetic
from nvsync.placement.algebra import Algebra, conjuncts
from nvsync.placement.inlining import FlowLoop, FlowNode, KernelGraph
from nvsync.placement.memories import ANYWHERE, FOREIGN
from nvsync.placement.recurrences import LoopSolver, Recurrence, Turns
from nvsync.placement.terms import (
    BY_THREAD,
    FIRST_FREE_BIT,
    LARGEST,
    UNIFORM,
    Term,
    Unknown,
)

_MOST_NESTED_TRIALS = 4
_LONGEST_PIECE = 16
_DEEPEST = 80  # demands, through trials inside trials. What lies further down may be anything.
_Found = TypeVar("_Found")


class Merge(NamedTuple):
    """A phi, or a stack slot where ways meet."""

    key: Hashable
    node: FlowNode
    kind: Type
    incoming: Callable[[FlowNode], Term]  # by predecessor


class _TrialTurn:
    """A loop's body is read once with a stand-in for each phi, to learn how the phis advance."""

    def __init__(self, loop: FlowLoop, turn: Term) -> None:
        self.loop, self.turn = loop, turn
        self.stand_ins: list[tuple[Term, Merge]] = []


class _TooDeep(Exception):
    """Its arguments are a demand to meet first."""


class _Postponed(Exception):
    """A loop around a trial must be solved first."""

    def __init__(self, trial: _TrialTurn, solve_first: Callable[[], object]) -> None:
        self.trial, self.solve_first = trial, solve_first


class Conditions:
    def __init__(self, graph: KernelGraph, algebra: Algebra) -> None:
        self.graph, self.algebra = graph, algebra
        self.undefined = algebra.unknown(Unknown("undef", 0, 1, UNIFORM))
        self._known: dict[Hashable, Any] = {}
        self._journal: list[tuple[Hashable, FlowNode]] = []  # what was found during the trials
        self._trials: dict[FlowLoop, _TrialTurn] = {}
        self._loops: dict[Term, FlowLoop] = {}  # by turn
        self._depth = self._floor = 0  # of demands: now, and where the innermost trial began

    def at(self, node: FlowNode, value: Value) -> Term:
        raise NotImplementedError

    def remember(self, key: Hashable, node: FlowNode, found: _Found) -> _Found:
        self._known[key] = found
        if self._trials:
            self._journal.append((key, node))
        return found

    def demand(self, key: Hashable, node: FlowNode, kind: Type, find: Callable[[], Term]) -> Term:
        """Finds and remembers a term. A long chain is worked off in pieces, from its far end."""
        if self._depth > _DEEPEST:
            return self.unknown(key, node, kind, BY_THREAD, memories=[ANYWHERE])
        if self._depth > self._floor + _LONGEST_PIECE:
            raise _TooDeep(key, node, find)
        self._depth += 1
        try:
            if self._depth > self._floor + 1:
                return self.remember(key, node, find())
            pending = [(key, node, find)]
            while pending:
                key, node, find = pending[-1]
                try:
                    found: Term = self._known.get(key) or self.remember(key, node, find())
                    pending.pop()
                except _TooDeep as deeper:
                    pending.append(deeper.args)
            return found
        finally:
            self._depth -= 1

    def unknown(
        self,
        tag: Hashable,
        node: FlowNode,
        kind: Type,
        spread: int,
        args: Sequence[Term] = (),
        memories: Sequence[object] = (),
    ) -> Term:
        """A value that may be another each time that the node runs."""
        if node in self.graph.tangled:
            spread = BY_THREAD
        pointed = frozenset(memories or [FOREIGN] * (kind.kind == "ptr"))
        data = Unknown(tag, *arithmetic.bounds(kind), spread, pointed)
        return self.algebra.unknown(data, [*self.turns_around(node.loop), *args])

    def turns_around(self, loop: FlowLoop | None) -> list[Term]:
        found = []
        while loop:
            trial = self._trials.get(loop)
            found.append(trial.turn if trial else self.turns(loop).turn)
            loop = loop.parent
        return found

    def seen_from(self, term: Term, loop: FlowLoop | None) -> Term:
        """Outside a loop, a value is what it was in the last turn."""
        while term.symbols >= FIRST_FREE_BIT:
            for symbol in self.algebra.symbols_in(term):
                left = self._loops.get(symbol)
                if left and not (loop and loop.header in left.blocks):
                    term = self.algebra.replace(term, symbol, self.turns(left).last)
                    break
            else:
                break
        return term

    def guard(self, node: FlowNode) -> Term:
        """What holds for each thread that runs the node. Its spread is that of the node."""
        key = ("guard", node.leader)
        if key not in self._known:
            parts = [self._within_turn(node)]
            if loop := node.loop:
                parts += [self.turns(loop).alive, self._entered(loop.header)]
                parts += [self.guard(loop.parent.header)] if loop.parent else []
            self._known[key] = self.algebra.connect("all", parts)
        found: Term = self._known[key]
        return found

    def _within_turn(self, node: FlowNode) -> Term:
        node = node.leader
        return self._entered(node) if node.rank and not node.is_header else self.algebra.one

    def _entered(self, node: FlowNode) -> Term:
        """Within a turn of the loop around it; for a header, of the loop around its own."""

        def find() -> Term:
            if node in self.graph.tangled:
                return self.unknown(key, node, I1, BY_THREAD)
            dominator = self.graph.dominator(node)
            if node.is_header and self.graph.always_reaches(dominator, node):
                return self._within_turn(dominator)
            loop = node.loop.parent if node.loop and node.is_header else node.loop
            common, cases = self._cases(node.entries, node, loop)
            return self.algebra.connect("all", (*common, self.algebra.connect("any", cases)))

        key = ("entered", node)
        return self._known.get(key) or self.demand(key, node, I1, find)

    def _cases(
        self, sources: Sequence[FlowNode], target: FlowNode, loop: FlowLoop | None
    ) -> tuple[set[Term], list[Term]]:
        """What holds on all the edges, and what else holds on each."""
        if len(sources) == 1:
            return {self._edge(sources[0], target, loop)}, [self.algebra.one]
        edges = [set(conjuncts(self._edge(source, target, loop))) for source in sources]
        common = set.intersection(*edges)
        return common, [self.algebra.connect("all", edge - common) for edge in edges]

    def _edge(self, source: FlowNode, target: FlowNode, loop: FlowLoop | None) -> Term:
        parts = [self._within_turn(source), self.branch(source, target)]
        for left in source.loops():
            if left is loop:
                break
            parts.append(self._entered(left.header))
        return self.seen_from(self.algebra.connect("all", parts), loop)

    def branch(self, source: FlowNode, target: FlowNode) -> Term:
        """When a thread that runs `source` goes on to `target`."""
        algebra, jump = self.algebra, source.ending
        if len(source.successors) == 1:
            return algebra.one
        if jump.opcode not in ("br", "switch"):
            return self.unknown((source, target), source, I1, BY_THREAD)
        tested = self.at(source, jump.operands[0])
        if jump.opcode == "br":
            is_zero = algebra.is_zero(tested)
            return algebra.negate(is_zero) if jump.labels[0] is target.block else is_zero
        is_default = jump.labels[0] is target.block
        cases = (
            algebra.is_zero(algebra.subtract(tested, self.at(source, case)))
            for case, label in zip(jump.operands[1:], jump.labels[1:], strict=True)
            if (label is target.block) != is_default
        )
        matches = algebra.connect("any", cases)
        return algebra.negate(matches) if is_default else matches

    def merged(self, merge: Merge) -> Term:
        loop = merge.node.loop
        if merge.node in self.graph.tangled or (merge.node.is_header and self._is_too_far_in(loop)):
            return self.unknown(merge.key, merge.node, merge.kind, BY_THREAD, memories=[ANYWHERE])
        if not (loop and merge.node.is_header):
            return self.gated(merge, merge.node.entries, loop)
        if trial := self._trials.get(loop):
            stand_in = self.algebra.symbol("stand-in", *arithmetic.bounds(merge.kind))
            trial.stand_ins.append((stand_in, merge))
            return self.remember(merge.key, merge.node, stand_in)
        if inner := next((t for t in self._trials.values() if t.loop.header in loop.blocks), None):
            raise _Postponed(inner, lambda: self.merged(merge))
        turn = self.turns(loop).turn
        if merge.key not in self._known:
            solver, merges, _ = self._try(loop, turn, lambda: self.merged(merge))
            self._keep(solver.solve(), merges)
        found: Term = self._known[merge.key]
        return found

    def _is_too_far_in(self, loop: FlowLoop | None) -> bool:
        """Each trial around a loop doubles the work, if the loop changes what that trial asks."""
        around = (each for each in self._trials if loop and loop.header in each.blocks)
        return loop not in self._trials and sum(1 for _ in around) >= _MOST_NESTED_TRIALS

    def gated(self, merge: Merge, sources: Sequence[FlowNode], loop: FlowLoop | None) -> Term:
        """The incoming value of whichever edge was taken."""
        values = {source: self.seen_from(merge.incoming(source), loop) for source in sources}
        sources = [source for source in sources if values[source] is not self.undefined]
        if len({values[source] for source in sources}) < 2:
            return values[sources[0]] if sources else self.undefined
        cases = self._cases(sources, merge.node, loop)[1]
        # The longest condition is the one that need not be spelt.
        *others, (last, _) = sorted(zip(sources, cases, strict=True), key=lambda c: c[1].depth)
        result = values[last]
        for source, case in others:
            result = arithmetic.select(self.algebra, merge.kind, case, values[source], result)
        return result

    def turns(self, loop: FlowLoop) -> Turns:
        key, algebra = ("turns", loop), self.algebra
        if key not in self._known:

            def goes_on() -> Term:
                common, cases = self._cases(loop.latches, loop.header, loop)
                return algebra.connect("all", (*common, algebra.connect("any", cases)))

            entered = self._entered(loop.header)
            unbounded = algebra.symbol("turn", 0, LARGEST)
            solver, merges, condition = self._try(loop, unbounded, goes_on)
            solver.solve(counts=True)
            turns = self.remember(key, loop.header, solver.count(key, condition, entered))
            if turns.turn.symbols:
                self._loops[turns.turn] = loop
            self._keep(solver.solved, merges)
        found: Turns = self._known[key]
        return found

    def _keep(self, solved: dict[Term, Term], merges: dict[Term, Merge]) -> None:
        for stand_in, term in solved.items():
            self.remember(merges[stand_in].key, merges[stand_in].node, term)

    def _try(
        self, loop: FlowLoop, turn: Term, question: Callable[[], Term]
    ) -> tuple[LoopSolver, dict[Term, Merge], Term]:
        around = self.turns_around(loop.parent)
        while True:
            start, trial = len(self._journal), _TrialTurn(loop, turn)
            self._trials[loop] = trial
            floor, self._floor = self._floor, self._depth
            try:
                answer, phis = question(), {}
                for stand_in, merge in trial.stand_ins:  # which grows meanwhile
                    first = self.gated(merge, loop.header.entries, loop.parent)
                    following = self.gated(merge, loop.latches, loop)
                    bits = merge.kind.bits if merge.kind.kind == "int" else 0
                    phis[stand_in] = Recurrence(merge.key, bits, first, following)
                return LoopSolver(self.algebra, phis, turn, around), dict(trial.stand_ins), answer
            except _Postponed as postponed:
                if postponed.trial is not trial:
                    raise
                solve_first = postponed.solve_first
            finally:
                del self._trials[loop]
                self._floor = floor
                self._forget(start, loop)
            solve_first()

    def _forget(self, start: int, loop: FlowLoop) -> None:
        found, self._journal[start:] = self._journal[start:], []
        for key, node in found:
            if node in loop.blocks:
                self._known.pop(key, None)
            elif self._trials:
                self._journal.append((key, node))
