"""Seeded programs near the line between correct and faulty, each with the oracle's verdict."""

from __future__ import annotations

from dataclasses import dataclass
from random import Random

from ir_tests.oracle.executions import other_readings
from ir_tests.oracle.faults import Fault, find_fault
from ir_tests.oracle.idioms import random_program
from ir_tests.oracle.mutations import mutate
from ir_tests.oracle.programs import Barrier, Program, Until

_MOST_MUTATIONS = 6


@dataclass(frozen=True)
class Case:
    """`on_boundary` says that one mutation is known to give it the other verdict."""

    index: int
    idiom: str
    program: Program
    fault: Fault | None
    on_boundary: bool


def generate(seed: int, index: int) -> Case:
    """Mutates an idiom until its verdict changes, and takes the program on either side."""
    random = Random(f"{seed}/{index}")
    while True:
        idiom, program = random_program(random)
        case = Case(index, idiom, program, find_fault(program), False)
        for _ in range(_MOST_MUTATIONS):
            program = mutate(case.program, random)
            fault = find_fault(program)
            if (fault is None) != (case.fault is None):
                sides = [(program, fault), (case.program, case.fault)]
                case = Case(index, idiom, *random.choice(sides), True)
                break
            case = Case(index, idiom, program, fault, False)
        if _beyond_dispute(case):
            return case


def _beyond_dispute(case: Case) -> bool:
    """Whether the verdict follows from the axioms under every reading of the ISA."""
    program, statements = case.program, list(case.program.statements())
    # A cluster's barrier may also hold a lane for its warp, which matters only to a wait loop.
    warps = {program.group(thread, "warp") for thread in program.threads}
    if (
        len(warps) < len(program.threads)
        and Barrier("cluster", "wait") in statements
        and any(isinstance(statement, Until) for statement in statements)
    ):
        return False
    return all(
        (find_fault(program, reading) is None) == (case.fault is None)
        for reading in other_readings(program)
    )
