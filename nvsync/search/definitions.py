"""Which instructions may have written the register that another one reads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from nvsync.ptx.flow import Block, Op, Routine, closure
from nvsync.ptx.model import Function, Module, Operand, Register
from nvsync.reports.never_ran import reachable


class Definitions:
    """Of a kernel and of all the functions that it names."""

    def __init__(self, modules: Sequence[Module], kernel: Function) -> None:
        functions = reachable(modules, [kernel])
        self.routines = [Routine(f, file) for f, file in functions if f.is_defined]
        self.ops = [op for routine in self.routines for op in routine.ops]
        self._reaching: dict[tuple[Op, int], tuple[Op, ...]] = {}
        for routine in self.routines:
            self._link(routine)

    def of(self, op: Op, operand: Operand | None) -> list[tuple[Op, int]]:
        """The writers of an operand of `op`, with its slot. None unless it is a register."""
        if not isinstance(operand, Register):
            return []
        slot = op.routine.slots[operand.name]
        return [(writer, slot) for writer in self.writers(op, slot)]

    def writers(self, op: Op, slot: int) -> tuple[Op, ...]:
        return self._reaching.get((op, slot), ())

    def slice(self, op: Op, opcodes: frozenset[str]) -> set[Op]:
        """What `op` reads, and so on through instructions with these opcodes."""

        def earlier(each: Op) -> list[Op]:
            is_passed = each is op or each.instruction.opcode in opcodes
            return [w for slot in each.reads if is_passed for w in self.writers(each, slot)]

        return closure([op], earlier)

    def feeds_itself(self, op: Op, opcodes: frozenset[str]) -> bool:
        """Whether it reads what it wrote a lap ago, through instructions with these opcodes."""
        passed = (each for each in self.slice(op, opcodes) if each.instruction.opcode in opcodes)
        return any(op in self.writers(each, slot) for each in passed for slot in each.reads)

    def _link(self, routine: Routine) -> None:
        """A set of writes is an integer, with a bit for each."""
        writes = [(op, slot) for op in routine.ops for slot in op.writes]
        bits = {write: 1 << at for at, write in enumerate(writes)}
        of_slot: dict[int, int] = defaultdict(int)
        for write, bit in bits.items():
            of_slot[write[1]] |= bit

        def after(op: Op, reaching: int) -> int:
            for slot in op.writes:
                reaching &= -1 if op.instruction.guard else ~of_slot[slot]
                reaching |= bits[op, slot]
            return reaching

        entering: dict[Block, int] = dict.fromkeys(routine.blocks, 0)
        stale = set(routine.blocks)
        while stale:
            for block in filter(stale.__contains__, routine.blocks):
                stale.remove(block)
                reaching = entering[block]
                for op in block.ops:
                    reaching = after(op, reaching)
                for later in block.successors:
                    if reaching & ~entering[later]:
                        entering[later] |= reaching
                        stale.add(later)
        for block, reaching in entering.items():
            for op in block.ops:
                for slot in op.reads:
                    found, rest = [], reaching & of_slot[slot]
                    while rest:
                        found.append(writes[rest.bit_length() - 1][0])
                        rest ^= 1 << rest.bit_length() - 1
                    self._reaching[op, slot] = tuple(found)
                reaching = after(op, reaching)
