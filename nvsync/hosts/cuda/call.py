"""One call of the program, with all that its model may ask or do."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from time import monotonic
from typing import NoReturn, TypeVar

from cuda.bindings import runtime

from nvsync.errors import Location
from nvsync.hosts.cuda import host_lines
from nvsync.hosts.cuda.stand_in import PER_THREAD
from nvsync.hosts.cuda.state import CudaDevice, CudaProcess, CudaStream, GraphNode, HostThread, Work
from nvsync.hosts.cuda.wire import CallMessage, Wire
from nvsync.sessions import Mark, Stream

CudaObject = TypeVar("CudaObject")

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
_PATIENCE_SECONDS = 10  # for another thread of the program


def error(name: str) -> int:
    return int(getattr(runtime.cudaError_t, f"cudaError{name}"))


class Refusal(Exception):
    """The call returns an error."""

    def __init__(self, code: str | int) -> None:
        self.code = error(code) if isinstance(code, str) else code


class Call:
    def __init__(
        self, process: CudaProcess, thread: HostThread, wire: Wire, message: CallMessage
    ) -> None:
        self.process, self.driver, self.thread, self.wire = process, process.driver, thread, wire
        self.words, self._frames = message.words, message.frames
        self._is_per_thread = message.name.endswith(PER_THREAD)
        self.name = message.name.rpartition("_")[0] if self._is_per_thread else message.name

    @cached_property
    def location(self) -> Location:
        frames, known = self._frames, self.process.locations
        if frames not in known:
            known[frames] = host_lines.locate(self.wire, frames)
        return known[frames]

    @property
    def device(self) -> CudaDevice:
        return self.process.devices[self.thread.device]

    def checked_device(self, number: int) -> int:
        if not 0 <= number < self.driver.gpus:
            raise Refusal("InvalidDevice")
        return number

    def give(self, layout: str, address: int, *values: object) -> None:
        """Sets a result that the program has passed a pointer to."""
        if not address:
            raise Refusal("InvalidValue")
        self.wire.put(layout, address, *values)

    def constant(self, text: bytes) -> int:
        if text not in self.process.strings:
            self.process.strings[text] = self.wire.keep(text)
        return self.process.strings[text]

    def misuse(
        self, result: str, message: str, cure: str | None = None, code: str = "bad-operand"
    ) -> NoReturn:
        """An error that no program means to make, so it is a finding even if nothing reads it."""
        self.driver.note(code, message, cure, self.location, self.name)
        raise Refusal(result)

    def unmodelled(self, what: str, cure: str | None = None) -> NoReturn:
        self.misuse("NotSupported", f"{what} is not modelled", cure, "unmodelled")

    def find(self, handle: int, kind: type[CudaObject], noun: str) -> CudaObject:
        if not isinstance(found := self.process.objects.get(handle), kind):
            message = f"{self.name} is given {noun} that is destroyed or was never created"
            self.misuse("InvalidResourceHandle", message)
        return found

    def stream(self, handle: int) -> CudaStream:
        if handle > PER_THREAD_STREAM:
            return self.find(handle, CudaStream, "a stream")
        if handle == LEGACY_STREAM or not (handle or self._is_per_thread):
            return self.device.legacy
        own, device = self.thread.streams, self.thread.device
        if device not in own:
            own[device] = CudaStream(self.driver.stream(device))
        return own[device]

    def submit(self, stream: CudaStream, work: Work) -> None:
        if capture := stream.capture:
            node = GraphNode(work, stream.queue.device, capture.tips[stream])
            capture.graph.nodes.append(node)
            capture.tips[stream] = [node]
        else:
            stream.polls = 0
            self.perform(work, stream.queue)

    def perform(self, work: Work, queue: Stream) -> None:
        self.require_alive(queue.device)
        self.join_callbacks()
        work(self, queue)
        self.process.submitted += 1

    def guard(self, queue: Stream, address: int, size: int, *, reads: bool = False) -> None:
        """Until the host has waited for what is now in the stream."""
        within = self.process.allocations.holding(address)
        if within and not within.is_on_device:
            until = self.driver.record(queue)
            self.process.guards.cover(self.wire, within, address, address + size, until, reads)

    def require_alive(self, device: int) -> None:
        if failure := self.process.devices[device].failure:
            raise Refusal(failure)

    def require_uncaptured(self, stream: CudaStream) -> None:
        if stream.capture:
            message = f"{self.name} cannot be used on a stream that is being captured"
            self.misuse("StreamCaptureUnsupported", message, "call it after cudaStreamEndCapture")

    def join_callbacks(self) -> None:
        """What follows a callback in its stream must see what that has written."""
        while self.process.callbacks:
            thread, name, location = self.process.callbacks.pop()
            if not self.wire.join(thread, _PATIENCE_SECONDS):
                message = "a callback that waits for the program's later calls is not modelled"
                self.driver.note("unmodelled", message, None, location, name)
            self.process.allocations.pull(self.wire)

    def let_others_launch(self, what: Stream | Mark | None, device: int | None = None) -> None:
        """A kernel may spin for one that another thread of the program is about to launch."""
        while _threads_of(self.process.pid) > 1 and self.driver.is_stuck(what, device=device):
            submitted, deadline = self.process.submitted, monotonic() + _PATIENCE_SECONDS
            while self.process.submitted == submitted:
                if monotonic() > deadline or self.process.run.interrupted:
                    return
                self.process.turn.wait(0.1)

    def wait(self, what: Stream | Mark | None = None, device: int | None = None) -> None:
        """The host waits, as `Driver.synchronize` has it, and learns of any failure."""
        self.join_callbacks()
        self.let_others_launch(what, device)
        problems = self.driver.synchronize(what, device=device)
        guards = self.process.guards
        guards.lift(self.wire, lambda _, until: self.driver.has_waited_for(until))
        guards.host_may_be_ordered &= not self.driver.has_waited_for(None)
        self.deliver()
        codes = {problem.code for problem in problems}
        if "trap" in codes:
            self.device.failure = error("Assert" if self.process.has_asserted else "LaunchFailure")
        self.require_alive(self.thread.device)
        if codes:  # lest the program go on with half of its results
            raise Refusal("LaunchFailure")

    def deliver(self) -> None:
        """Gives the program what its kernels have printed, and what they have put in its memory."""
        for text, is_error in self.process.output:
            self.wire.print(text, is_error=is_error)
            self.process.has_asserted |= is_error
        self.process.output.clear()
        for allocation in self.process.allocations.of_host:
            if allocation.buffer.unknown is not None:
                self.driver.hand_over(allocation.buffer, self.location)


def _threads_of(pid: int) -> int:
    try:
        return len([*Path(f"/proc/{pid}/task").iterdir()])
    except OSError:
        return 1
