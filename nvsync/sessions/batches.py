"""Which of the queued tasks run now. A kernel may spin for one that is yet to be launched."""

from __future__ import annotations

from collections.abc import Container, Sequence

from nvsync.sessions.order import StreamClock, includes, includes_task
from nvsync.simulator.machine import Limits, Machine
from nvsync.simulator.memory import Memory
from nvsync.simulator.tasks import Task

# A wait that counts its turns traps or goes on counting.
_ENDS_OF_A_WAIT = ("deadlock", "trap", "step-limit")


def is_plain(task: Task) -> bool:
    """Whether it cannot signal another task, nor hear one."""
    return not (task.traits.listens or task.traits.scopes)


def can_end(
    queue: Sequence[Task], needed: StreamClock, memory: Memory, limits: Limits
) -> list[Task]:
    """The tasks up to `needed`, and all others that an unchecked run shows to end beside them."""
    batch = [*queue]
    while any(task.traits.listens and not includes_task(needed, task) for task in batch):
        stuck = _stuck(batch, memory, limits, _ENDS_OF_A_WAIT)
        if not stuck or any(includes_task(needed, task) for task in stuck):
            break
        first = {task.stream: task.number for task in reversed(stuck)}
        batch = [task for task in batch if not _is_held(task, first)]
    return batch


def sequential_parts(batch: Sequence[Task]) -> list[list[Task]]:
    """Parts that cannot overlap. A grid that may need many schedules then repeats no other."""
    clocks = [dict(task.after) for task in batch]
    found: list[list[Task]] = []
    last: StreamClock = {}
    for at, task in enumerate(batch):
        is_worth_it = not (at and _runs_once(task) and _runs_once(batch[at - 1]))
        if is_worth_it and all(includes(clock, last) for clock in clocks[at:]):
            found.append([])
            last = {}
        found[-1].append(task)
        last[task.stream] = task.number
    return found


def _runs_once(task: Task) -> bool:
    return is_plain(task) and task.traits.is_synchronous


def is_stuck(queue: Sequence[Task], needed: StreamClock, memory: Memory, limits: Limits) -> bool:
    """Whether a wait for `needed` would never end, unless more is launched."""
    if not any(task.traits.listens for task in queue):
        return False
    stuck = _stuck(queue, memory, limits, ("deadlock",))
    return any(includes_task(needed, task) for task in stuck)


def _stuck(
    batch: Sequence[Task], memory: Memory, limits: Limits, codes: Container[str]
) -> list[Task]:
    try:
        problems = Machine(memory, batch, limits).run()
    finally:
        memory.rewind()
    numbers = {p.launch for each in problems if each.code in codes for p in each.parties}
    return [task for task in batch if task.number in numbers]


def _is_held(task: Task, first: dict[int, int]) -> bool:
    """Whether it is, or comes after, the first stuck task of some stream."""
    places = (*task.after, (task.stream, task.number))
    return any(stream in first and number >= first[stream] for stream, number in places)
