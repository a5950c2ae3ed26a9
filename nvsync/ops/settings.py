"""What builders know about a module: its target, its dialect and its kernels' shapes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TypeVar

from llvmlite import ir

from nvsync.errors import BuilderError, TargetError
from nvsync.target import DIALECTS, MAX_THREADS, TARGET_METADATA, TRIPLE, Dialect, Target

__all__ = ["get_target", "set_target"]

T = TypeVar("T")

# libNVVM refuses a module that states no layout.
_LIBNVVM_LAYOUT = (
    "e-p:64:64:64-i1:8:8-i8:8:8-i16:16:16-i32:32:32-i64:64:64-i128:128:128-f32:32:32-f64:64:64"
    "-v16:16:16-v32:32:32-v64:64:64-v128:128:128-n16:32:64"
)


@dataclass
class Settings:
    target: Target | None = None
    dialect: Dialect = "llvm22"
    dialect_in_use: bool = False
    record_lines: bool = False
    # By kernel name: the exact block and cluster shapes, and the most threads a block may have.
    blocks: dict[str, tuple[int, int, int]] = field(default_factory=dict)
    clusters: dict[str, tuple[int, int, int]] = field(default_factory=dict)
    max_threads: dict[str, int] = field(default_factory=dict)
    # By function, until it becomes a kernel: the largest constant count of a CTA barrier.
    barrier_counts: dict[str, int] = field(default_factory=dict)
    # State that one family or protocol keeps for the module, under a key of its own.
    state: dict[str, Any] = field(default_factory=dict)
    function_states: dict[tuple[str, type], Any] = field(default_factory=dict)


def settings_of(module: ir.Module) -> Settings:
    # Kept on the module itself, so that they follow it through copy and pickle.
    settings: Settings | None = getattr(module, "_nvsync_settings", None)
    if settings is None:
        if not isinstance(module, ir.Module):
            raise BuilderError(f"expected an llvmlite ir.Module, not {type(module).__name__}")
        settings = module._nvsync_settings = Settings()
    return settings


def function_state(b: ir.IRBuilder, kind: type[T]) -> T:
    """The one `kind()` in which a family or protocol remembers what the function has done."""
    state: T = settings_of(b.module).function_states.setdefault((b.function.name, kind), kind())
    return state


def most_threads(b: ir.IRBuilder) -> int:
    return settings_of(b.module).max_threads.get(b.function.name, MAX_THREADS)


def set_target(
    module: ir.Module, arch: str | Target | None, *, dialect: Dialect = "llvm22"
) -> None:
    """Says which GPU the module is for, and which LLVM will read it.

    Builders then refuse what `arch` lacks, or emit an equivalent that it has. With no `arch` they
    emit the native form and `compile` does the gating. Call this before the first builder.
    """
    target = None if arch is None else Target.parse(arch)
    if dialect not in DIALECTS:
        raise BuilderError(f"unknown dialect {dialect!r}", cure=f"use one of {', '.join(DIALECTS)}")
    settings = settings_of(module)
    if TARGET_METADATA in module.namedmetadata:
        if (target, dialect) == (settings.target, settings.dialect):
            return
        raise TargetError(
            f"the module's target is already {settings.target or 'open'} ({settings.dialect})",
            cure="build one module for each target",
        )
    if settings.dialect_in_use and dialect != settings.dialect:
        raise BuilderError(
            f"builders have already emitted {settings.dialect} IR, which {dialect} would misread",
            cure="call set_target before the first builder",
        )
    settings.target, settings.dialect = target, dialect
    module.add_named_metadata(TARGET_METADATA, [str(target or ""), dialect])
    if module.triple in ("", "unknown-unknown-unknown"):
        module.triple = TRIPLE
    if dialect == "libnvvm" and not module.data_layout:
        module.data_layout = _LIBNVVM_LAYOUT


def get_target(module: ir.Module) -> Target | None:
    """The architecture given to `set_target`, if any."""
    return settings_of(module).target
