"""The simulated GPU: its limits, and how many CTAs it holds at once."""

from __future__ import annotations

from dataclasses import dataclass

from nvsync.sessions import MULTIPROCESSORS
from nvsync.simulator.memory import round_up
from nvsync.target import MAX_THREADS, Target

GLOBAL_BYTES = 80 << 30
DEFAULT_SHARED_BYTES = 48 << 10  # a kernel must opt in to more
REGISTERS = 64 << 10
MOST_MULTIPROCESSORS = 192  # of any real GPU


@dataclass(frozen=True)
class Multiprocessor:
    threads: int
    ctas: int
    shared_bytes: int
    reserved_shared_bytes: int  # of each CTA

    @classmethod
    def of(cls, arch: Target) -> Multiprocessor:
        is_large = arch.sm < 75 or arch.sm in (80, 90, 100, 103)
        threads = 2048 if is_large else 1024 if arch.sm == 75 else 1536
        reserved = 1024 if arch.sm >= 80 else 0
        ctas = 32 if is_large else 16 if arch.sm < 89 else 24
        return cls(threads, ctas, arch.shared_bytes + reserved, reserved)

    def occupancy(self, threads: int, shared: int, registers: int) -> int:
        lanes = round_up(threads, 32)
        shared = round_up(shared + self.reserved_shared_bytes, 128)
        by_registers = REGISTERS // (lanes * round_up(registers, 8))
        return min(
            self.ctas, self.threads // lanes, self.shared_bytes // max(shared, 1), by_registers
        )


def facts(arch: Target, device: int) -> list[tuple[str | None, str | None, int]]:
    """Each under its names in cudaDeviceProp and cudaDeviceAttr. All others are zero."""
    sm = Multiprocessor.of(arch)
    return [
        ("major", "ComputeCapabilityMajor", arch.sm // 10),
        ("minor", "ComputeCapabilityMinor", arch.sm % 10),
        ("multiProcessorCount", "MultiProcessorCount", MULTIPROCESSORS),
        ("warpSize", "WarpSize", 32),
        ("maxThreadsPerBlock", "MaxThreadsPerBlock", MAX_THREADS),
        ("maxThreadsPerMultiProcessor", "MaxThreadsPerMultiProcessor", sm.threads),
        ("maxBlocksPerMultiProcessor", "MaxBlocksPerMultiprocessor", sm.ctas),
        (None, "MaxBlockDimX", MAX_THREADS),
        (None, "MaxBlockDimY", MAX_THREADS),
        (None, "MaxBlockDimZ", 64),
        (None, "MaxGridDimX", 2**31 - 1),
        (None, "MaxGridDimY", 65535),
        (None, "MaxGridDimZ", 65535),
        ("regsPerBlock", "MaxRegistersPerBlock", REGISTERS),
        ("regsPerMultiprocessor", "MaxRegistersPerMultiprocessor", REGISTERS),
        ("sharedMemPerBlock", "MaxSharedMemoryPerBlock", DEFAULT_SHARED_BYTES),
        ("sharedMemPerBlockOptin", "MaxSharedMemoryPerBlockOptin", arch.shared_bytes),
        ("sharedMemPerMultiprocessor", "MaxSharedMemoryPerMultiprocessor", sm.shared_bytes),
        ("reservedSharedMemPerBlock", "ReservedSharedMemoryPerBlock", sm.reserved_shared_bytes),
        ("totalGlobalMem", None, GLOBAL_BYTES),
        ("totalConstMem", "TotalConstantMemory", 64 << 10),
        ("l2CacheSize", "L2CacheSize", 50 << 20),
        ("persistingL2CacheMaxSize", "MaxPersistingL2CacheSize", 30 << 20),
        ("accessPolicyMaxWindowSize", "MaxAccessPolicyWindowSize", 128 << 20),
        ("memPitch", "MaxPitch", 2**31 - 1),
        ("textureAlignment", "TextureAlignment", 512),
        ("texturePitchAlignment", "TexturePitchAlignment", 32),
        ("surfaceAlignment", "SurfaceAlignment", 512),
        ("memoryBusWidth", "GlobalMemoryBusWidth", 5120),
        (None, "ClockRate", 1_000_000),
        (None, "MemoryClockRate", 1_000_000),
        (None, "SingleToDoublePrecisionPerfRatio", 2),
        ("pciBusID", "PciBusId", device + 1),
        ("asyncEngineCount", "AsyncEngineCount", 3),
        ("clusterLaunch", "ClusterLaunch", int(arch.sm >= 90)),
        (None, "MemSyncDomainCount", 4 if arch.sm >= 90 else 1),
        (None, "GpuOverlap", 1),
        ("canMapHostMemory", "CanMapHostMemory", 1),
        ("canUseHostPointerForRegisteredMem", "CanUseHostPointerForRegisteredMem", 1),
        ("computePreemptionSupported", "ComputePreemptionSupported", 1),
        ("concurrentKernels", "ConcurrentKernels", 1),
        ("concurrentManagedAccess", "ConcurrentManagedAccess", 1),
        ("cooperativeLaunch", "CooperativeLaunch", 1),
        ("globalL1CacheSupported", "GlobalL1CacheSupported", 1),
        ("localL1CacheSupported", "LocalL1CacheSupported", 1),
        ("hostRegisterSupported", "HostRegisterSupported", 1),
        ("managedMemory", "ManagedMemory", 1),
        ("memoryPoolsSupported", "MemoryPoolsSupported", 1),
        ("streamPrioritiesSupported", "StreamPrioritiesSupported", 1),
        ("unifiedAddressing", "UnifiedAddressing", 1),
    ]
