"""The `nvsync` command: finds the subcommand, and turns errors into messages and exit codes."""

from __future__ import annotations

import gc
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any, NoReturn

import click

import nvsync

from .notices import notify

# Each is the module that defines `command`. Only the one that runs is imported.
_COMMANDS = ("check", "compile", "info", "ops", "place", "run", "upgrade")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"{__package__}.{cmd_name}").command
        return command

    def make_context(self, *args: Any, **options: Any) -> click.Context:
        # Python gives None for a closed stream. These fail on use, as the closed one would.
        sys.stdin = sys.stdin or os.fdopen(os.open(os.devnull, os.O_WRONLY))
        sys.stdout = sys.stdout or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
        with _reported():  # --help and --version print from here
            return super().make_context(*args, **options)

    def invoke(self, ctx: click.Context) -> Any:
        with _reported():
            return super().invoke(ctx)


@contextmanager
def _reported() -> Iterator[None]:
    """Left to click or Python, each of these would exit with 1, which reads as "findings"."""
    try:
        yield
    except nvsync.NvsyncError as error:
        _exit(2, error.render("error"))
    except click.ClickException as error:
        error.show(shown := io.StringIO())
        _exit(error.exit_code, shown.getvalue().rstrip("\n"))
    except BrokenPipeError:  # the reader, such as `head`, has left
        _exit(141)
    except OSError as error:
        _exit(2, f"{error.filename or 'nvsync'}: error: {error.strerror or error}")
    except MemoryError:
        _exit(2, "nvsync: error: out of memory")
    except KeyboardInterrupt:
        _exit(130)


def _exit(code: int, message: str = "") -> NoReturn:
    with suppress(OSError):
        if message:
            notify(message)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Python would try again as it ends, print the error and change the code.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(nvsync.__version__, prog_name="nvsync")
def main() -> None:
    """Upgrade, compile and check the synchronization in NVIDIA GPU kernels.

    Exit codes: 0 fine, 1 findings, 2 bad input or usage, 3 undecided (check and run).
    """
    gc.freeze()  # the imports live until the exit: collecting them is a tenth of a short run
