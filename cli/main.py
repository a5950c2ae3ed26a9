"""The `nvsync` command: finds the subcommand, and turns errors into messages and exit codes."""

from __future__ import annotations

import gc
from importlib import import_module
from typing import Any

import click

import nvsync

# Each is the module that defines `command`. Only the one that runs is imported.
_COMMANDS = ("check", "compile", "info", "ops", "upgrade")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"{__package__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except nvsync.NvsyncError as error:
            click.echo(error.render("error"), err=True)
        except BrokenPipeError:
            raise  # click ends quietly when the reader, such as `head`, has left
        except OSError as error:
            click.echo(f"{error.filename or 'nvsync'}: error: {error.strerror}", err=True)
        except KeyboardInterrupt:
            ctx.exit(130)  # click's own 1 would read as "findings"
        ctx.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(nvsync.__version__, prog_name="nvsync")
def main() -> None:
    """Upgrade, compile and check the synchronization in NVIDIA GPU kernels.

    Exit codes: 0 fine, 1 findings, 2 bad input or usage, 3 undecided (check only).
    """
    gc.freeze()  # the imports live until the exit: collecting them is a tenth of a short run
