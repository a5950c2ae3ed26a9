"""The architectures that a module can be compiled for."""

from __future__ import annotations

from nvsync.api.compiling import OneOrMany, compile_quietly, read_sources
from nvsync.errors import CompileError, TargetError, ToolchainError
from nvsync.target import TARGETS

__all__ = ["targets"]


def targets(source: OneOrMany) -> set[str]:
    """The names of the targets for which `compile(source, name)` succeeds.

    The pre-flight rules most others out at once. Each remaining target is really compiled for,
    so the answer also holds for instructions that nvsync has no record of.

    Raises:
        InputError: An input is unreadable, or is not valid IR or PTX.
        CompileError: It compiles for no target, and not just for want of an operation.
        ToolchainError: It compiles for no target, and a tool is missing or too old.
    """
    sources = read_sources(source)
    found: set[str] = set()
    fault = None
    for name in TARGETS:
        try:
            compile_quietly(sources, name, cache=False)
        except TargetError:
            continue
        except (CompileError, ToolchainError) as error:
            fault = error
        else:
            found.add(name)
    if fault and not found:
        raise fault
    return found
