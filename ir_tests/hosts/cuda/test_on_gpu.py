"""The real runtime is held to the output that the stand-in is held to."""

import os
import subprocess

import pytest

import nvsync
from ir_tests.hosts.cuda.building import printed, toolkit_libraries

SCENES = [
    (program, scene)
    for program in ("correct", "libraries", "faulty")
    for scene in printed(program)
    if scene != "two_gpus"  # its waits have no bound
]


@pytest.mark.gpu
@pytest.mark.parametrize(("program", "scene"), SCENES)
def test_a_gpu_prints_what_the_comments_say(built, program, scene):
    if nvsync.local_target().sm != 90:
        pytest.skip("the scenes print the figures of sm_90")
    command = [built(program), scene]
    path = ":".join(filter(None, [*toolkit_libraries(), os.environ.get("LD_LIBRARY_PATH")]))
    environment = {**os.environ, "LD_LIBRARY_PATH": path}
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, env=environment)
    assert (done.stdout, done.returncode) == (printed(program)[scene], 0)
