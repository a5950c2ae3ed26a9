"""Holds `nvsync.check` to the exhaustive oracle on random tiny programs.

python -m bench.oracle 10000 [--seed S]     counts, and the smallest programs that disagree
python -m bench.oracle --show INDEX         one program, the oracle's witness and nvsync's report
"""

from __future__ import annotations

import time
from collections import Counter, defaultdict

import click

from ir_tests.oracle.comparison import Outcome, compare, describe
from ir_tests.oracle.generator import generate

_MISSES = ("false verified", "false error", "undecided")


def _size(outcome: Outcome) -> int:
    return sum(1 for _ in outcome.case.program.statements())


@click.command(help=__doc__)
@click.argument("count", default=300, type=click.IntRange(1))
@click.option("--seed", default=0)
@click.option("--start", default=0, help="The first program's index.")
@click.option("--show", type=int, help="Print just the program with this index.")
@click.option("--examples", default=1, help="How many programs to print of each kind of miss.")
@click.option("--oracle-only", is_flag=True, help="Do not run nvsync.")
def main(
    count: int, seed: int, start: int, show: int | None, examples: int, oracle_only: bool
) -> None:
    if show is not None:
        case = generate(seed, show)
        click.echo(describe(case) if oracle_only else compare(case))
        return
    faults, misses, near, seconds = Counter(), defaultdict(list), 0, Counter()
    for index in range(start, start + count):
        began = time.process_time()
        case = generate(seed, index)
        judged = time.process_time()
        faults[case.fault.kind if case.fault else None] += 1
        near += case.on_boundary
        if not oracle_only:
            try:
                outcome = compare(case)
            except Exception as error:
                error.add_note(f"in program {index} of seed {seed}")
                raise
            if outcome.result in _MISSES:
                misses[outcome.result].append(outcome)
        seconds.update(oracle=judged - began, nvsync=time.process_time() - judged)

    for outcomes in misses.values():
        outcomes.sort(key=_size)
        for outcome in outcomes[:examples]:
            click.echo(f"{outcome}\n")
    correct = faults.pop(None, 0)
    kinds = ", ".join(f"{number} {kind}" for kind, number in faults.most_common())
    click.echo(f"{count} programs of seed {seed}, {near} of them one change from the other verdict")
    click.echo(f"faulty: {count - correct} ({kinds})\ncorrect: {correct}")
    for result in () if oracle_only else _MISSES:
        smallest = " ".join(f"{o.case.index}:{o.case.idiom}" for o in misses[result][:20])
        click.echo(f"{result}: {len(misses[result])}  {smallest}".rstrip())
    click.echo(f"CPU time: oracle {seconds['oracle']:.1f} s, nvsync {seconds['nvsync']:.1f} s")
    raise SystemExit(bool(misses["false verified"] or misses["false error"]))


if __name__ == "__main__":
    main()
