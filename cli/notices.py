"""What a command says beside its output."""

import click

from nvsync.printable import printable_lines


def notify(text: str) -> None:
    """On stderr. The text may hold a file's name, and that a control character."""
    click.echo(printable_lines(text), err=True)
