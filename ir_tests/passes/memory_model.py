"""Atomic instructions in IR, and a judge of their PTX after the ISA's memory consistency model."""

from itertools import product
from typing import NamedTuple

from ir_tests.passes.tools import kernel

INTEGERS = ["i8", "i16", "i32", "i64"]
FLOATS = ["half", "bfloat", "float", "double"]
INTEGER_OPERATIONS = [
    *("xchg", "add", "sub", "and", "nand", "or", "xor", "max", "min", "umax", "umin"),
    *("uinc_wrap", "udec_wrap", "usub_cond", "usub_sat"),
]
FLOAT_OPERATIONS = ["xchg", "fadd", "fsub", "fmax", "fmin", "fmaximum", "fminimum"]
OPERATIONS = [
    *product([*INTEGER_OPERATIONS, "cmpxchg", "load", "store"], INTEGERS),
    *product([*FLOAT_OPERATIONS, "load", "store"], FLOATS),
    *product(["xchg", "cmpxchg", "load", "store"], ["ptr", "ptr addrspace(1)"]),
    *product(["fadd", "fmax"], ["<2 x half>", "<2 x float>"]),
]
WIDE_OPERATIONS = list(product(["xchg", "add", "umax", "cmpxchg", "load", "store"], ["i128"]))
ORDERINGS = ["monotonic", "acquire", "release", "acq_rel", "seq_cst"]
SCOPES = {"singlethread": "cta", "block": "cta", "cluster": "cluster", "device": "gpu", "": "sys"}
SPACES = [0, 1, 3, 7]
_WIDTH = {"cta": 0, "cluster": 1, "gpu": 2, "gl": 2, "sys": 3}
_BYTES = {"i8": 1, "i16": 2, "half": 2, "bfloat": 2, "i32": 4, "float": 4, "<2 x half>": 4}


class Access(NamedTuple):
    operation: str
    type: str
    ordering: str
    scope: str
    space: int
    value: str = "%v"

    @property
    def exists(self):
        unlawful = {"load": ("release", "acq_rel"), "store": ("acquire", "acq_rel")}
        return self.ordering not in unlawful.get(self.operation, ())

    def exists_on(self, sm):
        needs_hopper = self.scope == "cluster" or self.space == 7 or self.type == "i128"
        return self.exists and (sm >= 90 or not needs_hopper)

    def instruction(self, address="%p"):
        """Its result, if it has one, is `%old`."""
        pointer, value = f"ptr addrspace({self.space}) {address}", f"{self.type} {self.value}"
        order = f'syncscope("{self.scope}") ' * bool(self.scope) + self.ordering
        align = f"align {_BYTES.get(self.type, 16 if self.type == 'i128' else 8)}"
        if self.operation == "load":
            return f"%old = load atomic {self.type}, {pointer} {order}, {align}"
        if self.operation == "store":
            return f"store atomic {value}, {pointer} {order}, {align}"
        if self.operation == "cmpxchg":
            return (
                f"%pair = cmpxchg {pointer}, {self.type} %expected, {value} {order} monotonic\n"
                f"%old = extractvalue {{{self.type}, i1}} %pair, 0"
            )
        return f"%old = atomicrmw {self.operation} {pointer}, {value} {order}"

    def kernel(self, name):
        keep = f"store {self.type} %old, ptr addrspace(1) %out" * (self.operation != "store")
        parameters = (
            f"ptr addrspace(1) %out, ptr addrspace({self.space}) %p,"
            f" {self.type} %v, {self.type} %expected"
        )
        return kernel(f"{self.instruction()}\n{keep}", parameters, name=name)

    def fault(self, opcodes, sm):
        """Why these opcodes are weaker than the IR, or None."""
        parts = [set(opcode.split(".")) for opcode in opcodes]
        strong = {"atom", "red", "relaxed", "acquire", "release", "volatile"}
        places = [i for i, p in enumerate(parts) if p & strong and not p & {"fence", "membar"}]
        if not places:
            return "no strong access"
        before, access, after = parts[: places[-1]], parts[places[-1]], parts[places[-1] + 1 :]
        if not self._reaches(access) and sm >= 60:  # older GPUs have no scopes on atom
            return "too narrow a scope"
        if self.ordering == "seq_cst" and not self._fenced(before, "sc"):
            return "no fence.sc"
        releases = self.ordering in ("release", "acq_rel") and not access & {"release", "acq_rel"}
        if releases and not self._fenced(before, "sc", "acq_rel", "release"):
            return "no release"
        acquires = self.ordering in ("acquire", "acq_rel", "seq_cst") and self.operation != "store"
        if acquires and not access & {"acquire", "acq_rel"}:
            return None if self._fenced(after, "sc", "acq_rel", "acquire") else "no acquire"
        return None

    def _reaches(self, parts):
        default = _WIDTH["sys" if "volatile" in parts else "gpu"]
        width = next((_WIDTH[part] for part in parts if part in _WIDTH), default)
        # No thread outside the cluster can touch shared memory.
        is_private = self.space in (3, 7) and parts.isdisjoint(["fence", "membar"])
        needed = _WIDTH[SCOPES[self.scope]]
        return width >= (min(needed, _WIDTH["cluster"]) if is_private else needed)

    def _fenced(self, instructions, *kinds):
        fences = (p for p in instructions if "membar" in p or ("fence" in p and p & set(kinds)))
        return any(map(self._reaches, fences))
