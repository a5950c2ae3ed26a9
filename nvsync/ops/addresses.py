"""The shared, remote and tensor map addresses that mbarriers, copies and fences take."""

from __future__ import annotations

from typing import Literal, NamedTuple

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops.emit import emit
from nvsync.ops.operands import I32, I64, Int, cast_pointer, integer, origin_space, space_of
from nvsync.ops.records import OpRecord
from nvsync.ops.settings import settings_of
from nvsync.target import CLUSTERS, MAX_CLUSTER_CTAS

# LLVM's intrinsic claims not to capture its pointer, although the result may lead to the same CTA.
MAPA = OpRecord(
    "mapa<.space>.<type> $0, $1, $2",
    CLUSTERS,
    intrinsic="mapa<.shared><.cluster>",
    since=None,
    effect="pure",
    convergent=False,
)
_TO_CLUSTER = OpRecord(
    "cvta.to.shared::cluster.u64 $0, $1", CLUSTERS, effect="pure", convergent=False
)
_DERIVED = ("addrspacecast", "bitcast", "getelementptr")


class SharedAddress(NamedTuple):
    """An operand, and the state space that the instruction must name for it (None: generic)."""

    value: ir.Value
    space: Literal["shared", "shared::cluster"] | None
    remote: bool


def own_address(
    b: ir.IRBuilder, value: ir.Value, what: str, align: int, *, generic: bool = False
) -> SharedAddress:
    """An address in this CTA's shared memory. `generic`: the instruction has a generic form."""
    address = cluster_address(b, value, what, align, generic=True)
    if address.remote:
        raise BuilderError(
            f"{what} must lie in this CTA's shared memory, but it comes from cluster.mapa",
            cure="pass the CTA's own pointer",
        )
    if address.space or generic:
        return address
    return SharedAddress(cast_pointer(b, value, "shared"), "shared", False)


def cluster_address(
    b: ir.IRBuilder,
    value: ir.Value,
    what: str,
    align: int,
    rank: Int | None = None,
    *,
    generic: bool = False,
) -> SharedAddress:
    """An address in the shared memory of any CTA of the cluster, moved to `rank` if given."""
    space = space_of(value, what)
    origin = origin_space(value)
    if origin not in ("generic", "shared", "shared::cluster"):
        raise BuilderError(
            f"{what} must point to shared memory, not {origin} memory",
            cure="allocate it with nvsync.shared.array or nvsync.shared.dynamic",
        )
    sources = _sources(value)
    _check_alignment(b, sources, what, align)
    remote = origin != "shared" and (
        origin == "shared::cluster" or any(hasattr(source, "_nvsync_remote") for source in sources)
    )
    if origin == "shared":
        own = value if space == "shared" else cast_pointer(b, value, "shared")
        address = SharedAddress(own, "shared", False)
    elif space == "shared::cluster":
        address = SharedAddress(value, "shared::cluster", True)
    elif generic and rank is None:
        address = SharedAddress(value, None, remote)
    else:
        offset = b.trunc(emit(b, _TO_CLUSTER, value, result=I64), I32)
        address = SharedAddress(offset, "shared::cluster", remote)
    if rank is None:
        return address
    operands = (address.value, cta_rank(b, rank))
    moved = emit(b, MAPA, *operands, result=I32, space="shared::cluster", type="u32")
    return SharedAddress(moved, "shared::cluster", True)


def mark_remote(pointer: ir.Value) -> ir.Value:
    """A generic pointer's type cannot say that it leads to another CTA."""
    pointer._nvsync_remote = True
    return pointer


def cta_rank(b: ir.IRBuilder, rank: Int) -> ir.Value:
    return integer(b, rank, "the rank", within=(0, most_cluster_ctas(b) - 1))


def most_cluster_ctas(b: ir.IRBuilder) -> int:
    x, y, z = settings_of(b.module).clusters.get(b.function.name, (MAX_CLUSTER_CTAS, 1, 1))
    return x * y * z


def tensor_map_address(b: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """The generic address of a tensor map that the copy engine can read."""
    space_of(value, "the tensor map")
    origin = origin_space(value)
    if origin not in ("generic", "global", "const"):
        place = "on the stack" if origin == "local" else f"in {origin} memory"
        raise BuilderError(
            f"the tensor map lies {place}, where no copy can read it",
            cure="pass a kernel parameter of type copy.TENSOR_MAP, or a pointer to global memory",
        )
    *_, root = _sources(value)
    if isinstance(root, ir.Argument) and "byval" in root.attributes and not _is_grid_constant(root):
        raise BuilderError(
            f"the tensor map {root.name!r} is a byval parameter without grid_constant,"
            " so it would be read from a copy on the stack",
            cure="give it the type copy.TENSOR_MAP, and call nvsync.kernel before the builders",
        )
    return cast_pointer(b, value, "generic")


def visible_name(pointer: ir.Value) -> str | None:
    """What the user called the memory: its variable, or else a pointer on the way from there."""
    for source in reversed(_sources(pointer)):
        name = _symbol(source)
        if name and not name.startswith((".", "nvsync_")):
            return name
    return None


def _sources(pointer: ir.Value) -> list[ir.Value]:
    """The pointer, then each one that it was cast or offset from."""
    sources = [pointer]
    while getattr(sources[-1], "opname", None) in _DERIVED:
        sources.append(sources[-1].operands[0])
    return sources


def _symbol(pointer: ir.Value) -> str:
    if isinstance(pointer, ir.FormattedConstant):  # llvmlite keeps a constant cast only as text
        return str(pointer.constant.partition('@"')[2].partition('"')[0])
    return getattr(pointer, "name", "")


def _check_alignment(b: ir.IRBuilder, sources: list[ir.Value], what: str, align: int) -> None:
    *derived, root = sources
    if not isinstance(root, (ir.FormattedConstant, ir.GlobalVariable)):
        return
    name = _symbol(root)
    declared = getattr(b.module.globals.get(name), "align", None) or align
    if declared >= align:
        return
    # An offset may be what aligns the pointer.
    if any(step.opname == "getelementptr" for step in derived) or "getelementptr" in str(root):
        return
    raise BuilderError(
        f"{what} must be aligned to {align} bytes, but {name!r} is aligned to {declared}",
        cure=f"allocate it with align={align}",
    )


def _is_grid_constant(argument: ir.Argument) -> bool:
    if any("grid_constant" in attribute for attribute in argument.attributes):
        return True
    function = argument.parent
    annotations = function.module.namedmetadata.get("nvvm.annotations")
    return any(
        function.args[position.constant - 1] is argument
        for node in (annotations.operands if annotations else ())
        if node.operands[0] is function
        for key, positions in zip(node.operands[1::2], node.operands[2::2], strict=False)
        if getattr(key, "string", None) == "grid_constant"
        for position in positions.operands
    )
