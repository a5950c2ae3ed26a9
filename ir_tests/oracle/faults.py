"""A program is faulty if some consistent execution has a data race, traps or waits for ever."""

from __future__ import annotations

from dataclasses import dataclass

from ir_tests.oracle.executions import Candidate, Model, Reading, value_of, written_by
from ir_tests.oracle.paths import Event
from ir_tests.oracle.programs import Barrier, Program


@dataclass(frozen=True)
class Fault:
    """`kind` is race, trap or hang. `pair` is the two accesses of a race."""

    kind: str
    execution: Candidate
    pair: tuple[Event, ...] = ()

    def __str__(self) -> str:
        lines = [" ".join([self.kind, " with ".join(f"e{e.index}" for e in self.pair)]).strip()]
        for index, path in enumerate(self.execution.skeleton.paths):
            lines.append(f"  thread {index}, which ends in {path.ending}")
            lines += [f"    {self._describe(s)}" for s in path.steps if isinstance(s, Event)]
        return "\n".join(lines)

    def _describe(self, event: Event) -> str:
        reads_from, skeleton = self.execution.reads_from, self.execution.skeleton
        if isinstance(event.statement, Barrier):
            action = "waits" if event.acquires else f"arrives ({event.order})"
            return f"e{event.index}: {action} at the {event.statement.level} barrier"
        text = f"e{event.index}: {event.order}" + f".{event.scope}" * (event.order != "weak")
        text += " fence" if event.is_fence else f" [{4 * event.cell}]"
        if event.reads:
            source = reads_from[event]
            origin = f"e{source.index}" if source.thread >= 0 else "the start"
            text += f" reads {value_of(event, reads_from)} from {origin}"
        if event.writes:
            text += f" writes {written_by(event, reads_from)}"
        if event.order == "sc":
            before = self.execution.base[event.index]
            text += "".join(f", after e{f.index}" for f in skeleton.fences if f.bit & before)
        return text


def find_fault(program: Program, reading: Reading | None = None) -> Fault | None:
    for skeleton in Model(program, reading or Reading()).skeletons():
        endings = {path.ending for path in skeleton.paths} - {"exit"}
        conflicts = skeleton.conflicts()
        for candidate in skeleton.candidates() if endings or conflicts else ():
            races = (
                (a, b)
                for a, b in conflicts
                if not (candidate.causes(a) & b.bit or candidate.causes(b) & a.bit)
            )
            pair = next(races, ())
            if (pair or endings) and candidate.consistent():
                kind = "race" if pair else "trap" if "trap" in endings else "hang"
                return Fault(kind, candidate, pair)
    return None
