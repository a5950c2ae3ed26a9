"""The code of each problem, with its kind, its severity and its meaning."""

from __future__ import annotations

from typing import Literal, TypeAlias

ProblemKind: TypeAlias = Literal["deadlock", "race", "misuse", "repair", "limit"]
Severity: TypeAlias = Literal["error", "warning", "undecided"]

CLASSES: dict[str, tuple[ProblemKind, Severity, str]] = {
    "deadlock": ("deadlock", "error", "Threads wait or spin for ever."),
    "data-race": ("race", "error", "Nothing orders two accesses, and one of them writes."),
    "weak-ordering": (
        "race",
        "error",
        "Threads synchronize, but with no release and acquire of a scope that spans them.",
    ),
    "narrow-scope": (
        "race",
        "error",
        "Two atomic accesses race, as a scope leaves the other thread out.",
    ),
    "missing-wait": (
        "race",
        "error",
        "Memory is used before the copy or product that touches it has ended.",
    ),
    "missing-proxy-fence": (
        "race",
        "error",
        "A write reaches the async or tensormap proxy with no proxy fence.",
    ),
    "barrier-overrun": (
        "race",
        "error",
        "In some schedule an arrival or a wait falls in another phase.",
    ),
    "exit-while-in-use": ("race", "error", "A CTA can exit while its shared memory is in use."),
    "mbarrier-uninitialized": (
        "race",
        "error",
        "An mbarrier is used before its init is visible, or after its end.",
    ),
    "mbarrier-in-use": (
        "race",
        "error",
        "An mbarrier can be invalidated or initialised again while in use.",
    ),
    "pending-register": (
        "race",
        "error",
        "An accumulator or a fragment of A is touched before the wait for its wgmma.",
    ),
    "freed-in-use": ("race", "error", "Tensor memory can be freed while a product uses it."),
    "unallocated": ("misuse", "error", "Tensor memory is used outside its allocation."),
    "never-freed": ("misuse", "error", "A CTA exits with tensor memory allocated."),
    "bad-allocation": (
        "misuse",
        "error",
        "Tensor memory is allocated out of turn, or what is freed is no allocation.",
    ),
    "cta-pair": (
        "misuse",
        "error",
        "The CTAs of a pair do not match, or one may not have started.",
    ),
    "divergent": ("misuse", "error", "Only part of a warp reaches an aligned instruction."),
    "wrong-mask": (
        "misuse",
        "error",
        "A warp operation's mask is not the set of lanes that execute it.",
    ),
    "count-mismatch": ("misuse", "error", "The counts of one barrier disagree."),
    "out-of-bounds": ("misuse", "error", "An access lies outside its variable or buffer."),
    "misaligned": ("misuse", "error", "An address is not aligned as its instruction requires."),
    "wrong-space": ("misuse", "error", "An address is used in another state space than its own."),
    "bad-operand": (
        "misuse",
        "error",
        "An id, count, size, mask or tensor map is invalid.",
    ),
    "trap": ("misuse", "error", "The kernel traps on these inputs."),
    "exit-splits-warp": (
        "misuse",
        "warning",
        "Part of a warp exits instead of reaching an instruction that names it.",
    ),
    "lanes-can-lag": (
        "race",
        "warning",
        "Lanes can miss an mbarrier's phase if one lane of their warp runs ahead.",
    ),
    "warp-waits-for-itself": (
        "deadlock",
        "warning",
        "Lanes spin on a write by their own warp, which can hang on a GPU.",
    ),
    "wide-parity": ("misuse", "warning", "An mbarrier's parity is neither 0 nor 1."),
    "peer-not-started": (
        "race",
        "warning",
        "Another CTA's shared memory is used before it is known to run.",
    ),
    "split-barrier": (
        "misuse",
        "warning",
        "Warps meet through different aligned barriers with no count.",
    ),
    "same-value-store": (
        "race",
        "warning",
        "Several warps store one value to one address, by one instruction.",
    ),
    "shuffle-hand-over": ("race", "warning", "Only a shuffle or a vote orders two accesses."),
    "torn-vector": ("race", "warning", "A fault follows if a load finds part of a vector."),
    "relaxed-reuse": (
        "race",
        "warning",
        "Only a relaxed signal orders a write after a copy of the old value to shared memory.",
    ),
    "narrow-arrival": (
        "race",
        "warning",
        "Only an arrival at another CTA's mbarrier, at CTA scope, orders two accesses.",
    ),
    "volatile-hand-over": ("race", "warning", "Volatile data is handed over with no fence."),
    "refill-without-fence": (
        "race",
        "warning",
        "A bulk copy overwrites what was read, with no proxy fence.",
    ),
    "copy-without-fence": (
        "race",
        "warning",
        "A product reads what cp.async wrote, with no proxy fence.",
    ),
    "write-after-read-only": (
        "race",
        "warning",
        "A kernel writes what it has read through the read-only cache.",
    ),
    "missing-wgmma-fence": (
        "race",
        "warning",
        "No wgmma.fence orders a product after the last use of its registers.",
    ),
    "setmaxnreg-overlap": (
        "misuse",
        "error",
        "A warpgroup does not synchronize between two setmaxnreg.",
    ),
    "missing-tensor-fence": (
        "race",
        "warning",
        "A relaxed signal hands tensor memory over with no tcgen05 fence.",
    ),
    "pipelined-across-warps": (
        "race",
        "warning",
        "Only the pipeline orders the tcgen05 operations of two warps.",
    ),
    "unordered-dealloc": (
        "race",
        "warning",
        "Tensor memory can be freed before a load or store has ended.",
    ),
    "sparse-metadata": ("misuse", "warning", "A sparse product's metadata is invalid."),
    "repeated-init": ("misuse", "warning", "An mbarrier is initialised more than once, alike."),
    "unfenced-init": (
        "race",
        "warning",
        "In a tcgen05 kernel, only a relaxed barrier orders a peer's use after an mbarrier's init.",
    ),
    "exit-during-store": (
        "race",
        "warning",
        "A tcgen05 kernel can exit while a bulk store reads its shared memory.",
    ),
    "undefined-value": (
        "misuse",
        "warning",
        "A result that the ISA leaves undefined reaches global memory.",
    ),
    "missing-inval": ("misuse", "warning", "A valid mbarrier is initialised anew, or overwritten."),
    "uninitialized": (
        "misuse",
        "warning",
        "Shared, local or tensor memory that nothing wrote reaches global memory.",
    ),
    "equal-indices": ("race", "warning", "A search found a race that needs two indices to meet."),
    "repeated-cta": ("race", "warning", "A CTA that a search added repeats another's stores."),
    "compile-warning": ("repair", "warning", "The compile repaired the IR, or warned of it."),
    "unknown-value": (
        "limit",
        "undecided",
        "An unknown value reaches a branch, an address or a barrier.",
    ),
    "unmodelled": (
        "limit",
        "undecided",
        "An instruction or function with effects is not modelled.",
    ),
    "step-limit": ("limit", "undecided", "The kernel runs for more than max_steps."),
    "time-limit": ("limit", "undecided", "The check runs for more than its timeout."),
    "interrupted": ("limit", "undecided", "A program ends before all its launches are checked."),
    "all-dropped": ("limit", "undecided", "Each launch of a search broke a precondition."),
    "ignored-stop": ("limit", "undecided", "Threads cannot go on past an error that is ignored."),
    "internal-error": ("limit", "undecided", "nvsync itself has failed."),
    "memory-limit": ("limit", "undecided", "A buffer or the stack grows past its limit."),
}
CODES = {code: meaning for code, (_, _, meaning) in CLASSES.items()}
