"""Which queued tasks are explored together."""

from nvsync.ptx.effects import Traits
from nvsync.sessions.batches import sequential_parts
from nvsync.simulator.tasks import Task


class Polling(Task):
    traits = Traits(listens=True)


def numbers(*batch):
    return [[task.number for task in stage] for stage in sequential_parts(batch)]


def test_a_grid_that_polls_is_explored_without_those_before_and_after_it():
    kinds = Task, Task, Polling, Task, Task
    batch = [kind(number=n, after=((0, n - 1),)) for n, kind in enumerate(kinds, 1)]
    assert numbers(*batch) == [[1, 2], [3], [4, 5]]


def test_tasks_that_can_overlap_stay_together():
    first, second = Polling(number=1), Polling(number=2, after=((0, 1),))
    assert numbers(first, second, Task(number=3, stream=1)) == [[1, 2, 3]]
    assert numbers(first, second, Task(number=3, after=((0, 1),), primary=2)) == [[1], [2, 3]]
