"""`nvsync compile`."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import nvsync
from nvsync.api.compiling import compiling_each
from nvsync.api.files import replace_file
from nvsync.source import read_argument

from .inputs import replaced_input
from .notices import notify
from .progress import with_progress

_KINDS = ("ll", "ptx", "cubin")
_Result = nvsync.Binary | nvsync.NvsyncError


@click.command("compile")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--arch", metavar="ARCH", help="Such as sm_90a.  [default: the local GPU's]")
@click.option("--emit", type=click.Choice(_KINDS), help="[default: by OUT's suffix, else ptx]")
@click.option(
    "-O",
    "opt_level",
    metavar="N",
    type=click.IntRange(0, 3),
    help="0 to 3.  [default: 3, less its idle passes]",
)
@click.option("-o", "--output", metavar="OUT", help="Write to OUT, not to stdout.")
@click.option("--out-dir", metavar="DIR", help="Compile each FILE by itself, into DIR.")
@click.option("-j", "--jobs", metavar="N", type=click.IntRange(1), help="[default: all cores]")
@click.option("--lines", is_flag=True, help="Give every instruction a source line.")
@click.option("--whole-program", is_flag=True, help="Assemble with ptxas, not nvJitLink.")
@click.option(
    "--export",
    type=click.Choice(["all", "kernels"]),
    default="all",
    help="kernels: drop what no kernel reaches.",
)
@click.option("--place-barriers", is_flag=True, help="Add those that shared memory needs.")
@click.option("--libdevice", metavar="PATH", help="Link __nv_* functions from this bitcode.")
@click.option("--cache", metavar="DIR", help="Keep results in DIR, and reuse them.")
@click.option("-v", "--verbose", is_flag=True, help="Report registers and shared memory.")
def command(
    files: tuple[str, ...],
    emit: str | None,
    output: str | None,
    out_dir: str | None,
    jobs: int | None,
    libdevice: str | None,
    cache: str | None,
    verbose: bool,
    **options: Any,
) -> None:
    """Upgrade, check, optimise and link LLVM IR, to PTX or a cubin.

    FILE is IR text, bitcode or PTX, or - for stdin. Several are linked into one result; with
    --out-dir each gets its own, on all cores. The assembler judges the code whatever is emitted,
    and nothing is written for code that fails.

    Exit codes: 0 fine, with or without warnings; 2 bad input or usage.
    """
    if output is not None and out_dir is not None:
        raise click.UsageError("-o and --out-dir exclude each other")
    kind = emit or _kind_of(output or "-")
    paths = [output or "-"] if out_dir is None else _paths_in(out_dir, files, kind)
    _check_outputs(paths, files, kind)
    options["libdevice"] = True if libdevice is None else libdevice
    options["cache"] = False if cache is None else nvsync.Cache(cache)
    with _printed_warnings():
        if out_dir is None:
            binary = nvsync.compile([read_argument(file) for file in files], **options)
            _write(binary, kind, paths[0])
            _describe(binary, kind, paths[0], verbose)
        else:
            Path(out_dir).mkdir(parents=True, exist_ok=True)
            if not _compile_each(files, paths, kind, verbose, jobs=jobs, **options):
                sys.exit(2)


def _compile_each(
    files: tuple[str, ...], paths: list[str], kind: str, verbose: bool, **options: Any
) -> bool:
    """Writes each file once it is compiled, so an interruption loses none. False if one fails."""

    def write(index: int, result: _Result) -> _Result:
        try:
            if isinstance(result, nvsync.Binary):
                _write(result, kind, paths[index])
        except nvsync.NvsyncError as error:
            return error
        return result

    succeeded = True
    with compiling_each(map(Path, files), finish=write, **options) as results:
        for path, result in zip(with_progress(paths), results, strict=True):
            if isinstance(result, nvsync.NvsyncError):
                notify(result.render("error"))
                succeeded = False
                continue
            for warning in result.warnings:
                notify(warning.render("warning"))
            _describe(result, kind, path, verbose)
    return succeeded


def _kind_of(output: str) -> str:
    suffix = Path(output).suffix.lower()
    if suffix in (".bc", ".o", ".fatbin"):
        raise click.UsageError(f"cannot emit {suffix}: let OUT end in .ll, .ptx or .cubin")
    return suffix[1:] if suffix[1:] in _KINDS else "ptx"


def _paths_in(folder: str, files: tuple[str, ...], kind: str) -> list[str]:
    if "-" in files:
        raise click.UsageError("--out-dir names each result after its file, and stdin has no name")
    origins: dict[str, str] = {}
    for file in files:
        path = str(Path(folder, f"{Path(file).stem}.{kind}"))
        if path in origins:
            raise click.UsageError(f"{origins[path]} and {file} would both be written to {path}")
        origins[path] = file
    return list(origins)


def _check_outputs(paths: list[str], files: tuple[str, ...], kind: str) -> None:
    if paths == ["-"] and kind == "cubin" and sys.stdout.isatty():
        raise click.UsageError("a cubin is not for a terminal: give -o OUT")
    if paths != ["-"] and (path := replaced_input(paths, files)):
        raise click.UsageError(f"the result would replace the input {path}")


@contextmanager
def _printed_warnings() -> Iterator[None]:
    def show(warning: Warning | str, *_: object) -> None:
        text = warning.render("warning") if isinstance(warning, nvsync.NvsyncWarning) else warning
        notify(str(text))

    with warnings.catch_warnings(action="always", category=nvsync.NvsyncWarning):
        warnings.showwarning = show  # type: ignore[assignment]
        yield


def _write(binary: nvsync.Binary, kind: str, path: str) -> None:
    data = _contents(binary, kind)
    if path == "-":
        click.echo(data, nl=False)
    else:
        replace_file(path, data)


def _describe(binary: nvsync.Binary, kind: str, path: str, verbose: bool) -> None:
    if kind == "cubin" and not binary.kernels:
        cure = "the linker keeps only what a kernel uses: write `define ptx_kernel void`"
        place = nvsync.Location(path)
        warnings.warn(
            nvsync.NvsyncWarning("there is no kernel", location=place, cure=cure), stacklevel=1
        )
    for kernel in binary.kernels.values() if verbose else ():
        usage = f"{kernel.registers} registers, {kernel.shared_bytes} bytes of shared memory"
        prefix = "" if path == "-" else f"{path}: "
        notify(f"{prefix}{kernel.name}: {usage}")


def _contents(binary: nvsync.Binary, kind: str) -> bytes:
    if kind == "cubin":
        return binary.cubin
    if binary.extra_ptx or (kind == "ll" and not binary.ir):
        raise nvsync.InputError(
            f"PTX inputs cannot become part of a .{kind} file", cure="link them: -o OUT.cubin"
        )
    return (binary.ir if kind == "ll" else binary.ptx).encode(errors="surrogateescape")
