"""Prints a program as a PTX kernel, whose one parameter points to the cells.

Each thread of the launch branches to its own code. Those that the program does not name only take
part in the CTA's and the cluster's barriers, and carry no order from one to another.
"""

from __future__ import annotations

from dataclasses import replace

from ir_tests.oracle.programs import (
    Atomic,
    Barrier,
    Comparison,
    Fence,
    If,
    Load,
    Operand,
    Program,
    Statement,
    Store,
    Thread,
    Trap,
    Until,
)

CELLS = 64
_OPPOSITE = {"eq": "ne", "ne": "eq", "ge": "lt", "lt": "ge"}


def launch_shape(program: Program) -> dict[str, int]:
    clusters = max(thread.cta for thread in program.threads) // program.cluster + 1
    warps = max(thread.tid for thread in program.threads) // 32 + 1
    return {"grid": clusters * program.cluster, "block": 32 * warps, "cluster": program.cluster}


class _Code:
    """A thread's instructions, as a format string with a field for each number and address."""

    def __init__(self, program: Program, thread: Thread, shared: frozenset[int]) -> None:
        self._program, self._thread, self._shared = program, thread, shared
        self.operands: list[int | tuple[str, int]] = []
        self.registers: dict[str, str] = {}
        self._lines: list[str] = []
        self._block(thread.body)
        self.template = "\n".join([*self._lines, "ret;"])

    def _operand(self, operand: Operand | tuple[str, int]) -> str:
        if isinstance(operand, str):
            return self.registers.setdefault(operand, f"%r{len(self.registers)}")
        self.operands.append(operand)
        return "{}"

    def _vector(self, operands: tuple[Operand, ...]) -> str:
        text = ", ".join(map(self._operand, operands))
        return text if len(operands) == 1 else "{{" + text + "}}"

    def _access(self, name: str, access: Load | Store | Atomic, width: int = 1) -> tuple[str, str]:
        space = "shared" if access.cell // 4 in self._shared else "global"
        order = "" if access.order == "weak" else f".{access.order}.{access.scope}"
        vector = f".v{width}" if width > 1 else ""
        return f"{name}{order}.{space}{vector}", f"[{self._operand((space, 4 * access.cell))}]"

    def _unless(self, condition: Comparison, label: str) -> None:
        left, right = self._operand(condition.left), self._operand(condition.right)
        self._lines.append(f"setp.{_OPPOSITE[condition.relation]}.u32 %p, {left}, {right};")
        self._lines.append(f"@%p bra {label};")

    def _block(self, body: tuple[Statement, ...]) -> None:
        emit = self._lines.append
        for statement in body:
            label = f"{{name}}_{len(self._lines)}"
            match statement:
                case Load(registers):
                    opcode, address = self._access("ld", statement, len(registers))
                    emit(f"{opcode}.u32 {self._vector(registers)}, {address};")
                case Store(_, values):
                    opcode, address = self._access("st", statement, len(values))
                    emit(f"{opcode}.u32 {address}, {self._vector(values)};")
                case Atomic(register, _, operation, value):
                    opcode, address = self._access("atom" if register else "red", statement)
                    inputs = (statement.expected, value) if operation == "cas" else (value,)
                    result = [self._operand(register)] if register else []
                    operands = ", ".join([*result, address, *map(self._operand, inputs)])
                    emit(f"{opcode}.{operation}.{'u' if operation == 'add' else 'b'}32 {operands};")
                case Fence(order, scope):
                    emit(f"fence.{order}.{scope};")
                case Barrier("warp"):
                    group, threads = self._program.group, self._program.threads
                    warp = [t for t in threads if group(t, "warp") == group(self._thread, "warp")]
                    emit(f"bar.warp.sync {self._operand(sum(1 << t.tid % 32 for t in warp))};")
                case Barrier("cta"):
                    emit("barrier.sync 0;")
                case Barrier(_, action, relaxed):
                    emit(f"barrier.cluster.{action}{'.relaxed' * relaxed};")
                case Trap():
                    emit("trap;")
                case If(condition, inner):
                    self._unless(condition, label)
                    self._block(inner)
                    emit(f"{label}:")
                case Until(condition, inner):
                    emit(f"{label}:")
                    self._block(inner)
                    self._unless(condition, label)


def _immediate(operand: int | tuple[str, int]) -> str:
    return str(operand) if isinstance(operand, int) else f"%{operand[0]}+{operand[1]}"


def _routine(name: str, codes: dict[int, _Code]) -> list[str]:
    """The code of one or more threads. An operand that differs among them goes in a register."""
    entries: dict[int, list[str]] = {index: [] for index in codes}
    fields = []
    for position, operands in enumerate(zip(*(c.operands for c in codes.values()), strict=True)):
        if len(set(operands)) == 1:
            fields.append(_immediate(operands[0]))
            continue
        fields.append(f"%k{position}" if isinstance(operands[0], int) else f"%a{position}")
        for entry, operand in zip(entries.values(), operands, strict=True):
            entry.append(
                f"mov.u32 {fields[-1]}, {operand};"
                if isinstance(operand, int)
                else f"add.u64 {fields[-1]}, %{operand[0]}, {operand[1]};"
            )
    lines = []
    for index, entry in entries.items():
        # Predicated, so that lanes which share the code reach it together.
        lines += [f"@%is{index} {line}" for line in entry]
    code = next(iter(codes.values()))
    lines += [f"mov.u32 {register}, 0;" for register in code.registers.values()]
    return [f"{name}:", *lines, *code.template.format(*fields, name=name).splitlines()]


def to_ptx(program: Program) -> str:
    shape = launch_shape(program)
    shared = program.shared if shape["grid"] == 1 else frozenset()
    lines = [
        ".reg .pred %p, %is<8>;",
        ".reg .b32 %id, %t, %r<64>, %k<64>;",
        ".reg .b64 %global, %shared, %a<64>;",
        "ld.param.u64 %global, [cells];",
        "cvta.to.global.u64 %global, %global;",
        "mov.u32 %t, %tid.x;",
        "mov.u32 %id, %ctaid.x;",
        "mad.lo.u32 %id, %id, 1000, %t;",
    ]
    if shared:
        lines += [f".shared .align 16 .b32 near[{CELLS}];", "mov.u64 %shared, near;"]
        lines.append("setp.eq.u32 %p, %t, 0;")
        lines += [
            f"@%p st.shared.v4.u32 [%shared+{16 * g}], {{0, 0, 0, 0}};" for g in sorted(shared)
        ]
        lines.append("bar.sync 0;")
    routines: dict[object, dict[int, _Code]] = {}
    for index, thread in enumerate(program.threads):
        code = _Code(program, thread, shared)
        kinds = tuple(isinstance(o, int) for o in code.operands)
        routines.setdefault((code.template, kinds) if program.merged else index, {})[index] = code
        lines.append(f"setp.eq.u32 %is{index}, %id, {1000 * thread.cta + thread.tid};")
    named = {"T" + "".join(map(str, codes)): codes for codes in routines.values()}
    for name, codes in named.items():
        first, *others = (f"%is{index}" for index in codes)
        lines += [f"or.pred %p, {'%p' if n else first}, {other};" for n, other in enumerate(others)]
        lines.append(f"@{'%p' if others else first} bra {name};")
    barriers = tuple(
        replace(statement, relaxed=statement.action == "arrive")
        for statement in program.threads[0].body
        if isinstance(statement, Barrier) and statement.level != "warp"
    )
    lines += _Code(program, Thread(0, 0, barriers), shared).template.splitlines()
    for name, codes in named.items():
        lines += _routine(name, codes)
    header = [".version 8.6", ".target sm_90", ".address_size 64"]
    header += [".visible .entry tiny(.param .u64 cells)"]
    if program.cluster > 1:
        header.append(f".reqnctapercluster {program.cluster}")
    body = [line if line.endswith(":") else f"    {line}" for line in lines]
    return "\n".join([*header, "{", *body, "}", ""])
