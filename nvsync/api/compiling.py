"""From IR or PTX to a cubin: one compile, or many on all cores."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import TYPE_CHECKING, Literal, TypeAlias, TypedDict, TypeVar, Unpack, get_args, overload

from nvsync.errors import InputError, NvsyncError, TargetError
from nvsync.runtime.device import local_target
from nvsync.source import Source, read_source
from nvsync.target import Target
from nvsync.toolchain import pool
from nvsync.toolchain.binary import Binary, KernelInfo
from nvsync.toolchain.cache import Cache
from nvsync.toolchain.job import Export, Job, is_ptx

if TYPE_CHECKING:
    from nvsync.source import SourceLike

__all__ = ["Binary", "Cache", "KernelInfo", "compile", "compile_many"]

OneOrMany: TypeAlias = "SourceLike | Sequence[SourceLike]"

_Result = TypeVar("_Result")
_default_cache = Cache()


class Options(TypedDict, total=False):
    opt_level: int | None
    assemble: bool
    whole_program: bool
    lines: bool
    export: Export
    place_barriers: bool
    libdevice: bool | str | os.PathLike[str]
    cache: bool | Cache


def compile(
    source: OneOrMany,
    arch: str | Target | None = None,
    *,
    opt_level: int | None = None,
    assemble: bool = True,
    whole_program: bool = False,
    lines: bool = False,
    export: Export = "all",
    place_barriers: bool = False,
    libdevice: bool | str | os.PathLike[str] = True,
    cache: bool | Cache = True,
) -> Binary:
    """Upgrades, checks, optimises and assembles a module, or links a list of them.

    Args:
        source: An `ir.Module`, IR text, bitcode, PTX text or a path; or a list of these.
        arch: Such as "sm_90a". The default is the local GPU's, and without one the module's own.
        opt_level: LLVM's level, 0 to 3. The default is 3, less the passes that find no work in a
            small kernel that calls no function and has no loop to unroll.
        assemble: False stops at PTX, which the assembler then has not judged.
        whole_program: Assembles with ptxas, not nvJitLink: slower, but calls, fences and
            shared addresses take fewer instructions. A module with `setmaxnreg` gets it anyway.
        lines: Gives every PTX instruction a `.loc`: the recorded Python line, the host's debug
            line, or else the line of the IR.
        export: "kernels" drops what no kernel reaches, and hides the other functions.
        place_barriers: Adds those that shared memory needs, as `nvsync.place_barriers` does.
        libdevice: Whether `__nv_*` functions link from NVIDIA's wheel; or the path of a libdevice.
        cache: True is a cache in memory that the whole process shares; or a `Cache`; or False.

    Raises:
        InputError: An input is unreadable, or is not valid IR or PTX.
        CompileError: It is valid, but cannot become correct code for this target.
        ToolchainError: A tool that it needs is missing or too old.
    """
    binary = compile_quietly(
        source,
        arch,
        opt_level=opt_level,
        assemble=assemble,
        whole_program=whole_program,
        lines=lines,
        export=export,
        place_barriers=place_barriers,
        libdevice=libdevice,
        cache=cache,
    )
    _warn([binary])
    return binary


@overload
def compile_many(
    sources: Iterable[OneOrMany],
    arch: str | Target | None = None,
    *,
    jobs: int | None = None,
    return_errors: Literal[False] = False,
    **options: Unpack[Options],
) -> list[Binary]: ...
@overload
def compile_many(
    sources: Iterable[OneOrMany],
    arch: str | Target | None = None,
    *,
    jobs: int | None = None,
    return_errors: bool,
    **options: Unpack[Options],
) -> Sequence[Binary | NvsyncError]: ...
def compile_many(
    sources: Iterable[OneOrMany],
    arch: str | Target | None = None,
    *,
    jobs: int | None = None,
    return_errors: bool = False,
    **options: Unpack[Options],
) -> Sequence[Binary | NvsyncError]:
    """Compiles each source by itself, `jobs` at a time, and returns the binaries in order.

    `jobs` defaults to the cores that the process may use. The first source that fails raises its
    error; with `return_errors`, each error takes its binary's place. Options are `compile`'s.
    """

    def kept(_: int, result: Binary | NvsyncError) -> Binary | NvsyncError:
        if isinstance(result, NvsyncError) and not return_errors:
            raise result
        return result

    with compiling_each(sources, arch, kept, jobs=jobs, **options) as each:
        results = list(each)
    _warn(results)
    return results


@contextmanager
def compiling_each(
    sources: Iterable[OneOrMany],
    arch: str | Target | None,
    finish: Callable[[int, Binary | NvsyncError], _Result],
    *,
    jobs: int | None,
    **options: Unpack[Options],
) -> Iterator[Iterator[_Result]]:
    """What `finish` returns, in order. It gets each result, with its index, as soon as that exists.

    An exception cancels the compiles that are left.
    """
    from concurrent.futures import ThreadPoolExecutor

    if isinstance(sources, str | bytes) or not isinstance(sources, Iterable):
        raise InputError("compile_many takes a list of sources", cure="for one, call compile")
    if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
        raise InputError(f"jobs must be a positive integer, not {jobs!r}")
    arch = local_target() if arch is None else Target.parse(arch)
    batch = pool.CompileBatch()

    def compile_one(index: int, source: OneOrMany) -> _Result:
        try:
            binary = compile_quietly(source, arch, **options)
        except NvsyncError as error:
            return finish(index, error)
        return finish(index, binary)

    with ThreadPoolExecutor(
        jobs or len(os.sched_getaffinity(0)), initializer=batch.join
    ) as threads:
        try:
            yield threads.map(compile_one, count(), sources)
        except BaseException:
            threads.shutdown(wait=False, cancel_futures=True)
            batch.cancel()
            raise


def compile_quietly(
    source: OneOrMany,
    arch: str | Target | None,
    *,
    opt_level: int | None = None,
    assemble: bool = True,
    whole_program: bool = False,
    lines: bool = False,
    export: Export = "all",
    place_barriers: bool = False,
    libdevice: bool | str | os.PathLike[str] = True,
    cache: bool | Cache = True,
) -> Binary:
    """`compile`, whose warnings stay in the binary."""
    if opt_level is not None and (type(opt_level) is not int or not 0 <= opt_level <= 3):
        raise InputError(f"opt_level must be 0, 1, 2 or 3, not {opt_level!r}")
    if export not in get_args(Export):
        raise InputError(f'export must be "all" or "kernels", not {export!r}')
    if not isinstance(cache, bool | Cache):
        raise InputError(
            f"cache must be True, False or a Cache, not {cache!r}",
            cure="for a folder, pass nvsync.Cache(folder)",
        )
    sources = read_sources(source)
    target = _default_target(sources) if arch is None else Target.parse(arch)
    library = libdevice if isinstance(libdevice, bool) else _read_libdevice(libdevice)
    job = Job(
        sources,
        target,
        opt_level,
        bool(assemble),
        bool(whole_program),
        bool(lines),
        library,
        export,
        bool(place_barriers),
    )
    store = _default_cache if cache is True else cache
    if store and (binary := store._get(job)):
        return binary
    binary = _build(job)
    if store:
        store._put(job, binary)
    return binary


def _build(job: Job) -> Binary:
    # On the first call, the workers load their tools while we import the passes.
    if job.assemble:
        pool.warm("nvidia")
    if not all(map(is_ptx, job.sources)):
        pool.warm("llvm")
    from nvsync.toolchain.pipeline import build

    return build(job)


def read_sources(source: OneOrMany) -> tuple[Source, ...]:
    if not isinstance(source, list | tuple):
        return (read_source(source),)
    if not source:
        raise InputError("there is nothing to compile: the list of sources is empty")
    sources = [read_source(each) for each in source]
    names = [each.name for each in sources]
    return tuple(  # Several texts must not all be called <text>.
        Source(f"{each.name[:-1]} {number}>", each.data)
        if each.name.endswith(">") and names.count(each.name) > 1
        else each
        for number, each in enumerate(sources, 1)
    )


def _read_libdevice(path: str | os.PathLike[str]) -> Source:
    from pathlib import Path

    if not isinstance(path, str | os.PathLike):
        raise InputError(f"libdevice must be True, False or a path, not {path!r}")
    return read_source(Path(path))


def _default_target(sources: Sequence[Source]) -> Target:
    from nvsync.toolchain.pipeline import own_target

    target = local_target() or own_target(sources)
    if not target:
        raise TargetError(
            "there is no target: this machine has no GPU, and the module stores none",
            cure='name one, such as "sm_90a" (--arch sm_90a)',
        )
    return target


def _warn(results: Iterable[Binary | NvsyncError]) -> None:
    for result in results:
        for warning in result.warnings if isinstance(result, Binary) else ():
            warnings.warn(warning, stacklevel=3)
