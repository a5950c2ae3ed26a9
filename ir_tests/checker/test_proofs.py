"""A proof from one run must hold under other schedules too."""

import random
import re

import nvsync
from ir_tests.checker import test_barriers, test_copies
from ir_tests.checker.snippets import kernel
from nvsync.checker import exploring, policies

CORRECT = [
    *test_barriers.CORRECT.values(),
    *(body for body, code in test_copies.CASES.values() if code is None),
]


def statements(body):
    return re.findall(r"[^;]+;", body)


def test_no_other_schedule_refutes_a_proof(monkeypatch):
    rng = random.Random(0)
    pool = [s for body in CORRECT for s in statements(body) if not re.search(r"bra|\w:\s", s)]
    proved = []
    for _ in range(400):
        mutant = statements(rng.choice(CORRECT))
        mutant.insert(rng.randint(0, len(mutant)), rng.choice(pool))
        text = kernel(" ".join(mutant))
        if nvsync.check(text, block=64, schedules=1, max_steps=5000).every_schedule:
            proved.append(text)
    assert 100 < len(proved) < 350

    def run_others(batch):
        ops = batch._tasks[0].program.entry.ops
        batch._run(policies.Reverse())
        for _ in range(3):
            batch._run(policies.Defer(rng.sample(ops, len(ops) // 2)))

    monkeypatch.setattr(exploring._BatchRuns, "_follow_leads", run_others)
    for text in proved:
        report = nvsync.check(text, block=64, schedules=5)
        assert (report.ok, report.schedules) == (True, 5), text
