"""PTX modules that are linked together, and their copy on each device."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

from nvsync.errors import InputError
from nvsync.ptx.model import Function, Module
from nvsync.ptx.module import read_module
from nvsync.simulator.memory import Buffer, Memory
from nvsync.simulator.program import Image, Program, plain_name

_MOST_PROGRAMS = 256


class Library:
    def __init__(self, texts: Mapping[str, str], memory: Memory) -> None:
        self.texts, self._memory = texts, memory
        self._images: dict[int, Image] = {}
        self._managed: dict[str, Buffer] = {}
        self._programs: dict[tuple[str, int, int], Program] = {}

    @cached_property
    def modules(self) -> list[Module]:
        return [read_module(text, name=name) for name, text in self.texts.items()]

    @cached_property
    def kernels(self) -> dict[str, Function]:
        return {name: k for module in self.modules for name, k in module.kernels.items()}

    def program(self, kernel: Function, shared: int, device: int) -> Program:
        key = kernel.name, shared, device
        if key not in self._programs:
            if len(self._programs) == _MOST_PROGRAMS:
                del self._programs[next(iter(self._programs))]
            self._programs[key] = Program(self._image(device), kernel, shared)
        return self._programs[key]

    def variable(self, name: str, device: int) -> Buffer:
        """By its symbol, or else by its name in the source."""
        found = [symbol for symbol in self._homes if name in (symbol, plain_name(symbol))]
        if len(found) != 1 and name not in found:
            known = ", ".join(found or self._homes)
            raise InputError(
                f"there {'are several variables' if found else 'is no variable'} {name!r}",
                cure=f"name one of {known}" if known else "the compiler drops one that is unused",
            )
        symbol = name if name in found else found[0]
        home = self._homes[symbol]
        return self._image(device).variable(home.variables[symbol], home.name)

    def share(self, symbol: str, buffer: Buffer) -> None:
        """Makes a variable one for all devices, before any kernel has run."""
        self._managed[symbol] = buffer
        for image in self._images.values():
            image.bind(self._homes[symbol].variables[symbol], buffer)

    def reset(self, device: int) -> None:
        """The device's own variables start anew."""
        self._images.pop(device, None)
        self._programs = {key: each for key, each in self._programs.items() if key[2] != device}

    def unload(self) -> list[Buffer]:
        """Its variables start anew at the next launch. Returns the old ones, to be freed."""
        old = [self.variable(name, device) for device in self._images for name in self._homes]
        if old:
            self._images, self._programs = {}, {}
        return old

    @cached_property
    def _homes(self) -> dict[str, Module]:
        """The module that defines each variable."""
        return {
            name: module
            for module in reversed(self.modules)
            for name, variable in module.variables.items()
            if variable.space in ("global", "const") and variable.linkage != "extern"
        }

    def _image(self, device: int) -> Image:
        if device not in self._images:
            self._images[device] = Image(self.modules, self._memory, device)
            for symbol, buffer in self._managed.items():
                self.share(symbol, buffer)
        return self._images[device]
