"""Asks SentryWard for its verdict."""

import json
import tempfile
from pathlib import Path

import numpy as np

FINDINGS = ("not_wellsynced", "potential_race", "invalid_lifecycle")


def sentryward(subject, program):
    """One of FINDINGS, "race_free", or the reason why it has no verdict."""
    from sentryward import verify

    arguments = list(enumerate(subject.arguments(program)))
    launch = {"grid_dim": [subject.grid, 1, 1], "block_dim": [subject.block, 1, 1]}
    if program.kernel.reqnctapercluster:
        launch["cluster_dim"] = program.kernel.reqnctapercluster
    description = {
        "schema": "spverify.kernel-input/v1",
        "launch": {**launch, "dynamic_shared_bytes": program.shared},
        "declarations": [
            {"parameter": index, "type": "pointer", "space": "global", "object": f"buffer{index}"}
            for index, value in arguments
            if isinstance(value, np.ndarray)
        ],
        "arguments": [
            {"parameter": index, "type": "u32", "value": value}
            for index, value in arguments
            if isinstance(value, int)
        ],
    }
    with tempfile.TemporaryDirectory() as folder:
        ptx, options = Path(folder, "kernel.ptx"), Path(folder, "input.json")
        ptx.write_text(program.ptx, encoding="utf-8")
        options.write_text(json.dumps(description), encoding="utf-8")
        result = verify(ptx, input=options, timeout_seconds=120)
    return result["result"]
