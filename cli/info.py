"""`nvsync info`."""

from __future__ import annotations

import json
import sys
import textwrap

import click

import nvsync

_JSON_VERSION = 1
_LABEL_WIDTH = 11


@click.command("info")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object.")
def command(as_json: bool) -> None:
    """Show the tools, the GPU, the usable targets, and any mismatch with its cure.

    Exit codes: 0 fine, 1 a tool is missing or they do not fit together. Having no GPU is fine.
    """
    info = nvsync.info()
    if as_json:
        problems = [{"message": each.message, "cure": each.cure} for each in info.problems]
        report = {"version": _JSON_VERSION, **vars(info), "problems": problems}
        click.echo(json.dumps(report, indent=2))
    else:
        for label, text in _rows(info).items():
            lines = textwrap.wrap(text, 88, break_long_words=False, break_on_hyphens=False)
            click.echo(label.ljust(_LABEL_WIDTH) + ("\n" + " " * _LABEL_WIDTH).join(lines))
        for problem in info.problems:
            click.echo(problem.render("problem"))
    sys.exit(1 if info.problems else 0)


def _rows(info: nvsync.Info) -> dict[str, str]:
    return {
        "nvsync": f"{info.nvsync} on Python {info.python}",
        "LLVM": f"{info.llvm or 'unusable'} in llvmlite {info.llvmlite}",
        "nvJitLink": info.nvjitlink or "unusable",
        "ptxas": info.ptxas or "none; setmaxnreg needs it: pip install 'nvidia-cuda-nvcc<14'",
        "libdevice": info.libdevice or "none; __nv_* needs it: pip install 'nvidia-nvvm<14'",
        "driver": f"CUDA {info.driver}" if info.driver else "none",
        "GPU": f"{info.gpu}, {info.arch}" if info.gpu else "none; only launching needs one",
        "targets": " ".join(info.targets) or "none",
        "PTX only": " ".join(info.ptx_targets) or "none",
    }
