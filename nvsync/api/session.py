"""Runs and checks several launches on simulated GPUs, with the order that streams give them."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from nvsync.api.host_views import host_views
from nvsync.api.loaded_code import LoadedCode, argument_names
from nvsync.api.options import DEFAULT_ARCH, deadline_of, require_integer
from nvsync.api.subject import Subject
from nvsync.errors import InputError
from nvsync.launches import Sizes, TensorMap, checked_shared
from nvsync.launches.allocations import allocation_of
from nvsync.launches.arguments import checked_argument
from nvsync.launches.host_memory import host_as_numpy
from nvsync.ptx.model import Function
from nvsync.reports.waivers import read_waivers
from nvsync.sessions import Driver, DriverSettings, HostArrays, Mark, SessionReport, Stream
from nvsync.sessions.callers import caller
from nvsync.sessions.device_arrays import DeviceArray, OwnedBuffer
from nvsync.sessions.driver import MAX_GPUS
from nvsync.sessions.parameters import packed
from nvsync.sessions.report import report_on
from nvsync.simulator.aggregates import Packer, arrays_in, is_aggregate
from nvsync.simulator.lanes import Array
from nvsync.simulator.memory import Buffer
from nvsync.source import Source, read_source
from nvsync.target import Target
from nvsync.toolchain.binary import Binary

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from nvsync.source import SourceLike

__all__ = ["DeviceArray", "Session", "SessionReport"]


class Session:
    """Simulated GPUs. Work is queued, and is run and checked when the host waits for it.

    Args:
        arch: What IR is compiled for. The default is the module's own target, or else sm_90a.
        gpus: How many. Each can use the memory of all.
        schedules: The most runs, where one does not speak for all.
        max_steps: For each launch.
        timeout: In seconds, for the whole session. Past it, the verdict is undecided.
        ignore: Findings to waive, as for `check`.
    """

    def __init__(
        self,
        arch: str | Target | None = None,
        *,
        gpus: int = 1,
        schedules: int | None = None,
        max_steps: int = DriverSettings.max_steps,
        timeout: float | None = None,
        ignore: str | Iterable[str] = (),
    ) -> None:
        self._arch = None if arch is None else Target.parse(arch)
        settings = driver_settings(
            arch, gpus, schedules=schedules, max_steps=max_steps, timeout=timeout, ignore=ignore
        )
        self._driver = Driver(settings)
        self._arrays = HostArrays(self._driver)
        self._loaded: dict[Binary | Source, LoadedCode] = {}
        self._streams = weakref.WeakSet(map(self._driver.default_stream, range(gpus)))
        self._marks = weakref.WeakSet[Mark]()
        self._allocations = 0

    def allocate(
        self,
        data: ArrayLike | Sizes,
        dtype: DTypeLike | None = None,
        *,
        device: int = 0,
        name: str | None = None,
    ) -> DeviceArray:
        """A copy of an array, or zeros of a shape and `dtype`. Findings call it by `name`."""
        try:
            is_shape = isinstance(data, int | np.integer | tuple)
            shape: Any = data
            own = (
                np.zeros(shape, dtype or np.uint8) if is_shape else np.array(data, dtype, order="C")
            )
        except (TypeError, ValueError) as error:
            raise InputError(f"cannot allocate: {error}", cure="give an array or a shape") from None
        try:
            raw = host_as_numpy(own).reshape(-1).view(np.uint8)
        except InputError as error:
            raise InputError(f"allocate {error.message}", cure=error.cure) from None
        self._allocations += 1
        buffer = self._driver.allocate(
            name or f"allocation {self._allocations}", raw, device=device
        )
        allocation = OwnedBuffer(self._driver, buffer)
        weakref.finalize(allocation, self._driver.free, buffer)
        return DeviceArray(allocation, own)

    def variable(
        self,
        source: Binary | SourceLike,
        name: str,
        dtype: DTypeLike = np.uint8,
        *,
        device: int = 0,
    ) -> DeviceArray:
        """A global or constant variable of the module. Each device has its own."""
        code = self._load(source)
        buffer = self._driver.variable(code.library, name, device)
        if buffer.size % np.dtype(dtype).itemsize:
            raise InputError(f"{name} has {buffer.size} bytes, so it cannot hold {np.dtype(dtype)}")
        allocation = code.variables.setdefault(buffer, OwnedBuffer(self._driver, buffer))
        return DeviceArray(allocation, buffer.data.view(dtype))

    def stream(self, device: int = 0, *, blocking: bool = False) -> Stream:
        """A `blocking` stream and its device's default stream wait for each other."""
        stream = self._driver.stream(device, blocking=blocking)
        self._streams.add(stream)
        return stream

    def launch(
        self,
        source: Binary | SourceLike,
        *args: Any,
        kernel: str | None = None,
        grid: Sizes | None = None,
        block: Sizes | None = None,
        cluster: Sizes | None = None,
        shared: int = 0,
        stream: Stream | None = None,
        device: int | None = None,
        dependent: bool = False,
        cooperative: bool = False,
        resident: int | None = None,
    ) -> None:
        """Queues a kernel on `stream`, or else on the default stream of `device`.

        `args` are as for `nvsync.launch`, or `DeviceArray`s. A tuple or dict is a struct, and a
        list is a pointer to a table. A NumPy array is memory that all devices share, and has its
        results after a wait. `dependent` lets it overlap the kernel before it in its stream.
        """
        stream, code = self._stream(stream, device), self._load(source)
        subject = code.subject(kernel)
        function = subject.kernel
        shape = subject.shape(grid, block, cluster, resident, cooperative)
        shared = checked_shared(function, shared, target=subject.arch, modules=subject.modules)
        tables: list[Buffer] = []
        try:
            parameters = self._parameters(subject, args, tables)
            self._driver.launch(
                code.library,
                function,
                shape,
                packed(function, parameters),
                shared=shared,
                stream=stream,
                dependent=dependent,
                resident=resident,
                cooperative=cooperative,
                location=caller(),
            )
        finally:
            for table in tables:
                self._driver.free(table)

    def write(self, target: DeviceArray, data: Any, *, stream: Stream | None = None) -> None:
        """Queues a copy from a `DeviceArray` or the host, or a fill with one number.

        A tuple or list that holds `DeviceArray`s or `TensorMap`s is laid out as a struct.
        """
        start, size = self._contiguous(target)
        where: dict[str, Any] = {"stream": self._stream_for(target, stream), "location": caller()}
        if isinstance(data, DeviceArray):
            source, given = self._contiguous(data)
            _require_size(size, given)
            self._driver.copy(start, source, size, **where)
            return
        own = data if isinstance(data, bytes) else self._bytes_for(target, data)
        _require_size(size, len(own))
        self._driver.write(start, own, **where)

    def read(self, source: DeviceArray, *, stream: Stream | None = None) -> Array:
        """Copies to the host, and waits. It uses the default stream of the array's device."""
        stream, view = self._stream_for(source, stream), source._view
        start, end = byte_bounds(view) if view.size else (view.ctypes.data,) * 2
        data = self._driver.read(
            source._address(start), end - start, stream=stream, location=caller()
        )
        return np.ndarray(
            view.shape, view.dtype, data, view.ctypes.data - start, view.strides
        ).copy()

    def record(self, stream: Stream | None = None, *, device: int | None = None) -> Mark:
        """A stream event, which stands for all that the stream has been given so far."""
        mark = self._driver.record(self._stream(stream, device))
        self._marks.add(mark)
        return mark

    def wait(self, event: Mark, stream: Stream | None = None, *, device: int | None = None) -> None:
        """What the stream is given from now on starts after the stream event."""
        self._driver.wait(self._stream(stream, device), self._mark(event))

    def synchronize(self, what: Stream | Mark | None = None) -> None:
        """The host waits for a stream, for a stream event, or for everything."""
        if what is None:
            self._driver.synchronize()
            self._arrays.release()
        else:
            own = self._mark(what) if isinstance(what, Mark) else self._stream(what)
            self._driver.synchronize(own)
            self._arrays.hand_over(caller())

    def report(self) -> SessionReport:
        """Waits for everything, and gives each finding so far once."""
        self.synchronize()
        return report_on("session", [self._driver.finish()])

    def _load(self, source: Binary | SourceLike) -> LoadedCode:
        key = source if isinstance(source, Binary) else read_source(source)
        if key not in self._loaded:
            is_own = not isinstance(source, Binary | Source | str | bytes | PathLike)
            self._loaded[key] = LoadedCode(self._driver, key, self._arch, is_own=is_own)
        return self._loaded[key]

    def _stream(self, stream: Stream | None, device: int | None = None) -> Stream:
        if stream is None:
            return self._driver.default_stream(0 if device is None else device)
        if not isinstance(stream, Stream) or stream not in self._streams:
            raise InputError("that is no stream of this session", cure="make one with `stream`")
        if device not in (None, stream.device):
            raise InputError(f"the stream is on device {stream.device}, not on {device!r}")
        return stream

    def _stream_for(self, array: DeviceArray, stream: Stream | None) -> Stream:
        self._device_address(array)
        return self._stream(stream, None if stream else array.device)

    def _mark(self, mark: Mark) -> Mark:
        if not isinstance(mark, Mark) or mark not in self._marks:
            raise InputError("that is no event of this session", cure="make one with `record`")
        return mark

    def _device_address(self, array: Any) -> int:
        if isinstance(array, DeviceArray) and array._allocation.driver is self._driver:
            return array.address
        raise InputError(
            f"this {type(array).__name__} is no memory of the session",
            cure="copy it with `allocate`",
        )

    def _any_address(self, array: Any) -> int:
        if isinstance(array, np.ndarray):
            return self._arrays.address(array)
        return self._device_address(array)

    def _contiguous(self, array: DeviceArray) -> tuple[int, int]:
        address = self._device_address(array)
        if not array._view.flags.c_contiguous:
            raise InputError("a copy needs a contiguous DeviceArray", cure="copy row by row")
        return address, array._view.nbytes

    def _bytes_for(self, target: DeviceArray, data: Any) -> bytes:
        inside = [array for _, array in arrays_in(data, "data")]
        if not any(isinstance(array, DeviceArray) for array in inside):
            try:
                return np.broadcast_to(np.asarray(data, target.dtype), target.shape).tobytes()
            except (TypeError, ValueError, OverflowError) as error:
                raise InputError(f"cannot write that to {target!r}: {error}") from None

        def store(table: bytes) -> int:
            inside.append(self.allocate(np.frombuffer(table, np.uint8), device=target.device))
            return int(inside[-1].address)

        packer = Packer(self._device_address, store)
        target._allocation.targets[target.address] = inside
        return packer.laid_out(tuple(data) if isinstance(data, list) else data)[0]

    def _parameters(
        self, subject: Subject, args: Sequence[Any], tables: list[Buffer]
    ) -> list[bytes]:
        kernel = subject.kernel
        if len(args) != len(kernel.parameters):
            raise InputError(
                f"{kernel.name} takes {len(kernel.parameters)} arguments, not {len(args)}"
            )
        names = argument_names(subject)
        values = [_checked(kernel, index, value) for index, value in enumerate(args)]
        allocations = {}
        for index, value in enumerate(values):
            for name, array in arrays_in(value, names[index]):
                if isinstance(array, np.ndarray):
                    with _about_parameter(kernel, index):
                        allocations[name] = allocation_of(host_as_numpy(array))
        self._arrays.add(allocations)

        def store(table: bytes) -> int:
            data = np.frombuffer(table, np.uint8).copy()
            tables.append(self._driver.allocate(names[len(parameters)], data, device=None))
            return tables[-1].base

        parameters: list[bytes] = []
        packer = Packer(self._any_address, store)
        for index, (parameter, value) in enumerate(zip(kernel.parameters, values, strict=True)):
            with _about_parameter(kernel, index):
                parameters.append(packer.parameter(parameter, value))
        return parameters


def driver_settings(
    arch: str | Target | None,
    gpus: int,
    *,
    schedules: int | None = None,
    max_steps: int = DriverSettings.max_steps,
    timeout: float | None = None,
    ignore: str | Iterable[str] = (),
    timeline: bool = False,
) -> DriverSettings:
    require_integer("gpus", gpus, 1, MAX_GPUS)
    require_integer("max_steps", max_steps, 1)
    if schedules is not None:
        require_integer("schedules", schedules, 1)
    is_several = isinstance(ignore, Iterable) and not isinstance(ignore, str)
    waivers: Any = tuple(ignore) if is_several else (ignore,)
    read_waivers(waivers)
    target = Target.parse(DEFAULT_ARCH if arch is None else arch)
    return DriverSettings(
        target, gpus, schedules, max_steps, deadline_of(timeout), waivers, timeline
    )


def _checked(kernel: Function, index: int, value: Any) -> Any:
    """With each array of the host as NumPy's."""
    if not (is_aggregate(value) or isinstance(value, DeviceArray | TensorMap | bytes)):
        return checked_argument(kernel, index, value)
    with _about_parameter(kernel, index):
        return host_views(value)


@contextmanager
def _about_parameter(kernel: Function, index: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        message = f"parameter {index} of {kernel.name} {error.message}"
        raise InputError(message, cure=error.cure) from None


def _require_size(size: int, given: int) -> None:
    if size != given:
        raise InputError(
            f"cannot write {given} bytes to an array of {size}", cure="slice the array"
        )
