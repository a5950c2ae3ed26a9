"""Runs each protocol for a million rounds on the GPU: python -m bench.protocols_stress [NAME...]

A row passes if no read was stale at any occupancy, and the weakened protocol had stale reads.
"""

import argparse
import sys
import time

import nvsync
from ir_tests.protocols.stresses import STRESSES

WEAK_ROUNDS = 20_000


def errors_in(stress, binary, ctas, rounds, *, complete=True):
    *_, tally, _ = arguments = stress.arguments(ctas, rounds)
    nvsync.launch(binary, *arguments, grid=ctas, cooperative=True)
    errors, comparisons = tally
    if complete and comparisons != stress.comparisons(ctas) * rounds:
        sys.exit(f"{stress.name} made {comparisons} comparisons in {rounds} rounds of {ctas} CTAs")
    return errors


def main():
    from cuda.core import Device

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--rounds", type=int, default=1_000_000)
    options = parser.parse_args()
    if unknown := set(options.names) - {stress.name for stress in STRESSES}:
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(s.name for s in STRESSES)}")
    arch = nvsync.local_target() or sys.exit("this needs a GPU")
    sms = Device().properties.multiprocessor_count

    print(f"Errors in {options.rounds:,} rounds on {Device().name}; weakened: {WEAK_ROUNDS:,}\n")
    print(
        "| Protocol | 1 CTA or cluster | 1 per SM | Full (CTAs) | Seconds | Weakened by | Errors |"
    )
    print("|---|---|---|---|---|---|---|")
    passed = True
    for stress in STRESSES:
        if options.names and stress.name not in options.names:
            continue
        binary, weak = (stress.compile(arch, weak=weak, watchdog=2) for weak in (False, True))
        full, started = nvsync.load(binary).max_resident_ctas(), time.perf_counter()
        one, each, most = (
            errors_in(stress, binary, ctas, options.rounds) for ctas in (stress.cluster, sms, full)
        )
        seconds = time.perf_counter() - started
        caught = errors_in(stress, weak, sms, WEAK_ROUNDS, complete=False)
        cells = (stress.name, one, each, f"{most} ({full})", f"{seconds:.1f}", stress.weakening)
        print("|", " | ".join(map(str, cells)), f"| {caught:,} |", flush=True)
        passed &= one == each == most == 0 < caught
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
