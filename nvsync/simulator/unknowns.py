"""Why a value is unknown. Each lane of a register and each byte of memory holds such a number."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np

from nvsync.ptx.flow import Op
from nvsync.simulator.lanes import Array

# Of two reasons the larger number goes on, so no other can hide memory that nothing wrote.
MBARRIER_STATE, NEVER_SET, _CROWDED = 1, 2, 252
LOCAL_NEVER_WRITTEN, TENSOR_NEVER_WRITTEN, SHARED_NEVER_WRITTEN = 253, 254, 255
KNOWN = np.zeros(1, np.uint8)


@dataclass(frozen=True)
class Reason:
    text: str
    cure: str | None = None
    op: Op | None = None
    code: str = ""  # of the warning if it reaches global memory, as it is unknown on a GPU too


class Reasons:
    def __init__(self) -> None:
        self._numbers: dict[Reason, int] = {}
        self._reasons = {
            MBARRIER_STATE: Reason("the opaque state of an mbarrier", code="undefined-value"),
            NEVER_SET: Reason("a register that nothing has written", "initialise it"),
            _CROWDED: Reason("an instruction that is not modelled"),
            LOCAL_NEVER_WRITTEN: Reason(
                "local memory that nothing has written", "initialise it", code="uninitialized"
            ),
            TENSOR_NEVER_WRITTEN: Reason(
                "tensor memory that nothing has written", "initialise it", code="uninitialized"
            ),
            SHARED_NEVER_WRITTEN: Reason(
                "shared memory that nothing has written", "initialise it", code="uninitialized"
            ),
        }

    def __getitem__(self, number: int) -> Reason:
        return self._reasons[number]

    def number(
        self, text: str, cure: str | None = None, op: Op | None = None, code: str = ""
    ) -> int:
        """One number stands for all the reasons that come too late to have their own."""
        reason, free = Reason(text, cure, op, code), NEVER_SET + 1 + len(self._numbers)
        if reason not in self._numbers and free < _CROWDED:
            self._numbers[reason], self._reasons[free] = free, reason
        return self._numbers.get(reason, _CROWDED)


def worst(*reasons: Array | None) -> Array | None:
    """Those of a result that is made from all these. None means that all is known."""
    found = [each for each in reasons if each is not None]
    return reduce(np.maximum, found) if found else None
