"""A second opinion on whether a kernel is harmful, which shares no logic with the checker.

It runs thread by thread under random schedules, and proves nothing about the schedules that it
did not try. It knows only the instructions of the subjects, one-dimensional launches, and
aligned 32-bit words. With the product it shares the PTX reader and the value instructions.
"""

from dataclasses import dataclass

import numpy as np

from ir_tests.checker_proofs.reference.instructions import run_thread
from ir_tests.checker_proofs.reference.machine import Machine
from ir_tests.checker_proofs.reference.ordering import HarmError

SCHEDULES = 48
SCHEDULES_ONCE_HARMFUL = 12  # to see whether it can also hang


@dataclass(frozen=True)
class Opinion:
    harms: dict  # the first example of each of "race", "deadlock", "misuse" and "wrong result"
    executed: frozenset  # lines of PTX


def judge(subject, program, schedules=SCHEDULES):
    harms, executed = {}, set()
    for seed in range(schedules):
        arguments = subject.arguments(program)
        machine = Machine(program, arguments, subject.grid, subject.block, seed)
        try:
            with np.errstate(all="ignore"):
                machine.run(run_thread)
            if not (subject.multiplies_matrices or subject.is_right(machine.results(arguments))):
                raise HarmError("wrong result", "the output is not NumPy's")
        except HarmError as harm:
            harms.setdefault(*harm.args)
        if machine.history.race:
            harms.setdefault("race", machine.history.race)
        executed |= machine.executed
        if harms.keys() & {"deadlock", "misuse"} or (harms and seed >= SCHEDULES_ONCE_HARMFUL):
            break
    return Opinion(harms, frozenset(executed))
