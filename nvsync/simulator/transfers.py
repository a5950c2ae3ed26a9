"""The host's copies and fills. To the checker each is a grid of one thread."""

from __future__ import annotations

import numpy as np

from nvsync.ptx.effects import Mode
from nvsync.simulator import events
from nvsync.simulator.lanes import WARP, lanes_of
from nvsync.simulator.memory import Buffer
from nvsync.simulator.problems import Problem, count
from nvsync.simulator.state import World
from nvsync.simulator.tasks import Transfer

_ONE = np.zeros(1, int)


def carry_out(transfer: Transfer, world: World) -> None:
    roster, size = events.Roster(transfer, _ONE, [_ONE]), transfer.size
    actor = events.Actor(transfer.op, (), roster, 0, lanes_of(1, WARP))

    def touch(address: int, mode: Mode) -> tuple[Buffer, slice] | None:
        buffer = world.memory.near(address)
        offset = address - buffer.base if buffer else -1
        if not buffer or not 0 <= offset <= buffer.size - size:
            where = (
                f"{buffer.region.place(offset)}, which has {count(buffer.size, 'byte')}"
                if buffer
                else f"{address:#x}, which is in no buffer"
            )
            message = f"{count(size, 'byte')} are copied or set at {where}"
            world.problems.append(Problem("out-of-bounds", message, None, [actor.party("calling")]))
            return None
        world.emit(events.Access(actor, buffer.region, buffer.size, _ONE + offset, size, mode))
        return buffer, slice(offset, offset + size)

    if not size:
        return
    world.emit(events.Start(roster))
    source = None if transfer.source is None else touch(transfer.source, Mode())
    if target := touch(transfer.target, Mode(writes=True)):
        buffer, where = target
        if source:
            buffer.write(where, *source[0].read(source[1]))
        elif (data := transfer.data) is not None:
            buffer.write(where, data if len(data) in (1, size) else np.resize(data, size))
        world.changes += 1
        world.stirred.extend(buffer.watchers.values())
        buffer.watchers = {}
    world.emit(events.End(roster))
