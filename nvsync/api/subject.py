"""Reads the kernel that `check` or `simulate` is to run."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from os import PathLike
from typing import TYPE_CHECKING, Any

from nvsync.api.options import DEFAULT_ARCH, require_integer
from nvsync.errors import InputError, NvsyncWarning
from nvsync.launches import LaunchShape, Sizes, launch_shape
from nvsync.launches.triton import TritonKernel, is_triton_kernel
from nvsync.ptx.model import Function, Module
from nvsync.ptx.module import read_module
from nvsync.reports import Sources, find_kernel, parameter_index, parameter_names, source_name
from nvsync.simulator.arguments import GivenFields
from nvsync.source import Source, read_source
from nvsync.target import Target
from nvsync.toolchain.binary import Binary
from nvsync.toolchain.job import is_ptx, text_of

if TYPE_CHECKING:
    from nvsync.source import SourceLike

_FIELD = re.compile(r"(?:([0-9]{1,9})|(.+))\+([0-9]{1,9})")  # of a struct, by its offset


@dataclass(frozen=True)
class Subject:
    """A kernel among its modules. `file` names the input, and `ir` is what was compiled."""

    modules: Sequence[Module]
    kernel: Function
    sources: Sources
    file: str
    repairs: Sequence[NvsyncWarning]
    ir: str
    shared: int = 0  # the dynamic shared memory that its compiler asks for
    binary_arch: str | None = None

    @property
    def arch(self) -> str:
        """Of the GPU, which may be newer than the PTX's own target."""
        return self.binary_arch or self.modules[0].target

    @cached_property
    def names(self) -> list[str | None]:
        """Of the parameters, in the source. None for one that has only a number."""
        if not self.ir:
            return parameter_names(self.kernel, self.sources)
        from nvsync.ir import parameter_names as names_in_ir

        return parameter_names(self.kernel, self.sources, names_in_ir(self.ir, self.kernel.name))

    def in_order(self, arguments: Sequence[Any], args: object) -> list[Any]:
        """With None for one that is not given."""
        given = self._by_index(arguments, args)
        return [given.get(index) for index in range(len(self.kernel.parameters))]

    def all_given(self, arguments: Sequence[Any], args: object) -> Sequence[Any]:
        if isinstance(args, tuple) and not args:
            return arguments
        given = self._by_index(arguments, args)
        for index in range(len(self.kernel.parameters)):
            if index not in given:
                raise InputError(f"{self._parameter(index)} is not given")
        return [given[index] for index in sorted(given)]

    def shape(
        self,
        grid: Sizes | None,
        block: Sizes | None,
        cluster: Sizes | None,
        resident: int | None,
        cooperative: bool,
        *,
        widest_block: bool = False,
    ) -> LaunchShape:
        shape = launch_shape(
            self.kernel, grid, block, cluster, target=self.arch, widest_block=widest_block
        )
        if resident is not None:
            require_integer("resident", resident, prod(shape.cluster or ()))
            if cooperative and resident < prod(shape.grid):
                raise InputError(
                    f"a cooperative launch needs all its {prod(shape.grid)} CTAs to be resident",
                    cure=f"launch at most {resident}",
                )
        return shape

    def _by_index(self, arguments: Sequence[Any], args: object) -> dict[int, Any]:
        if not isinstance(args, Mapping | list | tuple):
            raise InputError(f"args must be a list or a dict, not {type(args).__name__}")
        keyed = args.items() if isinstance(args, Mapping) else enumerate(args)
        given: dict[int, Any] = {}
        for key, value in [*enumerate(arguments), *keyed]:
            field = _FIELD.fullmatch(key) if isinstance(key, str) else None
            index = self._index(int(field[1]) if field and field[1] else field[2] if field else key)
            if field and not self.kernel.parameters[index].is_array:
                raise InputError(
                    f"{self._parameter(index)} is no struct, so it has no field {key!r}"
                )
            into, place = (
                (given.setdefault(index, GivenFields()), int(field[3])) if field else (given, index)
            )
            if (field and not isinstance(into, GivenFields)) or place in into:
                raise InputError(f"{self._parameter(index)} is given twice")
            into[place] = value
        return given

    def _index(self, key: object) -> int:
        if isinstance(key, int) and 0 <= key < len(self.kernel.parameters):
            return key  # with no need to read the names
        return parameter_index(self.kernel, self.names, key)

    def _parameter(self, index: int) -> str:
        return f"parameter {index} of {source_name(self.kernel.name)}"


class _TritonSubject(Subject):
    """Its arguments are those of the Python function, and its grid counts programs."""

    def __init__(self, triton: TritonKernel) -> None:
        plain = read_subject(Source(f"<ptx of {triton.name}>", triton.ptx.encode()), None, None)
        super().__init__(**vars(replace(plain, shared=triton.shared)))
        self._triton, self._names = triton, list[str | None]()

    @property
    def names(self) -> list[str | None]:
        """Known once the arguments are, since a descriptor's rank says how many it becomes."""
        return self._names

    def in_order(self, arguments: Sequence[Any], args: object) -> list[Any]:
        given = self._triton.given(arguments, args)
        self._names[:] = (name for name, _ in given)
        return [value for _, value in given]

    all_given = in_order

    def shape(
        self,
        grid: Sizes | None,
        block: Sizes | None,
        cluster: Sizes | None,
        *rest: Any,
        **named: Any,
    ) -> LaunchShape:
        ctas = None if grid is None else self._triton.grid(grid)
        return super().shape(
            ctas, block or self._triton.block, cluster or self._triton.cluster, *rest, **named
        )


def read_subject(
    source: Binary | SourceLike, arch: str | Target | None, kernel: str | None
) -> Subject:
    if is_triton_kernel(source):
        return _TritonSubject(TritonKernel(source))
    texts, own, binary = read_ptx(source, arch)
    is_module = not isinstance(source, Binary | Source | str | bytes | PathLike)
    modules = [read_module(text, name=name) for name, text in texts.items()]
    return Subject(
        modules,
        find_kernel(modules, kernel),
        Sources({**own, **texts}, is_trusted=is_module),
        next(iter(own or texts)),
        binary.warnings if binary else (),
        binary.ir if binary else "",
        binary_arch=binary.arch if binary else None,
    )


def read_ptx(
    source: Binary | SourceLike, arch: str | Target | None
) -> tuple[dict[str, str], dict[str, str], Binary | None]:
    """The PTX and the text of any IR, by name, and the binary. IR is compiled with its lines."""
    arch = None if arch is None else Target.parse(arch)
    if isinstance(source, Binary):
        return _texts(source, "<ptx"), {}, source
    if is_ptx(read := read_source(source)):
        return {read.name: text_of(read)}, {}, None
    binary = _compile(read, arch)
    own = {} if read.is_bitcode else {read.name: read.text}
    return _texts(binary, f"<ptx of {read.name.strip('<>')}"), own, binary


def _texts(binary: Binary, name: str) -> dict[str, str]:
    others = {f"{name} {number}>": text for number, text in enumerate(binary.extra_ptx, 2)}
    return {f"{name}>": binary.ptx, **others}


def _compile(source: Source, arch: str | Target | None) -> Binary:
    from nvsync.api.compiling import compile_quietly
    from nvsync.toolchain.pipeline import own_target

    # The local GPU has no say, so that every machine gives the same verdict.
    return compile_quietly(source, arch or own_target([source]) or DEFAULT_ARCH, lines=True)
