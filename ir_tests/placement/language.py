"""A tiny language with no barriers: its IR, and what it means if all threads move in step.

An expression is a number, a name, or `(operator, operands...)`. The names `t` and `threads`, and
the parameters `n` and `m`, are given. A statement is one of

    ("set", name, value)            ("load", name, array, index)
    ("store", array, index, value)  ("atomic", operation, array, index, value)
    ("if", condition, then, else)   ("while", condition, body)
    ("call", body)                  ("asm", load or store)          ("sync",)

An array is "a" or "b", or `("pick", condition)` for one of the two. Each thread ends by writing
`x` to the output.
"""

import itertools
import operator

import numpy as np

import nvsync

SIZE = 512
NAMES = ("x", "y", "i", "j", "k", "p", "q")
_COMPARISONS = {"slt": operator.lt, "sle": operator.le, "sgt": operator.gt, "sge": operator.ge}
_COMPARISONS |= {"eq": operator.eq, "ne": operator.ne}
_COMPARISONS["ult"] = lambda a, b: a.view(np.uint32) < b.view(np.uint32)
_OPERATORS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "shl": np.left_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "ashr": np.right_shift,
    "lshr": lambda a, b: (a.view(np.uint32) >> b.view(np.uint32)).view(np.int32),
    "urem": lambda a, b: (a.view(np.uint32) % b.view(np.uint32)).view(np.int32),
    "srem": np.fmod,
    "sdiv": lambda a, b: (a - np.fmod(a, b)) // b,
    "select": lambda c, a, b: np.where(c != 0, a, b),
    **_COMPARISONS,
}
_ATOMICS = {"add": np.add, "max": np.maximum, "xor": np.bitwise_xor}


class _Writer:
    """Unoptimised IR: each name is a stack slot, which a called body reaches through a pointer."""

    def __init__(self, block):
        self.block, self.functions, self.lines, self.count = block, [], [], itertools.count()

    def emit(self, text):
        name = f"%v{next(self.count)}"
        self.lines.append(f"  {name} = {text}")
        return name

    def value(self, e):
        if isinstance(e, int):
            return str(e)
        if e in ("t", "threads"):
            return self.emit(f"call i32 @llvm.nvvm.read.ptx.sreg.{'n' * (e != 't')}tid.x()")
        if isinstance(e, str):
            return f"%{e}" if e in "nm" else self.emit(f"load i32, ptr %{e}")
        op, *operands = e
        if op == "t":
            return self.emit(f"call i32 @llvm.nvvm.read.ptx.sreg.tid.{operands[0]}()")
        if op in _COMPARISONS:
            return self.emit(f"zext i1 {self.test(e)} to i32")
        if op == "select":
            test, a, b = self.test(operands[0]), *map(self.value, operands[1:])
            return self.emit(f"select i1 {test}, i32 {a}, i32 {b}")
        return self.emit(f"{op} i32 {', '.join(map(self.value, operands))}")

    def test(self, e):
        op, a, b = e if isinstance(e, tuple) and e[0] in _COMPARISONS else ("ne", e, 0)
        return self.emit(f"icmp {op} i32 {self.value(a)}, {self.value(b)}")

    def address(self, array, index):
        base, pointer = f"@{array}", "ptr addrspace(3)"
        if isinstance(array, tuple):
            base = self.emit(f"select i1 {self.test(array[1])}, {pointer} @a, {pointer} @b")
        return self.emit(f"getelementptr i32, {pointer} {base}, i32 {self.value(index)}")

    def branch(self, test, *bodies, loops=False):
        start, *arms, end = (f"b{next(self.count)}" for _ in range(len(bodies) + 2))
        self.lines += [f"  br label %{start}", f"{start}:"]
        yes, no = [*arms, end][:2]
        self.lines.append(f"  br i1 {self.test(test)}, label %{yes}, label %{no}")
        for arm, body in zip(arms, bodies, strict=True):
            self.lines.append(f"{arm}:")
            self.run(body)
            self.lines.append(f"  br label %{start if loops else end}")
        self.lines.append(f"{end}:")

    def run(self, statements):
        for statement in statements:
            self.statement(statement)

    def statement(self, statement):
        shared, write = "ptr addrspace(3)", self.lines.append
        match statement:
            case ("set", name, value):
                write(f"  store i32 {self.value(value)}, ptr %{name}")
            case ("load", name, array, index):
                loaded = self.emit(f"load i32, {shared} {self.address(array, index)}")
                write(f"  store i32 {loaded}, ptr %{name}")
            case ("store", array, index, value):
                at = self.emit(f"addrspacecast {shared} {self.address(array, index)} to ptr")
                write(f"  store i32 {self.value(value)}, ptr {at}")
            case ("atomic", operation, array, index, value):
                at, value = self.address(array, index), self.value(value)
                self.emit(f"atomicrmw {operation} {shared} {at}, i32 {value} monotonic")
            case ("asm", ("load", name, array, index)):
                at = self.emit(f"ptrtoint {shared} {self.address(array, index)} to i32")
                asm = '"ld.shared.b32 $0, [$1];", "=r,r,~{memory}"'
                loaded = self.emit(f"call i32 asm sideeffect {asm}(i32 {at})")
                write(f"  store i32 {loaded}, ptr %{name}")
            case ("asm", ("store", array, index, value)):
                at = self.emit(f"ptrtoint {shared} {self.address(array, ('sub', index, 1))} to i32")
                asm = '"st.shared.b32 [$0+4], $1;", "r,r,~{memory}"'
                write(f"  call void asm sideeffect {asm}(i32 {at}, i32 {self.value(value)})")
            case ("if", test, then, otherwise):
                self.branch(test, then, *[otherwise] * bool(otherwise))
            case ("while", test, body):
                self.branch(test, body, loops=True)
            case ("call", body):
                write(f"  call void @{self.function(body)}({_PARAMETERS})")
            case ("sync",):
                write("  call void @llvm.nvvm.barrier0()")
            case _:
                raise ValueError(statement)

    def function(self, body):
        """Equal bodies are one function."""
        name = next((name for name, same, _ in self.functions if same == body), None)
        if not name:
            name, outer, self.lines = f"f{next(self.count)}", self.lines, []
            self.run(body)
            text = "\n".join([f"define internal void @{name}({_PARAMETERS}) {{", *self.lines])
            self.functions.append((name, body, f"{text}\n  ret void\n}}\n"))
            self.lines = outer
        return name


_PARAMETERS = ", ".join([*(f"ptr %{name}" for name in NAMES), "i32 %n", "i32 %m"])


def to_ir(program, block=None):
    """With `block`, the kernel requires it."""
    writer = _Writer(block)
    writer.lines += [f"  %{name} = alloca i32\n  store i32 0, ptr %{name}" for name in NAMES]
    first = writer.emit(f"getelementptr i32, ptr %in, i32 {writer.value('t')}")
    writer.lines.append(f"  store i32 {writer.emit(f'load i32, ptr {first}')}, ptr %x")
    writer.run(program)
    last = writer.emit(f"getelementptr i32, ptr %out, i32 {writer.value('t')}")
    writer.lines.append(f"  store i32 {writer.value('x')}, ptr {last}")
    required = f' "nvvm.reqntid"="{block}"' if block else ""
    return "\n".join(
        [
            'target triple = "nvptx64-nvidia-cuda"',
            *(f"@{name} = internal addrspace(3) global [{SIZE} x i32] undef" for name in "ab"),
            "declare void @llvm.nvvm.barrier0()",
            *(text for _, _, text in writer.functions),
            f"define ptx_kernel void @kernel(ptr %in, ptr %out, i32 %n, i32 %m){required} {{",
            *writer.lines,
            "  ret void\n}\n",
        ]
    )


def optimised(text):
    """As -O3 leaves it. Call it on IR that has its barriers, or that needs no order of accesses."""
    return nvsync.compile(text, "sm_90", opt_level=3, assemble=False).ir


class Lockstep:
    """Runs a program one statement at a time for the whole CTA.

    `fewest` is how many barriers this one run needs. `by_hand` is how many an author runs who
    tracks each array, and knows only that a thread's own element `t` needs none.
    """

    def __init__(self, program, data, n, m):
        count = len(data)
        self.t = np.arange(count, dtype=np.int32)
        self.names = {name: np.zeros(count, np.int32) for name in NAMES}
        self.names |= {"x": data.copy(), "t": self.t}
        self.names |= {k: np.full(count, v, np.int32) for k, v in (("n", n), ("m", m))}
        self.names["threads"] = np.full(count, count, np.int32)
        self.memory = np.zeros(2 * SIZE, np.int32)
        self.fewest = self.by_hand = 0
        self._pending, self._tracked = [], set()
        self.run(program, np.ones(count, bool))
        self.result = self.names["x"]

    def value(self, e):
        if isinstance(e, int | str):
            return np.full(len(self.t), e, np.int32) if isinstance(e, int) else self.names[e]
        return _OPERATORS[e[0]](*map(self.value, e[1:])).astype(np.int32)

    def cells(self, kind, array, index, active):
        second = self.value(array[1]) == 0 if isinstance(array, tuple) else array == "b"
        indices = self.value(index)
        assert ((indices >= 0) & (indices < SIZE))[active].all(), "out of bounds"
        cells, threads = (indices + SIZE * second)[active], self.t[active]
        assert kind != "store" or len(set(cells)) == len(cells), "a store races with itself"

        def differ(other):
            return kind != other or kind == "store"

        if any(
            differ(other) and ((cells[:, None] == theirs) & (threads[:, None] != owners)).any()
            for other, theirs, owners in self._pending
        ):
            self.fewest, self._pending = self.fewest + 1, []
        self._pending.append((kind, cells, threads))
        touched = {(kind, each, index == "t") for each in set(cells // SIZE)}
        if any(
            differ(other) and theirs == mine and not (own and was_own)
            for other, theirs, was_own in self._tracked
            for _, mine, own in touched
        ):
            self.by_hand, self._tracked = self.by_hand + 1, set()
        self._tracked |= touched
        return cells

    def run(self, statements, active):
        for statement in statements if active.any() else ():
            match statement:
                case ("set", name, value):
                    self.names[name] = np.where(active, self.value(value), self.names[name])
                case ("load", name, array, index):
                    loaded = self.names[name].copy()
                    loaded[active] = self.memory[self.cells("load", array, index, active)]
                    self.names[name] = loaded
                case ("store", array, index, value):
                    self.memory[self.cells("store", array, index, active)] = self.value(value)[
                        active
                    ]
                case ("atomic", operation, array, index, value):
                    cells = self.cells(operation, array, index, active)
                    _ATOMICS[operation].at(self.memory, cells, self.value(value)[active])
                case ("asm", inner):
                    self.run([inner], active)
                case ("call", body):
                    self.run(body, active)
                case ("if", test, then, otherwise):
                    holds = self.value(test) != 0
                    self.run(then, active & holds)
                    self.run(otherwise, active & ~holds)
                case ("while", test, body):
                    inside = active
                    while (inside := inside & (self.value(test) != 0)).any():
                        self.run(body, inside)


def loop(name, start, test, step, *body):
    """`for (name = start; name test; name = name step)`, with `test` such as ("slt", 8)."""
    advance = ("set", name, (step[0], name, step[1]))
    return [("set", name, start), ("while", (test[0], name, test[1]), [*body, advance])]


def cleared():
    """Gives both arrays values."""
    stores = (("store", array, "i", ("mul", "i", factor)) for array, factor in (("a", 3), ("b", 5)))
    return loop("i", "t", ("slt", SIZE), ("add", "threads"), *stores)
