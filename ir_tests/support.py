"""What tests in several folders share."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SHARED = Path(os.environ["NVSYNC_SHARED"]).resolve() if os.environ.get("NVSYNC_SHARED") else None
needs_shared = pytest.mark.skipif(SHARED is None, reason="NVSYNC_SHARED names no corpus folder")


def shared_files(*patterns):
    """Parameters for the corpus files that match, or one skipped parameter without a corpus."""
    if SHARED is None:
        return [pytest.param(None, marks=needs_shared, id="no-corpus")]
    paths = sorted(path for pattern in patterns for path in SHARED.glob(pattern))
    assert paths, f"nothing in {SHARED} matches {patterns}"
    return [pytest.param(path, id=path.name) for path in paths]


def run_cli(*args, **options):
    """Runs the nvsync command in a process of its own. Output is text unless `text=False`."""
    command = [sys.executable, "-m", "nvsync_cli", *map(str, args)]
    options = {"capture_output": True, "text": True, "timeout": 120, **options}
    return subprocess.run(command, check=False, **options)
