"""Whether a launch's shared memory fits the target."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from nvsync.errors import InputError, LaunchError
from nvsync.launches.shape import is_count
from nvsync.ptx.model import Address, Function, Module, Symbol, Variable, Vector
from nvsync.target import TARGETS, Target


class SharedMemoryError(InputError, LaunchError):
    """More than the target has is bad input, and more than the GPU at hand has fails the launch."""

    @classmethod
    def of(cls, kernel: str, shared: int, most: int, where: object) -> SharedMemoryError:
        return cls(
            f"{kernel} can have {most} bytes of dynamic shared memory on {where}, not {shared}",
            cure="ask for less, or use a GPU that has more; static shared memory counts too",
        )


def checked_shared(
    kernel: Function,
    shared: int,
    *,
    target: str | Target | None = None,
    modules: Sequence[Module] = (),
) -> int:
    """The bytes of dynamic shared memory. Static memory counts where `modules` have their code."""
    if not is_count(shared) or shared < 0:
        raise InputError(f"shared must be a number of bytes, not {shared!r}")
    if shared and (known := TARGETS.get(str(target))):
        most = max(known.shared_bytes - static_bytes(kernel, modules), 0)
        if shared > most:
            raise SharedMemoryError.of(kernel.name, shared, most, known)
    return int(shared)


def static_bytes(kernel: Function, modules: Sequence[Module]) -> int:
    """Of the variables that the kernel and its callees name. Padding would only add to it."""
    seen: dict[int, Function | Variable] = {id(kernel): kernel}
    pending = [kernel]
    while pending:
        function = pending.pop()
        # A function's own module comes first: a name there may be private.
        nearest_first = sorted(
            modules, key=lambda m: m.functions.get(function.name) is not function
        )
        for name in {n for each in function.instructions for n in _symbols(each.operands)}:
            found = function.variables.get(name) or _definition(name, nearest_first)
            if found and id(found) not in seen:
                seen[id(found)] = found
                if isinstance(found, Function) and not found.is_kernel:
                    pending.append(found)
    return sum(v.size for v in seen.values() if isinstance(v, Variable) and v.space == "shared")


def _definition(name: str, modules: Sequence[Module]) -> Function | Variable | None:
    for module in modules:
        found = module.variables.get(name) or module.functions.get(name)
        if found and found.linkage != "extern":
            return found
    return None


def _symbols(operands: Iterable[object]) -> Iterator[str]:
    for operand in operands:
        if isinstance(operand, Symbol):
            yield operand.name
        elif isinstance(operand, Address):
            yield from _symbols([operand.base])
        elif isinstance(operand, Vector):
            yield from _symbols(operand.items)
