"""Stands in for the CUDA driver. It queues work, and runs and checks it when the host waits."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from nvsync.errors import InputError, Location, NvsyncWarning
from nvsync.launches import LaunchShape
from nvsync.launches.shape import is_count
from nvsync.ptx.model import Function
from nvsync.sessions.callers import host_op, host_party
from nvsync.sessions.leases import LeaseEnd, LeaseStart
from nvsync.sessions.ledger import Journal, Ledger
from nvsync.sessions.library import Library
from nvsync.sessions.order import Mark, Stream
from nvsync.sessions.pending import KernelOutput, PendingTasks
from nvsync.sessions.report import ProcessOutcome
from nvsync.sessions.settings import DriverSettings
from nvsync.simulator.lanes import Array
from nvsync.simulator.memory import Buffer, Memory
from nvsync.simulator.problems import Party, Problem, count
from nvsync.simulator.tasks import Grid, Transfer

# Few, so that a persistent kernel has a small grid and goes round its loops.
MULTIPROCESSORS = 8
MAX_GPUS = 64


class Driver:
    """Any thread may call it. `show` is given what kernels print, in place of the terminal."""

    def __init__(
        self,
        settings: DriverSettings,
        *,
        journal: Journal | None = None,
        progress: Callable[[str], None] | None = None,
        show: Callable[[KernelOutput], None] | None = None,
    ) -> None:
        self.arch, self.gpus = settings.arch, settings.gpus
        self.memory, self.lock = Memory(self.gpus), threading.RLock()
        self._ledger = Ledger(settings.ignore, journal)
        self._pending = PendingTasks(settings, self.memory, self._ledger, show or _print, progress)
        self._order, self._leases = self._pending.order, self._pending.leases
        self._is_stopped = False

    def load(
        self,
        texts: Mapping[str, str],
        repairs: Iterable[NvsyncWarning] = (),
        *,
        is_own: bool = False,
    ) -> Library:
        """If this process has built the first text, any file that its lines name may be quoted."""
        with self.lock:
            named = {self._ledger.unique_name(name, text): text for name, text in texts.items()}
            library = Library(named, self.memory)
            if is_own:
                self._ledger.trust(library.modules[0].files.values())
            self._ledger.enter_repairs(repairs, next(iter(named)))
            return library

    def variable(self, library: Library, name: str, device: int = 0) -> Buffer:
        with self.lock:
            return library.variable(name, self._checked(device))

    def allocate(
        self, name: str, data: Array, *, device: int | None = 0, address: int | None = None
    ) -> Buffer:
        """Over the bytes `data`, which get the results. With no device it is the host's memory."""
        with self.lock:
            owner = None if device is None else self._checked(device)
            self._pending.remove_freed()
            return self.memory.add(name, data, device=owner, address=address)

    def free(self, buffer: Buffer) -> None:
        """Takes effect once the tasks that are queued have run. A finalizer may call it."""
        self._pending.free(buffer)

    def start_lease(
        self, buffer: Buffer, *, stream: Stream, call: str, location: Location | None
    ) -> None:
        """Allocates in stream order: each use must come after this point of the stream."""
        with self.lock:
            needed = self._order.place_allocation(stream)
            self._ledger.labels.add_other()
            party = host_party(call, location, "allocating it")
            self._leases.start(buffer.region, LeaseStart(self._order.last_task, party, needed))

    def end_lease(
        self, buffer: Buffer, *, stream: Stream, call: str, location: Location | None
    ) -> None:
        """Frees in stream order: each use must come before this point of the stream."""
        with self.lock:
            party = host_party(call, location)
            end = LeaseEnd(self._order.last_task, party, self._order.ended_before(stream))
            for problem in self._leases.end(buffer.region, end):
                self._ledger.enter_problem(problem)

    def default_stream(self, device: int = 0) -> Stream:
        return self._order.legacy[self._checked(device)]

    def stream(self, device: int = 0, *, blocking: bool = True) -> Stream:
        return self._order.stream(self._checked(device), is_blocking=blocking)

    def launch(
        self,
        library: Library,
        kernel: Function,
        shape: LaunchShape,
        parameters: bytes,
        *,
        shared: int = 0,
        stream: Stream,
        dependent: bool = False,
        resident: int | None = None,
        cooperative: bool = True,
        location: Location | None = None,
    ) -> None:
        """Unless it is `cooperative`, the grid barrier of cooperative groups traps in it."""
        with self.lock:
            program = library.program(kernel, shared, stream.device)
            data = np.frombuffer(parameters, np.uint8)
            place = self._order.place(stream, is_grid=True, dependent=dependent)
            self._ledger.enter_launch(library, kernel, location)
            self._pending.append(
                Grid(program, shape, data, resident=resident, is_cooperative=cooperative, **place)
            )

    def copy(
        self,
        target: int,
        source: int,
        size: int,
        *,
        stream: Stream,
        call: str = "copy",
        location: Location | None = None,
    ) -> None:
        self._transfer(stream, call, location, target, size, source=source)

    def write(
        self,
        target: int,
        data: bytes | Array,
        size: int | None = None,
        *,
        stream: Stream,
        call: str = "write",
        location: Location | None = None,
    ) -> None:
        """`data` is read at once. It repeats to fill `size` bytes."""
        own = np.frombuffer(bytes(data), np.uint8)
        self._transfer(stream, call, location, target, len(own) if size is None else size, data=own)

    def read(
        self,
        source: int,
        size: int,
        *,
        stream: Stream,
        call: str = "read",
        location: Location | None = None,
    ) -> Array:
        """Waits for the stream."""
        data = np.zeros(size, np.uint8)
        with self.lock:
            staging = self.allocate("the host's memory", data, device=None)
            self.copy(staging.base, source, size, stream=stream, call=call, location=location)
            self.free(staging)
            self._pending.wait_for(self._order.end_of(stream))
            self.hand_over(staging, location)
        return data

    def hand_over(self, buffer: Buffer, location: Location | None) -> None:
        """The host is about to use these bytes, so none may be a value that we made up."""
        with self.lock:
            numbers, buffer.unknown = buffer.unknown, None
            buffer.original = buffer.data, None
            for number in () if numbers is None else np.unique(numbers[numbers > 0]).tolist():
                reason = self.memory.reasons[number]
                if reason.op:  # else it is memory that nothing wrote, which holds junk on a GPU too
                    message = f"the program gets a value that depends on {reason.text}"
                    parties = [
                        Party(reason.op, "computed here", {}, 0),
                        host_party(location=location),
                    ]
                    self._ledger.enter_problem(
                        Problem("unknown-value", message, reason.cure, parties)
                    )

    def record(self, stream: Stream) -> Mark:
        with self.lock:
            return self._order.record(stream)

    def wait(self, stream: Stream, mark: Mark | None) -> None:
        with self.lock:
            self._order.wait(stream, mark or Mark({}))

    def synchronize(
        self, what: Stream | Mark | None = None, *, device: int | None = None
    ) -> list[Problem]:
        """None stands for all streams, or all of `device`. Gives what has stopped threads."""
        with self.lock:
            self._pending.wait_for(self._order.end_of(what, device))
            return self._pending.take_faults()

    def has_waited_for(self, what: Stream | Mark | None) -> bool:
        with self.lock:
            return self._order.is_seen(self._order.end_of(what))

    def is_stuck(self, what: Stream | Mark | None, *, device: int | None = None) -> bool:
        """Whether `synchronize` would find a deadlock, which a later launch might yet resolve."""
        with self.lock:
            return self._pending.is_stuck(self._order.end_of(what, device))

    def flush(self, stream: Stream) -> None:
        """Runs the stream's tasks. The host has not waited, so later ones may still race them."""
        with self.lock:
            self._pending.run(self._order.end_of(stream))

    def advance(self) -> None:
        """Runs what is queued if no later task can change its course, lest a crash lose it."""
        with self.lock:
            self._pending.run_if_plain()

    def note(
        self,
        code: str,
        message: str,
        cure: str | None = None,
        location: Location | None = None,
        call: str = "",
    ) -> None:
        """A finding at a call of the host."""
        with self.lock:
            self._ledger.enter_problem(Problem(code, message, cure, [host_party(call, location)]))

    def finish(self) -> ProcessOutcome:
        """Runs all that is queued, unless it has been told to `stop`."""
        with self.lock:
            if not self._is_stopped:
                self.synchronize()
            return self._ledger.close()

    def stop(self) -> None:
        """`finish` will check nothing more."""
        self._is_stopped = True

    def start_anew(self) -> None:
        """Drops the findings, and keeps memory and streams."""
        with self.lock:
            self._ledger.start_anew()

    def _checked(self, device: int) -> int:
        if not is_count(device) or not 0 <= device < self.gpus:
            raise InputError(
                f"there is no device {device!r} among {count(self.gpus, 'GPU')}",
                cure="count from 0, and ask for more with gpus= or --gpus",
            )
        return int(device)

    def _transfer(
        self,
        stream: Stream,
        call: str,
        location: Location | None,
        target: int,
        size: int,
        *,
        source: int | None = None,
        data: Array | None = None,
    ) -> None:
        with self.lock:
            op, place = host_op(call, location), self._order.place(stream, is_grid=False)
            self._ledger.labels.add_other()
            self._pending.append(Transfer(op, target, size, source, data, **place))


def _print(output: KernelOutput) -> None:
    for text, is_error in output:
        print(end=text.decode(errors="replace"), file=sys.stderr if is_error else None, flush=True)
