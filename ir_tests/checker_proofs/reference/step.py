"""One instruction as one thread sees it."""

from ir_tests.checker_proofs.reference.machine import RANK_STRIDE, SHARED_WINDOW
from ir_tests.checker_proofs.reference.ordering import CLUSTER, CTA, GPU, HarmError
from nvsync.ptx.model import Address, Float, Integer, Pair, Register, Special, Symbol, Vector

_SCOPES = {"cta": CTA, "cluster": CLUSTER, "gpu": GPU, "gl": GPU, "sys": GPU}


def flatten(operands):
    for operand in operands:
        if isinstance(operand, Pair):
            yield from (operand.first, operand.second)
        else:
            yield from operand.items if isinstance(operand, Vector) else [operand]


class Step:
    def __init__(self, machine, thread, instruction):
        self.machine, self.thread = machine, thread
        self.words, self.operands = instruction.qualifiers, instruction.operands

    def __getitem__(self, index):
        return self.value(self.operands[index])

    def has(self, *words):
        return any(word in self.words for word in words)

    def scope(self, default):
        return next((_SCOPES[word] for word in self.words if word in _SCOPES), default)

    def misuse(self, what):
        return HarmError("misuse", f"line {self.thread.line} {what}")

    def value(self, operand):
        match operand:
            case Register(name, negated):
                return self.thread.registers.get(name, 0) ^ negated
            case Integer(value) | Float(value):
                return value % (1 << 64)
            case Symbol(name, offset):
                return self.machine.symbols[name] + offset
            case Address(base, offset):
                return self.value(base) + offset
            case Special(name):
                return self._special(name[1:])

    def _special(self, name):
        machine, thread = self.machine, self.thread
        if name.endswith((".y", ".z")):
            return int(name.removeprefix("cluster_").startswith("n"))
        return {
            "tid": thread.tid,
            "ntid": machine.block,
            "laneid": thread.tid % 32,
            "ctaid": thread.cta,
            "nctaid": machine.grid,
            "cluster_ctarank": thread.cta % machine.cluster_size,
            "globaltimer": 0,
            "envreg1": machine.workspace >> 32,
            "envreg2": machine.workspace & 0xFFFFFFFF,
        }[name.removesuffix(".x")]

    def set(self, operand, value):
        if isinstance(operand, Register):
            kind = self.machine.kernel.registers[operand.name]
            width = 1 if kind == "pred" else int(kind[1:])
            self.thread.registers[operand.name] = int(value) % (1 << width)

    def place(self, index):
        return self.machine.place(self.thread, self[index])

    def watch(self, key):
        self.thread.watched.setdefault(key, self.machine.versions[key])

    def mapped(self, address, rank):
        window, offset = address // SHARED_WINDOW * SHARED_WINDOW, address % RANK_STRIDE
        return window + (rank + 1) * RANK_STRIDE + offset
