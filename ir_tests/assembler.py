"""NVIDIA's own assembler and disassembler, as judges that share no code with nvsync."""

import re
import subprocess
import tempfile
from pathlib import Path

from cuda.pathfinder import find_nvidia_binary_utility

from nvsync import Target


def ptxas_errors(ptx):
    """What ptxas objects to, as (line, message). Old targets are assembled for sm_75."""
    arch = max(Target.parse(re.search(r"\.target\s+(\w+)", ptx)[1]), Target(75))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.ptx").write_text(ptx)
        command = [find_nvidia_binary_utility("ptxas"), f"-arch={arch}", "k.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    errors = re.findall(r"line (\d+); (?:error|fatal)\s*: (.*)", done.stderr)
    assert bool(errors) == (done.returncode != 0), done.stderr
    return [(int(line), message) for line, message in errors]


def machine_code(cubin):
    """Each function's SASS mnemonics, such as "BAR.SYNC.DEFER_BLOCKING", without the padding."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [find_nvidia_binary_utility("nvdisasm"), "-c", file.name]
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    _, *sections = re.split(r"^\.text\.(\S+):$", listing, flags=re.MULTILINE)
    return {
        name: [m for m in re.findall(r"/\*\w+\*/\s+(?:@\S+\s+)?([A-Z][\w.]*)", text) if m != "NOP"]
        for name, text in zip(sections[::2], sections[1::2], strict=True)
    }
