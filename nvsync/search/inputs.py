"""Turns what is given, described or invented into the arguments of one launch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from nvsync.errors import InputError
from nvsync.launches import LaunchShape
from nvsync.ptx.model import Function, Module
from nvsync.reports import source_name
from nvsync.search.descriptions import Description, Listed, listed, read_array, read_description
from nvsync.search.fills import ZEROS, Fill
from nvsync.search.origins import SHARED_SIZE, Origin
from nvsync.search.steering import Steering
from nvsync.search.touched_memory import TouchedMemory
from nvsync.simulator.arguments import MISSING, GivenFields, Growing
from nvsync.simulator.machine import Limits
from nvsync.simulator.tasks import Grid

# A number for a field, for the clusters along an axis or for dynamic shared memory; or some data.
Setting: TypeAlias = int | float | Fill | Description | Listed
Trial: TypeAlias = Mapping[Origin, Setting]  # one launch of a search

SHORT, LONG = 1 << 14, 1 << 21  # in elements, of an invented buffer
_MEASUREMENTS = 8  # runs that find how much of the described data is used


@dataclass(frozen=True)
class Inputs:
    """`given` has an entry for each parameter: MISSING, a value, or some `GivenFields`."""

    modules: Sequence[Module]
    kernel: Function
    names: Sequence[str | None]
    given: Sequence[Any]
    shape: LaunchShape
    shared: int
    resident: int | None
    limits: Limits
    prepare: Callable[[Sequence[Any], LaunchShape, int], Grid]

    @cached_property
    def steering(self) -> Steering:
        return Steering(self.modules, self.kernel)

    @cached_property
    def described(self) -> dict[Origin, range | Description | Listed]:
        found = {}
        for field, value in self._fields():
            if isinstance(value, str | range):
                try:
                    found[field] = self._read(field, value)
                except InputError as error:
                    where = f"{self.key(field)!r} of {source_name(self.kernel.name)}"
                    raise InputError(
                        f"parameter {where}: {error.message}", cure=error.cure
                    ) from None
        return found

    def is_given(self, field: Origin) -> bool:
        value = self.given[field.number]
        return field.offset in value if isinstance(value, GivenFields) else value is not MISSING

    def key(self, origin: Origin) -> int | str:
        """By which `args` names the field."""
        name = self.names[origin.number]
        name = name if name and name.isidentifier() else None
        if self.kernel.parameters[origin.number].is_array:
            return f"{name or origin.number}+{origin.offset}"
        return name or origin.number

    def label(self, origin: Origin) -> str:
        """As the simulator names the buffer behind the field."""
        name = self.names[origin.number] or f"argument {origin.number}"
        return f"{name}.{origin.offset}" if self.kernel.parameters[origin.number].is_array else name

    def shape_of(self, trial: Trial) -> LaunchShape:
        x, y, z = (
            size * times if isinstance(times := trial.get(Origin("cta", axis)), int) else size
            for axis, size in enumerate(self.shape.grid)
        )
        return replace(self.shape, grid=(x, y, z))

    def grid(self, trial: Trial, length: int = SHORT) -> Grid:
        """A fresh launch. An invented buffer has `length` elements."""
        return self._grid(trial, self._arrays(trial, length))

    def spelled_out(self, trial: Trial, length: int, *, is_whole: bool = False) -> Trial:
        """With its data listed and its dynamic shared memory cut, as far as each is used."""
        arrays = self._arrays(trial, length)
        touched = TouchedMemory(self._grid(trial, arrays), self.limits)
        own = {o.field for o, each in trial.items() if isinstance(each, Fill | Description)}
        spelled = dict(trial)
        for field, used in self._reach(touched, own & arrays.keys()).items():
            array = arrays[field].start if isinstance(arrays[field], Growing) else arrays[field]
            spelled[field.data] = listed(array[: max(used, SHORT if is_whole else 1)])
        if SHARED_SIZE in trial and SHARED_SIZE not in self.steering.steers and not is_whole:
            spelled[SHARED_SIZE] = touched.dynamic_shared
        return spelled

    def _arrays(self, trial: Trial, length: int = SHORT) -> dict[Origin, Any]:
        """By field. Described data is as long as the kernel turns out to need."""
        settings = {field.data: each for field, each in self.described.items()} | dict(trial)
        arrays: dict[Origin, Any] = {}
        for origin, setting in settings.items():
            if isinstance(setting, Listed):
                arrays[origin.field] = Growing(setting.array)
            elif isinstance(setting, Fill) and setting != ZEROS:
                with np.errstate(all="ignore"):
                    arrays[origin.field] = setting.array(self.steering.dtype(origin), length)
        wanted = {o.field: each for o, each in settings.items() if isinstance(each, Description)}
        used = dict.fromkeys(wanted, 1)
        for _ in range(_MEASUREMENTS if wanted else 0):
            for field, description in wanted.items():
                dtype, total = self.steering.dtype(field.data), 2 * used[field] + SHORT
                try:
                    arrays[field] = Growing(description.array(dtype, used[field], total))
                except InputError as error:
                    raise InputError(f"{self.label(field)}: {error.message}") from None
            reach = self._reach(TouchedMemory(self._grid(trial, arrays), self.limits), wanted)
            if all(reach[field] <= used[field] for field in wanted):
                break
            used = {field: max(used[field], reach[field]) for field in wanted}
        return arrays

    def _reach(self, touched: TouchedMemory, fields: Iterable[Origin]) -> dict[Origin, int]:
        """How many elements of each field's buffer are used."""
        sizes = {field: self.steering.dtype(field.data).itemsize for field in fields}
        return {f: -(-touched.ends["global", self.label(f)] // size) for f, size in sizes.items()}

    def _grid(self, trial: Trial, arrays: Mapping[Origin, Any]) -> Grid:
        for field, described in self.described.items():
            if isinstance(described, range) and field not in trial:
                raise InputError(
                    f"{self.label(field)} is given a range, which only a search can use",
                    cure="add search=True (--search), or give one value",
                )
        values = [
            GivenFields(value) if isinstance(value, GivenFields) else value for value in self.given
        ]
        scalars = {origin: each for origin, each in trial.items() if origin.kind == "field"}
        for field, value in {**scalars, **arrays}.items():
            if not self.kernel.parameters[field.number].is_array:
                values[field.number] = value
                continue
            if values[field.number] is MISSING:
                values[field.number] = GivenFields()
            values[field.number][field.offset] = value
        for index, value in enumerate(values):
            if isinstance(value, GivenFields):
                values[index] = self._struct(index, value)
        shared = trial.get(SHARED_SIZE, self.shared)
        assert isinstance(shared, int)
        return self.prepare(values, self.shape_of(trial), shared)

    def _struct(self, index: int, values: GivenFields) -> GivenFields:
        """Numbers get the type that the kernel reads them as, and each other pointer a buffer."""
        steering = self.steering
        struct = GivenFields(
            {field.offset: MISSING for field in steering.pointers if field.number == index}
        )
        for offset, value in values.items():
            field, struct[offset] = Origin("field", index, offset), value
            if isinstance(value, int | float) and not isinstance(value, np.generic):
                if field not in steering.flow.fields:
                    offsets = sorted(f.offset for f in steering.flow.fields if f.number == index)
                    cure = f"use one of the offsets {', '.join(map(str, offsets))}"
                    message = f"the kernel reads no field at {self.key(field)}"
                    raise InputError(message, cure=cure if offsets else None)
                struct[offset] = read_array(steering.dtype(field), [str(value)]).array[0]
        return struct

    def _fields(self) -> Iterator[tuple[Origin, Any]]:
        for index, value in enumerate(self.given):
            for offset, each in value.items() if isinstance(value, GivenFields) else [(0, value)]:
                yield Origin("field", index, offset), each

    def _read(self, field: Origin, value: str | range) -> range | Description | Listed:
        described = read_description(value) if isinstance(value, str) else value
        parameter = self.kernel.parameters[field.number]
        if parameter.is_array and not isinstance(self.given[field.number], GivenFields):
            raise InputError(
                "it is a struct", cure=f"name a field by its offset, as in {self.key(field)}"
            )
        is_read = field in self.steering.flow.fields
        is_pointer = field in self.steering.pointers if is_read else parameter.size == 8
        if not isinstance(described, range):
            if not is_pointer:
                raise InputError("it is no pointer", cure="give a number, or a range such as 4..64")
            return described
        if is_pointer and is_read:
            raise InputError("it is a pointer", cure="describe its data, as in random:0..63")
        if not described:
            raise InputError("the range is empty")
        return described if described.step > 0 else described[::-1]
