import pytest

import nvsync
from ir_tests.kernels import start_kernel
from ir_tests.passes.tools import BARRIER, kernel


def calling(intrinsic):
    return kernel(f"call void @llvm.nvvm.{intrinsic}")


def test_a_barrier_compiles_for_old_and_new_targets():
    assert {"sm_50", "sm_75", "sm_90", "sm_90a", "sm_100f", "sm_121a"} < nvsync.targets(
        kernel(BARRIER)
    )


def test_an_operation_of_later_targets():
    found = nvsync.targets(calling("barrier.cluster.arrive()"))
    assert {"sm_90", "sm_90a", "sm_100", "sm_120f"} < found
    assert min(nvsync.Target.parse(name).sm for name in found) == 90


def test_an_operation_of_some_families():
    expected = {f"sm_{sm}{suffix}" for sm in (100, 103, 107, 110) for suffix in "af"}
    assert nvsync.targets(calling("tcgen05.wait.ld()")) == expected


def test_an_instruction_that_has_no_record_is_judged_by_the_assembler():
    instruction = "{ .reg .b32 r; stmatrix.sync.aligned.m8n8.x1.shared.b16 [r], {r}; }"
    found = nvsync.targets(kernel(f'call void asm sideeffect "{instruction}", ""() convergent'))
    assert min(nvsync.Target.parse(name).sm for name in found) == 90


def test_the_stored_target_narrows_the_set():
    (b,) = start_kernel(arch="sm_120f")
    b.ret_void()
    assert nvsync.targets(b.module) == {"sm_120a", "sm_120f", "sm_121a", "sm_121f"}


def test_operations_that_no_target_has_together():
    wgmma = 'call void asm sideeffect "wgmma.fence.sync.aligned;", "~{memory}"() convergent'
    assert nvsync.targets([calling("tcgen05.wait.ld()"), kernel(wgmma, name="other")]) == set()


def test_a_fault_that_no_target_cures_is_raised():
    with pytest.raises(nvsync.CompileError, match="barrier id 16"):
        nvsync.targets(calling("barrier.cta.sync.all(i32 16)"))
    with pytest.raises(nvsync.InputError, match="invalid IR"):
        nvsync.targets(kernel("nonsense"))
