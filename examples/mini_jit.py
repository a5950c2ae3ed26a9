"""A small JIT: `@jit` compiles a Python function to a kernel, for PyTorch, CuPy or NumPy arrays.

The language has int32 and float32 numbers, flat arrays of them, `if`, `for ... in range`, and the
functions in BUILTINS. It needs no `sync()`, since nvsync places the barriers of shared arrays.
Errors and the checker's findings name the lines of the decorated function.
"""

import ast
import inspect
import textwrap
from importlib.util import find_spec

import numpy as np
from llvmlite import ir

import nvsync
from nvsync import barrier, collective, shared, sreg, tiles

I32, F32 = ir.IntType(32), ir.FloatType()
TYPES = {"int": I32, "int32": I32, "float": F32, "float32": F32}
ARITHMETIC = {  # the IRBuilder's method for integers, and for floats
    ast.Add: ("add", "fadd"),
    ast.Sub: ("sub", "fsub"),
    ast.Mult: ("mul", "fmul"),
    ast.Div: (None, "fdiv"),
}
COMPARISONS = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
BUILTINS = {
    "thread": sreg.tid,
    "threads": sreg.ntid,
    "block": sreg.ctaid,
    "sync": barrier.sync,
    "shared_floats": lambda b, count: shared.array(b, F32, count),
    "block_sum": lambda b, value: collective.reduce(b, "add", value),
    "block_max": lambda b, value: collective.reduce(b, "max", value),
    "exp": nvsync.fastmath.exp,
}


class Lowering(ast.NodeVisitor):
    """Emits one function's body. Each variable is a stack slot, which LLVM puts in a register."""

    def __init__(self, function, kernel):
        self.function, self.slots = function, {}
        self.b = ir.IRBuilder(kernel.append_basic_block())
        nvsync.record_lines(self.b)
        for argument in kernel.args:
            self.assign(argument.name, argument)
        lines, first = inspect.getsourcelines(function)
        (definition,) = ast.parse(textwrap.dedent("".join(lines))).body
        self.run(ast.increment_lineno(definition, first - 1).body)
        self.b.ret_void()

    def run(self, statements):
        for statement in statements:
            with nvsync.source_line(self.function.__code__.co_filename, statement.lineno):
                self.visit(statement)

    def refuse(self, node, why="is not part of the language"):
        place = (self.function.__code__.co_filename, node.lineno, node.col_offset + 1, None)
        raise SyntaxError(f"{ast.unparse(node)!r} {why}", place)

    generic_visit = refuse

    def assign(self, name, value):
        if name not in self.slots:
            with self.b.goto_entry_block():
                self.slots[name] = self.b.alloca(value.type, name=name)
        self.store(value, self.slots[name])

    def store(self, value, address):
        self.b.store(self.to_float(value) if address.type.pointee == F32 else value, address)

    def to_float(self, value):
        return self.b.sitofp(value, F32) if value.type == I32 else value

    def address(self, subscript):
        return self.b.gep(self.visit(subscript.value), [self.visit(subscript.slice)])

    def operands(self, left, right, floats=False):
        values = self.visit(left), self.visit(right)
        floats = floats or any(value.type == F32 for value in values)
        return floats, map(self.to_float, values) if floats else values

    def visit_Expr(self, node):
        if not isinstance(node.value, ast.Constant):  # a docstring
            self.visit(node.value)

    def visit_Assign(self, node):
        value = self.visit(node.value)
        for target in node.targets:
            if isinstance(target, ast.Name):
                self.assign(target.id, value)
            elif isinstance(target, ast.Subscript):
                self.store(value, self.address(target))
            else:
                self.refuse(target)

    def visit_AugAssign(self, node):
        result = ast.copy_location(ast.BinOp(node.target, node.op, node.value), node)
        self.visit(ast.Assign([node.target], result))

    def visit_If(self, node):
        with self.b.if_else(self.visit(node.test)) as (then, otherwise):
            with then:
                self.run(node.body)
            with otherwise:
                self.run(node.orelse)

    def visit_For(self, node):
        match node:
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [start, stop, step]), _, []):
                start, stop, step = map(self.visit, (start, stop, step))
                with tiles.each(self.b, stop, start=start, step=step) as index:
                    self.assign(name, index)
                    self.run(node.body)
            case _:
                self.refuse(node.iter, "must be range(start, stop, step)")

    def visit_Constant(self, node):
        return self.number(node, node.value)

    def visit_Name(self, node):
        if node.id in self.slots:
            return self.b.load(self.slots[node.id])
        return self.number(node, self.function.__globals__.get(node.id))

    def number(self, node, value):
        typ = TYPES.get(type(value).__name__)
        return typ(value) if typ else self.refuse(node, "is not a number")

    def visit_Subscript(self, node):
        return self.b.load(self.address(node))

    def visit_BinOp(self, node):
        methods = ARITHMETIC.get(type(node.op)) or self.refuse(node)
        floats, values = self.operands(node.left, node.right, floats=not methods[0])
        return getattr(self.b, methods[floats])(*values)

    def visit_Compare(self, node):
        if len(node.ops) > 1 or type(node.ops[0]) not in COMPARISONS:
            self.refuse(node)
        floats, values = self.operands(node.left, *node.comparators)
        compare = self.b.fcmp_ordered if floats else self.b.icmp_signed
        return compare(COMPARISONS[type(node.ops[0])], *values)

    def visit_Call(self, node):
        builtin = BUILTINS.get(ast.unparse(node.func)) or self.refuse(node.func)
        return builtin(self.b, *map(self.visit, node.args))


class Kernel:
    """Compiles once for each combination of argument types."""

    def __init__(self, function, block, place_barriers):
        self.function, self.block, self.binaries = function, block, {}
        self.place_barriers = place_barriers

    def compile(self, args):
        types = tuple(map(type_of, args))
        if types not in self.binaries:
            module = ir.Module()
            nvsync.set_target(module, nvsync.local_target() or "sm_90")
            parameters = dict(zip(inspect.signature(self.function).parameters, types, strict=True))
            name = self.function.__name__
            Lowering(self.function, nvsync.kernel(module, name, parameters, block=self.block))
            self.binaries[types] = nvsync.compile(module, place_barriers=self.place_barriers)
        return self.binaries[types]

    def __call__(self, *args, grid=1):
        run = nvsync.launch if nvsync.gpu_available() else nvsync.simulate
        run(self.compile(args), *args, grid=grid)

    def check(self, *args, grid=1):
        return nvsync.check(self.compile(args), args=args, grid=grid)


def type_of(value):
    if getattr(value, "ndim", 0):
        return TYPES[str(value.dtype).removeprefix("torch.")].as_pointer(1)
    return TYPES[type(value).__name__]


def jit(*, block, place_barriers=True):
    return lambda function: Kernel(function, block, place_barriers)


# ruff: noqa: F821 (a kernel's names are BUILTINS)
@jit(block=128)
def softmax(x, y, width):
    row = block() * width
    top = x[row]
    for i in range(thread(), width, threads()):
        if x[row + i] > top:
            top = x[row + i]
    top = block_max(top)
    total = 0.0
    for i in range(thread(), width, threads()):
        total += exp(x[row + i] - top)
    total = block_sum(total)
    for i in range(thread(), width, threads()):
        y[row + i] = exp(x[row + i] - top) / total


@jit(block=128)
def smooth(x, steps):
    tile = shared_floats(128)
    t = thread()
    tile[t] = x[t]
    for _ in range(0, steps, 1):
        value = tile[t]
        if t > 0:
            value = (value + tile[t - 1]) / 2
        tile[t] = value
    x[t] = tile[t]


@jit(block=128, place_barriers=False)
def racy_reverse(x):
    tile = shared_floats(128)
    tile[thread()] = x[thread()]
    x[thread()] = tile[127 - thread()]


def array_libraries():
    """Each as its name, and how to move an array there and back."""
    if not nvsync.gpu_available():
        yield "NumPy, in the simulator (no GPU here)", np.array, np.array
        return
    yield "NumPy", np.array, np.array
    if find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            yield "PyTorch", lambda a: torch.from_numpy(a).cuda(), lambda t: t.cpu().numpy()
    if find_spec("cupy"):
        import cupy

        yield "CuPy", cupy.asarray, cupy.asnumpy


def main():
    x = np.random.default_rng(0).normal(size=(3, 1000)).astype(np.float32)
    expected = np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
    for library, there, back in array_libraries():
        y = there(np.zeros_like(x))
        softmax(there(x), y, x.shape[1], grid=len(x))
        np.testing.assert_allclose(back(y), expected, rtol=1e-5)
        print(f"softmax is right on {library}")

    print(softmax.check(x, np.zeros_like(x), x.shape[1], grid=len(x)))

    row, expected = x[0, :128].copy(), x[0, :128].copy()
    print("\nA kernel whose barriers were placed for it:", smooth.check(row, 5), sep="\n")
    smooth(row, 5)
    for _ in range(5):
        expected[1:] = (expected[1:] + expected[:-1]) / 2
    np.testing.assert_allclose(row, expected, rtol=1e-5)
    print("\nA kernel with no placement and no sync():", racy_reverse.check(x), sep="\n")


if __name__ == "__main__":
    main()
