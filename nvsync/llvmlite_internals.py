"""Every use of llvmlite's private parts. Each is here because llvmlite has no public way.

They are the reason for llvmlite's upper bound in pyproject.toml: run the tests before raising it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # a worker needs only the binding, and a host only this
    from llvmlite import ir


def is_at_end(b: ir.IRBuilder) -> bool:
    """Whether the builder stands after the last instruction of its block."""
    return bool(b._anchor == len(b.block.instructions))


class Checkpoint:
    """The state of a builder and its module, before more is emitted."""

    def __init__(self, b: ir.IRBuilder) -> None:
        self._b, self._block, self._anchor = b, b.block, b._anchor
        function = b.block.parent
        module = function.parent
        self._terminator, self._length = b.block.terminator, len(b.block.instructions)
        self._sizes = len(function.blocks), len(module.globals), len(module.metadata)
        self._was_convergent = "convergent" in function.attributes

    def overrun_terminator(self) -> ir.Instruction | None:
        """The block's terminator, if something has since been emitted after it."""
        has_grown = self._anchor == self._length < len(self._block.instructions)
        return self._terminator if has_grown else None

    def restore(self) -> None:
        block, anchor = self._block, self._anchor
        blocks, globals_, metadata = self._sizes
        del block.instructions[anchor : anchor + len(block.instructions) - self._length]
        block.terminator = self._terminator
        self._b._block, self._b._anchor = block, anchor
        function, module = block.function, block.module
        del function.blocks[blocks:]
        if not self._was_convergent:
            function.attributes.discard("convergent")
        while len(module.globals) > globals_:
            name, _ = module.globals.popitem()
            module.scope._useset.discard(name)  # or a later call could not declare it again
        while len(module.metadata) > metadata:
            module.scope._useset.discard(module.metadata.pop().name)
            module._metadatacache.popitem()


def after_each_insertion(b: ir.IRBuilder, hook: Callable[[ir.Instruction], None]) -> None:
    """A builder keeps the first hook that it is given."""
    if "_insert" not in vars(b):
        b._insert = partial(_insert, b, hook)  # unlike a closure, it follows `b` into a copy


def _insert(b: ir.IRBuilder, hook: Callable[[Any], None], instruction: ir.Instruction) -> None:
    type(b)._insert(b, instruction)
    hook(instruction)


def before_each_printing(module: ir.Module, hook: Callable[[ir.Module], None]) -> None:
    """The latest hook runs first."""
    module._get_body_lines = partial(_print, module, hook, module._get_body_lines)


def _print(module: ir.Module, hook: Callable[[Any], None], lines: Callable[[], Any]) -> Any:
    hook(module)
    return lines()


def forget_printed_form(value: ir.Value) -> None:
    """For a value that has changed, since llvmlite prints each only once."""
    value._clear_string_cache()


def add_unlisted_attribute(call: ir.CallInstr, attribute: str) -> None:
    set.add(call.attributes, attribute)


def native_library_path() -> str:
    from llvmlite.binding import ffi

    return str(ffi.lib._name)


def free_pass_manager(manager: Any) -> None:
    """Its own close() finds the wrong `_dispose`, and leaks 75 kB a pipeline."""
    from llvmlite.binding import ModulePassManager, ffi

    if isinstance(manager, ModulePassManager):
        ffi.lib.LLVMPY_DisposeNewModulePassManger(manager)
    else:
        ffi.lib.LLVMPY_DisposeNewFunctionPassManger(manager)
    manager.detach()
