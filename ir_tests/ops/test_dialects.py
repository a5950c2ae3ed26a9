"""Each dialect, read by its real reader, gives the synchronization that LLVM 22 gives."""

import re
from collections import Counter
from functools import cache

import pytest

import nvsync
from ir_tests.assembler import machine_code
from ir_tests.ops.cases import FAMILIES, module_of
from ir_tests.readers import compile_with

ARCH = "sm_90a"
# Barriers, fences, cache invalidations, atomics, warp collectives, copies and ordered accesses.
SYNCHRONIZES = re.compile(
    r"BAR|UCGABAR|MEMBAR|ERRBAR|CGAERRBAR|FENCE|CCTL|SYNCS|ATOM|RED|SHFL|VOTE|MATCH|ELECT|ARRIVES"
    r"|.?.MMA|LDSM|STSM|LDGSTS|LDGDEPBAR|UBLK|UTMA|WARPGROUP|USETMAXREG|ACQBULK|PREEXIT|NANOSLEEP|.*\.STRONG"
)


def hopper_cases(family):
    return [case for case in FAMILIES[family] if case.builds_for(ARCH)]


def synchronization(cubin):
    return {
        kernel: Counter(filter(SYNCHRONIZES.match, mnemonics))
        for kernel, mnemonics in machine_code(cubin).items()
    }


@cache
def expected(family):
    return synchronization(nvsync.compile(module_of(hopper_cases(family), ARCH), ARCH).cubin)


@pytest.mark.parametrize("dialect", ["libnvvm", "llvm20", "llvm21"])
@pytest.mark.parametrize("family", [f for f in FAMILIES if hopper_cases(f)], ids="{}/".format)
class TestDialect:
    def test_on_its_real_reader(self, family, dialect):
        ptx = compile_with(dialect, str(module_of(hopper_cases(family), ARCH, dialect)), ARCH)
        assert ".extern .func" not in ptx
        assert synchronization(nvsync.compile(ptx, ARCH).cubin) == expected(family)

    def test_on_our_toolchain(self, family, dialect):
        binary = nvsync.compile(module_of(hopper_cases(family), ARCH, dialect), ARCH)
        assert not binary.warnings
        assert synchronization(binary.cubin) == expected(family)
