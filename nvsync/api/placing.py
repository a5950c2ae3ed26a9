"""`place_barriers`: IR in, the same IR with the barriers that its shared memory needs out."""

from __future__ import annotations

import os
from codecs import BOM_UTF8
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from nvsync.errors import InputError, Location, NvsyncWarning, PlacementError
from nvsync.launches.shape import Sizes, dim3
from nvsync.passes.program import IrProgram
from nvsync.passes.written import Written
from nvsync.placement import messages
from nvsync.placement.plan import Addition, BarrierPlan, memory_of
from nvsync.placement.rewriting import Rewriting, dialect_of
from nvsync.source import Source, read_source, with_line_feeds
from nvsync.target import DIALECTS, TARGETS, Dialect
from nvsync.toolchain.bitcode import bitcode_to_text
from nvsync.toolchain.job import is_ptx
from nvsync.toolchain.reading import invalid, read

if TYPE_CHECKING:
    from nvsync.source import SourceLike

__all__ = ["AddedBarrier", "LeftAlone", "Placed", "place_barriers"]


@dataclass(frozen=True)
class AddedBarrier:
    """A barrier, and two accesses to `memory` that it separates, at their source lines.

    It stands before the statement of the input at `location`.
    """

    scope: Literal["cta", "warp"]
    location: Location
    first: Location
    second: Location
    memory: str
    reason: str

    def __str__(self) -> str:
        kind = "a warp barrier" if self.scope == "warp" else "a barrier"
        return f"{Location(self.location.file, self.location.line)}: {kind} {self.reason}"


@dataclass(frozen=True)
class LeftAlone:
    """Memory that the kernel orders by other means, such as the one at `location`."""

    memory: str
    guarded_by: str
    location: Location

    def __str__(self) -> str:
        place = Location(self.location.file, self.location.line)
        return f"{place}: {messages.left_alone(self.memory, self.guarded_by)}"


@dataclass(frozen=True)
class Placed:
    """The result of `place_barriers`. `removed` are the barriers that were pruned."""

    source: Source = field(repr=False)
    data: bytes = field(repr=False)
    added: tuple[AddedBarrier, ...] = ()
    removed: tuple[Location, ...] = ()
    left_alone: tuple[LeftAlone, ...] = ()
    warnings: tuple[NvsyncWarning, ...] = ()

    @property
    def changed(self) -> bool:
        """Whether `data` differs from the input, as it always does from bitcode."""
        return self.data != self.source.data

    @property
    def text(self) -> str:
        """`data` as text. Bytes that are not UTF-8 become surrogate escapes."""
        return self.data.decode("utf-8", "surrogateescape")

    def write(self, path: str | os.PathLike[str]) -> None:
        """Writes `data` to a file, whole or not at all."""
        from nvsync.api.files import replace_file

        replace_file(path, self.data)


def place_barriers(
    source: SourceLike,
    *,
    block: Sizes | None = None,
    prune: bool = False,
    to: Dialect | None = None,
) -> Placed:
    """Adds barriers, so that the whole CTA seems to make each shared access before the next.

    Args:
        source: An `ir.Module`, IR text, bitcode or a path. It is left as it is.
        block: The only block that the result is for. The default is each kernel's required one,
            or else any.
        prune: Also removes the plain barriers that order nothing, in global memory either.
        to: The dialect of the new barriers. The default is the module's.

    Raises:
        InputError: The input is unreadable, or is not valid IR.
        PlacementError: Two accesses surely conflict where only some threads would reach a barrier.
    """
    placed, errors = attempt(source, block, prune, to)
    if errors:
        raise errors[0]
    return placed


def attempt(
    given: SourceLike, block: Sizes | None, prune: bool, to: Dialect | None
) -> tuple[Placed, list[PlacementError]]:
    """With errors, the result holds the input and the warnings."""
    if to is not None and to not in DIALECTS:
        raise InputError(f"unknown dialect {to!r}", cure=f"use one of {', '.join(DIALECTS)}")
    sizes = None if block is None else dim3("block", block)
    source = text = read_source(given)
    if source.is_bitcode:
        text = Source(source.name, bitcode_to_text(source).encode("utf-8", "surrogateescape"))
    elif is_ptx(source):
        cure = "pass the LLVM IR that it came from; `nvsync check` reads PTX"
        raise InputError(
            "barriers are placed in IR, and this is PTX", location=Location(source.name), cure=cure
        )
    reading = read(text)
    if reading.complaint:
        raise invalid(reading)
    module = reading.module()
    plan = BarrierPlan(IrProgram([module], max(TARGETS.values())), sizes, bool(prune))
    errors, warnings = messages.diagnostics(plan)
    if module.definitions and not plan.kernels:
        warnings.append(messages.no_kernel(module.definitions[0]))
    left_alone = tuple(
        LeftAlone(memory.name, what, instruction.location)
        for (memory, what), instruction in plan.left_alone.items()
    )
    if errors or not (plan.additions or plan.removals or plan.pinned):
        return Placed(source, text.data, (), (), left_alone, tuple(warnings)), errors
    # Text may be for any reader, and all of them take the old names.
    is_text = isinstance(given, Source | str | bytes | os.PathLike) and not source.is_bitcode
    dialect = to or dialect_of(module, text.text, "llvm20" if is_text else "llvm22")
    assert isinstance(module.origin, Written)
    edited = Rewriting(text.text, module.origin, dialect).apply(plan)
    data = BOM_UTF8 * text.data.startswith(BOM_UTF8) + edited.encode("utf-8", "surrogateescape")
    if with_line_feeds(text.data) != text.data:
        data = data.replace(b"\n", b"\r")
    added = sorted(map(_described, plan.additions), key=lambda each: _order(each.location))
    removed = sorted((barrier.ir_location for barrier in plan.removals), key=_order)
    return Placed(source, data, tuple(added), tuple(removed), left_alone, tuple(warnings)), []


def _described(addition: Addition) -> AddedBarrier:
    before, is_wide, hazard = addition
    return AddedBarrier(
        "cta" if is_wide else "warp",
        before.ir_location,
        hazard.first.instruction.location,
        hazard.second.instruction.location,
        memory_of(hazard.first, hazard.second).name,
        messages.reason(hazard),
    )


def _order(location: Location) -> tuple[int, int]:
    return location.line or 0, location.column or 0
