"""Graphs, captured or built by hand. A launch replays one on streams that keep only its edges."""

from __future__ import annotations

from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from nvsync.hosts.cuda.call import Call, Refusal
from nvsync.hosts.cuda.calls import copies, launching, streams
from nvsync.hosts.cuda.calls.copies import CopyExtent, CopySide
from nvsync.hosts.cuda.modelling import models
from nvsync.hosts.cuda.state import Capture, CudaGraph, GraphNode, StreamEvent, Work
from nvsync.sessions import Mark, Stream


@dataclass
class ExecutableGraph:
    """A graph as it was when it was instantiated, with each node after all that it waits for."""

    nodes: dict[GraphNode, tuple[Work | None, list[GraphNode]]]
    branches: dict[GraphNode, Stream] = field(default_factory=dict)  # by their first nodes
    last_end: Mark | None = None


def _graph(call: Call, handle: int) -> CudaGraph:
    return call.find(handle, CudaGraph, "a graph")


def _executable(call: Call, handle: int) -> ExecutableGraph:
    return call.find(handle, ExecutableGraph, "an executable graph")


def _nodes(call: Call, array: int, count: int) -> list[GraphNode]:
    return [call.find(each, GraphNode, "a node") for each in call.wire.get(f"{count}Q", array)]


@models("cudaStreamBeginCapture")
def begin_capture(call: Call, handle: int) -> None:
    stream = call.stream(handle)
    if stream.capture or stream is call.device.legacy:
        raise Refusal("IllegalState" if stream.capture else "StreamCaptureUnsupported")
    stream.capture = Capture(CudaGraph(), stream, {stream: []})


@models("cudaStreamEndCapture")
def end_capture(call: Call, handle: int, out: int) -> None:
    stream = call.stream(handle)
    if not (capture := stream.capture) or capture.origin is not stream:
        raise Refusal("StreamCaptureUnmatched" if capture else "IllegalState")
    waited_for = {*capture.tips[stream], *(n for node in capture.graph.nodes for n in node.after)}
    for each in capture.tips:
        each.capture = None
    capture.tips.clear()
    if not waited_for.issuperset(capture.graph.nodes):
        message = "the capture ends while a stream that was forked from it has not been joined"
        call.misuse("StreamCaptureUnjoined", message, "wait for an event of that stream first")
    call.give("Q", out, call.process.handle_for(capture.graph))


@models("cudaStreamIsCapturing")
def is_capturing(call: Call, stream: int, out: int) -> None:
    call.give("i", out, bool(call.stream(stream).capture))


@models("cudaStreamGetCaptureInfo")
def capture_info(call: Call, stream: int, out: int, number: int) -> None:
    is_capturing(call, stream, out)
    if capture := call.stream(stream).capture:
        if any(call.words[3:7]):
            call.unmodelled("reading a graph while it is captured")
        if number:
            call.give("Q", number, id(capture))


@models("cudaThreadExchangeStreamCaptureMode")
def exchange_mode(call: Call, mode: int) -> None:
    old, (call.thread.capture_mode,) = call.thread.capture_mode, call.wire.get("i", mode)
    call.give("i", mode, old)


@models("cudaGraphCreate")
def create(call: Call, out: int) -> None:
    call.give("Q", out, call.process.handle_for(CudaGraph()))


@models("cudaGraphClone")
def clone(call: Call, out: int, graph: int) -> None:
    clones = {node: GraphNode(node.work, node.device, []) for node in _graph(call, graph).nodes}
    for node, clone in clones.items():
        clone.after = [clones[each] for each in node.after]
    call.give("Q", out, call.process.handle_for(CudaGraph([*clones.values()])))


@models("cudaGraphDestroy")
def destroy(call: Call, graph: int) -> None:
    for node in _graph(call, graph).nodes:
        call.process.objects.pop(node.handle, None)
    del call.process.objects[graph]


@models("cudaGraphExecDestroy")
def destroy_executable(call: Call, executable: int) -> None:
    _executable(call, executable)
    del call.process.objects[executable]


def _handle(call: Call, node: GraphNode) -> int:
    node.handle = node.handle or call.process.handle_for(node)
    return node.handle


@models("cudaGraphGetNodes")
def list_nodes(call: Call, graph: int, out: int, count: int) -> None:
    nodes = _graph(call, graph).nodes
    if out:
        nodes = nodes[: call.wire.get("Q", count)[0]]
        call.give(f"{len(nodes)}Q", out, *(_handle(call, node) for node in nodes))
    call.give("Q", count, len(nodes))


def _add(call: Call, work: Work | None) -> None:
    """Every call that adds a node begins with the same four arguments."""
    out, graph, after, count = call.words[:4]
    node = GraphNode(work, call.thread.device, _nodes(call, after, count))
    _graph(call, graph).nodes.append(node)
    call.give("Q", out, _handle(call, node))


def _kernel_work(call: Call, parameters: int) -> Work:
    stub, *sizes, shared, arguments, extra = call.wire.get("Q7I2Q", parameters)
    if extra:
        call.unmodelled("a kernel node whose arguments are in `extra`")
    how = launching.LaunchConfiguration(tuple(sizes[:3]), tuple(sizes[3:]), shared)
    return launching.launch_work(call, stub, how, arguments)


@models("cudaGraphAddEmptyNode")
def add_empty(call: Call) -> None:
    _add(call, None)


@models("cudaGraphAddKernelNode")
def add_kernel(call: Call) -> None:
    _add(call, _kernel_work(call, call.words[4]))


@models("cudaGraphAddMemcpyNode")
def add_copy(call: Call) -> None:
    _add(call, copies.copy_work(call, *copies.read_3d_copy(call, call.words[4])).work)


@models("cudaGraphAddMemcpyNode1D")
def add_plain_copy(call: Call) -> None:
    target, source, size, kind = call.words[4:8]
    ends = CopySide(target), CopySide(source)
    _add(call, copies.copy_work(call, *ends, CopyExtent(size), kind % 2**32).work)


@models("cudaGraphAddMemsetNode")
def add_fill(call: Call) -> None:
    target, pitch, value, size, width, height = call.wire.get("2Q4sI2Q", call.words[4])
    extent = CopyExtent(width * size, height)
    _add(call, copies.fill_work(call, CopySide(target, pitch), extent, value[:size]).work)


@models("cudaGraphAddHostNode")
def add_callback(call: Call) -> None:
    _add(call, streams.callback_work(call, *call.wire.get("2Q", call.words[4])))


@models("cudaGraphAddEventRecordNode", "cudaGraphAddEventWaitNode")
def add_stream_event(call: Call) -> None:
    stream_event = call.find(call.words[4], StreamEvent, "an event")
    _add(call, (streams.record_work if "Record" in call.name else streams.wait_work)(stream_event))


@models("cudaGraphAddChildGraphNode")
def add_child(call: Call) -> None:
    _add(call, _launch_work(_instantiated(call, call.words[4])))


@models("cudaGraphAddDependencies")
def add_edges(call: Call, graph: int, sources: int, targets: int, kinds: int, count: int) -> None:
    _graph(call, graph)
    if kinds and any(call.wire.get(f"{count}Q", kinds)):
        call.unmodelled("an edge that is not a plain dependency")
    pairs = zip(_nodes(call, sources, count), _nodes(call, targets, count), strict=True)
    for source, target in pairs:
        target.after = [*target.after, source]


@models("cudaGraphKernelNodeSetParams")
def set_kernel(call: Call, node: int, parameters: int) -> None:
    call.find(node, GraphNode, "a node").work = _kernel_work(call, parameters)


@models("cudaGraphExecKernelNodeSetParams")
def update_kernel(call: Call, executable: int, handle: int, parameters: int) -> None:
    nodes, node = _executable(call, executable).nodes, call.find(handle, GraphNode, "a node")
    if node not in nodes:
        raise Refusal("InvalidValue")
    nodes[node] = _kernel_work(call, parameters), nodes[node][1]


def _instantiated(call: Call, graph: int) -> ExecutableGraph:
    sorter = TopologicalSorter({node: node.after for node in _graph(call, graph).nodes})
    try:
        return ExecutableGraph({node: (node.work, node.after) for node in sorter.static_order()})
    except CycleError:
        call.misuse("InvalidValue", "the graph has a cycle")


@models("cudaGraphInstantiate", "cudaGraphInstantiateWithFlags")
def instantiate(call: Call, out: int, graph: int) -> None:
    call.give("Q", out, call.process.handle_for(_instantiated(call, graph)))


@models("cudaGraphExecUpdate")
def update(call: Call, handle: int, graph: int, result: int) -> None:
    executable = _executable(call, handle)
    executable.nodes, executable.branches = _instantiated(call, graph).nodes, {}
    call.give("24x", result)


@models("cudaGraphUpload")
def upload(call: Call, executable: int) -> None:
    _executable(call, executable)


@models("cudaGraphLaunch")
def launch(call: Call, executable: int, stream: int) -> None:
    call.submit(call.stream(stream), _launch_work(_executable(call, executable)))


def _launch_work(graph: ExecutableGraph) -> Work:
    def work(call: Call, queue: Stream) -> None:
        driver = call.driver
        driver.wait(queue, graph.last_end)
        start, ends = driver.record(queue), dict[GraphNode, Mark]()
        open_branches: dict[GraphNode, Stream] = {}  # by the node that each ends with
        for node, (node_work, after) in graph.nodes.items():
            # Staying in a predecessor's branch lets a dependent launch overlap that.
            usable = (n for n in after if n in open_branches and n.device == node.device)
            if previous := next(usable, None):
                branch = open_branches.pop(previous)
            else:
                if node not in graph.branches:
                    graph.branches[node] = driver.stream(node.device, blocking=False)
                driver.wait(branch := graph.branches[node], start)
            for other in after:
                if other is not previous:
                    driver.wait(branch, ends[other])
            if node_work:
                call.perform(node_work, branch)
            ends[node], open_branches[node] = driver.record(branch), branch
        for node in open_branches:
            driver.wait(queue, ends[node])
        graph.last_end = driver.record(queue)

    return work
