"""What the CUDA runtime remembers for a process, and for each of its threads."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from time import monotonic
from typing import Any, TypeAlias

from nvsync.errors import Location
from nvsync.hosts.cuda.allocations import Heap
from nvsync.hosts.cuda.guards import Guards
from nvsync.ptx.model import Function
from nvsync.sessions import Library, Mark, Run, Stream
from nvsync.sessions.pending import KernelOutput

# Queues something on a stream, now or whenever its graph is launched. It is given that Call.
Work: TypeAlias = Callable[[Any, Stream], None]

IDLE_SECONDS = 2.0


@dataclass(frozen=True)
class CudaSymbol:
    """Addresses in the program: of the wrapper of its fatbin, and of its name."""

    fatbin: int
    name: int


@dataclass
class Registry:
    """What the program's constructors have announced, by the address that each has on the host."""

    kernels: dict[int, CudaSymbol] = field(default_factory=dict)
    variables: dict[int, CudaSymbol] = field(default_factory=dict)
    managed: dict[int, CudaSymbol] = field(default_factory=dict)  # by the address of its pointer

    def copy(self) -> Registry:
        return Registry(self.kernels.copy(), self.variables.copy(), self.managed.copy())


@dataclass
class CudaKernel:
    """With the attributes that it has on one device."""

    library: Library
    function: Function
    static_shared: int
    most_dynamic_shared: int
    can_signal_host: bool
    allows_large_clusters: bool = False
    cluster: tuple[int, ...] = (0, 0, 0)
    carveout: int = -1


@dataclass(eq=False)
class GraphNode:
    work: Work | None
    device: int
    after: list[GraphNode]
    handle: int = 0  # once the program has asked for one


@dataclass(eq=False)
class CudaGraph:
    nodes: list[GraphNode] = field(default_factory=list)


@dataclass(eq=False)
class Capture:
    graph: CudaGraph
    origin: CudaStream
    tips: dict[CudaStream, list[GraphNode]]  # what the next node of each stream comes after


@dataclass(eq=False)
class CudaStream:
    queue: Stream  # the driver's own
    flags: int = 0
    priority: int = 0
    capture: Capture | None = None
    polls: int = 0  # since it was last found ready


@dataclass(eq=False)
class StreamEvent:
    flags: int
    mark: Mark | None = None
    captured: tuple[Capture, list[GraphNode]] | None = None
    polls: int = 0


@dataclass
class CudaDevice:
    legacy: CudaStream
    failure: int = 0  # that every later call returns, as after a trap
    flags: int = 0
    limits: dict[int, int] = field(default_factory=dict)
    preferences: dict[str, int] = field(default_factory=dict)  # by the call that reads each
    default_pool: int = 0  # its handle, once the program has asked for one


@dataclass
class HostThread:
    device: int = 0
    last_error: int = 0
    configurations: list[tuple[int, ...]] = field(default_factory=list)  # of <<<...>>>
    streams: dict[int, CudaStream] = field(default_factory=dict)  # its own on each device
    capture_mode: int = 0


class CudaProcess:
    def __init__(self, run: Run, pid: int, registry: Registry) -> None:
        self.output: KernelOutput = []  # until the host next waits
        self.run, self.pid, self.registry = run, pid, registry
        self.driver = run.driver(show=self.output.extend)
        self.driver.memory.peers = set()
        self.turn = threading.Condition()  # held for each call
        self.last_call = monotonic()
        self.devices = [
            CudaDevice(CudaStream(self.driver.default_stream(n))) for n in range(run.gpus)
        ]
        self.allocations = Heap()
        self.guards = Guards()
        self.host_stream = self.driver.stream(blocking=False)  # for what the host itself does
        self.libraries: dict[int, Library] = {}  # by the wrapper of its fatbin
        self.managed_variables: set[int] = set()  # their addresses
        self.kernels: dict[tuple[int, int], CudaKernel] = {}  # by stub and device
        self.objects: dict[int, object] = {}  # by handle
        self.callbacks: list[tuple[int, str, Location]] = []  # those that may still be running
        self.submitted = 0  # pieces of work
        self.has_asserted = False
        self.strings: dict[bytes, int] = {}  # where the program has a copy of each
        self.locations: dict[tuple[int, ...], Location] = {}  # by the frames of a call
        self._handles = count(0x1000, 0x10)

    def handle_for(self, cuda_object: object) -> int:
        handle = next(self._handles)
        self.objects[handle] = cuda_object
        return handle

    def run_for_poller(self) -> None:
        """A program that has fallen silent may be polling memory that a queued kernel writes."""
        if self.allocations.of_host and monotonic() > self.last_call + IDLE_SECONDS:
            self.run_what_can_end()

    def run_what_can_end(self) -> None:
        self.driver.flush(self.host_stream)
