"""Architectures, PTX ISA versions, and what an operation requires of them.

A PTX ISA version is an integer: 86 stands for 8.6.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from nvsync.errors import TargetError

__all__ = ["Dialect", "Target"]

Dialect = Literal["libnvvm", "llvm20", "llvm21", "llvm22"]
DIALECTS: tuple[Dialect, ...] = get_args(Dialect)  # oldest reader first

# Named metadata whose nodes are `!{!"sm_90a", !"llvm22"}`; the architecture may be empty.
TARGET_METADATA = "nvsync.target"
# `compile` turns this marker into line tables. Unlike real debug info it cannot clash with what
# the host adds before or after, and every other reader ignores it.
LINE_METADATA = "nvsync.line"
TRIPLE = "nvptx64-nvidia-cuda"

MAX_THREADS = 1024  # of a CTA
WARPGROUP = 128  # threads
MAX_CLUSTER_CTAS = 16
PORTABLE_CLUSTER_CTAS = 8  # a kernel must opt in to more
OLDEST_CUBIN_SM = 75  # nvJitLink 13 assembles for nothing older
_OLDEST_PTX = {
    50: 60, 52: 60, 53: 60, 60: 60, 61: 60, 62: 60, 70: 60, 72: 61, 75: 63,
    80: 70, 86: 71, 87: 74, 88: 90, 89: 78, 90: 78,
    100: 86, 103: 88, 107: 94, 110: 90, 120: 87, 121: 88,
}  # fmt: skip
_SHARED_KIB = {
    50: 48, 52: 48, 53: 48, 60: 48, 61: 48, 62: 48, 70: 96, 72: 96, 75: 64,
    80: 163, 86: 99, 87: 163, 88: 99, 89: 99, 90: 227,
    100: 227, 103: 227, 107: 227, 110: 227, 120: 99, 121: 99,
}  # fmt: skip
_OLDEST_PTX_OF_SUFFIX = {"": 0, "a": 80, "f": 88}


def ptx_version_text(version: int) -> str:
    return f"{version // 10}.{version % 10}"


@dataclass(frozen=True, order=True)
class Target:
    """An architecture. Suffix `a` adds the features of one chip, `f` those of its family.

    It equals its name, so `local_target() in targets(module)` and `== "sm_90a"` mean what they say.
    """

    sm: int
    suffix: str = ""

    @staticmethod
    def parse(arch: str | Target) -> Target:
        """The target named `arch`, such as "sm_90a"."""
        target = TARGETS.get(str(arch))
        if target is None:
            raise TargetError(f"unknown target {arch!r}", cure=f"use one of {', '.join(TARGETS)}")
        return target

    @cached_property
    def _name(self) -> str:
        return f"sm_{self.sm}{self.suffix}"

    def __str__(self) -> str:
        return self._name

    def __eq__(self, other: object) -> bool:
        return self._name == getattr(other, "_name", other)

    def __hash__(self) -> int:
        return hash(self._name)

    @property
    def oldest_ptx(self) -> int:
        """The first PTX ISA that has this target: 86 stands for 8.6."""
        return max(_OLDEST_PTX[self.sm], _OLDEST_PTX_OF_SUFFIX[self.suffix])

    @property
    def shared_bytes(self) -> int:
        """The most shared memory that a CTA can have, static and dynamic together."""
        return _SHARED_KIB[self.sm] << 10

    @property
    def llvm_name(self) -> str:
        """What LLVM 22 generates for. A chip that it lacks gets the code of its family."""
        return f"sm_100{self.suffix and 'f'}" if self.sm == 107 else self._name

    def runs_on(self, other: Target) -> bool:
        """Whether all code written for this target can be compiled for `other`."""
        if self.suffix == "a":
            return other == self
        if self.suffix == "f" and not (other.suffix and other.sm // 10 == self.sm // 10):
            return False
        return other.sm >= self.sm


TARGETS: dict[str, Target] = {
    f"sm_{sm}{suffix}": Target(sm, suffix)
    for sm in _OLDEST_PTX
    for suffix, since in (("", 0), ("a", 90), ("f", 100))
    if sm >= since
}


@dataclass(frozen=True)
class Needs:
    """The targets that have an operation, and the oldest PTX ISA that spells it."""

    targets: frozenset[Target]
    ptx: int

    def __and__(self, other: Needs) -> Needs:
        return Needs(self.targets & other.targets, max(self.ptx, other.ptx))

    def __or__(self, other: Needs) -> Needs:
        return Needs(self.targets | other.targets, min(self.ptx, other.ptx))

    def __str__(self) -> str:
        return describe_targets(self.targets)

    def allows(self, target: Target) -> bool:
        return target in self.targets


def needs(archs: int | str, ptx: int = 60) -> Needs:
    """`needs(90, 80)` is sm_90 or later with PTX ISA 8.0; `needs("90a 100f")` is either one."""
    oldest = [TARGETS[f"sm_{arch}"] for arch in str(archs).split()]
    targets = (target for target in TARGETS.values() if any(o.runs_on(target) for o in oldest))
    return Needs(frozenset(targets), ptx)


ANY = needs(50)
CLUSTERS = needs(90, 78)


def lacking(what: str, needs: Needs, target: Target) -> TargetError:
    return TargetError(
        f"{what} needs {needs}, target is {target}",
        cure=f"build for {needs}, or do without it on this target",
    )


def describe_targets(targets: Iterable[Target]) -> str:
    """The fewest names that cover `targets`, such as "sm_90" or "sm_90a or sm_100f"."""
    ordered = sorted(targets)
    roots = [str(t) for t in ordered if not any(o != t and o.runs_on(t) for o in ordered)]
    if len(roots) < 2:
        return roots[0] if roots else "a target that does not exist"
    return f"{', '.join(roots[:-1])} or {roots[-1]}"
