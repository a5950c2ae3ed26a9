"""Streams, stream events and callbacks."""

from __future__ import annotations

from cuda.bindings import runtime

from nvsync.hosts.cuda.call import Call, Refusal, error
from nvsync.hosts.cuda.calls.launching import require_harmless
from nvsync.hosts.cuda.modelling import Int32, models
from nvsync.hosts.cuda.state import CudaStream, StreamEvent, Work
from nvsync.sessions import Mark, Stream

_HIGHEST_PRIORITY = -5
_MOST_POLLS = 100  # of a kernel that spins, before the program is taken to wait for it
_ELAPSED_MILLISECONDS = 1.0  # The simulator has no time, and programs divide by this.


@models("cudaStreamCreate", "cudaStreamCreateWithFlags", "cudaStreamCreateWithPriority")
def create_stream(call: Call, out: int, flags: Int32, priority: Int32) -> None:
    flags = flags if "With" in call.name else 0
    priority = min(max(priority, _HIGHEST_PRIORITY), 0) if "Priority" in call.name else 0
    blocking = not flags & runtime.cudaStreamNonBlocking
    stream = CudaStream(call.driver.stream(call.thread.device, blocking=blocking), flags, priority)
    call.give("Q", out, call.process.handle_for(stream))


@models("cudaStreamDestroy")
def destroy_stream(call: Call, handle: int) -> None:
    if not handle:
        raise Refusal("InvalidResourceHandle")
    call.find(handle, CudaStream, "a stream")
    del call.process.objects[handle]


@models("cudaDeviceGetStreamPriorityRange")
def priority_range(call: Call, lowest: int, highest: int) -> None:
    for out, priority in ((lowest, 0), (highest, _HIGHEST_PRIORITY)):
        if out:
            call.give("i", out, priority)


@models("cudaStreamGetPriority")
def priority(call: Call, stream: int, out: int) -> None:
    call.give("i", out, call.stream(stream).priority)


@models("cudaStreamGetFlags")
def flags(call: Call, stream: int, out: int) -> None:
    call.give("i", out, call.stream(stream).flags)


@models("cudaStreamGetDevice")
def device(call: Call, stream: int, out: int) -> None:
    call.give("i", out, call.stream(stream).queue.device)


@models("cudaStreamGetId")
def number(call: Call, stream: int, out: int) -> None:
    call.give("Q", out, call.stream(stream).queue.number + 1)


@models("cudaStreamSetAttribute")
def set_attribute(call: Call, stream: int, attribute: Int32, value: int) -> None:
    call.stream(stream)
    require_harmless(call, attribute, call.wire.get("I", value)[0])


@models("cudaStreamCopyAttributes")
def copy_attributes(call: Call, stream: int) -> None:
    call.stream(stream)


@models("cudaStreamSynchronize")
def synchronize_stream(call: Call, handle: int) -> None:
    call.require_uncaptured(stream := call.stream(handle))
    call.wait(stream.queue)


@models("cudaStreamQuery")
def query_stream(call: Call, handle: int) -> int:
    call.require_uncaptured(stream := call.stream(handle))
    return _query(call, stream, stream.queue)


def _query(call: Call, asked: CudaStream | StreamEvent, what: Stream | Mark) -> int:
    """Work is not ready when first asked about, so that only a program that polls is ordered."""
    asked.polls += 1
    if not call.driver.has_waited_for(what) and (
        asked.polls == 1 or (asked.polls < _MOST_POLLS and call.driver.is_stuck(what))
    ):
        return error("NotReady")
    asked.polls = 0
    call.wait(what)
    return 0


@models("cudaEventCreate", "cudaEventCreateWithFlags")
def create_stream_event(call: Call, out: int, flags: Int32) -> None:
    call.give("Q", out, call.process.handle_for(StreamEvent(flags if "With" in call.name else 0)))


def _stream_event(call: Call, handle: int) -> StreamEvent:
    return call.find(handle, StreamEvent, "an event")


@models("cudaEventDestroy")
def destroy_stream_event(call: Call, handle: int) -> None:
    if not handle:
        raise Refusal("InvalidResourceHandle")
    _stream_event(call, handle)
    del call.process.objects[handle]


def record_work(stream_event: StreamEvent) -> Work:
    def work(call: Call, queue: Stream) -> None:
        stream_event.mark, stream_event.captured, stream_event.polls = (
            call.driver.record(queue),
            None,
            0,
        )

    return work


def wait_work(stream_event: StreamEvent) -> Work:
    return lambda call, queue: call.driver.wait(queue, stream_event.mark)


@models("cudaEventRecord", "cudaEventRecordWithFlags")
def record(call: Call, handle: int, on: int, flags: Int32) -> None:
    stream_event, stream = _stream_event(call, handle), call.stream(on)
    if stream.capture and not ("With" in call.name and flags & runtime.cudaEventRecordExternal):
        stream_event.captured = stream.capture, stream.capture.tips[stream]
    else:
        call.submit(stream, record_work(stream_event))


@models("cudaStreamWaitEvent")
def wait_stream_event(call: Call, on: int, handle: int, flags: Int32) -> None:
    stream_event, stream = _stream_event(call, handle), call.stream(on)
    if (
        stream_event.captured
        and stream_event.captured[0].tips
        and not flags & runtime.cudaEventWaitExternal
    ):
        stream.capture, tips = stream_event.captured
        stream.capture.tips[stream] = [*stream.capture.tips.get(stream, ()), *tips]
    else:
        call.submit(stream, wait_work(stream_event))


@models("cudaEventSynchronize")
def synchronize_stream_event(call: Call, handle: int) -> None:
    if mark := _stream_event(call, handle).mark:
        call.wait(mark)


@models("cudaEventQuery")
def query_stream_event(call: Call, handle: int) -> int:
    stream_event = _stream_event(call, handle)
    return _query(call, stream_event, stream_event.mark) if stream_event.mark else 0


@models("cudaEventElapsedTime")
def elapsed(call: Call, out: int, start: int, end: int) -> None:
    for stream_event in (_stream_event(call, start), _stream_event(call, end)):
        if not stream_event.mark or stream_event.flags & runtime.cudaEventDisableTiming:
            raise Refusal("InvalidResourceHandle")
    call.give("f", out, _ELAPSED_MILLISECONDS)


def callback_work(call: Call, function: int, *arguments: int) -> Work:
    """It runs beside the program, as soon as its stream has. That orders no other stream."""
    name, location = call.name, call.location

    def work(call: Call, queue: Stream) -> None:
        call.let_others_launch(queue)
        call.driver.flush(queue)
        call.deliver()
        call.process.guards.host_may_be_ordered = True
        call.process.guards.lift(call.wire, lambda *_: True)
        call.process.allocations.push(call.wire)
        call.process.callbacks.append((call.wire.start(function, *arguments), name, location))

    return work


@models("cudaLaunchHostFunc")
def launch_host_function(call: Call, stream: int, function: int, data: int) -> None:
    call.submit(call.stream(stream), callback_work(call, function, data))


@models("cudaStreamAddCallback")
def add_callback(call: Call, stream: int, function: int, data: int) -> None:
    call.submit(call.stream(stream), callback_work(call, function, stream, 0, data))
