; Two warps swap their values, and count the odd ones. Written for LLVM 20 and older.
target triple = "nvptx64-nvidia-cuda"

@tile = internal addrspace(3) global [64 x i32] undef, align 4

define ptx_kernel void @swap_warps(ptr addrspace(1) %data, ptr addrspace(1) %odd_count) {
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %own = getelementptr i32, ptr addrspace(1) %data, i32 %thread
  %value = load i32, ptr addrspace(1) %own
  %own_slot = getelementptr i32, ptr addrspace(3) @tile, i32 %thread
  store i32 %value, ptr addrspace(3) %own_slot
  call void @llvm.nvvm.barrier0() ; both warps have written
  %peer = xor i32 %thread, 32
  %peer_slot = getelementptr i32, ptr addrspace(3) @tile, i32 %peer
  %swapped = load i32, ptr addrspace(3) %peer_slot
  store i32 %swapped, ptr addrspace(1) %own
  %odd = and i32 %value, 1
  %count = call i32 @llvm.nvvm.barrier0.popc(i32 %odd)
  %first = icmp eq i32 %thread, 0
  br i1 %first, label %report, label %done

report:
  store i32 %count, ptr addrspace(1) %odd_count
  br label %done

done:
  ret void
}

declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare void @llvm.nvvm.barrier0()
declare i32 @llvm.nvvm.barrier0.popc(i32)
