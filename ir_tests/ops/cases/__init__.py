"""The golden cases: a function for each builder and option, in a file named after its family.

A case takes the IRBuilder and the kernel's parameters, calls builders, and returns the values
that should stay alive. Options that need different targets belong in different cases, so that a
refusal can be checked against the assembler. Every test in this folder then runs on it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pkgutil import iter_modules
from types import SimpleNamespace

from llvmlite import ir

import nvsync
from nvsync.ops.kernel import TENSOR_MAP
from nvsync.ops.operands import F16, F32, F64, I8, I16, I32, I64

_PARAMETERS = {
    "i8": I8,
    "i16": I16,
    "i32": I32,
    "j32": I32,
    "k32": I32,
    "i64": I64,
    "f32": F32,
    "g32": F32,
    "f64": F64,
    "global_": I32.as_pointer(1),
    "generic": I32.as_pointer(),
    "tensor_map": TENSOR_MAP,
    "out": I8.as_pointer(1),
}
FAMILIES = {}  # the cases of each


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    body: Callable
    arch: str  # of the golden file
    orders_memory: bool  # no shared-memory access may cross it
    pure: bool  # it may be merged, hoisted or dropped
    kernel_options: dict

    @property
    def kernel(self):
        return self.name.replace("/", "_")

    def module(self, arch=None):
        return module_of([self], arch)

    def builds_for(self, arch):
        try:
            self.module(arch)
        except nvsync.TargetError:
            return False
        return True

    def start_kernel(self, module):
        used = self._used_names()
        types = {name: typ for name, typ in _PARAMETERS.items() if name in used}
        function = nvsync.kernel(module, self.kernel, types, **self.kernel_options)
        b = ir.IRBuilder(function.append_basic_block())
        return b, dict(zip(types, function.args, strict=True))

    def emit(self, b, arguments):
        values = self.body(b, _Arguments(b=b, **arguments))
        for index, value in enumerate(_flatten(values)):
            slot = b.gep(arguments["out"], [I32(32 * index)])
            b.store(value, b.bitcast(slot, value.type.as_pointer(1)))

    def _used_names(self):
        """Only the parameters that the body mentions are declared, which keeps goldens short."""
        names, codes = {"out"}, [self.body.__code__]
        for code in codes:
            names.update(code.co_names)
            codes += [constant for constant in code.co_consts if hasattr(constant, "co_names")]
        return names | {source for name in names for source in _Arguments.SOURCES.get(name, ())}


class _Arguments(SimpleNamespace):
    """The parameters, and values made from them: `flag`, `f16`, `shared` and `mbarrier`."""

    SOURCES = {"flag": ["k32"], "f16": ["i16"]}  # noqa: RUF012

    @property
    def flag(self):
        return self.b.icmp_signed(">", self.k32, I32(0))

    @property
    def f16(self):
        return self.b.bitcast(self.i16, F16)

    @property
    def shared(self):
        return self._shared("tile", I32, 256, 128)

    @property
    def mbarrier(self):
        return self._shared("mbar", I64, 2, 16)

    def _shared(self, name, element, count, align):
        if name not in vars(self):
            vars(self)[name] = nvsync.shared.array(self.b, element, count, align=align, name=name)
        return vars(self)[name]


def _flatten(values):
    if isinstance(values, list | tuple):
        return [value for item in values for value in _flatten(item)]
    return [] if values is None or isinstance(values.type, ir.VoidType) else [values]


def module_of(cases, arch=None, dialect="llvm22"):
    """A module with a kernel for each case."""
    module = ir.Module()
    nvsync.set_target(module, arch, dialect=dialect)
    for case in cases:
        b, arguments = case.start_kernel(module)
        case.emit(b, arguments)
        b.ret_void()
    return module


def case(arch="sm_90a", *, orders_memory=False, pure=False, **kernel_options):
    def register(body):
        family = body.__module__.rpartition(".")[2]
        name = f"{family}/{body.__name__.rstrip('_')}"
        FAMILIES.setdefault(family, []).append(
            Case(name, body, arch, orders_memory, pure, kernel_options)
        )
        return body

    return register


def all_cases():
    return [case for cases in FAMILIES.values() for case in cases]


for _family in iter_modules(__path__):
    import_module(f"{__name__}.{_family.name}")
