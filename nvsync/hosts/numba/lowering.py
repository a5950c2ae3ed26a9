"""Derives numba's typing and lowering of a call from the builder itself."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Sequence
from functools import wraps
from itertools import islice
from types import ModuleType
from typing import Any

from llvmlite import ir
from numba.cuda import types
from numba.cuda.core.targetconfig import ConfigStack
from numba.cuda.core.typeinfer import CallConstraint
from numba.cuda.descriptor import cuda_target
from numba.cuda.extending import lower_builtin
from numba.cuda.typing.templates import AbstractTemplate, infer_global, signature

from nvsync.errors import BuilderError, Location
from nvsync.hosts.numba.strides import assert_no_gap
from nvsync.hosts.numba.values import from_result, to_operand, type_of_result
from nvsync.llvmlite_internals import before_each_printing
from nvsync.ops.lines import source_line, user_location
from nvsync.ops.settings import set_target, settings_of
from nvsync.protocols import barrier_ids, grid

Builder = Callable[..., Any]


def expose(family: ModuleType, names: str) -> ModuleType:
    """A module that numba can compile calls into. Names that are no builders pass as they are."""
    exposed = ModuleType(f"{__package__}.{family.__name__.rpartition('.')[2]}", family.__doc__)
    for name in names.split():
        member = getattr(family, name)
        setattr(exposed, name, _stub(member) if inspect.isfunction(member) else member)
    return exposed


def _stub(build: Builder) -> Builder:
    @wraps(build)
    def stub(*args: Any, **options: Any) -> Any:
        raise BuilderError(
            f"{build.__name__} can only be called inside a @cuda.jit function",
            location=user_location(),
        )

    own = inspect.signature(build)
    stub.__signature__ = own.replace(parameters=[*own.parameters.values()][1:])  # type: ignore[attr-defined]

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = staticmethod(stub)
        prefer_literal = True

        def generic(self, args: Sequence[Any], options: dict[str, Any]) -> Any:
            return _type_call(build, args, options)

    def lower(context: Any, b: ir.IRBuilder, call: Any, values: Sequence[Any], loc: Any) -> Any:
        capability = ConfigStack().top().compute_capability
        arch = capability and f"sm_{''.join(map(str, capability))}"
        set_target(b.module, arch, dialect="libnvvm")
        try:
            with source_line(loc.filename, loc.line):
                args, options = _operands(context, b, call.pysig, call.args, values)
                given = own.bind(b, *args, **options).arguments
                names = [*islice(own.parameters, 1, 1 + len(args)), *options]
                for name, typ, value in zip(names, call.args, values, strict=True):
                    if name in ("dst", "src", "flags", "locks"):
                        assert_no_gap(context, b, typ, value, given, loc)
                result = build(b, *args, **options)
        except BuilderError as error:
            error.location = Location(loc.filename, loc.line)  # without numba's mangled name
            raise
        if build is grid.create:
            context.active_code_library.use_cooperative = True
        _keep_names_in_the_kernel(b.module, context.active_code_library)
        return from_result(context, b, call.return_type, result)

    infer_global(stub, types.Function(Template))
    lower_builtin(stub, types.VarArg(types.Any))(lower)
    return stub


def _type_call(build: Builder, args: Sequence[Any], options: dict[str, Any]) -> Any:
    """Learns the result's type by running the builder in a scratch module."""
    kind = inspect.Parameter
    pysig = inspect.Signature(
        [kind(f"_{index}", kind.POSITIONAL_ONLY) for index in range(len(args))]
        + [kind(name, kind.POSITIONAL_OR_KEYWORD) for name in options]
    )
    given = [*args, *options.values()]
    # Numba may yet widen a literal integer, so one that is out of range is left to the lowering.
    widened = [types.int64 if isinstance(typ, types.IntegerLiteral) else typ for typ in given]
    errors = []
    for attempt in (given, widened):
        try:
            result = _try_out(build, pysig, attempt)
        except BuilderError as error:
            errors.append(error)
        except TypeError as error:
            errors.append(BuilderError(str(error)))
        else:
            return signature(type_of_result(result), *given).replace(pysig=pysig)
    errors[0].location = _line_being_typed()
    raise errors[0]


def _line_being_typed() -> Location | None:
    """Numba tells a typing template the types alone, but the constraint that asked has the line."""
    for frame, _ in traceback.walk_stack(None):
        if isinstance(asker := frame.f_locals.get("self"), CallConstraint):
            return Location(asker.loc.filename, asker.loc.line)
    return None


def _try_out(build: Builder, pysig: inspect.Signature, given: Sequence[Any]) -> Any:
    context = cuda_target.target_context
    parameters = ir.FunctionType(ir.VoidType(), map(context.get_value_type, given))
    function = ir.Function(ir.Module(), parameters, "scratch")
    b = ir.IRBuilder(function.append_basic_block())
    set_target(b.module, None, dialect="libnvvm")
    args, options = _operands(context, b, pysig, given, function.args)
    return build(b, *args, **options)


def _operands(
    context: Any,
    b: ir.IRBuilder,
    pysig: inspect.Signature,
    given: Sequence[Any],
    values: Sequence[ir.Value],
) -> tuple[list[Any], dict[str, Any]]:
    args, options = [], {}
    for parameter, typ, value in zip(pysig.parameters.values(), given, values, strict=True):
        operand = to_operand(context, b, typ, value)
        if parameter.kind is parameter.POSITIONAL_ONLY:
            args.append(operand)
        else:
            options[parameter.name] = operand
    return args, options


def _keep_names_in_the_kernel(module: ir.Module, library: Any) -> None:
    """Ids are given out per module, and numba has one for each function that it does not inline.

    So names may stand in the kernel's module only, which avoids the constants of all the others.
    """
    first, state = barrier_ids.first_named(module), settings_of(module).state
    if first is None or __name__ in state:
        return
    state[__name__] = True

    def check_and_reserve(module: ir.Module) -> None:
        annotations = module.namedmetadata.get("nvvm.annotations")
        if not any('!"kernel"' in str(node) for node in getattr(annotations, "operands", ())):
            raise BuilderError(
                f"the barrier {first.label!r} is named in a device function, where its id could"
                " clash with the kernel's",
                location=first.location,
                cure='decorate the function with @cuda.jit(inline="always")',
            )
        for other in library.modules:
            if other is not module:
                barrier_ids.reserve(module, None, barrier_ids.constant_ids(other))

    before_each_printing(module, check_and_reserve)
