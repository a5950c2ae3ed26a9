"""Runs compute-sanitizer's racecheck and synccheck on the mutants that bench.check_study kept.

python -m bench.check_sanitizer FOLDER     # needs a GPU; writes FOLDER/sanitizer.json
"""

import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nvsync
from ir_tests.checker_proofs.compilers import Program
from ir_tests.checker_proofs.subjects import SUBJECTS
from nvsync.ptx.model import Label

TOOLS = ("racecheck", "synccheck")
LOOP_LIMIT_NS = 3 * 10**9
_DEADLINE = (
    "{ .reg .pred late; .reg .b64 now; mov.u64 now, %globaltimer; sub.u64 now, now, started;"
    f" setp.gt.u64 late, now, {LOOP_LIMIT_NS}; @late exit; }}"
)


def prepared(ptx, name):
    """Bounds each loop, in case it was judged wrongly, and makes reports name the kernel `name`."""
    kernel, lines = Program(ptx).kernel, ptx.split("\n")
    for index, instruction in enumerate(kernel.instructions):
        if any(isinstance(o, Label) and o.index <= index for o in instruction.operands):
            line = instruction.line - 1
            lines[line] = re.sub(r"(@\S+\s+)?\bbra\b", rf"{_DEADLINE} \g<0>", lines[line])
    first = kernel.instructions[0].line - 1
    lines[first] = f".reg .b64 started; mov.u64 started, %globaltimer; {lines[first]}"
    text = re.sub(r"(?m)^\s*\.loc\s.*", "", "\n".join(lines))
    return text.replace(f".entry {kernel.name}(", f".entry {name}(")


def launch_all(path):
    """Runs under the sanitizer. A failed launch spoils the context, so it ends the process."""
    for name, subject_name, binary, arguments, shape in pickle.loads(Path(path).read_bytes()):
        subject = SUBJECTS[subject_name]
        try:
            nvsync.launch(binary, *arguments, cooperative=subject.cooperative, **shape)
        except nvsync.LaunchError:
            print(f"\nran {name} fault", flush=True)
            return
        print(f"\nran {name} {'right' if subject.is_right(arguments) else 'wrong'}", flush=True)


def sanitize(tool, jobs):
    results = {}
    while jobs := [job for job in jobs if job[0] not in results]:
        with tempfile.NamedTemporaryFile() as file, tempfile.NamedTemporaryFile("r") as log:
            pickle.dump(jobs, file)
            file.flush()
            command = ["compute-sanitizer", "--tool", tool, "--log-file", log.name]
            command += ["--print-limit", "0", "--show-backtrace", "no"]
            command += [sys.executable, "-m", "bench.check_sanitizer", "--launch", file.name]
            output = subprocess.run(command, capture_output=True, text=True, check=False)
            reports = re.split(r"(?m)^=+ *$", log.read())
        ran = re.findall(r"(?m)^ran (\w+) (\w+)$", output.stdout)
        if not ran:
            sys.exit(f"{tool} launched nothing:\n{output.stderr}{''.join(reports)}")
        for name, outcome in ran:
            own = (text.replace("=========", "") for text in reports if f" {name}+" in text)
            results[name] = {"output": outcome, "report": " ".join(next(own, "").split())[:400]}
    return results


def main(folder):
    rows = [row for row in json.loads((folder / "rows.json").read_text()) if row["ptx"]]
    jobs = []
    for index, row in enumerate(rows):
        subject = SUBJECTS[row["subject"]]
        program = Program(prepared(row["ptx"], f"mutant_{index}"), row["shared"])
        launch = subject.arguments(program), subject.shape(program)
        jobs.append((program.kernel.name, subject.name, program.ptx, *launch))
    binaries = nvsync.compile_many([job[2] for job in jobs], "sm_90a")
    jobs = [(*job[:2], binary, *job[3:]) for job, binary in zip(jobs, binaries, strict=True)]
    shares = max(os.cpu_count() // 4, 1)
    work = [(tool, jobs[share::shares]) for tool in TOOLS for share in range(shares)]
    results = {row["name"]: {} for row in rows}
    with ThreadPoolExecutor(len(work)) as pool:
        for (tool, _), found in zip(work, pool.map(lambda w: sanitize(*w), work), strict=True):
            for name, result in found.items():
                results[rows[int(name.removeprefix("mutant_"))]["name"]][tool] = result
    (folder / "sanitizer.json").write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    if sys.argv[1] == "--launch":
        launch_all(sys.argv[2])
    else:
        main(Path(sys.argv[1]))
