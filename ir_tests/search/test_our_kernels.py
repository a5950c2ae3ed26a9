"""A quick search of each protocol and example finds no error."""

import runpy

import numpy as np
import pytest

from ir_tests.protocols.stresses import STRESSES
from ir_tests.support import ROOT
from nvsync.testing import assert_verified

BUDGET = 5


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


@pytest.mark.parametrize("stress", STRESSES, ids=lambda stress: stress.name)
def test_protocol(stress):
    assert_verified(stress.module(), search=True, budget=BUDGET, args={"rounds": range(7)})


@pytest.mark.parametrize(
    "name",
    [
        "block_reduction",
        "bulk_pipeline",
        "cluster_histogram",
        "grid_reduction",
        "jacobi",
        "producer_consumer",
        "split_k",
    ],
)
def test_example(name):
    assert_verified(example(name)["build"]("sm_90a"), search=True, budget=BUDGET)


@pytest.mark.parametrize("name", ["gemm", "gemm_blackwell"])
def test_matrix_product(name):
    """A search cannot invent tensor maps, so the sizes that go with them are given."""
    own = example(name)
    *given, _ = own["arguments"](*(np.zeros((256, 256), "f2") for _ in range(3)))
    assert_verified(own["build"](), args=[*given, range(8, 257, 8)], search=True, budget=2)
