"""llvmlite and nvJitLink with nothing of ours. Each is imported when it is first used."""

from functools import cache

ARCH = "sm_90a"
TRIPLE = "nvptx64-nvidia-cuda"


@cache
def _machine():
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(TRIPLE).create_target_machine(ARCH, "+ptx86", opt=3)


def bare_ptx(text):
    import llvmlite.binding as llvm

    machine = _machine()
    module = llvm.parse_assembly(text)
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(3))
    builder.getModulePassManager().run(module, builder)
    return machine.emit_assembly(module)


def link(ptx, *options):
    from cuda.bindings import nvjitlink

    options = [f"-arch={ARCH}", "-no-cache", *options]
    handle = nvjitlink.create(len(options), options)
    nvjitlink.add_data(handle, nvjitlink.InputType.PTX, ptx.encode(), len(ptx), "kernel.ptx")
    nvjitlink.complete(handle)
    cubin = bytearray(nvjitlink.get_linked_cubin_size(handle))
    nvjitlink.get_linked_cubin(handle, cubin)
    nvjitlink.destroy(handle)
    return bytes(cubin)
