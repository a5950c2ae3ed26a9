"""One call of the program, and what the models of all calls have in common."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from pathlib import Path
from time import monotonic
from typing import NoReturn, TypeAlias, TypeVar

from cuda.bindings import runtime

from nvsync.errors import Location
from nvsync.hosts.cuda import host_lines
from nvsync.hosts.cuda.library import PER_THREAD
from nvsync.hosts.cuda.state import CudaProcess, CudaStream, Device, GraphNode, Thread, Work
from nvsync.hosts.cuda.wire import Message, Wire
from nvsync.sessions import Mark, Stream

Int32: TypeAlias = int  # a parameter whose word has junk in its upper half
Handler = TypeVar("Handler", bound=Callable[..., int | None])
Thing = TypeVar("Thing")

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
_PATIENCE_SECONDS = 10  # for another thread of the program


def error(name: str) -> int:
    return int(getattr(runtime.cudaError_t, f"cudaError{name}"))


class Refusal(Exception):
    """The call returns an error."""

    def __init__(self, code: str | int) -> None:
        self.code = error(code) if isinstance(code, str) else code


@dataclass(frozen=True)
class Model:
    handler: Callable[..., int | None]
    narrow: tuple[bool, ...]  # which parameters are Int32
    gives_error: bool

    def __call__(self, call: Call) -> int:
        words = zip(call.message.words, self.narrow, strict=False)
        signed = [(w + 2**31) % 2**32 - 2**31 if narrow else w for w, narrow in words]
        return self.handler(call, *signed) or 0


MODELS: dict[str, Model] = {}


def models(*names: str, gives_error: bool = True) -> Callable[[Handler], Handler]:
    """The function takes the Call, and then as many of the C function's words as it needs."""

    def enter(handler: Handler) -> Handler:
        parameters = [*signature(handler).parameters.values()][1:]
        model = Model(handler, tuple(p.annotation == "Int32" for p in parameters), gives_error)
        MODELS.update(dict.fromkeys(names, model))
        return handler

    return enter


class Call:
    def __init__(self, process: CudaProcess, thread: Thread, wire: Wire, message: Message) -> None:
        self.process, self.thread, self.wire, self.message = process, thread, wire, message
        self.driver = process.driver
        self._is_per_thread = message.name.endswith(PER_THREAD)
        self.name = message.name.rpartition("_")[0] if self._is_per_thread else message.name

    @cached_property
    def location(self) -> Location:
        frames, known = self.message.frames, self.process.locations
        if frames not in known:
            known[frames] = host_lines.locate(self.wire, frames)
        return known[frames]

    @property
    def device(self) -> Device:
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

    def find(self, handle: int, kind: type[Thing], noun: str) -> Thing:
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
