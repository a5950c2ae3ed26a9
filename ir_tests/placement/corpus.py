"""The trial of one corpus kernel: strip its barriers, place them again, and compare."""

import numpy as np

import nvsync
from ir_tests.placement.counting import COUNTER, compiled, counting, stripped
from ir_tests.runtime.test_corpus_results import KERNELS, VARIANTS

BLOCKS = {"reduce": 256, "scan": 128, "transpose": (16, 16), "warp": 128, "row_sum": 128}


def is_eligible(path):
    """Whether it has plain barriers alone, and shares data only through shared memory."""
    producer, kernel, *_ = path.stem.split("-")
    return kernel in BLOCKS and not producer.startswith("rust")


def corpus_trial(path, knows_block=True, budget=4):
    """Returns the barriers that all threads execute: with ours, and with the authors'."""
    producer, kernel, *_ = path.stem.split("-")
    launcher, original = VARIANTS.get((producer, kernel), KERNELS[kernel]), path.read_text()
    bare = stripped(original)
    assert bare != original
    placed = nvsync.place_barriers(bare, block=BLOCKS[kernel] if knows_block else None)
    assert not placed.warnings
    binary, counts = compiled(placed.text, lines=True, assemble=True), []

    def run(data, out, *rest, **shape):
        report = nvsync.check(binary, args=[data, out, *rest], **shape)
        assert report.verdict == "verified", report
        report = nvsync.check(binary, block=shape["block"], search=True, budget=budget)
        assert report.verdict == "verified", report
        nvsync.simulate(binary, data, out, *rest, **shape)
        for text in (placed.text, original):
            wide = np.zeros(COUNTER + 2, np.int32)
            nvsync.simulate(counting(text), data, wide, *rest, **shape)
            counts.append(int(wide[COUNTER]))

    np.testing.assert_array_equal(*launcher(run))
    return tuple(counts)
