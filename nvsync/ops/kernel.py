"""Makes a function a kernel, with its launch bounds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import TypeAlias

from llvmlite import ir
from llvmlite.ir.values import ArgumentAttributes

from nvsync.errors import BuilderError
from nvsync.ops.barrier import check_reachable
from nvsync.ops.lines import user_location
from nvsync.ops.operands import I8, I32, VOID, immediate, printable, wrong_type
from nvsync.ops.settings import settings_of
from nvsync.ptx.syntax import RESERVED_NAMES, SYMBOL
from nvsync.target import CLUSTERS, MAX_CLUSTER_CTAS, MAX_THREADS, lacking

__all__ = ["kernel"]

Dimensions: TypeAlias = int | Sequence[int]
Parameters: TypeAlias = Sequence[ir.Type] | Mapping[str, ir.Type]

# A parameter of this type is a tensor map, passed by value and read in place. The mark sets it
# apart from other pointers to 128 bytes, in a copy of a module too.
TENSOR_MAP = ir.ArrayType(I8, 128).as_pointer()
TENSOR_MAP._nvsync_tensor_map = True
_NO_VALUE = (ir.VoidType, ir.LabelType, ir.FunctionType, ir.MetaDataType)


def kernel(
    where: ir.Module | ir.Function,
    name: str | None = None,
    parameters: Parameters = (),
    *,
    block: Dimensions | None = None,
    max_threads: int | None = None,
    min_ctas_per_sm: int | None = None,
    max_registers: int | None = None,
    cluster: Dimensions | None = None,
) -> ir.Function:
    """Adds the kernel `name` to a module, or makes an existing function a kernel.

    `parameters` is a list of types, or a mapping from names to types. `block` and `cluster` fix
    the launch shape, which launches then default to; `max_threads` only bounds the block.
    """
    module = where.module if isinstance(where, ir.Function) else where
    try:
        settings = settings_of(module)
        names, types = _parameters(parameters)
        _check_function(where, name, types)
        if block is not None and max_threads is not None:
            raise BuilderError("block fixes the number of threads", cure="leave out max_threads")
        if cluster is not None and settings.target and not CLUSTERS.allows(settings.target):
            raise lacking("a cluster", CLUSTERS, settings.target)
        block_shape = _shape(block, "block", (MAX_THREADS, MAX_THREADS, 64), MAX_THREADS)
        cluster_shape = _shape(cluster, "cluster", (MAX_CLUSTER_CTAS,) * 3, MAX_CLUSTER_CTAS)
        annotations = {"kernel": 1}
        for key, what, value, highest in (
            ("maxntidx", "max_threads", max_threads, MAX_THREADS),
            ("minctasm", "min_ctas_per_sm", min_ctas_per_sm, 32),
            ("maxnreg", "max_registers", max_registers, 255),
        ):
            if value is not None:
                annotations[key] = immediate(value, what, 1, highest)
        threads = prod(block_shape) if block_shape else annotations.get("maxntidx", MAX_THREADS)
        if isinstance(where, ir.Function):
            check_reachable(settings.barrier_counts.get(where.name, 0), threads)
    except BuilderError as error:
        error.message, error.location = f"kernel: {error.message}", user_location()
        raise

    function = where if isinstance(where, ir.Function) else _declare(module, name, names, types)
    settings.dialect_in_use = True
    settings.max_threads[function.name] = threads
    if block_shape:
        settings.blocks[function.name] = block_shape
        annotations |= zip(("reqntidx", "reqntidy", "reqntidz"), block_shape, strict=True)
    if cluster_shape:
        settings.clusters[function.name] = cluster_shape
        annotations |= zip((f"cluster_dim_{axis}" for axis in "xyz"), cluster_shape, strict=True)
    if settings.dialect != "libnvvm":
        function.calling_convention = "ptx_kernel"
    # llvmlite cannot print string attributes. Every dialect's reader takes these annotations.
    node = [function, *(item for key, n in annotations.items() for item in (key, I32(n)))]
    module.add_named_metadata("nvvm.annotations", node)
    _pass_tensor_maps_in_place(function, settings.dialect == "libnvvm")
    return function


def _parameters(parameters: Parameters) -> tuple[list[str], list[ir.Type]]:
    """The names, if any, and the types."""
    if not isinstance(parameters, Iterable):
        raise wrong_type(
            "parameters", "a list of types, or a mapping from names to types", parameters
        )
    if isinstance(parameters, Mapping):
        names = [printable(name, "a parameter's name") for name in parameters]
        types = [*parameters.values()]
    else:
        names, types = [], [*parameters]
    for typ in types:
        if not isinstance(typ, ir.Type) or isinstance(typ, _NO_VALUE):
            raise wrong_type("a parameter's type", "an ir.Type that a value can have", typ)
    return names, types


def _check_function(where: ir.Module | ir.Function, name: object, types: list[ir.Type]) -> None:
    if isinstance(where, ir.Function):
        if name is not None or types:
            raise BuilderError("an existing function keeps its own name and parameters")
        if where.ftype.return_type != VOID or where.ftype.var_arg:
            raise BuilderError(f"{where.name} must return void and have fixed parameters")
        if where.name in settings_of(where.module).max_threads:
            raise BuilderError(f"{where.name} is a kernel already", cure="give all bounds at once")
        name = where.name
    elif isinstance(name, str) and where.scope.is_used(name):
        raise BuilderError(f"the module already has a global named {name!r}")
    if not isinstance(name, str) or not SYMBOL.fullmatch(name):
        raise BuilderError(
            f"PTX cannot spell the kernel name {name!r}",
            cure="use ASCII letters, digits, _ and $, and do not start with a digit",
        )
    if name in RESERVED_NAMES:
        raise BuilderError(f"the assembler reserves the name {name!r}", cure="choose another")


def _shape(
    shape: Dimensions | None, what: str, limits: tuple[int, ...], most: int
) -> tuple[int, int, int] | None:
    if shape is None:
        return None
    sizes = list(shape) if isinstance(shape, list | tuple) else [shape]
    if not 1 <= len(sizes) <= 3:
        raise BuilderError(f"{what} must have one to three sizes, not {len(sizes)}")
    x, y, z = (
        immediate(size, f"{what}.{axis}", 1, limit)
        for size, axis, limit in zip([*sizes, 1, 1], "xyz", limits, strict=False)
    )
    if x * y * z > most:
        raise BuilderError(f"the {what} {x} x {y} x {z} is larger than {most}")
    return x, y, z


def _declare(
    module: ir.Module, name: str | None, names: list[str], types: list[ir.Type]
) -> ir.Function:
    function = ir.Function(module, ir.FunctionType(VOID, types), name)
    for argument, argument_name in zip(function.args, names, strict=False):
        argument.name = argument_name
    return function


class _UntypedByval(ArgumentAttributes):  # type: ignore[misc]
    """LLVM 7 spells `byval` without its type."""

    def _expand(self, name: str, typ: ir.Type) -> str:
        return name


def _pass_tensor_maps_in_place(function: ir.Function, llvm7: bool) -> None:
    """Without `grid_constant` the kernel gets a copy on its stack, which no copy can read."""
    positions = []
    for position, argument in enumerate(function.args, start=1):
        if hasattr(argument.type, "_nvsync_tensor_map"):
            argument.attributes = (_UntypedByval if llvm7 else ArgumentAttributes)(["byval"])
            argument.attributes.align = 64
            positions.append(I32(position))
    if positions:
        function.module.add_named_metadata(
            "nvvm.annotations", [function, "grid_constant", positions]
        )
