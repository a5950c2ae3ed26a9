"""Other compilers' kernels without their barriers, and random programs, placed and then checked."""

import numpy as np
import pytest

import nvsync
from ir_tests.placement.corpus import corpus_trial, is_eligible
from ir_tests.placement.counting import COUNTER, compiled, counting
from ir_tests.placement.language import to_ir
from ir_tests.placement.random_programs import Generator, trial
from ir_tests.placement.twins import TWINS, case
from ir_tests.support import SHARED, needs_shared, shared_files


@pytest.mark.parametrize("path", shared_files("corpus/compilers/*.ll"))
def test_corpus_kernel(path):
    if is_eligible(path):
        placed, authors = corpus_trial(path)
        assert 0 < placed <= authors
    else:  # It has barriers of other kinds, or shares global memory.
        block = 64 if "named_asm" in path.name else 128
        result = nvsync.place_barriers(path, block=block)
        assert not (result.added or result.warnings)
        assert bool(result.left_alone) == ("named" in path.name)


@needs_shared
def test_pruning_keeps_the_barriers_that_order_global_memory():
    path = SHARED / "corpus/compilers/rust185-reduce-O.ll"
    result = nvsync.place_barriers(path, block=128, prune=True)
    assert len(result.removed) == 1  # After the last step, thread 0 reads what it wrote itself.
    args = [np.arange(128, dtype=np.int32), np.zeros(1, np.int32)]
    assert nvsync.check(compiled(result.text), args=args, block=128).verdict == "verified"


@pytest.mark.parametrize("seed", [*range(12), 280])
def test_random_program(seed):
    assert trial(seed).verdict == "placed"


@pytest.mark.parametrize("seed", range(12))
def test_random_program_with_conflicts_in_branches(seed):
    trial(seed, is_wild=True)


def test_the_trial_fails_without_placement():
    generator = Generator(1)
    args = [np.arange(generator.block, dtype=np.int32)] * 2
    binary = compiled(to_ir(generator.program))
    assert nvsync.check(binary, args=[*args, 3, 6], block=generator.block).verdict == "failed"


@pytest.mark.parametrize("name", TWINS)
def test_twin(name, run):
    data, size, grid, expected = case(name, 2)
    binary = nvsync.compile(TWINS[name](by_hand=False), "sm_90", place_barriers=True)
    out = np.zeros_like(data)
    assert nvsync.check(binary, args=[data, out, size], grid=grid).verdict == "verified"
    run(binary, data, out, size, grid=grid)
    np.testing.assert_allclose(out, expected, rtol=1e-5)


@pytest.mark.parametrize("name", TWINS)
def test_twin_executes_no_more_barriers_than_its_author(name):
    data, size, grid, _ = case(name, 2)
    counts = []
    for text in (nvsync.place_barriers(TWINS[name](False)).text, str(TWINS[name](True))):
        out = np.zeros(COUNTER + 2, np.int32)
        nvsync.simulate(counting(text), data, out, size, grid=grid)
        counts.append(out[COUNTER])
    assert 0 < counts[0] <= counts[1]
