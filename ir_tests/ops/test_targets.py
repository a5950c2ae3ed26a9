"""For every case and target, our verdict is the assembler's."""

import re
from collections import defaultdict
from functools import cache

import pytest
from llvmlite import ir

import nvsync
from ir_tests.assembler import ptxas_errors
from ir_tests.ops.cases import FAMILIES, all_cases, module_of
from nvsync.target import TARGETS, ptx_version_text

PTX_VERSIONS = [*range(60, 66), *range(70, 79), *range(80, 89), 90, 91]


@cache
def golden_ptx_of(cases, arch):
    return nvsync.compile(module_of(cases, arch), arch, assemble=False).ptx


def with_header(ptx, version, arch):
    ptx = re.sub(r"\.version \S+", f".version {ptx_version_text(version)}", ptx, count=1)
    return re.sub(r"\.target \w+", f".target {arch}", ptx, count=1)


def version_of(ptx):
    return int(re.search(r"\.version (\S+)", ptx)[1].replace(".", ""))


def kernels_with_errors(ptx):
    lines = ptx.splitlines()
    found = set()
    for line, _ in ptxas_errors(ptx):
        found.add(re.findall(r"\.entry (\w+)", "\n".join(lines[:line]))[-1])
    return found


@pytest.mark.filterwarnings("ignore:.*Advisory.*multicast")
@pytest.mark.parametrize("arch", TARGETS)
@pytest.mark.parametrize("family", FAMILIES, ids="{}/".format)
def test_what_we_accept_assembles_and_what_we_refuse_does_not(family, arch):
    accepted = [case for case in FAMILIES[family] if case.builds_for(arch)]
    if accepted:
        binary = nvsync.compile(module_of(accepted, arch), arch)
        assert set(binary.kernels) == {case.kernel for case in accepted}

    refused = defaultdict(tuple)
    for case in FAMILIES[family]:
        if case not in accepted:
            refused[case.arch] += (case,)
    for native_arch, cases in refused.items():
        ptx = golden_ptx_of(cases, native_arch)
        forced = with_header(ptx, max(version_of(ptx), 90, TARGETS[arch].oldest_ptx), arch)
        assert kernels_with_errors(forced) == {case.kernel for case in cases}


@cache
def assembler_is_13_0():
    return nvsync.info().ptxas.startswith("13.0.")


@pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)
def test_the_ptx_isa_is_the_lowest_that_assembles(case):
    if assembler_is_13_0():
        pytest.skip("ptxas 13.0 lacks PTX ISA 9.1, and takes one-way fences before 8.6")
    ptx = golden_ptx_of((case,), case.arch)
    version = version_of(ptx)
    assert ptxas_errors(ptx) == []
    if version > TARGETS[case.arch].oldest_ptx:
        lower = PTX_VERSIONS[PTX_VERSIONS.index(version) - 1]
        assert ptxas_errors(with_header(ptx, lower, case.arch))


@pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)
def test_without_a_stored_target_compile_does_the_gating(case):
    module = case.module()
    supported = nvsync.targets(module)
    assert supported
    assert all(case.builds_for(arch) for arch in supported)
    for arch in sorted(set(TARGETS) - supported, key=TARGETS.get)[-1:]:
        with pytest.raises(nvsync.TargetError, match=f"needs .*target is {arch}"):
            nvsync.compile(module, arch)
    oldest = min(supported, key=TARGETS.get)
    assert ptxas_errors(nvsync.compile(module, oldest, assemble=False).ptx) == []


def test_a_refusal_names_the_line_and_the_targets_that_would_do():
    module = ir.Module()
    nvsync.set_target(module, "sm_80")
    b = ir.IRBuilder(nvsync.kernel(module, "k").append_basic_block())
    message = r"test_targets.py:\d+: .*needs sm_90, target is sm_80"
    with pytest.raises(nvsync.TargetError, match=message):
        nvsync.sreg.cluster_ctarank(b)
