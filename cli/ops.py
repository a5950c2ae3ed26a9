"""nvsync ops"""

from __future__ import annotations

import json

import click

import nvsync


@click.command("ops")
@click.option("--arch", metavar="ARCH", help="Only what this target has, such as sm_80.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def command(arch: str | None, as_json: bool) -> None:
    """List the builders, and the oldest targets that have each.

    With --arch, "emulated" marks a builder that emits an equivalent sequence there.
    """
    operations = nvsync.operations(arch)
    if as_json:
        rows = [
            {
                "name": operation.name,
                "summary": operation.summary,
                "targets": sorted(operation.targets, key=nvsync.Target.parse),
                "native_targets": sorted(operation.native_targets, key=nvsync.Target.parse),
            }
            for operation in operations
        ]
        click.echo(json.dumps(rows, indent=2))
        return
    width = max(len(operation.name) for operation in operations)
    for operation in operations:
        needs = "emulated" if arch and arch not in operation.native_targets else operation.needs
        click.echo(f"{operation.name:{width}}  {needs:8}  {operation.summary}")
