"""The result of a compile."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType

from nvsync.errors import CompileError, NvsyncWarning, TargetError
from nvsync.target import OLDEST_CUBIN_SM, Target

_PTXAS_USAGE = re.compile(
    r"entry function '(.+?)' for .*\n(?:(?!.*Used \d).*\n)*+"
    r".*Used (\d+) registers(?:.* (\d+) bytes smem)?"
)
LINKER_USAGE = re.compile(r"properties for '(.+)':\n.*used (\d+) registers.* (\d+) bytes smem")
_RESERVED_SHARED_BYTES = 1024  # the driver's, on sm_90, where the linker counts them too


@dataclass(frozen=True)
class Parameter:
    """A kernel's parameter as PTX declares it: its type is such as "u64", or "b8" for a struct."""

    name: str
    type: str
    size: int


@dataclass(frozen=True)
class KernelInfo:
    """One kernel. `registers` and the static `shared_bytes` are None if no assembler ran.

    `block` and `cluster` are the shapes that the kernel requires, if it does.
    """

    name: str
    registers: int | None
    shared_bytes: int | None
    parameters: tuple[Parameter, ...]
    block: tuple[int, int, int] | None
    cluster: tuple[int, int, int] | None


@dataclass(frozen=True, repr=False)
class Binary:
    """What `nvsync.compile` returns.

    `ir` is the optimised IR and `ptx` its PTX. With no IR among the inputs, `ir` is empty and `ptx`
    is the first input. `extra_ptx` holds the other PTX that was linked in. `timings` gives the
    seconds of each stage, for reading: the stages may change.
    """

    arch: str
    ir: str
    ptx: str
    extra_ptx: tuple[str, ...]
    _cubin: bytes | None
    log: str = field(compare=False)
    warnings: tuple[NvsyncWarning, ...] = field(compare=False)
    timings: Mapping[str, float] = field(compare=False)

    def __repr__(self) -> str:
        return f"<Binary for {self.arch}: {', '.join(self.kernels) or 'no kernel'}>"

    @property
    def cubin(self) -> bytes:
        """The machine code."""
        if self._cubin is not None:
            return self._cubin
        if Target.parse(self.arch).sm < OLDEST_CUBIN_SM:
            raise TargetError(
                f"a cubin needs sm_{OLDEST_CUBIN_SM}, target is {self.arch}",
                cure="use the PTX, which the driver compiles as it loads",
            )
        raise CompileError("there is no cubin", cure="compile without assemble=False")

    @property
    def kernels(self) -> Mapping[str, KernelInfo]:
        """The kernels by name, in the order of the PTX."""
        return MappingProxyType(self._kernels)

    @cached_property
    def _kernels(self) -> dict[str, KernelInfo]:
        from nvsync.ptx.signatures import read_signatures

        usage = self._usage() if self._cubin else {}
        registers, shared_bytes = ({name: pair[i] for name, pair in usage.items()} for i in (0, 1))
        return {
            name: KernelInfo(
                name,
                registers.get(name),
                shared_bytes.get(name),
                tuple(Parameter(p.name, p.type, p.size) for p in kernel.parameters),
                kernel.reqntid,
                kernel.reqnctapercluster,
            )
            for text in (self.ptx, *self.extra_ptx)
            for name, kernel in read_signatures(text).kernels.items()
        }

    def _usage(self) -> dict[str, tuple[int, int]]:
        """Where a linker ran, only its figures include what the functions of other inputs use."""
        linked = LINKER_USAGE.findall(self.log)
        reserved = _RESERVED_SHARED_BYTES if linked and Target.parse(self.arch).sm == 90 else 0
        return {
            name: (int(registers), max(int(shared or 0) - reserved, 0))
            for name, registers, shared in linked or _PTXAS_USAGE.findall(self.log)
        }
