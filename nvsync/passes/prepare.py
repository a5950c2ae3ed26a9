"""The passes that run before the optimiser, in order."""

from __future__ import annotations

from collections.abc import Mapping

from nvsync.ir import IrModule
from nvsync.passes.aliasing import drop_noalias
from nvsync.passes.atomics import check_atomic, find_atomics, is_ordered, keep_atomics
from nvsync.passes.dependent_launch import check_non_coherent_loads
from nvsync.passes.flow import Flow
from nvsync.passes.header import check_short_pointers, check_stored_target
from nvsync.passes.libnvvm_intrinsics import replace_libnvvm_intrinsics
from nvsync.passes.line_tables import add_line_tables
from nvsync.passes.linking import check_address_spaces
from nvsync.passes.preflight import check_calls
from nvsync.passes.program import IrProgram
from nvsync.passes.repair import repair
from nvsync.passes.stack_guards import guard_atomics
from nvsync.passes.symbols import check_symbols
from nvsync.passes.synchronization import Synchronization
from nvsync.passes.tensor_maps import check_tensor_maps


def prepare(
    program: IrProgram, layouts: Mapping[IrModule, str], *, ir_lines: bool, guards_stack: bool
) -> None:
    """Checks and repairs the modules in place. `layouts` are those that their texts stated."""
    for module in program.modules:
        check_short_pointers(program, module, layouts[module])
    check_stored_target(program)
    check_address_spaces(program)
    for module in program.modules:
        check_symbols(program, module)
        check_calls(program, module)
    flow = Flow(program)
    check_tensor_maps(program, flow)
    atomics = find_atomics(program)
    for atomic in atomics:
        check_atomic(program, atomic)
    # This comes before any asm of our own is added, which needs no repair.
    synchronization = Synchronization(program, (a.function for a in atomics if is_ordered(a)))
    repair(program, synchronization)
    drop_noalias(program, flow, synchronization)
    check_non_coherent_loads(program, synchronization)
    if guards_stack:
        guard_atomics(program)
        atomics = find_atomics(program)
    keep_atomics(program, None if guards_stack else flow, atomics)
    replace_libnvvm_intrinsics(program)
    for module in program.modules:
        add_line_tables(module, ir_lines=ir_lines)
